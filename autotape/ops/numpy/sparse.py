"""The product of a constant SciPy sparse matrix and a tensor."""

import math
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any

import numpy as np

from autotape.core.convert import cast, operand
from autotape.core.op import FIRST_INPUT, Case, Family
from autotape.core.tensor import Array, Spec, Tensor, TensorLike
from autotape.errors import ArgumentError, UnsupportedError
from autotape.ops.declare import primitive
from autotape.ops.numpy.indexing import gather, scatter_add
from autotape.ops.numpy.shapes import moveaxis, swapaxes


@dataclass(eq=False, repr=False)  # the compiler tells attributes apart by their repr, here an address
class Snapshot:
    """A private copy of a matrix in compressed rows, or the transpose of one."""

    data: Array
    indices: Array
    starts: Array
    shape: tuple[int, int]
    is_transposed: bool = False

    # There is a new one for each product, which a cache keyed by attributes would only keep alive.
    __hash__ = None  # type: ignore[assignment]

    def transposed(self) -> "Snapshot":
        return replace(self, shape=self.shape[::-1], is_transposed=not self.is_transposed)

    def __str__(self) -> str:
        return f"sparse{self.shape}"


def _expand(x: Tensor, *, matrix: Snapshot) -> Tensor:
    rows, columns = np.repeat(np.arange(len(matrix.starts) - 1), np.diff(matrix.starts)), matrix.indices
    if matrix.is_transposed:
        rows, columns = columns, rows
    terms = gather(moveaxis(x, -1, 0), columns) * matrix.data.reshape(len(rows), *[1] * (x.ndim - 1))
    return moveaxis(scatter_add(terms, rows, shape=(matrix.shape[0], *x.shape[:-1])), 0, -1)


def _product_spec(x: Any, matrix: Snapshot) -> Spec:
    return Spec((*x.shape[:-1], matrix.shape[0]), np.result_type(x.dtype, matrix.data.dtype))


_SAMPLE = Snapshot(np.array([2, -1, 3], np.float32), np.array([0, 1, 1]), np.array([0, 2, 2, 3]), (3, 2))


@primitive(
    "sparse.matmul",
    Family.STACKED,
    linear_in=FIRST_INPUT,
    shape_rule=_product_spec,
    expand=_expand,
    cases=[Case((2,), matrix=_SAMPLE), Case((2, 2, 3), matrix=_SAMPLE.transposed())],
)
def sparse_matmul_op(x: Array, *, matrix: Snapshot) -> Array:
    """The matrix times each vector along the last axis."""
    from scipy import sparse

    layout = sparse.csc_array if matrix.is_transposed else sparse.csr_array
    vectors = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    product = layout((matrix.data, matrix.indices, matrix.starts), matrix.shape) @ vectors.T
    return product.T.reshape(*x.shape[:-1], matrix.shape[0])


def is_sparse(value: Any) -> bool:
    return type(value) not in (Tensor, np.ndarray) and hasattr(type(value), "tocsr")


def sparse_product(x: TensorLike, y: TensorLike) -> Tensor:
    """`x @ y`, of which one is sparse."""
    on_left = is_sparse(x)
    given, dense = (x, y) if on_left else (y, x)
    if is_sparse(dense) or given.ndim > 2:
        raise UnsupportedError(
            "matmul takes one sparse operand, of one or two dimensions. Multiply sparse arrays with SciPy."
        )
    dense = operand(dense)
    by_columns = on_left and dense.ndim > 1
    if not dense.ndim or dense.shape[-2 if by_columns else -1] != given.shape[-1 if on_left else 0]:
        shapes = [given.shape, dense.shape][:: 1 if on_left else -1]
        raise ArgumentError(f"matmul cannot multiply shapes {shapes[0]} and {shapes[1]}")
    rows = (given if given.ndim == 2 else given.reshape((1, given.shape[0]))).tocsr()
    dtype = np.result_type(rows.dtype, dense.dtype)
    dtype = np.dtype(np.float32) if dtype == np.float16 else dtype  # as in SciPy
    stored = rows.indptr[-1]
    matrix = Snapshot(
        rows.data[:stored].astype(dtype), rows.indices[:stored].copy(), rows.indptr.copy(), rows.shape
    )
    vectors = cast(swapaxes(dense, -1, -2) if by_columns else dense, dtype)
    result = sparse_matmul_op(vectors, matrix=matrix if on_left or given.ndim == 1 else matrix.transposed())
    if given.ndim == 1:
        return result[..., 0].copy()
    return swapaxes(result, -1, -2).copy() if by_columns else result


def is_sparse_product(frame: FrameType) -> bool:
    """Whether the frame is SciPy's `matrix @ other`. That defers only to what becomes a 0-d object array."""
    if not frame.f_globals.get("__name__", "").startswith("scipy.sparse."):
        return False
    while frame.f_code.co_name == "_matmul_dispatch" and frame.f_back:
        frame = frame.f_back
    return frame.f_code.co_name == "__matmul__"
