"""Eigenvalues, singular values and their vectors."""

from typing import Any, NamedTuple

import numpy as np

from autotape.core.convert import operand
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.linalg.operands import floating, matrices, square
from autotape.ops import elementwise as ew
from autotape.ops import linalg_spectra as ops
from autotape.ops.declare import public
from autotape.ops.indexing import take_along_axis
from autotape.ops.linalg_solvers import adjoint
from autotape.ops.sorting import argsort


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def _triangle(UPLO: str) -> str:
    if UPLO.upper() not in ("L", "U"):
        raise ArgumentError(f"UPLO must be 'L' or 'U', but is {UPLO!r}")
    return UPLO.upper()


@public("linalg.eigh")
def eigh(a: TensorLike, UPLO: str = "L") -> EighResult:
    """The rising eigenvalues of a Hermitian matrix, and their vectors. The gradient is symmetric.

    Limit: the gradient through the vector of a repeated eigenvalue is NaN, and so is the second derivative
    through that eigenvalue. A vector whose upstream is exactly zero counts as unused, at every order.
    The phase of a complex vector has no gradient where the element that LAPACK keeps real is nearly zero.
    """
    return EighResult(*ops.eigh_op(*floating(square(a)), UPLO=_triangle(UPLO)))


@public("linalg.eigvalsh")
def eigvalsh(a: TensorLike, UPLO: str = "L") -> Tensor:
    """The rising eigenvalues of a Hermitian matrix. The gradient is symmetric.

    Limit: the second derivative through a repeated eigenvalue is NaN.
    """
    return ops.eigvalsh_op(*floating(square(a)), UPLO=_triangle(UPLO))


@public("linalg.eig")
def eig(a: TensorLike) -> EigResult:
    """The eigenvalues and right eigenvectors of a matrix.

    Limit: the results are always complex. The gradient needs a full set of eigenvectors, and the second
    derivative needs distinct eigenvalues.
    """
    return EigResult(*ops.eig_op(*floating(square(a))))


@public("linalg.eigvals")
def eigvals(a: TensorLike) -> Tensor:
    """The eigenvalues of a matrix.

    Limit: as for `eig`.
    """
    return eig(a).eigenvalues


@public("linalg.svd")
def svd(a: TensorLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    """The singular value decomposition, or the falling singular values alone.

    Limit: repeated singular values are treated as in `eigh`. The vectors that `full_matrices` adds share the
    value zero, so they have a gradient only if there is just one, and that leaves out its complex phase.
    """
    if not hermitian:
        (a,) = floating(matrices(a))
        return SVDResult(*ops.svd_op(a, full_matrices=bool(full_matrices))) if compute_uv else svdvals(a)
    values, vectors = eigh(a) if compute_uv else (eigvalsh(a), None)
    order = argsort(abs(values))[..., ::-1]
    values = take_along_axis(values, order, -1)
    if vectors is None:
        return abs(values)
    u = take_along_axis(vectors, order[..., None, :], -1)
    return SVDResult(u, abs(values), adjoint(ew.where(values[..., None, :] < 0, -u, u)).copy())


@public("linalg.svdvals")
def svdvals(x: TensorLike, /) -> Tensor:
    """The falling singular values. One that is zero has a zero gradient.

    Limit: the second derivative through a repeated singular value is NaN.
    """
    return ops.svdvals_op(*floating(matrices(x)))


@public("linalg.matrix_rank")
def matrix_rank(
    A: TensorLike, tol: TensorLike = None, hermitian: bool = False, *, rtol: TensorLike = None
) -> Tensor:
    """The number of singular values above a threshold."""
    if tol is not None and rtol is not None:
        raise ArgumentError("tol and rtol cannot both be given")
    A = operand(A)
    if A.ndim < 2:
        return (A != 0).any().astype(np.intp)
    s = svd(A, compute_uv=False, hermitian=hermitian)
    if tol is None:
        rtol = max(A.shape[-2:]) * np.finfo(s.dtype).eps if rtol is None else rtol
        tol = s.max(-1, initial=0) * operand(rtol)
    return (s > operand(tol)[..., None]).sum(-1)
