"""Derivatives of arithmetic and the elementary functions.

The sweep undoes broadcasting and casts, conjugates, and applies the zero rule. Each formula is chosen
to keep its digits, and not to overflow, wherever the derivative is representable.
"""

import math

import numpy as np

from autotape.core.tensor import Tensor
from autotape.gradients.declare import gradient_of
from autotape.ops.nn.activations import sigmoid, tanh_slope
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.logic import isfinite, isnan
from autotape.ops.numpy.powers import exponent_slope, log_of_base


@gradient_of("add")
def add_gradient(g: Tensor) -> tuple[Tensor, Tensor]:
    return g, g


@gradient_of("subtract", wrt="x")
@gradient_of("remainder", wrt="x")
@gradient_of("positive", wrt="x")
@gradient_of("copy", wrt="x")
@gradient_of("astype", wrt="x")
@gradient_of("real", wrt="x")
def unchanged(g: Tensor) -> Tensor:
    return g


@gradient_of("subtract", wrt="y")
@gradient_of("negative", wrt="x")
def negated(g: Tensor) -> Tensor:
    return -g


@gradient_of("conjugate")
def conjugate_gradient(g: Tensor) -> Tensor:
    return g.conj()


@gradient_of("imag")
def imag_gradient(g: Tensor) -> Tensor:
    return g * 1j


@gradient_of("multiply", wrt="x")
def multiply_gradient_x(g: Tensor, y: Tensor) -> Tensor:
    return g * y


@gradient_of("multiply", wrt="y")
def multiply_gradient_y(g: Tensor, x: Tensor) -> Tensor:
    return g * x


@gradient_of("divide", wrt="x")
def divide_gradient_x(g: Tensor, y: Tensor) -> Tensor:
    return g / y


@gradient_of("divide", wrt="y")
def divide_gradient_y(g: Tensor, y: Tensor, out: Tensor) -> Tensor:
    return -g * (out / y)


@gradient_of("remainder", wrt="y")
def remainder_gradient_y(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return -g * (x // y)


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


@gradient_of("power.exponent_slope", wrt="y")
def exponent_slope_gradient_y(g: Tensor, x: Tensor, y: Tensor, out: Tensor) -> Tensor:
    return g * (out * log_of_base(x, y))


def _share(g: Tensor, wins: Tensor, ties: Tensor) -> Tensor:
    return ew.where(wins, g, ew.where(ties, g * 0.5, 0))


@gradient_of("maximum", wrt="x")
def maximum_gradient_x(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return _share(g, (x > y) | isnan(x), x == y)


@gradient_of("maximum", wrt="y")
def maximum_gradient_y(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return maximum_gradient_x(g, y, x)


@gradient_of("minimum", wrt="x")
def minimum_gradient_x(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return _share(g, (x < y) | isnan(x), x == y)


@gradient_of("minimum", wrt="y")
def minimum_gradient_y(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return minimum_gradient_x(g, y, x)


@gradient_of("where", wrt="x")
def where_gradient_x(g: Tensor, condition: Tensor) -> Tensor:
    return ew.where(condition, g, 0)


@gradient_of("where", wrt="y")
def where_gradient_y(g: Tensor, condition: Tensor) -> Tensor:
    return ew.where(condition, 0, g)


@gradient_of("zero_rule")
def zero_rule_gradient(g: Tensor, x: Tensor, upstream: Tensor) -> tuple[Tensor, None]:
    return ew.where((upstream == 0) & isnan(x), 0, g), None


@gradient_of("absolute")
def absolute_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * ew.sign(x)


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
    leads = abs(x) > abs(y)
    larger = ew.where(leads, x, y)
    larger = ew.where(larger == 0, math.inf, larger)
    return leads, larger, ew.where(leads, y, x) / larger


@gradient_of("hypot", wrt="x")
def hypot_gradient_x(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    leads, larger, ratio = _ratio(x.astype(g.dtype, copy=False), y.astype(g.dtype, copy=False))
    return g * (ew.sign(larger) * ew.where(leads, 1, ratio) / ew.sqrt(1 + ew.square(ratio)))


@gradient_of("hypot", wrt="y")
def hypot_gradient_y(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return hypot_gradient_x(g, y, x)


@gradient_of("arctan2", wrt="x")
def arctan2_gradient_x(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    leads, larger, ratio = _ratio(x.astype(g.dtype, copy=False), y.astype(g.dtype, copy=False))
    return g * (ew.where(leads, ratio, 1) / (1 + ew.square(ratio)) / larger)


@gradient_of("arctan2", wrt="y")
def arctan2_gradient_y(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return -arctan2_gradient_x(g, y, x)


@gradient_of("logaddexp", wrt="x")
def logaddexp_gradient_x(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    both_infinite = (x == y) & (abs(x) == math.inf)
    return g * sigmoid(ew.where(both_infinite, 0, x - y))


@gradient_of("logaddexp", wrt="y")
def logaddexp_gradient_y(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return logaddexp_gradient_x(g, y, x)


@gradient_of("square")
def square_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * (2 * x)


@gradient_of("reciprocal")
def reciprocal_gradient(g: Tensor, out: Tensor) -> Tensor:
    return -g * out * out


@gradient_of("sqrt")
def sqrt_gradient(g: Tensor, out: Tensor) -> Tensor:
    return g / (2 * out)


@gradient_of("norm.root")
def norm_root_gradient(g: Tensor, out: Tensor) -> Tensor:
    return g / (2 * ew.where(out == 0, math.inf, out))


@gradient_of("cbrt")
def cbrt_gradient(g: Tensor, out: Tensor) -> Tensor:
    return g / (3 * ew.square(out))


@gradient_of("exp")
def exp_gradient(g: Tensor, out: Tensor) -> Tensor:
    return g * out


@gradient_of("exp2")
def exp2_gradient(g: Tensor, out: Tensor) -> Tensor:
    return g * (out * math.log(2))


@gradient_of("expm1")
def expm1_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * ew.exp(x)


@gradient_of("log")
def log_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g / x


@gradient_of("log2")
def log2_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * (1 / math.log(2)) / x


@gradient_of("log10")
def log10_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * (1 / math.log(10)) / x


@gradient_of("log1p")
def log1p_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g / (1 + x)


@gradient_of("sin")
def sin_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * ew.cos(x)


@gradient_of("cos")
def cos_gradient(g: Tensor, x: Tensor) -> Tensor:
    return -g * ew.sin(x)


@gradient_of("tan")
def tan_gradient(g: Tensor, out: Tensor) -> Tensor:
    return g * (1 + ew.square(out))


def _one_minus_square(x: Tensor) -> Tensor:
    # Near 1 the product keeps the value's digits; near 0 the square keeps those of its slope.
    return ew.where(abs(x) < 0.5, 1 - ew.square(x), (1 - x) * (1 + x))


@gradient_of("arcsin")
def arcsin_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g / ew.sqrt(_one_minus_square(x))


@gradient_of("arccos")
def arccos_gradient(g: Tensor, x: Tensor) -> Tensor:
    return -arcsin_gradient(g, x)


@gradient_of("arctan")
def arctan_gradient(g: Tensor, x: Tensor) -> Tensor:
    # Far out, in terms of 1 / x: the second derivative would pass through x ** -4, and underflow.
    far = abs(x) > 2
    square = ew.square(ew.where(far, 1 / ew.where(far, x, 1), x))
    return g * (ew.where(far, square, 1) / (1 + square))


@gradient_of("sinh")
def sinh_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * ew.cosh(x)


@gradient_of("cosh")
def cosh_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * ew.sinh(x)


@gradient_of("tanh")
def tanh_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * tanh_slope(x)


@gradient_of("arcsinh")
def arcsinh_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g / (ew.sqrt(1 + ew.square(x)) if x.dtype.kind == "c" else ew.hypot(x, 1))


@gradient_of("arccosh")
def arccosh_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g / ew.sqrt(x - 1) / ew.sqrt(x + 1)


@gradient_of("arctanh")
def arctanh_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g / _one_minus_square(x)
