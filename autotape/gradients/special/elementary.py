"""Derivatives of the elementary functions, the Box-Cox transforms and the convex losses."""

import math

from autotape.core.tensor import Tensor
from autotape.gradients.declare import gradient_of, short_rule
from autotape.gradients.special.shared import nan_where, steep_zero, wide
from autotape.ops.numpy import elementwise as ew
from autotape.ops.special.elementary import exprel, exprel_derivative


@gradient_of("special.exprel_derivative")
def exprel_derivative_gradient(g: Tensor, x: Tensor, order: int) -> Tensor:
    return g * exprel_derivative(x, order=order + 1)


short_rule("special.log1p", lambda g, x: g / (1 + x))
short_rule("special.expm1", lambda g, x: g * ew.exp(x))
short_rule("special.exp2", lambda g, out: g * (math.log(2) * out))
short_rule("special.exp10", lambda g, out: g * (math.log(10) * out))
short_rule("special.cbrt", lambda g, out: g / (3 * ew.square(out)))
short_rule("special.cosm1", lambda g, x: -g * ew.sin(x))
short_rule("special.exprel", lambda g, x: g * exprel_derivative(x, order=1))


def _boxcox_slope(base: Tensor, power: Tensor) -> Tensor:
    return nan_where(base < 0, base) ** (wide(power) - 1)


def _boxcox1p_slope(x: Tensor, power: Tensor) -> Tensor:
    near = abs(x) < 0.5  # there 1 + x is rounded
    by_logarithm = ew.exp((wide(power) - 1) * ew.log1p(ew.where(near, x, 0)))
    return ew.where(near, by_logarithm, _boxcox_slope(1 + x, power))


def _boxcox_slope_in_power(x: Tensor, power: Tensor, shift: int) -> Tensor:
    """The transform is log * exprel(power * log), a form with no singularity at a power of 0."""
    x, power = wide(x), wide(power)
    end = (x == -shift) & (power > 0)  # there it is -1 / power
    log = (ew.log1p if shift else ew.log)(ew.where(end, 1, x))
    at_end = ew.where(end, power, 1) ** -2 + steep_zero(end & (power <= 1), x + shift)
    return ew.where(end, at_end, log * log * exprel_derivative(power * log, order=1))


def _inverse_slope(y: Tensor, power: Tensor, in_power: bool) -> Tensor:
    y, power = wide(y), wide(power)
    exponent = ew.log1p(power * y)
    log = y / exprel(exponent)  # of the result, and `exponent` is power * log
    slope = ew.exp(log - exponent)
    return -slope * log * log * exprel_derivative(exponent, order=1) if in_power else slope


short_rule("special.boxcox", lambda g, x, y: g * _boxcox_slope(wide(x), y), wrt="x")
short_rule("special.boxcox", lambda g, x, y: g * _boxcox_slope_in_power(x, y, 0), wrt="y")
short_rule("special.boxcox1p", lambda g, x, y: g * _boxcox1p_slope(wide(x), y), wrt="x")
short_rule("special.boxcox1p", lambda g, x, y: g * _boxcox_slope_in_power(x, y, 1), wrt="y")
for _name in ("special.inv_boxcox", "special.inv_boxcox1p"):
    short_rule(_name, lambda g, x, y: g * _inverse_slope(x, y, False), wrt="x")
    short_rule(_name, lambda g, x, y: g * _inverse_slope(x, y, True), wrt="y")


@gradient_of("special.kl_div", wrt="x")
def kl_div_gradient_x(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return g * (ew.log(wide(x)) - ew.log(wide(y)))  # x / y could overflow


@gradient_of("special.kl_div", wrt="y")
def kl_div_gradient_y(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    origin = (x == 0) & (y == 0)  # where x is 0, the result is y
    slope = 1 - wide(x) / ew.where(origin, 1, y) + steep_zero(origin, wide(x))
    return g * nan_where((x < 0) | (y < 0), slope)


# In the losses, `x` is delta and `y` the residual. They are infinite for a negative delta.


@gradient_of("special.huber", wrt="x")
def huber_gradient_delta(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return g * nan_where(x < 0, ew.where(abs(y) <= x, 0, abs(y) - x))


@gradient_of("special.huber", wrt="y")
def huber_gradient(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return g * nan_where(x < 0, ew.where((abs(y) <= x) & (x != 0), y, x * ew.sign(y)))


@gradient_of("special.pseudo_huber", wrt="x")
def pseudo_huber_gradient_delta(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    length = ew.hypot(x, y)
    excess = y * (y / (length + x))  # length - x
    return g * nan_where(x < 0, excess * (excess / length))


@gradient_of("special.pseudo_huber", wrt="y")
def pseudo_huber_gradient(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    # x y / hypot(x, y), with the larger divided out, so that its own slope is no difference.
    far = abs(y) > x
    smaller, larger = ew.where(far, x * ew.sign(y), y), ew.where(far, y, x)
    return g * nan_where(x < 0, smaller / ew.sqrt(1 + ew.square(smaller / larger)))
