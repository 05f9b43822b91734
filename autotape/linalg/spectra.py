"""Eigenvalues, singular values and their vectors."""

from typing import Any, NamedTuple

import numpy as np

from autotape.core.convert import operand
from autotape.core.dispatch import untransformed
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.linalg.operands import floating, matrices, square
from autotape.ops.linalg import spectra as ops
from autotape.ops.linalg.solvers import adjoint
from autotape.ops.linalg.triangles import one_triangle
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.indexing import take_along_axis
from autotape.ops.numpy.shapes import concatenate
from autotape.ops.numpy.sorting import argsort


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


def _hermitian(a: TensorLike, UPLO: str) -> Tensor:
    if UPLO.upper() not in ("L", "U"):
        raise ArgumentError(f"UPLO must be 'L' or 'U', but is {UPLO!r}")
    (a,) = floating(square(a))
    return one_triangle(a, UPLO.upper() == "L")


def eigh(a: TensorLike, UPLO: str = "L") -> EighResult:
    """The rising eigenvalues of a Hermitian matrix, and their vectors, from one triangle.

    Limit: the gradient through the vector of a repeated eigenvalue is NaN, and so is the second derivative
    through that eigenvalue. So is the gradient through a complex vector's phase, where the element that
    LAPACK keeps real is about 0.
    """
    values, vectors = ops.eigh_op(_hermitian(a, UPLO), UPLO=UPLO.upper())
    if untransformed():
        return EighResult(values, vectors)
    simple = ops.simple_op(values, counts_zero=False)
    return EighResult(ops.with_poles(values, simple, True), ops.with_poles(vectors, simple[..., None, :]))


def eigvalsh(a: TensorLike, UPLO: str = "L") -> Tensor:
    """The rising eigenvalues of a Hermitian matrix, from one triangle.

    Limit: the second derivative through a repeated eigenvalue is NaN.
    """
    return ops.eigvalsh_op(_hermitian(a, UPLO), UPLO=UPLO.upper())


def eig(a: TensorLike) -> EigResult:
    """The eigenvalues and right eigenvectors of a matrix.

    Limit: the results are always complex. The gradient through an eigenvalue that lacks a full set of
    vectors is NaN, and so is the second derivative through a repeated one.
    """
    (a,) = floating(square(a))
    values, vectors = ops.eig_op(a)
    if untransformed():
        return EigResult(values, vectors)
    smooth = ops.smooth_op(a, values, vectors)
    simple = ops.simple_op(values, counts_zero=False) * smooth
    values = ops.with_poles(ops.with_poles(values, simple, True), smooth)
    return EigResult(values, ops.with_poles(vectors, simple[..., None, :]))


def eigvals(a: TensorLike) -> Tensor:
    """The eigenvalues of a matrix.

    Limit: as for `eig`.
    """
    return eig(a).eigenvalues


def _svd(a: Tensor, full_matrices: bool) -> SVDResult:
    u, s, vh = ops.svd_op(a, full_matrices=full_matrices)
    if untransformed() or not s.size:
        return SVDResult(u, s, vh)
    simple = ops.simple_op(s, counts_zero=False)
    # A value of zero is shared with the null space of the longer side.
    nonzero = simple if a.shape[-2] == a.shape[-1] else ops.simple_op(s, counts_zero=True)
    if a.dtype.kind == "c":  # and leaves the phase between its vectors open
        simple = nonzero = ops.simple_op(s, counts_zero=True)

    def margins(length: int, count: int) -> Tensor:
        own, extra = nonzero if length > s.shape[-1] else simple, count - s.shape[-1]
        if not extra:
            return own
        return concatenate([own, nonzero[..., -1:] * 0 + np.full(extra, extra == 1, s.dtype)], -1)

    u = ops.with_poles(u, margins(*u.shape[-2:])[..., None, :])
    vh = ops.with_poles(vh, margins(*vh.shape[:-3:-1])[..., None])
    return SVDResult(u, ops.with_poles(s, nonzero, True), vh)


def svd(a: TensorLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    """The singular value decomposition, or the falling singular values alone.

    Limit: repeated singular values are treated as in `eigh`. The vectors that `full_matrices` adds share the
    value zero, so the gradient through them is NaN if there are several, or if a complex phase matters.
    """
    if not hermitian:
        return _svd(floating(matrices(a))[0], bool(full_matrices)) if compute_uv else svdvals(a)
    values, vectors = eigh(a) if compute_uv else (eigvalsh(a), None)
    order = argsort(abs(values))[..., ::-1]
    values = take_along_axis(values, order, -1)
    if vectors is None:
        return abs(values)
    u = take_along_axis(vectors, order[..., None, :], -1)
    return SVDResult(u, abs(values), adjoint(ew.where(values[..., None, :] < 0, -u, u)).copy())


def svdvals(x: TensorLike, /) -> Tensor:
    """The falling singular values. One that is zero has a zero gradient.

    Limit: the second derivative through a repeated singular value is NaN.
    """
    return ops.svdvals_op(*floating(matrices(x)))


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
