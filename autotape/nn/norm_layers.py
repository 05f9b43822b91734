"""Normalisation as layers. Each `scale` starts at one, and each `bias` at zero."""

import math
from typing import ClassVar

import numpy as np
from numpy.typing import DTypeLike

from autotape.core.options import flag, integers
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.nn.batch_normalisation import batch_norm
from autotape.nn.building import bounded, counts, filled, layer_input, settings
from autotape.nn.layer import Layer
from autotape.nn.normalisation import group_norm, layer_norm, rms_norm


class _Norm(Layer):
    _attributes: ClassVar[tuple[str, ...]] = ("scale", "eps")

    def __init__(
        self, shape: int | tuple[int, ...], eps: float = 1e-5, *, dtype: DTypeLike = np.float32
    ) -> None:
        sizes = integers(shape, "shape")
        if min(sizes, default=0) < 1:
            raise ArgumentError(f"shape must be one or more sizes of at least 1, but is {shape}")
        self.scale, self.eps = filled(1, sizes, dtype, "scale"), eps
        bounded(eps, "eps", self.scale.dtype, math.inf)

    def _input(self, x: TensorLike) -> Tensor:
        return layer_input(self, x, self.scale.shape, self.scale.dtype)

    def _settings(self, **more: tuple[object, object]) -> str:
        shape = self.scale.shape if self.scale.ndim > 1 else self.scale.size
        return settings(shape, dtype=self.scale.dtype, eps=(self.eps, 1e-5), **more)


class RMSNorm(_Norm):
    """`rms_norm` over the last axes, which have this `shape`."""

    def forward(self, x: TensorLike) -> Tensor:
        return rms_norm(self._input(x), self.scale, self.eps)


class LayerNorm(_Norm):
    """`layer_norm` over the last axes, which have this `shape`."""

    _attributes = ("scale", "bias", "eps")

    def __init__(
        self,
        shape: int | tuple[int, ...],
        eps: float = 1e-5,
        *,
        bias: bool = True,
        dtype: DTypeLike = np.float32,
    ) -> None:
        super().__init__(shape, eps, dtype=dtype)
        self.bias = filled(0, self.scale.shape, dtype, "bias") if flag(bias, "bias") else None

    def forward(self, x: TensorLike) -> Tensor:
        return layer_norm(self._input(x), self.scale, self.bias, self.eps)

    def _settings(self, **more: tuple[object, object]) -> str:
        return super()._settings(bias=(self.bias is not None, True))


class GroupNorm(_Norm):
    """`group_norm` of `(batch, ..., channels)`. It is the same in training and evaluation mode."""

    _attributes = ("scale", "bias", "eps", "groups")

    def __init__(
        self,
        groups: int,
        channels: int,
        eps: float = 1e-5,
        *,
        bias: bool = True,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self.groups, channels = counts(groups=groups, channels=channels)
        if channels % self.groups:
            raise ArgumentError(
                f"groups, which comes first, must divide channels, but they are {groups} and {channels}"
            )
        super().__init__(channels, eps, dtype=dtype)
        self.bias = filled(0, channels, dtype, "bias") if flag(bias, "bias") else None

    def forward(self, x: TensorLike) -> Tensor:
        return group_norm(self._input(x), self.groups, self.scale, self.bias, self.eps)

    def _settings(self, **more: tuple[object, object]) -> str:
        return f"{self.groups}, {super()._settings(bias=(self.bias is not None, True))}"


class BatchNorm(_Norm):
    """`batch_norm` of `(batch, ..., channels)`: by the batch in training mode, else by running statistics.

    With `track_running_stats=False` there are none, and both modes use the batch.
    """

    _attributes = ("scale", "bias", "eps", "momentum", "running_mean", "running_var")

    def __init__(
        self,
        channels: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        *,
        track_running_stats: bool = True,
        dtype: DTypeLike = np.float32,
    ) -> None:
        (channels,) = counts(channels=channels)
        super().__init__(channels, eps, dtype=dtype)
        wide = np.promote_types(self.scale.dtype, np.float32)
        bounded(momentum, "momentum", wide)
        tracks = flag(track_running_stats, "track_running_stats")
        self.bias, self.momentum = filled(0, channels, dtype, "bias"), momentum
        self.running_mean = filled(0, channels, wide, "running_mean", False) if tracks else None
        self.running_var = filled(1, channels, wide, "running_var", False) if tracks else None

    def forward(self, x: TensorLike) -> Tensor:
        variables = self.running_mean, self.running_var, self.scale, self.bias
        training = self.running_mean is None or self.training
        return batch_norm(self._input(x), *variables, training, self.momentum, self.eps)

    def _settings(self, **more: tuple[object, object]) -> str:
        tracks = self.running_mean is not None
        return super()._settings(momentum=(self.momentum, 0.1), track_running_stats=(tracks, True))
