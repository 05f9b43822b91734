"""Distributions of one variable."""

import math
from collections.abc import Callable
from math import inf, nan
from typing import Any

import numpy as np

from autotape import special
from autotape.core.convert import cast
from autotape.core.tensor import Tensor, TensorLike
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.logic import isnan
from autotape.stats.base import Continuous, Univariate
from autotape.stats.tails import log_lower_beta, log_lower_gamma, log_probability, log_upper_gamma

_LOG_ROOT_TAU = math.log(math.tau) / 2


class _Symmetric(Continuous):
    """A distribution whose upper tail mirrors its lower one."""

    def _sf(self, z: Tensor, *shapes: Tensor) -> Tensor:
        return self._cdf(-z, *shapes)

    def _logsf(self, z: Tensor, *shapes: Tensor) -> Tensor:
        return self._logcdf(-z, *shapes)


class Normal(_Symmetric):
    """The normal distribution, with mean `loc` and standard deviation `scale`."""

    name, _support = "norm", None
    _cdf, _logcdf = staticmethod(special.ndtr), staticmethod(special.log_ndtr)

    def _logpdf(self, z: Tensor) -> Tensor:
        return -0.5 * z * z - _LOG_ROOT_TAU


def _log_gammainc(a: Tensor, x: Tensor) -> Tensor:
    p = special.gammainc(a, x)
    return log_probability(p, special.gammaincc(a, x), log_lower_gamma(p, a, x))


def _log_gammaincc(a: Tensor, x: Tensor) -> Tensor:
    p = special.gammaincc(a, x)
    return log_probability(p, special.gammainc(a, x), log_upper_gamma(p, a, x))


class Gamma(Continuous):
    """The gamma distribution of shape `a`. Its rate is 1 / `scale`."""

    name, _shapes, _support = "gamma", ("a",), (0, inf)

    def _logpdf(self, z: Tensor, a: Tensor) -> Tensor:
        return special.xlogy(a - 1, z) - z - special.gammaln(a)

    def _cdf(self, z: Tensor, a: Tensor) -> Tensor:
        return special.gammainc(a, z)

    def _sf(self, z: Tensor, a: Tensor) -> Tensor:
        return special.gammaincc(a, z)

    def _logcdf(self, z: Tensor, a: Tensor) -> Tensor:
        return _log_gammainc(a, z)

    def _logsf(self, z: Tensor, a: Tensor) -> Tensor:
        return _log_gammaincc(a, z)


class ChiSquared(Continuous):
    """The chi-squared distribution with `df` degrees of freedom."""

    name, _shapes, _support = "chi2", ("df",), (0, inf)

    def _logpdf(self, z: Tensor, df: Tensor) -> Tensor:
        return gamma._logpdf(z / 2, df / 2) - math.log(2)

    def _cdf(self, z: Tensor, df: Tensor) -> Tensor:
        return gamma._cdf(z / 2, df / 2)

    def _sf(self, z: Tensor, df: Tensor) -> Tensor:
        return gamma._sf(z / 2, df / 2)

    def _logcdf(self, z: Tensor, df: Tensor) -> Tensor:
        return gamma._logcdf(z / 2, df / 2)

    def _logsf(self, z: Tensor, df: Tensor) -> Tensor:
        return gamma._logsf(z / 2, df / 2)


class Beta(Continuous):
    """The beta distribution with shapes `a` and `b`."""

    name, _shapes, _support = "beta", ("a", "b"), (0, 1)

    def _logpdf(self, z: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return special.xlogy(a - 1, z) + special.xlog1py(b - 1, -z) - special.betaln(a, b)

    def _cdf(self, z: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return special.betainc(a, b, z)

    def _sf(self, z: Tensor, a: Tensor, b: Tensor) -> Tensor:
        # One form rounds 1 - cdf and the other 1 - z. The larger difference keeps more digits.
        rest = 1 - special.betainc(a, b, z)
        return ew.where(rest > z, rest, special.betainc(b, a, 1 - z))

    def _logcdf(self, z: Tensor, a: Tensor, b: Tensor) -> Tensor:
        p = self._cdf(z, a, b)
        return log_probability(p, self._sf(z, a, b), log_lower_beta(p, a, b, ew.log(z), ew.log1p(-z)))

    def _logsf(self, z: Tensor, a: Tensor, b: Tensor) -> Tensor:
        p = self._sf(z, a, b)
        return log_probability(p, self._cdf(z, a, b), log_lower_beta(p, b, a, ew.log1p(-z), ew.log(z)))


def _log1p_ratio(u: Tensor) -> Tensor:
    """log(1 + u) / u, for u below 1e-4."""
    return 1 - u * (1 / 2 - u * (1 / 3 - u * (1 / 4 - u / 5)))


class StudentT(_Symmetric):
    """Student's t distribution with `df` degrees of freedom, which may be infinite."""

    name, _shapes = "t", ("df",)

    def _logpdf(self, z: Tensor, df: Tensor) -> Tensor:
        return self._log_peak(df) - 0.5 * (1 + 1 / df) * self._spread(z, df)

    def _log_peak(self, df: Tensor) -> Tensor:
        # For large df the two gamma functions cancel, so Stirling's series gives their ratio.
        large = df > 40
        half, r = ew.where(large, 1, df / 2), 1 / ew.where(large, df, 40)
        exact = special.gammaln(half + 0.5) - special.gammaln(half) - 0.5 * ew.log(half)
        s = r * r
        series = r * (-1 / 4 + s * (1 / 24 + s * (-1 / 20 + s * (17 / 112 - s * (31 / 36)))))
        return ew.where(large, series, exact) - _LOG_ROOT_TAU

    def _spread(self, z: Tensor, df: Tensor) -> Tensor:
        """df * log(1 + z² / df), which tends to z², without overflow."""
        u = z * (z / df)
        small = u < 1e-4
        series = z * z * _log1p_ratio(ew.where(small, u, 0))
        df = ew.where(small, 1, df)
        return ew.where(small, series, df * self._log_stretch(z, df))

    def _log_stretch(self, z: Tensor, df: Tensor) -> Tensor:
        """log(1 + z² / df)."""
        q = abs(z) / ew.sqrt(df)
        huge = q > 1e20
        return ew.where(huge, 2 * ew.log(ew.where(huge, q, 1)), ew.log1p(z * (z / df)))

    def _normal_point(self, z: Tensor, df: Tensor) -> Tensor:
        """Where the normal distribution has the same probability: Hill's expansion in 1 / (df - 1/2)."""
        u, r = z * (z / df), 1 / (df - 0.5)
        log = ew.log1p(u)
        small = u < 1e-4
        ratio = ew.where(small, _log1p_ratio(u), log / ew.where(small, 1, u))
        second = 0.4 * log * log * log + r * (3.3 * log * log + r * (24 * log + 85.5 * r))
        return z * ew.sqrt(ratio * (1 - 0.5 / df)) * (1 + r / 48 * (log + 3 * r - second / 48))

    def _by_size(
        self, z: Tensor, df: Tensor, exact: Callable[..., Tensor], normal: Callable[..., Tensor]
    ) -> Tensor:
        # For large df the incomplete beta function loses digits, most of all in its slope along df.
        near = (df > 1e4) & (z * (z / df) < 0.16)
        limit = normal(self._normal_point(ew.where(near, z, 0), ew.where(near, df, 1)))
        return ew.where(near, limit, exact(z, ew.where(near, 1, df)))

    def _both_tails(self, z: Tensor, df: Tensor) -> tuple[Tensor, Tensor]:
        # (1 + z / r) / 2 has a symmetric beta distribution. The usual form, in z², has no slope at 0.
        positive, r = z > 0, ew.hypot(z, ew.sqrt(df))
        tail = special.betainc(df / 2, df / 2, df / (2 * r) / (r + ew.where(positive, z, -z)))
        return ew.where(positive, 1 - tail, tail), ew.where(positive, tail, 1 - tail)

    def _exact_logcdf(self, z: Tensor, df: Tensor) -> Tensor:
        p, complement = self._both_tails(z, df)
        log_x = -self._log_stretch(ew.where(z < -1, z, -1), df)
        deep = log_lower_beta(p, df / 2, 0.5, log_x, ew.log(-ew.expm1(log_x))) - math.log(2)
        return log_probability(p, complement, deep)

    def _cdf(self, z: Tensor, df: Tensor) -> Tensor:
        return self._by_size(z, df, lambda z, df: self._both_tails(z, df)[0], special.ndtr)

    def _logcdf(self, z: Tensor, df: Tensor) -> Tensor:
        return self._by_size(z, df, self._exact_logcdf, special.log_ndtr)


class Poisson(Univariate):
    """The Poisson distribution with mean `mu`, shifted by `loc`. Gradients flow to `mu` alone."""

    name, _shapes, _placement = "poisson", ("mu",), (("loc", 0),)

    def pmf(self, k: TensorLike, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The probability of `k`."""
        return self._evaluate(self._pmf, 0.0, 0.0, k, args, kwds, mass=True)

    def logpmf(self, k: TensorLike, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The logarithm of the probability of `k`."""
        return self._evaluate(self._logpmf, -inf, -inf, k, args, kwds, mass=True)

    def cdf(self, k: TensorLike, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The probability of a count up to `k`."""
        return self._evaluate(lambda k, mu: special.gammaincc(k + 1, mu), 0.0, 1.0, k, args, kwds)

    def logcdf(self, k: TensorLike, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The logarithm of `cdf`, also where that underflows."""
        return self._evaluate(lambda k, mu: _log_gammaincc(k + 1, mu), -inf, 0.0, k, args, kwds)

    def sf(self, k: TensorLike, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The probability of a count above `k`."""
        return self._evaluate(lambda k, mu: special.gammainc(k + 1, mu), 1.0, 0.0, k, args, kwds)

    def logsf(self, k: TensorLike, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The logarithm of `sf`, also where that underflows."""
        return self._evaluate(lambda k, mu: _log_gammainc(k + 1, mu), 0.0, -inf, k, args, kwds)

    def _logpmf(self, k: Tensor, mu: Tensor) -> Tensor:
        return special.xlogy(k, mu) - special.gammaln(k + 1) - mu

    def _pmf(self, k: Tensor, mu: Tensor) -> Tensor:
        # At mu = 0 the way through the logarithm would lose the derivatives.
        zero = mu == 0
        at_zero = ew.where(zero, mu, 1) ** k * ew.exp(-mu - special.gammaln(k + 1))
        return ew.where(zero, at_zero, ew.exp(self._logpmf(k, ew.where(zero, 1, mu))))

    def _evaluate(
        self,
        formula: Callable[..., Tensor],
        below: float,
        above: float,
        k: TensorLike,
        args: tuple[Any, ...],
        kwds: dict[str, Any],
        mass: bool = False,
    ) -> Tensor:
        (k, mu, loc), dtype = self._operands(k, args, kwds)
        with np.errstate(all="ignore"):
            k = k - loc
            count, valid = ew.floor(k), (mu >= 0) & ~isnan(k)
            under, over = (k < 0) | (count != k) if mass else k < 0, k == inf
            result = formula(ew.where(under | over | ~valid, 0, count), ew.where(mu >= 0, mu, 1))
            return cast(ew.where(valid, ew.where(under, below, ew.where(over, above, result)), nan), dtype)


norm, gamma, chi2, beta, t, poisson = Normal(), Gamma(), ChiSquared(), Beta(), StudentT(), Poisson()
