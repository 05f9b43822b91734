"""Functions whose results are elements of their input, picked by an index, a mask or a pattern."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autotape.core.convert import cast, operand, owned, peek, promote
from autotape.core.tensor import Axis, Tensor, TensorLike
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.ops.declare import deliver, public, refuse_options
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.checks import checked
from autotape.ops.numpy.creation import arange, zeros
from autotape.ops.numpy.indexing import picked, take, take_along_axis
from autotape.ops.numpy.shapes import broadcast_to, moveaxis, ravel, stack
from autotape.ops.numpy.sorting import sort
from autotape.sizes.shapes import broadcast_shapes, static_shape

__all__ = ["choose", "compress", "extract", "resize", "sliding_window_view", "sort_complex", "trim_zeros"]


def in_range(indices: Tensor, size: int, mode: str) -> Tensor:
    """The indices, wrapped or clipped if `mode` says so."""
    if mode not in ("raise", "wrap", "clip"):
        raise ArgumentError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    return indices if mode == "raise" else indices % size if mode == "wrap" else ew.clip(indices, 0, size - 1)


def choose(a: TensorLike, choices: TensorLike, out: Any = None, mode: str = "raise") -> Tensor:
    """At each place, the element of the choice whose number `a` holds there."""
    numbers = operand(a)
    if numbers.dtype.kind not in "biu":
        raise ArgumentTypeError(f"choose needs integers to choose by, not {numbers.dtype}")
    if not len(choices):
        raise ArgumentError("choose needs at least one choice")
    if isinstance(choices, list | tuple):
        parts = promote(choices)
        common = broadcast_shapes(*[part.shape for part in parts])
        choices = stack([broadcast_to(part, common) for part in parts])
    table = moveaxis(choices, 0, -1)
    shape, count = broadcast_shapes(numbers.shape, table.shape[:-1]), table.shape[-1]
    numbers = in_range(cast(numbers, np.dtype(np.intp)), count, mode)
    if mode == "raise":
        numbers = checked(numbers, (numbers >= 0) & (numbers < count), f"choose has only {count} choices")
    table = table.reshape((1,) * (len(shape) + 1 - table.ndim) + table.shape)
    return deliver(take_along_axis(table, broadcast_to(numbers, shape)[..., None])[..., 0].copy(), out)


def compress(condition: TensorLike, a: TensorLike, axis: int | None = None, out: Any = None) -> Tensor:
    """The slices along an axis for which `condition` holds.

    Limit: the shape depends on `condition`, so that cannot be traced or batched.
    """
    marks = peek(condition, "Selecting by it, which gives a shape that depends on data,")
    if marks.ndim != 1:
        raise ArgumentError(f"the condition must be a vector, not of shape {marks.shape}")
    return take(a, np.flatnonzero(marks), axis, out)


def extract(condition: TensorLike, arr: TensorLike) -> Tensor:
    """The elements for which `condition` holds, as a vector.

    Limit: the shape depends on `condition`, so that cannot be traced or batched.
    """
    return compress(ravel(condition), arr)


def resize(a: TensorLike, new_shape: int | Sequence[int]) -> Tensor:
    """The elements in C order, repeated or cut off to fill a shape."""
    elements, shape = ravel(a), static_shape(new_shape)
    if any(size < 0 for size in shape):
        raise ArgumentError(f"sizes must not be negative, but the shape is {shape}")
    if not elements.size:
        return zeros(shape, elements.dtype)
    size = math.prod(shape)
    copies = broadcast_to(elements, (-(-size // elements.size), elements.size))
    return ravel(copies)[:size].reshape(shape).copy()


def trim_zeros(filt: TensorLike, trim: str = "fb", axis: Axis = None) -> Tensor:
    """A view without the slices of zeros at the front and the back. Those get no gradient, as under a mask.

    Limit: the shape depends on the data, so it cannot be traced or batched.
    """
    x, trim = filt if isinstance(filt, Tensor) else owned(filt), trim.lower()
    if trim not in ("fb", "bf", "f", "b"):
        raise ArgumentError(f"trim must be 'f', 'b' or 'fb', not {trim!r}")
    found = np.argwhere(peek(x, "trim_zeros, which gives a shape that depends on data,"))
    index = [slice(None)] * x.ndim
    for i in range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim):
        if len(found):
            first, last = int(found[:, i].min()), int(found[:, i].max())
            index[i] = slice(first if "f" in trim else None, last + 1 if "b" in trim else None)
        else:
            index[i] = slice(0)
    return x[tuple(index)]


def sort_complex(a: TensorLike) -> Tensor:
    """Sorted along the last axis by real and then imaginary part, in a complex dtype."""
    x = sort(a)
    return x if x.dtype.kind == "c" else cast(x, np.sort_complex(np.zeros(1, x.dtype)).dtype)


@public("lib.stride_tricks.sliding_window_view")
def sliding_window_view(
    x: TensorLike,
    window_shape: int | Sequence[int],
    axis: Axis = None,
    *,
    subok: bool = False,
    writeable: bool = False,
) -> Tensor:
    """A read-only view of all windows of a shape, whose axes come last.

    Limit: there is no `writeable=True`. Outside compiled code, each window takes memory of its own.
    """
    refuse_options("sliding_window_view", writeable=writeable or None)
    result, widths = x if isinstance(x, Tensor) else owned(x), static_shape(window_shape)
    rank = result.ndim
    axes = range(rank) if axis is None else normalize_axis_tuple(axis, rank, allow_duplicate=True)
    if len(axes) != len(widths):
        raise ArgumentError(f"window_shape needs a size for each of {len(axes)} axes, but is {widths}")
    for position, width in zip(axes, widths, strict=True):
        if not 0 <= width <= (size := result.shape[position]):
            raise ArgumentError(f"a window of size {width} does not fit axis {position} of size {size}")
        places = arange(size - width + 1)[:, None] + arange(width)
        result = moveaxis(picked(moveaxis(result, position, 0), places), (0, 1), (position, -1))
    return broadcast_to(result, result.shape)  # which cannot be written into
