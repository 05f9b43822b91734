"""Layers, activations and losses."""

from autotape.nn.functions import cross_entropy, gelu, silu
from autotape.nn.layers import Linear, Sequential
from autotape.nn.module import Module
from autotape.ops.activations import relu, sigmoid, softplus
from autotape.ops.softmax import log_softmax, softmax

__all__ = [
    "Linear",
    "Module",
    "Sequential",
    "cross_entropy",
    "gelu",
    "log_softmax",
    "relu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
]
