"""Sorting and partitioning."""

from typing import Any

import numpy as np

from autotape.core.convert import operand, peek
from autotape.core.op import Case, Family
from autotape.core.tensor import Array, Spec, Tensor, TensorLike
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.ops.declare import primitive, refuse_options
from autotape.ops.numpy.creation import arange
from autotape.ops.numpy.cumulative import with_axis
from autotape.ops.numpy.elementwise import where
from autotape.ops.numpy.indexing import take_along_axis
from autotape.ops.numpy.shapes import broadcast_to, moveaxis
from autotape.ops.numpy.windows import with_window
from autotape.sizes.symbolic import exceeds, has_sizes

__all__ = ["argpartition", "argsort", "partition", "sort"]

_KINDS = (None, "quicksort", "mergesort", "heapsort", "stable")
# Beyond both of these, NumPy's sort is the faster, though Python has to call it.
_SHORT_ROW, _MOST_COMPARISONS = 16, 2**16
_SORTS = [Case((5,), axis=0), Case((3, 4), axis=0), Case((2, 3, 2), axis=1), Case((2, 0), axis=1)]


def _by_ranks(x: Tensor, axis: int, values: Tensor | Array) -> Tensor | None:
    """Puts each of `values` at the rank of its element of `x`, which comparing all pairs finds in vectors."""
    n = x.shape[axis]
    if (
        x.dtype.kind == "c"
        or not x.size
        or has_sizes(n)
        or (n > _SHORT_ROW and exceeds(n * x.size, _MOST_COMPARISONS))
    ):
        return None
    rows = moveaxis(x, axis, -1)
    own, other = rows[..., None, :], rows[..., None]
    is_earlier = arange(n)[:, None] < arange(n)
    goes_before = where(
        is_earlier, (other <= own) | (own != own), (other < own) | ((own != own) & (other == other))
    )
    places = goes_before.sum(-2).reshape(-1, n) + arange(0, x.size, n)[:, None]
    given = broadcast_to(rows if values is x else values, rows.shape).reshape(-1, n)
    placed = with_window(
        broadcast_to(np.zeros((), given.dtype), (x.size,)), given, places, (), may_repeat=False
    )
    return moveaxis(placed.reshape(rows.shape), -1, axis)


@primitive(
    "argsort",
    Family.ALONG_AXIS,
    differentiable=False,
    cases=_SORTS,
    expand=lambda x, axis: _by_ranks(x, axis, arange(x.shape[axis])),
)
def argsort_op(x: Array, *, axis: int) -> Array:
    return x.argsort(axis, kind="stable")


@primitive(
    "sort",
    Family.ALONG_AXIS,
    moves_values=True,
    selects=True,
    cases=_SORTS,
    expand=lambda x, axis: _by_ranks(x, axis, x),
)
def sort_op(x: Array, *, axis: int) -> Array:
    return np.sort(x, axis)


@primitive(
    "partition",
    Family.ALONG_AXIS,
    selects=True,
    shape_rule=lambda x, kth, axis: x,
    cases=[Case((3,), kth=(1,), axis=0), Case((4, 2), kth=(0, 2), axis=0)],
)
def partition_op(x: Array, *, kth: tuple[int, ...], axis: int) -> Array:
    return np.partition(x, np.array(kth, np.intp), axis)


@primitive(
    "argpartition",
    Family.ALONG_AXIS,
    differentiable=False,
    shape_rule=lambda x, kth, axis: Spec(x.shape, np.dtype(np.intp)),
    cases=[Case([3, 1, 2], kth=(1,), axis=0), Case((4, 2), kth=(0, 2), axis=0)],
)
def argpartition_op(x: Array, *, kth: tuple[int, ...], axis: int) -> Array:
    return x.argpartition(np.array(kth, np.intp), axis)


def _check_options(function: str, kind: str | None, order: Any, stable: bool | None) -> None:
    refuse_options(function, order=order)
    if kind not in _KINDS:
        raise ArgumentError(f"kind must be one of {_KINDS}, not {kind!r}")
    if kind is not None and stable is not None:
        raise ArgumentError(f"{function} takes `kind` or `stable`, but not both")


def _mirrored(x: Tensor) -> Tensor:
    """Values in the opposite order. Negation would overflow for some integers."""
    return -x if x.dtype.kind in "fc" else ~x


def _with_own_axis(a: TensorLike, axis: int | None) -> tuple[Tensor, int]:
    x = operand(a)
    if axis is not None and not x.ndim:
        raise np.exceptions.AxisError(axis, 0)
    return with_axis(x, axis)


def argsort(
    a: TensorLike,
    axis: int | None = -1,
    kind: str | None = None,
    order: Any = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Tensor:
    """The indices that would sort `a`. Ties keep their order for every `kind`, and so on every CPU."""
    _check_options("argsort", kind, order, stable)
    x, axis = with_axis(a, axis)
    return argsort_op(_mirrored(x) if descending else x, axis=axis)


def sort(
    a: TensorLike,
    axis: int | None = -1,
    kind: str | None = None,
    order: Any = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Tensor:
    """A sorted copy, with NaN last in either direction. The gradient follows `argsort`, also at ties."""
    _check_options("sort", kind, order, stable)
    x, axis = _with_own_axis(a, axis)
    if stable or kind in ("stable", "mergesort"):  # which shows in the order of 0.0 and -0.0
        return take_along_axis(x, argsort(x, axis, descending=descending), axis)
    return _mirrored(sort_op(_mirrored(x), axis=axis)) if descending else sort_op(x, axis=axis)


def _pivots(function: str, kth: TensorLike, x: Tensor, axis: int, kind: str, order: Any) -> tuple[int, ...]:
    refuse_options(function, order=order)
    if kind != "introselect":
        raise ArgumentError(f"kind must be 'introselect', not {kind!r}")
    pivots, size = peek(kth, "Partitioning at it"), x.shape[axis]
    if pivots.dtype.kind == "b" or pivots.ndim > 1:
        raise ArgumentError(f"kth must be an integer or a sequence of them, not {kth!r}")
    if pivots.dtype.kind not in "iu":
        raise ArgumentTypeError(f"kth must be of an integer type, not {pivots.dtype}")
    if x.size and ((pivots < -size) | (pivots >= size)).any():
        raise ArgumentError(f"kth={pivots} is out of bounds for an axis of size {size}")
    return tuple(pivots.ravel().tolist())


def partition(
    a: TensorLike, kth: TensorLike, axis: int | None = -1, kind: str = "introselect", order: Any = None
) -> Tensor:
    """A copy in which the `kth` elements are where sorting would put them, with no larger one before.

    Limit: `kth` cannot be traced or batched.
    """
    x, axis = _with_own_axis(a, axis)
    return partition_op(x, kth=_pivots("partition", kth, x, axis, kind, order), axis=axis)


def argpartition(
    a: TensorLike, kth: TensorLike, axis: int | None = -1, kind: str = "introselect", order: Any = None
) -> Tensor:
    """Indices that would partition `a`.

    Limit: `kth` cannot be traced or batched.
    """
    x, axis = with_axis(a, axis)
    return argpartition_op(x, kth=_pivots("argpartition", kth, x, axis, kind, order), axis=axis)
