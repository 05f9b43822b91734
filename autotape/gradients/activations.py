"""Derivatives of the activation functions."""

import math

from autotape.core.registry import register_gradient
from autotape.core.tensor import Tensor
from autotape.kernels.gelu import gelu_logit, gelu_logit_slope
from autotape.ops import elementwise as ew
from autotape.ops.activations import sigmoid, tanh_slope


@register_gradient("relu")
def relu_gradient(g: Tensor, out: Tensor) -> Tensor:
    return ew.where(out <= 0, 0, g)


@register_gradient("sigmoid")
def sigmoid_gradient(g: Tensor, x: Tensor) -> Tensor:
    # out * (1 - out) would be 0 in the upper tail, where out rounds to 1.
    return g * (0.25 * tanh_slope(0.5 * x))


@register_gradient("nn.approximate_gelu")
def approximate_gelu_gradient(g: Tensor, x: Tensor) -> Tensor:
    logit = gelu_logit(x)
    # The smaller of the gate and its complement gives both, and the gate's slope, with all their digits.
    is_upper = logit > 0
    tail = sigmoid(ew.where(is_upper, -logit, logit))
    gate, gate_slope = ew.where(is_upper, 1 - tail, tail), tail * (1 - tail)
    # Far out the polynomial overflows, but the gate is flat long before.
    near = ew.where(gate_slope == 0, 0, x)
    return g * (gate + near * gate_slope * gelu_logit_slope(near))


@register_gradient("softplus")
def softplus_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * sigmoid(x)


@register_gradient("tanh_slope")
def tanh_slope_gradient(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return g * (-2 * out * ew.tanh(x))


@register_gradient("ndtr")
def ndtr_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * (ew.exp(-0.5 * ew.square(x)) * (1 / math.sqrt(2 * math.pi)))
