"""Matrices that are laid out from vectors or from smaller matrices."""

import numpy as np

from autotape.core.convert import cast, operand
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.linalg.operands import matrices, stacked
from autotape.ops.numpy.checks import checked
from autotape.ops.numpy.creation import zeros
from autotape.ops.numpy.shapes import broadcast_to, concatenate
from autotape.sizes.shapes import broadcast_shapes


def vectors(x: TensorLike) -> Tensor:
    """A vector or a stack of them. A number counts as a vector of one."""
    x = operand(x)
    return x if x.ndim else x[None]


def diagonals(column: Tensor, row: Tensor) -> Tensor:
    """The value on each diagonal of a Toeplitz matrix, from the top right corner to the bottom left."""
    stack = broadcast_shapes(column.shape[:-1], row.shape[:-1])
    return concatenate([broadcast_to(x, stack + x.shape[-1:]) for x in (row[..., :0:-1], column)], -1)


def toeplitz(c: TensorLike, r: TensorLike = None) -> Tensor:
    """The matrix with constant diagonals, first column `c` and first row `r`, which defaults to `conj(c)`."""
    column = vectors(c)
    row = (column.conj() if column.dtype.kind == "c" else column) if r is None else vectors(r)
    return diagonals(column, row)[..., np.arange(column.shape[-1])[:, None] + np.arange(row.shape[-1])[::-1]]


def circulant(c: TensorLike) -> Tensor:
    """The matrix whose columns are `c`, each rolled one step further down."""
    column = vectors(c)
    steps = np.arange(column.shape[-1])
    return column[..., steps[:, None] - steps]


def hankel(c: TensorLike, r: TensorLike = None) -> Tensor:
    """The matrix with constant antidiagonals, first column `c` and last row `r`, which defaults to zeros."""
    column = operand(c).ravel()
    row = zeros(column.shape, column.dtype) if r is None else operand(r).ravel()
    return concatenate([column, row[1:]])[np.arange(len(column))[:, None] + np.arange(len(row))]


def block_diag(*arrs: TensorLike) -> Tensor:
    """The matrix with the given ones along its diagonal, and zeros elsewhere. A vector counts as a row."""
    blocks = stacked(*[x if x.ndim > 1 else x[None] for x in map(vectors, arrs or [[]])])
    dtype, width = np.result_type(*[x.dtype for x in blocks]), sum(x.shape[-1] for x in blocks)
    rows, start = [], 0
    for block in blocks:
        end = start + block.shape[-1]
        left, right = (zeros((*block.shape[:-1], n), dtype) for n in (start, width - end))
        rows.append(concatenate([left, cast(block, dtype), right], -1))
        start = end
    return concatenate(rows, -2)


def companion(a: TensorLike) -> Tensor:
    """The matrix whose eigenvalues are the roots of the polynomial `a`, given highest power first."""
    a = vectors(a)
    if (n := a.shape[-1] - 1) < 1:
        raise ArgumentError(f"a needs at least 2 coefficients, but its shape is {a.shape}")
    leading = checked(a[..., :1], a[..., :1] != 0, "the first coefficient of a must not be zero")
    first = -a[..., None, 1:] / leading[..., None]
    shift = broadcast_to(np.eye(n - 1, n, dtype=first.dtype), (*a.shape[:-1], n - 1, n))
    return concatenate([first, shift], -2)


def khatri_rao(a: TensorLike, b: TensorLike) -> Tensor:
    """The Kronecker product of each column of `a` with the same column of `b`."""
    a, b = matrices(a, ArgumentError), matrices(b, ArgumentError)
    if a.shape[-1] != b.shape[-1]:
        raise ArgumentError(
            f"a and b need the same number of columns, but have shapes {a.shape} and {b.shape}"
        )
    products = a[..., :, None, :] * b[..., None, :, :]
    return products.reshape((*products.shape[:-3], a.shape[-2] * b.shape[-2], a.shape[-1])).copy()
