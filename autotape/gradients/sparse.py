"""Gradients of sparse products and solves."""

import math

import numpy as np

from autotape.core.convert import cast
from autotape.core.tensor import Tensor, wrap
from autotape.gradients.declare import gradient_of, tangent_of
from autotape.graph.guesses import without_unused
from autotape.ops.numpy.elementwise import where, zero_rule
from autotape.ops.numpy.indexing import gather
from autotape.ops.numpy.sparse.pattern import Pattern
from autotape.ops.numpy.sparse.products import product, sampled_op
from autotape.ops.numpy.sparse.solvers import Iteration, iterate_op, solve_op, substitute_op
from autotape.tape.record import Wanted

_ADJOINT_RTOL = 1e-10  # where the user has given only an absolute tolerance, which is in the units of b


def _spread(weights: Tensor, pattern: Pattern, x: Tensor) -> Tensor:
    """The product, in which only what an upstream weight meets needs to be finite."""

    def is_used() -> Tensor:
        ones = wrap(np.ones((pattern.shape[0], 1), np.float32))
        return product(cast(weights != 0, ones.dtype), pattern.transposed, ones) != 0

    return product(weights, pattern, without_unused(x, is_used))


@gradient_of("sparse.matmul", wrt="data")
def matmul_gradient_data(g: Tensor, x: Tensor, pattern: Pattern) -> Tensor:
    ones = wrap(np.ones(pattern.size, np.float32))
    x = without_unused(x, lambda: product(ones, pattern.transposed, cast(g != 0, ones.dtype)) != 0)
    return without_unused(sampled_op(g, x, pattern=pattern), lambda: _rows_in_use(g, pattern))


def _rows_in_use(g: Tensor, pattern: Pattern) -> Tensor:
    return gather((g != 0).any(1), wrap(pattern.rows))


@gradient_of("sparse.matmul", wrt="x")
def matmul_gradient_x(g: Tensor, data: Tensor, pattern: Pattern) -> Tensor:
    return product(without_unused(data, lambda: _rows_in_use(g, pattern)), pattern.transposed, g)


@gradient_of("sparse.sampled", wrt="a")
def sampled_gradient_a(g: Tensor, b: Tensor, pattern: Pattern) -> Tensor:
    return _spread(g, pattern, b)


@gradient_of("sparse.sampled", wrt="b")
def sampled_gradient_b(g: Tensor, a: Tensor, pattern: Pattern) -> Tensor:
    return _spread(g, pattern.transposed, a)


def _of_system(
    g: Tensor, adjoint: Tensor, x: Tensor, pattern: Pattern, transposed: bool, needs_matrix: bool
) -> tuple[Tensor | None, Tensor]:
    """The gradients of the matrix and of the right-hand side. A solve that is not used may have failed."""
    is_used = cast((g != 0).any(), g.dtype)
    if not needs_matrix:
        return None, zero_rule(adjoint, is_used)
    entries = sampled_op(*((x, adjoint) if transposed else (adjoint, x)), pattern=pattern)
    return zero_rule(-entries, is_used), zero_rule(adjoint, is_used)


@gradient_of("sparse.solve")
def solve_gradient(
    g: Tensor, data: Tensor, ticket: Tensor, out: Tensor, pattern: Pattern, transposed: bool, wanted: Wanted
) -> tuple[Tensor | None, None, Tensor]:
    adjoint = solve_op(data, ticket, cast(g, data.dtype), pattern=pattern, transposed=not transposed)
    of_matrix, of_side = _of_system(g, adjoint, out, pattern, transposed, wanted[0])
    return of_matrix, None, of_side


@tangent_of("sparse.solve")
def solve_tangent(
    tangents: list[Tensor | None],
    data: Tensor,
    ticket: Tensor,
    out: Tensor,
    pattern: Pattern,
    transposed: bool,
) -> Tensor:
    of_matrix, _, side = tangents
    if of_matrix is not None:
        moved = product(of_matrix, pattern.transposed if transposed else pattern, out)
        side = -moved if side is None else side - moved
    return solve_op(data, ticket, cast(side, data.dtype), pattern=pattern, transposed=transposed)


@gradient_of("sparse.substitute")
def substitute_gradient(g: Tensor, factors: object, transposed: bool) -> Tensor:
    return substitute_op(g, factors=factors, transposed=not transposed)


@gradient_of("sparse.iterate")
def iterate_gradient(
    g: tuple[Tensor, ...],
    data: Tensor,
    inverse: Tensor,
    out: tuple[Tensor, ...],
    pattern: Pattern,
    how: Iteration,
    transposed: bool,
    wanted: Wanted,
) -> tuple[Tensor | None, Tensor, Tensor, Tensor]:
    """That of the exact solution, which depends on neither the start nor the preconditioner."""
    (x, info), upstream = out, g[0]
    has_transpose = how.method == "cg" or type(how.preconditioner) is Pattern
    how = how._replace(
        rtol=how.rtol or _ADJOINT_RTOL, atol=0.0, preconditioner=how.preconditioner if has_transpose else None
    )
    zeros = wrap(np.zeros(x.shape, x.dtype))
    adjoint, status = iterate_op(
        data, upstream, zeros, inverse, pattern=pattern, how=how, transposed=not transposed
    )
    adjoint = adjoint * cast(where((info == 0) & (status == 0), 1.0, math.nan), x.dtype)
    of_matrix, of_side = _of_system(upstream, adjoint[:, None], x[:, None], pattern, transposed, wanted[0])
    return of_matrix, of_side[:, 0], zeros, wrap(np.zeros(inverse.shape, inverse.dtype))
