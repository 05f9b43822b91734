"""Activations that are composed of ops."""

from autotape.core.convert import owned
from autotape.core.tensor import Tensor, TensorLike
from autotape.kernels.gelu import gelu_logit
from autotape.nn.fusion import compiled_when_large, may_merge_ops
from autotape.ops.activations import approximate_gelu, ndtr, sigmoid


def silu(x: TensorLike) -> Tensor:
    """x * sigmoid(x)."""
    return _gated(owned(x), gate="sigmoid")


def gelu(x: TensorLike, approximate: bool = False) -> Tensor:
    """x times the standard normal distribution function of x, or the usual approximation with tanh."""
    if approximate and may_merge_ops():
        return approximate_gelu(x)
    return _gated(owned(x), gate="tanh" if approximate else "normal")


@compiled_when_large
def _gated(x: Tensor, *, gate: str) -> Tensor:
    return x * (ndtr(x) if gate == "normal" else sigmoid(gelu_logit(x) if gate == "tanh" else x))
