"""Resampling at given points, and on shifted, scaled or sheared grids."""

from collections.abc import Sequence

import numpy as np

from autotape.core.convert import operand, peek
from autotape.core.tensor import Array, Tensor, TensorLike
from autotape.errors import ArgumentTypeError
from autotape.ndimage.arguments import ImageError, Output, double, output_dtype, per_axis
from autotape.ndimage.sampling import Spline, rounded_to
from autotape.ops.numpy.checks import checked
from autotape.sizes.shapes import static_shape


def _real(value: TensorLike, name: str) -> Tensor:
    x = double(value)
    if x.dtype.kind == "c":
        raise ArgumentTypeError(f"{name} must be real, not complex")
    return x


def _numbers(value: TensorLike, count: int, name: str) -> list[Tensor]:
    numbers = [_real(item, name) for item in per_axis(value, count, name)]
    if any(number.ndim for number in numbers):
        raise ImageError(f"{name} must be one number, or one for each axis")
    return numbers


def map_coordinates(
    input: TensorLike,
    coordinates: TensorLike,
    output: Output = None,
    order: int = 3,
    mode: str = "constant",
    cval: TensorLike = 0.0,
    prefilter: bool = True,
) -> Tensor:
    """The image at real `coordinates`, by a spline. Gradients reach the image, the coordinates and `cval`.

    On a grid line, where `order=1` has a kink, the slope is that of one side.

    Limit: `output` cannot be an array.
    """
    image, points = operand(input), _real(coordinates, "coordinates")
    if points.ndim < 2 or len(points) != image.ndim:
        raise ImageError(
            f"coordinates need a row of points for each of {image.ndim} axes, but have shape {points.shape}"
        )
    dtype = output_dtype(output, image)
    return rounded_to(Spline(image, order, mode, cval, prefilter).at_points(list(points)), dtype)


def shift(
    input: TensorLike,
    shift: TensorLike,
    output: Output = None,
    order: int = 3,
    mode: str = "constant",
    cval: TensorLike = 0.0,
    prefilter: bool = True,
) -> Tensor:
    """The image moved by a real number of samples along each axis. Gradients reach `shift` too.

    Limit: `output` cannot be an array.
    """
    image = operand(input)
    dtype, steps = output_dtype(output, image), _numbers(shift, image.ndim, "shift")
    grid = [-step + np.arange(size) for size, step in zip(image.shape, steps, strict=True)]
    return rounded_to(Spline(image, order, mode, cval, prefilter).on_grid(grid), dtype)


def zoom(
    input: TensorLike,
    zoom: TensorLike,
    output: Output = None,
    order: int = 3,
    mode: str = "constant",
    cval: TensorLike = 0.0,
    prefilter: bool = True,
    *,
    grid_mode: bool = False,
) -> Tensor:
    """The image on a grid with `zoom` times as many samples. That factor only chooses the result's shape.

    Limit: `output` cannot be an array.
    """
    image = operand(input)
    factors = [
        peek(factor, "Choosing the shape of a zoom")[()] for factor in per_axis(zoom, image.ndim, "zoom")
    ]
    dtype, grid = output_dtype(output, image), list[Array]()
    spline = Spline(image, order, mode, cval, prefilter and any(factor != 1 for factor in factors))
    if prefilter and all(factor == 1 for factor in factors):
        return image.astype(dtype)
    for size, factor in zip(image.shape, factors, strict=True):
        if (count := int(np.rint(size * factor))) < 0:
            raise ImageError(f"zoom must not be negative, but is {factor}")
        if grid_mode:
            grid.append((np.arange(count) + 0.5) * (size / max(count, 1)) - 0.5)
        else:
            grid.append(np.arange(count) * ((size - 1) / max(count - 1, 1)))
    return rounded_to(spline.on_grid(list(map(operand, grid))), dtype)


def affine_transform(
    input: TensorLike,
    matrix: TensorLike,
    offset: TensorLike = 0.0,
    output_shape: Sequence[int] | None = None,
    output: Output = None,
    order: int = 3,
    mode: str = "constant",
    cval: TensorLike = 0.0,
    prefilter: bool = True,
) -> Tensor:
    """The image at `matrix @ index + offset` for each index of the result. Gradients reach both.

    Limit: `output` cannot be an array. The last row of a homogeneous matrix is fixed, and gets no gradient.
    """
    image, matrix = operand(input), _real(matrix, "matrix")
    rank, dtype = image.ndim, output_dtype(output, image)
    shape = image.shape if output_shape is None else static_shape(output_shape)
    spline = Spline(image, order, mode, cval, prefilter)
    if matrix.shape == (rank + 1, rank + 1):
        is_affine = (matrix[rank] == np.eye(rank + 1)[rank]).all()
        matrix = checked(
            matrix[:rank], is_affine, "the last row of a homogeneous matrix must be 0, ..., 0, 1"
        )
    if matrix.shape == (rank, rank + 1):
        matrix, offset = matrix[:, :rank], matrix[:, rank]
    offsets = _numbers(offset, rank, "offset")
    if matrix.shape == (rank,) and len(shape) == rank:
        grid = [matrix[i] * np.arange(size) + offsets[i] for i, size in enumerate(shape)]
        return rounded_to(spline.on_grid(grid), dtype)
    if matrix.shape != (rank, len(shape)) or not shape:
        raise ImageError(f"a matrix of shape {matrix.shape} cannot map {len(shape)} axes to {rank}")
    for j, index in enumerate(np.indices(shape, float, sparse=True)):
        offsets = [total + matrix[i, j] * index for i, total in enumerate(offsets)]
    return rounded_to(spline.at_points(offsets), dtype)
