"""Marks a matrix of which one triangle is read, so that its gradient can tell whether it is symmetric."""

from autotape.core.dispatch import active
from autotape.core.op import Case
from autotape.core.tensor import Array, Tensor
from autotape.ops.linalg.solvers import ONE_BY_ONE, matrix_op


@matrix_op(
    "one_triangle",
    [Case(*case.inputs, lower=True, is_source=False) for case in ONE_BY_ONE],
    selects=True,
    expand=lambda a, lower, is_source: a,
    holomorphic=False,
)
def _one_triangle_op(a: Array, *, lower: bool, is_source: bool) -> Array:
    return a


def _is_source(a: Tensor) -> bool:
    """Whether the innermost tape that follows `a` differentiates with respect to `a` itself."""
    for record in reversed(active().records):
        if a._id in record.tracked:
            return a._id in record.watched
    return False


def one_triangle(a: Tensor, lower: bool = True) -> Tensor:
    """`a`, for ops that read one triangle and give a Hermitian gradient.

    Unless `a` is Hermitian, that gradient is folded into the triangle.
    """
    return _one_triangle_op(a, lower=lower, is_source=_is_source(a))
