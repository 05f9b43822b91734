"""Differentiates a minimum as a root of the conditions of optimality, with the constraints that bind."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsmr

from autotape.core.tensor import Array, Spec, Tensor, TensorLike
from autotape.ops.numpy.creation import asarray
from autotape.ops.numpy.elementwise import where
from autotape.ops.numpy.shapes import concatenate
from autotape.ops.numpy.sparse.factors import Factors
from autotape.ops.numpy.sparse.pattern import pattern_of
from autotape.ops.slopes import trusted_if
from autotape.optimize.implicit import as_root, is_followed
from autotape.optimize.search import Lowering, OfTensors, Problem
from autotape.transforms.jacobian import value_and_slopes
from autotape.transforms.reverse import grad

_CLOSE = 1e-3  # a constraint that is so near, as a share of the solution's size, is first taken to bind
_MOST_GUESSES = 30


class Limits(NamedTuple):
    """Of the unknowns, and then of the values of the constraints."""

    low: Array
    high: Array


def as_minimum(
    problem: Problem,
    cost: Callable[[OfTensors], OfTensors],
    limits: Limits,
    x: Tensor,
    start: Tensor,
    success: TensorLike,
) -> Tensor:
    """`cost` makes the objective from the problem's first function. The others are the constraints."""
    n, count = len(x), len(limits.low) - len(x)
    objective, constraints = cost(problem.functions[0]), _joined(problem.functions[1:])
    if not is_followed(lambda x: objective(x) + (constraints(x).sum() if count else 0), x, start):
        return x
    if np.isinf(limits).all():
        return as_root(grad(objective), x, success, start, 1e-10)

    def binding(lowered: Lowering, functions: list[OfTensors], x: Array) -> tuple[Array, Array]:
        slopes = grad(_lagrangian(cost(functions[0]), joined := _joined(functions[1:])))
        curvature = lowered(lambda x, weights: value_and_slopes(lambda x: slopes(x, weights), asarray(x)))
        values, rows = (
            lowered(lambda x: value_and_slopes(joined, asarray(x)))(x) if count else (x[:0], (0, n))
        )
        return _binding(curvature, x, values, sparse.csr_array(rows), limits)

    double = np.dtype(float)
    sides, weights = problem.solved(binding, [x], [Spec((n + count,), double), Spec((count,), double)])
    targets = where(sides == 0, 0.0, where(sides < 0, *limits))

    def conditions(both: Tensor) -> Tensor:
        x, weights = both[:n], both[n:]
        free = concatenate([grad(_lagrangian(objective, constraints))(x, weights), weights])
        return where(sides == 0, free, (concatenate([x, constraints(x)]) if count else x) - targets)

    return trusted_if(
        (sides == sides).all(),
        as_root(conditions, concatenate([x, weights]), success, concatenate([start, weights]), 1e-10)[:n],
    )


def _joined(functions: list[OfTensors]) -> OfTensors:
    return lambda x: concatenate([f(x) for f in functions])


def _lagrangian(objective: OfTensors, constraints: OfTensors) -> OfTensors:
    return lambda x, weights: objective(x) + weights @ constraints(x) if weights.size else objective(x)


def _binding(
    curvature: Callable[..., Any], x: Array, values: Array, rows: Any, limits: Limits
) -> tuple[Array, Array]:
    """For each limit -1, 0 or 1, as the low one, none or the high one binds; and the multipliers.

    They are the quadratic model's, since a search may stop short of a limit, or near an idle one.
    """
    (low, high), n = limits, len(x)
    normals, levels = sparse.vstack([sparse.eye_array(n), rows], "csr"), np.r_[x, values]
    reach = (abs(x).max() or 1) * abs(normals).sum(1)
    sides = np.select(
        [(levels - low <= _CLOSE * reach) | (low == high), high - levels <= _CLOSE * reach], [-1, 1]
    )
    weights = np.zeros(len(levels))
    slope, hessian = curvature(x, weights[n:])
    if len(values) and sides.any():
        weights[sides != 0] = lsmr(normals[sides != 0].T, -slope, atol=1e-12, btol=1e-12)[0]
        hessian = curvature(x, weights[n:])[1]
    for _ in range(_MOST_GUESSES):
        binds, gaps = sides != 0, np.where(sides < 0, low, high) - levels
        system = sparse.block_array(
            [[sparse.csr_array(hessian), normals[binds].T], [normals[binds], None]], format="csr"
        )
        system.sum_duplicates()
        factors = Factors(system.data, pattern_of(system.shape, *system.tocoo().coords))
        found = factors.solve(np.r_[-slope, gaps[binds]], False)
        moved, weights = levels + normals @ found[:n], np.zeros(len(levels))
        weights[binds] = found[n:]
        lets_go = (sides * weights < -1e-9 * abs(weights).max()) & (low != high)
        crossed = np.select([moved < low - 1e-9 * reach, moved > high + 1e-9 * reach], [-1, 1])
        if not (lets_go.any() or crossed[~binds].any()):
            return sides, weights[n:]
        sides = np.where(lets_go, 0, np.where(binds, sides, crossed))
    return np.full(len(sides), np.nan), np.full(len(values), np.nan)
