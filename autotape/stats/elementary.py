"""Continuous distributions that have only `loc` and `scale`, most of them with elementary formulas."""

import math
from math import inf

from autotape import special
from autotape.core.tensor import Tensor
from autotape.ops.numpy import elementwise as ew
from autotape.stats.base import Continuous, Symmetric
from autotape.stats.tails import log1mexp
from autotape.stats.univariate import norm

_LOG_2, _ROOT_2 = math.log(2), math.sqrt(2)


def _log_of_either(p: Tensor, complement: Tensor) -> Tensor:
    """log(p), from whichever has the digits."""
    large = p > 0.5
    return ew.where(large, ew.log1p(-ew.where(large, complement, 0)), ew.log(p))


def _cotangent(q: Tensor) -> Tensor:
    """cot(pi q) between 0 and 1, with the angle measured from the nearest zero or pole."""
    middle, upper = abs(q - 0.5) < 0.25, q > 0.5
    tangent = ew.tan(math.pi * ew.where(middle, 0.5 - q, ew.where(upper, 1 - q, q)))
    inverse = 1 / ew.where(middle, 1, tangent)
    return ew.where(middle, tangent, ew.where(upper, -inverse, inverse))


class Cauchy(Symmetric):
    """The Cauchy distribution, with median `loc` and half width `scale`."""

    name = "cauchy"

    def _logpdf(self, z: Tensor) -> Tensor:
        huge = abs(z) > 1e8  # the square could overflow
        far, near = 2 * ew.log(abs(ew.where(huge, z, 1))), ew.log1p(ew.square(ew.where(huge, 0, z)))
        return -math.log(math.pi) - ew.where(huge, far, near)

    def _cdf(self, z: Tensor) -> Tensor:
        return ew.arctan2(1, -z) / math.pi

    def _logcdf(self, z: Tensor) -> Tensor:
        return _log_of_either(self._cdf(z), self._cdf(-z))

    def _ppf(self, q: Tensor) -> Tensor:
        return -_cotangent(q)


class HalfCauchy(Continuous):
    """The distribution of the size of a Cauchy variable."""

    name, _support = "halfcauchy", (0, inf)

    def _logpdf(self, z: Tensor) -> Tensor:
        return cauchy._logpdf(z) + _LOG_2

    def _cdf(self, z: Tensor) -> Tensor:
        return 2 / math.pi * ew.arctan(z)

    def _sf(self, z: Tensor) -> Tensor:
        return 2 * cauchy._sf(z)

    def _logcdf(self, z: Tensor) -> Tensor:
        return _log_of_either(self._cdf(z), self._sf(z))

    def _logsf(self, z: Tensor) -> Tensor:
        return _log_of_either(self._sf(z), self._cdf(z))

    def _ppf(self, q: Tensor) -> Tensor:
        upper = q > 0.5
        return ew.where(
            upper, self._isf(ew.where(upper, 1 - q, 0.5)), ew.tan(math.pi / 2 * ew.where(upper, 0, q))
        )

    def _isf(self, q: Tensor) -> Tensor:
        return _cotangent(q / 2)


class HalfNormal(Continuous):
    """The distribution of the size of a normal variable."""

    name, _support = "halfnorm", (0, inf)

    def _logpdf(self, z: Tensor) -> Tensor:
        return norm._logpdf(z) + _LOG_2

    def _cdf(self, z: Tensor) -> Tensor:
        return special.erf(z / _ROOT_2)

    def _sf(self, z: Tensor) -> Tensor:
        return special.erfc(z / _ROOT_2)

    def _logcdf(self, z: Tensor) -> Tensor:
        return _log_of_either(self._cdf(z), self._sf(z))

    def _logsf(self, z: Tensor) -> Tensor:
        near = z < 1
        return ew.where(near, ew.log1p(-self._cdf(ew.where(near, z, 0))), special.log_ndtr(-z) + _LOG_2)

    def _ppf(self, q: Tensor) -> Tensor:
        return _ROOT_2 * special.erfinv(q)

    def _isf(self, q: Tensor) -> Tensor:
        return _ROOT_2 * special.erfcinv(q)


class Exponential(Continuous):
    """The exponential distribution. Its rate is 1 / `scale`."""

    name, _support = "expon", (0, inf)

    def _logpdf(self, z: Tensor) -> Tensor:
        return -z

    def _cdf(self, z: Tensor) -> Tensor:
        return -ew.expm1(-z)

    def _sf(self, z: Tensor) -> Tensor:
        return ew.exp(-z)

    def _logcdf(self, z: Tensor) -> Tensor:
        return log1mexp(-z)

    def _logsf(self, z: Tensor) -> Tensor:
        return -z

    def _ppf(self, q: Tensor) -> Tensor:
        return -ew.log1p(-q)

    def _isf(self, q: Tensor) -> Tensor:
        return -ew.log(q)


class Uniform(Continuous):
    """The uniform distribution from `loc` to `loc + scale`."""

    name, _support = "uniform", (0, 1)

    def _logpdf(self, z: Tensor) -> Tensor:
        return 0 * z

    def _cdf(self, z: Tensor) -> Tensor:
        return z

    def _sf(self, z: Tensor) -> Tensor:
        return 1 - z

    def _logcdf(self, z: Tensor) -> Tensor:
        return ew.log(z)

    def _logsf(self, z: Tensor) -> Tensor:
        return ew.log1p(-z)

    _ppf, _isf = _cdf, _sf


class Laplace(Symmetric):
    """The distribution that is exponential on both sides of `loc`."""

    name = "laplace"

    def _logpdf(self, z: Tensor) -> Tensor:
        return -abs(z) - _LOG_2

    def _cdf(self, z: Tensor) -> Tensor:
        tail = 0.5 * ew.exp(ew.where(z > 0, -z, z))  # abs would have no slope at 0
        return ew.where(z > 0, 1 - tail, tail)

    def _logcdf(self, z: Tensor) -> Tensor:
        return ew.where(z > 0, ew.log1p(-0.5 * ew.exp(ew.where(z > 0, -z, 0))), z - _LOG_2)

    def _ppf(self, q: Tensor) -> Tensor:
        lower = ew.log(2 * ew.where(q > 0.5, 1 - q, q))
        return ew.where(q > 0.5, -lower, lower)


class Logistic(Symmetric):
    """The logistic distribution, whose `cdf` is the sigmoid."""

    name = "logistic"
    _cdf, _logcdf = staticmethod(special.expit), staticmethod(special.log_expit)
    _ppf = staticmethod(special.logit)

    def _logpdf(self, z: Tensor) -> Tensor:
        return special.log_expit(z) + special.log_expit(-z)


cauchy, halfcauchy, halfnorm, expon = Cauchy(), HalfCauchy(), HalfNormal(), Exponential()
uniform, laplace, logistic = Uniform(), Laplace(), Logistic()
