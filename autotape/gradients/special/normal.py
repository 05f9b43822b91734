"""Derivatives of the error function, the normal distribution function, and their inverses."""

import math
from collections.abc import Callable

from autotape.core.tensor import Tensor
from autotape.gradients.declare import gradient_of, short_rule
from autotape.gradients.special.shared import in_full, wide
from autotape.ops.numpy import elementwise as ew
from autotape.ops.special.normal import erfcinv, erfinv, ndtri, ndtri_exp, normal_excess, normal_hazard

_ROOT_PI, _ROOT_2 = math.sqrt(math.pi), math.sqrt(2)
_ROOT_TAU = _ROOT_2 * _ROOT_PI


def _squared(function: Callable[[Tensor], Tensor], x: Tensor, out: Tensor) -> Tensor:
    """The square of `out = function(x)`, in double precision."""
    return ew.square(in_full(function, out, x))


@gradient_of("special.normal_hazard")
def normal_hazard_gradient(g: Tensor, t: Tensor, out: Tensor) -> Tensor:
    return g * ew.where(out == 0, 0, ew.where(t == math.inf, 1, out * normal_excess(t, order=1)))


@gradient_of("special.normal_excess")
def normal_excess_gradient(g: Tensor, t: Tensor, out: Tensor, order: int) -> Tensor:
    # On the left, two ratios in a row would cancel. There the recurrence gives their difference.
    is_left = t.real < 0
    left = ew.where(is_left, t, -1)
    before = normal_hazard(left) if order == 1 else (order - 1) / normal_excess(left, order=order - 1)
    return g * ew.where(is_left, out * before - order, out * (out - normal_excess(t, order=order + 1)))


@gradient_of("special.erfcx")
def erfcx_gradient(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return g * (out * (-_ROOT_2 * normal_excess(_ROOT_2 * wide(x), order=1)))


short_rule("special.erf", lambda g, x: g * (2 / _ROOT_PI * ew.exp(-ew.square(x))))
short_rule("special.erfc", lambda g, x: -(g * (2 / _ROOT_PI * ew.exp(-ew.square(x)))))
short_rule("special.erfinv", lambda g, x, out: g * (_ROOT_PI / 2 * ew.exp(_squared(erfinv, x, out))))
short_rule("special.erfcinv", lambda g, x, out: g * (-_ROOT_PI / 2 * ew.exp(_squared(erfcinv, x, out))))
short_rule("special.ndtri", lambda g, x, out: g * (_ROOT_TAU * ew.exp(0.5 * _squared(ndtri, x, out))))
short_rule("special.log_ndtr", lambda g, x: g * normal_hazard(-x))
short_rule("special.ndtri_exp", lambda g, x, out: g / normal_hazard(-in_full(ndtri_exp, out, x)))
