"""Gradients of the ops in ops/numpy/elementary.py."""

from autotape.core.tensor import Tensor
from autotape.gradients.declare import gradient_of
from autotape.ops.numpy.elementary import ldexp_op, sinc_derivative


@gradient_of("nextafter")
def nextafter_gradient(g: Tensor) -> tuple[Tensor, None]:
    return g, None


@gradient_of("ldexp")
def ldexp_gradient(g: Tensor, n: Tensor) -> tuple[Tensor, None]:
    return ldexp_op(g, n), None


@gradient_of("sinc.derivative")
def sinc_derivative_gradient(g: Tensor, x: Tensor, order: int) -> Tensor:
    return g * sinc_derivative(x, order=order + 1)


@gradient_of("complex.from_parts")
def complex_from_parts_gradient(g: Tensor) -> tuple[Tensor, Tensor]:
    return g.real, g.imag
