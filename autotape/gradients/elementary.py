"""Gradients of the ops in ops/elementary.py."""

from autotape.core.registry import register_gradient
from autotape.core.tensor import Tensor
from autotape.ops.elementary import sinc_derivative


@register_gradient("nextafter")
def nextafter_gradient(g: Tensor) -> tuple[Tensor, None]:
    return g, None


@register_gradient("sinc.derivative")
def sinc_derivative_gradient(g: Tensor, x: Tensor, order: int) -> Tensor:
    return g * sinc_derivative(x, order=order + 1)


@register_gradient("complex.from_parts")
def complex_from_parts_gradient(g: Tensor) -> tuple[Tensor, Tensor]:
    return g.real, g.imag
