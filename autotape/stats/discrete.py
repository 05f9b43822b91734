"""Distributions of counts. Each is a step function of the count and of `loc`."""

from collections.abc import Callable
from math import inf
from typing import Any

import numpy as np

from autotape import special
from autotape.core.convert import cast
from autotape.core.tensor import Tensor, TensorLike
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.logic import isnan
from autotape.ops.special.counts import count_quantile
from autotape.stats.base import Univariate, nan_unless
from autotape.stats.univariate import beta, gamma


class Discrete(Univariate):
    """Subclasses give formulas that see only good parameters and the support, which starts at 0."""

    _placement = (("loc", 0),)
    _pmf: Callable[..., Tensor]
    _logpmf: Callable[..., Tensor]
    _cdf: Callable[..., Tensor]
    _sf: Callable[..., Tensor]
    _logcdf: Callable[..., Tensor]
    _logsf: Callable[..., Tensor]

    def pmf(self, k: TensorLike, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The probability of `k`."""
        return self._evaluate(self._pmf, 0.0, 0.0, k, args, kwds, mass=True)

    def logpmf(self, k: TensorLike, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The logarithm of the probability of `k`."""
        return self._evaluate(self._logpmf, -inf, -inf, k, args, kwds, mass=True)

    def cdf(self, k: TensorLike, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The probability of a count up to `k`."""
        return self._evaluate(self._cdf, 0.0, 1.0, k, args, kwds)

    def logcdf(self, k: TensorLike, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The logarithm of `cdf`, also where that underflows."""
        return self._evaluate(self._logcdf, -inf, 0.0, k, args, kwds)

    def sf(self, k: TensorLike, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The probability of a count above `k`."""
        return self._evaluate(self._sf, 1.0, 0.0, k, args, kwds)

    def logsf(self, k: TensorLike, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The logarithm of `sf`, also where that underflows."""
        return self._evaluate(self._logsf, 0.0, -inf, k, args, kwds)

    def ppf(self, q: TensorLike, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The least count at which `cdf` reaches `q`. It is a step function, with a slope only in `loc`."""
        return self._quantile("ppf", q, args, kwds)

    def isf(self, q: TensorLike, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The least count at which `sf` has fallen to `q`. It is a step function, like `ppf`."""
        return self._quantile("isf", q, args, kwds)

    def _most(self, *shapes: Tensor) -> Tensor | float:
        """The end of the support."""
        return inf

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
        operands, dtype = self._operands(k, args, kwds)
        k, *shapes, loc = operands
        with np.errstate(all="ignore"):
            valid, shapes = self._repaired(*shapes)
            k, most = k - loc, self._most(*shapes)
            count, valid = ew.floor(k), ~isnan(k) & valid
            under, over = ((k < 0) | (count != k), (k > most) | (k == inf)) if mass else (k < 0, k >= most)
            result = formula(ew.where(under | over | ~valid, 0, count), *shapes)
            result = ew.where(under, below, ew.where(over, above, result))
            return cast(nan_unless(valid, result, operands), dtype)

    def _quantile(self, method: str, q: TensorLike, args: tuple[Any, ...], kwds: dict[str, Any]) -> Tensor:
        operands, dtype = self._operands(q, args, kwds)
        q, *shapes, loc = operands
        count = count_quantile(q, shapes[0], shapes[-1], distribution=self.name, method=method)
        with np.errstate(all="ignore"):
            return cast(nan_unless(~isnan(count), count + loc, operands), dtype)


class Poisson(Discrete):
    """The Poisson distribution with mean `mu`, shifted by `loc`. Gradients flow to `mu` alone."""

    name, _shapes = "poisson", ("mu",)

    def _repaired(self, *shapes: Tensor) -> tuple[Tensor, list[Tensor]]:
        (mu,) = shapes
        return mu >= 0, [ew.where(mu >= 0, mu, 1)]

    def _logpmf(self, k: Tensor, mu: Tensor) -> Tensor:
        return special.xlogy(k, mu) - special.gammaln(k + 1) - mu

    def _pmf(self, k: Tensor, mu: Tensor) -> Tensor:
        # At mu = 0 the way through the logarithm would lose the derivatives.
        zero = mu == 0
        at_zero = ew.where(zero, mu, 1) ** k * ew.exp(-mu - special.gammaln(k + 1))
        return ew.where(zero, at_zero, ew.exp(self._logpmf(k, ew.where(zero, 1, mu))))

    def _cdf(self, k: Tensor, mu: Tensor) -> Tensor:
        return gamma._sf(mu, k + 1)

    def _sf(self, k: Tensor, mu: Tensor) -> Tensor:
        return gamma._cdf(mu, k + 1)

    def _logcdf(self, k: Tensor, mu: Tensor) -> Tensor:
        return gamma._logsf(mu, k + 1)

    def _logsf(self, k: Tensor, mu: Tensor) -> Tensor:
        return gamma._logcdf(mu, k + 1)


class Bernoulli(Discrete):
    """The distribution that gives 1 with probability `p`, and otherwise 0."""

    name, _shapes = "bernoulli", ("p",)

    def _repaired(self, *shapes: Tensor) -> tuple[Tensor, list[Tensor]]:
        (p,) = shapes
        valid = (p >= 0) & (p <= 1)
        return valid, [ew.where(valid, p, 0.5)]

    def _most(self, *shapes: Tensor) -> float:
        return 1

    def _logpmf(self, k: Tensor, p: Tensor) -> Tensor:
        return special.xlogy(k, p) + special.xlog1py(1 - k, -p)

    def _pmf(self, k: Tensor, p: Tensor) -> Tensor:
        return ew.where(k == 1, p, 1 - p)

    def _cdf(self, k: Tensor, p: Tensor) -> Tensor:
        return 1 - p

    def _sf(self, k: Tensor, p: Tensor) -> Tensor:
        return p

    def _logcdf(self, k: Tensor, p: Tensor) -> Tensor:
        return ew.log1p(-p)

    def _logsf(self, k: Tensor, p: Tensor) -> Tensor:
        return ew.log(p)


def _log_trials(log_ways: Tensor, successes: Tensor, failures: Tensor, p: Tensor) -> Tensor:
    return log_ways + special.xlogy(successes, p) + special.xlog1py(failures, -p)


def _trials(log_ways: Tensor, successes: Tensor, failures: Tensor, p: Tensor) -> Tensor:
    """The probability of these outcomes in any of so many orders."""
    # At p = 0 or 1 the way through the logarithm would lose the derivatives.
    end = (p == 0) | (p == 1)
    sure = ew.where(end, p, 0.5)
    ways = ew.exp(ew.minimum(log_ways, 700))  # beyond that, the powers and their slopes are zero
    inside = ew.exp(_log_trials(log_ways, successes, failures, ew.where(end, 0.5, p)))
    return ew.where(end, ways * (sure**successes * (1 - sure) ** failures), inside)


def _log_multisets(k: Tensor, n: Tensor) -> Tensor:
    """log(binom(n + k - 1, k)), which is exactly 0 at k = 0."""
    some = ew.where(k == 0, 1, k)
    return ew.where(k == 0, 0, -ew.log(some) - special.betaln(some, n))


class Binomial(Discrete):
    """The distribution of the successes in `n` trials of probability `p`. The slope in `n` is not finite."""

    name, _shapes = "binom", ("n", "p")

    def _repaired(self, *shapes: Tensor) -> tuple[Tensor, list[Tensor]]:
        n, p = shapes
        is_count, is_probability = (n >= 0) & (n == ew.floor(n)), (p >= 0) & (p <= 1)
        n = ew.where(is_count, n, 1)
        # There is no distribution between whole numbers. The root is zero, and makes the slope say so.
        whole = ew.floor(n)
        return is_count & is_probability, [whole + ew.sqrt(n - whole), ew.where(is_probability, p, 0.5)]

    def _most(self, *shapes: Tensor) -> Tensor:
        return shapes[0]

    def _log_ways(self, k: Tensor, n: Tensor) -> Tensor:
        return _log_multisets(ew.minimum(k, n - k), ew.maximum(k, n - k) + 1)

    def _logpmf(self, k: Tensor, n: Tensor, p: Tensor) -> Tensor:
        return _log_trials(self._log_ways(k, n), k, n - k, p)

    def _pmf(self, k: Tensor, n: Tensor, p: Tensor) -> Tensor:
        return _trials(self._log_ways(k, n), k, n - k, p)

    def _cdf(self, k: Tensor, n: Tensor, p: Tensor) -> Tensor:
        return beta._sf(p, k + 1, n - k)

    def _sf(self, k: Tensor, n: Tensor, p: Tensor) -> Tensor:
        return beta._cdf(p, k + 1, n - k)

    def _logcdf(self, k: Tensor, n: Tensor, p: Tensor) -> Tensor:
        return beta._logsf(p, k + 1, n - k)

    def _logsf(self, k: Tensor, n: Tensor, p: Tensor) -> Tensor:
        return beta._logcdf(p, k + 1, n - k)


class NegativeBinomial(Discrete):
    """The distribution of the failures before `n` successes of probability `p`. `n` need not be whole."""

    name, _shapes = "nbinom", ("n", "p")

    def _repaired(self, *shapes: Tensor) -> tuple[Tensor, list[Tensor]]:
        n, p = shapes
        is_probability = (p > 0) & (p <= 1)
        return (n > 0) & is_probability, [ew.where(n > 0, n, 1), ew.where(is_probability, p, 0.5)]

    def _logpmf(self, k: Tensor, n: Tensor, p: Tensor) -> Tensor:
        return _log_trials(_log_multisets(k, n), n, k, p)

    def _pmf(self, k: Tensor, n: Tensor, p: Tensor) -> Tensor:
        return _trials(_log_multisets(k, n), n, k, p)

    def _cdf(self, k: Tensor, n: Tensor, p: Tensor) -> Tensor:
        return beta._cdf(p, n, k + 1)

    def _sf(self, k: Tensor, n: Tensor, p: Tensor) -> Tensor:
        return beta._sf(p, n, k + 1)

    def _logcdf(self, k: Tensor, n: Tensor, p: Tensor) -> Tensor:
        return beta._logcdf(p, n, k + 1)

    def _logsf(self, k: Tensor, n: Tensor, p: Tensor) -> Tensor:
        return beta._logsf(p, n, k + 1)


poisson, bernoulli, binom, nbinom = Poisson(), Bernoulli(), Binomial(), NegativeBinomial()
