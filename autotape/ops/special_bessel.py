"""Bessel functions. In those of two inputs, `x` is the order and `y` the argument."""

import math
from typing import Any

import numpy as np
from scipy import special

from autotape.core.registry import Case, Family
from autotape.core.tensor import Array
from autotape.ops.declare import ANY, POSITIVE, binary, primitive, unary
from autotape.ops.special_gamma import in_double

_ORDERS = range(-2, 5)
_LIMIT = "\n\nLimit: the order cannot be differentiated."
_NEAR_WHOLE = (
    " At small arguments, derivatives lose digits if the order is within 1e-4 of 0 or 1 but not equal."
)
_TERMS = 40  # of the asymptotic series, whose terms shrink that far from x = 20 on

j0 = unary("special.j0", special.j0, doc="The Bessel function of the first kind and order 0.")
j1 = unary("special.j1", special.j1, doc="The Bessel function of the first kind and order 1.")
y0 = unary("special.y0", special.y0, domain=POSITIVE, doc="The Bessel function of the second kind, order 0.")
y1 = unary("special.y1", special.y1, domain=POSITIVE, doc="The Bessel function of the second kind, order 1.")
i0 = unary("special.i0", special.i0, doc="The modified Bessel function of order 0.")
i1 = unary("special.i1", special.i1, doc="The modified Bessel function of order 1.")
i0e = unary("special.i0e", special.i0e, doc="exp(-abs(x)) * i0(x). The slope at the kink at 0 is 0.")
i1e = unary("special.i1e", special.i1e, doc="exp(-abs(x)) * i1(x).")
jv = jn = binary(
    "special.jv",
    special.jv,
    "special.jn",
    domain=(_ORDERS, ANY),
    doc="The Bessel function of the first kind: `jv(order, z)`." + _LIMIT + _NEAR_WHOLE,
)
yv = binary(
    "special.yv",
    special.yv,
    domain=(_ORDERS, POSITIVE),
    doc="The Bessel function of the second kind: `yv(order, z)`." + _LIMIT,
)
yn = binary(
    "special.yn",
    special.yn,
    domain=(_ORDERS, POSITIVE),
    doc="The Bessel function of the second kind and whole order: `yn(order, x)`." + _LIMIT,
)
iv = binary(
    "special.iv",
    special.iv,
    domain=(_ORDERS, ANY),
    doc="The modified Bessel function of the first kind: `iv(order, z)`." + _LIMIT + _NEAR_WHOLE,
)
ive = binary(
    "special.ive",
    special.ive,
    domain=(_ORDERS, ANY),
    holomorphic=False,
    doc="exp(-abs(z.real)) * iv(order, z)."
    + _LIMIT
    + _NEAR_WHOLE
    + " Above order 10, the second derivative has a relative error of up to 1e-14 times the squared order.",
)


def _scaled(v: Array, x: Array) -> Any:
    """`ive`, also for the tiny arguments at which SciPy's gives up."""
    result = special.ive(v, x)
    tiny = abs(x) < 1e-20
    order = np.where(v == np.rint(v), abs(v), v)[tiny]
    result[tiny] = (x[tiny] / 2) ** order * special.rgamma(order + 1)
    return result


def _by_neighbours(v: Array, x: Array, order: int) -> Array:
    """Each derivative averages the two neighbouring orders, and takes off sign(x) times the function."""
    weights = np.ones(1)
    for _ in range(order):
        weights = np.convolve(weights, [0.5, -1, 0.5])
    total = np.zeros_like(x)
    for offset, weight in enumerate(weights, -order):
        term = weight * _scaled(v + offset, x)
        # At 0 this gives the mean of the two sides.
        total += np.where(x == 0, 0, np.sign(x) * term) if (order + offset) % 2 else term
    return total


def _by_asymptotic_series(v: Array, x: Array, order: int) -> Any:
    size = abs(x)
    term, total = np.ones_like(x), np.zeros_like(x)
    for k in range(_TERMS):
        total += term * special.poch(k + 0.5, order)
        term = term * (((k + 0.5) ** 2 - v * v) / (2 * k + 2) / size)
    parity = np.where(x < 0, (-1.0) ** (v + order), 1)
    return parity * (-1) ** order * total / math.sqrt(2 * math.pi) * size ** -(order + 0.5)


@primitive(
    "special.ive_derivative",
    Family.ELEMENTWISE,
    domain=(_ORDERS, ANY),
    cases=[Case((3,), (2, 3), order=1), Case((), (3,), order=2)],
)
@in_double
def ive_derivative(v: Array, x: Array, *, order: int) -> Array:
    """A derivative of `ive` in its real argument. Far out, the neighbouring orders would cancel."""
    result = _by_neighbours(v, x, order)
    far = (abs(x) > 20) & (v * v < 6 * abs(x))
    if far.any():
        result[far] = _by_asymptotic_series(v[far], x[far], order)
    return result
