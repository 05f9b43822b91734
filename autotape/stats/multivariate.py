"""Distributions of vectors."""

import math
from math import inf
from typing import Any

import numpy as np

from autotape import linalg, special
from autotape.core.convert import cast
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.ops.declare import refuse_options
from autotape.ops.linalg.spectra import hermitian_op
from autotape.ops.linalg.triangles import one_triangle
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.checks import checked
from autotape.ops.numpy.creation import eye, zeros
from autotape.ops.numpy.shapes import concatenate
from autotape.stats.base import DOUBLE, Frozen, real_operands

_LOG_TAU = math.log(math.tau)


class Dirichlet:
    """The Dirichlet distribution with concentrations `alpha`. A point off the simplex raises, as in SciPy."""

    name = "dirichlet"

    def __call__(self, alpha: TensorLike, seed: Any = None) -> Frozen:
        """The distribution with `alpha` filled in."""
        refuse_options("stats.dirichlet", seed=seed)
        return Frozen(self, {"alpha": alpha})

    def pdf(self, x: TensorLike, alpha: TensorLike) -> Tensor:
        """The density at `x`, whose first axis holds the components. The last one may be left out."""
        return ew.exp(self.logpdf(x, alpha))

    def logpdf(self, x: TensorLike, alpha: TensorLike) -> Tensor:
        """The logarithm of `pdf`."""
        (x, alpha), dtype = real_operands(self.name, x, alpha)
        if alpha.ndim != 1 or not x.ndim or len(alpha) - len(x) not in (0, 1):
            raise ArgumentError(
                "alpha must be a vector, and the first axis of x as long or one shorter, "
                f"but their shapes are {alpha.shape} and {x.shape}"
            )
        slack = max(1e-9, 8 * float(np.finfo(np.result_type(x.dtype, 0.0)).eps))
        if len(x) < len(alpha):
            x = concatenate([x, 1 - x.sum(0, keepdims=True)])
        x, alpha = cast(x, DOUBLE), cast(alpha, DOUBLE).reshape((-1,) + (1,) * (x.ndim - 1))
        alpha = checked(alpha, ~(alpha <= 0), "every alpha must be positive")
        x = checked(x, ~((x < 0) | (x > 1)), "every component of x must lie between 0 and 1")
        x = checked(
            x, ~((x == 0) & (alpha < 1)), "a component of x must be positive where its alpha is below 1"
        )
        x = checked(
            x, ~(abs(x.sum(0) - 1) > slack), "the components of x, along its first axis, must sum to 1"
        )
        scale = special.gammaln(alpha.sum()) - special.gammaln(alpha).sum()
        return cast((special.xlogy(alpha - 1, x).sum(0) + scale).squeeze(), dtype)


class MultivariateNormal:
    """The normal distribution of vectors. `cov` is a matrix, its diagonal, or a multiple of the identity.

    Limit: `cov` cannot be one of SciPy's `Covariance` objects. Derivatives at a singular `cov` hold for
    changes that keep its rank.
    """

    name = "multivariate_normal"

    def __call__(
        self, mean: TensorLike = None, cov: TensorLike = 1, allow_singular: bool = False, seed: Any = None
    ) -> Frozen:
        """The distribution with these parameters filled in."""
        refuse_options("stats.multivariate_normal", seed=seed)
        return Frozen(self, {"mean": mean, "cov": cov, "allow_singular": allow_singular})

    def pdf(
        self, x: TensorLike, mean: TensorLike = None, cov: TensorLike = 1, allow_singular: bool = False
    ) -> Tensor:
        """The density at `x`, whose last axis holds the components."""
        return ew.exp(self.logpdf(x, mean, cov, allow_singular))

    def logpdf(
        self, x: TensorLike, mean: TensorLike = None, cov: TensorLike = 1, allow_singular: bool = False
    ) -> Tensor:
        """The logarithm of `pdf`."""
        x, mean, cov = self._operands(x, mean, cov)
        size = len(mean)
        offsets = (x[:, None] if x.ndim == 1 and size == 1 else x) - mean
        if offsets.shape[-1] != size:
            raise ArgumentError(f"x has shape {x.shape}, but its last axis must hold {size} components")
        columns = offsets.reshape((-1, size)).T
        if allow_singular:
            spectrum = _Spectrum(cov)
            factor, log_volume = spectrum.factor, spectrum.log_volume
        else:
            factor = linalg.cholesky(cov)
            log_volume = _log_volume(factor)
        whitened = linalg.solve_triangular(factor, columns, lower=True, check_finite=False)
        result = -0.5 * ((whitened * whitened).sum(0) + log_volume)
        if allow_singular:
            result = ew.where(spectrum.outside_span(columns), -inf, result)
        return result.reshape([n for n in offsets.shape[:-1] if n != 1])

    def entropy(self, mean: TensorLike = None, cov: TensorLike = 1) -> Tensor:
        """The differential entropy, within the support if `cov` is singular."""
        spectrum = _Spectrum(self._operands(0, mean, cov)[2])
        return 0.5 * (spectrum.rank + spectrum.log_volume)

    def _operands(self, x: TensorLike, mean: TensorLike, cov: TensorLike) -> tuple[Tensor, Tensor, Tensor]:
        given = (x, 0 if mean is None else mean, 1 if cov is None else cov)
        tensors, dtype = real_operands(self.name, *given)
        x, center, cov = [cast(tensor, dtype) for tensor in tensors]
        if mean is None:
            center = zeros(len(cov) if cov.ndim > 1 else 1, dtype)
        size = center.size
        if size == 1 and cov.size == 1:
            center, cov = center.reshape(1), cov.reshape(1, 1)
        if center.ndim != 1 or cov.shape not in ((), (size,), (size, size)):
            raise ArgumentError(
                f"a mean of shape {center.shape} does not fit a cov of shape {cov.shape}. "
                "Pass a vector, and a number, a vector or a square matrix of its size."
            )
        return x, center, cov if cov.ndim == 2 else eye(size, dtype=dtype) * cov


def _log_volume(factor: Tensor) -> Tensor:
    """log det(2π cov), from the Cholesky factor."""
    return 2 * ew.log(factor.diagonal()).sum() + len(factor) * _LOG_TAU


class _Spectrum:
    """A covariance that may be singular, made definite by filling in its null space.

    Eigenvalues only decide the rank. No gradient passes through them, so they may repeat.
    """

    def __init__(self, cov: Tensor) -> None:
        size, cov = len(cov), hermitian_op(one_triangle(cov))  # SciPy reads the lower triangle
        # SciPy's cutoff, relative to the largest eigenvalue.
        cutoff = float(np.finfo(cov.dtype).eps) * (1e6 if cov.dtype == DOUBLE else 1e3)
        values, vectors = linalg.eigh(ew.stop_gradient(cov))
        largest = abs(values).max()
        self._tolerance = cutoff * largest
        values = checked(values, values >= -self._tolerance, "cov must be positive semidefinite")
        null = values <= self._tolerance
        self._null_basis = ew.where(null, vectors, 0)
        self.rank = (~null).sum(dtype=cov.dtype)
        inverse = linalg.pinv(cov, rcond=cutoff, hermitian=True)
        projector = ew.where(null.any(), eye(size, dtype=cov.dtype) - cov @ inverse, 0)
        filling = ew.where(largest > 0, largest, 1)
        self.factor = linalg.cholesky(cov + filling * (projector + projector.T) / 2)
        excess = (size - self.rank) * (ew.log(filling) + _LOG_TAU)
        self.log_volume = _log_volume(self.factor) - excess

    def outside_span(self, columns: Tensor) -> Tensor:
        """Which columns lie outside the span of the covariance."""
        stray = self._null_basis.T @ ew.stop_gradient(columns)
        return ew.sqrt((stray * stray).sum(0)) > 1e3 * self._tolerance


dirichlet, multivariate_normal = Dirichlet(), MultivariateNormal()
