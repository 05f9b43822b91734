"""Derivatives of the gamma and beta functions, and of their logarithms."""

import math

from autotape.core.tensor import Tensor
from autotape.gradients.declare import gradient_of
from autotape.gradients.special.shared import refuse_order, wide
from autotape.ops.numpy import elementwise as ew
from autotape.ops.special.gamma import digamma, gamma, polygamma, psi_increment, rgamma

gradient_of("special.psi_derivative", wrt="n")(refuse_order("special.polygamma"))


@gradient_of("special.gammaln")
def gammaln_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * digamma(x)


@gradient_of("special.digamma")
def digamma_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * polygamma(1, x)


@gradient_of("special.psi_derivative", wrt="x")
def polygamma_gradient(g: Tensor, n: Tensor, x: Tensor) -> Tensor:
    return g * polygamma(wide(n) + 1, x)


@gradient_of("special.gamma")
def gamma_gradient(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return g * (out * digamma(x))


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


@gradient_of("special.betaln", wrt="x")
def betaln_gradient_x(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return -g * psi_increment(wide(x), y, order=0)


@gradient_of("special.betaln", wrt="y")
def betaln_gradient_y(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return betaln_gradient_x(g, y, x)


@gradient_of("special.beta", wrt="x")
def beta_gradient_x(g: Tensor, x: Tensor, y: Tensor, out: Tensor) -> Tensor:
    return -g * (out * psi_increment(wide(x), y, order=0))


@gradient_of("special.beta", wrt="y")
def beta_gradient_y(g: Tensor, x: Tensor, y: Tensor, out: Tensor) -> Tensor:
    return beta_gradient_x(g, y, x, out)
