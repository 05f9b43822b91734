"""Matrix products."""

import math
from typing import Any

import numpy as np

from autotape.core.convert import operand
from autotape.core.dispatch import NO_ATTRIBUTES, active, run, run_binary
from autotape.core.op import Case, Family, Op
from autotape.core.tensor import Array, Shape, Shaped, Spec, Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.kernels.library import matmul as kernels
from autotape.ops.batching import Batch
from autotape.ops.declare import deliver, primitive, refuse_options
from autotape.ops.numpy.shapes import moveaxis, reshape_op
from autotape.ops.numpy.sparse.arrays import sparse_product
from autotape.ops.numpy.sparse.entries import is_sparse
from autotape.ops.numpy.ufuncs import with_options
from autotape.sizes.shapes import broadcast_shapes

__all__ = ["dot", "matmul"]


def _product_spec(x: Shaped, y: Shaped) -> Spec:
    if not x.shape or not y.shape or x.shape[-1] != y.shape[-min(2, len(y.shape))]:
        raise ArgumentError(
            f"matmul cannot multiply shapes {x.shape} and {y.shape}: the last axis of the first must match "
            "the second to last of the second, or its only one"
        )
    columns = y.shape[-1:] if len(y.shape) > 1 else ()
    try:
        batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
    except ValueError:
        raise ArgumentError(
            f"matmul cannot multiply shapes {x.shape} and {y.shape}: their leading axes do not broadcast"
        ) from None
    return Spec(batch + x.shape[-2:-1] + columns, np.result_type(x.dtype, y.dtype))


def _batch_product(batch: Batch, op: Op, x: Tensor, y: Tensor) -> Tensor:
    shape = (batch.size, *_product_spec(x, y).shape)
    # With a shared matrix, the examples are the rows of one product.
    if not batch.holds(y) and y.ndim <= 2:
        return batch.run(op, (batch.whole(x), y))
    if not batch.holds(x) and x.ndim <= 2 and y.ndim == 1:
        return batch.run(op, (batch.whole(y), x.T))

    def matrices(factor: Tensor, own: Shape) -> Tensor:
        if not batch.holds(factor):
            return reshape_op(factor, shape=own)
        ones = [1] * (max(x.ndim, y.ndim, 2) - len(own))
        return reshape_op(batch.whole(factor), shape=(batch.size, *ones, *own))

    left = matrices(x, x.shape if x.ndim > 1 else (1, *x.shape))
    right = matrices(y, y.shape if y.ndim > 1 else (*y.shape, 1))
    return batch.example(reshape_op(run(op, (left, right), {}), shape=shape))


@primitive(
    "matmul",
    Family.CONTRACTION,
    shape_rule=_product_spec,
    batching_rule=_batch_product,
    bilinear=True,
    cases=[
        Case((2, 3), (3, 4)),
        Case((3,), (3,)),
        Case((2, 3), (3,)),
        Case((3,), (3, 2)),
        Case((2, 2, 3), (3,)),
        Case((3,), (2, 3, 2)),
        Case((2, 2, 3), (3, 2)),
        Case((2, 3), (2, 3, 2)),
        Case((2, 1, 2, 3), (3, 3, 1)),
        Case((2, 0), (0, 3)),
    ],
)
def matmul_op(x: Array, y: Array) -> Any:
    try:
        return kernels.matmul(x, y)
    except ValueError:
        _product_spec(Spec(x.shape, x.dtype), Spec(y.shape, y.dtype))  # which says it more plainly
        raise


_MATMUL = matmul_op.op


def matmul(x: TensorLike, y: TensorLike, /, out: Any = None, **options: Any) -> Tensor:
    """The matrix product, over the last two axes. Leading axes broadcast, and vectors are allowed.

    Either operand may be sparse, and is never made dense.

    Limit: outside `at.function`, SciPy's own sparse matrices take a tensor on their right only through `@`.
    """
    if (
        out is None
        and not options
        and (result := active().shortcut(_MATMUL, NO_ATTRIBUTES, x, y)) is not None
    ):
        return result
    if (type(x) is not Tensor and is_sparse(x)) or (type(y) is not Tensor and is_sparse(y)):
        refuse_options("matmul with a sparse matrix", **options)
        return deliver(sparse_product(x, y), out)
    if out is not None or options:
        return with_options(matmul, (x, y), out, **options)
    return run_binary(_MATMUL, operand(x), operand(y))


def dot(a: TensorLike, b: TensorLike, out: Any = None) -> Tensor:
    """The sum of products over the last axis of `a` and the second to last of `b`."""
    if is_sparse(a) or is_sparse(b):
        product = sparse_product(a, b)
        stacked = is_sparse(a) and a.ndim == 2 and product.ndim > 2
        return deliver(moveaxis(product, -2, 0).copy() if stacked else product, out)
    a, b = operand(a), operand(b)
    if not a.ndim or not b.ndim:
        return deliver(a * b, out)
    if b.ndim <= 2:
        return deliver(matmul_op(a, b), out)
    rest = b.shape[:-2] + b.shape[-1:]
    columns = moveaxis(b, -2, 0).reshape((b.shape[-2], math.prod(rest)))
    return deliver(matmul_op(a, columns).reshape(a.shape[:-1] + rest), out)
