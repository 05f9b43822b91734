"""Convolution and pooling as layers."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from autotape.core.convert import cast, operand
from autotape.core.options import flag
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.nn import convolution, pooling
from autotape.nn.building import counts, filled, glorot, settings
from autotape.nn.layer import Layer
from autotape.nn.windows import Padding, Sizes, padding_pairs, window_sizes
from autotape.ops.numpy.accumulation import widened
from autotape.random import Seed


class _Convolution(Layer):
    _attributes: ClassVar[tuple[str, ...]] = ("weight", "bias", "stride", "padding", "dilation", "groups")
    _rank: ClassVar[int]
    _function: ClassVar[Callable[..., Tensor]]

    def __init__(
        self,
        n_in: int,
        n_out: int,
        size: Sizes,
        stride: Sizes = 1,
        padding: Padding = "valid",
        dilation: Sizes = 1,
        groups: int = 1,
        *,
        rng: Seed = None,
        bias: bool = True,
        dtype: DTypeLike = np.float32,
    ) -> None:
        n_in, n_out, groups = counts(n_in=n_in, n_out=n_out, groups=groups)
        if n_in % groups or n_out % groups:
            raise ArgumentError(
                f"groups must divide n_in and n_out, but they are {groups}, {n_in} and {n_out}"
            )
        taps, bias = _check_window(self._rank, size, stride, padding, dilation), flag(bias, "bias")
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups
        self.weight = glorot((*taps, n_in // groups, n_out), rng, dtype, groups)
        self.bias = filled(0, n_out, dtype, "bias") if bias else None

    def forward(self, x: TensorLike) -> Tensor:
        x = operand(x)
        x = x if x.dtype.kind == "c" else cast(x, self.weight.dtype)  # the function refuses complex values
        wide, options = widened(x), {name: value for name, (value, _) in self._options().items()}
        y = type(self)._function(wide, self.weight, **options)
        y = y if self.bias is None else y + widened(operand(self.bias))
        return y if wide is x else cast(y, x.dtype)

    def _options(self) -> dict[str, Any]:
        """The keyword arguments of the convolution, each with its value and its default."""
        return {
            "stride": (self.stride, 1),
            "padding": (self.padding, "valid"),
            "dilation": (self.dilation, 1),
            "groups": (self.groups, 1),
        }

    def _settings(self) -> str:
        *taps, inputs, n_out = self.weight.shape
        size = taps[0] if len(set(taps)) == 1 else tuple(taps)
        options = {**self._options(), "bias": (self.bias is not None, True)}
        return settings(inputs * self.groups, n_out, size, dtype=self.weight.dtype, **options)


class Conv1d(_Convolution):
    """`conv1d` plus a bias. `weight` is `(size, n_in // groups, n_out)`, and starts at Glorot's scale."""

    _rank, _function = 1, convolution.conv1d


class Conv2d(_Convolution):
    """`conv2d` plus a bias. `weight` is `(height, width, n_in // groups, n_out)`, at Glorot's scale."""

    _rank, _function = 2, convolution.conv2d


class Conv3d(_Convolution):
    """`conv3d` plus a bias. `weight` is `(depth, height, width, n_in // groups, n_out)`."""

    _rank, _function = 3, convolution.conv3d


class ConvTranspose2d(_Convolution):
    """`conv_transpose2d` plus a bias. `weight` is `(height, width, n_in // groups, n_out)`."""

    _attributes = (*_Convolution._attributes, "output_padding")
    _rank, _function = 2, convolution.conv_transpose2d

    def __init__(
        self,
        n_in: int,
        n_out: int,
        size: Sizes,
        stride: Sizes = 1,
        padding: Padding = "valid",
        output_padding: Sizes = 0,
        groups: int = 1,
        *,
        dilation: Sizes = 1,
        rng: Seed = None,
        bias: bool = True,
        dtype: DTypeLike = np.float32,
    ) -> None:
        window_sizes(output_padding, "output_padding", 2, 0)
        super().__init__(
            n_in, n_out, size, stride, padding, dilation, groups, rng=rng, bias=bias, dtype=dtype
        )
        self.output_padding = output_padding

    def _options(self) -> dict[str, Any]:
        return {**super()._options(), "output_padding": (self.output_padding, 0)}


class _Pooling(Layer):
    _attributes = ("size", "stride", "padding")
    _rank: ClassVar[int]
    _function: ClassVar[Callable[..., Tensor]]

    def __init__(self, size: Sizes, stride: Sizes | None = None, padding: Padding = "valid") -> None:
        _check_window(self._rank, size, size if stride is None else stride, padding, 1)
        self.size, self.stride, self.padding = size, stride, padding

    def forward(self, x: TensorLike) -> Tensor:
        return type(self)._function(x, self.size, self.stride, self.padding)

    def _settings(self) -> str:
        return settings(self.size, stride=(self.stride, None), padding=(self.padding, "valid"))


class MaxPool1d(_Pooling):
    """`max_pool1d` as a layer."""

    _rank, _function = 1, pooling.max_pool1d


class MaxPool2d(_Pooling):
    """`max_pool2d` as a layer."""

    _rank, _function = 2, pooling.max_pool2d


class MaxPool3d(_Pooling):
    """`max_pool3d` as a layer."""

    _rank, _function = 3, pooling.max_pool3d


class AvgPool1d(_Pooling):
    """`avg_pool1d` as a layer."""

    _rank, _function = 1, pooling.avg_pool1d


class AvgPool2d(_Pooling):
    """`avg_pool2d` as a layer."""

    _rank, _function = 2, pooling.avg_pool2d


class AvgPool3d(_Pooling):
    """`avg_pool3d` as a layer."""

    _rank, _function = 3, pooling.avg_pool3d


def _check_window(
    rank: int, size: Sizes, stride: Sizes, padding: Padding, dilation: Sizes
) -> tuple[int, ...]:
    """The window's shape. A bad setting raises where the layer is made, not where it is first used."""
    taps, steps = window_sizes(size, "size", rank), window_sizes(stride, "stride", rank)
    window_sizes(dilation, "dilation", rank)
    padding_pairs(padding, taps, taps, steps, rank)
    return taps[-rank:]
