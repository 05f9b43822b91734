"""Convolution and its transpose. Images are (batch, height, width, channels)."""

import functools
import math
import operator
from typing import Any

import numpy as np

from autotape.control.composite import composite
from autotape.core.convert import cast, operand
from autotape.core.options import integer
from autotape.core.tensor import Shape, Tensor, TensorLike
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.kernels.library.convolution import Geometry
from autotape.nn.windows import Padding, Sizes, as_images, padding_pairs, window_sizes, window_taps
from autotape.ops.nn import convolution as ops
from autotape.ops.numpy.shapes import stack

# A group with so few weights per tap would leave a product's vector lanes empty.
_NARROW_GROUP, _FEW_TAPS = 4, 49


def _operands(
    x: TensorLike, w: TensorLike, function: str, rank: int, groups: int
) -> tuple[Tensor, Tensor, Any, str]:
    """Both in a dtype that has a kernel, the result's dtype, and the start of an error message."""
    x, w = operand(x), operand(w)
    title = f"{function} of shape {x.shape} with filters of shape {w.shape}"
    title += f" in {groups} groups" if groups != 1 else ""
    if w.ndim != rank + 2 or not w.size or groups < 1:
        raise ArgumentError(
            f"{title}: filters have {rank} size(s) and then (in, out), and groups is positive"
        )
    dtype = np.result_type(x.dtype, w.dtype, 0.0)
    if dtype.char in "gG":
        raise ArgumentTypeError(f"{title}: there is no kernel for {dtype}. Cast both to float64.")
    working = np.promote_types(dtype, np.float32)
    images, filters = cast(as_images(x, function, rank), working), cast(w[None] if rank == 1 else w, working)
    return images, filters, dtype, title


def _check_channels(x: Tensor, w: Tensor, groups: int, title: str) -> None:
    if x.shape[-1] != w.shape[-2] * groups or w.shape[-1] % groups:
        raise ArgumentError(
            f"{title}: the input has {x.shape[-1]} channels on its last axis, and the filters take "
            f"{w.shape[-2] * groups}. The groups must also divide the {w.shape[-1]} output channels."
        )


def _spans(taps: Shape, dilation: Shape) -> Shape:
    return tuple([(size - 1) * gap + 1 for size, gap in zip(taps, dilation, strict=False)])


def _convolve(
    x: TensorLike, w: TensorLike, stride: Sizes, padding: Padding, dilation: Sizes, groups: int, rank: int
) -> Tensor:
    groups = integer(groups, "groups")
    x, w, dtype, title = _operands(x, w, f"conv{rank}d", rank, groups)
    strides = window_sizes(stride, f"{title}: stride", rank)
    dilations = window_sizes(dilation, f"{title}: dilation", rank)
    _check_channels(x, w, groups, title)
    sides, spans = x.shape[1:-1], _spans(w.shape, dilations)
    pairs = padding_pairs(padding, sides, spans, strides, rank)
    if any(side + sum(pair) < span for side, pair, span in zip(sides, pairs, spans, strict=True)):
        raise ArgumentError(f"{title}: the filters, with their dilation, are larger than the padded input")
    result = (_over_volumes if rank == 3 else _over_images)(x, w, strides, pairs, dilations, groups)
    return cast(result[:, 0] if rank == 1 else result, dtype)


def _over_images(
    x: Tensor, w: Tensor, strides: Shape, pairs: tuple[Shape, ...], dilations: Shape, groups: int
) -> Tensor:
    layer = Geometry(x.shape, w.shape, strides, (pairs[0], pairs[1]), dilations, groups)
    narrow = groups > 1 and math.prod(w.shape[2:]) <= _NARROW_GROUP * groups
    by_taps = narrow and math.prod(w.shape[:2]) <= _FEW_TAPS
    return _tap_by_tap(x, w, layer=layer._replace(images=())) if by_taps else ops.conv(x, w, layer=layer)


def _over_volumes(
    x: Tensor, w: Tensor, strides: Shape, pairs: tuple[Shape, ...], dilations: Shape, groups: int
) -> Tensor:
    """The kernel has two axes, so the depth joins the batch, and the taps along it join the channels."""
    taps, height, width, inputs, outputs = w.shape
    planes = window_taps(ops.padded(x, (pairs[0], (0, 0), (0, 0))), (taps,), strides, dilations)
    batch, depth, *sides, channels = planes[0].shape
    joined = stack([plane.reshape(batch, depth, *sides, groups, inputs) for plane in planes], -2)
    images = joined.reshape(batch * depth, *sides, taps * channels)
    filters = w.transpose(1, 2, 0, 3, 4).reshape(height, width, taps * inputs, outputs)
    result = _over_images(images, filters, strides[1:], pairs[1:], dilations[1:], groups)
    return result.reshape(batch, depth, *result.shape[1:])


@composite()
def _tap_by_tap(x: Tensor, w: Tensor, *, layer: Geometry) -> Tensor:
    """Depthwise convolution, with the channels along the vector lanes."""
    groups, inputs, layer = layer.groups, w.shape[2], layer._replace(images=x.shape)
    weights = w.reshape(-1, inputs, groups, w.shape[3] // groups)
    taps = window_taps(ops.padded(x, layer.padding), w.shape, layer.stride, layer.dilation)
    terms = [
        tap[..., channel::inputs, None] * weights[position, channel]
        for position, tap in enumerate(taps)
        for channel in range(inputs)
    ]
    return functools.reduce(operator.add, terms).reshape(layer.result)


def conv2d(
    x: TensorLike,
    w: TensorLike,
    stride: Sizes = 1,
    padding: Padding = "valid",
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Slides filters `(height, width, in // groups, out)` over images, without flipping them.

    `padding` is "valid", "same" (for `ceil(side / stride)` results), a number of zeros, or for each axis a
    number or a pair (before, after).
    """
    return _convolve(x, w, stride, padding, dilation, groups, 2)


def conv1d(
    x: TensorLike,
    w: TensorLike,
    stride: int = 1,
    padding: Padding = "valid",
    dilation: int = 1,
    groups: int = 1,
) -> Tensor:
    """Like `conv2d`, for `(batch, length, channels)` and filters `(length, in // groups, out)`."""
    return _convolve(x, w, stride, padding, dilation, groups, 1)


def conv3d(
    x: TensorLike,
    w: TensorLike,
    stride: Sizes = 1,
    padding: Padding = "valid",
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Like `conv2d`, with a depth before the height in both the input and the filters."""
    return _convolve(x, w, stride, padding, dilation, groups, 3)


def _transpose(
    x: TensorLike,
    w: TensorLike,
    stride: Sizes,
    padding: Padding,
    dilation: Sizes,
    groups: int,
    extra: Sizes,
    rank: int,
) -> Tensor:
    groups = integer(groups, "groups")
    x, w, dtype, title = _operands(x, w, f"conv_transpose{rank}d", rank, groups)
    strides = window_sizes(stride, f"{title}: stride", rank)
    dilations = window_sizes(dilation, f"{title}: dilation", rank)
    extra = window_sizes(extra, f"{title}: output_padding", rank, 0)
    _check_channels(x, w, groups, title)
    spans, grown = _spans(w.shape, dilations), tuple(map(operator.mul, x.shape[1:3], strides))
    pairs = padding_pairs(padding, grown, spans, strides, rank)
    sides = [
        (side - 1) * step + span - sum(pair) + more
        for side, step, span, pair, more in zip(x.shape[1:3], strides, spans, pairs, extra, strict=True)
    ]
    same = isinstance(padding, str) and padding.lower() == "same"
    if any(side < 1 for side in sides) or any(map(operator.ge, extra, strides)) or (same and any(extra)):
        raise ArgumentError(
            f"{title}: the padding must leave a result, and output_padding must be below the stride, or 0 "
            "with 'same'"
        )
    # The convolution that this is the transpose of runs from the output's channels to the input's.
    height, width, inputs, outputs = w.shape
    swapped = w.reshape(height, width, inputs, groups, -1).transpose(0, 1, 4, 3, 2)
    filters = swapped.reshape(height, width, outputs // groups, -1)
    result_shape = (x.shape[0], *(grown if same else sides), outputs)
    layer = Geometry(result_shape, filters.shape, strides, (pairs[0], pairs[1]), dilations, groups)
    result = ops.conv_transpose(x, filters, layer=layer)
    return cast(result if rank == 2 else result[:, 0], dtype)


def conv_transpose2d(
    x: TensorLike,
    w: TensorLike,
    stride: Sizes = 1,
    padding: Padding = "valid",
    dilation: Sizes = 1,
    groups: int = 1,
    output_padding: Sizes = 0,
) -> Tensor:
    """The transpose of a convolution, which enlarges. Filters are `(height, width, in // groups, out)`.

    A side becomes `(side - 1) * stride + span - padding + output_padding`, or `side * stride` with "same".
    """
    return _transpose(x, w, stride, padding, dilation, groups, output_padding, 2)


def conv_transpose1d(
    x: TensorLike,
    w: TensorLike,
    stride: int = 1,
    padding: Padding = "valid",
    dilation: int = 1,
    groups: int = 1,
    output_padding: int = 0,
) -> Tensor:
    """Like `conv_transpose2d`, for `(batch, length, channels)`."""
    return _transpose(x, w, stride, padding, dilation, groups, output_padding, 1)
