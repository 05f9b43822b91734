"""Filters that smooth or differentiate, one axis at a time."""

import functools
import operator
from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autotape.core.convert import operand, peek
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.ndimage.arguments import (
    ImageError,
    Ints,
    Modes,
    Output,
    chosen_axes,
    double,
    output_dtype,
    per_axis,
)
from autotape.ndimage.boundaries import extended, rule_of
from autotape.ndimage.correlation import convolve1d, correlate1d, margins
from autotape.ndimage.integer_filters import integer_filter
from autotape.ndimage.sliding import box_sums
from autotape.ops.numpy.checks import checked
from autotape.ops.numpy.elementwise import exp, where
from autotape.ops.numpy.shapes import with_size
from autotape.sizes.shapes import static_int

_LEAST_SIGMA = 1e-15  # up to which SciPy leaves an axis as it is
_SIZING = "Choosing the size of a Gaussian filter, for which you can pass radius=,"


def _radius(sigma: TensorLike, truncate: TensorLike, radius: int | None) -> int:
    if radius is None:
        radius = int(float(peek(truncate, _SIZING)) * peek(sigma, _SIZING).item() + 0.5)
    if not hasattr(radius, "__index__") or (reach := static_int(radius, "radius")) < 0:
        raise ArgumentError(f"radius, or truncate * sigma, must be a whole number from 0 up, not {radius!r}")
    return reach


def _gaussian(sigma: Tensor, order: int, radius: int) -> Tensor:
    offsets, precision = np.arange(-radius, radius + 1.0), 1 / (sigma * sigma)
    bell = exp(-0.5 * precision * offsets**2)
    lower = weights = bell / bell.sum()
    for n in range(order):  # the recurrence of Hermite's polynomials
        lower, weights = weights, -precision * (weights * offsets + n * lower)
    return weights


def gaussian_filter1d(
    input: TensorLike,
    sigma: TensorLike,
    axis: int = -1,
    order: int = 0,
    output: Output = None,
    mode: str = "reflect",
    cval: TensorLike = 0.0,
    truncate: TensorLike = 4.0,
    *,
    radius: int | None = None,
) -> Tensor:
    """`gaussian_filter` along one axis.

    Limit: `output` cannot be an array. Without `radius`, compiled code needs the value of `sigma`.
    """
    image, width = operand(input), double(sigma)
    if width.ndim:
        raise ArgumentError(f"sigma must be one number for each axis, but has shape {width.shape}")
    if (order := static_int(order, "order")) < 0:
        raise ArgumentError(f"order must not be negative, but is {order}")
    radius, dtype = _radius(sigma, truncate, radius), output_dtype(output, image)
    width = checked(width, width != 0, "sigma must not be zero. gaussian_filter leaves such an axis out.")
    if dtype.kind not in "fc":
        options = {"axis": normalize_axis_index(axis, image.ndim), "mode": rule_of(mode)}
        return integer_filter(
            "gaussian_filter1d", image, width, cval, dtype, order=order, radius=radius, **options
        )
    return convolve1d(image, _gaussian(width, order, radius), axis, dtype, mode, cval)


def gaussian_filter(
    input: TensorLike,
    sigma: TensorLike,
    order: Ints = 0,
    output: Output = None,
    mode: Modes = "reflect",
    cval: TensorLike = 0.0,
    truncate: TensorLike = 4.0,
    *,
    radius: int | Sequence[int | None] | None = None,
    axes: Ints | None = None,
) -> Tensor:
    """The image convolved with a Gaussian, or with its derivative of some `order`.

    Gradients reach `sigma` and `cval` too. They hold the radius fixed.

    Limit: `output` cannot be an array. Without `radius`, compiled code needs the value of `sigma`.
    """
    result = image = operand(input)
    axes, dtype = chosen_axes(axes, image), output_dtype(output, image)
    options = {"sigma": sigma, "order": order, "mode": mode, "radius": radius}
    columns = [per_axis(value, len(axes), name) for name, value in options.items()]
    for axis, width, n, how, reach in zip(axes, *columns, strict=True):
        blur = functools.partial(
            gaussian_filter1d,
            axis=axis,
            order=n,
            output=dtype,
            mode=how,
            cval=cval,
            truncate=truncate,
            radius=reach,
        )
        if reach is not None and isinstance(width, Tensor):  # its value may be unknown
            is_wide = width > _LEAST_SIGMA
            result = where(is_wide, blur(result, where(is_wide, width, 1)), result.astype(dtype, copy=False))
        elif peek(width, _SIZING) > _LEAST_SIGMA:
            result = blur(result, width)
    return result.astype(dtype, copy=result is image)


def uniform_filter1d(
    input: TensorLike,
    size: int,
    axis: int = -1,
    output: Output = None,
    mode: str = "reflect",
    cval: TensorLike = 0.0,
    origin: int = 0,
) -> Tensor:
    """`uniform_filter` along one axis.

    Limit: `output` cannot be an array.
    """
    image, size, origin = operand(input), static_int(size, "size"), static_int(origin, "origin")
    axis, dtype, rule = normalize_axis_index(axis, image.ndim), output_dtype(output, image), rule_of(mode)
    if size < 1:
        raise ImageError(f"size must be at least 1, but is {size}")
    widths = margins(with_size((1,) * image.ndim, axis, size), with_size((0,) * image.ndim, axis, origin))
    if dtype.kind not in "fc":
        return integer_filter(
            "uniform_filter1d", image, size, cval, dtype, axis=axis, mode=rule, origin=origin
        )
    return (box_sums(extended(double(image), widths, rule, cval), size, axis) / size).astype(
        dtype, copy=False
    )


def uniform_filter(
    input: TensorLike,
    size: Ints = 3,
    output: Output = None,
    mode: Modes = "reflect",
    cval: TensorLike = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Tensor:
    """The mean over a box around each sample.

    Limit: `output` cannot be an array. A NaN spoils only its boxes, where SciPy loses the rest of the line.
    """
    result = image = operand(input)
    axes, dtype = chosen_axes(axes, image), output_dtype(output, image)
    options = {"size": size, "mode": mode, "origin": origin}
    columns = [per_axis(value, len(axes), name) for name, value in options.items()]
    for axis, width, how, shift in zip(axes, *columns, strict=True):
        if (count := int(peek(width, "Choosing the size of a filter"))) > 1:
            result = uniform_filter1d(result, count, axis, dtype, how, cval, shift)
    return result.astype(dtype, copy=result is image)


def laplace(
    input: TensorLike,
    output: Output = None,
    mode: Modes = "reflect",
    cval: TensorLike = 0.0,
    *,
    axes: Ints | None = None,
) -> Tensor:
    """The sum of the second differences along the axes.

    Limit: `output` cannot be an array.
    """
    image = operand(input)
    axes, dtype = chosen_axes(axes, image), output_dtype(output, image)
    pairs = zip(axes, per_axis(mode, len(axes), "mode"), strict=True)
    terms = [correlate1d(image, [1.0, -2.0, 1.0], axis, dtype, how, cval) for axis, how in pairs]
    return functools.reduce(operator.add, terms) if terms else image.astype(dtype)


def _edges(image: Tensor, axis: int, output: Output, mode: Modes, cval: TensorLike, centre: float) -> Tensor:
    axis, modes = normalize_axis_index(axis, image.ndim), per_axis(mode, image.ndim, "mode")
    result = correlate1d(image, [-1.0, 0.0, 1.0], axis, output, modes[axis], cval)
    for other, how in enumerate(modes):
        if other != axis:
            result = correlate1d(result, [1.0, centre, 1.0], other, None, how, cval)
    return result


def sobel(
    input: TensorLike, axis: int = -1, output: Output = None, mode: Modes = "reflect", cval: TensorLike = 0.0
) -> Tensor:
    """The central difference along `axis`, smoothed along the others with the weights 1, 2, 1.

    Limit: `output` cannot be an array.
    """
    return _edges(operand(input), axis, output, mode, cval, 2.0)


def prewitt(
    input: TensorLike, axis: int = -1, output: Output = None, mode: Modes = "reflect", cval: TensorLike = 0.0
) -> Tensor:
    """The central difference along `axis`, smoothed along the others with the weights 1, 1, 1.

    Limit: `output` cannot be an array.
    """
    return _edges(operand(input), axis, output, mode, cval, 1.0)
