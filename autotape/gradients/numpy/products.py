"""Gradients of the matrix product. The sweep sums over the batch axes that were broadcast."""

import math

from autotape.core.tensor import Shape, Tensor
from autotape.gradients.declare import gradient_of
from autotape.graph.guesses import guess_kept, may_not_be_finite, without_unused
from autotape.ops.numpy.products import matmul_op
from autotape.ops.numpy.shapes import reshape_op, transpose_op
from autotape.sizes.shapes import stretched_axes


def _transposed(x: Tensor) -> Tensor:
    rank = x.ndim
    return transpose_op(x, axes=(*range(rank - 2), rank - 1, rank - 2))


def _rows(x: Tensor) -> Tensor:
    """All batches as one matrix, so that one product sums over them."""
    return x if x.ndim == 2 else reshape_op(x, shape=(math.prod(x.shape[:-1]), x.shape[-1]))


def _used(g: Tensor, axis: int, shape: Shape) -> Tensor:
    """Whether each row or column of a factor of this shape meets any upstream that is not zero."""
    used = (g != 0).any(axis, keepdims=True)
    kept = (*shape[:-2], *used.shape[-2:])
    return used.any(stretched_axes(used.shape, kept)).reshape(kept)


def _outer(g: Tensor, x: Tensor) -> Tensor:
    product = g * x
    return guess_kept(product, (g != 0) | (product == product)) if may_not_be_finite(x) else product


@gradient_of("matmul", wrt="x")
def matmul_gradient_x(g: Tensor, y: Tensor, shapes: list[Shape]) -> Tensor:
    if y.ndim == 1:
        return _outer(g[..., None], y)
    y = without_unused(y, lambda: _used(g if len(shapes[0]) > 1 else g[..., None, :], -2, y.shape))
    if len(shapes[0]) == 1:
        return matmul_op(y, g) if y.ndim == 2 else matmul_op(y, g[..., None])[..., 0]
    if len(shapes[0]) == 2 and y.ndim > 2:
        return matmul_op(_transposed(_rows(_transposed(g))), _rows(_transposed(y)))
    return matmul_op(g, _transposed(y))


@gradient_of("matmul", wrt="y")
def matmul_gradient_y(g: Tensor, x: Tensor, shapes: list[Shape]) -> Tensor:
    rank = len(shapes[1])
    if x.ndim == 1:
        return _outer(g, x) if rank == 1 else _outer(g[..., None, :], x[:, None])
    x = without_unused(x, lambda: _used(g if rank > 1 else g[..., None], -1, x.shape))
    if rank == 1:
        return matmul_op(g if g.ndim == 1 else g.ravel(), _rows(x))
    if rank == 2:
        x, g = _rows(x), _rows(g)
    return matmul_op(_transposed(x), g)
