"""Derivatives of the Bessel functions. In those of two inputs, `x` is the order and `y` the argument."""

import math
from collections.abc import Callable

import numpy as np

from autotape.core.tensor import Tensor
from autotape.gradients.declare import gradient_of, short_rule
from autotape.gradients.special.shared import refuse_order, wide
from autotape.ops.numpy import elementwise as ew
from autotape.ops.special.bessel import i0, i1, iv, ive, ive_derivative, j0, j1, jv, y0, y1, yn, yv

for _name in ("jv", "yv", "yn", "iv", "ive"):
    gradient_of(f"special.{_name}", wrt="x")(refuse_order(f"special.{_name}"))
gradient_of("special.ive_derivative", wrt="v")(refuse_order("special.ive"))


def _neighbours(function: Callable[..., Tensor], order: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
    """Half the function at the orders below and above. Unlike order / z, these are regular at z = 0."""
    order, z = wide(order), wide(z)
    above = 0.5 * function(order + 1, z)
    # There `order - 1` is rounded, and a tiny order would lose its pole.
    is_rounded = (order < 0.5) & (order != ew.rint(order))
    if type(is_rounded._data) is np.ndarray and not is_rounded._data.any():
        return 0.5 * function(order - 1, z), above
    recurs = is_rounded & (z != 0)
    inside = ew.where(recurs, z, 1)
    by_recurrence = order * function(order, inside) / inside + (above if function in (iv, ive) else -above)
    return ew.where(recurs, by_recurrence, 0.5 * function(order - 1, ew.where(recurs, 1, z))), above


def _second_kind_slope(function: Callable[..., Tensor], order: Tensor, z: Tensor) -> Tensor:
    below, above = _neighbours(function, order, z)
    # At the pole both are infinite, and the order further from zero prevails.
    return ew.where((z == 0) & (order > 0), 0, below) - ew.where((z == 0) & (order < 0), 0, above)


@gradient_of("special.ive", wrt="y")
def ive_gradient(g: Tensor, x: Tensor, y: Tensor, out: Tensor) -> Tensor:
    if y.dtype.kind != "c":
        return g * ive_derivative(x, y, order=1)
    return g * ew.add(*_neighbours(ive, x, y)).conj() - ew.sign(y.real) * (g * out.conj()).real


@gradient_of("special.ive_derivative", wrt="x")
def ive_derivative_gradient(g: Tensor, v: Tensor, x: Tensor, order: int) -> Tensor:
    return g * ive_derivative(v, x, order=order + 1)


short_rule("special.j0", lambda g, x: -g * j1(x))
short_rule("special.j1", lambda g, x: g * (0.5 * (j0(wide(x)) - jv(2, wide(x)))))
short_rule("special.y0", lambda g, x: -g * y1(x))
short_rule("special.y1", lambda g, x: g * ew.where(x == 0, math.inf, y0(wide(x)) - y1(wide(x)) / x))
short_rule("special.i0", lambda g, x: g * i1(x))
short_rule("special.i1", lambda g, x: g * (0.5 * i0(wide(x)) + 0.5 * iv(2, wide(x))))
short_rule("special.i0e", lambda g, x: g * ive_derivative(np.int8(0), x, order=1))
short_rule("special.i1e", lambda g, x: g * ive_derivative(np.int8(1), x, order=1))
short_rule("special.jv", lambda g, x, y: g * ew.subtract(*_neighbours(jv, x, y)), wrt="y")
short_rule("special.yv", lambda g, x, y: g * _second_kind_slope(yv, x, y), wrt="y")
short_rule("special.yn", lambda g, x, y: g * _second_kind_slope(yn, ew.trunc(wide(x)), y), wrt="y")
short_rule("special.iv", lambda g, x, y: g * ew.add(*_neighbours(iv, x, y)), wrt="y")
