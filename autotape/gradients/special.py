"""Derivatives of the special functions, other than the incomplete gamma and beta functions.

A slope that would lose digits in single precision is formed in double. The sweep casts it back.
"""

import math
from collections.abc import Callable
from typing import NoReturn

import numpy as np

from autotape.core.convert import cast
from autotape.core.registry import register_gradient
from autotape.core.tensor import Tensor
from autotape.errors import GradientError
from autotape.ops import elementwise as ew
from autotape.ops.activations import sigmoid
from autotape.ops.special_bessel import i0, i1, iv, ive, ive_derivative, j0, j1, jv, y0, y1, yn, yv
from autotape.ops.special_gamma import digamma, gamma, polygamma, psi_increment, rgamma
from autotape.ops.special_normal import erfcinv, erfinv, ndtri, normal_excess, normal_hazard

_ROOT_PI, _ROOT_2 = math.sqrt(math.pi), math.sqrt(2)


def wide(x: Tensor) -> Tensor:
    return cast(x, np.promote_types(x.dtype, float))


def _refuse_order(function: str) -> Callable[[Tensor], NoReturn]:
    def rule(g: Tensor) -> NoReturn:
        raise GradientError(
            f"{function} cannot be differentiated with respect to its order. "
            "Pass the order as a constant, or through at.stop_gradient."
        )

    return rule


for _name in ("jv", "yv", "yn", "iv", "ive"):
    register_gradient(f"special.{_name}", wrt="x")(_refuse_order(f"special.{_name}"))
register_gradient("special.ive_derivative", wrt="v")(_refuse_order("special.ive"))
register_gradient("special.psi_derivative", wrt="n")(_refuse_order("special.polygamma"))


@register_gradient("special.gammaln")
def gammaln_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * digamma(x)


@register_gradient("special.digamma")
def digamma_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * polygamma(1, x)


@register_gradient("special.psi_derivative", wrt="x")
def polygamma_gradient(g: Tensor, n: Tensor, x: Tensor) -> Tensor:
    return g * polygamma(wide(n) + 1, x)


@register_gradient("special.gamma")
def gamma_gradient(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return g * (out * digamma(x))


@register_gradient("special.rgamma")
def rgamma_gradient(g: Tensor, x: Tensor) -> Tensor:
    # Left of 1/2, the reflection formula has no poles to cancel.
    x = wide(x)
    left = x.real < 0.5
    z, direct = ew.where(left, x, 0), ew.where(left, 1, x)
    whole = ew.rint(z.real)
    angle = math.pi * (z - whole)
    wave = ew.cos(angle) - ew.sin(angle) / math.pi * digamma(1 - z)
    reflected = (1 - 2 * (whole % 2)) * gamma(1 - z) * wave
    return g * ew.where(left, reflected, -rgamma(direct) * digamma(direct))


@register_gradient("special.psi_increment", wrt="x")
def psi_increment_gradient_x(g: Tensor, x: Tensor, h: Tensor, order: int) -> Tensor:
    return g * psi_increment(x, h, order=order + 1)


@register_gradient("special.psi_increment", wrt="h")
def psi_increment_gradient_h(g: Tensor, x: Tensor, h: Tensor, order: int) -> Tensor:
    return g * polygamma(order + 1, wide(x) + h)


@register_gradient("special.betaln", wrt="x")
def betaln_gradient_x(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return -g * psi_increment(wide(x), y, order=0)


@register_gradient("special.betaln", wrt="y")
def betaln_gradient_y(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return betaln_gradient_x(g, y, x)


@register_gradient("special.beta", wrt="x")
def beta_gradient_x(g: Tensor, x: Tensor, y: Tensor, out: Tensor) -> Tensor:
    return -g * (out * psi_increment(wide(x), y, order=0))


@register_gradient("special.beta", wrt="y")
def beta_gradient_y(g: Tensor, x: Tensor, y: Tensor, out: Tensor) -> Tensor:
    return beta_gradient_x(g, y, x, out)


@register_gradient("special.erf")
def erf_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * (2 / _ROOT_PI * ew.exp(-ew.square(x)))


@register_gradient("special.erfc")
def erfc_gradient(g: Tensor, x: Tensor) -> Tensor:
    return -erf_gradient(g, x)


@register_gradient("special.erfcx")
def erfcx_gradient(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return g * (out * (-_ROOT_2 * normal_excess(_ROOT_2 * wide(x), order=1)))


def _in_double(function: Callable[[Tensor], Tensor], x: Tensor, out: Tensor) -> Tensor:
    return out if out.dtype == np.float64 else function(wide(x))


@register_gradient("special.erfinv")
def erfinv_gradient(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return g * (_ROOT_PI / 2 * ew.exp(ew.square(_in_double(erfinv, x, out))))


@register_gradient("special.erfcinv")
def erfcinv_gradient(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return g * (-_ROOT_PI / 2 * ew.exp(ew.square(_in_double(erfcinv, x, out))))


@register_gradient("special.ndtri")
def ndtri_gradient(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return g * (_ROOT_2 * _ROOT_PI * ew.exp(0.5 * ew.square(_in_double(ndtri, x, out))))


@register_gradient("special.log_ndtr")
def log_ndtr_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * normal_hazard(-x)


@register_gradient("special.normal_hazard")
def normal_hazard_gradient(g: Tensor, t: Tensor, out: Tensor) -> Tensor:
    return g * ew.where(out == 0, 0, ew.where(t == math.inf, 1, out * normal_excess(t, order=1)))


@register_gradient("special.normal_excess")
def normal_excess_gradient(g: Tensor, t: Tensor, out: Tensor, order: int) -> Tensor:
    return g * (out * (out - normal_excess(t, order=order + 1)))


def _ratio(x: Tensor, y: Tensor) -> Tensor:
    """The slope of x * log(y) in y. The product is constant where x is 0, even at y = 0."""
    return x / ew.where((x == 0) & (y == 0), 1, y)


@register_gradient("special.xlogy", wrt="x")
def xlogy_gradient_x(g: Tensor, y: Tensor) -> Tensor:
    return g * ew.log(cast(y, g.dtype))


@register_gradient("special.xlogy", wrt="y")
def xlogy_gradient_y(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return g * _ratio(x, y)


@register_gradient("special.xlog1py", wrt="x")
def xlog1py_gradient_x(g: Tensor, y: Tensor) -> Tensor:
    return g * ew.log1p(cast(y, g.dtype))


@register_gradient("special.xlog1py", wrt="y")
def xlog1py_gradient_y(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return g * _ratio(x, 1 + y)


@register_gradient("special.log_expit")
def log_expit_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * sigmoid(-x)


@register_gradient("special.logit")
def logit_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g / (x * (1 - x))


@register_gradient("special.entr")
def entr_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * (-1 - ew.log(x))


@register_gradient("special.rel_entr", wrt="x")
def rel_entr_gradient_x(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return g * (ew.log(wide(x)) - ew.log(wide(y)) + 1)  # x / y could overflow


@register_gradient("special.rel_entr", wrt="y")
def rel_entr_gradient_y(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return -g * _ratio(x, y)


@register_gradient("special.j0")
def j0_gradient(g: Tensor, x: Tensor) -> Tensor:
    return -g * j1(x)


@register_gradient("special.j1")
def j1_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * (0.5 * (j0(wide(x)) - jv(2, wide(x))))


@register_gradient("special.y0")
def y0_gradient(g: Tensor, x: Tensor) -> Tensor:
    return -g * y1(x)


@register_gradient("special.y1")
def y1_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * ew.where(x == 0, math.inf, y0(wide(x)) - y1(wide(x)) / x)


@register_gradient("special.i0")
def i0_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * i1(x)


@register_gradient("special.i1")
def i1_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * (0.5 * i0(wide(x)) + 0.5 * iv(2, wide(x)))


@register_gradient("special.i0e")
def i0e_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * ive_derivative(np.int8(0), x, order=1)


@register_gradient("special.i1e")
def i1e_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * ive_derivative(np.int8(1), x, order=1)


def _neighbours(function: Callable[..., Tensor], order: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
    """Half the function at the orders below and above. Unlike order / z, these are regular at z = 0."""
    order, z = wide(order), wide(z)
    return 0.5 * function(order - 1, z), 0.5 * function(order + 1, z)


@register_gradient("special.jv", wrt="y")
def jv_gradient(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return g * ew.subtract(*_neighbours(jv, x, y))


def _second_kind_slope(function: Callable[..., Tensor], order: Tensor, z: Tensor) -> Tensor:
    below, above = _neighbours(function, order, z)
    # At the pole both are infinite, and the order further from zero prevails.
    return ew.where((z == 0) & (order > 0), 0, below) - ew.where((z == 0) & (order < 0), 0, above)


@register_gradient("special.yv", wrt="y")
def yv_gradient(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return g * _second_kind_slope(yv, x, y)


@register_gradient("special.yn", wrt="y")
def yn_gradient(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return g * _second_kind_slope(yn, ew.trunc(wide(x)), y)


@register_gradient("special.iv", wrt="y")
def iv_gradient(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return g * ew.add(*_neighbours(iv, x, y))


@register_gradient("special.ive", wrt="y")
def ive_gradient(g: Tensor, x: Tensor, y: Tensor, out: Tensor) -> Tensor:
    if y.dtype.kind != "c":
        return g * ive_derivative(x, y, order=1)
    return g * ew.add(*_neighbours(ive, x, y)).conj() - ew.sign(y.real) * (g * out.conj()).real


@register_gradient("special.ive_derivative", wrt="x")
def ive_derivative_gradient(g: Tensor, v: Tensor, x: Tensor, order: int) -> Tensor:
    return g * ive_derivative(v, x, order=order + 1)
