"""Matrix products."""

import math
from typing import Any

import numpy as np

from autotape.core.convert import operand
from autotape.core.dispatch import run_pair
from autotape.core.registry import OPS, Case, Family, Spec
from autotape.core.tensor import Array, Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.kernels import matmul as kernels
from autotape.ops.declare import deliver, primitive, public, refuse_options, with_options
from autotape.ops.shapes import moveaxis
from autotape.ops.sparse import is_sparse, sparse_product

__all__ = ["dot", "matmul"]


def _product_spec(x: Spec, y: Spec) -> Spec:
    if not x.shape or not y.shape or x.shape[-1] != y.shape[-min(2, len(y.shape))]:
        raise ArgumentError(
            f"matmul cannot multiply shapes {x.shape} and {y.shape}: the last axis of the first must match "
            "the second to last of the second, or its only one"
        )
    columns = y.shape[-1:] if len(y.shape) > 1 else ()
    try:
        batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    except ValueError:
        raise ArgumentError(
            f"matmul cannot multiply shapes {x.shape} and {y.shape}: their leading axes do not broadcast"
        ) from None
    return Spec(batch + x.shape[-2:-1] + columns, np.result_type(x.dtype, y.dtype))


@primitive(
    "matmul",
    Family.CONTRACTION,
    infer=_product_spec,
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


_MATMUL = OPS["matmul"]


@public()
def matmul(x: TensorLike, y: TensorLike, /, out: Any = None, **options: Any) -> Tensor:
    """The matrix product, over the last two axes. Leading axes broadcast, and vectors are allowed.

    Either operand may be a SciPy sparse matrix or array, which is a constant and is never made dense.

    Limit: a sparse matrix takes a tensor in `matrix @ tensor`, but not in `matrix * tensor` or the `dot`
    method of a COO array. A compiled function keeps the values that the matrix had when it was traced.
    """
    if (type(x) is not Tensor and is_sparse(x)) or (type(y) is not Tensor and is_sparse(y)):
        refuse_options("matmul with a sparse matrix", **options)
        return deliver(sparse_product(x, y), out)
    if out is not None or options:
        return with_options(matmul, (x, y), out, **options)
    return run_pair(_MATMUL, operand(x), operand(y))


@public()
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
