"""The gradient of a layer's norm."""

from autotape.core.registry import register_gradient
from autotape.core.tensor import Tensor
from autotape.gradients.shortcut import with_kernel
from autotape.kernels import rows
from autotape.ops.normalise import offsets_and_factor


@register_gradient("nn.normalise")
@with_kernel(rows.normalise_gradient)
def normalise_gradient(g: Tensor, x: Tensor, axis: int, eps: float, centred: bool) -> Tensor:
    offsets, factor = offsets_and_factor(x, axis, eps, centred)
    y = offsets * factor
    rest = g - y * (g * y).mean(axis, keepdims=True)
    return (rest - g.mean(axis, keepdims=True) if centred else rest) * factor
