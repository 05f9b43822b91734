"""Layers, activations and losses."""

from autotape.nn.attend import attention
from autotape.nn.functions import cross_entropy, gelu, silu
from autotape.nn.layers import Linear, Sequential
from autotape.nn.module import Module
from autotape.nn.normalisation import layer_norm, rms_norm
from autotape.nn.windows import (
    avg_pool1d,
    avg_pool2d,
    conv1d,
    conv2d,
    conv_transpose1d,
    conv_transpose2d,
    max_pool1d,
    max_pool2d,
)
from autotape.ops.activations import relu, sigmoid, softplus
from autotape.ops.softmax import log_softmax, softmax

__all__ = [
    "Linear",
    "Module",
    "Sequential",
    "attention",
    "avg_pool1d",
    "avg_pool2d",
    "conv1d",
    "conv2d",
    "conv_transpose1d",
    "conv_transpose2d",
    "cross_entropy",
    "gelu",
    "layer_norm",
    "log_softmax",
    "max_pool1d",
    "max_pool2d",
    "relu",
    "rms_norm",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
]
