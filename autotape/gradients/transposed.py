"""The rules by which forward mode transposes a backward pass, where they differ from the usual ones."""

from collections.abc import Callable
from dataclasses import replace

from autotape.core.op import Gradient, Op, Rule
from autotape.core.tensor import Shape, Tensor
from autotape.gradients.numpy.products import matmul_gradient_x, matmul_gradient_y
from autotape.graph.guesses import guess, may_not_be_finite
from autotape.ops.numpy.elementwise import multiply, where, zero_rule
from autotape.ops.numpy.logic import isfinite
from autotape.ops.numpy.products import matmul_op


# The zero rule, seen from the other end: a slope of exactly zero stops even an infinite tangent.
def _times_slope(g: Tensor, slope: Tensor) -> Tensor:
    return zero_rule(g * slope, slope)


def _guarded(rule: Callable[[Tensor, Tensor, list[Shape]], Tensor]) -> Callable[..., Tensor]:
    """The same for a matrix product, in which a tangent that is not finite may meet only zeros."""

    def guarded(g: Tensor, factor: Tensor, shapes: list[Shape]) -> Tensor:
        usual = rule(g, factor, shapes)
        if not may_not_be_finite(g):
            return usual
        is_finite = isfinite(g)
        is_spoilt = rule((~is_finite).astype(g.dtype), (factor != 0).astype(factor.dtype), shapes) != 0
        return guess(usual, where(is_spoilt, usual, rule(where(is_finite, g, 0), factor, shapes)))

    return guarded


def _with_rules(op: Op, of_x: Callable[..., Tensor], of_y: Callable[..., Tensor], *needs: str) -> Op:
    """A copy of a product's op. Each rule takes the upstream, the other factor, and then `needs`."""
    rules = Rule(of_x, ("y", *needs), 0, False, True), Rule(of_y, ("x", *needs), 1, False, True)
    return replace(op, gradient=Gradient(rules))


TRANSPOSED_OPS = {
    "multiply": _with_rules(multiply.op, _times_slope, _times_slope),
    "matmul": _with_rules(matmul_op.op, _guarded(matmul_gradient_x), _guarded(matmul_gradient_y), "shapes"),
}
