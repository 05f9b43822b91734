"""Derivatives of binomial coefficients and rising factorials, also where a gamma function has a pole."""

import math

from autotape.core.tensor import Tensor
from autotape.gradients.declare import gradient_of, short_rule
from autotape.gradients.special.shared import steep_zero, wide
from autotape.ops.numpy import elementwise as ew
from autotape.ops.special.gamma import digamma, gammaln, gammasgn, psi_increment


def _sin_cos_pi(x: Tensor) -> tuple[Tensor, Tensor]:
    whole = ew.rint(x)
    angle, sign = math.pi * (x - whole), 1 - 2 * (whole % 2)
    return sign * ew.sin(angle), sign * ew.cos(angle)


def _reciprocal_gamma(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A logarithm, and the factors by which its exponential gives 1 / gamma(x) and the slope of that."""
    left = x < 0.5
    right = ew.where(left, 1 - x, x)
    (sine, cosine), log, psi = _sin_cos_pi(x), gammaln(right), digamma(right)
    wave = sine / math.pi
    return ew.where(left, log, -log), ew.where(left, wave, 1), ew.where(left, cosine - wave * psi, -psi)


def _rising_slope(z: Tensor, m: Tensor, out: Tensor, over_factorial: bool) -> Tensor:
    """The slope in z of out = gamma(z + m) / gamma(z), which may also be divided by gamma(m + 1)."""
    left = z < 0.5
    # For a whole m, the poles of the two gamma functions cancel. Both are then reflected.
    mirrored = left & (m == ew.rint(m)) & (z + m < 0.5)
    relative = psi_increment(ew.where(mirrored, 1 - z - m, ew.where(left, 1 + abs(m), z)), m, order=0)
    # The reflections leave a term that is zero, but has a slope in m.
    in_m, in_z = _sin_cos_pi(m)[0], _sin_cos_pi(z)[0] * _sin_cos_pi(z + m)[0]
    smooth = mirrored & (in_z != 0)
    rest = math.pi * in_m / ew.where(smooth, in_z, 1) + steep_zero(mirrored & ~smooth, in_m)
    by_ratio = out * ew.where(mirrored, rest - relative, relative)

    # Otherwise 1 / gamma(z) may be zero, and so is no factor of its slope.
    crosses = left & ~mirrored
    z, m = ew.where(crosses, z, 1), ew.where(crosses, m, 1)
    log, value, slope = _reciprocal_gamma(z)
    more, factor = _reciprocal_gamma(m + 1)[:2] if over_factorial else (0, 1)
    size = gammasgn(z + m) * factor * ew.exp(gammaln(z + m) + log + more)
    return ew.where(crosses, size * (value * digamma(z + m) + slope), by_ratio)


@gradient_of("special.binom", wrt="x")
def binom_gradient_n(g: Tensor, x: Tensor, y: Tensor, out: Tensor) -> Tensor:
    n, k = wide(x), wide(y)
    return g * _rising_slope(n - k + 1, k, out, True)


@gradient_of("special.binom", wrt="y")
def binom_gradient_k(g: Tensor, x: Tensor, y: Tensor, out: Tensor) -> Tensor:
    # By the symmetry between k and n - k.
    n, k = wide(x), wide(y)
    return g * (_rising_slope(k + 1, n - k, out, True) - _rising_slope(n - k + 1, k, out, True))


short_rule("special.poch", lambda g, x, y, out: g * _rising_slope(wide(x), wide(y), out, False), wrt="x")
short_rule("special.poch", lambda g, x, y, out: g * (out * digamma(wide(x) + y)), wrt="y")
