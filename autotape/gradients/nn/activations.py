"""Derivatives of the activation functions."""

import math

from autotape.core.tensor import Tensor
from autotape.gradients.declare import gradient_of, short_rule
from autotape.kernels.codegen.gelu import gelu_logit, gelu_logit_slope
from autotape.ops.nn.activations import sigmoid, tanh_slope
from autotape.ops.numpy import elementwise as ew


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


short_rule("relu", lambda g, out: ew.where(out <= 0, 0, g))
# out * (1 - out) would be 0 in the upper tail, where out rounds to 1.
short_rule("sigmoid", lambda g, x: g * (0.25 * tanh_slope(0.5 * x)))
short_rule("softplus", lambda g, x: g * sigmoid(x))
short_rule("tanh_slope", lambda g, x, out: g * (-2 * out * ew.tanh(x)))
short_rule("ndtr", lambda g, x: g * (ew.exp(-0.5 * ew.square(x)) * (1 / math.sqrt(2 * math.pi))))
