"""Derivatives of the inverse incomplete gamma and beta functions, by the inverse function theorem.

Each divides by a density, which overflows at a tiny x if the shape is small. x times the density does not.
"""

from autotape.core.tensor import Tensor
from autotape.gradients.declare import gradient_of
from autotape.gradients.special.incomplete import betainc_slope, gammainc_slope
from autotape.gradients.special.shared import in_full, steep_zero, wide
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.ufuncs import Binary
from autotape.ops.special.incomplete import (
    beta_density,
    betainc_derivative,
    gamma_density,
    gammainc_derivative,
)
from autotape.ops.special.inverses import betainccinv, betaincinv, gammainccinv, gammaincinv
from autotape.ops.special.signatures import Ternary


def _over_gamma_density(y: Tensor | int, a: Tensor, x: Tensor) -> Tensor:
    """For a positive x."""
    return x * (y / (a * gamma_density(a + 1, x)))


def _over_beta_density(y: Tensor | int, a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    """For a positive x."""
    return x * (y / (a / (a + b) * beta_density(a + 1, b, x)))


def _at_zero(x: Tensor, a: Tensor, p: Tensor) -> Tensor:
    """The slope in a shape where x is 0, by underflow or because p is at an end."""
    return steep_zero((x == 0) & (a >= 1) & (p * (1 - p) == 0), p * (1 - p))


def _register_gamma(function: Binary, sign: int) -> None:
    @gradient_of(function.op.name, wrt="x")
    def in_shape(g: Tensor, x: Tensor, y: Tensor, out: Tensor) -> Tensor:
        a, root = wide(x), in_full(function, out, x, y)
        inside = ew.where(root == 0, 1, root)
        slope = -_over_gamma_density(gammainc_derivative(a, inside, order=1), a, inside)
        return g * ew.where(root == 0, _at_zero(root, a, y), slope)

    @gradient_of(function.op.name, wrt="y")
    def in_probability(g: Tensor, x: Tensor, y: Tensor, out: Tensor) -> Tensor:
        a, root = wide(x), in_full(function, out, x, y)
        zero = root == 0
        at_zero = 1 / gammainc_slope(ew.where(zero, a, 1), ew.where(zero, root, 1))
        return sign * g * ew.where(zero, at_zero, _over_gamma_density(1, a, ew.where(zero, 1, root)))


def _register_beta(name: str, function: Ternary, complement: Ternary, sign: int) -> None:
    def from_nearer_end(
        a: Tensor, b: Tensor, p: Tensor, out: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Whether that end is 1, the shapes as seen from it, and the distance with all its digits."""
        high, root = out > 0.5, in_full(function, out, a, b, p)
        a, b = wide(a), wide(b)
        distance = ew.where(high, complement(b, a, ew.where(high, wide(p), 0.5)), root)
        return high, ew.where(high, b, a), ew.where(high, a, b), distance

    def in_shape(a: Tensor, b: Tensor, p: Tensor, out: Tensor, orders: tuple[int, int]) -> Tensor:
        high, near, far, x = from_nearer_end(a, b, p, out)
        inside = ew.where(x == 0, 0.25, x)
        direct = betainc_derivative(near, far, ew.where(high, 0, inside), orders=orders)
        mirrored = betainc_derivative(near, far, ew.where(high, inside, 0), orders=orders[::-1])
        slope = _over_beta_density(ew.where(high, mirrored, -direct), near, far, inside)
        return ew.where(x == 0, _at_zero(x, near, p), slope)

    def in_probability(a: Tensor, b: Tensor, p: Tensor, out: Tensor) -> Tensor:
        _, near, far, x = from_nearer_end(a, b, p, out)
        zero = x == 0
        at_zero = 1 / betainc_slope(ew.where(zero, near, 1), ew.where(zero, far, 1), ew.where(zero, x, 0.5))
        return sign * ew.where(zero, at_zero, _over_beta_density(1, near, far, ew.where(zero, 0.25, x)))

    gradient_of(name, wrt="a")(lambda g, a, b, p, out: g * in_shape(a, b, p, out, (1, 0)))
    gradient_of(name, wrt="b")(lambda g, a, b, p, out: g * in_shape(a, b, p, out, (0, 1)))
    gradient_of(name, wrt="p")(lambda g, a, b, p, out: g * in_probability(a, b, p, out))


_register_gamma(gammaincinv, 1)
_register_gamma(gammainccinv, -1)
_register_beta("special.betaincinv", betaincinv, betainccinv, 1)
_register_beta("special.betainccinv", betainccinv, betaincinv, -1)
