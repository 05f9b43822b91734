"""Probability distributions, as in `scipy.stats`.

Gradients flow to the values and to every parameter. Outside the support, and where a bad parameter
makes the result NaN, they are zero. Unlike in SciPy, float32 arguments give a float32 result.
"""

from autotape.stats.multivariate import dirichlet, multivariate_normal
from autotape.stats.univariate import beta, chi2, gamma, norm, poisson, t

__all__ = ["beta", "chi2", "dirichlet", "gamma", "multivariate_normal", "norm", "poisson", "t"]
