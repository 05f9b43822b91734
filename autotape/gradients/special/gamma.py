"""Derivatives of the gamma and beta functions, and of their logarithms."""

import math

from autotape.core.tensor import Tensor
from autotape.gradients.declare import gradient_of, short_rule
from autotape.gradients.special.shared import refuse_order, wide
from autotape.ops.numpy import elementwise as ew
from autotape.ops.special.gamma import digamma, gamma, polygamma, psi_increment, rgamma

gradient_of("special.psi_derivative", wrt="n")(refuse_order("special.polygamma"))


@gradient_of("special.rgamma")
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


@gradient_of("special.psi_increment", wrt="x")
def psi_increment_gradient_x(g: Tensor, x: Tensor, h: Tensor, order: int) -> Tensor:
    return g * psi_increment(x, h, order=order + 1)


@gradient_of("special.psi_increment", wrt="h")
def psi_increment_gradient_h(g: Tensor, x: Tensor, h: Tensor, order: int) -> Tensor:
    return g * polygamma(order + 1, wide(x) + h)


short_rule("special.gammaln", lambda g, x: g * digamma(x))
short_rule("special.digamma", lambda g, x: g * polygamma(1, x))
short_rule("special.psi_derivative", lambda g, n, x: g * polygamma(wide(n) + 1, x), wrt="x")
short_rule("special.gamma", lambda g, x, out: g * (out * digamma(x)))
short_rule("special.betaln", lambda g, x, y: -g * psi_increment(wide(x), y, order=0), wrt="x")
short_rule("special.betaln", lambda g, x, y: -g * psi_increment(wide(y), x, order=0), wrt="y")
short_rule("special.beta", lambda g, x, y, out: -g * (out * psi_increment(wide(x), y, order=0)), wrt="x")
short_rule("special.beta", lambda g, x, y, out: -g * (out * psi_increment(wide(y), x, order=0)), wrt="y")
