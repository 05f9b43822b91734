"""Gradients of the convolution of sequences."""

from autotape.core.registry import Shape, register_gradient
from autotape.core.tensor import Tensor
from autotape.ops.contractions import convolve_op


def _correlated(g: Tensor, other: Tensor, length: int, mode: str) -> Tensor:
    spreads = mode == "valid" and length > other.shape[-1]
    return convolve_op(g, other[..., ::-1], mode="full" if spreads else "valid")


@register_gradient("convolve", wrt="a")
def convolve_gradient_a(g: Tensor, v: Tensor, mode: str, shapes: list[Shape]) -> Tensor:
    return _correlated(g, v, shapes[0][-1], mode)


@register_gradient("convolve", wrt="v")
def convolve_gradient_v(g: Tensor, a: Tensor, mode: str, shapes: list[Shape]) -> Tensor:
    return _correlated(g, a, shapes[1][-1], mode)
