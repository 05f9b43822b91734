"""The gradient of a layer's norm."""

from autotape.core.registry import register_gradient
from autotape.core.tensor import Tensor
from autotape.gradients.shortcut import with_kernel
from autotape.kernels import rows
from autotape.ops.normalise import normalised_and_slope


@register_gradient("nn.normalise")
@with_kernel(rows.normalise_gradient)
def normalise_gradient(g: Tensor, x: Tensor, axis: int, eps: float, centred: bool) -> Tensor:
    y, slope = normalised_and_slope(x, axis, eps, centred)
    rest = g - y * (g * y).mean(axis, keepdims=True)
    return (rest - g.mean(axis, keepdims=True) if centred else rest) * slope
