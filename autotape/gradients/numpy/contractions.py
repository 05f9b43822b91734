"""Gradients of the convolution of sequences."""

import numpy as np

from autotape.core.tensor import Shape, Tensor
from autotape.gradients.declare import gradient_of
from autotape.graph.guesses import without_unused
from autotape.ops.numpy.contractions import convolve_op
from autotape.ops.numpy.shapes import broadcast_to


def _correlated(g: Tensor, other: Tensor, length: int, mode: str) -> Tensor:
    spreads = mode == "valid" and length > other.shape[-1]
    return convolve_op(g, other[..., ::-1], mode="full" if spreads else "valid")


def _gradient(g: Tensor, other: Tensor, shape: Shape, mode: str) -> Tensor:
    def is_used() -> Tensor:
        everywhere = broadcast_to(np.float32(1), shape)
        return _correlated((g != 0).astype(np.float32), everywhere, other.shape[-1], mode) != 0

    return _correlated(g, without_unused(other, is_used), shape[-1], mode)


@gradient_of("convolve", wrt="a")
def convolve_gradient_a(g: Tensor, v: Tensor, mode: str, shapes: list[Shape]) -> Tensor:
    return _gradient(g, v, shapes[0], mode)


@gradient_of("convolve", wrt="v")
def convolve_gradient_v(g: Tensor, a: Tensor, mode: str, shapes: list[Shape]) -> Tensor:
    return _gradient(g, a, shapes[1], mode)
