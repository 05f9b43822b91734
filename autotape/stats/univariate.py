"""Continuous distributions that rest on the normal, gamma and beta functions."""

import math
from collections.abc import Callable
from math import inf

from autotape import special
from autotape.core.tensor import Tensor
from autotape.ops.numpy import elementwise as ew
from autotape.stats.base import Continuous, Symmetric
from autotape.stats.tails import log_lower_beta, log_lower_gamma, log_probability, log_upper_gamma

LOG_ROOT_TAU = math.log(math.tau) / 2


class Normal(Symmetric):
    """The normal distribution, with mean `loc` and standard deviation `scale`."""

    name, _support = "norm", None
    _cdf, _logcdf = staticmethod(special.ndtr), staticmethod(special.log_ndtr)
    _ppf = staticmethod(special.ndtri)

    def _logpdf(self, z: Tensor) -> Tensor:
        return -0.5 * z * z - LOG_ROOT_TAU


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

    def _ppf(self, q: Tensor, a: Tensor) -> Tensor:
        return special.gammaincinv(a, q)

    def _isf(self, q: Tensor, a: Tensor) -> Tensor:
        return special.gammainccinv(a, q)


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

    def _ppf(self, q: Tensor, df: Tensor) -> Tensor:
        return 2 * gamma._ppf(q, df / 2)

    def _isf(self, q: Tensor, df: Tensor) -> Tensor:
        return 2 * gamma._isf(q, df / 2)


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

    def _ppf(self, q: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return special.betaincinv(a, b, q)

    def _isf(self, q: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return special.betainccinv(a, b, q)


def _log1p_ratio(u: Tensor) -> Tensor:
    """log(1 + u) / u, for u below 1e-4."""
    return 1 - u * (1 / 2 - u * (1 / 3 - u * (1 / 4 - u / 5)))


class StudentT(Symmetric):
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
        return ew.where(large, series, exact) - LOG_ROOT_TAU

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

    def _ppf(self, q: Tensor, df: Tensor) -> Tensor:
        upper = q > 0.5
        tail = ew.where(upper, 1 - q, q)
        normal = special.ndtri(tail)
        near = (df > 1e4) & (normal * (normal / df) < 0.01)
        limit = self._from_normal(ew.where(near, normal, 0), 1 / df)
        df = ew.where(near | (tail == 0), 1, df)
        u = special.betaincinv(df / 2, df / 2, tail)  # the inverse of `_both_tails`
        lower = ew.where(near, limit, (u - 0.5) * ew.sqrt(df) / ew.sqrt(u * (1 - u)))
        return ew.where(upper, -lower, lower)

    def _from_normal(self, z: Tensor, r: Tensor) -> Tensor:
        """The quantile from the normal one: Fisher's expansion in r = 1 / df."""
        s = z * z
        third = (((3 * s + 19) * s + 17) * s - 15) / 384
        fourth = ((((79 * s + 776) * s + 1482) * s - 1920) * s - 945) / 92160
        return z * (1 + r * ((s + 1) / 4 + r * (((5 * s + 16) * s + 3) / 96 + r * (third + r * fourth))))


class LogNormal(Continuous):
    """The distribution whose logarithm is normal, with mean log(`scale`) and standard deviation `s`."""

    name, _shapes, _support, _is_closed = "lognorm", ("s",), (0, inf), False

    def _logpdf(self, z: Tensor, s: Tensor) -> Tensor:
        log = ew.log(z)
        return norm._logpdf(log / s) - log - ew.log(s)

    def _cdf(self, z: Tensor, s: Tensor) -> Tensor:
        return norm._cdf(ew.log(z) / s)

    def _sf(self, z: Tensor, s: Tensor) -> Tensor:
        return norm._sf(ew.log(z) / s)

    def _logcdf(self, z: Tensor, s: Tensor) -> Tensor:
        return norm._logcdf(ew.log(z) / s)

    def _logsf(self, z: Tensor, s: Tensor) -> Tensor:
        return norm._logsf(ew.log(z) / s)

    def _ppf(self, q: Tensor, s: Tensor) -> Tensor:
        return _exp_of_multiple(s, norm._ppf(q))

    def _isf(self, q: Tensor, s: Tensor) -> Tensor:
        return _exp_of_multiple(s, norm._isf(q))


def _exp_of_multiple(s: Tensor, z: Tensor) -> Tensor:
    """exp(s z). At z = -inf it has a slope of 0 in s, and none in z."""
    end = z == -inf
    return ew.exp(ew.where(end, 1, s) * z)


class InverseGamma(Continuous):
    """The distribution of the reciprocal of a gamma variable of shape `a`."""

    name, _shapes, _support, _is_closed = "invgamma", ("a",), (0, inf), False

    def _logpdf(self, z: Tensor, a: Tensor) -> Tensor:
        return -(a + 1) * ew.log(z) - 1 / z - special.gammaln(a)

    def _cdf(self, z: Tensor, a: Tensor) -> Tensor:
        return gamma._sf(1 / z, a)

    def _sf(self, z: Tensor, a: Tensor) -> Tensor:
        return gamma._cdf(1 / z, a)

    def _logcdf(self, z: Tensor, a: Tensor) -> Tensor:
        return gamma._logsf(1 / z, a)

    def _logsf(self, z: Tensor, a: Tensor) -> Tensor:
        return gamma._logcdf(1 / z, a)

    def _ppf(self, q: Tensor, a: Tensor) -> Tensor:
        return 1 / gamma._isf(q, ew.where(q == 0, 1, a))  # the end does not move with the shape

    def _isf(self, q: Tensor, a: Tensor) -> Tensor:
        return 1 / gamma._ppf(q, ew.where(q == 1, 1, a))


norm, gamma, chi2, beta, t = Normal(), Gamma(), ChiSquared(), Beta(), StudentT()
lognorm, invgamma = LogNormal(), InverseGamma()
