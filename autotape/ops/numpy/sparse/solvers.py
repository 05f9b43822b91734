"""Sparse linear systems. Their patterns are compressed, and their right-hand sides are matrices."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from autotape.core.op import FIRST_INPUT, ZERO_SLOPE, Case, Family, Op
from autotape.core.tensor import Array, Spec, Tensor
from autotape.ops.batching import Batch
from autotape.ops.declare import function_of, primitive
from autotape.ops.numpy.sparse.factors import Factors, redeemed, ticket_for
from autotape.ops.numpy.sparse.pattern import Pattern, pattern_of
from autotape.ops.numpy.sparse.products import as_more_columns

_INTEGER = Spec((), np.dtype(np.int64))
_SAMPLE = pattern_of((3, 3), np.array([0, 0, 1, 2, 2]), np.array([0, 2, 1, 0, 2]))
_REGULAR = np.array([3.0, -1.0, 2.0, 0.5, 4.0])


def _factorise(
    data: Array, *, pattern: Pattern, if_singular: str, options: tuple[tuple[str, Any], ...]
) -> Array:
    """A ticket for `solve_op`. `if_singular` is "raise", "warn" or empty."""
    from scipy.sparse.linalg import MatrixRankWarning

    factors = Factors(data, pattern, **dict(options))
    if factors.is_singular and pattern.shape[0]:
        if if_singular == "raise":
            raise RuntimeError("Factor is exactly singular")
        if if_singular == "warn":
            warnings.warn("Matrix is exactly singular", MatrixRankWarning, stacklevel=2)
    return ticket_for(factors)


# Each call gives another ticket, but any for equal values serves, so calls may be merged or moved.
factorise_op = function_of(
    Op(
        "factorise",
        _factorise,
        Family.OPAQUE,
        ("data",),
        attributes=("pattern", "if_singular", "options"),
        shape_rule=lambda data, **_: _INTEGER,
        gradient=ZERO_SLOPE,
    )
)


def _batch_solve(
    batch: Batch, op: Op, data: Tensor, ticket: Tensor, b: Tensor, **attributes: object
) -> Tensor | None:
    if batch.holds(data) or batch.holds(ticket) or batch.placement:
        return None
    return as_more_columns(batch, b, lambda columns: solve_op(data, ticket, columns, **attributes))


@primitive(
    "sparse.solve",
    Family.OPAQUE,
    shape_rule=lambda data, ticket, b, **_: b,
    batching_rule=_batch_solve,
    cases=[Case(_REGULAR, 0, (3, 2), pattern=_SAMPLE, transposed=side) for side in (False, True)],
)
def solve_op(data: Array, ticket: Array, b: Array, *, pattern: Pattern, transposed: bool) -> Array:
    return redeemed(int(ticket), data, pattern).solve(b, transposed)


class _Doubling:
    """Stands in for SciPy's factors in tests."""

    @staticmethod
    def solve(b: Array, trans: str) -> Array:
        return 2 * b


@primitive(
    "sparse.substitute",
    Family.OPAQUE,
    linear_in=FIRST_INPUT,
    shape_rule=lambda b, **_: b,
    cases=[Case((3, 2), factors=_Doubling(), transposed=False)],
)
def substitute_op(b: Array, *, factors: Any, transposed: bool) -> Array:
    """With a `SuperLU` that SciPy has made of a constant matrix."""
    return factors.solve(b, "NT"[transposed])


_MOST_EXPONENT = 30


class Iteration(NamedTuple):
    """How one of SciPy's iterative solvers is called."""

    method: str
    rtol: float
    atol: float
    options: tuple[tuple[str, Any], ...] = ()
    preconditioner: Any = None  # a compressed Pattern, a constant LinearOperator, or None


@primitive(
    "sparse.iterate",
    Family.OPAQUE,
    shape_rule=lambda data, b, *_, **__: [b, _INTEGER],
    cases=[
        Case(
            _REGULAR, (3,), [0, 0, 0], [0], pattern=_SAMPLE, how=Iteration("gmres", 1e-6, 0), transposed=side
        )
        for side in (False, True)
    ],
)
def iterate_op(
    data: Array, b: Array, start: Array, inverse: Array, *, pattern: Pattern, how: Iteration, transposed: bool
) -> tuple[Array, Array]:
    """The solution for a vector, and SciPy's `info`. `inverse` has the preconditioner's entries."""
    from scipy.sparse import linalg

    matrix, guide = pattern.in_scipy(data), how.preconditioner
    if type(guide) is Pattern:
        guide = guide.in_scipy(inverse).T if transposed else guide.in_scipy(inverse)
    if not (np.isfinite(data).all() and np.isfinite(b).all()):  # SciPy would use up all its steps
        return np.full_like(b, np.nan), np.array(-1)
    # SciPy squares the right-hand side, and returns zeros if that leaves the range.
    exponent = int(np.frexp(np.abs(b).max(initial=0))[1])
    scale = 2.0 ** (exponent - 1) if abs(exponent) > _MOST_EXPONENT else 1
    x, info = getattr(linalg, how.method)(
        matrix.T if transposed else matrix,
        b / scale,
        start / scale,
        rtol=how.rtol,
        atol=how.atol / scale,
        M=guide,
        **dict(how.options),
    )
    return np.array(x * scale, b.dtype), np.array(info, np.int64)
