"""Elliptic integrals. In the incomplete ones, `x` is the amplitude and `y` the parameter m.

They integrate (1 - m sin² t) ** -power, where the power is 1/2 for the first kind and -1/2 for the second.
"""

import math

import numpy as np
from scipy import special

from autotape.core.op import Case, Family
from autotape.core.tensor import Array
from autotape.ops.declare import ANY, POSITIVE, primitive
from autotape.ops.numpy.ufuncs import binary, unary
from autotape.ops.special.gamma import in_double
from autotape.ops.special.quadrature import node_sum

FIRST_KIND, SECOND_KIND = 0.5, -0.5
_BELOW_ONE = (-math.inf, 1.0)
_STEP = 0.375  # in log t. The poles lie at a distance of pi, so the error is about exp(-2 pi² / step).

ellipk = unary(
    "special.ellipk",
    special.ellipk,
    domain=_BELOW_ONE,
    doc="The complete elliptic integral of the first kind.",
)
ellipkm1 = unary("special.ellipkm1", special.ellipkm1, domain=POSITIVE, doc="ellipk(1 - x), accurate near 0.")
ellipe = unary(
    "special.ellipe",
    special.ellipe,
    domain=_BELOW_ONE,
    doc="The complete elliptic integral of the second kind.",
)
ellipkinc = binary(
    "special.ellipkinc",
    special.ellipkinc,
    domain=(ANY, _BELOW_ONE),
    doc="The incomplete elliptic integral of the first kind: `ellipkinc(phi, m)`.",
)
ellipeinc = binary(
    "special.ellipeinc",
    special.ellipeinc,
    domain=(ANY, _BELOW_ONE),
    doc="The incomplete elliptic integral of the second kind: `ellipeinc(phi, m)`.",
)


def _carlson_form(x: Array, y: Array, power: float, order: int) -> Array:
    """A derivative in m, over sin(phi) ** (2 order + 1), from x = cos² phi and y = 1 - m sin² phi.

    It is a multiple of the integral of (t + x) ** -1/2 (t + y) ** -(power + order) (t + 1) ** (power - 1)
    over positive t. Unlike the forms in K and E, that has no difference that cancels at m = 0.
    """
    if order == 1:
        return power / 3 * (special.elliprd(x, 1, y) if power == FIRST_KIND else special.elliprd(x, y, 1))

    def term(k: Array, start: Array, log_x: Array, log_y: Array) -> Array:
        u = start + _STEP * k
        log = u - np.logaddexp(u, log_x) / 2 - (power + order) * np.logaddexp(u, log_y)
        return np.exp(log + (power - 1) * np.logaddexp(u, 0))

    log_y = np.log(y)
    start, end = np.minimum(log_y, 0) - 76, np.maximum(log_y, 0) + 16
    total = node_sum(term, (end - start) / _STEP, start, np.log(x), log_y)
    return special.poch(power, order) * _STEP / 2 * total


@primitive(
    "special.complete_elliptic_derivative",
    Family.ELEMENTWISE,
    domain=POSITIVE,
    cases=[Case((3,), power=FIRST_KIND, order=1), Case((2,), power=SECOND_KIND, order=1)],
)
@in_double
def complete_derivative(rest: Array, *, power: float, order: int) -> Array:
    """A derivative of a complete integral in m, at m = 1 - rest."""
    return np.where(rest == 0, power * np.inf, _carlson_form(np.zeros_like(rest), rest, power, order))


@primitive(
    "special.incomplete_elliptic_derivative",
    Family.ELEMENTWISE,
    domain=(ANY, _BELOW_ONE),
    cases=[Case((2,), (), power=FIRST_KIND, order=1), Case((), (2,), power=SECOND_KIND, order=1)],
)
@in_double
def incomplete_derivative(phi: Array, m: Array, *, power: float, order: int) -> Array:
    """A derivative of an incomplete integral in m."""
    sine, cosine = np.sin(phi), np.cos(phi)
    reduced = np.arctan(sine / cosine)  # on the side of pi / 2 that the cosine says
    periods = np.rint((phi - reduced) / math.pi)
    x = cosine**2
    result = np.copysign(abs(sine) ** (2 * order + 1), reduced)
    result *= _carlson_form(x, x + (1 - m) * sine**2, power, order)
    beyond = periods != 0
    rest = 1 - m[beyond]
    result[beyond] += 2 * periods[beyond] * _carlson_form(np.zeros_like(rest), rest, power, order)
    return np.where(m <= 1, result, np.nan)
