"""The rules by which forward mode transposes a backward pass, where they differ from the usual ones."""

from collections.abc import Callable
from dataclasses import replace

from autotape.core.guesses import guess, may_not_be_finite
from autotape.core.linearity import TRANSPOSED_OPS
from autotape.core.registry import OPS, Gradient, Rule, Shape
from autotape.core.tensor import Tensor
from autotape.gradients.products import matmul_gradient_x, matmul_gradient_y
from autotape.ops.elementwise import where, zero_rule
from autotape.ops.logic import isfinite


# The zero rule, seen from the other end: a slope of exactly zero stops even an infinite tangent.
def times_y(g: Tensor, y: Tensor) -> Tensor:
    return zero_rule(g * y, y)


def times_x(g: Tensor, x: Tensor) -> Tensor:
    return times_y(g, x)


TRANSPOSED_OPS["multiply"] = replace(
    OPS["multiply"],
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


TRANSPOSED_OPS["matmul"] = replace(
    OPS["matmul"],
    gradient=Gradient(
        (
            Rule(_without_stopped(matmul_gradient_x), ("y", "shapes"), 0, False, True),
            Rule(_without_stopped(matmul_gradient_y), ("x", "shapes"), 1, False, True),
        )
    ),
)
