"""Reads and writes at a computed place, which cost what they touch and not the whole array.

A window's element `k` lies at `offset + dot(k, strides)` in the flattened array. An array of offsets gives
a window for each. Offsets are trusted: they are made from indices that `CHECKED_INDEX` has seen.
"""

import math
from typing import Any

import numpy as np

from autotape.core.dispatch import run
from autotape.core.op import ZERO_SLOPE, Family, Op
from autotape.core.tensor import Array, Shape, Spec, Tensor
from autotape.kernels.library import gathers
from autotape.ops.batching import Batch
from autotape.ops.numpy.creation import arange

Dtype = np.dtype[Any]


def flat_strides(shape: Shape) -> Shape:
    """In C order, in elements, and zero for axes of size 1."""
    return tuple([0 if size == 1 else math.prod(shape[axis + 1 :]) for axis, size in enumerate(shape)])


def places(offset: Array, shape: Shape, strides: Shape) -> Array:
    for size, step in zip(shape, strides, strict=True):
        offset = np.add.outer(offset, np.arange(size) * step)
    return np.asarray(offset)


def _window(x: Array, offset: Array, *, shape: Shape, strides: Shape) -> Array:
    return np.asarray(x.flat[places(offset, shape, strides)])


def _with_window(x: Array, values: Array, offset: Array, *, strides: Shape, may_repeat: bool) -> Array:
    result = x.copy()
    result.reshape(-1)[places(offset, values.shape[offset.ndim :], strides)] = values
    return result


def _add_window(x: Array, values: Array, offset: Array, *, strides: Shape) -> Array:
    result = x.copy()
    np.add.at(result.reshape(-1), places(offset, values.shape[offset.ndim :], strides), values)
    return result


def _batched(batch: Batch, op: Op, x: Tensor, *rest: Tensor, **attributes: object) -> Tensor:
    *values, offset = map(batch.whole, rest)
    if values or batch.holds(x):
        starts = arange(batch.size).reshape(batch.size, *[1] * (offset.ndim - 1)) * x.size
        x, offset = batch.whole(x), offset + starts
    return batch.run(op, [x, *values, offset], **attributes)


def _op(name: str, compute: Any, inputs: tuple[str, ...], attributes: tuple[str, ...], shape_rule: Any) -> Op:
    return Op(
        name,
        compute,
        Family.GATHER,
        inputs,
        attributes=attributes,
        shape_rule=shape_rule,
        batching_rule=_batched,
        selects=True,
        linear_in=slice(-1),
        moves_values=True,
    )


def _like_first(x: Spec, *_: Spec, **attributes: object) -> Spec:
    return x


WINDOW = _op(
    "window",
    _window,
    ("x", "offset"),
    ("shape", "strides"),
    lambda x, offset, shape, strides: Spec((*offset.shape, *shape), x.dtype),
)
# If offsets `may_repeat`, the last value stays.
WITH_WINDOW = _op(
    "with_window", _with_window, ("x", "values", "offset"), ("strides", "may_repeat"), _like_first
)
ADD_WINDOW = _op("add_window", _add_window, ("x", "values", "offset"), ("strides",), _like_first)


def window(x: Tensor, offset: Tensor, shape: Shape, strides: Shape) -> Tensor:
    return run(WINDOW, (x, offset), {"shape": shape, "strides": strides})


def with_window(x: Tensor, values: Tensor, offset: Tensor, strides: Shape, may_repeat: bool) -> Tensor:
    return run(WITH_WINDOW, (x, values, offset), {"strides": strides, "may_repeat": may_repeat})


def add_window(x: Tensor, values: Tensor, offset: Tensor, strides: Shape) -> Tensor:
    return run(ADD_WINDOW, (x, values, offset), {"strides": strides})


def is_position(item: object) -> bool:
    """Whether this part of a resolved index picks one place, and so drops its axis."""
    return item is not None and type(item) is not slice


def sliced_window(slices: Any, strides: Shape) -> tuple[int, Shape]:
    """The offset and the strides of what resolved slices pick from an array with these strides."""
    offset, found, steps = 0, [], iter(strides)
    for item in slices:
        step = 0 if item is None else next(steps)
        offset += step * (item if is_position(item) else 0 if item is None else item.start)
        if not is_position(item):
            found.append(0 if item is None else step * item.step)
    return offset, tuple(found)


def _checked_index(index: Array, *, size: int, dtype: Dtype) -> Array:
    return gathers.flat_places([index], (size,)).astype(dtype)


# The index, counted from the start. It raises unless that lies in range(size).
CHECKED_INDEX = Op(
    "checked_index",
    _checked_index,
    Family.ELEMENTWISE,
    ("index",),
    shape_rule=lambda x, size, dtype: Spec(x.shape, dtype),
    formula="index",
    gradient=ZERO_SLOPE,
    may_raise=True,
)


def _slice_positions(start: Any, *, count: int, step: int, size: int) -> Any:
    return np.clip(start, 0, size - 1 - (count - 1) * step)[..., None] + np.arange(count) * step


# The positions of a slice whose start is traced. It is moved into range(size), so they need no check.
SLICE_POSITIONS = Op(
    "slice_positions",
    _slice_positions,
    Family.STACKED,
    ("start",),
    shape_rule=lambda start, count, **_: Spec((*start.shape, count), np.dtype(np.int64)),
    expand=_slice_positions,
    gradient=ZERO_SLOPE,
)
