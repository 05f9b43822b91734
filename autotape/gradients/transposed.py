"""The rules by which forward mode transposes a backward pass, where they differ from the usual ones."""

from collections.abc import Callable
from dataclasses import replace

from autotape.core.op import Gradient, Rule
from autotape.core.tensor import Shape, Tensor
from autotape.gradients.numpy.products import matmul_gradient_x, matmul_gradient_y
from autotape.graph.guesses import guess, may_not_be_finite
from autotape.ops.numpy.elementwise import multiply, where, zero_rule
from autotape.ops.numpy.logic import isfinite
from autotape.ops.numpy.products import matmul_op


# The zero rule, seen from the other end: a slope of exactly zero stops even an infinite tangent.
def times_y(g: Tensor, y: Tensor) -> Tensor:
    return zero_rule(g * y, y)


def times_x(g: Tensor, x: Tensor) -> Tensor:
    return times_y(g, x)


_MULTIPLY = replace(
    multiply.op,
    gradient=Gradient((Rule(times_y, ("y",), 0, False, True), Rule(times_x, ("x",), 1, False, True))),
)


def _without_stopped(rule: Callable[[Tensor, Tensor, list[Shape]], Tensor]) -> Callable[..., Tensor]:
    """The same for a matrix product, in which a tangent that is not finite may meet only zeros."""

    def guarded(g: Tensor, factor: Tensor, shapes: list[Shape]) -> Tensor:
        usual = rule(g, factor, shapes)
        if not may_not_be_finite(g):
            return usual
        is_finite = isfinite(g)
        is_spoilt = rule((~is_finite).astype(g.dtype), (factor != 0).astype(factor.dtype), shapes) != 0
        return guess(usual, where(is_spoilt, usual, rule(where(is_finite, g, 0), factor, shapes)))

    return guarded


_MATMUL = replace(
    matmul_op.op,
    gradient=Gradient(
        (
            Rule(_without_stopped(matmul_gradient_x), ("y", "shapes"), 0, False, True),
            Rule(_without_stopped(matmul_gradient_y), ("x", "shapes"), 1, False, True),
        )
    ),
)
TRANSPOSED_OPS = {op.name: op for op in (_MULTIPLY, _MATMUL)}
