"""Least squares, and functions of whole matrices."""

from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from autotape.core.convert import cast, operand
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.linalg.operands import floating, matrices, square
from autotape.linalg.solvers import inv
from autotape.ops.declare import refuse_options
from autotape.ops.linalg import functions as ops
from autotape.ops.linalg.solvers import identity_like, real_dtype
from autotape.ops.linalg.spectra import hermitian_op, svdvals_op
from autotape.ops.linalg.triangles import one_triangle
from autotape.ops.numpy.creation import zeros
from autotape.ops.numpy.shapes import broadcast_to
from autotape.sizes.shapes import broadcast_shapes, static_int

_NOT_GIVEN: Any = object()


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


def qr(a: TensorLike, mode: str = "reduced") -> Any:
    """The factors of `a` as orthonormal columns times an upper triangle, or for mode "r" the triangle alone.

    Limit: there is no mode "raw". From the first column that depends on earlier ones, the gradient is NaN
    or raises.
    """
    refuse_options("linalg.qr", mode=mode if mode in ("raw", "full", "f", "economic", "e") else None)
    if mode not in ("reduced", "complete", "r"):
        raise ArgumentError(f"mode must be 'reduced', 'complete' or 'r', but is {mode!r}")
    factors = QRResult(*ops.qr_op(*floating(matrices(a)), mode="reduced" if mode == "r" else mode))
    return factors.R if mode == "r" else factors


def pinv(
    a: TensorLike, rcond: TensorLike = None, hermitian: bool = False, *, rtol: TensorLike = _NOT_GIVEN
) -> Tensor:
    """The pseudo-inverse. Its derivatives are those at a constant rank."""
    (a,) = floating(square(a) if hermitian else matrices(a))
    if rtol is not _NOT_GIVEN and rcond is not None:
        raise ArgumentError("rtol and rcond cannot both be given")
    cutoff = rcond if rtol is _NOT_GIVEN else rtol
    if not (truncates := cutoff is not None):
        cutoff = 1e-15 if rtol is _NOT_GIVEN else max(a.shape[-2:]) * np.finfo(a.dtype).eps
    stack = broadcast_shapes(a.shape[:-2], operand(cutoff).shape)
    a = broadcast_to(hermitian_op(one_triangle(a)) if hermitian else a, stack + a.shape[-2:])
    return ops.pinv_op(a, broadcast_to(cutoff, stack), truncates=truncates)


def lstsq(a: TensorLike, b: TensorLike, rcond: float | None = None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The shortest least-squares solution, the squared residuals, the rank and the singular values of `a`.

    Limit: when traced or batched, a tall matrix has residuals whatever its rank, which is not known then.
    """
    a, b = floating(a, b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise LinAlgError(
            f"lstsq needs a matrix, and a vector or matrix as long, but got {a.shape} and {b.shape}"
        )
    (m, n), dtype, real, eps = a.shape, a.dtype, real_dtype(a), np.finfo(float).eps
    a, b = (cast(x, np.result_type(dtype, float)) for x in (a, b))  # NumPy works in double precision too
    cutoff = operand(eps * max(m, n) if rcond is None else rcond)
    # LAPACK reads a cutoff outside (0, 1) as its own epsilon.
    cutoff = cutoff * ((cutoff > 0) & (cutoff < 1)) + eps / 2 * ((cutoff <= 0) | (cutoff >= 1))
    x, s = ops.pinv_op(a, cutoff, truncates=rcond is not None) @ b, svdvals_op(a)
    rank = (s > cutoff * s[:1]).sum(dtype=np.intc)
    residuals = zeros(0, real)
    if m > n and (type(rank._data) is not np.ndarray or rank == n):
        errors = a @ x - b
        residuals = cast((errors * errors.conj()).real.sum(0, keepdims=b.ndim == 1), real)
    return cast(x, dtype), residuals, rank, cast(s, real)


def matrix_power(a: TensorLike, n: int) -> Tensor:
    """A matrix to an integer power, by repeated squaring."""
    given, a, n = a, square(a), static_int(n, "the exponent")
    if n == 1:  # as in NumPy, this is no copy
        return given if type(given) is Tensor else a.copy()
    if n == 0:
        return identity_like(a).copy()
    result = base = inv(a) if n < 0 else a
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


def _scalar_as_matrix(a: TensorLike) -> Tensor:
    a = operand(a)
    return a.reshape((1, 1)) if a.size == 1 and a.ndim < 2 else a


def expm(A: TensorLike) -> Tensor:
    """The matrix exponential."""
    return ops.expm_op(*floating(square(_scalar_as_matrix(A))))


def sqrtm(A: TensorLike, disp: Any = None, blocksize: Any = None) -> Tensor:
    """The principal square root of a matrix.

    Limit: the result keeps the dtype, so a real matrix whose root is complex raises. Pass it as complex.
    """
    refuse_options("linalg.sqrtm", disp=None if disp else disp, blocksize=blocksize)
    return ops.sqrtm_op(*floating(square(_scalar_as_matrix(A), ArgumentError)))
