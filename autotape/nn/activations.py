"""Activations that are composed of ops."""

import math

from autotape.core.convert import owned
from autotape.core.tensor import Tensor, TensorLike
from autotape.nn.fusion import compiled_when_large
from autotape.ops.activations import ndtr, sigmoid


def silu(x: TensorLike) -> Tensor:
    """x * sigmoid(x)."""
    return _gated(owned(x), gate="sigmoid")


def gelu(x: TensorLike, approximate: bool = False) -> Tensor:
    """x times the standard normal distribution function of x, or the usual approximation with tanh."""
    return _gated(owned(x), gate="tanh" if approximate else "normal")


@compiled_when_large
def _gated(x: Tensor, *, gate: str) -> Tensor:
    if gate == "tanh":  # (1 + tanh(u)) / 2 is sigmoid(2 u), which keeps its digits in the lower tail
        return x * sigmoid(x * (math.sqrt(8 / math.pi) * (1 + 0.044715 * x * x)))
    return x * (ndtr if gate == "normal" else sigmoid)(x)
