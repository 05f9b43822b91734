"""Special functions for fused loops."""

import math
from collections.abc import Callable

import numpy as np

from autotape.kernels.ir import FLOAT32, FLOAT64, Cell, Lanes, from_libm, subroutine
from autotape.kernels.vector_math import cos, exp, log, polynomial, sin

# B(2n) / 2n, for the asymptotic series of digamma
_DIGAMMA_SERIES = [1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12]
_ASYMPTOTIC = 10


def in_double(formula: Callable[[Lanes], Lanes]) -> Callable[[Lanes], Lanes]:
    return lambda x: formula(x.astype(FLOAT64)).astype(x.dtype)


def gammaln(x: Lanes) -> Lanes:
    return (x == -math.inf).select(x, in_double(from_libm("lgamma"))(x))  # as SciPy has it


@subroutine
def digamma(x: Lanes) -> Lanes:
    """Steps up to where the asymptotic series holds. Negative arguments are reflected."""
    z = (x < 0).select(1 - x, x)
    steps = z.full(0)
    for _ in range(_ASYMPTOTIC):
        small = z < _ASYMPTOTIC
        steps, z = small.select(steps + 1 / z, steps), small.select(z + 1, z)
    inverse = 1 / z
    square = inverse * inverse
    result = Cell(log(z) - inverse * 0.5 - square * polynomial(square, _DIGAMMA_SERIES) - steps)
    with x.code.when((x < 0).any(), likely=False):
        angle = (x - x.intrinsic("rint")) * math.pi
        reflected = (angle == 0).select(math.nan, result.value - math.pi * cos(angle) / sin(angle))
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
