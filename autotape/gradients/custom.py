"""The gradient of an op that brings its own."""

from typing import Any

from autotape.core.tensor import Tensor
from autotape.gradients.declare import gradient_of
from autotape.ops.custom import CustomRule


@gradient_of("custom_gradient")
def custom_gradient(g: tuple[Tensor, ...], backward: CustomRule, wanted: tuple[bool, ...]) -> Any:
    return backward(g, wanted)
