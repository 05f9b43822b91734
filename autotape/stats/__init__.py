"""Probability distributions, as in `scipy.stats`.

Gradients flow to the values and to every parameter. Outside the support they are zero. Where a bad parameter
makes the result NaN they are NaN, unless it is masked. Unlike in SciPy, float32 arguments give a
float32 result.
"""

from autotape.stats.discrete import bernoulli, binom, nbinom, poisson
from autotape.stats.elementary import cauchy, expon, halfcauchy, halfnorm, laplace, logistic, uniform
from autotape.stats.multivariate import dirichlet, multivariate_normal
from autotape.stats.truncated import truncnorm
from autotape.stats.univariate import beta, chi2, gamma, invgamma, lognorm, norm, t

__all__ = [
    "bernoulli",
    "beta",
    "binom",
    "cauchy",
    "chi2",
    "dirichlet",
    "expon",
    "gamma",
    "halfcauchy",
    "halfnorm",
    "invgamma",
    "laplace",
    "logistic",
    "lognorm",
    "multivariate_normal",
    "nbinom",
    "norm",
    "poisson",
    "t",
    "truncnorm",
    "uniform",
]
