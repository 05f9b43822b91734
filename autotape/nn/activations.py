"""Activations that are composed of ops."""

from typing import Literal

from autotape.control.composite import composite
from autotape.core.convert import cast, operand, owned
from autotape.core.dispatch import may_fuse
from autotape.core.options import flag
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.kernels.codegen.gelu import gelu_logit
from autotape.ops.nn.activations import approximate_gelu, ndtr, sigmoid
from autotape.ops.numpy.accumulation import widened


def silu(x: TensorLike) -> Tensor:
    """x * sigmoid(x)."""
    return _activated(x, "sigmoid")


def gelu(x: TensorLike, approximate: bool | Literal["none", "tanh"] = False) -> Tensor:
    """x times the standard normal distribution function of x, or the usual approximation with tanh.

    `approximate` is a flag, or one of PyTorch's names for the two: "none" and "tanh".
    """
    if not isinstance(approximate, str):
        approximate = "tanh" if flag(approximate, "approximate") else "none"
    if approximate not in ("none", "tanh"):
        raise ArgumentError(f"approximate must be True, False, 'tanh' or 'none', but is {approximate!r}")
    return _activated(x, "tanh" if approximate == "tanh" else "normal")


def _activated(x: TensorLike, gate: str) -> Tensor:
    x = operand(x)
    wide = widened(x)
    is_fused = gate == "tanh" and may_fuse(has_own_rule=True)
    result = approximate_gelu(wide) if is_fused else _gated(owned(wide), gate=gate)
    return result if wide is x else cast(result, x.dtype)


@composite()
def _gated(x: Tensor, *, gate: str) -> Tensor:
    return x * (ndtr(x) if gate == "normal" else sigmoid(gelu_logit(x) if gate == "tanh" else x))
