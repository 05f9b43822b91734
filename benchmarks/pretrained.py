"""Times two models of published shapes beside PyTorch, with random weights: a training step of ResNet-18,
and MiniLM's answer to one query.

Each library has a process to itself. They take turns, and each keeps its best median.
"""

import argparse
import functools
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import numpy as np

IMAGES, TOKENS = (8, 224, 224, 3), 10
STAGES = [(64, 64, 1), (64, 64, 1), (64, 128, 2), (128, 128, 1), (128, 256, 2), (256, 256, 1)]
STAGES += [(256, 512, 2), (512, 512, 1)]


def normal(rng, *shape):
    return (rng.standard_normal(shape) / np.sqrt(np.prod(shape[:-1]))).astype(np.float32)


def resnet_weights(rng):
    filters = [(7, 7, 3, 64)]
    for inputs, outputs, stride in STAGES:
        filters += [
            (3, 3, inputs, outputs),
            (3, 3, outputs, outputs),
            *[(1, 1, inputs, outputs)] * (stride > 1),
        ]
    layers = [(normal(rng, *shape), np.ones(shape[3], "f"), np.zeros(shape[3], "f")) for shape in filters]
    return [x for layer in layers for x in layer] + [normal(rng, 512, 1000)]


def resnet(xp, weights, x, labels):
    rest = iter(weights)

    def layer(x, stride):
        return xp.batch_norm(xp.conv(x, next(rest), stride), next(rest), next(rest))

    x = xp.max_pool(xp.relu(layer(x, 2)))
    for _, _, stride in STAGES:
        y = layer(xp.relu(layer(x, stride)), 1)
        x = xp.relu(y + (x if stride == 1 else layer(x, stride)))
    return xp.cross_entropy(xp.average(x) @ next(rest), labels)


def minilm_weights(rng):
    shapes = [*[(384, 384)] * 4, (384, 1536), (1536, 384)] * 6
    return [x for shape in shapes for x in (normal(rng, *shape), normal(rng, shape[1]) / 10)]


def minilm(xp, weights, x):
    rest = iter(weights)

    def linear(x):
        return xp.linear(x, next(rest), next(rest))

    for _ in range(6):
        q, k, v = (linear(x).reshape(1, TOKENS, 12, 32).swapaxes(1, 2) for _ in range(3))
        x = xp.layer_norm(x + linear(xp.attention(q, k, v).swapaxes(1, 2).reshape(x.shape)))
        x = xp.layer_norm(x + linear(xp.gelu(linear(x))))
    return x.mean(1)


def with_autotape(model, weights, data, compiled):
    import autotape as at
    from autotape import nn

    def batch_norm(x, scale, bias):
        return nn.batch_norm(x, *running(len(scale)), scale, bias, training=True)

    running = functools.cache(lambda n: [at.Variable(np.ones(n, "f"), trainable=False) for _ in range(2)])
    xp = SimpleNamespace(
        **{name: getattr(nn, name) for name in ("relu", "gelu", "cross_entropy", "attention", "layer_norm")},
        conv=lambda x, w, stride: nn.conv2d(x, w, stride=stride, padding=len(w) // 2),
        batch_norm=batch_norm,
        max_pool=lambda x: nn.max_pool2d(x, 3, stride=2, padding=1),
        average=lambda x: x.mean((1, 2)),
        linear=lambda x, w, b: x @ w + b,
    )
    for size in (64, 128, 256, 512):
        running(size)
    f = functools.partial(model, xp)
    f = at.value_and_grad(f) if model is resnet else lambda *arguments: [model(xp, *arguments)]
    return functools.partial(at.function(f) if compiled else f, *at.tree_map(at.tensor, (weights, *data)))


def with_torch(model, weights, data):
    import torch
    from torch.nn import functional as F

    xp = SimpleNamespace(
        **{name: getattr(F, name) for name in ("relu", "gelu", "cross_entropy", "linear")},
        conv=lambda x, w, stride: F.conv2d(x, w, None, stride, w.shape[2] // 2),
        batch_norm=lambda x, scale, bias: F.batch_norm(x, *torch.ones(2, len(scale)), scale, bias, True),
        max_pool=lambda x: F.max_pool2d(x, 3, 2, 1),
        average=lambda x: x.mean((2, 3)),
        attention=F.scaled_dot_product_attention,
        layer_norm=lambda x: F.layer_norm(x, x.shape[-1:]),
    )
    weights, data = (list(map(torch.tensor, arrays)) for arrays in (weights, data))
    if model is minilm:
        weights = [w.t().contiguous() for w in weights]  # as torch.nn.Linear holds them
        return torch.inference_mode()(lambda: [minilm(xp, weights, *data)])
    # Channels stay last in memory, which is PyTorch's faster order.
    weights = [
        w.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last) if w.ndim > 2 else w
        for w in weights
    ]
    weights = [w.requires_grad_() for w in weights]

    def step():
        loss = resnet(xp, weights, data[0].permute(0, 3, 1, 2), data[1])
        return loss.detach(), torch.autograd.grad(loss, weights)

    return step


RUNNERS = {
    "Compiled": functools.partial(with_autotape, compiled=True),
    "Eager": functools.partial(with_autotape, compiled=False),
    "PyTorch": with_torch,
}


def step_of(name, runner):
    rng = np.random.default_rng(0)
    if name == "ResNet-18":
        data = rng.random(IMAGES, np.float32), rng.integers(0, 1000, IMAGES[0])
        return RUNNERS[runner](resnet, resnet_weights(rng), data)
    return RUNNERS[runner](minilm, minilm_weights(rng), [rng.standard_normal((1, TOKENS, 384), np.float32)])


def measure(name, runner):
    step, times = step_of(name, runner), []
    result = np.asarray(step()[0])
    while len(times) < 5 or sum(times) < 1:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times[len(times) // 3 :]), result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds, context = parser.parse_args().rounds, multiprocessing.get_context("spawn")
    print(
        "| Model | Compiled (ms) | Eager (ms) | PyTorch (ms) | Compiled over PyTorch |\n|---|--:|--:|--:|--:|"
    )
    for name in ("ResNet-18", "MiniLM"):
        best, results = dict.fromkeys(RUNNERS, np.inf), {}
        for runner in [*RUNNERS] * rounds:
            with ProcessPoolExecutor(1, context) as pool:
                seconds, results[runner] = pool.submit(measure, name, runner).result()
            best[runner] = min(best[runner], seconds)
        for result in results.values():
            np.testing.assert_allclose(result, results["PyTorch"], 1e-3, 1e-4)
        cells = " | ".join(f"{seconds * 1e3:.2f}" for seconds in best.values())
        print(f"| {name} | {cells} | {best['PyTorch'] / best['Compiled']:.2f} |", flush=True)


if __name__ == "__main__":
    main()
