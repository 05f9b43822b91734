"""Derivatives of Faddeeva's function, Dawson's integral and the Voigt profile."""

import math

from autotape.core.tensor import Tensor
from autotape.gradients.declare import gradient_of, short_rule
from autotape.ops.numpy import elementwise as ew
from autotape.ops.special.faddeeva import dawsn_derivative, voigt_derivative, wofz_derivative


@gradient_of("special.wofz_derivative")
def wofz_derivative_gradient(g: Tensor, z: Tensor, order: int) -> Tensor:
    return g * wofz_derivative(z, order=order + 1)


@gradient_of("special.dawsn_derivative")
def dawsn_derivative_gradient(g: Tensor, z: Tensor, order: int) -> Tensor:
    return g * dawsn_derivative(z, order=order + 1)


@gradient_of("special.voigt_derivative", wrt="x")
def voigt_gradient_x(g: Tensor, x: Tensor, sigma: Tensor, gamma: Tensor, in_x: int, in_gamma: int) -> Tensor:
    return g * voigt_derivative(x, sigma, gamma, in_x=in_x + 1, in_gamma=in_gamma)


@gradient_of("special.voigt_derivative", wrt="sigma")
def voigt_gradient_sigma(
    g: Tensor, x: Tensor, sigma: Tensor, gamma: Tensor, in_x: int, in_gamma: int
) -> Tensor:
    # The profile obeys the heat equation, with sigma² / 2 as the time.
    return g * (sigma * voigt_derivative(x, sigma, gamma, in_x=in_x + 2, in_gamma=in_gamma))


@gradient_of("special.voigt_derivative", wrt="gamma")
def voigt_gradient_gamma(
    g: Tensor, x: Tensor, sigma: Tensor, gamma: Tensor, in_x: int, in_gamma: int
) -> Tensor:
    return g * voigt_derivative(x, sigma, gamma, in_x=in_x, in_gamma=in_gamma + 1)


_VOIGT = "special.voigt_profile"
short_rule(_VOIGT, lambda g, x, sigma, gamma: voigt_gradient_x(g, x, sigma, gamma, 0, 0), wrt="x")
short_rule(_VOIGT, lambda g, x, sigma, gamma: voigt_gradient_sigma(g, x, sigma, gamma, 0, 0), wrt="sigma")
short_rule(_VOIGT, lambda g, x, sigma, gamma: voigt_gradient_gamma(g, x, sigma, gamma, 0, 0), wrt="gamma")
short_rule("special.wofz", lambda g, x: g * wofz_derivative(x, order=1))
short_rule("special.dawsn", lambda g, x: g * dawsn_derivative(x, order=1))
short_rule("special.erfi", lambda g, x: g * (2 / math.sqrt(math.pi) * ew.exp(ew.square(x))))
