"""Gradients of the Fourier transforms. Each is linear, so its rule is its adjoint."""

import numpy as np

from autotape.core.tensor import Shape, Tensor
from autotape.gradients.declare import gradient_of
from autotape.ops.fft import OPPOSITE, fft_op, ifft_op, irfft_op, resized, rfft_op
from autotape.ops.numpy.creation import arange
from autotape.ops.numpy.elementwise import where


@gradient_of("fft.fft")
def fft_gradient(g: Tensor, n: int, axis: int, norm: str, shapes: list[Shape]) -> Tensor:
    return resized(ifft_op(g, n=n, axis=axis, norm=OPPOSITE[norm]), shapes[0][axis], axis)


@gradient_of("fft.ifft")
def ifft_gradient(g: Tensor, n: int, axis: int, norm: str, shapes: list[Shape]) -> Tensor:
    return resized(fft_op(g, n=n, axis=axis, norm=OPPOSITE[norm]), shapes[0][axis], axis)


def _multiplicity(n: int, axis: int, model: Tensor) -> Tensor:
    """How often each term of a half spectrum occurs in the whole: twice, unless it is its own mirror."""
    twice = 2 * arange(n // 2 + 1)
    counts = where((twice == 0) | (twice == n), 1, 2).astype(np.finfo(model.dtype).dtype)
    return counts.reshape((-1,) + (1,) * (-1 - axis))


@gradient_of("fft.rfft")
def rfft_gradient(g: Tensor, n: int, axis: int, norm: str, shapes: list[Shape]) -> Tensor:
    shares = g * (1 / _multiplicity(n, axis, g))
    return resized(irfft_op(shares, n=n, axis=axis, norm=OPPOSITE[norm]), shapes[0][axis], axis)


@gradient_of("fft.irfft")
def irfft_gradient(g: Tensor, n: int, axis: int, norm: str, shapes: list[Shape]) -> Tensor:
    spectrum = rfft_op(g, n=n, axis=axis, norm=OPPOSITE[norm]) * _multiplicity(n, axis, g)
    return resized(spectrum, shapes[0][axis], axis)
