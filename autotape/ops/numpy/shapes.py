"""Ops that rearrange, join and split."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from autotape.core.convert import cast, operand, owned, peek
from autotape.core.op import ALL_INPUTS, Case, Family
from autotape.core.placement import broadcast_over, placement_of
from autotape.core.tensor import Array, Axis, Shape, Spec, Tensor, TensorLike
from autotape.core.views import is_contiguous, note_copy_or_not, reshape_copies
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.kernels.library.strided import contiguous
from autotape.ops.batching import along_next_axis
from autotape.ops.declare import LARGE, deliver, primitive, public, refuse_options
from autotape.sizes.shapes import (
    broadcast_shapes,
    map_sizes,
    static_int,
    static_shape,
    symbolic_in,
    upper_bound,
)
from autotape.sizes.symbolic import has_sizes

__all__ = [
    "array_split",
    "broadcast_arrays",
    "broadcast_to",
    "concat",
    "concatenate",
    "expand_dims",
    "moveaxis",
    "permute_dims",
    "ravel",
    "reshape",
    "split",
    "squeeze",
    "stack",
    "swapaxes",
    "transpose",
]


def _reshaped_axis(axis: int, old: Shape, new: Shape, **_: object) -> int | None:
    before, rows = math.prod(old[:axis]), max(old[axis], 1)
    return next((i for i, size in enumerate(new) if math.prod(new[:i]) == before and size % rows == 0), None)


@primitive(
    "reshape",
    Family.VIEW,
    selects=True,
    may_copy=True,
    axis_rule=_reshaped_axis,
    batching_rule=lambda batch, op, x, shape: batch.run_on_wholes(op, [x], shape=(batch.size, *shape)),
    shape_rule=lambda x, shape: Spec(shape, x.dtype),
    cases=[Case((2, 3), shape=(3, 2)), Case((), shape=(1, 1)), Case((2, 0), shape=(0,))],
)
def reshape_op(x: Array, *, shape: Shape) -> Array:
    if x.flags.c_contiguous or x.size < LARGE:
        return x.reshape(shape)
    try:
        return x.reshape(shape, copy=False)
    except ValueError:
        return contiguous(x).reshape(shape)


@primitive(
    "transpose",
    Family.VIEW,
    selects=True,
    permutes=True,
    shape_rule=lambda x, axes: Spec(tuple([x.shape[axis] for axis in axes]), x.dtype),
    axis_rule=lambda axis, *_, axes: axes.index(axis),
    batching_rule=lambda batch, op, x, axes: batch.run_on_wholes(op, [x], axes=(0, *[i + 1 for i in axes])),
    cases=[Case((2, 3, 4), axes=(1, 2, 0))],
)
def transpose_op(x: Array, *, axes: tuple[int, ...]) -> Array:
    return x.transpose(axes)


def _broadcast_spec(x: Spec, *, shape: Shape) -> Spec:
    if broadcast_shapes(x.shape, shape) != shape or any(upper_bound(size) < 0 for size in shape):
        raise ArgumentError(f"shape {x.shape} could not be broadcast to shape {shape}")
    return Spec(shape, x.dtype)


@primitive(
    "broadcast_to",
    Family.VIEW,
    selects=True,
    is_read_only=True,
    shape_rule=_broadcast_spec,
    axis_rule=lambda axis, old, new, **_: axis + len(new) - len(old),
    batching_rule=lambda batch, op, x, shape: batch.run(
        op, [batch.aligned(x, len(shape))], shape=(batch.size, *shape)
    ),
    cases=[Case((2, 1), shape=(3, 2, 4)), Case((), shape=(2, 0))],
)
def broadcast_op(x: Array, *, shape: Shape) -> Array:
    if x.size and x.flags.c_contiguous:  # several times faster than np.broadcast_to
        return np.ndarray(shape, x.dtype, x, 0, _broadcast_strides(x.shape, x.dtype, shape))
    return np.broadcast_to(x, shape)


@functools.lru_cache(maxsize=1024)
def _broadcast_strides(given: Shape, dtype: np.dtype[Any], shape: Shape) -> Shape:
    return np.broadcast_to(np.empty(given, dtype), shape).strides


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    """`shape` with another size on one axis, which may be negative."""
    return (*shape[:axis], size, *shape[axis:][1:])


def _joined_spec(*parts: Spec, axis: int) -> Spec:
    if len({with_size(part.shape, axis, 0) for part in parts}) > 1:
        shapes = ", ".join(str(part.shape) for part in parts)
        raise ArgumentError(f"the dimensions of all inputs must match but for axis {axis}, and are {shapes}")
    shape = with_size(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    return Spec(shape, np.result_type(*{part.dtype for part in parts}))


@primitive(
    "concatenate",
    Family.GATHER,
    selects=True,
    linear_in=ALL_INPUTS,
    shape_rule=_joined_spec,
    batching_rule=along_next_axis,
    cases=[Case((2, 3), (1, 3), axis=0), Case((2, 1), (2, 0), (2, 2), axis=1)],
)
def concatenate_op(*parts: Array, axis: int) -> Array:
    return np.concatenate(parts, axis)


def _stacked_spec(*parts: Spec, axis: int) -> Spec:
    shape = parts[0].shape
    return Spec((*shape[:axis], len(parts), *shape[axis:]), np.result_type(*{part.dtype for part in parts}))


@primitive(
    "stack",
    Family.GATHER,
    selects=True,
    linear_in=ALL_INPUTS,
    shape_rule=_stacked_spec,
    axis_rule=lambda moved, *_, axis: moved + (axis <= moved),
    batching_rule=along_next_axis,
    cases=[Case((2,), (2,), axis=1), Case((), axis=0)],
)
def stack_op(*parts: Array, axis: int) -> Array:
    return np.stack(parts, axis) if axis else np.array(parts)


def as_tensor(a: TensorLike) -> Tensor:
    """`a` itself if it is any kind of tensor, so that a view of it can lead back to it."""
    return a if isinstance(a, Tensor) else operand(a)


def along(x: Tensor, axis: int, index: Any) -> Tensor:
    """`x`, indexed on one axis, which must not be negative."""
    return x[(slice(None),) * axis + (index,)]


@functools.lru_cache(maxsize=1024)
def _completed(old: Shape, new: Shape) -> Shape:
    if has_sizes((old, new)) and [size for size in new if size < 0] == [-1]:
        missing = math.prod(old) // -math.prod(new)
        if math.prod(old) == missing * -math.prod(new):
            return tuple([missing if size < 0 else size for size in new])
    return np.broadcast_to(0, old).reshape(new).shape


def reshape(a: TensorLike, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Tensor:
    """The same elements in another shape, of which one size may be -1."""
    a, sizes = as_tensor(a), static_shape(shape)
    if order == "F":
        return transpose(reshape(transpose(a), sizes[::-1], copy=copy))
    refuse_options("reshape", order=None if order == "C" else order)
    if any(type(size) is int and size < 0 for size in sizes) or math.prod(sizes) != a.size:
        sizes = map_sizes(_completed, a.shape, sizes)
    if copy is False and reshape_copies(operand(a), sizes):
        raise ArgumentError("this reshape needs a copy, but copy=False forbids one")
    result = reshape_op(a, shape=sizes)
    return result.copy() if copy else result


def ravel(a: TensorLike, order: str = "C") -> Tensor:
    """The elements along one axis."""
    a = as_tensor(a)
    result = reshape(a, (a.size,), order)
    if result._view is not None and not is_contiguous(operand(a if order == "C" else transpose(a))):
        result._view = None  # unlike reshape, NumPy's ravel copies whatever is not contiguous
    note_copy_or_not(a, result)
    return result


@public("transpose", "permute_dims")
def transpose(a: TensorLike, axes: Sequence[int] | None = None) -> Tensor:
    """The axes in another order, by default reversed."""
    a = as_tensor(a)
    order = tuple(range(a.ndim))[::-1] if axes is None else normalize_axis_tuple(static_shape(axes), a.ndim)
    if len(order) != a.ndim:
        raise ArgumentError(f"axes {axes} don't match a tensor of shape {a.shape}")
    return transpose_op(a, axes=order)


permute_dims = transpose


def swapaxes(a: TensorLike, axis1: int, axis2: int) -> Tensor:
    """Two axes exchanged."""
    a = as_tensor(a)
    order = list(range(rank := a.ndim))
    first, second = normalize_axis_index(axis1, rank), normalize_axis_index(axis2, rank)
    order[first], order[second] = second, first
    return transpose_op(a, axes=tuple(order))


def moveaxis(a: TensorLike, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """Some axes moved to new places, and the others in their order."""
    a = as_tensor(a)
    origins, places = normalize_axis_tuple(source, a.ndim), normalize_axis_tuple(destination, a.ndim)
    if len(origins) != len(places):
        raise ArgumentError("source and destination must have the same number of axes")
    moved, others = dict(zip(places, origins, strict=True)), (i for i in range(a.ndim) if i not in origins)
    return transpose(a, [moved[i] if i in moved else next(others) for i in range(a.ndim)])


def broadcast_to(array: TensorLike, shape: Any, subok: bool = False) -> Tensor:
    """A read-only view in a larger shape."""
    sizes = static_shape(shape)
    if uneven := symbolic_in(sizes):
        array = broadcast_over(owned(array), placement_of(uneven))
    return broadcast_op(array, shape=sizes)


def broadcast_arrays(*args: TensorLike, subok: bool = False) -> tuple[Tensor, ...]:
    """The arguments, all in their common shape."""
    tensors = list(map(as_tensor, args))
    shape = broadcast_shapes(*[tensor.shape for tensor in tensors])
    return tuple(broadcast_to(tensor, shape) for tensor in tensors)


def expand_dims(a: TensorLike, axis: int | Sequence[int] = 0) -> Tensor:
    """New axes of size 1."""
    a, new = as_tensor(a), static_shape(axis)
    places, sizes = normalize_axis_tuple(new, a.ndim + len(new)), iter(a.shape)
    return reshape(a, [1 if i in places else next(sizes) for i in range(a.ndim + len(new))])


def squeeze(a: TensorLike, axis: Axis = None) -> Tensor:
    """Axes of size 1 removed."""
    a = as_tensor(a)
    return reshape(a, map_sizes(_squeezed, a.shape, axis))


def _squeezed(shape: Shape, axis: Axis) -> Shape:
    """NumPy squeezes a stand-in, in which 2 marks each size that is not 1."""
    kept = np.broadcast_to(0, [1 if size == 1 else 2 for size in shape]).squeeze(axis).shape
    others = iter([size for size in shape if size != 1])
    return tuple([1 if size == 1 else next(others) for size in kept])


def _parts(arrays: Any, function: str, dtype: Any, casting: Any) -> list[Tensor]:
    parts = list(map(operand, arrays))
    if not parts:
        raise ArgumentError(f"need at least one array to {function}")
    if dtype is None:
        return parts
    for part in parts:
        if not np.can_cast(part.dtype, dtype, casting):
            raise ArgumentTypeError(
                f"{function} cannot cast {part.dtype} to {np.dtype(dtype)} with {casting=}"
            )
    return [cast(part, np.dtype(dtype)) for part in parts]


@public("concatenate", "concat")
def concatenate(
    arrays: Any, /, axis: int | None = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Tensor:
    """Tensors joined along an existing axis."""
    parts = _parts(arrays, "concatenate", dtype, casting)
    if axis is None:
        parts, axis = list(map(ravel, parts)), 0
    if not parts[0].ndim or any(part.ndim != parts[0].ndim for part in parts):
        shapes = ", ".join(str(part.shape) for part in parts)
        raise ArgumentError(
            f"concatenate needs the same number of dimensions, at least one, but got {shapes}"
        )
    return deliver(concatenate_op(*parts, axis=normalize_axis_index(axis, parts[0].ndim)), out)


concat = concatenate


def stack(
    arrays: Any, axis: int = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Tensor:
    """Tensors of one shape joined along a new axis."""
    parts = _parts(arrays, "stack", dtype, casting)
    if len(shapes := {part.shape for part in parts}) > 1:
        raise ArgumentError(f"all input arrays must have the same shape, but got {sorted(shapes)}")
    return deliver(stack_op(*parts, axis=normalize_axis_index(axis, parts[0].ndim + 1)), out)


def array_split(ary: TensorLike, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """Views of consecutive parts: so many of nearly equal size, or cut at these indices."""
    ary = as_tensor(ary)
    axis = normalize_axis_index(axis, ary.ndim)
    cuts = peek(indices_or_sections, "Splitting at it")
    if cuts.ndim:
        edges = [0, *(static_int(cut, "an index") for cut in cuts), ary.shape[axis]]
    elif (count := int(cuts)) > 0:
        size, longer = divmod(ary.shape[axis], count)
        edges = [i * size + min(i, longer) for i in range(count + 1)]
    else:
        raise ArgumentError("number sections must be larger than 0")
    return [along(ary, axis, slice(*pair)) for pair in itertools.pairwise(edges)]


def split(ary: TensorLike, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """Like `array_split`, but a number of sections must divide the axis."""
    parts = array_split(ary, indices_or_sections, axis)
    if not np.ndim(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise ArgumentError("array split does not result in an equal division")
    return parts
