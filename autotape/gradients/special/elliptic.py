"""Derivatives of the elliptic integrals. In the incomplete ones, `x` is phi and `y` is m."""

import math

from autotape.core.tensor import Tensor
from autotape.gradients.declare import gradient_of, short_rule
from autotape.gradients.special.shared import nan_where, wide
from autotape.ops.numpy import elementwise as ew
from autotape.ops.special.elliptic import FIRST_KIND, SECOND_KIND, complete_derivative, incomplete_derivative


def _integrand(phi: Tensor, m: Tensor, power: float, order: int) -> Tensor:
    """A derivative in m of (1 - m sin² phi) ** -power."""
    phi, m = wide(phi), wide(m)
    square = ew.square(ew.sin(phi))
    # The second form has all digits near m = 1, but its slope in phi cancels near m = 0.
    value = ew.where(m < 0.5, 1 - m * square, ew.square(ew.cos(phi)) + (1 - m) * square) ** -(power + order)
    return nan_where(m > 1, math.prod(power + k for k in range(order)) * square**order * value)


@gradient_of("special.complete_elliptic_derivative")
def complete_gradient(g: Tensor, rest: Tensor, power: float, order: int) -> Tensor:
    return -g * complete_derivative(rest, power=power, order=order + 1)


@gradient_of("special.incomplete_elliptic_derivative", wrt="phi")
def incomplete_gradient_phi(g: Tensor, phi: Tensor, m: Tensor, power: float, order: int) -> Tensor:
    return g * _integrand(phi, m, power, order)


@gradient_of("special.incomplete_elliptic_derivative", wrt="m")
def incomplete_gradient_m(g: Tensor, phi: Tensor, m: Tensor, power: float, order: int) -> Tensor:
    return g * incomplete_derivative(phi, m, power=power, order=order + 1)


def _register(name: str, power: float) -> None:
    short_rule(name, lambda g, x: g * complete_derivative(1 - wide(x), power=power, order=1))
    short_rule(f"{name}inc", lambda g, x, y: g * _integrand(x, y, power, 0), wrt="x")
    short_rule(f"{name}inc", lambda g, x, y: g * incomplete_derivative(x, y, power=power, order=1), wrt="y")


_register("special.ellipk", FIRST_KIND)
_register("special.ellipe", SECOND_KIND)
short_rule("special.ellipkm1", lambda g, x: -g * complete_derivative(x, power=FIRST_KIND, order=1))
