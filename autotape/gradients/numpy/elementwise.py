"""Derivatives of arithmetic and the elementary functions.

The sweep undoes broadcasting and casts, conjugates, and applies the zero rule. Each formula is chosen
to keep its digits, and not to overflow, wherever the derivative is representable.
"""

import math

import numpy as np

from autotape.core.tensor import Tensor
from autotape.gradients.declare import gradient_of, short_rule, tangent_of
from autotape.graph.guesses import guess
from autotape.ops.nn.activations import sigmoid, tanh_slope
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.logic import isfinite, isnan
from autotape.ops.numpy.powers import exponent_slope, log_of_base


@gradient_of("add")
def add_gradient(g: Tensor) -> tuple[Tensor, Tensor]:
    return g, g


def _is_huge(y: Tensor) -> Tensor:
    """Where `y - 1` is odd, but rounds to an even number."""
    edge = 2 / np.finfo(y.dtype).eps
    return (y.real > edge) | (y.real <= -edge)


def _lowered_power(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """`x ** (y - 1)` as a numerator and a divisor, since it may overflow before a small `y` scales it."""
    small = (abs(y) < 0.5) & (x != 0) & isfinite(x)  # y - 1 would round away its digits
    flat = (y == 0) & (x == 0)  # x ** 0 is constant, also at 0
    lowered = ew.power(x, ew.where(flat, 1, ew.where(small, y, y - 1)))
    return ew.where(_is_huge(y) & (x.real < 0), -lowered, lowered), ew.where(small, x, 1)


@gradient_of("power", wrt="x")
def power_gradient_x(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    y = y.astype(g.dtype, copy=False)
    if not y.ndim and type((unusual := (abs(y) < 0.5) | _is_huge(y))._data) is np.ndarray and not unusual:
        return g * (y * ew.power(x, y - 1))  # the usual constant exponents
    lowered, divisor = _lowered_power(x, y)
    return g * (y * lowered / divisor)


@gradient_of("power", wrt="y")
def power_gradient_y(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return g * exponent_slope(x.astype(g.dtype, copy=False), y.astype(g.dtype, copy=False))


@gradient_of("power.exponent_slope", wrt="x")
def exponent_slope_gradient_x(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    (lowered, divisor), factor = _lowered_power(x, y), 1 + y * ew.log(x)
    # The power vanishes faster than the logarithm grows.
    return g * (ew.where((lowered == 0) & ~isfinite(factor), 0, factor) * lowered / divisor)


def _share(g: Tensor, wins: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """What `x` gets from a maximum or a minimum: all of `g` if it wins or is NaN, and half at a tie."""
    return ew.where(wins | isnan(x), g, ew.where(x == y, g * 0.5, 0))


@gradient_of("zero_rule")
def zero_rule_gradient(g: Tensor, x: Tensor, upstream: Tensor) -> tuple[Tensor, None]:
    return ew.where((upstream == 0) & isnan(x), 0, g), None


@tangent_of("zero_rule")
def zero_rule_tangent(
    tangents: tuple[Tensor | None, Tensor | None], x: Tensor, upstream: Tensor
) -> Tensor | None:
    """Where the rule steps in, the tangent of `x` is zero already, or is not finite."""
    if tangents[0] is None:
        return None
    return guess(tangents[0], zero_rule_gradient(tangents[0], x, upstream)[0])


@gradient_of("sign")
def sign_gradient(g: Tensor, x: Tensor, out: Tensor) -> Tensor | None:
    if x.dtype.kind != "c":
        return None
    return ew.where(x == 0, 0, 1j * out * (g * out.conj()).imag / abs(x))


@gradient_of("copysign")
def copysign_gradient(g: Tensor, x: Tensor, out: Tensor) -> tuple[Tensor, None]:
    return g * (ew.sign(x) * ew.sign(out)), None


def _ratio(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Where `x` is the larger in size, the larger, and the smaller over the larger (0 at the origin).

    Slopes written in these do not overflow, and their own slopes do not cancel near an axis.
    """
    x_is_larger = abs(x) > abs(y)
    larger = ew.where(x_is_larger, x, y)
    larger = ew.where(larger == 0, math.inf, larger)
    return x_is_larger, larger, ew.where(x_is_larger, y, x) / larger


@gradient_of("hypot", wrt="x")
def hypot_gradient_x(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    x_is_larger, larger, ratio = _ratio(x.astype(g.dtype, copy=False), y.astype(g.dtype, copy=False))
    return g * (ew.sign(larger) * ew.where(x_is_larger, 1, ratio) / ew.sqrt(1 + ew.square(ratio)))


@gradient_of("arctan2", wrt="x")
def arctan2_gradient_x(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    x_is_larger, larger, ratio = _ratio(x.astype(g.dtype, copy=False), y.astype(g.dtype, copy=False))
    return g * (ew.where(x_is_larger, ratio, 1) / (1 + ew.square(ratio)) / larger)


@gradient_of("logaddexp", wrt="x")
def logaddexp_gradient_x(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    both_infinite = (x == y) & (abs(x) == math.inf)
    return g * sigmoid(ew.where(both_infinite, 0, x - y))


def _one_minus_square(x: Tensor) -> Tensor:
    # Near 1 the product keeps the value's digits; near 0 the square keeps those of its slope.
    return ew.where(abs(x) < 0.5, 1 - ew.square(x), (1 - x) * (1 + x))


@gradient_of("arctan")
def arctan_gradient(g: Tensor, x: Tensor) -> Tensor:
    # Far out, in terms of 1 / x: the second derivative would pass through x ** -4, and underflow.
    far = abs(x) > 2
    square = ew.square(ew.where(far, 1 / ew.where(far, x, 1), x))
    return g * (ew.where(far, square, 1) / (1 + square))


for _name in ("subtract", "remainder", "positive", "copy", "astype", "real"):
    short_rule(_name, lambda g: g, wrt="x")
short_rule("subtract", lambda g: -g, wrt="y")
short_rule("negative", lambda g: -g, wrt="x")
short_rule("conjugate", lambda g: g.conj())
short_rule("imag", lambda g: g * 1j)
short_rule("multiply", lambda g, y: g * y, wrt="x")
short_rule("multiply", lambda g, x: g * x, wrt="y")
short_rule("divide", lambda g, y: g / y, wrt="x")
short_rule("divide", lambda g, y, out: -g * (out / y), wrt="y")
short_rule("remainder", lambda g, x, y: -g * (x // y), wrt="y")
short_rule("power.exponent_slope", lambda g, x, y, out: g * (out * log_of_base(x, y)), wrt="y")
short_rule("where", lambda g, condition: ew.where(condition, g, 0), wrt="x")
short_rule("where", lambda g, condition: ew.where(condition, 0, g), wrt="y")
short_rule("maximum", lambda g, x, y: _share(g, x > y, x, y), wrt="x")
short_rule("maximum", lambda g, x, y: _share(g, y > x, y, x), wrt="y")
short_rule("minimum", lambda g, x, y: _share(g, x < y, x, y), wrt="x")
short_rule("minimum", lambda g, x, y: _share(g, y < x, y, x), wrt="y")

# These mirror the rule for `x`.
short_rule("hypot", lambda g, x, y: hypot_gradient_x(g, y, x), wrt="y")
short_rule("arctan2", lambda g, x, y: -arctan2_gradient_x(g, y, x), wrt="y")
short_rule("logaddexp", lambda g, x, y: logaddexp_gradient_x(g, y, x), wrt="y")

short_rule("absolute", lambda g, x: g * ew.sign(x))
short_rule("square", lambda g, x: g * (2 * x))
short_rule("reciprocal", lambda g, out: -g * out * out)
short_rule("sqrt", lambda g, out: g / (2 * out))
short_rule("norm.root", lambda g, out: g / (2 * ew.where(out == 0, math.inf, out)))
short_rule("cbrt", lambda g, out: g / (3 * ew.square(out)))
short_rule("exp", lambda g, out: g * out)
short_rule("exp2", lambda g, out: g * (out * math.log(2)))
short_rule("expm1", lambda g, x: g * ew.exp(x))
short_rule("log", lambda g, x: g / x)
short_rule("log2", lambda g, x: g * (1 / math.log(2)) / x)
short_rule("log10", lambda g, x: g * (1 / math.log(10)) / x)
short_rule("log1p", lambda g, x: g / (1 + x))
short_rule("sin", lambda g, x: g * ew.cos(x))
short_rule("cos", lambda g, x: -g * ew.sin(x))
short_rule("tan", lambda g, out: g * (1 + ew.square(out)))
short_rule("arcsin", lambda g, x: g / ew.sqrt(_one_minus_square(x)))
short_rule("arccos", lambda g, x: -(g / ew.sqrt(_one_minus_square(x))))
short_rule("sinh", lambda g, x: g * ew.cosh(x))
short_rule("cosh", lambda g, x: g * ew.sinh(x))
short_rule("tanh", lambda g, x: g * tanh_slope(x))
short_rule("arcsinh", lambda g, x: g / (ew.sqrt(1 + ew.square(x)) if x.dtype.kind == "c" else ew.hypot(x, 1)))
short_rule("arccosh", lambda g, x: g / ew.sqrt(x - 1) / ew.sqrt(x + 1))
short_rule("arctanh", lambda g, x: g / _one_minus_square(x))
