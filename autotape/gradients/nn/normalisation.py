"""The gradient of a layer's norm."""

from autotape.core.tensor import Tensor
from autotape.gradients.declare import gradient_of
from autotape.kernels.library import rows
from autotape.ops.nn.normalisation import normalised_and_slope


@gradient_of("nn.normalise", kernel=rows.normalise_gradient)
def normalise_gradient(g: Tensor, x: Tensor, axis: int, eps: float, centred: bool) -> Tensor:
    y, slope = normalised_and_slope(x, axis, eps, centred)
    rest = g - y * (g * y).mean(axis, keepdims=True)
    return (rest - g.mean(axis, keepdims=True) if centred else rest) * slope
