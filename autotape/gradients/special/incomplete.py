"""Derivatives of the incomplete gamma and beta functions, formed in double precision."""

import math
from collections.abc import Callable
from typing import Any

from autotape.core.tensor import Tensor
from autotape.gradients.declare import gradient_of, short_rule
from autotape.gradients.special.shared import wide
from autotape.ops.numpy import elementwise as ew
from autotape.ops.special.gamma import polygamma, psi_increment, rgamma
from autotape.ops.special.incomplete import (
    beta_density,
    betainc_derivative,
    gamma_density,
    gammainc_derivative,
)
from autotape.ops.special.taylor import Orders

# Below this, a density is written as a power of x, whose derivatives hold at 0 and outlast its underflow.
_EDGE = 1e-20
LogDerivative = Callable[[int, int], Tensor]


def gammainc_slope(a: Tensor, x: Tensor) -> Tensor:
    a, x = wide(a), wide(x)
    edge = x < _EDGE
    near = ew.where(edge, x, 1)
    return ew.where(edge, near ** (a - 1) * ew.exp(-near) * rgamma(a), gamma_density(a, ew.where(edge, 1, x)))


def betainc_slope(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    a, b, x = wide(a), wide(b), wide(x)
    edge = (x < _EDGE) | (x == 1)
    near = ew.where(edge, x, 0.5)
    # 1 / beta(a, b), from the density in its bulk, since betaln loses digits for a large shape.
    bulk = ew.minimum(ew.stop_gradient_op((a + 1) / (a + b + 2)), 1 - 1e-15)
    log_scale = ew.log(beta_density(a, b, bulk)) - (a - 1) * ew.log(bulk) - (b - 1) * ew.log1p(-bulk)
    scale = ew.exp(ew.minimum(log_scale, 700))  # beyond that, the power is zero
    power = near ** (a - 1) * (1 - near) ** (b - 1) * scale
    return ew.where(edge, power, beta_density(a, b, ew.where(edge, 0.5, x)))


def _gamma_logs(a: Tensor, x: Tensor) -> LogDerivative:
    return lambda i, _: (ew.log(wide(x)) if i == 1 else 0) - polygamma(i - 1, wide(a))


def _beta_logs(a: Tensor, b: Tensor, x: Tensor) -> LogDerivative:
    def derivative(i: int, j: int) -> Tensor:
        if i and j:
            return polygamma(i + j - 1, wide(a) + b)
        increment = psi_increment(*map(wide, (a, b) if i else (b, a)), order=i + j - 1)
        return increment if i + j > 1 else increment + (ew.log(wide(x)) if i else ew.log1p(-wide(x)))

    return derivative


def _relative_derivative(logs: LogDerivative, m: int, n: int) -> Any:
    """A derivative of a function, over the function, from those of its logarithm. By Leibniz's rule."""
    if not m:
        return _relative_derivative(lambda j, i: logs(i, j), n, 0) if n else 1
    return sum(
        math.comb(m - 1, i) * math.comb(n, j) * logs(i + 1, j) * _relative_derivative(logs, m - 1 - i, n - j)
        for i in range(m)
        for j in range(n + 1)
    )


def _times(density: Tensor, factor: Tensor) -> Tensor:
    """A density falls to zero faster than the derivatives of its logarithm grow."""
    return density * ew.where(density == 0, 0, factor)


@gradient_of("special.gammainc_derivative", wrt="a")
def gammainc_derivative_gradient_a(g: Tensor, a: Tensor, x: Tensor, order: int) -> Tensor:
    return g * gammainc_derivative(a, x, order=order + 1)


@gradient_of("special.gammainc_derivative", wrt="x")
def gammainc_derivative_gradient_x(g: Tensor, a: Tensor, x: Tensor, order: int) -> Tensor:
    return g * _times(gammainc_slope(a, x), _relative_derivative(_gamma_logs(a, x), order, 0))


@gradient_of("special.beta_density", wrt="a")
def beta_density_gradient_a(g: Tensor, a: Tensor, b: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return g * _times(out, _beta_logs(a, b, x)(1, 0))


@gradient_of("special.beta_density", wrt="b")
def beta_density_gradient_b(g: Tensor, a: Tensor, b: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return g * _times(out, _beta_logs(a, b, x)(0, 1))


@gradient_of("special.beta_density", wrt="x")
def beta_density_gradient_x(g: Tensor, a: Tensor, b: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return g * _times(out, (a - 1) / x - (b - 1) / (1 - x))


@gradient_of("special.betainc_derivative", wrt="a")
def betainc_derivative_gradient_a(g: Tensor, a: Tensor, b: Tensor, x: Tensor, orders: Orders) -> Tensor:
    return g * betainc_derivative(a, b, x, orders=(orders[0] + 1, orders[1]))


@gradient_of("special.betainc_derivative", wrt="b")
def betainc_derivative_gradient_b(g: Tensor, a: Tensor, b: Tensor, x: Tensor, orders: Orders) -> Tensor:
    return g * betainc_derivative(a, b, x, orders=(orders[0], orders[1] + 1))


@gradient_of("special.betainc_derivative", wrt="x")
def betainc_derivative_gradient_x(g: Tensor, a: Tensor, b: Tensor, x: Tensor, orders: Orders) -> Tensor:
    return g * _times(betainc_slope(a, b, x), _relative_derivative(_beta_logs(a, b, x), *orders))


def _register_beta(name: str, sign: int) -> None:
    short_rule(name, lambda g, a, b, x: sign * g * betainc_derivative(a, b, x, orders=(1, 0)), wrt="a")
    short_rule(name, lambda g, a, b, x: sign * g * betainc_derivative(a, b, x, orders=(0, 1)), wrt="b")
    short_rule(name, lambda g, a, b, x: sign * g * betainc_slope(a, b, x), wrt="x")


_register_beta("special.betainc", 1)
_register_beta("special.betaincc", -1)
# In the next four, `x` is the shape and `y` the argument.
short_rule("special.gammainc", lambda g, x, y: g * gammainc_derivative(x, y, order=1), wrt="x")
short_rule("special.gammainc", lambda g, x, y: g * gammainc_slope(x, y), wrt="y")
short_rule("special.gammaincc", lambda g, x, y: -g * gammainc_derivative(x, y, order=1), wrt="x")
short_rule("special.gammaincc", lambda g, x, y: -g * gammainc_slope(x, y), wrt="y")
short_rule("special.gamma_density", lambda g, a, x, out: g * _times(out, _gamma_logs(a, x)(1, 0)), wrt="a")
short_rule("special.gamma_density", lambda g, a, x, out: g * _times(out, (a - 1 - x) / x), wrt="x")
