"""Gives a root the derivatives that the implicit function theorem says it has.

A step of Newton's method from the root goes nowhere, but has the root's first derivatives. A second one, with
the same constant Jacobian, has its second derivatives too. So no mode of differentiation needs a rule.
"""

from collections.abc import Callable

import numpy as np

from autotape.control.bodies import setting
from autotape.control.switches import switches_of
from autotape.core.convert import cast
from autotape.core.dispatch import IN_BACKWARD, active, untransformed
from autotape.core.tensor import Tensor, TensorLike
from autotape.ops.numpy.elementwise import stop_gradient_op, where
from autotape.ops.numpy.shapes import stack
from autotape.ops.numpy.sparse.arrays import as_sparse
from autotape.ops.numpy.sparse.solvers import factorise_op, solve_op
from autotape.ops.slopes import trusted_if, unknown_from, with_slopes_of
from autotape.optimize.search import has_values
from autotape.transforms.jacobian import value_and_slopes

Residual = Callable[[Tensor], Tensor]
# A point is a root if Newton's method would move it by less than this share of its size. A search that has
# reported a failure must have come closer.
NEAR, NEAR_AFTER_FAILURE = 1e-2, 1e-7
CONTRACTION, WORST_CONDITION = 0.05, 1e13


def is_followed(f: Callable[[Tensor], Tensor], x: Tensor, start: Tensor) -> bool:
    """Whether a derivative may be asked for, by the start of a search or by what `f` takes from outside."""
    if not has_values():
        return True
    if untransformed():
        return False
    value, switches, _ = switches_of(lambda: f(x), None)
    return any(record.is_recording(y) for record in active().records for y in (value, switches.causes, start))


def linear_solver(matrix: object) -> Callable[[Tensor], Tensor]:
    """For vectors, with one factorisation. It gives NaN if the matrix is singular."""
    data, pattern = as_sparse(matrix)._entries()
    if pattern.size == 1 == pattern.shape[0]:
        return lambda b: b / data
    ticket = factorise_op(data, pattern=pattern, if_singular="", options=())
    return lambda b: solve_op(data, ticket, cast(b, data.dtype)[:, None], pattern=pattern, transposed=False)[
        :, 0
    ]


def as_root(
    residual: Residual, root: Tensor, success: TensorLike, start: Tensor, slack: TensorLike
) -> Tensor:
    """`root`, with derivatives that are NaN unless it is regular. `slack` is a negligible distance."""
    if root.dtype.kind == "c":
        parts = as_root(
            lambda x: _parts(residual(x[0] + 1j * x[1])), _parts(root), success, _parts(start), slack
        )
        return parts[0] + 1j * parts[1]

    def of_vector(x: Tensor) -> Tensor:
        return cast(residual(x.reshape(root.shape)), root.dtype).reshape(-1)

    x = stop_gradient_op(root).reshape(-1)
    weights = np.cos(np.arange(len(x)), dtype=x.dtype)  # so that no direction cancels
    with setting(IN_BACKWARD, True), np.errstate(all="ignore"):  # the search has made all checks
        left, slopes = value_and_slopes(of_vector, x)
        solve = linear_solver(matrix := as_sparse(slopes)._mapped(stop_gradient_op))
        step, size = solve(left), abs(x).max() + abs(x - stop_gradient_op(start).reshape(-1)).max()
        first = with_slopes_of(x, -step)
        left, switches, count = switches_of(lambda: of_vector(first), None)
        second = first - solve(left) + unknown_from(3, first @ weights)

        length, negligible = abs(step := stop_gradient_op(step)).max(), NEAR_AFTER_FAILURE * size + slack
        is_near = length <= where(success, NEAR * size + slack, negligible)
        # Beyond a kink, or where the slopes change fast, the next step is no shorter.
        following = abs(solve(stop_gradient_op(of_vector(where(is_near, x - step, x))))).max()
        is_regular = abs(solve(abs(matrix).sum(1) * weights)).max() < WORST_CONDITION
        is_root = is_near & is_regular & (following <= CONTRACTION * length + negligible)
        if not (has_values() and is_root):  # it then depends on where the search began, or on a jump
            causes = start.sum() + (switches.causes.sum() if count else 0)
            second = trusted_if(is_root, second) + where(is_root, 0.0, np.nan) * causes
    return with_slopes_of(x, second).reshape(root.shape)


def _parts(z: Tensor) -> Tensor:
    return stack([z.real, z.imag])
