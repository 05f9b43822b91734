"""Positive definite matrices in banded storage, which holds the diagonals of one triangle as rows."""

import numpy as np
from numpy.linalg import LinAlgError

from autotape.core.op import Case
from autotape.core.tensor import Array, Spec, Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.linalg.operands import floating, matrices, require_finite
from autotape.linalg.solvers import solve_banded
from autotape.ops.linalg.solvers import REGULAR, matrix_op
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.checks import checked
from autotape.ops.numpy.creation import zeros
from autotape.ops.numpy.padding import pad
from autotape.ops.numpy.shapes import concatenate, moveaxis
from autotape.transforms.control_flow import scan

_INDEFINITE = "the banded matrix is not positive definite"


@matrix_op(
    "is_definite_banded",
    [Case(REGULAR[:2]), Case(np.stack([abs(REGULAR[:1]), -abs(REGULAR[:1])]))],
    lambda ab: Spec((*ab.shape[:-2], 1, 1), np.dtype(bool)),
    differentiable=False,
)
def is_definite_op(ab: Array) -> Array:
    """Of matrices given by their lower bands."""
    from scipy.linalg import get_lapack_funcs

    factorise, result = get_lapack_funcs("pbtrf", (ab,)), np.ones((*ab.shape[:-2], 1, 1), bool)
    for index in np.ndindex(ab.shape[:-2]) if ab.size else ():
        result[index] = factorise(ab[index], lower=1)[1] == 0
    return result


def _bands(ab: TensorLike, check_finite: bool) -> Tensor:
    (ab,) = require_finite(check_finite, ab=floating(matrices(ab, ArgumentError))[0])
    if not ab.shape[-2]:
        raise ArgumentError(f"ab needs a row for the main diagonal, but its shape is {ab.shape}")
    return ab


def _adjoint(ab: Tensor, lower: bool) -> Tensor:
    """The conjugate transpose of a triangle, stored as the other triangle, with zeros in the corner."""
    count, n = ab.shape[-2:]
    rows = np.arange(count)[::-1, None]
    columns = np.arange(n) + (-rows if lower else count - 1 - rows)
    return ew.where((columns >= 0) & (columns < n), ab[..., rows, columns.clip(0, n - 1)].conj(), 0)


def solveh_banded(
    ab: TensorLike,
    b: TensorLike,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> Tensor:
    """The solution of `a @ x == b` for a positive definite `a`, from the bands of one triangle."""
    ab = _bands(ab, check_finite)
    below, above = (ab, _adjoint(ab, True)) if lower else (_adjoint(ab, False), ab)
    whole = concatenate([above[..., :-1, :], below[..., :1, :].real, below[..., 1:, :]], -2)
    whole = checked(whole, is_definite_op(below), _INDEFINITE, LinAlgError)
    return solve_banded((ab.shape[-2] - 1,) * 2, whole, b, check_finite=check_finite)


def _eliminate(update: Tensor, column: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """One column of the factor. `update` is what earlier columns subtract from the block that starts here."""
    column = column - update[..., 0]
    pivot = column[..., :1].real
    root = ew.sqrt(ew.where(pivot <= 0, 1, pivot))
    rest = column[..., 1:] / root
    update = update[..., 1:, 1:] + rest[..., :, None] * rest[..., None, :].conj()
    return pad(update, [(0, 0)] * (update.ndim - 2) + [(0, 1)] * 2), (concatenate([root, rest], -1), pivot)


def cholesky_banded(
    ab: TensorLike, overwrite_ab: bool = False, lower: bool = False, check_finite: bool = True
) -> Tensor:
    """The Cholesky factor of a banded matrix, in the same storage."""
    ab = _bands(ab, check_finite)
    if not ab.size:
        return ab.copy()
    count, n = ab.shape[-2:]
    is_used = np.arange(count)[:, None] + np.arange(n) < n
    below = ew.where(is_used, ab, 0) if lower else _adjoint(ab, False)
    _, (columns, pivots) = scan(_eliminate, zeros((*ab.shape[:-1], count), ab.dtype), moveaxis(below, -1, 0))
    factor = moveaxis(checked(columns, ~(pivots <= 0), _INDEFINITE, LinAlgError), 0, -1)
    # LAPACK leaves the unused corner as it was.
    return (
        ew.where(is_used, factor, ab) if lower else ew.where(is_used[::-1, ::-1], _adjoint(factor, True), ab)
    )


def cho_solve_banded(
    cb_and_lower: tuple[TensorLike, bool], b: TensorLike, overwrite_b: bool = False, check_finite: bool = True
) -> Tensor:
    """The solution of `a @ x == b`, from the result of `cholesky_banded` and its `lower`."""
    factor, lower = _bands(cb_and_lower[0], check_finite), bool(cb_and_lower[1])
    below, above = (factor, _adjoint(factor, True)) if lower else (_adjoint(factor, False), factor)
    width = factor.shape[-2] - 1
    half = solve_banded((width, 0), below, b, check_finite=check_finite)
    if factor.ndim > 2 and half.ndim < factor.ndim:  # a stack of vectors
        return solve_banded((0, width), above, half[..., None], check_finite=False)[..., 0].copy()
    return solve_banded((0, width), above, half, check_finite=False)
