"""How an array continues beyond its ends."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from autotape.core.convert import cast, operand
from autotape.core.tensor import Array, Tensor, TensorLike
from autotape.errors import ArgumentTypeError
from autotape.ndimage.arguments import ImageError
from autotape.ops.numpy.shapes import along, broadcast_to, concatenate, with_size

Indices = TypeVar("Indices", Array, Tensor)
# For each mode, the rule by which a filter continues the samples.
_RULES = {
    "reflect": "reflect",
    "grid-mirror": "reflect",
    "mirror": "mirror",
    "nearest": "nearest",
    "wrap": "wrap",
    "grid-wrap": "wrap",
    "constant": "constant",
    "grid-constant": "constant",
}


def rule_of(mode: object) -> str:
    if not isinstance(mode, str) or mode not in _RULES:
        raise ImageError(f"mode must be one of {', '.join(_RULES)}, not {mode!r}")
    return _RULES[mode]


def folded(indices: Indices, size: int, rule: str) -> Indices:
    """The positions in range(size) whose values recur at these indices."""
    if rule == "nearest" or size == 1:
        return indices.clip(0, size - 1)
    if rule == "wrap":
        return indices % size
    if rule == "mirror":
        return size - 1 - abs(indices % (2 * size - 2) - (size - 1))
    return size - 1 - abs(2 * (indices % (2 * size)) - (2 * size - 1)) // 2


def fill_value(value: TensorLike, x: Tensor) -> Tensor:
    """One number in the dtype of `x`."""
    fill = operand(value)
    if fill.size != 1:
        raise ImageError(f"the value beyond the edges must be one number, but has shape {fill.shape}")
    if fill.dtype.kind == "c" and x.dtype.kind != "c":
        raise ArgumentTypeError("the value beyond the edges is complex, so the input must be complex too")
    return cast(fill.reshape(()), x.dtype)


def extended(x: Tensor, widths: Sequence[tuple[int, int]], rule: str, value: TensorLike = 0) -> Tensor:
    """With this many more samples before and after each axis. `value` is for the rule "constant"."""

    def margin(axis: int, start: int, stop: int) -> list[Tensor]:
        if start == stop:
            return []
        if rule == "constant" or not x.size:
            return [broadcast_to(fill_value(value, x), with_size(x.shape, axis, stop - start))]
        return [along(x, axis, folded(np.arange(start, stop), x.shape[axis], rule))]

    for axis, ((before, after), size) in enumerate(zip(widths, x.shape, strict=True)):
        if before or after:
            x = concatenate([*margin(axis, -before, 0), x, *margin(axis, size, size + after)], axis)
    return x
