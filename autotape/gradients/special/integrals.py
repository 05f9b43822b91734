"""Derivatives of the exponential and trigonometric integrals, Airy's functions and Lambert's W."""

import math

from autotape.core.tensor import Tensor
from autotape.gradients.declare import gradient_of, short_rule
from autotape.gradients.special.shared import refuse_order, wide
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.elementary import sinc
from autotape.ops.special.integrals import ai, ai_slope, bi, bi_slope, expn

gradient_of("special.expn", wrt="x")(refuse_order("special.expn"))
gradient_of("special.lambertw", wrt="k")(refuse_order("special.lambertw", "branch"))


@gradient_of("special.expn", wrt="y")
def expn_gradient(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    order, y = ew.trunc(wide(x)), wide(y)
    lowest = order == 0  # SciPy has no order below it
    below = expn(ew.where(lowest, 0, order - 1), y)
    return -g * (below * ew.where(lowest, 1 + 1 / ew.where(lowest, y, 1), 1))


@gradient_of("special.si")
def si_gradient(g: Tensor, x: Tensor) -> Tensor:
    near = abs(x) < 1  # further out, the division by pi would blur the phase
    far = ew.where(near, 1, x)
    return g * ew.where(near, sinc(ew.where(near, x, 0) / math.pi), ew.sin(far) / far)


short_rule("special.ci", lambda g, x: g * (ew.cos(x) / x))
short_rule("special.exp1", lambda g, x: -g * (ew.exp(-x) / x))
short_rule("special.expi", lambda g, x: g * (ew.exp(x) / x))
short_rule("special.ai", lambda g, x: g * ai_slope(x))
short_rule("special.bi", lambda g, x: g * bi_slope(x))
short_rule("special.ai_slope", lambda g, x: g * (x * ai(x)))
short_rule("special.bi_slope", lambda g, x: g * (x * bi(x)))
short_rule("special.lambertw", lambda g, out: g * (ew.exp(-out) / (1 + out)), wrt="z")
