"""Derivatives of the activation functions."""

import math

from autotape.core.tensor import Tensor
from autotape.gradients.declare import gradient_of
from autotape.kernels.codegen.gelu import gelu_logit, gelu_logit_slope
from autotape.ops.nn.activations import sigmoid, tanh_slope
from autotape.ops.numpy import elementwise as ew


@gradient_of("relu")
def relu_gradient(g: Tensor, out: Tensor) -> Tensor:
    return ew.where(out <= 0, 0, g)


@gradient_of("sigmoid")
def sigmoid_gradient(g: Tensor, x: Tensor) -> Tensor:
    # out * (1 - out) would be 0 in the upper tail, where out rounds to 1.
    return g * (0.25 * tanh_slope(0.5 * x))


@gradient_of("nn.approximate_gelu")
def approximate_gelu_gradient(g: Tensor, x: Tensor) -> Tensor:
    logit = gelu_logit(x)
    # The smaller of the gate and its complement gives both, and the gate's slope, with all their digits.
    is_upper = logit > 0
    tail = sigmoid(ew.where(is_upper, -logit, logit))
    gate, gate_slope = ew.where(is_upper, 1 - tail, tail), tail * (1 - tail)
    # Far out the polynomial overflows, but the gate is flat long before.
    near = ew.where(gate_slope == 0, 0, x)
    return g * (gate + near * gate_slope * gelu_logit_slope(near))


@gradient_of("softplus")
def softplus_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * sigmoid(x)


@gradient_of("tanh_slope")
def tanh_slope_gradient(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return g * (-2 * out * ew.tanh(x))


@gradient_of("ndtr")
def ndtr_gradient(g: Tensor, x: Tensor) -> Tensor:
    return g * (ew.exp(-0.5 * ew.square(x)) * (1 / math.sqrt(2 * math.pi)))
