"""The error function, the normal distribution function, and their inverses."""

import math
from typing import Any

import numpy as np
from scipy import special

from autotape.core.op import Case, Family
from autotape.core.tensor import Array, Tensor
from autotape.ops.declare import UNIT, primitive
from autotape.ops.numpy.ufuncs import unary
from autotape.ops.special.gamma import in_double

_DEPTH = 64  # of the continued fraction, which has then converged from t = 3 on

erf = unary("special.erf", special.erf, doc="The error function.")
erfc = unary("special.erfc", special.erfc, doc="1 - erf(x), with all its digits in the tail.")
erfcx = unary("special.erfcx", special.erfcx, domain=(-5.0, math.inf), doc="exp(x ** 2) * erfc(x).")
erfinv = unary("special.erfinv", special.erfinv, domain=UNIT, doc="The inverse of `erf`.")
erfcinv = unary("special.erfcinv", special.erfcinv, domain=(0.0, 2.0), doc="The inverse of `erfc`.")
ndtri = unary("special.ndtri", special.ndtri, domain=(0.0, 1.0), doc="The inverse of `ndtr`.")
log_ndtr = unary("special.log_ndtr", special.log_ndtr, doc="log(ndtr(x)), accurate in both tails.")
ndtri_exp = unary(
    "special.ndtri_exp", special.ndtri_exp, domain=(-math.inf, 0.0), doc="The inverse of `log_ndtr`."
)


def _hazard(t: Array) -> Any:
    return math.sqrt(2 / math.pi) / special.erfcx(t * math.sqrt(0.5))


def _expand_hazard(t: Tensor) -> Tensor | None:
    if t.dtype.kind != "f":
        return None
    return (math.sqrt(2 / math.pi) / erfcx(t.astype(float) * math.sqrt(0.5))).astype(t.dtype)


@primitive("special.normal_hazard", Family.ELEMENTWISE, expand=_expand_hazard)
@in_double
def normal_hazard(t: Array) -> Any:
    """The normal density at `t`, over the probability beyond `t`."""
    return _hazard(t)


@primitive("special.normal_excess", Family.ELEMENTWISE, cases=[Case((2, 3), order=1), Case((3,), order=2)])
@in_double
def normal_excess(t: Array, *, order: int) -> Any:
    """The ratio of the moments `order` and `order - 1` of a normal variable's excess over `t`.

    The first is `normal_hazard(t) - t`. These ratios obey r(k) = k / (t + r(k + 1)), and give the
    derivatives of the tail without a difference of nearly equal terms.
    """
    ratio = _hazard(t) - t
    for k in range(1, order):
        ratio = k / ratio - t
    far = (t.real > 3) | ((t.real >= 0) & (abs(t) > 20))
    if far.any():
        t, tail = t[far], np.zeros(())
        for k in range(order + _DEPTH, order - 1, -1):
            tail = k / (t + tail)
        ratio[far] = tail
    return ratio
