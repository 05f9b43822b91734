"""Weighted sums over a window that slides along every axis, which all direct convolutions come to."""

import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from autotape.core.tensor import Shape, Tensor
from autotape.kernels.library.convolution import Geometry
from autotape.ops.nn.convolution import conv
from autotape.ops.numpy.creation import zeros
from autotape.ops.numpy.elementwise import where
from autotape.ops.numpy.logic import isfinite
from autotape.ops.numpy.shapes import along, stack, transpose
from autotape.transforms.control_flow import cond, scan

# Up to this many weights, or results, each gets ops of its own, which fuse.
MOST_UNROLLED = 32
Term = Callable[[Tensor, Tensor], Tensor]


def _result_shape(x: Tensor, weights: Tensor) -> Shape:
    return tuple([n - k + 1 for n, k in zip(x.shape, weights.shape, strict=True)])


def _window(x: Tensor, corner: Sequence[int], shape: Shape) -> Tensor:
    return x[tuple([slice(start, start + size) for start, size in zip(corner, shape, strict=True)])]


def _unrolled(x: Tensor, weights: Tensor, term: Term) -> Tensor:
    shape = _result_shape(x, weights)
    terms = (term(_window(x, corner, shape), weights[corner]) for corner in np.ndindex(weights.shape))
    return functools.reduce(operator.add, terms)


def _looped(x: Tensor, weights: Tensor, term: Term, count: int) -> Tensor:
    """A loop over the first `count` axes of the weights. `term` deals with the others."""
    shape, outer = _result_shape(x, weights), weights.shape[:count]

    def step(total: Tensor, row: tuple[Tensor, Tensor]) -> tuple[Tensor, None]:
        (corner, part), window = row, x
        for axis in range(count):
            if outer[axis] > 1:
                window = along(window, axis, corner[axis] + np.arange(shape[axis]))
        return total + term(window, part), None

    corners = np.indices(outer).reshape(count, -1).T
    parts = weights.reshape((len(corners), *[1] * count, *weights.shape[count:]))
    return scan(step, zeros(shape, x.dtype), (corners, parts))[0]


def _in_planes(x: Tensor, weights: Tensor) -> Tensor:
    """For weights that extend along the last two axes alone."""
    plane, window = (1, *x.shape)[-2:], (1, *weights.shape)[-2:]
    layer = Geometry(
        (math.prod(x.shape[:-2]), *plane, 1), (*window, 1, 1), (1, 1), ((0, 0), (0, 0)), (1, 1), 1
    )
    sums = conv(x.reshape(layer.images), weights.reshape(layer.filters), layer=layer)
    return sums.reshape(_result_shape(x, weights))


def window_sums(x: Tensor, weights: Tensor) -> Tensor:
    """`sum(x[i + j] * weights[j])` over `j`, wherever that lies inside `x`. Both have one rank and dtype."""
    shape = _result_shape(x, weights)
    if not math.prod(shape):
        return zeros(shape, x.dtype)
    if weights.size <= min(MOST_UNROLLED, math.prod(shape)):
        return _unrolled(x, weights, operator.mul)
    if math.prod(shape) <= MOST_UNROLLED:
        sums = [(_window(x, i, weights.shape) * weights).sum(dtype=x.dtype) for i in np.ndindex(shape)]
        return stack(sums).reshape(shape)
    if x.dtype.char not in "fdFD":
        return _looped(x, weights, operator.mul, x.ndim)
    order = np.argsort(weights.shape, kind="stable").tolist()
    x, weights = transpose(x, order), transpose(weights, order)
    is_flat = math.prod(weights.shape[:-2]) == 1
    result = _in_planes(x, weights) if is_flat else _looped(x, weights, _in_planes, x.ndim - 2)
    return transpose(result, np.argsort(order).tolist())


def _unless_left_out(window: Tensor, weight: Tensor) -> Tensor:
    # A finite value stays, since it is the derivative in a weight that is zero.
    return where(isfinite(window) | (weight != 0), window, 0) * weight


def footprint_sums(x: Tensor, weights: Tensor) -> Tensor:
    """`window_sums`, in which a weight of zero leaves out a NaN or an infinity."""
    if weights.size <= MOST_UNROLLED:
        return _unrolled(x, weights, _unless_left_out)
    return cond(
        isfinite(x).all(),
        lambda: window_sums(x, weights),
        lambda: _looped(x, weights, _unless_left_out, x.ndim),
    )


def box_sums(x: Tensor, size: int, axis: int) -> Tensor:
    """`window_sums` for `size` ones along an axis, by doubling. A running sum would lose digits."""
    if size == 1:
        return x
    half, count = box_sums(x, size // 2, axis), x.shape[axis] - size + 1
    total = along(half, axis, slice(count)) + along(half, axis, slice(size // 2, size // 2 + count))
    return total + along(x, axis, slice(size - 1, None)) if size % 2 else total
