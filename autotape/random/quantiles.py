"""Draws as quantiles of uniform ones. With no rejection, they are smooth in their parameters."""

from autotape.core.convert import cast
from autotape.core.tensor import Tensor
from autotape.gradients import special as _gradients  # noqa: F401 (registers rules)
from autotape.ops.numpy.elementwise import log, where
from autotape.ops.special.counts import poisson_count
from autotape.ops.special.inverses import gammaincinv
from autotape.random.words import FLOAT64

__all__ = ["gamma", "log_gamma", "poisson_count"]


def gamma(shape: Tensor, u: Tensor) -> Tensor:
    """A gamma draw in double precision."""
    shape = cast(shape, FLOAT64)
    return where(shape == 0, 0, gammaincinv(where(shape == 0, 1, shape), u))


def log_gamma(shape: Tensor, u: Tensor, v: Tensor) -> Tensor:
    """The logarithm of a gamma draw, which stays finite where a tiny shape makes the draw underflow."""
    shape = cast(shape, FLOAT64)
    return log(gammaincinv(shape + 1, u)) + log(v) / shape  # Stuart's theorem
