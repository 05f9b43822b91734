"""NumPy's ways to join, split, reverse and repeat, composed of views and concatenation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from autotape.core.convert import cast, operand, peek, promote
from autotape.core.tensor import Array, Axis, Tensor, TensorLike
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.ops.numpy import shapes
from autotape.ops.numpy.creation import arange, asarray
from autotape.ops.numpy.elementwise import in_order_of, where
from autotape.ops.numpy.shapes import along, as_tensor, broadcast_to, concatenate, moveaxis, ravel, reshape
from autotape.sizes.shapes import SymbolicSize, static_int, static_shape

__all__ = [
    "append",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "block",
    "column_stack",
    "delete",
    "dsplit",
    "dstack",
    "flip",
    "fliplr",
    "flipud",
    "hsplit",
    "hstack",
    "insert",
    "matrix_transpose",
    "meshgrid",
    "repeat",
    "roll",
    "rollaxis",
    "rot90",
    "select",
    "tile",
    "unstack",
    "vsplit",
    "vstack",
]


def _require_rank(rank: int, function: str, a: TensorLike) -> Tensor:
    a = as_tensor(a)
    if a.ndim < rank:
        raise ArgumentError(f"{function} needs {rank} or more dimensions, but the shape is {a.shape}")
    return a


def _with_rank(a: TensorLike, rank: int) -> Tensor:
    """With leading axes of size 1, up to this rank."""
    x = as_tensor(a)
    return x if x is a and x.ndim >= rank else reshape(x, (1,) * (rank - x.ndim) + x.shape)


def _flat_or_along(a: TensorLike, axis: int | None) -> tuple[Tensor, int]:
    x = ravel(a) if axis is None else operand(a)
    return x, normalize_axis_index(axis or 0, x.ndim)


def _one_or_all(tensors: list[Tensor]) -> Any:
    return tensors[0] if len(tensors) == 1 else tuple(tensors)


def atleast_1d(*arys: TensorLike) -> Any:
    """Each argument with at least one dimension."""
    return _one_or_all([_with_rank(a, 1) for a in arys])


def atleast_2d(*arys: TensorLike) -> Any:
    """Each argument with at least two dimensions. A vector becomes a row."""
    return _one_or_all([_with_rank(a, 2) for a in arys])


def atleast_3d(*arys: TensorLike) -> Any:
    """Each argument with at least three dimensions: those of `atleast_2d`, and then one of size 1."""
    return _one_or_all([x if x.ndim > 2 else x[..., None] for x in (_with_rank(a, 2) for a in arys)])


def hstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Tensor:
    """Tensors joined along their second axis, or vectors end to end."""
    parts = [_with_rank(a, 1) for a in tup]
    return concatenate(parts, 1 if parts and parts[0].ndim > 1 else 0, dtype=dtype, casting=casting)


def vstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Tensor:
    """Tensors joined along their first axis, with vectors as rows."""
    return concatenate([_with_rank(a, 2) for a in tup], dtype=dtype, casting=casting)


def dstack(tup: Any) -> Tensor:
    """Tensors joined along their third axis."""
    return concatenate([atleast_3d(a) for a in tup], 2)


def column_stack(tup: Any) -> Tensor:
    """Tensors joined along their second axis, with vectors as columns."""
    return concatenate([x if x.ndim > 1 else reshape(x, (x.size, 1)) for x in map(operand, tup)], 1)


def _blocks(nested: Any) -> tuple[Tensor, int]:
    """The assembled tensor, and the depth of the lists."""
    if isinstance(nested, tuple):
        raise ArgumentTypeError("block takes nested lists, not tuples. Use a list, or make an array of it.")
    if not isinstance(nested, list):
        return operand(nested), 0
    if not nested:
        raise ArgumentError("block cannot take an empty list")
    parts, depths = zip(*map(_blocks, nested), strict=True)
    if len(set(depths)) > 1:
        raise ArgumentError(f"block needs lists of one depth, but got the depths {sorted(set(depths))}")
    depth = depths[0] + 1
    rank = max(depth, *[part.ndim for part in parts])
    return concatenate([_with_rank(part, rank) for part in parts], -depth), depth


def block(arrays: Any) -> Tensor:
    """A tensor assembled from nested lists of blocks. The innermost lists run along the last axis."""
    return _blocks(arrays)[0].copy()


def append(arr: TensorLike, values: TensorLike, axis: int | None = None) -> Tensor:
    """`values` after `arr`, along an axis or else flattened."""
    return concatenate((arr, values), axis)


def _positions(obj: Any, function: str) -> Any:
    """A slice or plain indices. Their values settle the shape or the layout of the result."""
    if isinstance(obj, slice):
        return obj
    positions = peek(obj, f"Choosing the positions for {function} with it")
    return positions if positions.size or positions.dtype.kind == "b" else positions.astype(np.intp)


def _picked(x: Tensor, axis: int, positions: Array) -> Tensor:
    """A copy of these positions on the axis. A few runs are taken as slices, which fuse better."""
    breaks = np.flatnonzero(np.diff(positions) != 1) + 1
    if len(breaks) > 3 or not positions.size:
        return along(x, axis, positions)
    runs = np.split(positions, breaks)
    return concatenate([along(x, axis, slice(run[0], run[-1] + 1)) for run in runs], axis)


def delete(arr: TensorLike, obj: Any, axis: int | None = None) -> Tensor:
    """A copy without some positions on an axis.

    Limit: `obj` cannot be traced or batched.
    """
    x, axis = _flat_or_along(arr, axis)
    return _picked(x, axis, np.delete(np.arange(x.shape[axis]), _positions(obj, "delete")))


def insert(arr: TensorLike, obj: Any, values: TensorLike, axis: int | None = None) -> Tensor:
    """A copy with `values` before some positions on an axis.

    Limit: `obj` cannot be traced or batched.
    """
    x, axis = _flat_or_along(arr, axis)
    size, places = x.shape[axis], _positions(obj, "insert")
    if isinstance(places, slice):
        places = np.arange(size)[places]
    elif places.dtype.kind == "b":
        if places.ndim != 1:
            raise ArgumentError(f"a mask for insert must have one dimension, but has shape {places.shape}")
        places = np.flatnonzero(places)
    new, count = _with_rank(asarray(values, x.dtype), x.ndim), places.size
    if count == 1:  # one place takes any number of values
        new = new if places.ndim else moveaxis(new, 0, axis)
        count = new.shape[axis]
    order = np.insert(np.arange(size), places, np.arange(size, size + count))
    shape = shapes.with_size(x.shape, axis, count)
    new = broadcast_to(new, (1,) * (new.ndim - x.ndim) + shape).reshape(shape)
    return _picked(concatenate((x, new), axis), axis, order)


def hsplit(ary: TensorLike, indices_or_sections: Any) -> list[Tensor]:
    """`split` along the second axis, or along a vector."""
    ary = _require_rank(1, "hsplit", ary)
    return shapes.split(ary, indices_or_sections, min(ary.ndim - 1, 1))


def vsplit(ary: TensorLike, indices_or_sections: Any) -> list[Tensor]:
    """`split` along the first axis."""
    return shapes.split(_require_rank(2, "vsplit", ary), indices_or_sections, 0)


def dsplit(ary: TensorLike, indices_or_sections: Any) -> list[Tensor]:
    """`split` along the third axis."""
    return shapes.split(_require_rank(3, "dsplit", ary), indices_or_sections, 2)


def unstack(x: TensorLike, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """A view of each position on an axis."""
    return tuple(moveaxis(_require_rank(1, "unstack", x), axis, 0))


def flip(m: TensorLike, axis: Axis = None) -> Tensor:
    """A view with some axes reversed, by default all."""
    m = as_tensor(m)
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple([slice(None, None, -1 if i in axes else 1) for i in range(m.ndim)])]


def fliplr(m: TensorLike) -> Tensor:
    """A view with the second axis reversed."""
    return flip(_require_rank(2, "fliplr", m), 1)


def flipud(m: TensorLike) -> Tensor:
    """A view with the first axis reversed."""
    return flip(_require_rank(1, "flipud", m), 0)


def rot90(m: TensorLike, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    """A view turned by `k` right angles, from the first of `axes` towards the second."""
    m, turns = as_tensor(m), static_int(k, "k") % 4
    if len(axes) != 2:
        raise ArgumentError(f"rot90 needs two axes, but got {axes}")
    first, second = normalize_axis_tuple(tuple(axes), m.ndim)
    flipped = flip(m, ((), (second,), (first, second), (first,))[turns])
    return shapes.swapaxes(flipped, first, second) if turns % 2 else flipped


def roll(a: TensorLike, shift: TensorLike, axis: Axis = None) -> Tensor:
    """Elements shifted along axes, or else in flat order. Those that leave at one end enter at the other."""
    x = source = operand(a)
    if axis is None:
        return reshape(roll(ravel(x), shift, 0), x.shape).copy()
    shifts, axes = operand(shift), normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    shape = np.broadcast_shapes(shifts.shape, (len(axes),))
    if len(shape) > 1:
        raise ArgumentError(f"shift must be a number or a sequence of them, but has shape {shifts.shape}")
    for i, rolled in enumerate(np.broadcast_to(axes, shape).tolist() if x.size else ()):
        size, i = x.shape[rolled], i % shifts.size
        if isinstance(shifts._data, np.ndarray):
            if cut := -int(shifts._data.flat[i]) % size:
                x = concatenate((along(x, rolled, slice(cut, None)), along(x, rolled, slice(cut))), rolled)
        else:  # a traced or batched shift
            x = along(x, rolled, (arange(size) - cast(ravel(shifts)[i], np.dtype(np.intp))) % size)
    return in_order_of(source, x.copy())


def rollaxis(a: TensorLike, axis: int, start: int = 0) -> Tensor:
    """A view with `axis` moved to lie before the axis `start`."""
    a = as_tensor(a)
    axis = normalize_axis_index(axis, a.ndim)
    place = start if start == a.ndim else normalize_axis_index(start, a.ndim, "start")
    return moveaxis(a, axis, place - (axis < place))


def matrix_transpose(x: TensorLike, /) -> Tensor:
    """A view with the last two axes exchanged."""
    return shapes.swapaxes(_require_rank(2, "matrix_transpose", x), -1, -2)


def repeat(a: TensorLike, repeats: TensorLike, axis: int | None = None) -> Tensor:
    """Each position on an axis, or else each element, so many times in a row.

    Limit: `repeats` cannot be traced or batched.
    """
    x, axis = _flat_or_along(_with_rank(operand(a), 1), axis)
    count = repeats
    if not isinstance(repeats, SymbolicSize):
        counts = peek(repeats, "Repeating by it, which gives a shape that depends on data,")
        counts = counts.astype(np.intp, casting="same_kind" if hasattr(repeats, "dtype") else "unsafe")
        if counts.shape not in ((), (1,)):
            return along(x, axis, np.repeat(np.arange(x.shape[axis]), counts))
        count = counts.item()
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    copies = broadcast_to(reshape(x, (*before, size, 1, *after)), (*before, size, _count(count), *after))
    return reshape(copies, (*before, size * count, *after)).copy()


def _count(count: int) -> int:
    if count < 0:
        raise ArgumentError(f"a number of repetitions cannot be negative, but is {count}")
    return count


def tile(A: TensorLike, reps: Any) -> Tensor:
    """Copies of the whole tensor, so many along each axis."""
    counts = static_shape(reps)
    x = _with_rank(operand(A), len(counts))
    pairs = list(zip((1,) * (x.ndim - len(counts)) + tuple(map(_count, counts)), x.shape, strict=True))
    spaced = reshape(x, [n for size in x.shape for n in (1, size)])
    copies = broadcast_to(spaced, [n for pair in pairs for n in pair])
    return reshape(copies, [count * size for count, size in pairs]).copy()


def meshgrid(
    *xi: TensorLike, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Tensor, ...]:
    """The coordinates of each point of a grid, from those along each of its axes."""
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    lines = [
        reshape(x, [x.size if i == axis else 1 for i in range(len(xi))])
        for x, axis in zip(map(as_tensor, xi), axes, strict=True)
    ]
    return tuple(
        grid.copy() if copy else grid for grid in (lines if sparse else shapes.broadcast_arrays(*lines))
    )


def select(condlist: Any, choicelist: Any, default: TensorLike = 0) -> Tensor:
    """The choice of the first condition that holds. The other choices cannot spoil the gradient."""
    conditions = list(map(operand, condlist))
    if len(conditions) != len(choicelist) or not conditions:
        raise ArgumentError(
            f"select needs one choice for each condition, and at least one, "
            f"but got {len(choicelist)} and {len(conditions)}"
        )
    if wrong := [condition.dtype for condition in conditions if condition.dtype.kind != "b"]:
        raise ArgumentTypeError(f"the conditions of select must be boolean, not {wrong[0]}")
    *choices, result = promote([*choicelist, default])
    result = cast(result, np.result_type(result.dtype, *[choice.dtype for choice in choices]))
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        result = where(condition, choice, result)
    return result
