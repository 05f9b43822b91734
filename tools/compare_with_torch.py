"""Trains each kind of layer, loss and optimiser here and in PyTorch, from the same weights, in float64.

Prints the largest relative difference between the loss curves, eagerly and compiled, and fails if one is
above TOLERANCE. Dropout is left out, since the libraries draw different numbers. Needs `pip install torch`.
Arguments choose the cases whose names contain one of them.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch.nn import functional
from torch.optim import lr_scheduler

import autotape as at
from autotape import nn, optim

STEPS, TOLERANCE = 30, 1e-9
OURS = {"rng": 0, "dtype": np.float64}


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def call(layer, x):
    return layer(x)


def channels_first(layer, x):
    return layer(x.movedim(-1, 1)).movedim(1, -1)


def first(layer, x):
    return layer(x)[0]


def outputs_first(weight):
    """From (..., in, out) to (out, in, ...)."""
    return np.moveaxis(weight, (-1, -2), (0, 1))


@dataclass
class Case:
    """Pairs hold ours, then PyTorch's. The default is a Linear layer with squared error and SGD."""

    layers: tuple = (partial(nn.Linear, 5, 4, **OURS), partial(torch.nn.Linear, 5, 4))
    x: np.ndarray | tuple = (16, 5)
    calls: tuple = (call, call)
    layout: Callable = outputs_first
    losses: tuple = (nn.mse_loss, functional.mse_loss)
    targets: np.ndarray | None = None
    optimizers: tuple = (partial(optim.SGD, learning_rate=0.1), partial(torch.optim.SGD, lr=0.1))
    scheduler: Callable | None = None
    max_norm: float | None = None


def layer(name, theirs, *args, **options):
    return partial(getattr(nn, name), *args, **options, **OURS), partial(theirs, *args, **options)


def after_conv(ours, theirs, rank=2, channels=3):
    """A layer in a place where gradients must pass through it."""
    first_ours, first_theirs = layer(f"Conv{rank}d", getattr(torch.nn, f"Conv{rank}d"), 2, channels, 2)
    layers = lambda: nn.Sequential(first_ours(), ours), lambda: torch.nn.Sequential(first_theirs(), theirs)
    return Case(layers, (4, *[7] * rank, 2), (call, channels_first))


def after_linear(ours, theirs):
    first_ours, first_theirs = Case.layers
    return Case(
        (lambda: nn.Sequential(first_ours(), ours), lambda: torch.nn.Sequential(first_theirs(), theirs))
    )


def optimizer(name, rate, **options):
    ours, theirs = getattr(optim, name), getattr(torch.optim, name)
    return Case(
        optimizers=(partial(ours, learning_rate=rate, **options), partial(theirs, lr=rate, **options))
    )


def scheduled(schedule, scheduler):
    return Case(
        optimizers=(partial(optim.SGD, learning_rate=schedule), Case.optimizers[1]), scheduler=scheduler
    )


def warm_cosine(sgd):
    parts = [lr_scheduler.LinearLR(sgd, 1 / 5, 1, 4), lr_scheduler.CosineAnnealingLR(sgd, STEPS - 5, 0.01)]
    return lr_scheduler.SequentialLR(sgd, parts, [5])


def upsampled(rank, size=None, scale=None, mode="nearest", align_corners=False):
    theirs = torch.nn.Upsample(size, scale, mode, align_corners or None)
    return after_conv(nn.Upsample(size, scale, mode, align_corners), theirs, rank)


def ctc(**options):
    """The targets have repeated labels, no labels, and with `zero_infinity` too many for their frames."""
    frames, labels = (9, 7, 5, 4 if options.get("zero_infinity") else 5), (4, 2, 0, 3)
    targets = np.array([[1, 2, 2, 1], [2, 1, 0, 0], [0, 0, 0, 0], [1, 1, 1, 0]])

    def theirs(logits, y):
        return functional.ctc_loss(logits.log_softmax(-1).transpose(0, 1), y, frames, labels, **options)

    ours = partial(nn.ctc_loss, input_lengths=frames, target_lengths=labels, **options)
    return Case(x=(4, 9, 5), losses=(ours, theirs), targets=targets)


def segments(ours, reduction):
    """Equal rows tie. The empty segment, 2, is left out."""
    ids, kept = np.arange(16) % 3 * 3 % 5, [0, 1, 3]

    def theirs(f, x):
        index, start = torch.tensor(ids)[:, None].expand(16, 4), x.new_zeros(4, 4)
        return start.scatter_reduce(0, index, f(x), reduction, include_self=False)[kept] / 4

    return Case(x=np.tile(normal(4, 5), (4, 1)), calls=(lambda f, x: ours(f(x), ids, 4)[kept] / 4, theirs))


def cases():
    t, images, double = torch.nn, (call, channels_first), {"dtype": np.float64}
    attention = layer("MultiHeadAttention", partial(t.MultiheadAttention, batch_first=True), 8, 2)
    later, padding = torch.ones(5, 5, dtype=torch.bool).triu(1), np.arange(5) >= np.c_[[5, 3, 4]]
    labels, weights = np.arange(16) % 4, np.array([0.5, 1, 2, 3])
    options = {"ignore_index": 2, "label_smoothing": 0.1}
    return {
        "Linear, SGD, mse_loss": Case(),
        "Conv1d": Case(layer("Conv1d", t.Conv1d, 4, 6, 3, 2, 1, 2, 2), (3, 11, 4), images),
        "Conv2d": Case(layer("Conv2d", t.Conv2d, 3, 5, (3, 2), 2, 1), (3, 9, 8, 3), images),
        "Conv3d": Case(
            layer("Conv3d", t.Conv3d, 4, 6, (3, 2, 2), (2, 1, 2), 1, 2, 2), (2, 7, 5, 6, 4), images
        ),
        "ConvTranspose2d": Case(
            layer("ConvTranspose2d", t.ConvTranspose2d, 3, 2, 3, 2, 1, 1),
            (3, 4, 5, 3),
            images,
            lambda weight: weight.transpose(2, 3, 0, 1),
        ),
        "MaxPool1d": after_conv(nn.MaxPool1d(2), t.MaxPool1d(2), 1),
        "MaxPool2d": after_conv(nn.MaxPool2d(3, 2, 1), t.MaxPool2d(3, 2, 1)),
        "AvgPool1d": after_conv(nn.AvgPool1d(2), t.AvgPool1d(2), 1),
        "AvgPool2d": after_conv(nn.AvgPool2d(3, 2, 1), t.AvgPool2d(3, 2, 1, count_include_pad=False)),
        "MaxPool3d": after_conv(nn.MaxPool3d(3, 2, 1), t.MaxPool3d(3, 2, 1), 3),
        "AvgPool3d": after_conv(nn.AvgPool3d(3, 2, 1), t.AvgPool3d(3, 2, 1, count_include_pad=False), 3),
        "AdaptiveAvgPool1d": after_conv(nn.AdaptiveAvgPool1d(4), t.AdaptiveAvgPool1d(4), 1),
        "AdaptiveAvgPool2d": after_conv(nn.AdaptiveAvgPool2d((5, 2)), t.AdaptiveAvgPool2d((5, 2))),
        "AdaptiveAvgPool3d": after_conv(
            nn.AdaptiveAvgPool3d((1, None, 7)), t.AdaptiveAvgPool3d((1, None, 7)), 3
        ),
        "Upsample, nearest": upsampled(2, scale=(2, 1.7)),
        "Upsample, linear": upsampled(1, scale=2.3, mode="linear"),
        "Upsample, bilinear": upsampled(2, (11, 4), mode="bilinear"),
        "Upsample, trilinear": upsampled(3, (9, 4, 7), mode="trilinear", align_corners=True),
        "LeakyReLU": after_linear(nn.LeakyReLU(0.2), t.LeakyReLU(0.2)),
        "ELU": after_linear(nn.ELU(0.7), t.ELU(0.7)),
        "GroupNorm": after_conv(nn.GroupNorm(2, 6, **double), t.GroupNorm(2, 6), channels=6),
        "BatchNorm": after_conv(nn.BatchNorm(3, **double), t.BatchNorm2d(3)),
        "LayerNorm": after_linear(nn.LayerNorm(4, **double), t.LayerNorm(4)),
        "RMSNorm": after_linear(nn.RMSNorm(4, **double), t.RMSNorm(4, 1e-5)),
        "Flatten": after_linear(nn.Flatten(0), t.Flatten(0)),
        "Embedding": Case(layer("Embedding", t.Embedding, 5, 3), labels, layout=lambda weight: weight),
        "self-attention": Case(
            attention,
            (3, 5, 8),
            (lambda f, x: f(x, causal=True), lambda f, x: f(x, x, x, attn_mask=later)[0]),
        ),
        "cross-attention": Case(
            attention,
            (3, 5, 8),
            (
                lambda f, x: f(x[:, :2], x, mask=~padding[:, None, None]),
                lambda f, x: f(x[:, :2], x, x, torch.tensor(padding))[0],
            ),
        ),
        "decoding attention": Case(
            attention,
            (3, 5, 8),
            (
                lambda f, x: f(x[:, 3:], x, causal="last"),
                lambda f, x: f(x[:, 3:], x, x, attn_mask=later[3:])[0],
            ),
        ),
        "segment_sum": segments(nn.segment_sum, "sum"),
        "segment_max": segments(nn.segment_max, "amax"),
        "LSTM": Case(layer("LSTM", partial(t.LSTM, batch_first=True), 3, 4), (2, 6, 3), (first, first)),
        "GRU": Case(layer("GRU", partial(t.GRU, batch_first=True), 3, 4), (2, 6, 3), (first, first)),
        "cross_entropy": Case(
            losses=(
                partial(nn.cross_entropy, weights=weights, **options),
                partial(functional.cross_entropy, weight=torch.tensor(weights), **options),
            ),
            targets=labels,
        ),
        "soft labels": Case(
            losses=(
                partial(nn.cross_entropy, weights=weights, label_smoothing=0.1),
                partial(functional.cross_entropy, weight=torch.tensor(weights), label_smoothing=0.1),
            ),
            targets=np.random.default_rng(0).dirichlet(np.ones(4), 16),
        ),
        "ctc_loss": ctc(),
        "ctc_loss, zero_infinity": ctc(blank=3, reduction="sum", zero_infinity=True),
        "binary cross-entropy": Case(
            losses=(
                partial(nn.binary_cross_entropy_with_logits, pos_weight=weights),
                partial(functional.binary_cross_entropy_with_logits, pos_weight=torch.tensor(weights)),
            ),
            targets=(normal(16, 4) > 0) * 1.0,
        ),
        "huber_loss": Case(
            losses=(partial(nn.huber_loss, delta=0.7), partial(functional.huber_loss, delta=0.7))
        ),
        "SGD, Nesterov": optimizer("SGD", 0.05, momentum=0.9, nesterov=True, weight_decay=0.01),
        "Adam": optimizer("Adam", 0.05, weight_decay=0.01),
        "AdamW": optimizer("AdamW", 0.05),
        "RMSprop": optimizer("RMSprop", 0.01),
        "RMSprop, centered": optimizer("RMSprop", 0.01, momentum=0.5, centered=True, weight_decay=0.01),
        "step_decay": scheduled(optim.step_decay(0.1, 7), lambda sgd: lr_scheduler.StepLR(sgd, 7)),
        "warmup, cosine_decay": scheduled(
            optim.warmup(optim.cosine_decay(0.1, STEPS - 5, 0.01), 5), warm_cosine
        ),
        "clip_by_global_norm": Case(max_norm=0.5),
    }


def our_curve(case, model, x, y, wrap):
    optimizer = case.optimizers[0](model)

    @wrap
    def step(x, y):
        with at.GradientTape() as tape:
            loss = case.losses[0](case.calls[0](model, x), y)
        gradients = tape.gradient(loss, model.trainable_variables)
        optimizer.step(optim.clip_by_global_norm(gradients, case.max_norm)[0] if case.max_norm else gradients)
        return loss

    curve = [step(x, y).item() for _ in range(STEPS)]
    return [*curve, case.losses[0](case.calls[0](model.eval(), x), y).item()]


def their_curve(case, weights, x, y):
    model, x, y, curve = case.layers[1]().double(), torch.tensor(x), torch.tensor(y), []
    for parameter, weight in zip(model.parameters(), weights, strict=True):
        parameter.data.copy_(torch.tensor(case.layout(weight) if weight.ndim > 1 else weight))
    optimizer = case.optimizers[1](model.parameters())
    scheduler = case.scheduler and case.scheduler(optimizer)
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = case.losses[1](case.calls[1](model, x), y)
        loss.backward()
        if case.max_norm:
            # PyTorch adds 1e-6 to the norm that it divides by.
            norm = torch.nn.utils.get_total_norm([p.grad for p in model.parameters()])
            torch.nn.utils.clip_grads_with_norm_(model.parameters(), case.max_norm, norm - 1e-6)
        optimizer.step()
        if scheduler:
            scheduler.step()
        curve.append(loss.item())
    return [*curve, case.losses[1](case.calls[1](model.eval(), x), y).item()]


def difference(name, wrap):
    """The last point of a curve is in evaluation mode, which brings in the running statistics."""
    case = cases()[name]
    model, x = case.layers[0](), normal(*case.x) if isinstance(case.x, tuple) else case.x
    shape = at.eval_shape(lambda x: case.calls[0](model, x), x)[0]
    y = normal(*shape) if case.targets is None else case.targets
    theirs = their_curve(case, [variable.numpy() for variable in model.trainable_variables], x, y)
    return np.abs(np.divide(our_curve(case, model, x, y, wrap), theirs) - 1).max()


def main():
    print(f"{'':24}{'eager':>10}{'compiled':>10}")
    found = []
    for name in cases():
        if not any(part in name for part in sys.argv[1:] or [name]):
            continue
        found += [difference(name, wrap) for wrap in (lambda f: f, at.function)]
        print(f"{name:24}{found[-2]:10.1e}{found[-1]:10.1e}", flush=True)
    print(f"Largest relative difference in {STEPS} steps, PyTorch {torch.__version__}: {np.max(found):.1e}")
    return int(not np.max(found) <= TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
