"""Gradients of sorting and partitioning. Equal elements keep their order."""

from autotape.core.tensor import Tensor
from autotape.gradients.declare import gradient_of
from autotape.ops.numpy.creation import arange
from autotape.ops.numpy.indexing import scatter_add, take_along_axis
from autotape.ops.numpy.sorting import argsort_op


@gradient_of("sort")
def sort_gradient(g: Tensor, x: Tensor, axis: int) -> Tensor:
    grids = [arange(n).reshape(n, *[1] * (x.ndim - 1 - i)) for i, n in enumerate(x.shape)]
    return scatter_add(g, *grids[:axis], argsort_op(x, axis=axis), *grids[axis + 1 :], shape=x.shape)


@gradient_of("partition")
def partition_gradient(g: Tensor, x: Tensor, out: Tensor, axis: int) -> Tensor:
    # NumPy's argpartition may order the sides differently from its partition, so match elements by rank.
    return sort_gradient(take_along_axis(g, argsort_op(out, axis=axis), axis), x, axis)
