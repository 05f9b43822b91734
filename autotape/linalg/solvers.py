"""Linear systems, inverses and determinants."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from numpy.linalg import LinAlgError

from autotape.core.convert import operand
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.linalg.operands import floating, matrices, require_finite, solution, square, stacked
from autotape.ops.linalg import solvers as ops
from autotape.ops.linalg.triangles import one_triangle
from autotape.ops.numpy.shapes import moveaxis
from autotape.sizes.shapes import static_int


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def cholesky(a: TensorLike, /, *, upper: bool = False) -> Tensor:
    """The triangular factor of a positive definite matrix, from one triangle."""
    (a,) = floating(square(a))
    return _factor(one_triangle(a, not upper), not upper)


def _factor(a: Tensor, lower: bool) -> Tensor:
    return ops.cholesky_op(a) if lower else ops.cholesky_op(a.mT).mT.copy()


def solve(a: TensorLike, b: TensorLike) -> Tensor:
    """The solution of `a @ x == b`."""
    return solution(ops.solve_op, square(a), b)


def inv(a: TensorLike) -> Tensor:
    """The inverse of a matrix."""
    (a,) = floating(square(a))
    return ops.solve_op(a, ops.identity_like(a))


def solve_triangular(
    a: TensorLike,
    b: TensorLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Tensor:
    """The solution of `a @ x == b`, where one triangle of `a` is read."""
    a, b = square(a, ArgumentError), operand(b)
    a, b = require_finite(check_finite, a=a, b=b)
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ArgumentError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', but is {trans!r}")
    if trans not in (0, "N"):
        a, lower = a.mT if trans in (1, "T") else ops.adjoint(a), not lower
    return solution(ops.solve_triangular_op, a, b, lower=bool(lower), unit_diagonal=bool(unit_diagonal))


def cho_factor(
    a: TensorLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Tensor, bool]:
    """The Cholesky factor and `lower`, as `cho_solve` takes them. The other triangle is zero."""
    (a,) = floating(square(a, ArgumentError))
    (a,) = require_finite(check_finite, a=one_triangle(a, bool(lower)))
    return _factor(a, lower), lower


def cho_solve(
    c_and_lower: tuple[TensorLike, bool], b: TensorLike, overwrite_b: bool = False, check_finite: bool = True
) -> Tensor:
    """The solution of `a @ x == b`, from the Cholesky factor of `a`."""

    def both_triangles(factor: Tensor, b: Tensor) -> Tensor:
        half = ops.solve_triangular_op(factor, b, lower=True, unit_diagonal=False)
        return ops.solve_triangular_op(ops.adjoint(factor), half, lower=False, unit_diagonal=False)

    c, lower = c_and_lower
    c, b = square(c, ArgumentError), operand(b)
    c, b = require_finite(check_finite, c=c, b=b)
    return solution(both_triangles, c if lower else ops.adjoint(c), b)


def solve_banded(
    l_and_u: tuple[int, int],
    ab: TensorLike,
    b: TensorLike,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Tensor:
    """The solution of `a @ x == b`, where `a[i, j]` is stored at `ab[u + i - j, j]`."""
    below, above = (static_int(count, "a number of diagonals") for count in l_and_u)
    ab, b = matrices(ab, ArgumentError), operand(b)
    ab, b = require_finite(check_finite, ab=ab, b=b)
    if min(below, above) < 0 or ab.shape[-2] != below + above + 1:
        raise ArgumentError(
            f"ab needs l + u + 1 rows, but (l, u) is {below, above} and its shape is {ab.shape}"
        )
    return solution(ops.solve_banded_op, ab, b, below=below, above=above)


def solve_sylvester(a: TensorLike, b: TensorLike, q: TensorLike) -> Tensor:
    """The solution of `a @ x + x @ b == q`."""
    a, b, q = floating(square(a, ArgumentError), square(b, ArgumentError), q)
    if q.shape[-2:] != (expected := (a.shape[-1], b.shape[-1])):
        raise ArgumentError(f"q must hold matrices of shape {expected}, but has shape {q.shape}")
    return ops.solve_sylvester_op(*stacked(a, b, q))


def tensorsolve(a: TensorLike, b: TensorLike, axes: Sequence[int] | None = None) -> Tensor:
    """The solution of `tensordot(a, x, x.ndim) == b`, once `axes` of `a` have been moved to the end."""
    a, b = operand(a), operand(b)
    if axes is not None:
        a = moveaxis(a, axes, range(-len(axes), 0))
    size = math.prod(shape := a.shape[b.ndim :])
    if a.size != size * size:
        raise LinAlgError(f"a of shape {a.shape} is not square when split after {b.ndim} axes")
    return solve(a.reshape((size, size)), b.ravel()).reshape(shape).copy()


def tensorinv(a: TensorLike, ind: int = 2) -> Tensor:
    """The inverse of `a` under `tensordot` over `ind` axes."""
    a = operand(a)
    if ind <= 0:
        raise ArgumentError(f"ind must be positive, but is {ind}")
    return inv(a.reshape((math.prod(a.shape[ind:]), -1))).reshape(a.shape[ind:] + a.shape[:ind]).copy()


def det(a: TensorLike) -> Tensor:
    """The determinant. Its first and second derivatives are right for singular matrices too.

    Limit: the third derivative at a singular matrix raises `LinAlgError`.
    """
    return ops.det_op(*floating(square(a)))


def slogdet(a: TensorLike) -> SlogdetResult:
    """The sign of the determinant, and the logarithm of its absolute value."""
    return SlogdetResult(*ops.slogdet_op(*floating(square(a))))
