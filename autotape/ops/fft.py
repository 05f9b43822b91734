"""Discrete Fourier transforms along one axis. `axis` is negative, so that batch axes can go in front."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.core.op import FIRST_INPUT, Case, Family
from autotape.core.tensor import Array, Spec, Tensor
from autotape.ops.declare import primitive
from autotape.ops.numpy.creation import zeros
from autotape.ops.numpy.shapes import along, concatenate, with_size

# The scaling under which the transform in the other direction is the adjoint.
OPPOSITE = {"backward": "forward", "ortho": "ortho", "forward": "backward"}

_CASES = [
    Case((4,), n=4, axis=-1, norm="backward"),
    Case((2, 5), n=3, axis=-1, norm="ortho"),
    Case((2, 3), n=7, axis=-2, norm="forward"),
    Case((6,), n=2, axis=-1, norm="forward"),
    Case((3,), n=1, axis=-1, norm="backward"),
    Case((0, 3), n=6, axis=-1, norm="backward"),
]


def _transform(plain: Callable[..., Array], length: Callable[[int], int]) -> Callable[..., Tensor]:
    def spec(x: Spec, n: int, axis: int, norm: str) -> Spec:
        return Spec(with_size(x.shape, axis, length(n)), plain(np.ones(2, x.dtype)).dtype)

    @primitive(
        f"fft.{plain.__name__}",
        Family.STACKED,
        shape_rule=spec,
        holomorphic=False,
        linear_in=FIRST_INPUT,
        cases=_CASES,
    )
    def compute(x: Array, *, n: int, axis: int, norm: Any) -> Array:
        return plain(x, n, axis, norm)

    return compute


fft_op = _transform(np.fft.fft, lambda n: n)
ifft_op = _transform(np.fft.ifft, lambda n: n)
rfft_op = _transform(np.fft.rfft, lambda n: n // 2 + 1)
irfft_op = _transform(np.fft.irfft, lambda n: n)


def resized(x: Tensor, size: int, axis: int) -> Tensor:
    """`x` cut short, or continued with zeros."""
    padding = size - x.shape[axis]
    if padding > 0:
        return concatenate([x, zeros(with_size(x.shape, axis, padding), x.dtype)], axis)
    return along(x, x.ndim + axis, slice(size)) if padding else x
