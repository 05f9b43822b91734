"""Special functions for fused loops."""

import math
from collections.abc import Callable

import numpy as np

from autotape.kernels.codegen.builder import FLOAT32, FLOAT64, Cell, Lanes
from autotape.kernels.codegen.calls import from_libm, subroutine
from autotape.kernels.codegen.vector_math import exp, log1p, polynomial, sin

# B(2n) / 2n, for the asymptotic series of digamma
_DIGAMMA_SERIES = [1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12]
_ASYMPTOTIC = 10
_ROOT, _ROOT_REMAINDER = 1.4616321449683622, 9.549995429965697e-17


def in_double(formula: Callable[[Lanes], Lanes]) -> Callable[[Lanes], Lanes]:
    return lambda x: formula(x.astype(FLOAT64)).astype(x.dtype)


def gammaln(x: Lanes) -> Lanes:
    return (x == -math.inf).select(x, in_double(from_libm("lgamma"))(x))  # as SciPy has it


@subroutine
def digamma(x: Lanes) -> Lanes:
    """Steps up to where the asymptotic series holds. Negative arguments are reflected.

    Each term is taken as a difference from its value at the positive root, so nothing cancels near it.
    """
    z = (x < 0).select(1 - x, x)
    distance = z - _ROOT - _ROOT_REMAINDER
    steps = z.full(0)
    for k in range(_ASYMPTOTIC - 1, 0, -1):
        steps = steps + distance / (z + k) * (1 / (_ROOT + k))
    u, v = 1 / (z + _ASYMPTOTIC), 1 / (_ROOT + _ASYMPTOTIC)
    slope = [float(c) for c in np.polynomial.Polynomial([0, *_DIGAMMA_SERIES]) // [-v * v, 1]]
    series = distance * u * v * ((u + v) * polynomial(u * u, slope) + 0.5)
    total = series + steps + log1p(distance * v) + distance / z / _ROOT
    result = Cell((z == math.inf).select(z, total))
    with x.code.when((x < 0).any(), likely=False):
        part = x - x.intrinsic("rint")
        cotangent = sin((0.5 - abs(part)) * math.pi) / sin(part * math.pi)
        reflected = (part == 0).select(math.nan, result.value - math.pi * cotangent)
        result.value = (x < 0).select(reflected, result.value)
    return result.value


def _scaled_erfc_series(terms: int) -> list[float]:
    """exp(z * z) * erfc(z) / t as a polynomial in t - 1/2, with t = 2 / (2 + z), for z from 0 to 10.5."""

    def scaled(t: float) -> float:
        z = 2 / t - 2
        return math.exp(z * z) * math.erfc(z) / t

    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(scaled), terms - 1, domain=(0.16, 1))
    return [round(float(c), 12) for c in fit.convert(kind=np.polynomial.Polynomial, domain=(-0.5, 1.5)).coef]


@subroutine
def ndtr(x: Lanes) -> Lanes:
    if x.dtype != FLOAT32:
        return from_libm("erfc")(x * -math.sqrt(0.5)) * 0.5
    size = abs(x).at_most(14.5)
    t = 2 / size.astype(FLOAT64).times_plus(math.sqrt(0.5), 2)
    # The square is split, since its rounding error would be multiplied by the exponent.
    high = (size.view("u4") & 0xFFFFF000).view(FLOAT32)
    small = (high - size) * (size + high) * 0.5
    decay = exp(high * high * -0.5)
    decay = decay.times_plus(small * polynomial(small, [1, 1 / 2, 1 / 6, 1 / 24]), decay)
    tail = decay * (t * 0.5 * polynomial(t - 0.5, _scaled_erfc_series(11))).astype(FLOAT32)
    return (x > 0).select(1 - tail, tail)
