"""Keeps the sums and squares inside a function from overflowing or underflowing."""

import math

import numpy as np

from autotape.core.convert import cast, operand, promote
from autotape.core.tensor import Array, Axis, Tensor, TensorLike
from autotape.ops.numpy import elementwise as ew

_SINGLE = np.dtype(np.float32)


def inexact(x: TensorLike) -> Tensor:
    """`x` as an operand, in float64 if it holds integers or booleans."""
    x = operand(x)
    return x if x._data.dtype.kind in "fc" else cast(x, np.dtype(float))


def widened(x: Tensor) -> Tensor:
    """float16 as float32, and any other dtype as it is. In float16, sums stall at 2048 and 256² overflows."""
    return cast(x, _SINGLE) if x.dtype.char == "e" else x


def narrowed(result: Tensor, x: Tensor, partner: TensorLike = None) -> Tensor:
    """What was computed from `widened(x)` and any `partner`, in the dtype that `x` itself would give."""
    if x.dtype.char != "e" or result.dtype != _SINGLE:
        return result
    dtype = x.dtype if partner is None else np.result_type(x.dtype, promote((x, partner))[1].dtype)
    return cast(result, dtype)


def squares_fit(totals: Array) -> bool:
    """Whether these sums of squares show that nothing overflowed, and that what underflowed is negligible."""
    info = np.finfo(totals.dtype)
    return bool(((totals > info.tiny / info.eps) & (totals < np.inf)).all())


def scale_for_squares(x: Tensor, axis: Axis) -> Tensor:
    """A constant divisor for each reduction over `axis`, after which the squares of `x` sum in range."""
    info = np.finfo(x.dtype)
    largest = abs(ew.stop_gradient(x)).max(axis, keepdims=True, initial=0)
    # Scaling rounds, so ordinary values are left alone.
    extreme = (largest > float(info.max) ** 0.25) | (largest < float(info.tiny) ** 0.25)
    return ew.where(extreme & (largest > 0) & (largest < math.inf), largest, 1)
