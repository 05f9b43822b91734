"""Discrete cosine and sine transforms, each through one FFT of about twice the length."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autotape.core.convert import operand
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.fft.fourier import Norm, fft, irfft, norm_name, rfft
from autotape.ops.fft import OPPOSITE, resized
from autotape.ops.numpy.accumulation import inexact, widened
from autotape.ops.numpy.creation import asarray, zeros
from autotape.ops.numpy.shapes import concatenate, moveaxis
from autotape.sizes.shapes import static_int, static_shape

Ints = int | Sequence[int] | None
_INVERSE_TYPE = {1: 1, 2: 3, 3: 2, 4: 4}


def _cosine(x: Tensor, kind: int, orthogonalize: bool) -> Tensor:
    """The unscaled transform of real rows."""
    n = x.shape[-1]
    complex_dtype = np.result_type(x.dtype, np.complex64)
    turn = np.exp(-0.5j * np.pi * np.arange(n) / n)
    if kind == 4:
        spectrum = fft(x * turn.astype(complex_dtype), 2 * n)[..., :n]
        return (spectrum * (2 * turn * np.exp(-0.25j * np.pi / n)).astype(complex_dtype)).real
    # The terms that the even extension does not repeat need a weight, for the matrix to be orthogonal.
    weights = np.ones(n, x.dtype)
    weights[[0, -1] if kind == 1 else [0]] = math.sqrt(2) if orthogonalize else 1
    if kind == 1:
        x = x * weights
        return rfft(concatenate([x, x[..., -2:0:-1]], -1)).real / weights
    if kind == 2:
        return (rfft(x, 2 * n)[..., :n] * (2 * turn / weights).astype(complex_dtype)).real
    return irfft(x * (turn.conj() * weights).astype(complex_dtype), 2 * n, norm="forward")[..., :n]


def _sine(x: Tensor, kind: int, orthogonalize: bool) -> Tensor:
    n = x.shape[-1]
    if kind == 1:
        zero = zeros((*x.shape[:-1], 1), x.dtype)
        return -rfft(concatenate([zero, x, zero, -x[..., ::-1]], -1)).imag[..., 1 : n + 1]
    signs = (1 - 2 * (np.arange(n) % 2)).astype(x.dtype)
    if kind == 2:
        return _cosine(x * signs, kind, orthogonalize)[..., ::-1]
    return _cosine(x[..., ::-1], kind, orthogonalize) * signs


def _along(x: Tensor, is_sine: bool, kind: int, n: int, axis: int, norm: str, orthogonalize: bool) -> Tensor:
    period = 2 * (n if kind != 1 else n + 1 if is_sine else n - 1)
    if n < 1 or not period:
        raise ArgumentError(
            f"this transform needs at least {1 + (kind == 1 and not is_sine)} points, not {n}"
        )
    rows, transform = resized(moveaxis(x, axis, -1), n, -1), _sine if is_sine else _cosine
    result = transform(rows.real, kind, orthogonalize)
    if x.dtype.kind == "c":
        result = result + 1j * transform(rows.imag, kind, orthogonalize)
    return moveaxis(result, -1, axis) * {"backward": 1.0, "ortho": period**-0.5, "forward": 1 / period}[norm]


def _over(
    a: TensorLike,
    kind: int,
    s: Ints,
    axes: Ints,
    norm: Norm,
    orthogonalize: bool | None,
    is_sine: bool = False,
    is_inverse: bool = False,
) -> Tensor:
    x, norm = widened(inexact(a)), norm_name(norm)
    if (kind := static_int(kind, "type")) not in _INVERSE_TYPE:
        raise ArgumentError(f"type must be 1, 2, 3 or 4, not {kind}")
    if is_inverse:
        kind, norm = _INVERSE_TYPE[kind], OPPOSITE[norm]
    sizes = None if s is None else static_shape(s)
    if axes is None:
        axes = tuple(range(-(x.ndim if sizes is None else len(sizes)), 0))
    chosen = normalize_axis_tuple(static_shape(axes), x.ndim)
    if sizes is not None and len(sizes) != len(chosen):
        raise ArgumentError(
            f"s has {len(sizes)} entries and axes has {len(chosen)}. Give one size for each axis."
        )
    orthogonalize = norm == "ortho" if orthogonalize is None else bool(orthogonalize)
    for n, axis in zip(sizes or [-1] * len(chosen), chosen, strict=True):
        x = _along(x, is_sine, kind, x.shape[axis] if n == -1 else n, axis, norm, orthogonalize)
    return x if chosen else asarray(operand(a), copy=True)


def _size(n: int | None) -> int | None:
    """Only the n-dimensional transforms read -1 as the whole axis."""
    if n is not None and (n := static_int(n, "n")) < 1:
        raise ArgumentError(f"a transform needs at least one point, but n is {n}")
    return n


def dct(
    x: TensorLike,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> Tensor:
    """The discrete cosine transform of type 1, 2, 3 or 4, of `x` cut or padded with zeros to `n` points."""
    return _over(x, type, _size(n), axis, norm, orthogonalize)


def dst(
    x: TensorLike,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> Tensor:
    """The discrete sine transform of type 1, 2, 3 or 4, of `x` cut or padded with zeros to `n` points."""
    return _over(x, type, _size(n), axis, norm, orthogonalize, is_sine=True)


def idct(
    x: TensorLike,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> Tensor:
    """The inverse of `dct` of the same type."""
    return _over(x, type, _size(n), axis, norm, orthogonalize, is_inverse=True)


def idst(
    x: TensorLike,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> Tensor:
    """The inverse of `dst` of the same type."""
    return _over(x, type, _size(n), axis, norm, orthogonalize, is_sine=True, is_inverse=True)


def dctn(
    x: TensorLike,
    type: int = 2,
    s: Ints = None,
    axes: Ints = None,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    orthogonalize: bool | None = None,
) -> Tensor:
    """`dct` over several axes."""
    return _over(x, type, s, axes, norm, orthogonalize)


def dstn(
    x: TensorLike,
    type: int = 2,
    s: Ints = None,
    axes: Ints = None,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> Tensor:
    """`dst` over several axes."""
    return _over(x, type, s, axes, norm, orthogonalize, is_sine=True)


def idctn(
    x: TensorLike,
    type: int = 2,
    s: Ints = None,
    axes: Ints = None,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> Tensor:
    """The inverse of `dctn`."""
    return _over(x, type, s, axes, norm, orthogonalize, is_inverse=True)


def idstn(
    x: TensorLike,
    type: int = 2,
    s: Ints = None,
    axes: Ints = None,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> Tensor:
    """The inverse of `dstn`."""
    return _over(x, type, s, axes, norm, orthogonalize, is_sine=True, is_inverse=True)
