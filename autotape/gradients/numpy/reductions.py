"""Gradients of the reductions."""

from autotape.core.tensor import Shape, Tensor
from autotape.gradients.declare import gradient_of
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.creation import ones
from autotape.ops.numpy.logic import isnan
from autotape.ops.numpy.reductions import Axes, count_of
from autotape.ops.numpy.shapes import broadcast_op, concatenate, moveaxis, reshape_op
from autotape.sizes.shapes import map_sizes, reduced_shape


def with_kept_axes(reduced: Tensor, shape: Shape, axis: Axes) -> Tensor:
    """A reduction's result or upstream, ready to broadcast against its input of `shape`."""
    kept = reduced_shape(shape, axis, True)
    if kept[len(kept) - reduced.ndim :] == reduced.shape:
        return reduced
    return reshape_op(reduced, shape=kept)


@gradient_of("sum")
def sum_gradient(g: Tensor, axis: Axes, shapes: list[Shape]) -> Tensor:
    return broadcast_op(with_kept_axes(g, shapes[0], axis), shape=shapes[0])


@gradient_of("mean")
def mean_gradient(g: Tensor, axis: Axes, shapes: list[Shape]) -> Tensor:
    return sum_gradient(g / map_sizes(max, count_of(shapes[0], axis), 1), axis, shapes)


@gradient_of("max")
@gradient_of("min")
def extremum_gradient(g: Tensor, x: Tensor, out: Tensor, axis: Axes) -> Tensor:
    winners = (x == with_kept_axes(out, x.shape, axis)) | isnan(x)
    g = with_kept_axes(g, x.shape, axis)
    return ew.where(winners, g / winners.sum(axis, g.real.dtype, keepdims=True), 0)


@gradient_of("prod")
def prod_gradient(g: Tensor, x: Tensor, axis: Axes) -> Tensor:
    leading = range(len(axis))
    moved = moveaxis(x, axis, leading)
    factors = moved.reshape((count_of(x.shape, axis), *moved.shape[len(axis) :]))
    others = moveaxis(_products_of_others(factors).reshape(moved.shape), leading, axis)
    return with_kept_axes(g, x.shape, axis) * others


def _products_of_others(x: Tensor) -> Tensor:
    """For each row, the product of the other rows. It never divides, so zeros do no harm at any order."""
    if len(x) < 2:
        return ones(x.shape, x.dtype)
    half = len(x) // 2
    first, second, odd = x[:half], x[half : 2 * half], x[2 * half :]
    others = _products_of_others(concatenate([first * second, odd]))
    return concatenate([others[:half] * second, others[:half] * first, others[half:]])
