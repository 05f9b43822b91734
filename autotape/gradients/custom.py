"""The gradient of an op that brings its own."""

from collections.abc import Callable
from typing import Any

from autotape.core.registry import register_gradient
from autotape.core.tensor import Tensor
from autotape.ops import custom as _declaration  # noqa: F401


@register_gradient("custom_gradient")
def custom_gradient(g: tuple[Tensor, ...], backward: Callable[..., Any], wanted: tuple[bool, ...]) -> Any:
    return backward(g, wanted)
