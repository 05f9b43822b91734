"""Derivatives of the modified Bessel functions of the second kind. `x` is the order and `y` the argument."""

import numpy as np

from autotape.core.tensor import Tensor
from autotape.gradients.declare import gradient_of, short_rule
from autotape.gradients.special.shared import refuse_order, wide
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.ufuncs import Binary
from autotape.ops.special.bessel_k import k0, k1, kv, kve, kve_derivative
from autotape.ops.special.taylor import Orders

gradient_of("special.kn", wrt="x")(refuse_order("special.kn"))


def _mean_of_neighbours(function: Binary, order: Tensor, z: Tensor) -> Tensor:
    order, z = wide(order), wide(z)
    return 0.5 * function(order - 1, z) + 0.5 * function(order + 1, z)


def _slope_in_order(g: Tensor, order: Tensor, z: Tensor, name: str) -> Tensor:
    if z.dtype.kind == "c":
        refuse_order(f"special.{name} of a complex argument")(g)
    return kve_derivative(wide(order), wide(z), orders=(1, 0))


@gradient_of("special.kve", wrt="y")
def kve_gradient(g: Tensor, x: Tensor, y: Tensor, out: Tensor) -> Tensor:
    if y.dtype.kind == "c":
        return g * (out - _mean_of_neighbours(kve, x, y))
    return g * kve_derivative(x, y, orders=(0, 1))


@gradient_of("special.kve_derivative", wrt="v")
def kve_derivative_gradient_v(g: Tensor, v: Tensor, x: Tensor, orders: Orders) -> Tensor:
    return g * kve_derivative(v, x, orders=(orders[0] + 1, orders[1]))


@gradient_of("special.kve_derivative", wrt="x")
def kve_derivative_gradient_x(g: Tensor, v: Tensor, x: Tensor, orders: Orders) -> Tensor:
    return g * kve_derivative(v, x, orders=(orders[0], orders[1] + 1))


short_rule("special.k0", lambda g, x: -g * k1(x))
short_rule("special.k1", lambda g, x, out: -g * (k0(x) + out / x))
short_rule("special.k0e", lambda g, x: g * kve_derivative(np.int8(0), x, orders=(0, 1)))
short_rule("special.k1e", lambda g, x: g * kve_derivative(np.int8(1), x, orders=(0, 1)))
short_rule("special.kn", lambda g, x, y: -g * _mean_of_neighbours(kv, ew.trunc(wide(x)), y), wrt="y")
short_rule("special.kv", lambda g, x, y: -g * _mean_of_neighbours(kv, x, y), wrt="y")
short_rule("special.kv", lambda g, x, y: g * (_slope_in_order(g, x, y, "kv") * ew.exp(-wide(y))), wrt="x")
short_rule("special.kve", lambda g, x, y: g * _slope_in_order(g, x, y, "kve"), wrt="x")
