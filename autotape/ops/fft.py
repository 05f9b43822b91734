"""Discrete Fourier transforms along one axis. `axis` is negative, so that batch axes can go in front."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.core.convert import cast
from autotape.core.op import FIRST_INPUT, Case, Family
from autotape.core.tensor import Array, Spec, Tensor
from autotape.kernels.runtime.pool import NativeCall
from autotape.ops.declare import natively, primitive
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

    def expand(x: Tensor, **attributes: object) -> Tensor | None:
        """Casts the input as NumPy does."""
        wide = plain(np.ones(2, x.dtype)).dtype
        taken = np.finfo(wide).dtype if plain is np.fft.rfft else np.result_type(wide, 1j)
        return None if x.dtype == taken else compute(cast(x, taken), **attributes)

    def load(x: Spec, n: int, axis: int, norm: str) -> NativeCall:
        from autotape.kernels.library.fourier import transform  # late, since it loads LLVM

        is_scaled = norm == ("backward" if plain in (np.fft.ifft, np.fft.irfft) else "forward")
        factor = 1 / math.sqrt(n) if norm == "ortho" else 1 / n if is_scaled else 1
        return transform(plain.__name__, (x.shape, x.dtype), spec(x, n, axis, norm), n, axis, factor)

    @primitive(
        f"fft.{plain.__name__}",
        Family.STACKED,
        shape_rule=spec,
        holomorphic=False,
        linear_in=FIRST_INPUT,
        expand=expand,
        native=natively(load),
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
