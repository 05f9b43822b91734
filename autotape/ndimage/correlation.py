"""Filters with given weights."""

from collections.abc import Sequence

from numpy.lib.array_utils import normalize_axis_index

from autotape.core.convert import operand
from autotape.core.tensor import Shape, Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.ndimage.arguments import ImageError, Ints, Output, chosen_axes, double, output_dtype, per_axis
from autotape.ndimage.boundaries import extended, rule_of
from autotape.ndimage.integer_filters import integer_filter
from autotape.ndimage.sliding import footprint_sums, window_sums
from autotape.ops.numpy.arranging import flip
from autotape.sizes.shapes import static_int


def margins(window: Shape, origins: Sequence[int]) -> list[tuple[int, int]]:
    """How far a window reaches before and after its sample, along each axis."""
    widths = [(size // 2 + at, (size - 1) // 2 - at) for size, at in zip(window, origins, strict=True)]
    if any(min(pair) < 0 for pair in widths):
        raise ArgumentError("origin must lie from -(size // 2) to (size - 1) // 2, for a window of that size")
    return widths


def _alike(image: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    if "c" in (image.dtype.kind, weights.dtype.kind):
        return image.astype(complex, copy=False), weights.astype(complex, copy=False)
    return double(image), double(weights)


def _filtered(
    image: Tensor,
    weights: Tensor,
    axes: Sequence[int],
    origins: Sequence[int],
    *,
    output: Output,
    mode: str,
    cval: TensorLike,
    convolves: bool,
    along_line: bool = False,
) -> Tensor:
    dtype, rule = output_dtype(output, image, weights.dtype.kind == "c"), rule_of(mode)
    if weights.ndim != len(axes) or not weights.size:
        raise ImageError(f"weights need {len(axes)} axes that are not empty, but have shape {weights.shape}")
    sizes = dict(zip(sorted(axes), weights.shape, strict=True))
    given = {axis: static_int(origin, "origin") for axis, origin in zip(axes, origins, strict=True)}
    window = tuple([sizes.get(axis, 1) for axis in range(image.ndim)])
    shifts = [given.get(axis, 0) for axis in range(image.ndim)]
    if convolves:
        shifts = [size % 2 - 1 - shift for size, shift in zip(window, shifts, strict=True)]
    weights, widths = flip(weights) if convolves else weights.conj(), margins(window, shifts)
    if dtype.kind not in "fc" and along_line:
        options = {"axis": axes[0], "origin": shifts[axes[0]], "mode": rule}
        return integer_filter("correlate1d", image, weights, cval, dtype, **options)
    weights = weights.reshape(window)
    if dtype.kind not in "fc":
        return integer_filter("correlate", image, weights, cval, dtype, origin=tuple(shifts), mode=rule)
    x, weights = _alike(image, weights)
    sums = window_sums if along_line or not x.size else footprint_sums
    return sums(extended(x, widths, rule, cval), weights).astype(dtype, copy=False)


def correlate(
    input: TensorLike,
    weights: TensorLike,
    output: Output = None,
    mode: str = "reflect",
    cval: TensorLike = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Tensor:
    """The sum over each sample's neighbourhood, by conjugated weights. Gradients reach `cval` too.

    Limit: `output` cannot be an array.
    """
    image = operand(input)
    axes = chosen_axes(axes, image)
    origins = per_axis(origin, len(axes), "origin")
    return _filtered(
        image, operand(weights), axes, origins, output=output, mode=mode, cval=cval, convolves=False
    )


def correlate1d(
    input: TensorLike,
    weights: TensorLike,
    axis: int = -1,
    output: Output = None,
    mode: str = "reflect",
    cval: TensorLike = 0.0,
    origin: int = 0,
) -> Tensor:
    """`correlate` along one axis.

    Limit: `output` cannot be an array.
    """
    image = operand(input)
    axes, w = [normalize_axis_index(axis, image.ndim)], operand(weights)
    return _filtered(
        image, w, axes, [origin], output=output, mode=mode, cval=cval, convolves=False, along_line=True
    )


def convolve(
    input: TensorLike,
    weights: TensorLike,
    output: Output = None,
    mode: str = "reflect",
    cval: TensorLike = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Tensor:
    """`correlate` with the weights reversed, and not conjugated.

    Limit: `output` cannot be an array.
    """
    image = operand(input)
    axes = chosen_axes(axes, image)
    origins = per_axis(origin, len(axes), "origin")
    return _filtered(
        image, operand(weights), axes, origins, output=output, mode=mode, cval=cval, convolves=True
    )


def convolve1d(
    input: TensorLike,
    weights: TensorLike,
    axis: int = -1,
    output: Output = None,
    mode: str = "reflect",
    cval: TensorLike = 0.0,
    origin: int = 0,
) -> Tensor:
    """`convolve` along one axis.

    Limit: `output` cannot be an array.
    """
    image = operand(input)
    axes, w = [normalize_axis_index(axis, image.ndim)], operand(weights)
    return _filtered(
        image, w, axes, [origin], output=output, mode=mode, cval=cval, convolves=True, along_line=True
    )
