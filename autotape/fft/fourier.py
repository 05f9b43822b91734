"""Discrete Fourier transforms, as in `numpy.fft`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from autotape.core.convert import operand
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.gradients import fft as _gradients  # noqa: F401 (registers the rules)
from autotape.ops.declare import deliver
from autotape.ops.fft import OPPOSITE, fft_op, ifft_op, irfft_op, resized, rfft_op
from autotape.ops.numpy.creation import asarray
from autotape.ops.numpy.shapes import along, concatenate
from autotape.sizes.shapes import static_int, static_shape, static_size

Ints = Sequence[int] | None
Norm = str | None  # "backward", which None stands for, "ortho" or "forward"
Transform = Callable[..., Tensor]


def norm_name(norm: Norm) -> str:
    if norm is not None and norm not in OPPOSITE:
        raise ArgumentError(f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
    return norm or "backward"


def _along(op: Transform, a: TensorLike, n: int | None, axis: int, norm: Norm) -> Tensor:
    x = operand(a)
    axis = normalize_axis_index(axis, x.ndim) - x.ndim
    if n is None:
        n = 2 * (x.shape[axis] - 1) if op is irfft_op else x.shape[axis]
    if (n := static_size(n, "n")) < 1:
        raise ArgumentError(f"a Fourier transform needs at least one point, but n is {n}")
    if op is rfft_op and x.dtype.kind == "c":
        raise ArgumentTypeError(f"this transform takes real input, not {x.dtype}. Use fft, or pass x.real.")
    if not x.shape[axis]:
        x = resized(x, 1, axis)  # NumPy's irfft reads the first term even if there is none
    return op(x, n=n, axis=axis, norm=norm_name(norm))


def _over(op: Transform, a: TensorLike, s: Ints, axes: Ints, norm: Norm) -> Tensor:
    """`op` along the last of `axes`, and the complex transform of the same direction along the others."""
    x = operand(a)
    if axes is None:
        axes = range(-(x.ndim if s is None else len(s)), 0)
    axes = [normalize_axis_index(axis, x.ndim) for axis in axes]
    sizes: list[int | None] = [x.shape[axis] for axis in axes]
    if s is not None:
        if len(s) != len(axes):
            raise ArgumentError(
                f"s has {len(s)} entries and axes has {len(axes)}. Give one size for each axis."
            )
        sizes = [whole if n == -1 else n for n, whole in zip(s, sizes, strict=True)]
    if not axes:
        if op in (rfft_op, irfft_op):
            raise np.exceptions.AxisError("a real transform needs at least one axis")
        return asarray(x, copy=True)
    *others, (size, last) = zip(sizes, axes, strict=True)
    if op is irfft_op:
        for n, axis in others:
            x = _along(ifft_op, x, n, axis, norm)
        return _along(op, x, None if s is None else size, last, norm)
    x = _along(op, x, size, last, norm)
    for n, axis in reversed(others):
        x = _along(fft_op if op is rfft_op else op, x, n, axis, norm)
    return x


def fft(a: TensorLike, n: int | None = None, axis: int = -1, norm: Norm = None, out: Any = None) -> Tensor:
    """The discrete Fourier transform of `a`, cut or padded with zeros to `n` points."""
    return deliver(_along(fft_op, a, n, axis, norm), out)


def ifft(a: TensorLike, n: int | None = None, axis: int = -1, norm: Norm = None, out: Any = None) -> Tensor:
    """The inverse of `fft`."""
    return deliver(_along(ifft_op, a, n, axis, norm), out)


def rfft(a: TensorLike, n: int | None = None, axis: int = -1, norm: Norm = None, out: Any = None) -> Tensor:
    """The transform of real input, at the frequencies that are not negative."""
    return deliver(_along(rfft_op, a, n, axis, norm), out)


def irfft(a: TensorLike, n: int | None = None, axis: int = -1, norm: Norm = None, out: Any = None) -> Tensor:
    """The inverse of `rfft`. The result has `n` points, by default an even number."""
    return deliver(_along(irfft_op, a, n, axis, norm), out)


def hfft(a: TensorLike, n: int | None = None, axis: int = -1, norm: Norm = None, out: Any = None) -> Tensor:
    """The real spectrum of a signal with Hermitian symmetry, from its first half."""
    return deliver(_along(irfft_op, operand(a).conj(), n, axis, OPPOSITE[norm_name(norm)]), out)


def ihfft(a: TensorLike, n: int | None = None, axis: int = -1, norm: Norm = None, out: Any = None) -> Tensor:
    """The inverse of `hfft`."""
    return deliver(_along(rfft_op, a, n, axis, OPPOSITE[norm_name(norm)]).conj(), out)


def fftn(a: TensorLike, s: Ints = None, axes: Ints = None, norm: Norm = None, out: Any = None) -> Tensor:
    """`fft` over several axes."""
    return deliver(_over(fft_op, a, s, axes, norm), out)


def ifftn(a: TensorLike, s: Ints = None, axes: Ints = None, norm: Norm = None, out: Any = None) -> Tensor:
    """The inverse of `fftn`."""
    return deliver(_over(ifft_op, a, s, axes, norm), out)


def rfftn(a: TensorLike, s: Ints = None, axes: Ints = None, norm: Norm = None, out: Any = None) -> Tensor:
    """The transform of real input over several axes, of which the last is halved."""
    return deliver(_over(rfft_op, a, s, axes, norm), out)


def irfftn(a: TensorLike, s: Ints = None, axes: Ints = None, norm: Norm = None, out: Any = None) -> Tensor:
    """The inverse of `rfftn`."""
    return deliver(_over(irfft_op, a, s, axes, norm), out)


def fft2(a: TensorLike, s: Ints = None, axes: Ints = (-2, -1), norm: Norm = None, out: Any = None) -> Tensor:
    """`fft` over two axes."""
    return deliver(_over(fft_op, a, s, axes, norm), out)


def ifft2(a: TensorLike, s: Ints = None, axes: Ints = (-2, -1), norm: Norm = None, out: Any = None) -> Tensor:
    """The inverse of `fft2`."""
    return deliver(_over(ifft_op, a, s, axes, norm), out)


def rfft2(a: TensorLike, s: Ints = None, axes: Ints = (-2, -1), norm: Norm = None, out: Any = None) -> Tensor:
    """The transform of real input over two axes, of which the last is halved."""
    return deliver(_over(rfft_op, a, s, axes, norm), out)


def irfft2(
    a: TensorLike, s: Ints = None, axes: Ints = (-2, -1), norm: Norm = None, out: Any = None
) -> Tensor:
    """The inverse of `rfft2`."""
    return deliver(_over(irfft_op, a, s, axes, norm), out)


def _shifted(a: TensorLike, axes: int | Ints, direction: int) -> Tensor:
    x = operand(a)
    chosen = range(x.ndim) if axes is None else static_shape(axes)
    for axis in [normalize_axis_index(axis, x.ndim) for axis in chosen]:
        cut = -direction * (x.shape[axis] // 2)
        x = concatenate([along(x, axis, slice(cut, None)), along(x, axis, slice(cut))], axis)
    return x if chosen else asarray(x, copy=True)


def fftshift(x: TensorLike, axes: int | Ints = None) -> Tensor:
    """A spectrum rolled so that the zero frequency is in the middle."""
    return _shifted(x, axes, 1)


def ifftshift(x: TensorLike, axes: int | Ints = None) -> Tensor:
    """The inverse of `fftshift`, from which it differs for odd lengths."""
    return _shifted(x, axes, -1)


def _frequencies(cycles: Any, n: int, d: TensorLike, device: Any, dtype: DTypeLike | None) -> Tensor:
    if dtype is not None and np.dtype(dtype).kind != "f":
        raise ArgumentError(f"frequencies need a real floating-point dtype, not {np.dtype(dtype)}")
    return asarray(cycles * (1.0 / (n * d)), dtype, device=device)


def _count(n: Any) -> int:
    if not hasattr(n, "__index__") or n < 0:
        raise ArgumentError(f"n must be a number of points, but is {n!r}")
    return static_int(n, "n")


def fftfreq(n: int, d: TensorLike = 1.0, device: Any = None, *, dtype: DTypeLike | None = None) -> Tensor:
    """The frequencies of `fft` for `n` samples that lie `d` apart. Gradients flow to `d`."""
    n = _count(n)
    return _frequencies(np.fft.ifftshift(np.arange(n) - n // 2), n, d, device, dtype)


def rfftfreq(n: int, d: TensorLike = 1.0, device: Any = None, *, dtype: DTypeLike | None = None) -> Tensor:
    """The frequencies of `rfft` for `n` samples that lie `d` apart. Gradients flow to `d`."""
    n = _count(n)
    return _frequencies(np.arange(n // 2 + 1), n, d, device, dtype)
