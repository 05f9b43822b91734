"""What convolution and pooling share: the sizes, padding and taps of sliding windows."""

import itertools
from typing import Any

from autotape.core.convert import operand
from autotape.core.options import integers
from autotape.core.tensor import Shape, Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.sizes.symbolic import formula

Sizes = int | tuple[int, ...]
Padding = Any  # "valid", "same", or for all axes or for each: a number, or (before, after)
_LAYOUTS = {
    1: "(batch, length, channels)",
    2: "(batch, height, width, channels)",
    3: "(batch, depth, height, width, channels)",
}


def window_sizes(value: Sizes, name: str, rank: int, least: int = 1) -> Shape:
    """One for each spatial axis. A sequence is an image of height 1."""
    sizes = integers(value, name)
    if len(sizes) not in (1, rank) or min(sizes) < least:
        raise ArgumentError(
            f"{name} must be one integer from {least} up, or {rank} of them, but is {value!r}"
        )
    return (least,) * (2 - rank) + sizes * (rank // len(sizes))


def padding_pairs(
    padding: Padding, sides: Shape, spans: Shape, stride: Shape, rank: int
) -> tuple[Shape, ...]:
    """ "same" gives `ceil(side / stride)` results, with any odd padding after."""
    pairs: list[Any] = []
    if isinstance(padding, str) and padding.lower() in ("valid", "same"):
        for side, span, step in zip(sides, spans, stride, strict=True):
            total = _shortfall(side, span, step) if padding.lower() == "same" else 0
            pairs.append((total // 2, total - total // 2))
    elif not isinstance(padding, str):
        given = list(padding) if isinstance(padding, tuple | list) else [padding] * rank
        given = [given] if rank == 1 and len(given) == 2 else given
        amounts = [integers(amount, "padding") for amount in given]
        pairs = [(0, 0)] * (2 - rank) + [(sizes * 2)[: max(2, len(sizes))] for sizes in amounts]
    if len(pairs) != max(rank, 2) or any(
        len(pair) != 2 or any(amount < 0 for amount in pair) for pair in pairs
    ):
        raise ArgumentError(
            "padding must be 'valid', 'same', an integer from 0 up, or for each axis an integer or a pair "
            f"(before, after), but is {padding!r}"
        )
    return tuple(pairs)


def _shortfall(side: int, span: int, step: int) -> int:
    """How far the last window reaches beyond the side. It asks no question of a side that varies."""
    beyond = span - 1 - (side - 1) % step
    return beyond if span >= step else 0 if span == 1 else formula(max, beyond, 0)


def spatial_input(x: TensorLike, function: str, rank: int) -> Tensor:
    x = operand(x)
    if x.ndim != rank + 2:
        raise ArgumentError(
            f"{function} takes {_LAYOUTS[rank]}, but got shape {x.shape}. For one example, pass x[None]."
        )
    if 0 in x.shape[1:-1]:
        raise ArgumentError(f"{function} takes {_LAYOUTS[rank]} with no empty side, but got shape {x.shape}")
    return x


def as_images(x: TensorLike, function: str, rank: int) -> Tensor:
    x = spatial_input(x, function, rank)
    return x[:, None] if rank == 1 else x


def window_taps(x: Tensor, taps: Shape, stride: Shape, dilation: Shape = (1, 1, 1)) -> list[Tensor]:
    """For each place in a window, what lies there in every window."""
    ranges = [
        [slice(tap * gap, side - (count - 1 - tap) * gap, step) for tap in range(count)]
        for side, count, step, gap in zip(x.shape[1:-1], taps, stride, dilation, strict=False)
    ]
    return [x[(slice(None), *place)] for place in itertools.product(*ranges)]
