"""Convolutions of two arrays, directly or by Fourier transforms."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autotape import fft
from autotape.core.convert import cast, operand
from autotape.core.tensor import Shape, Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.ndimage.arguments import Ints
from autotape.ndimage.boundaries import extended
from autotape.ndimage.sliding import window_sums
from autotape.ops.numpy.arranging import flip
from autotape.ops.numpy.contractions import convolve_op
from autotape.ops.numpy.creation import zeros
from autotape.ops.numpy.elementwise import rint

_BOUNDARIES = {
    "fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap", "symm": "reflect",
    "symmetric": "reflect",
}  # fmt: skip


def _pair(in1: TensorLike, in2: TensorLike, mode: str) -> tuple[Tensor, Tensor]:
    a, b = operand(in1), operand(in2)
    if mode not in ("full", "same", "valid"):
        raise ArgumentError(f"mode must be 'full', 'same' or 'valid', not {mode!r}")
    if a.ndim != b.ndim:
        raise ArgumentError(f"in1 and in2 need equally many axes, but have shapes {a.shape} and {b.shape}")
    return a, b


def _alike(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    if not a.size or not b.size:
        raise ArgumentError(f"in1 and in2 must not be empty, but have shapes {a.shape} and {b.shape}")
    dtype = np.result_type(a.dtype, b.dtype)
    return cast(a, dtype), cast(b, dtype)


def _second_is_larger(a: Shape, b: Shape, axes: Sequence[int]) -> bool:
    """For the mode "valid", in which one must fit inside the other."""
    if all(a[axis] >= b[axis] for axis in axes):
        return False
    if all(a[axis] <= b[axis] for axis in axes):
        return True
    raise ArgumentError(f"in the mode 'valid' one array must fit inside the other, but they are {a} and {b}")


def _kept(a: Shape, b: Shape, mode: str, axes: Sequence[int]) -> list[slice]:
    """The part of the full convolution that the mode asks for. The other axes are broadcast."""
    if mode == "valid":
        _second_is_larger(a, b, axes)
    parts = []
    for axis, (n, k) in enumerate(zip(a, b, strict=True)):
        full, valid = (n + k - 1, abs(n - k) + 1) if axis in axes else (max(n, k), max(n, k))
        size = {"full": full, "same": n, "valid": valid}[mode]
        parts.append(slice((full - size) // 2, (full - size) // 2 + size))
    return parts


def _direct(
    a: Tensor, b: Tensor, kept: Sequence[slice], rule: str = "constant", fill: TensorLike = 0
) -> Tensor:
    """A part of the full convolution, where `a` continues by the rule."""
    needed = [(part.start - k + 1, part.stop) for part, k in zip(kept, b.shape, strict=True)]
    widths = [(max(-start, 0), max(stop - n, 0)) for (start, stop), n in zip(needed, a.shape, strict=True)]
    window = tuple([slice(max(start, 0), stop - min(start, 0)) for start, stop in needed])
    return window_sums(extended(a, widths, rule, fill)[window], flip(b))


def _spectral(a: Tensor, b: Tensor, mode: str, axes: Sequence[int]) -> Tensor:
    from scipy.fft import next_fast_len

    axes = [axis for axis in axes if a.shape[axis] != 1 and b.shape[axis] != 1]
    for axis, (n, k) in enumerate(zip(a.shape, b.shape, strict=True)):
        if axis not in axes and n != k and 1 not in (n, k):
            raise ArgumentError(f"the shapes {a.shape} and {b.shape} do not broadcast along axis {axis}")
    kept, is_real = tuple(_kept(a.shape, b.shape, mode, axes)), "c" not in (a.dtype.kind, b.dtype.kind)
    if not axes:
        return (a * b)[kept].copy()
    sizes = [next_fast_len(a.shape[axis] + b.shape[axis] - 1, is_real) for axis in axes]
    forward, inverse = (fft.rfftn, fft.irfftn) if is_real else (fft.fftn, fft.ifftn)
    return inverse(forward(a, sizes, axes) * forward(b, sizes, axes), sizes, axes)[kept].copy()


def fftconvolve(in1: TensorLike, in2: TensorLike, mode: str = "full", axes: Ints | None = None) -> Tensor:
    """The convolution over `axes`, by Fourier transforms. The other axes broadcast."""
    a, b = _pair(in1, in2, mode)
    if not a.ndim:
        return a * b
    if not a.size or not b.size:
        return zeros(0)
    axes = range(a.ndim) if axes is None else normalize_axis_tuple(axes, a.ndim, "axes")
    if not axes:
        raise ArgumentError("axes must not be empty. Pass None for all of them.")
    return _spectral(a, b, mode, axes)


def oaconvolve(in1: TensorLike, in2: TensorLike, mode: str = "full", axes: Ints | None = None) -> Tensor:
    """The convolution over `axes`, as by `fftconvolve`.

    Limit: it transforms the whole arrays and not blocks of them, so a NaN spoils all of the result.
    """
    return fftconvolve(in1, in2, mode, axes)


def _prefers_fft(a: Tensor, b: Tensor, mode: str) -> bool:
    """SciPy's own choice, since it decides how far a NaN spreads. Integers stay exact."""
    from scipy.signal import choose_conv_method

    if a.dtype.char not in "fdFD":
        return False
    first, second = (np.broadcast_to(a.dtype.type(0), x.shape) for x in (a, b))
    return choose_conv_method(first, second, mode) == "fft"


def convolve(in1: TensorLike, in2: TensorLike, mode: str = "full", method: str = "auto") -> Tensor:
    """The convolution of two arrays over all axes. In the mode "same", it has the shape of the first."""
    a, b = _alike(*_pair(in1, in2, mode))
    if method not in ("auto", "direct", "fft"):
        raise ArgumentError(f"method must be 'auto', 'direct' or 'fft', not {method!r}")
    if not a.ndim:
        return a * b
    kept = _kept(a.shape, b.shape, mode, range(a.ndim))
    if method == "fft" or (method == "auto" and _prefers_fft(a, b, mode)):
        result = fftconvolve(a, b, mode)
        return cast(result if a.dtype.kind in "fc" else rint(result).astype(np.int64), a.dtype)
    if a.ndim > 1:
        return _direct(a, b, kept) if a.size >= b.size else _direct(b, a, kept)
    if mode == "same":
        return convolve_op(a, b, mode="full")[kept[0]].copy()
    return convolve_op(a, b, mode=mode)


def correlate(in1: TensorLike, in2: TensorLike, mode: str = "full", method: str = "auto") -> Tensor:
    """The cross-correlation: `convolve` with the second array reversed and conjugated."""
    second = flip(operand(in2))
    return convolve(in1, second.conj() if second.dtype.kind == "c" else second, mode, method)


def _planes(in1: TensorLike, in2: TensorLike, mode: str, boundary: str) -> tuple[Tensor, Tensor, bool]:
    """Also says whether the two have changed places."""
    a, b = _alike(*_pair(in1, in2, mode))
    if a.ndim != 2:
        raise ArgumentError(f"in1 and in2 must have two axes, but have shapes {a.shape} and {b.shape}")
    if boundary not in _BOUNDARIES:
        raise ArgumentError(f"boundary must be 'fill', 'wrap' or 'symm', not {boundary!r}")
    return (b, a, True) if mode == "valid" and _second_is_larger(a.shape, b.shape, (0, 1)) else (a, b, False)


def convolve2d(
    in1: TensorLike, in2: TensorLike, mode: str = "full", boundary: str = "fill", fillvalue: TensorLike = 0
) -> Tensor:
    """The convolution of two matrices, of which the first continues by `boundary`, or with `fillvalue`."""
    a, b, _ = _planes(in1, in2, mode, boundary)
    return _direct(a, b, _kept(a.shape, b.shape, mode, (0, 1)), _BOUNDARIES[boundary], fillvalue)


def correlate2d(
    in1: TensorLike, in2: TensorLike, mode: str = "full", boundary: str = "fill", fillvalue: TensorLike = 0
) -> Tensor:
    """The cross-correlation of two matrices, with the options of `convolve2d`."""
    a, b, is_swapped = _planes(in1, in2, mode, boundary)
    kept = _kept(a.shape, b.shape, mode, (0, 1))
    if mode == "same":  # of two windows that are equally central, SciPy takes the later one here
        kept = [slice(k // 2, k // 2 + n) for n, k in zip(a.shape, b.shape, strict=True)]
    result = _direct(a, flip(b.conj() if b.dtype.kind == "c" else b), kept, _BOUNDARIES[boundary], fillvalue)
    return flip(result).copy() if is_swapped else result
