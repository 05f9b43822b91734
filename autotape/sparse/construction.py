"""Sparse arrays made of diagonals, and of other sparse arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from autotape.core.convert import operand
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.ops.numpy.elementwise import astype
from autotape.ops.numpy.shapes import broadcast_to, concatenate
from autotape.ops.numpy.sparse.arrays import SparseArray, as_sparse, sparse_array
from autotape.ops.numpy.sparse.entries import Entries, is_sparse, places, rearranged
from autotape.ops.numpy.sparse.formats import dia_matrix
from autotape.ops.numpy.sparse.pattern import pattern_of

Matrix = Any  # sparse, ours or SciPy's, or dense
Format = str | None
Dtype = DTypeLike | None


def issparse(x: object) -> bool:
    """Whether it is a sparse array, ours or SciPy's."""
    return is_sparse(x)


def isspmatrix(x: object) -> bool:
    """Whether it is of one of the older classes, for which `*` is the matrix product."""
    return is_sparse(x) and as_sparse(x)._is_matrix


def _made(entries: Entries, format: str, dtype: Dtype, is_matrix: bool) -> SparseArray:
    data = entries.data if dtype is None else astype(entries.data, dtype)
    return sparse_array(data, entries.pattern, format, is_matrix)


def _diagonals(diagonals: Any, offsets: TensorLike, shape: tuple[int, int] | None) -> Entries:
    steps = places(offsets)
    if not steps.ndim:
        if len(diagonals) and operand(diagonals[0]).ndim:
            raise ArgumentError("there are several diagonals, but one offset")
        diagonals, steps = [diagonals], steps[None]
    parts = [operand(diagonal).reshape(-1) for diagonal in diagonals]
    if len(parts) != len(steps) or len(set(steps)) != len(steps):
        raise ArgumentError(f"{len(parts)} diagonals need as many different offsets, not {steps}")
    m, n = shape or (len(parts[0]) + abs(int(steps[0])),) * 2
    rows = [np.arange(max(-k, 0), min(m, n - k)) for k in steps]
    for part, own, k in zip(parts, rows, steps, strict=True):
        if not -m <= k <= n or 1 != len(part) < len(own):
            raise ArgumentError(f"a diagonal of length {len(part)} does not fit offset {k} in shape {m, n}")
    data = concatenate([broadcast_to(x[: len(own)], own.shape) for x, own in zip(parts, rows, strict=True)])
    columns = np.concatenate([own + k for own, k in zip(rows, steps, strict=True)])
    floating = data if data.dtype.kind in "fc" else astype(data, float)
    return Entries(floating, pattern_of((m, n), np.concatenate(rows), columns))


def diags_array(
    diagonals: Any,
    /,
    *,
    offsets: TensorLike = 0,
    shape: tuple[int, int] | None = None,
    format: Format = None,
    dtype: Dtype = None,
) -> SparseArray:
    """An array with these diagonals. A single number fills its diagonal."""
    return _made(_diagonals(diagonals, offsets, shape), format or "dia", dtype, False)


def diags(
    diagonals: Any,
    offsets: TensorLike = 0,
    shape: tuple[int, int] | None = None,
    format: Format = None,
    dtype: Dtype = None,
) -> SparseArray:
    """`diags_array`, as a matrix for which `*` is the product."""
    return _made(_diagonals(diagonals, offsets, shape), format or "dia", dtype, True)


def spdiags(
    data: TensorLike, diags: TensorLike, m: Any = None, n: int | None = None, format: Format = None
) -> SparseArray:
    """A matrix whose diagonals are the rows of `data`, aligned by column."""
    shape = (operand(data).shape[-1],) * 2 if m is None else m if n is None else (m, n)
    return dia_matrix((data, diags), shape).asformat(format)


def eye_array(
    m: int, n: int | None = None, *, k: int = 0, dtype: DTypeLike = float, format: Format = None
) -> SparseArray:
    """Ones on one diagonal."""
    return diags_array([1], offsets=k, shape=(m, m if n is None else n), format=format, dtype=dtype)


def eye(
    m: int, n: int | None = None, k: int = 0, dtype: DTypeLike = float, format: Format = None
) -> SparseArray:
    """`eye_array`, as a matrix for which `*` is the product."""
    return diags([1], k, (m, m if n is None else n), format, dtype)


def identity(n: int, dtype: DTypeLike = float, format: Format = None) -> SparseArray:
    """The square `eye`."""
    return eye(n, dtype=dtype, format=format)


def _are_matrices(given: Sequence[Matrix]) -> bool:
    """As in SciPy, one sparse array among the operands makes the result an array."""
    return all(as_sparse(x)._is_matrix for x in given if is_sparse(x))


def _moved(
    move: Callable[..., Any], given: Sequence[Matrix], format: Format, dtype: Dtype = None
) -> SparseArray:
    found = rearranged(move, [as_sparse(x)._entries() for x in given], False)
    assert not isinstance(found, Tensor)
    return _made(found, format or "coo", dtype, _are_matrices(given))


def kron(A: Matrix, B: Matrix, format: Format = None) -> SparseArray:
    """The Kronecker product."""
    (a, first), (b, second) = as_sparse(A)._entries(), as_sparse(B)._entries()
    m, n = second.shape
    rows, columns = np.add.outer(first.rows * m, second.rows), np.add.outer(first.columns * n, second.columns)
    pattern = pattern_of((first.shape[0] * m, first.shape[1] * n), rows.ravel(), columns.ravel())
    return sparse_array((a[:, None] * b).flatten(), pattern, format or "csr", _are_matrices([A, B]))


def bmat(blocks: Sequence[Sequence[Matrix]], format: Format = None, dtype: Dtype = None) -> SparseArray:
    """Rows of blocks, joined. None is a block of zeros."""

    def joined(*labelled: Any) -> Any:
        rest = iter(labelled)
        return sparse.block_array([[None if x is None else next(rest) for x in row] for row in blocks])

    return _moved(joined, [x for row in blocks for x in row if x is not None], format, dtype)


def block_array(
    blocks: Sequence[Sequence[Matrix]], *, format: Format = None, dtype: Dtype = None
) -> SparseArray:
    """`bmat`, as an array."""
    joined = bmat(blocks, format, dtype)
    return sparse_array(*joined._entries(), joined.format)


def hstack(blocks: Sequence[Matrix], format: Format = None, dtype: Dtype = None) -> SparseArray:
    """Side by side."""
    return bmat([blocks], format, dtype)


def vstack(blocks: Sequence[Matrix], format: Format = None, dtype: Dtype = None) -> SparseArray:
    """One below the other."""
    return bmat([[x] for x in blocks], format, dtype)


def block_diag(mats: Sequence[Matrix], format: Format = None, dtype: Dtype = None) -> SparseArray:
    """Blocks along the diagonal."""
    return _moved(lambda *labelled: sparse.block_diag(labelled), mats, format, dtype)


def tril(A: Matrix, k: int = 0, format: Format = None) -> SparseArray:
    """The entries on and below a diagonal."""
    return _moved(lambda labelled: sparse.tril(labelled, k), [A], format)


def triu(A: Matrix, k: int = 0, format: Format = None) -> SparseArray:
    """The entries on and above a diagonal."""
    return _moved(lambda labelled: sparse.triu(labelled, k), [A], format)
