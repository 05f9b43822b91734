"""Reductions that skip NaN. An element that is skipped gets a zero gradient."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from autotape.core.convert import cast, operand
from autotape.core.tensor import Axis, Tensor, TensorLike
from autotape.errors import ArgumentTypeError
from autotape.ops.declare import deliver
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy import reductions
from autotape.ops.numpy.accumulation import narrowed, widened
from autotape.ops.numpy.cumulative import cumprod, cumsum
from autotape.ops.numpy.logic import isnan
from autotape.ops.numpy.shapes import broadcast_to

__all__ = ["nancumprod", "nancumsum", "nanmax", "nanmean", "nanmin", "nanprod", "nanstd", "nansum", "nanvar"]


def _filled(a: TensorLike, value: complex) -> Tensor:
    x = operand(a)
    return ew.where(isnan(x), value, x) if x.dtype.kind in "fc" else x


def _present(x: Tensor, where: TensorLike) -> Tensor:
    return ~isnan(x) if where is True else ~isnan(x) & broadcast_to(where, x.shape)


def _check_inexact(function: str, dtype: Any) -> None:
    if dtype is not None and np.dtype(dtype).kind not in "fc":
        raise ArgumentTypeError(
            f"{function} of inexact numbers needs an inexact dtype, not {np.dtype(dtype)}"
        )


def nansum(
    a: TensorLike,
    axis: Axis = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: TensorLike = None,
    where: TensorLike = True,
) -> Tensor:
    """The sum of the elements that are not NaN."""
    return reductions.sum(_filled(a, 0), axis, dtype, out, keepdims, initial, where)


def nanprod(
    a: TensorLike,
    axis: Axis = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: TensorLike = None,
    where: TensorLike = True,
) -> Tensor:
    """The product of the elements that are not NaN."""
    return reductions.prod(_filled(a, 1), axis, dtype, out, keepdims, initial, where)


def nancumsum(a: TensorLike, axis: int | None = None, dtype: Any = None, out: Any = None) -> Tensor:
    """The running sum of the elements that are not NaN."""
    return cumsum(_filled(a, 0), axis, dtype, out)


def nancumprod(a: TensorLike, axis: int | None = None, dtype: Any = None, out: Any = None) -> Tensor:
    """The running product of the elements that are not NaN."""
    return cumprod(_filled(a, 1), axis, dtype, out)


def nanmean(
    a: TensorLike,
    axis: Axis = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: TensorLike = True,
) -> Tensor:
    """The mean of the elements that are not NaN, or NaN where there are none."""
    x = operand(a)
    if x.dtype.kind in "fc":
        _check_inexact("nanmean", dtype)
        where = _present(x, where)
    return reductions.mean(x, axis, dtype, out, keepdims, where=where)


def _spread(
    measure: Callable[..., Tensor],
    a: TensorLike,
    axis: Axis,
    dtype: DTypeLike | None,
    ddof: float,
    keepdims: bool,
    where: TensorLike,
    mean: TensorLike,
    correction: float | None,
) -> Tensor:
    x = operand(a)
    if x.dtype.kind not in "fc":
        return measure(x, axis, dtype, None, ddof, keepdims, where=where, mean=mean, correction=correction)
    _check_inexact(f"nan{measure.__name__}", dtype)
    kept = _present(x, where)
    result = measure(
        ew.where(kept, x, 0), axis, dtype, None, ddof, keepdims, where=kept, mean=mean, correction=correction
    )
    return ew.where(kept.sum(axis, keepdims=keepdims) > (ddof or correction or 0), result, np.nan)


def nanvar(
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
    """The variance of the elements that are not NaN, or NaN where there are no more than `ddof`."""
    return deliver(_spread(reductions.var, a, axis, dtype, ddof, keepdims, where, mean, correction), out)


def nanstd(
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
    """The root of `nanvar`. Where it is zero, so is its gradient."""
    return deliver(_spread(reductions.std, a, axis, dtype, ddof, keepdims, where, mean, correction), out)


def _extreme(
    extreme: Callable[..., Tensor],
    identity: complex,
    x: Tensor,
    axis: Axis,
    keepdims: bool,
    initial: TensorLike,
    where: TensorLike,
) -> Tensor:
    if x.dtype.kind not in "fc":
        return extreme(x, axis, None, keepdims, initial, where)
    if x.dtype.kind == "c":
        identity = complex(identity.real, identity.real)
    fallback = cast(np.nan if initial is None else initial, x.dtype)
    start = None if initial is None else _filled(fallback, identity)
    result = extreme(_filled(x, identity), axis, None, keepdims, start, where)
    # Where the result is the filling, only the infinities that were really there may share the gradient.
    infinite = (x == identity) & _present(x, where)
    total = widened(reductions.sum(x, axis, keepdims=keepdims, where=infinite))
    count = reductions.sum(infinite, axis, total.real.dtype, keepdims=keepdims)
    shared = narrowed(total / ew.maximum(count, 1), x)
    return ew.where(result == identity, ew.where(count > 0, shared, fallback), result)


def nanmax(
    a: TensorLike,
    axis: Axis = None,
    out: Any = None,
    keepdims: bool = False,
    initial: TensorLike = None,
    where: TensorLike = True,
) -> Tensor:
    """The largest element that is not NaN, or NaN where there is none. Ties share the gradient evenly."""
    return deliver(_extreme(reductions.max, -np.inf, operand(a), axis, keepdims, initial, where), out)


def nanmin(
    a: TensorLike,
    axis: Axis = None,
    out: Any = None,
    keepdims: bool = False,
    initial: TensorLike = None,
    where: TensorLike = True,
) -> Tensor:
    """The smallest element that is not NaN, or NaN where there is none. Ties share the gradient evenly."""
    return deliver(_extreme(reductions.min, np.inf, operand(a), axis, keepdims, initial, where), out)
