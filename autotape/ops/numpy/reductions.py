"""Reductions. The primitives take `axis` as a sorted tuple."""

import builtins
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from autotape.core.convert import cast, operand
from autotape.core.op import FIRST_INPUT, Case, Family
from autotape.core.tensor import Array, Axis, Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.kernels.library.reductions import reduce
from autotape.ops.declare import deliver, primitive, public
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.accumulation import narrowed, scale_for_squares, squares_fit, widened
from autotape.ops.numpy.creation import arange
from autotape.ops.numpy.shapes import broadcast_to, ravel, reshape
from autotape.sizes.shapes import reduced_shape

__all__ = [
    "all",
    "amax",
    "amin",
    "any",
    "argmax",
    "argmin",
    "max",
    "mean",
    "min",
    "prod",
    "std",
    "sum",
    "var",
]

Axes = tuple[int, ...]
# Along a longer axis, the table of positions that a fused argmax reads would outweigh its input.
_MOST_POSITIONS = 2**14


@primitive("sum", Family.REDUCTION, selects=True, linear_in=FIRST_INPUT, formula="add")
def sum_op(x: Array, *, axis: Axes, keepdims: bool) -> Any:
    return reduce(np.add, x, axis, keepdims)


def _expand_mean(x: Tensor, *, axis: Axes, keepdims: bool) -> Tensor:
    return sum_op(x * 1.0, axis=axis, keepdims=keepdims) / count_of(x.shape, axis)


@primitive("mean", Family.REDUCTION, selects=True, linear_in=FIRST_INPUT, expand=_expand_mean)
def mean_op(x: Array, *, axis: Axes, keepdims: bool) -> Any:
    if x.dtype.char == "e" and x.size:
        return (reduce(np.add, x.astype(np.float32), axis, keepdims) / count_of(x.shape, axis)).astype(
            x.dtype
        )
    if x.dtype.char not in "fdF" or not x.size:
        return np.mean(x, axis, keepdims=keepdims) if x.size else x.sum(axis, keepdims=keepdims) * np.nan
    return reduce(np.add, x, axis, keepdims) / count_of(x.shape, axis)


@primitive("prod", Family.REDUCTION, formula="multiply")
def prod_op(x: Array, *, axis: Axes, keepdims: bool) -> Any:
    return x.prod(axis, keepdims=keepdims)


@primitive("max", Family.REDUCTION, formula="maximum", chooses=True)
def max_op(x: Array, *, axis: Axes, keepdims: bool) -> Any:
    return reduce(np.maximum, x, axis, keepdims)


@primitive("min", Family.REDUCTION, formula="minimum", chooses=True)
def min_op(x: Array, *, axis: Axes, keepdims: bool) -> Any:
    return reduce(np.minimum, x, axis, keepdims)


@primitive("any", Family.REDUCTION, differentiable=False)
def any_op(x: Array, *, axis: Axes, keepdims: bool) -> Any:
    return x.any(axis, keepdims=keepdims)


@primitive("all", Family.REDUCTION, differentiable=False)
def all_op(x: Array, *, axis: Axes, keepdims: bool) -> Any:
    return x.all(axis, keepdims=keepdims)


def _expand_position(extreme: Callable[..., Tensor]) -> Callable[..., Tensor | None]:
    def expand(x: Tensor, *, axis: Axes, keepdims: bool) -> Tensor | None:
        size = x.shape[axis[0]]
        if size > _MOST_POSITIONS:
            return None
        positions = arange(size).reshape((size,) + (1,) * (x.ndim - 1 - axis[0]))
        hits = (x == extreme(x, axis=axis, keepdims=True)) | (x != x)
        return min_op(ew.where(hits, positions, size), axis=axis, keepdims=keepdims)

    return expand


_ONE_AXIS = [Case((3, 4), axis=(0,), keepdims=False), Case((2, 5), axis=(1,), keepdims=True)]


@primitive("argmax", Family.REDUCTION, differentiable=False, cases=_ONE_AXIS, expand=_expand_position(max_op))
def argmax_op(x: Array, *, axis: Axes, keepdims: bool) -> Any:
    return x.argmax(axis[0], keepdims=keepdims)


@primitive("argmin", Family.REDUCTION, differentiable=False, cases=_ONE_AXIS, expand=_expand_position(min_op))
def argmin_op(x: Array, *, axis: Axes, keepdims: bool) -> Any:
    return x.argmin(axis[0], keepdims=keepdims)


def axes_of(x: Tensor, axis: Axis) -> Axes:
    rank = len(x._data.shape)
    if axis is None:
        return tuple(range(rank))
    if type(axis) is int:
        return () if not rank and axis in (0, -1) else (normalize_axis_index(axis, rank),)
    return tuple(sorted(normalize_axis_tuple(axis, rank)))


def count_of(shape: tuple[int, ...], axis: Axes) -> int:
    return math.prod(map(shape.__getitem__, axis))


def _accumulate(
    op: Callable[..., Tensor],
    identity: Any,
    x: Tensor,
    axis: Axis,
    dtype: Any,
    keepdims: bool,
    where: TensorLike,
) -> Tensor:
    if dtype is not None:
        x = cast(x, np.dtype(dtype))
    if where is not True:
        x = ew.where(broadcast_to(where, x.shape), x, cast(identity, x.dtype))
    result = op(x, axis=axes_of(x, axis), keepdims=bool(keepdims))
    return result if dtype is None else cast(result, np.dtype(dtype))


@public()
def sum(
    a: TensorLike,
    axis: Axis = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: TensorLike = None,
    where: TensorLike = True,
) -> Tensor:
    """The sum over some axes, by default all."""
    result = _accumulate(sum_op, 0, operand(a), axis, dtype, keepdims, where)
    return deliver(result if initial is None else result + cast(initial, result.dtype), out)


@public()
def prod(
    a: TensorLike,
    axis: Axis = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: TensorLike = None,
    where: TensorLike = True,
) -> Tensor:
    """The product over some axes. Its gradient is right when factors are zero."""
    result = _accumulate(prod_op, 1, operand(a), axis, dtype, keepdims, where)
    return deliver(result if initial is None else result * cast(initial, result.dtype), out)


def _count(x: Tensor, axis: Axis, keepdims: bool, where: TensorLike, dtype: np.dtype[Any]) -> Any:
    if where is True:
        return count_of(x.shape, axes_of(x, axis))
    return sum(broadcast_to(where, x.shape), axis, np.finfo(dtype).dtype, keepdims=keepdims)


@public()
def mean(
    a: TensorLike,
    axis: Axis = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: TensorLike = True,
) -> Tensor:
    """The mean over some axes, by default all."""
    x = operand(a)
    if where is True:
        return deliver(_accumulate(mean_op, 0, x, axis, dtype, keepdims, True), out)
    x = x if dtype is None else cast(x, np.dtype(dtype))
    total = sum(widened(x), axis, keepdims=keepdims, where=where) * 1.0
    result = total / _count(x, axis, keepdims, where, total.dtype)
    return deliver(narrowed(result, x) if dtype is None else cast(result, x.dtype), out)


def _deviations(x: Tensor, axis: Axis, where: TensorLike, mean: TensorLike) -> Tensor:
    wide = widened(x)
    deviations = wide - (wide.mean(axis, keepdims=True, where=where) if mean is None else mean)
    return deviations if where is True else ew.where(broadcast_to(where, deviations.shape), deviations, 0)


def _mean_square(deviations: Tensor, axis: Axis, keepdims: bool, where: TensorLike, ddof: float) -> Tensor:
    is_complex = deviations.dtype.kind == "c"
    squares = (deviations * deviations.conj()).real if is_complex else ew.square(deviations)
    freedom = _count(deviations, axis, keepdims, where, squares.dtype) - ddof
    freedom = ew.maximum(freedom, 0) if isinstance(freedom, Tensor) else builtins.max(freedom, 0)
    return sum(squares, axis, keepdims=keepdims) / freedom


def _ddof(ddof: float, correction: float | None) -> float:
    if correction is not None and ddof:
        raise ArgumentError("ddof and correction can't be provided simultaneously")
    return float(ddof or correction or 0)


@public()
def var(
    a: TensorLike,
    axis: Axis = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: TensorLike = True,
    mean: TensorLike = None,
    correction: float | None = None,
) -> Tensor:
    """The variance, with `ddof` taken from the number of elements."""
    x = operand(a) if dtype is None else cast(a, np.dtype(dtype))
    variance = _mean_square(_deviations(x, axis, where, mean), axis, keepdims, where, _ddof(ddof, correction))
    return deliver(narrowed(variance, x, mean), out)


@public()
def std(
    a: TensorLike,
    axis: Axis = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: TensorLike = True,
    mean: TensorLike = None,
    correction: float | None = None,
) -> Tensor:
    """The standard deviation. Where it is zero, so is its gradient."""
    x, ddof = operand(a) if dtype is None else cast(a, np.dtype(dtype)), _ddof(ddof, correction)
    deviations = _deviations(x, axis, where, mean)
    if type(deviations._data) is np.ndarray:  # the result shows whether it needs the slower way
        with np.errstate(over="ignore", under="ignore"):
            variance = _mean_square(deviations, axis, keepdims, where, ddof)
        if type(variance._data) is np.ndarray and squares_fit(variance._data):
            return deliver(narrowed(ew.root_with_flat_zero(variance), x, mean), out)
    scale = scale_for_squares(deviations, axis)
    root = ew.root_with_flat_zero(_mean_square(deviations / scale, axis, keepdims, where, ddof))
    return deliver(narrowed(root * scale.reshape(root.shape), x, mean), out)


def _extreme(
    op: Callable[..., Tensor], pair: Any, a: TensorLike, axis: Axis, keepdims: bool, initial: Any, where: Any
) -> Tensor:
    x = operand(a)
    axes = axes_of(x, axis)
    if initial is None:
        if where is not True:
            raise ArgumentError("an extremum has no identity, so `where` needs `initial`")
        return op(x, axis=axes, keepdims=bool(keepdims))
    initial = cast(initial, x.dtype)
    if not count_of(x.shape, axes):
        return broadcast_to(initial, reduced_shape(x.shape, axes, keepdims)).copy()
    if where is not True:
        x = ew.where(broadcast_to(where, x.shape), x, initial)
    return pair(op(x, axis=axes, keepdims=bool(keepdims)), initial)


@public("max", "amax")
def max(
    a: TensorLike,
    axis: Axis = None,
    out: Any = None,
    keepdims: bool = False,
    initial: TensorLike = None,
    where: TensorLike = True,
) -> Tensor:
    """The largest element. Ties share the gradient evenly."""
    return deliver(_extreme(max_op, ew.maximum, a, axis, keepdims, initial, where), out)


@public("min", "amin")
def min(
    a: TensorLike,
    axis: Axis = None,
    out: Any = None,
    keepdims: bool = False,
    initial: TensorLike = None,
    where: TensorLike = True,
) -> Tensor:
    """The smallest element. Ties share the gradient evenly."""
    return deliver(_extreme(min_op, ew.minimum, a, axis, keepdims, initial, where), out)


amax, amin = max, min


@public()
def any(
    a: TensorLike, axis: Axis = None, out: Any = None, keepdims: bool = False, *, where: TensorLike = True
) -> Tensor:
    """Whether any element is true."""
    return deliver(_accumulate(any_op, False, operand(a), axis, None, keepdims, where), out)


@public()
def all(
    a: TensorLike, axis: Axis = None, out: Any = None, keepdims: bool = False, *, where: TensorLike = True
) -> Tensor:
    """Whether all elements are true."""
    return deliver(_accumulate(all_op, True, operand(a), axis, None, keepdims, where), out)


def _position(op: Callable[..., Tensor], a: TensorLike, axis: int | None, keepdims: bool) -> Tensor:
    x = operand(a)
    if axis is not None and x.ndim:
        return op(x, axis=(normalize_axis_index(axis, x.ndim),), keepdims=bool(keepdims))
    position = op(ravel(x), axis=(0,), keepdims=False)
    return reshape(position, (1,) * x.ndim) if keepdims else position


@public()
def argmax(a: TensorLike, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first largest element."""
    return deliver(_position(argmax_op, a, axis, keepdims), out)


@public()
def argmin(a: TensorLike, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first smallest element."""
    return deliver(_position(argmin_op, a, axis, keepdims), out)
