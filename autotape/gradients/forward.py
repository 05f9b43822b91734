"""The rules by which forward mode transposes a backward pass, where they differ from the usual ones."""

from dataclasses import replace

from autotape.core.linearity import TRANSPOSED_OPS
from autotape.core.registry import OPS, Gradient, Rule
from autotape.core.tensor import Tensor
from autotape.ops.elementwise import zero_rule


# The zero rule, seen from the other end: a slope of exactly zero stops even an infinite tangent.
def times_y(g: Tensor, y: Tensor) -> Tensor:
    return zero_rule(g * y, y)


def times_x(g: Tensor, x: Tensor) -> Tensor:
    return times_y(g, x)


TRANSPOSED_OPS["multiply"] = replace(
    OPS["multiply"],
    gradient=Gradient((Rule(times_y, ("y",), 0, False, True), Rule(times_x, ("x",), 1, False, True))),
)
