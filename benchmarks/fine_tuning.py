"""Times an epoch of examples/minilm_lora.py beside the same model in PyTorch, compiling included.

Every batch is padded to its own longest text. Each run has a fresh process. The first round starts autotape
with an empty kernel cache; the second shuffles the texts anew, and uses the cache that the first left.
Imports, loading and tokenising are not timed. Needs `pip install 'autotape[minilm]' torch`.
"""

import argparse
import json
import multiprocessing
import os
import runpy
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np

TOLERANCE = 1e-3


def load_example():
    """On demand, so that PyTorch's process has no autotape."""
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "examples" / "minilm_lora.py")))


def autotape_step(folder, steps, compiled):
    import autotape as at

    example = load_example()
    step = example.make_step(example.load_model(folder, at.random.Generator(0)), steps)
    return at.function(step) if compiled else step


def torch_step(path, config, steps, temperature, learning_rate):
    """`path` holds the example's model as it starts, adapters included."""
    import torch
    from torch.nn import functional as F

    with np.load(path) as arrays:
        w = {name: torch.from_numpy(x) for name, x in arrays.items()}
    for name in w:
        if name.startswith("blocks.") and name.endswith((".weight", ".down", ".up")):
            w[name] = w[name].T.contiguous()  # as torch.nn.Linear holds it
    adapters = [x.requires_grad_() for name, x in w.items() if name.endswith((".down", ".up"))]
    optimizer = torch.optim.AdamW(adapters, learning_rate, fused=True)  # its fastest
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)

    def linear(x, name):
        return F.linear(x, w[f"{name}.weight"], w[f"{name}.bias"])

    def adapted(x, name):
        return linear(x, f"{name}.base") + F.linear(F.linear(x, w[f"{name}.down"]), w[f"{name}.up"])

    def norm(x, name):
        return F.layer_norm(x, x.shape[-1:], w[f"{name}.scale"], w[f"{name}.bias"], config["layer_norm_eps"])

    def embed(padded):
        ids, mask = map(torch.from_numpy, padded)
        x = F.embedding(ids, w["tokens.weight"]) + w["positions.weight"][: ids.shape[1]]
        x, visible = norm(x + w["segments.weight"][0], "norm"), mask[:, None, None] != 0
        for block in (f"blocks.{number}" for number in range(config["num_hidden_layers"])):
            parts = adapted(x, f"{block}.query"), linear(x, f"{block}.key"), adapted(x, f"{block}.value")
            q, k, v = (y.unflatten(-1, (config["num_attention_heads"], -1)).transpose(1, 2) for y in parts)
            seen = F.scaled_dot_product_attention(q, k, v, visible).transpose(1, 2).flatten(2)
            x = norm(x + linear(seen, f"{block}.mix"), f"{block}.attention_norm")
            x = norm(x + linear(F.gelu(linear(x, f"{block}.widen")), f"{block}.narrow"), f"{block}.feed_norm")
        return F.normalize((x * mask[..., None]).sum(1), dim=-1)

    def step(queries, answers):
        optimizer.zero_grad()
        scores = embed(queries) @ embed(answers).T / temperature
        loss = F.cross_entropy(scores, torch.arange(len(scores)))
        loss.backward()
        optimizer.step()
        schedule.step()
        return loss

    return step


def epoch(batches, make_step, *arguments):
    """The seconds and the loss of each step."""
    step, times, losses = make_step(*arguments), [time.perf_counter()], []
    for batch in batches:
        losses.append(step(*batch).item())
        times.append(time.perf_counter())
    return np.diff(times), np.array(losses)


def in_fresh_process(cache, *arguments):
    os.environ["AUTOTAPE_CACHE_DIR"] = str(cache)  # the new process inherits it
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(epoch, *arguments).result()


def main():
    import autotape as at

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="a folder with the model, in place of the download")
    parser.add_argument("--steps", type=int, help="stop each run after this many batches")
    parser.add_argument("--eager", action="store_true", help="also time autotape without at.function")
    options, example = parser.parse_args(), load_example()
    if options.steps is not None and options.steps < 1:
        parser.error("--steps must be positive")
    folder = options.model or example.download()
    config, tokenizer = json.loads((folder / "config.json").read_bytes()), example.load_tokenizer(folder)
    train, _ = example.split(example.docstring_pairs())
    variables = example.load_model(folder, at.random.Generator(0)).named_variables()

    with tempfile.TemporaryDirectory() as scratch:
        weights = Path(scratch, "weights.npz")
        np.savez(weights, **{name: variable.numpy() for name, variable in variables.items()})
        for seed, title in enumerate(("Empty cache", "Filled cache")):
            order = list(at.data.batches(np.arange(len(train)), example.BATCH_SIZE, rng=seed))[
                : options.steps
            ]
            batches = [[example.encode(tokenizer, texts) for texts in train[rows].T] for rows in order]
            steps, shapes = len(batches), {(query[0].shape, answer[0].shape) for query, answer in batches}
            runs = {
                "PyTorch": (torch_step, weights, config, steps, example.TEMPERATURE, example.LEARNING_RATE),
                "compiled": (autotape_step, folder, steps, True),
            }
            if options.eager:
                runs["eager"] = (autotape_step, folder, steps, False)
            print(f"{title}: {steps} steps of {len(shapes)} shapes", flush=True)
            results = {}
            for name, run in runs.items():
                seconds, losses = results[name] = in_fresh_process(Path(scratch, name), batches, *run)
                their_seconds, their_losses = results["PyTorch"]
                ratio, error = seconds.sum() / their_seconds.sum(), np.abs(losses - their_losses).max()
                print(
                    f"  {name}: {seconds.sum():.1f} s ({ratio:.2f} of PyTorch's), "
                    f"median step {np.median(seconds):.3f} s, slowest {seconds.max():.1f} s; "
                    f"last loss {losses[-1]:.4f}, largest difference {error:.1e}",
                    flush=True,
                )
                if not error <= TOLERANCE:
                    raise SystemExit(f"The losses differ by more than {TOLERANCE:.0e}.")


if __name__ == "__main__":
    main()
