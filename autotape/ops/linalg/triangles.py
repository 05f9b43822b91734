"""Marks a matrix of which one triangle is read, so that its gradient can tell whether it is symmetric."""

from autotape.core.dispatch import active
from autotape.core.op import Case, Family
from autotape.core.tensor import Array, Tensor
from autotape.ops.declare import primitive
from autotape.ops.linalg.solvers import ONE_BY_ONE, like_last


@primitive(
    "linalg.one_triangle",
    Family.STACKED,
    selects=True,
    shape_rule=like_last,
    expand=lambda a, lower, is_source: a,
    cases=[Case(*case.inputs, lower=True, is_source=False) for case in ONE_BY_ONE],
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
    result: Tensor = _one_triangle_op(a, lower=lower, is_source=_is_source(a))
    return result
