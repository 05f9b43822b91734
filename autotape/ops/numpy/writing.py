"""NumPy's functions that write into their first argument. Overwritten elements get no gradient."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autotape.core.convert import PYTHON_NUMBERS, cast, operand, promote
from autotape.core.convert import values as plain_values
from autotape.core.tensor import Tensor, TensorLike, WeakTensor
from autotape.core.tree import tree_map
from autotape.errors import ArgumentError, ArgumentTypeError, OutOfRangeError
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.checks import checked
from autotape.ops.numpy.cumulative import cumsum
from autotape.ops.numpy.flat import FlatView
from autotape.ops.numpy.selecting import in_range, resize
from autotape.ops.numpy.shapes import broadcast_to, ravel

__all__ = ["copyto", "place", "put", "put_along_axis", "putmask"]

_BOOL = np.dtype(bool)


def into_array(function: Callable[..., None], *args: object) -> None:
    """NumPy's own function, for a target that is no tensor and so cannot take a gradient along."""

    def plain(leaf: object) -> object:
        if not isinstance(leaf, Tensor):
            return leaf
        return plain_values(leaf, "Writing it into a NumPy array", False)

    function(args[0], *tree_map(plain, args[1:]))


def copyto(dst: TensorLike, src: TensorLike, casting: Any = "same_kind", where: TensorLike = True) -> None:
    """Write `src`, broadcast, into those elements of `dst` at which `where` holds."""
    if not isinstance(dst, Tensor):
        return into_array(np.copyto, dst, src, casting, where)
    source = promote((dst, src))[1] if type(src) in (*PYTHON_NUMBERS, WeakTensor) else operand(src)
    if not np.can_cast(source.dtype, dst.dtype, casting):
        raise ArgumentTypeError(f"copyto cannot cast {source.dtype} to {dst.dtype} with {casting=}")
    if where is not True:
        source = ew.where(broadcast_to(where, dst.shape), cast(source, dst.dtype), dst)
    dst[...] = source


def put(a: TensorLike, ind: TensorLike, v: TensorLike, mode: str = "raise") -> None:
    """Write `v`, repeated as needed, at flat indices. Where an index repeats, the last value stays."""
    if not isinstance(a, Tensor):
        return into_array(np.put, a, ind, v, mode)
    places = ravel(ind)
    if not places.size:
        return None
    if not a.size:
        raise OutOfRangeError("put cannot write into an empty tensor")
    if places.dtype.kind not in "biu":
        raise ArgumentTypeError(f"put needs integer indices, not {places.dtype}")
    FlatView(a)[in_range(cast(places, np.dtype(np.intp)), a.size, mode)] = ravel(v)


def put_along_axis(arr: TensorLike, indices: TensorLike, values: TensorLike, axis: int | None) -> None:
    """For each position on the other axes, write `values` at `indices` along `axis`."""
    if not isinstance(arr, Tensor):
        return into_array(np.put_along_axis, arr, indices, values, axis)
    indices, rank = operand(indices), 1 if axis is None else arr.ndim
    if indices.dtype.kind not in "iu":
        raise OutOfRangeError(f"indices must be integers, not {indices.dtype}")
    if indices.ndim != rank:
        raise ArgumentError(f"indices must have {rank} dimensions, not the shape {indices.shape}")
    if axis is None:
        FlatView(arr)[indices] = broadcast_to(values, indices.shape)
    else:
        grids: list[TensorLike] = list(np.indices(arr.shape, sparse=True))
        grids[normalize_axis_index(axis, rank)] = indices
        arr[tuple(grids)] = values


def _mask_for(a: Tensor, mask: TensorLike) -> Tensor:
    marks = cast(mask, _BOOL)
    if marks.size != a.size:
        raise ArgumentError(f"the mask must have {a.size} elements, as its target has, not {marks.size}")
    return marks.reshape(a.shape)


def putmask(a: TensorLike, /, mask: TensorLike, values: TensorLike) -> None:
    """Where `mask` holds, write what `values`, repeated to the size of `a`, has at that place."""
    if not isinstance(a, Tensor):
        return into_array(np.putmask, a, mask, values)
    marks, source = _mask_for(a, mask), cast(values, a.dtype)
    if source.size:
        a[...] = ew.where(marks, resize(source, a.shape), a)


def place(arr: TensorLike, mask: TensorLike, vals: TensorLike) -> None:
    """Write `vals` one after another, repeated as needed, at the places where `mask` holds."""
    if not isinstance(arr, Tensor):
        return into_array(np.place, arr, mask, vals)
    marks, source = _mask_for(arr, mask), ravel(cast(vals, arr.dtype))
    if source.size:
        arr[...] = ew.where(marks, source[(cumsum(marks) - 1) % source.size].reshape(arr.shape), arr)
    else:
        arr[...] = checked(operand(arr), ~marks, "place has no values for the places that the mask marks")
