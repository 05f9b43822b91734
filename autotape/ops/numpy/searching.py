"""Searching, counting and sets."""

from typing import Any, Literal, NamedTuple

import numpy as np

from autotape.core.convert import cast, operand, peek
from autotape.core.op import Case, Family
from autotape.core.tensor import Array, Axis, Spec, Tensor, TensorLike, wrap
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.ops.declare import primitive, public
from autotape.ops.numpy.checks import checked
from autotape.ops.numpy.creation import full
from autotape.ops.numpy.elementwise import minimum, where
from autotape.ops.numpy.indexing import scatter_add, take
from autotape.ops.numpy.shapes import concatenate, ravel
from autotape.ops.numpy.sorting import sort
from autotape.ops.numpy.windows import window

__all__ = [
    "argwhere",
    "bincount",
    "count_nonzero",
    "flatnonzero",
    "intersect1d",
    "isin",
    "searchsorted",
    "setdiff1d",
    "setxor1d",
    "union1d",
    "unique",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
]

Side = Literal["left", "right"]


def _bisection(a: Tensor, v: Tensor, *, side: Side) -> Tensor | None:
    """Without branches: each round halves a stretch, whose length does not depend on the values."""
    if a.dtype != v.dtype and "f" not in (a.dtype.kind, v.dtype.kind):
        return None
    left = a.shape[-1]
    first = place = wrap(np.arange(0, a.size, left).reshape(*a.shape[:-1], 1))

    def is_before(offset: Tensor) -> Tensor:
        """NaN is sorted last."""
        x = window(a, offset, (), ())
        return (x < v) | ((v != v) & (x == x)) if side == "left" else (x <= v) | (v != v)

    while left > 1:
        middle, left = place + left // 2, left - left // 2
        place = where(is_before(middle), middle, place)
    return place + is_before(place) - first


@primitive(
    "searchsorted",
    Family.STACKED,
    expand=_bisection,
    differentiable=False,
    shape_rule=lambda a, v, side: Spec(v.shape, np.dtype(np.intp)),
    cases=[Case([-1, 0, 0, 2], (5,), side="left"), Case([-1, 0, 0, 2], (3,), side="right")],
)
def searchsorted_op(a: Array, v: Array, *, side: Side) -> Array:
    if v.size and not any(a.strides[:-1]):  # one table, which a batch may share
        return a[(0,) * (a.ndim - 1)].searchsorted(v, side)
    result = np.empty(v.shape, np.intp)
    for row in np.ndindex(a.shape[:-1]):
        result[row] = a[row].searchsorted(v[row], side)
    return result


@public()
def searchsorted(a: TensorLike, v: TensorLike, side: Side = "left", sorter: TensorLike = None) -> Tensor:
    """The places at which `v` could be inserted into the sorted vector `a`."""
    table, keys = operand(a), operand(v)
    if side not in ("left", "right"):
        raise ArgumentError(f"side must be 'left' or 'right', not {side!r}")
    if table.ndim != 1:
        raise ArgumentError(f"searchsorted needs a vector to search in, not shape {table.shape}")
    if sorter is not None:
        sorter = operand(sorter)
        if sorter.dtype.kind not in "iu":
            raise ArgumentTypeError(f"sorter must hold integers, not {sorter.dtype}")
        if sorter.shape != table.shape:
            raise ArgumentError(f"sorter must have the shape of a, {table.shape}, not {sorter.shape}")
        table = table[sorter]
    return searchsorted_op(table, ravel(keys), side=side).reshape(keys.shape).copy()


@public()
def isin(
    element: TensorLike,
    test_elements: TensorLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: str | None = None,
) -> Tensor:
    """Whether each element is among `test_elements`. `assume_unique` and `kind` cannot change the result."""
    x, table = operand(element), sort(test_elements, None)
    if kind not in (None, "sort", "table"):
        raise ArgumentError(f"kind must be None, 'sort' or 'table', not {kind!r}")
    if not table.size:
        return full(x.shape, bool(invert))
    nearest = table[minimum(searchsorted(table, x), table.size - 1)]
    return nearest != x if invert else nearest == x


@public()
def count_nonzero(a: TensorLike, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """The number of elements that are not zero."""
    return cast(a, np.dtype(bool)).sum(axis, np.intp, keepdims=keepdims)


def _seen(a: TensorLike, function: str) -> Array:
    return peek(a, f"{function}, which gives a shape that depends on data,")


@public()
def argwhere(a: TensorLike) -> Tensor:
    """The indices of the elements that are not zero, one to a row.

    Limit: the shape depends on the data, so it cannot be traced or batched.
    """
    return wrap(np.argwhere(_seen(a, "argwhere")))


@public()
def flatnonzero(a: TensorLike) -> Tensor:
    """The flat indices of the elements that are not zero.

    Limit: the shape depends on the data, so it cannot be traced or batched.
    """
    return wrap(np.flatnonzero(_seen(a, "flatnonzero")))


@public()
def bincount(x: TensorLike, /, weights: TensorLike = None, minlength: int = 0) -> Tensor:
    """How often each integer occurs, or the sum of its `weights`, which is differentiable.

    Limit: a traced or batched `x` must lie below `minlength`, which then gives the shape.
    """
    x = operand(np.zeros(0, np.intp) if isinstance(x, list | tuple) and not x else x)
    if type(x._data) is not np.ndarray and minlength > 0 and x.ndim == 1 and x.dtype.kind in "biu":
        message = "a traced or batched x of bincount must lie from 0 to minlength - 1"
        bins, length = checked(cast(x, np.dtype(np.intp)), (x >= 0) & (x < minlength), message), minlength
        if weights is None:
            return scatter_add(np.ones(x.shape, np.intp), bins, shape=(length,))
    else:
        counts = np.bincount(_seen(x, "bincount without minlength"), minlength=minlength)
        if weights is None:
            return wrap(counts)
        bins, length = cast(x, np.dtype(np.intp)), len(counts)
    weights = operand(weights)
    if weights.shape != bins.shape:
        raise ArgumentError(f"weights must have the shape of x, {bins.shape}, not {weights.shape}")
    if not np.can_cast(weights.dtype, np.float64):
        raise ArgumentTypeError(f"bincount sums in float64, which cannot hold weights of {weights.dtype}")
    return scatter_add(cast(weights, np.dtype(np.float64)), bins, shape=(length,))


@public()
def unique(
    ar: TensorLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """The distinct elements, always in order. The gradient of each goes to its first occurrence.

    Limit: the shape depends on the data, so it cannot be traced or batched.
    """
    x = operand(ar)
    find: Any = np.unique
    _, first, *others = find(
        _seen(x, "unique"), True, return_inverse, return_counts, axis, equal_nan=equal_nan
    )
    extras = [wrap(np.asarray(part)) for part in ([first, *others] if return_index else others)]
    values = take(x, first, axis)
    return (values, *extras) if extras else values


class UniqueAllResult(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCountsResult(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverseResult(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


@public()
def unique_all(x: TensorLike) -> UniqueAllResult:
    """The distinct elements, their first places, the indices that rebuild `x`, and their counts.

    Limit: the shape depends on the data, so it cannot be traced or batched.
    """
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False))


@public()
def unique_counts(x: TensorLike) -> UniqueCountsResult:
    """The distinct elements and their counts.

    Limit: the shape depends on the data, so it cannot be traced or batched.
    """
    return UniqueCountsResult(*unique(x, return_counts=True, equal_nan=False))


@public()
def unique_inverse(x: TensorLike) -> UniqueInverseResult:
    """The distinct elements, and the indices into them that rebuild `x`.

    Limit: the shape depends on the data, so it cannot be traced or batched.
    """
    return UniqueInverseResult(*unique(x, return_inverse=True, equal_nan=False))


@public()
def unique_values(x: TensorLike) -> Tensor:
    """The distinct elements, among which every NaN counts.

    Limit: the shape depends on the data, so it cannot be traced or batched.
    """
    return unique(x, equal_nan=False)


def union1d(ar1: TensorLike, ar2: TensorLike) -> Tensor:
    """The distinct elements of both, in order. The gradient of each goes to its first occurrence.

    Limit: the shape depends on the data, so it cannot be traced or batched.
    """
    return unique(concatenate([ar1, ar2], None))


def intersect1d(
    ar1: TensorLike, ar2: TensorLike, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    """The distinct elements that both have, in order. The gradient of each goes to its first place in `ar1`.

    Limit: the shape depends on the data, so it cannot be traced or batched.
    """
    x, y = operand(ar1), operand(ar2)
    _, first, second = np.intersect1d(_seen(x, "intersect1d"), _seen(y, "intersect1d"), assume_unique, True)
    common = cast(take(x, first), np.result_type(x.dtype, y.dtype))
    return (common, wrap(first), wrap(second)) if return_indices else common


def setdiff1d(ar1: TensorLike, ar2: TensorLike, assume_unique: bool = False) -> Tensor:
    """The distinct elements of `ar1` that `ar2` lacks.

    Limit: the shape depends on the data, so it cannot be traced or batched.
    """
    x = ravel(ar1) if assume_unique else unique(ar1)
    return x[np.isin(_seen(x, "setdiff1d"), _seen(ar2, "setdiff1d"), invert=True)]


def setxor1d(ar1: TensorLike, ar2: TensorLike, assume_unique: bool = False) -> Tensor:
    """The distinct elements that only one of the two has, in order.

    Limit: the shape depends on the data, so it cannot be traced or batched.
    """
    return sort(concatenate([setdiff1d(ar1, ar2, assume_unique), setdiff1d(ar2, ar1, assume_unique)]))
