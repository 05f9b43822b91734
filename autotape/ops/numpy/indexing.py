"""NumPy's indexing and item assignment, reduced to static slices and to integer indices on leading axes."""

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autotape.core.convert import cast, holds_tensor, operand, owned, peek, snapshot, to_array
from autotape.core.dispatch import run
from autotape.core.op import ALL_INPUTS, FIRST_INPUT, Case, Family, Op
from autotape.core.tensor import Array, Shape, Spec, Tensor, TensorLike, wrap
from autotape.core.views import Runner, note_view, overwrite, write
from autotape.core.writable import detached, renewed
from autotape.errors import ArgumentError, OutOfRangeError
from autotape.kernels.library import gathers
from autotape.kernels.library.strided import transfer
from autotape.ops.batching import Batch
from autotape.ops.declare import deliver, primitive, public
from autotape.ops.numpy.creation import arange
from autotape.ops.numpy.elementwise import clip, where
from autotape.ops.numpy.shapes import as_tensor, broadcast_to, ravel, reshape, transpose
from autotape.ops.numpy.windows import is_position
from autotape.sizes.shapes import NotOneSizeError, broadcast_shapes, map_sizes
from autotape.sizes.symbolic import Size, assumed, has_sizes, is_size

__all__ = ["nonzero", "take", "take_along_axis"]

# One entry per axis, an int within range or a slice with its bounds worked out, and None for a new axis.
Slices = tuple[int | slice | None, ...]
_SAMPLE = (1, None, slice(2, None, -2))


def sliced_shape(slices: Slices) -> Shape:
    kept = [item for item in slices if item is None or type(item) is slice]
    return tuple([1 if item is None else map_sizes(_length, item) for item in kept])


def _length(item: slice) -> int:
    """How many positions a resolved slice picks."""
    return -((item.start - (-1 if item.stop is None else item.stop)) // item.step)


def _for_batch(batch: Batch, index: Slices) -> Slices:
    return (slice(0, batch.size, 1), *index)


def _batch_slices(batch: Batch, op: Op, *inputs: Tensor, index: Slices) -> Tensor:
    return batch.run_on_wholes(op, inputs, index=_for_batch(batch, index))


@primitive(
    "setitem",
    Family.GATHER,
    selects=True,
    linear_in=ALL_INPUTS,
    batching_rule=_batch_slices,
    shape_rule=lambda x, _, index: x,
    cases=[Case((2, 3), (1, 2), index=_SAMPLE)],
)
def setitem_op(x: Array, values: Array, *, index: Slices) -> Array:
    result = x.copy()
    result[index] = values
    return result


def _sliced_axis(axis: int, *_: Shape, index: Slices) -> int | None:
    place = [i for i, item in enumerate(index) if item is not None][axis]
    return sum(not is_position(item) for item in index[:place]) if type(index[place]) is slice else None


@primitive(
    "getitem",
    Family.VIEW,
    selects=True,
    put_back=setitem_op.op,
    shape_rule=lambda x, index: Spec(sliced_shape(index), x.dtype),
    axis_rule=_sliced_axis,
    batching_rule=_batch_slices,
    cases=[Case((2, 3), index=_SAMPLE), Case((3,), index=(1,))],
)
def getitem_op(x: Array, *, index: Slices) -> Any:
    part = x[(*index, ...)]  # an array, even for one element
    return part if x.base is None else detached(part, x)


@primitive(
    "add_slices",
    Family.GATHER,
    selects=True,
    linear_in=ALL_INPUTS,
    batching_rule=lambda batch, op, *parts, shape, indices: batch.run_on_wholes(
        op, parts, shape=(batch.size, *shape), indices=tuple([_for_batch(batch, index) for index in indices])
    ),
    shape_rule=lambda *parts, shape, indices: Spec(shape, parts[0].dtype),
    cases=[Case((1, 2), (3,), shape=(2, 3), indices=(_SAMPLE, (1, slice(0, 3, 1))))],
)
def add_slices(*parts: Array, shape: Shape, indices: tuple[Slices, ...]) -> Array:
    """Zeros, with each part added at its slices."""
    dtype = parts[0].dtype
    result = np.zeros(shape, np.float32 if dtype.char == "e" and len(parts) > 1 else dtype)
    for position, (part, index) in enumerate(zip(parts, indices, strict=True)):
        transfer(result[(*index, ...)], part.astype(result.dtype, copy=False), adds=position > 0)
    return result.astype(dtype, copy=False)


def _gathered_spec(x: Spec, *indices: Spec) -> Spec:
    return Spec(broadcast_shapes(*[index.shape for index in indices]) + x.shape[len(indices) :], x.dtype)


def _batch_indexed(batch: Batch, op: Op, *inputs: Tensor, **attributes: object) -> Tensor:
    """The examples' numbers become a first index."""
    first = len(op.inputs) - 1
    rank = max(index.ndim for index in inputs[first:])
    examples = arange(batch.size).reshape(batch.size, *[1] * rank)
    indices = [examples, *[batch.aligned(index, rank) for index in inputs[first:]]]
    return batch.run(op, [*map(batch.whole, inputs[:first]), *indices], **attributes)


def _batch_gather(batch: Batch, op: Op, x: Tensor, *indices: Tensor) -> Tensor:
    if batch.holds(x):
        return _batch_indexed(batch, op, x, *indices)
    rank = max(index.ndim for index in indices)
    return batch.run(op, [x, *[batch.aligned(index, rank) for index in indices]])


@primitive(
    "gather",
    Family.GATHER,
    may_raise=True,
    linear_in=FIRST_INPUT,
    shape_rule=_gathered_spec,
    batching_rule=_batch_gather,
    cases=[Case((3, 2), [2, 0, -1]), Case((3, 2), [[0], [2]], [1, 1, 0]), Case((3,), 1)],
)
def gather(x: Array, *indices: Array) -> Array:
    """`x[indices]`, for integer indices on the leading axes."""
    return gathers.gather(x, indices)


@primitive(
    "scatter_add",
    Family.GATHER,
    may_raise=True,
    linear_in=FIRST_INPUT,
    shape_rule=lambda values, *indices, shape: Spec(shape, values.dtype),
    batching_rule=lambda batch, op, *inputs, shape: _batch_indexed(
        batch, op, *inputs, shape=(batch.size, *shape)
    ),
    cases=[Case((3, 2), [2, 0, -1], shape=(3, 2)), Case((2, 3), [[0], [2]], [1, 1, 0], shape=(3, 2))],
)
def scatter_add(values: Array, *indices: Array, shape: Shape) -> Array:
    """Zeros, with `values` added where `gather` would read them."""
    return gathers.scatter_add(values, indices, shape)


@primitive(
    "scatter",
    Family.GATHER,
    may_raise=True,
    linear_in=slice(2),
    shape_rule=lambda x, *_: x,
    batching_rule=_batch_indexed,
    cases=[Case((3, 2), (3, 2), [2, 0, -1]), Case((3, 2), (2, 3), [[0], [2]], [1, 1, 0])],
)
def scatter(x: Array, values: Array, *indices: Array) -> Array:
    """`x`, with `values` where `gather` would read them. Where indices repeat, the last value stays."""
    return gathers.scatter(x, values, indices)


gather.op.put_back = scatter.op


def _set_in_place(x: Array, values: Array, *, index: Slices) -> Array:
    x[index] = values
    return renewed(x)


def _scatter_in_place(x: Array, values: Array, *indices: Array) -> Array:
    return renewed(gathers.scatter(x, values, indices, x))


setitem_op.op.in_place, scatter.op.in_place = _set_in_place, _scatter_in_place


def picked(x: Tensor, *indices: Tensor) -> Tensor:
    """`gather` as a view, for traced positions that would be integers or slices if they were known."""
    result = gather(source := operand(x), *(indices := tuple(map(snapshot, indices))))
    if result.ndim:
        note_view(result, x, source, gather.op, {}, indices)
    return result


class _Selection(NamedTuple):
    """An index as steps: take `slices`, bring `axes` to the front, gather `indices`, move them to `place`."""

    slices: Slices
    axes: list[int]
    indices: list[Tensor]
    place: int


def _parse(shape: Shape, index: Any) -> _Selection:
    items = [_item(item) for item in (index if type(index) is tuple else (index,))]
    used, ellipses, advanced = 0, 0, False
    for item in items:
        if type(item) is Tensor:
            used, advanced = used + (item.ndim if item.dtype.kind == "b" else 1), True
        elif item is ...:
            ellipses += 1
        elif item is not None:
            used += 1
    if ellipses > 1:
        raise OutOfRangeError("an index can only have a single ellipsis ('...')")
    if used > len(shape):
        raise OutOfRangeError(f"too many indices for a tensor of shape {shape}: {used} were indexed")

    slices: list[int | slice | None] = []
    indices: list[Tensor] = []
    axes: list[int] = []  # of the index arrays, in the sliced tensor
    positions: list[int] = []  # and among the items
    axis = kept = place = 0
    for position, item in enumerate(items if ellipses else [*items, ...]):
        if advanced and type(item) in (Tensor, int, Size):
            place = place if positions else kept
            positions.append(position)
        if type(item) is int or (item is not ... and is_size(item)):
            if not -shape[axis] <= item < shape[axis]:
                raise OutOfRangeError(
                    f"index {item} is out of bounds for axis {axis} with size {shape[axis]}"
                )
            slices.append(item + shape[axis] if item < 0 else item)
            axis += 1
        elif type(item) is slice:
            slices.append(_resolved(item, shape[axis]))
            axis, kept = axis + 1, kept + 1
        elif item is None or (item is not ... and item.dtype.kind == "b" and not item.ndim):
            if item is not None:
                axes.append(kept)
                indices.append(wrap(np.zeros(int(bool(item)), np.intp)))
            slices.append(None)
            kept += 1
        else:
            arrays = (
                [] if item is ... else _from_mask(item, shape, axis) if item.dtype.kind == "b" else [item]
            )
            count = len(shape) - used if item is ... else len(arrays)
            axes += range(kept, kept + len(arrays))
            indices += arrays
            slices += [slice(0, size, 1) for size in shape[axis : axis + count]]
            axis, kept = axis + count, kept + count
    adjacent = not positions or positions[-1] - positions[0] == len(positions) - 1
    return _Selection(tuple(slices), axes, indices, place if adjacent else 0)


def _item(item: Any) -> Any:
    """One part of an index: an int, a slice, None, an ellipsis, or a Tensor of integers or booleans."""
    if type(item) is int or type(item) is slice or item is None or item is ...:
        return item
    if hasattr(item, "__index__") and not hasattr(item, "__len__") and not isinstance(item, bool | np.bool):
        return _position(item)
    try:
        tensor = operand(np.zeros(0, np.intp) if isinstance(item, list | tuple) and not item else item)
    except TypeError:
        tensor = None
    if tensor is None or tensor.dtype.kind not in "biu":
        raise OutOfRangeError(
            "only integers, slices, ellipsis, None and integer or boolean arrays are valid indices, "
            f"not {type(item).__name__ if tensor is None else tensor.dtype}"
        )
    return tensor


def _resolved(item: slice, size: int) -> slice:
    try:
        start, stop, step = (
            _bounds(item, size) if assumed() and has_sizes((item, size)) else item.indices(size)
        )
    except NotOneSizeError:
        return map_sizes(_resolved, item, size)
    if (stop - start) * step <= 0:
        return slice(0, 0, 1)
    return slice(start, None if stop < 0 else stop, step)


def _bounds(item: slice, size: int) -> tuple[int, int, int]:
    """`item.indices(size)`, for sizes that vary."""
    if not (step := 1 if item.step is None else _position(item.step)):
        raise ValueError("slice step cannot be zero")
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def bound(given: Any, default: int) -> int:
        if given is None:
            return default
        given = _position(given)
        return max(given + size, low) if given < 0 else min(given, high)

    return bound(item.start, low if step > 0 else high), bound(item.stop, high if step > 0 else low), step


def _position(given: Any) -> int:
    return given if is_size(given) and given.is_whole else operator.index(given)


def _from_mask(mask: Tensor, shape: Shape, axis: int) -> list[Tensor]:
    # As in NumPy, an empty axis of the mask fits any size.
    if any(own not in (0, size) for own, size in zip(mask.shape, shape[axis:], strict=False)):
        raise OutOfRangeError(
            f"a boolean index of shape {mask.shape} did not match shape {shape} at axis {axis}"
        )
    marks = peek(mask, "Indexing with a boolean mask, which gives a shape that depends on data,")
    return list(map(wrap, marks.nonzero()))


def _index_shape(indices: list[Tensor]) -> Shape:
    shapes = [index.shape for index in indices]
    try:
        return shapes[0] if len(shapes) == 1 else broadcast_shapes(*shapes)
    except ValueError:
        raise OutOfRangeError(
            f"indexing arrays could not be broadcast together with shapes {shapes}"
        ) from None


def _sliced(x: Tensor, slices: Slices) -> Tensor:
    return x if slices == tuple([slice(0, size, 1) for size in x.shape]) else getitem_op(x, index=slices)


def _to_front(x: Tensor, axes: Any, undo: bool = False) -> Tensor:
    order = [*axes, *(axis for axis in range(x.ndim) if axis not in axes)]
    if order == sorted(order):
        return x
    return transpose(x, [order.index(axis) for axis in range(x.ndim)] if undo else order)


def _plain_slices(shape: Shape, index: Any) -> Slices | None:
    """The short way for the usual index, of integers within range, slices and new axes."""
    slices: list[Any] = []
    axis, rank = 0, len(shape)
    for item in index if type(index) is tuple else (index,):
        if item is None:
            slices.append(None)
            continue
        if axis == rank or type(size := shape[axis]) is not int:
            return None
        if type(item) is slice:
            slices.append(_resolved(item, size))
        elif type(item) is int and -size <= item < size:
            slices.append(item % size)
        else:
            return None
        axis += 1
    for size in shape[axis:]:
        slices.append(slice(0, size, 1))
    return tuple(slices)


def getitem(x: Tensor, index: Any) -> Tensor:
    if (plain := _plain_slices(x._data.shape, index)) is not None:
        return getitem_op(x, index=plain)
    slices, axes, indices, place = _parse(x._data.shape, index)
    if not indices:
        result = getitem_op(x, index=slices)
        if not result._data.shape and x._data.shape and type(index) is tuple and any(i is ... for i in index):
            note_view(result, x, operand(x), getitem_op.op, {"index": slices})  # NumPy's 0-d view
        return result
    rank = len(_index_shape(indices))
    gathered = gather(_to_front(_sliced(x, slices), axes), *indices)
    result = _to_front(gathered, range(place, place + rank), undo=True)
    result._view = None
    return result


def setitem(x: Tensor, index: Any, value: TensorLike) -> None:
    if type(x) is Tensor and x._view is None and x._id:
        write(x, functools.partial(_with_item, x, index, value))
    else:
        overwrite(x, with_item(x, index, value))


def with_item(x: TensorLike, index: Any, value: TensorLike) -> Tensor:
    """What `x` would be after `x[index] = value`."""
    return _with_item(operand(x), index, value, run)


def _with_item(x: Tensor, index: Any, value: TensorLike, last: Runner) -> Tensor:
    """`last` runs an op that takes `x` itself first, and gives the result."""
    if isinstance(value, list | tuple) and not holds_tensor(value):
        value = to_array(value, x.dtype)  # which checks the range of integers
    value = cast(value, x.dtype)
    if (
        getattr(index, "dtype", None) == np.dtype(bool)
        and value.size == 1
        and index.shape == x.shape[: index.ndim]
    ):
        # One value under a mask needs no shape that depends on data.
        mask = reshape(index, index.shape + (1,) * (x.ndim - index.ndim))
        return where(mask, reshape(value, ()), x)
    slices, axes, indices, place = _parse(x.shape, index)
    if not indices:
        return last(setitem_op.op, (x, owned(_fitted(value, sliced_shape(slices)))), {"index": slices})
    window = _sliced(x, slices)
    front, picked = _to_front(window, axes), _index_shape(indices)
    rest = front.shape[len(axes) :]
    value = _to_front(_fitted(value, rest[:place] + picked + rest[place:]), range(place, place + len(picked)))
    if front is x:
        return last(scatter.op, (x, *map(operand, (value, *indices))), {})
    result = _to_front(scatter(front, value, *indices), axes, undo=True)
    return result if window is x else setitem_op(x, result, index=slices)


def _fitted(value: Tensor, shape: Shape) -> Tensor:
    extra = value.ndim - len(shape)
    if extra > 0 and math.prod(value.shape[:extra]) == 1:
        value = reshape(value, value.shape[extra:])
    if value.shape == shape:
        return value
    try:
        return broadcast_to(value, shape)
    except ValueError:
        raise ArgumentError(
            f"could not broadcast a value of shape {value.shape} into shape {shape}"
        ) from None


@public()
def take(
    a: TensorLike, indices: TensorLike, axis: int | None = None, out: Any = None, mode: str = "raise"
) -> Tensor:
    """The elements at `indices` along an axis."""
    a, indices = (ravel(a) if axis is None else as_tensor(a)), _item(indices)
    axis = normalize_axis_index(axis or 0, a.ndim)
    indices = operand(indices)
    if indices.dtype.kind == "b":
        indices = indices.astype(np.intp)
    if mode not in ("raise", "wrap", "clip"):
        raise ArgumentError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    if mode != "raise":
        indices = indices % a.shape[axis] if mode == "wrap" else clip(indices, 0, a.shape[axis] - 1)
    return deliver(getitem(a, (slice(None),) * axis + (indices,)), out)


@public()
def take_along_axis(arr: TensorLike, indices: TensorLike, axis: int | None = -1) -> Tensor:
    """For each position on the other axes, the elements at `indices` along `axis`."""
    arr, indices = (ravel(arr) if axis is None else as_tensor(arr)), operand(indices)
    axis = normalize_axis_index(axis or 0, arr.ndim)
    if indices.ndim != arr.ndim or indices.dtype.kind not in "iu":
        raise ArgumentError(
            f"indices must be integers with {arr.ndim} dimensions, not {indices.dtype} {indices.shape}"
        )
    grids = [arange(size).reshape(size, *[1] * (arr.ndim - 1 - i)) for i, size in enumerate(arr.shape)]
    return getitem(arr, (*grids[:axis], indices, *grids[axis + 1 :]))


@public()
def nonzero(a: TensorLike) -> tuple[Tensor, ...]:
    """The indices of the elements that are not zero, one tensor per axis.

    Limit: the shape depends on the data, so it cannot be traced or batched.
    """
    return tuple(map(wrap, peek(a, "nonzero, which gives a shape that depends on data,").nonzero()))
