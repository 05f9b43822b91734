"""The truncated normal distribution, which keeps its digits however far out or narrow its interval is."""

import math
from math import inf

from autotape import special
from autotape.core.tensor import Tensor
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.logic import isinf
from autotape.stats.base import Continuous
from autotape.stats.tails import log1mexp
from autotape.stats.univariate import LOG_ROOT_TAU

_NARROW = 0.05  # below this width, in units of the density's own scale, two probabilities would cancel
_BEYOND = 40  # the normal tail underflows here

# (x, rest) stands for the logarithm rest - x² / 2. Far out, the squares must cancel first.
Log = tuple[Tensor, Tensor]


def _difference(first: Log, second: Log) -> Tensor:
    return (first[1] - second[1]) - 0.5 * (first[0] - second[0]) * (first[0] + second[0])


def _log_ndtr(x: Tensor) -> Log:
    left = x < 0
    anchor = ew.where(left, x, 0)
    scaled = ew.log(0.5 * special.erfcx(anchor * -math.sqrt(0.5)))
    return anchor, ew.where(left, scaled, special.log_ndtr(x))


def _log_mass(a: Tensor, b: Tensor) -> Log:
    """Of the normal probability between a and b. An infinite end is not selected, and so gets no gradient."""
    flips = a > -b
    low, high = ew.where(flips, -b, a), ew.where(flips, -a, b)
    high, is_open = ew.where(high == inf, _BEYOND, high), low == -inf
    low = ew.where(is_open, high - 1, low)
    narrow = (high - low) * ew.maximum(-low, 1) < _NARROW

    whole = _log_ndtr(high)
    cut = log1mexp(ew.where(narrow | is_open, -1, _difference(_log_ndtr(low), whole)))

    # The density's Taylor series about the middle, integrated.
    middle, width = ew.where(narrow, (low + high) / 2, 0), ew.where(narrow, high - low, 1)
    w, s = width * width, ew.square(middle * width)
    sixth = (((s - 15 * w) * s + 45 * w * w) * s - 15 * w * w * w) / 322560
    series = ew.log(width) + ew.log1p((s - w) / 24 + ((s - 6 * w) * s + 3 * w * w) / 1920 + sixth)
    rest = ew.where(narrow, series - LOG_ROOT_TAU, whole[1] + ew.where(is_open, 0, cut))
    return ew.where(narrow, middle, whole[0]), rest


def _log_mixture(a: Tensor, b: Tensor, log_p: Tensor, log_q: Tensor) -> Tensor:
    """log(p ndtr(a) + q ndtr(b))."""
    terms = [
        ew.where(x == -inf, -inf, log + special.log_ndtr(ew.where(isinf(x), _BEYOND, x)))
        for x, log in ((a, log_p), (b, log_q))
    ]
    return ew.logaddexp(*terms)


class TruncatedNormal(Continuous):
    """The normal distribution between `a` and `b`, which count in units of `scale` from `loc`."""

    name, _shapes = "truncnorm", ("a", "b")

    def _repaired(self, *shapes: Tensor) -> tuple[Tensor, list[Tensor]]:
        a, b = shapes
        valid = a < b
        return valid, [ew.where(valid, a, 0), ew.where(valid, b, 1)]

    def _outside(self, z: Tensor, shapes: list[Tensor], closed: bool) -> tuple[Tensor, Tensor, Tensor]:
        a, b = map(ew.stop_gradient_op, shapes)
        low = ew.where(a == -inf, ew.minimum(b, 0) - 1, a)
        inside = (low + ew.where(b == inf, abs(low) + 1, b)) / 2
        return ((z < a) | (z == -inf), (z > b) | (z == inf), inside) if closed else (z <= a, z >= b, inside)

    def _logpdf(self, z: Tensor, a: Tensor, b: Tensor) -> Tensor:
        anchor, rest = _log_mass(a, b)
        return -0.5 * (z - anchor) * (z + anchor) - (rest + LOG_ROOT_TAU)

    def _cdf(self, z: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return ew.exp(self._logcdf(z, a, b))

    def _sf(self, z: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return ew.exp(self._logsf(z, a, b))

    def _logcdf(self, z: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return special.log_expit(_difference(_log_mass(a, z), _log_mass(z, b)))

    def _logsf(self, z: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return self._logcdf(-z, -b, -a)

    def _ppf(self, q: Tensor, a: Tensor, b: Tensor) -> Tensor:
        end = (q == 0) | (q == 1)
        inside = ew.where(end, 0.5, q)
        log_p, log_q = ew.log1p(-inside), ew.log(inside)
        below, above = _log_mixture(a, b, log_p, log_q), _log_mixture(-a, -b, log_p, log_q)
        left = below < above
        z = special.ndtri_exp(ew.where(left, below, above))
        # The root is zero. It keeps the slope in q at an end from passing for 0.
        at_end = ew.where(q == 0, a, b) + ew.sqrt(ew.where(end, q * (1 - q), 1))
        return ew.where(end, at_end, ew.where(left, z, -z))

    def _isf(self, q: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return -self._ppf(q, -b, -a)


truncnorm = TruncatedNormal()
