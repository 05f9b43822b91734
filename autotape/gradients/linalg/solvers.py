"""Gradients of linear systems and determinants."""

from typing import Any

import numpy as np

from autotape.core.tensor import Tensor
from autotape.gradients.declare import gradient_of, tangent_of
from autotape.graph.guesses import guess, may_not_be_finite, without_unused
from autotape.ops.linalg import solvers as ops
from autotape.ops.linalg.solvers import adjoint, identity_like, real_dtype
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.logic import isfinite
from autotape.tape.record import Wanted


def hermitian_part(x: Tensor) -> Tensor:
    return (x + adjoint(x)) * 0.5


def lower_half(x: Tensor) -> Tensor:
    """The lower triangle, with its diagonal halved."""
    n, dtype = x.shape[-1], real_dtype(x)
    return x * (np.tri(n, dtype=dtype) - 0.5 * np.eye(n, dtype=dtype))


def undefined_where(condition: Tensor, x: Tensor) -> Tensor:
    """`x`, with NaN in places. It is a product, so that forward mode gives NaN there as well."""
    return x * ew.where(condition, np.nan, np.ones((), real_dtype(x)))


def _weighted(weight: Tensor, slopes: Tensor) -> Tensor:
    """Each matrix of a stack times its weight. A weight of zero gives zero, even against NaN."""
    weight = weight[..., None, None]
    return ew.zero_rule(weight * slopes, weight)


@gradient_of("linalg.cholesky")
def cholesky_gradient(g: Tensor, out: Tensor) -> Tensor:
    upper = adjoint(out)
    inner = lower_half(upper @ ew.where(np.tri(g.shape[-1], dtype=bool), g, 0))
    half = ops.solve_triangular_op(upper, inner, lower=False, unit_diagonal=False)
    return hermitian_part(ops.solve_triangular_op(upper, adjoint(half), lower=False, unit_diagonal=False))


def _used_columns(solution: Tensor, g: Tensor) -> Tensor:
    return without_unused(solution, lambda: (g != 0).any(-2, keepdims=True))


def _used_unknowns(solution: Tensor, g: Tensor, lower: bool) -> Tensor:
    """In a triangular system, an unknown affects only those that are found after it."""
    backwards = slice(None, None, -1 if lower else 1)
    return without_unused(solution, lambda: (g != 0)[..., backwards, :].cumsum(-2)[..., backwards, :] != 0)


@gradient_of("linalg.solve")
def solve_gradient(g: Tensor, a: Tensor, out: Tensor, wanted: Wanted) -> tuple[Any, Tensor]:
    back = ops.solve_op(a.mT, g)
    return -back @ _used_columns(out, g).mT if wanted[0] else None, back


@gradient_of("linalg.solve_triangular")
def solve_triangular_gradient(
    g: Tensor, a: Tensor, out: Tensor, lower: bool, unit_diagonal: bool, wanted: Wanted
) -> tuple[Any, Tensor]:
    back = ops.solve_triangular_op(a.mT, g, lower=not lower, unit_diagonal=unit_diagonal)
    if not wanted[0]:
        return None, back
    read = np.tri(a.shape[-1], k=-unit_diagonal, dtype=bool)
    return ew.where(read if lower else read.T, -back @ _used_unknowns(out, g, lower).mT, 0), back


def _residual_change(of_a: Tensor | None, of_b: Tensor | None, solution: Tensor) -> Any:
    """The tangent of `b - a @ x` at a fixed `x`, in which what is not finite may meet only zeros."""
    if of_a is None:
        return of_b
    change = of_a @ solution
    if may_not_be_finite(solution):
        is_finite, dtype = isfinite(solution), real_dtype(solution)
        is_spoilt = (of_a != 0).astype(dtype) @ (~is_finite).astype(dtype) != 0
        change = guess(change, ew.where(is_spoilt, change, of_a @ ew.where(is_finite, solution, 0)))
    return -change if of_b is None else of_b - change


@tangent_of("linalg.solve")
def solve_tangent(tangents: tuple[Tensor | None, Tensor | None], a: Tensor, out: Tensor) -> Tensor:
    return ops.solve_op(a, _residual_change(*tangents, out))


@tangent_of("linalg.solve_triangular")
def solve_triangular_tangent(
    tangents: tuple[Tensor | None, Tensor | None], a: Tensor, out: Tensor, lower: bool, unit_diagonal: bool
) -> Tensor:
    read = np.tri(a.shape[-1], k=-unit_diagonal, dtype=bool)
    of_a = None if tangents[0] is None else ew.where(read if lower else read.T, tangents[0], 0)
    change = _residual_change(of_a, tangents[1], out)
    return ops.solve_triangular_op(a, change, lower=lower, unit_diagonal=unit_diagonal)


def _band_rows(n: int, below: int, above: int) -> tuple[Any, Any]:
    """The row of the matrix that each place of banded storage holds, and whether there is such a row."""
    rows = np.arange(-above, below + 1)[:, None] + np.arange(n)
    return rows.clip(0, n - 1), (rows >= 0) & (rows < n)


@gradient_of("linalg.solve_banded")
def solve_banded_gradient(
    g: Tensor, ab: Tensor, out: Tensor, below: int, above: int, wanted: Wanted
) -> tuple[Any, Tensor]:
    columns, inside = _band_rows(ab.shape[-1], above, below)
    transposed = ew.where(inside, ab[..., np.arange(below + above, -1, -1)[:, None], columns], 0)
    back = ops.solve_banded_op(transposed, g, below=above, above=below)
    if not wanted[0]:
        return None, back
    rows, inside = _band_rows(ab.shape[-1], below, above)
    return ew.where(inside, -(back[..., rows, :] * _used_columns(out, g)[..., None, :, :]).sum(-1), 0), back


@gradient_of("linalg.solve_sylvester")
def solve_sylvester_gradient(g: Tensor, a: Tensor, b: Tensor, out: Tensor, wanted: Wanted) -> tuple[Any, ...]:
    back = ops.solve_sylvester_op(a.mT, b.mT, g)
    return -back @ out.mT if wanted[0] else None, -out.mT @ back if wanted[1] else None, back


@gradient_of("linalg.slogdet")
def slogdet_gradient(g: tuple[Tensor, Tensor], a: Tensor, out: tuple[Tensor, Tensor]) -> Tensor:
    weight = g[1] + 1j * (g[0] * out[0].conj()).imag if a.dtype.kind == "c" else g[1]
    # A singular matrix must not spoil the rest of its stack.
    singular, identity = out[0] == 0, identity_like(a)
    inverse = ops.solve_op(ew.where(singular[..., None, None], identity, a), identity)
    return _weighted(undefined_where(singular & (weight != 0), weight), adjoint(inverse))


@gradient_of("linalg.det")
def det_gradient(g: Tensor, a: Tensor) -> Tensor:
    return _weighted(g, ops.cofactors_op(a))


@gradient_of("linalg.cofactors")
@gradient_of("linalg.cofactors_slope", wrt="step")
def cofactors_gradient(g: Tensor, a: Tensor) -> Tensor:
    return ops.cofactors_slope_op(a, g)  # a Hessian is symmetric


@gradient_of("linalg.cofactors_slope", wrt="a")
def cofactors_slope_gradient(g: Tensor, a: Tensor, step: Tensor) -> Tensor:
    identity = identity_like(a)
    inverse = ops.solve_op(a, identity)

    def trace(x: Tensor) -> Tensor:
        return (x * identity).sum((-2, -1), keepdims=True)

    p, q = inverse @ step, inverse @ g
    both = p @ q
    factor = (trace(p) * trace(q) - trace(both)) * identity - trace(q) * p - trace(p) * q + both + q @ p
    return ops.det_op(a)[..., None, None] * (factor @ inverse).mT
