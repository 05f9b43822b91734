"""Derivatives of the error function, the normal distribution function, and their inverses."""

import math
from collections.abc import Callable

import numpy as np

from autotape.core.tensor import Tensor
from autotape.gradients.declare import gradient_of
from autotape.gradients.special.shared import wide
from autotape.ops.numpy import elementwise as ew
from autotape.ops.special.normal import erfcinv, erfinv, ndtri, normal_excess, normal_hazard

_ROOT_PI, _ROOT_2 = math.sqrt(math.pi), math.sqrt(2)


@gradient_of("special.erf")
def erf_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * (2 / _ROOT_PI * ew.exp(-ew.square(x)))


@gradient_of("special.erfc")
def erfc_gradient(g: Tensor, x: Tensor) -> Tensor:
    return -erf_gradient(g, x)


@gradient_of("special.erfcx")
def erfcx_gradient(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return g * (out * (-_ROOT_2 * normal_excess(_ROOT_2 * wide(x), order=1)))


def _in_double(function: Callable[[Tensor], Tensor], x: Tensor, out: Tensor) -> Tensor:
    return out if out.dtype == np.float64 else function(wide(x))


@gradient_of("special.erfinv")
def erfinv_gradient(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return g * (_ROOT_PI / 2 * ew.exp(ew.square(_in_double(erfinv, x, out))))


@gradient_of("special.erfcinv")
def erfcinv_gradient(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return g * (-_ROOT_PI / 2 * ew.exp(ew.square(_in_double(erfcinv, x, out))))


@gradient_of("special.ndtri")
def ndtri_gradient(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return g * (_ROOT_2 * _ROOT_PI * ew.exp(0.5 * ew.square(_in_double(ndtri, x, out))))


@gradient_of("special.log_ndtr")
def log_ndtr_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * normal_hazard(-x)


@gradient_of("special.normal_hazard")
def normal_hazard_gradient(g: Tensor, t: Tensor, out: Tensor) -> Tensor:
    return g * ew.where(out == 0, 0, ew.where(t == math.inf, 1, out * normal_excess(t, order=1)))


@gradient_of("special.normal_excess")
def normal_excess_gradient(g: Tensor, t: Tensor, out: Tensor, order: int) -> Tensor:
    return g * (out * (out - normal_excess(t, order=order + 1)))
