"""Running sums and products."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autotape.core.convert import cast, operand
from autotape.core.op import FIRST_INPUT, Family
from autotape.core.tensor import Array, Spec, Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.kernels.library.reductions import accumulator
from autotape.kernels.runtime.pool import NativeCall
from autotape.ops.declare import deliver, primitive
from autotape.ops.numpy.shapes import concatenate, ravel, with_size

__all__ = ["cumprod", "cumsum", "cumulative_prod", "cumulative_sum"]


def _load(formula: str, x: Spec, axis: int) -> NativeCall:
    from autotape.kernels.library.running import planned  # late, since it loads LLVM

    return planned(formula, x.dtype, math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :]))


def _native(formula: str) -> Callable[..., Any]:
    return lambda x, axis: None if x.dtype.kind == "c" else functools.partial(_load, formula, x, axis)


def _widened(op: Callable[..., Tensor], x: Tensor, axis: int, dtype: np.dtype[Any]) -> Tensor | None:
    """The expansion for a `dtype` in which to accumulate. Short integers become long, as in NumPy."""
    if x.dtype.kind in "biu":
        dtype = np.ones(1, x.dtype).cumsum().dtype
        return None if x.dtype == dtype else op(cast(x, dtype), axis=axis)
    return None if x.dtype == dtype else cast(op(cast(x, dtype), axis=axis), x.dtype)


def _expand_cumsum(x: Tensor, axis: int) -> Tensor | None:
    return _widened(cumsum_op, x, axis, accumulator(x.dtype, x.shape[axis]))


def _expand_cumprod(x: Tensor, axis: int) -> Tensor | None:
    return _widened(cumprod_op, x, axis, x.dtype)


@primitive(
    "cumsum",
    Family.ALONG_AXIS,
    selects=True,
    linear_in=FIRST_INPUT,
    expand=_expand_cumsum,
    native=_native("add"),
)
def cumsum_op(x: Array, *, axis: int) -> Array:
    if (wide := accumulator(x.dtype, x.shape[axis])) == x.dtype:
        return x.cumsum(axis)
    return x.cumsum(axis, wide).astype(x.dtype)


# Its rule masks zero upstreams itself: the sweep would do so place by place, which is wrong for a scan.
@primitive(
    "cumprod",
    Family.ALONG_AXIS,
    selects=True,
    expand=_expand_cumprod,
    native=_native("multiply"),
)
def cumprod_op(x: Array, *, axis: int) -> Array:
    return x.cumprod(axis)


def with_axis(a: TensorLike, axis: int | None) -> tuple[Tensor, int]:
    """The operand, flattened if it or the call has no axis, and the axis counted from the front."""
    x = operand(a)
    if axis is None or not x.ndim:
        x = ravel(x)
    return x, normalize_axis_index(0 if axis is None else axis, x.ndim)


def _running(op: Callable[..., Tensor], a: TensorLike, axis: int | None, dtype: Any) -> Tensor:
    x, axis = with_axis(a, axis)
    if dtype is None:
        return op(x, axis=axis)
    return cast(op(cast(x, np.dtype(dtype)), axis=axis), np.dtype(dtype))


def cumsum(a: TensorLike, axis: int | None = None, dtype: Any = None, out: Any = None) -> Tensor:
    """The running sum along an axis, by default over all elements."""
    return deliver(_running(cumsum_op, a, axis, dtype), out)


def cumprod(a: TensorLike, axis: int | None = None, dtype: Any = None, out: Any = None) -> Tensor:
    """The running product. Its derivatives are right when factors are zero."""
    return deliver(_running(cumprod_op, a, axis, dtype), out)


def _cumulative(
    op: Callable[..., Tensor], a: TensorLike, axis: int | None, dtype: Any, initial: int | None
) -> Tensor:
    x = operand(a)
    if axis is None and x.ndim > 1:
        raise ArgumentError(f"a tensor of shape {x.shape} has more than one axis, so pass `axis`")
    x, axis = with_axis(x, axis)
    result = _running(op, x, axis, dtype)
    if initial is None:
        return result
    first = np.full(with_size(x.shape, axis, 1), initial, result.dtype)
    return concatenate([first, result], axis)


def cumulative_sum(
    x: TensorLike,
    /,
    *,
    axis: int | None = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: bool = False,
) -> Tensor:
    """The array API's running sum, which can start with the empty sum."""
    return deliver(_cumulative(cumsum_op, x, axis, dtype, 0 if include_initial else None), out)


def cumulative_prod(
    x: TensorLike,
    /,
    *,
    axis: int | None = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: bool = False,
) -> Tensor:
    """The array API's running product, which can start with the empty product."""
    return deliver(_cumulative(cumprod_op, x, axis, dtype, 1 if include_initial else None), out)
