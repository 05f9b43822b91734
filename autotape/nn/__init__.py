"""Layers, activations and losses."""

from autotape.nn.activations import gelu, silu
from autotape.nn.adaptive_pooling import (
    AdaptiveAvgPool1d,
    AdaptiveAvgPool2d,
    AdaptiveAvgPool3d,
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
)
from autotape.nn.attention import attention
from autotape.nn.batch_normalisation import batch_norm
from autotape.nn.convolution import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d
from autotape.nn.ctc import ctc_loss
from autotape.nn.dropout import Dropout, dropout
from autotape.nn.embedding import Embedding, embedding
from autotape.nn.layers import Flatten, Linear, Sequential
from autotape.nn.losses import binary_cross_entropy_with_logits, cross_entropy, huber_loss, mse_loss
from autotape.nn.module import Module
from autotape.nn.multi_head import MultiHeadAttention
from autotape.nn.norm_layers import BatchNorm, GroupNorm, LayerNorm, RMSNorm
from autotape.nn.normalisation import group_norm, layer_norm, rms_norm
from autotape.nn.pooling import avg_pool1d, avg_pool2d, avg_pool3d, max_pool1d, max_pool2d, max_pool3d
from autotape.nn.rectifiers import ELU, LeakyReLU, elu, leaky_relu
from autotape.nn.recurrent import GRU, LSTM
from autotape.nn.segments import segment_max, segment_sum
from autotape.nn.upsampling import Upsample, upsample
from autotape.nn.window_layers import (
    AvgPool1d,
    AvgPool2d,
    AvgPool3d,
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose2d,
    MaxPool1d,
    MaxPool2d,
    MaxPool3d,
)
from autotape.ops.nn.activations import relu, sigmoid, softplus
from autotape.ops.nn.softmax import log_softmax, softmax

__all__ = [
    "ELU",
    "GRU",
    "LSTM",
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "BatchNorm",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose2d",
    "Dropout",
    "Embedding",
    "Flatten",
    "GroupNorm",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "Module",
    "MultiHeadAttention",
    "RMSNorm",
    "Sequential",
    "Upsample",
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "attention",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "binary_cross_entropy_with_logits",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "cross_entropy",
    "ctc_loss",
    "dropout",
    "elu",
    "embedding",
    "gelu",
    "group_norm",
    "huber_loss",
    "layer_norm",
    "leaky_relu",
    "log_softmax",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "mse_loss",
    "relu",
    "rms_norm",
    "segment_max",
    "segment_sum",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "upsample",
]
