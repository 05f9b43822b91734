"""Diagonals and triangles of matrices."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autotape.core.convert import cast, check_numeric, operand
from autotape.core.op import FIRST_INPUT, Case, Family
from autotape.core.tensor import BORROWED, Array, Spec, Tensor, TensorLike, wrap
from autotape.core.views import note_view
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.ops.declare import primitive
from autotape.ops.numpy.creation import arange
from autotape.ops.numpy.elementwise import where
from autotape.ops.numpy.indexing import add_slices
from autotape.ops.numpy.shapes import as_tensor, broadcast_to, moveaxis, ravel, reshape
from autotape.sizes.shapes import static_int, static_size
from autotape.sizes.symbolic import has_sizes

__all__ = ["diag", "diagflat", "diagonal", "fill_diagonal", "trace", "tri", "tril", "triu"]


def _length(rows: int, columns: int, offset: int) -> int:
    return max(min(rows + min(offset, 0), columns - max(offset, 0)), 0)


def _flat_diagonal(rows: int, columns: int, offset: int) -> slice:
    """Where a diagonal lies in the flattened matrix."""
    start, length = offset if offset >= 0 else -offset * columns, _length(rows, columns, offset)
    return slice(start, start + (length - 1) * (columns + 1) + 1, columns + 1) if length else slice(0, 0, 1)


def _expand_diagonal(x: Tensor, *, offset: int) -> Tensor:
    *batch, rows, columns = x.shape
    return reshape(x, (*batch, rows * columns))[..., _flat_diagonal(rows, columns, offset)]


# Its expansion would copy a strided matrix, and so be neither cheap nor a view.
@primitive(
    "diagonal",
    Family.STACKED,
    selects=True,
    linear_in=FIRST_INPUT,
    shape_rule=lambda x, offset: Spec((*x.shape[:-2], _length(x.shape[-2], x.shape[-1], offset)), x.dtype),
    expand=_expand_diagonal,
    cases=[Case((3, 3), offset=0), Case((2, 4), offset=1), Case((4, 2), offset=-1), Case((2, 2), offset=3)],
)
def diagonal_op(x: Array, *, offset: int) -> Array:
    return x.diagonal(offset, -2, -1)


def diagonal_view(a: Tensor, offset: int, axis1: int, axis2: int) -> Tensor:
    """Like `diagonal`, but writable."""
    axes = normalize_axis_tuple((axis1, axis2), a.ndim)
    matrices = a if axes == (a.ndim - 2, a.ndim - 1) else moveaxis(a, axes, (-2, -1))
    result: Tensor = diagonal_op(matrices, offset=offset)
    if matrices._id != BORROWED:
        note_view(result, matrices, operand(matrices), diagonal_op.op, {"offset": offset})
    return result


def on_diagonal(v: Tensor, rows: int, columns: int, offset: int = 0) -> Tensor:
    """Matrices of zeros, with the last axis of `v` on one diagonal."""
    batch = v.shape[:-1]
    index = (*[slice(0, size, 1) for size in batch], _flat_diagonal(rows, columns, offset))
    flat = add_slices(v, shape=(*batch, rows * columns), indices=(index,))
    return reshape(flat, (*batch, rows, columns)).copy()


def diagonal(a: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """A read-only view of the diagonals over two axes, along a new last axis."""
    a = as_tensor(a)
    if a.ndim < 2:
        raise ArgumentError(f"a diagonal needs at least two dimensions, but the shape is {a.shape}")
    result = diagonal_view(a, static_int(offset, "offset"), axis1, axis2)
    return broadcast_to(result, result.shape)  # which makes it read-only


def diag(v: TensorLike, k: int = 0) -> Tensor:
    """Diagonal `k` of a matrix, or the square matrix that has a vector there."""
    v, k = as_tensor(v), static_int(k, "k")
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ArgumentError(f"diag needs a vector or a matrix, but the shape is {v.shape}")
    return on_diagonal(v, v.size + abs(k), v.size + abs(k), k)


def diagflat(v: TensorLike, k: int = 0) -> Tensor:
    """The square matrix that has the flattened `v` on diagonal `k`."""
    return diag(ravel(v), k)


def trace(
    a: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Tensor:
    """The sums along the diagonals over two axes."""
    return diagonal(a, offset, axis1, axis2).sum(-1, dtype, out)


def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = float) -> Tensor:
    """Ones on and below diagonal `k`, and zeros above it."""
    dtype = check_numeric(np.dtype(dtype), "the requested dtype")
    if has_sizes((N, M, k)):
        return cast(arange(k, k + N)[:, None] >= arange(N if M is None else M), dtype)
    rows = static_int(N, "N")
    return wrap(np.tri(rows, rows if M is None else static_int(M, "M"), static_int(k, "k"), dtype))


def _lower_mask(m: Tensor, k: int) -> Tensor:
    if not m.ndim:
        raise ArgumentTypeError("a 0-d tensor has no triangles. Pass a matrix, or a stack of them.")
    return tri(m.shape[-min(m.ndim, 2)], m.shape[-1], k, bool)


def tril(m: TensorLike, k: int = 0) -> Tensor:
    """The matrices with zeros above diagonal `k`."""
    m = operand(m)
    return where(_lower_mask(m, k), m, np.zeros((), m.dtype))


def triu(m: TensorLike, k: int = 0) -> Tensor:
    """The matrices with zeros below diagonal `k`."""
    m = operand(m)
    return where(_lower_mask(m, static_size(k, "k") - 1), np.zeros((), m.dtype), m)


def fill_diagonal(a: TensorLike, val: TensorLike, wrap: bool = False) -> None:
    """Write `val`, repeated as needed, on the main diagonal of `a`."""
    if not isinstance(a, Tensor | np.ndarray):
        raise ArgumentTypeError(
            f"fill_diagonal writes in place, so it needs a tensor, not {type(a).__name__}"
        )
    marks = np.zeros(a.shape, bool)
    np.fill_diagonal(marks, True, wrap)
    places, entries = marks.nonzero(), ravel(val)
    if entries.size:
        a[places] = entries[np.arange(len(places[0])) % entries.size]
