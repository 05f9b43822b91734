"""Functions of sliding windows: convolution and pooling. Images are (batch, height, width, channels)."""

import functools
import itertools
import math
import operator
from typing import Any

import numpy as np

from autotape.core.convert import cast, operand, owned, static_int, static_shape
from autotape.core.registry import Shape
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.gradients import convolution as _rules  # noqa: F401
from autotape.kernels.convolution import Layer
from autotape.nn.fusion import compiled_when_large
from autotape.ops import convolution as ops
from autotape.ops.elementwise import where
from autotape.ops.shapes import stack

Sizes = int | tuple[int, ...]
Padding = Any  # "valid", "same", or for all axes or for each: a number, or (before, after)
_LAYOUTS = {1: "(batch, length, channels)", 2: "(batch, height, width, channels)"}
# A group with so few weights per tap would leave a product's vector lanes empty.
_NARROW_GROUP, _FEW_TAPS = 4, 49


def _sizes(value: Sizes, name: str, rank: int, least: int = 1) -> Shape:
    """One for the height and one for the width. A sequence is an image of height 1."""
    sizes = static_shape(value)
    if len(sizes) not in (1, rank) or min(sizes) < least:
        raise ArgumentError(
            f"{name} must be one integer from {least} up, or {rank} of them, but is {value!r}"
        )
    return (least,) * (2 - rank) + sizes * (rank // len(sizes))


def _padding(padding: Padding, sides: Shape, spans: Shape, stride: Shape, rank: int) -> tuple[Shape, Shape]:
    """ "same" gives `ceil(side / stride)` results, with any odd padding after."""
    pairs: list[Any] = []
    if isinstance(padding, str) and padding.lower() in ("valid", "same"):
        for side, span, step in zip(sides, spans, stride, strict=True):
            total = max((-(-side // step) - 1) * step + span - side, 0) * (padding.lower() == "same")
            pairs.append((total // 2, total - total // 2))
    elif not isinstance(padding, str):
        given = list(padding) if isinstance(padding, tuple | list) else [padding] * rank
        given = [given] if rank == 1 and len(given) == 2 else given
        pairs = [(0, 0)] * (2 - rank) + [
            (sizes * 2)[: max(2, len(sizes))] for sizes in map(static_shape, given)
        ]
    if len(pairs) != 2 or any(len(pair) != 2 or min(pair) < 0 for pair in pairs):
        raise ArgumentError(
            "padding must be 'valid', 'same', an integer from 0 up, or for each axis an integer or a pair "
            f"(before, after), but is {padding!r}"
        )
    return pairs[0], pairs[1]


def _images(x: TensorLike, function: str, rank: int) -> Tensor:
    x = operand(x)
    if x.ndim != rank + 2:
        raise ArgumentError(
            f"{function} takes {_LAYOUTS[rank]}, but got shape {x.shape}. For one example, pass x[None]."
        )
    if 0 in x.shape[1:-1]:
        raise ArgumentError(f"{function} takes {_LAYOUTS[rank]} with no empty side, but got shape {x.shape}")
    if x.dtype.kind == "c":
        raise ArgumentTypeError(
            f"{function} takes real values. Pass the real and imaginary parts as channels."
        )
    return x if rank == 2 else x[:, None]


def _operands(
    x: TensorLike, w: TensorLike, function: str, rank: int, groups: int
) -> tuple[Tensor, Tensor, Any, str]:
    """Both in a dtype that has a kernel, the result's dtype, and the start of an error message."""
    x, w = operand(x), operand(w)
    shapes = f"{function} of shape {x.shape} with filters of shape {w.shape}"
    shapes += f" in {groups} groups" if groups != 1 else ""
    if w.ndim != rank + 2 or not w.size or w.dtype.kind == "c" or groups < 1:
        raise ArgumentError(
            f"{shapes}: filters are real, with {rank} size(s) and then (in, out), and groups is positive"
        )
    dtype = np.result_type(x.dtype, w.dtype, 0.0)
    if dtype.kind == "f" and dtype.itemsize > 8:
        raise ArgumentTypeError(f"{shapes}: there is no kernel for {dtype}. Cast both to float64.")
    working = np.promote_types(dtype, np.float32)
    return (
        cast(_images(x, function, rank), working),
        cast(w if rank == 2 else w[None], working),
        dtype,
        shapes,
    )


def _spans(taps: Shape, dilation: Shape) -> Shape:
    return tuple([(size - 1) * gap + 1 for size, gap in zip(taps, dilation, strict=False)])


def _convolve(
    x: TensorLike, w: TensorLike, stride: Sizes, padding: Padding, dilation: Sizes, groups: int, rank: int
) -> Tensor:
    groups = static_int(groups, "groups")
    x, w, dtype, shapes = _operands(x, w, f"conv{rank}d", rank, groups)
    steps, gaps = _sizes(stride, f"{shapes}: stride", rank), _sizes(dilation, f"{shapes}: dilation", rank)
    if x.shape[3] != w.shape[2] * groups or w.shape[3] % groups:
        raise ArgumentError(
            f"{shapes}: the input has {x.shape[3]} channels on its last axis, and the filters take "
            f"{w.shape[2] * groups}. The groups must also divide the {w.shape[3]} output channels."
        )
    layer = Layer(
        x.shape,
        w.shape,
        steps,
        _padding(padding, x.shape[1:3], _spans(w.shape, gaps), steps, rank),
        gaps,
        groups,
    )
    if min(layer.result[1:3]) < 1:
        raise ArgumentError(f"{shapes}: the filters, with their dilation, are larger than the padded input")
    narrow = (
        groups > 1
        and w.shape[2] * w.shape[3] <= _NARROW_GROUP * groups
        and math.prod(w.shape[:2]) <= _FEW_TAPS
    )
    result = _tap_by_tap(x, w, layer=layer) if narrow else ops.conv(x, w, layer=layer)
    return cast(result if rank == 2 else result[:, 0], dtype)


def _taps(x: Tensor, taps: Shape, stride: Shape, dilation: Shape = (1, 1)) -> list[Tensor]:
    """For each place in a window, what lies there in every window."""
    ranges = [
        [slice(tap * gap, side - (count - 1 - tap) * gap, step) for tap in range(count)]
        for side, count, step, gap in zip(x.shape[1:3], taps, stride, dilation, strict=False)
    ]
    return [x[:, rows, columns] for rows, columns in itertools.product(*ranges)]


@compiled_when_large
def _tap_by_tap(x: Tensor, w: Tensor, *, layer: Layer) -> Tensor:
    """Depthwise convolution, with the channels along the vector lanes."""
    groups, inputs = layer.groups, w.shape[2]
    weights = w.reshape(-1, inputs, groups, w.shape[3] // groups)
    terms = [
        tap[..., channel::inputs, None] * weights[position, channel]
        for position, tap in enumerate(
            _taps(ops.padded(x, layer.padding), w.shape, layer.stride, layer.dilation)
        )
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
    groups = static_int(groups, "groups")
    x, w, dtype, shapes = _operands(x, w, f"conv_transpose{rank}d", rank, groups)
    steps, gaps = _sizes(stride, f"{shapes}: stride", rank), _sizes(dilation, f"{shapes}: dilation", rank)
    (tall, wide, inputs, outputs), extra = w.shape, _sizes(extra, f"{shapes}: output_padding", rank, 0)
    if x.shape[3] != inputs * groups or outputs % groups:
        raise ArgumentError(
            f"{shapes}: the input has {x.shape[3]} channels on its last axis, and the filters take "
            f"{inputs * groups}. The groups must also divide the {outputs} output channels."
        )
    spans, grown = _spans(w.shape, gaps), tuple(map(operator.mul, x.shape[1:3], steps))
    pairs = _padding(padding, grown, spans, steps, rank)
    sides = [
        (side - 1) * step + span - sum(pair) + more
        for side, step, span, pair, more in zip(x.shape[1:3], steps, spans, pairs, extra, strict=True)
    ]
    same = isinstance(padding, str) and padding.lower() == "same"
    if min(sides) < 1 or any(map(operator.ge, extra, steps)) or (same and any(extra)):
        raise ArgumentError(
            f"{shapes}: the padding must leave a result, and output_padding must be below the stride, or 0 "
            "with 'same'"
        )
    # The convolution that this is the transpose of runs from the output's channels to the input's.
    filters = (
        w.reshape(tall, wide, inputs, groups, -1)
        .transpose(0, 1, 4, 3, 2)
        .reshape(tall, wide, outputs // groups, -1)
    )
    layer = Layer(
        (x.shape[0], *(grown if same else sides), outputs), filters.shape, steps, pairs, gaps, groups
    )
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


def _pool(x: TensorLike, size: Sizes, stride: Sizes | None, padding: Padding, kind: str, rank: int) -> Tensor:
    x = owned(x)
    title = f"{kind}_pool{rank}d of shape {x.shape}"
    images, taps = _images(x, f"{kind}_pool{rank}d", rank), _sizes(size, f"{title}: size", rank)
    steps = taps if stride is None else _sizes(stride, f"{title}: stride", rank)
    pairs = _padding(padding, images.shape[1:3], taps, steps, rank)
    if any(
        side + sum(pair) < count or max(pair) >= count
        for side, pair, count in zip(images.shape[1:3], pairs, taps, strict=True)
    ):
        raise ArgumentError(
            f"{title}: a window of size {size} must fit the padded input, and exceed the padding"
        )
    result = _pooled(images, taps=taps, steps=steps, padding=pairs, kind=kind)
    return result if rank == 2 else result[:, 0]


@compiled_when_large
def _pooled(x: Tensor, *, taps: Shape, steps: Shape, padding: tuple[Shape, Shape], kind: str) -> Tensor:
    def windows(images: Tensor) -> tuple[Tensor, Any]:
        if taps != steps:
            return stack(_taps(images, taps, steps)), 0
        down, across = map(operator.floordiv, images.shape[1:3], taps)
        whole = images[:, : down * taps[0], : across * taps[1]]
        return whole.reshape(images.shape[0], down, taps[0], across, taps[1], images.shape[3]), (2, 4)

    if not any(map(any, padding)):
        return (Tensor.max if kind == "max" else Tensor.mean)(*windows(x))
    inside = ops.padded(operand(np.ones((1, *x.shape[1:3], 1), bool)), padding)
    if kind == "max":
        lowest = -math.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min if x.dtype.kind != "b" else False
        return Tensor.max(*windows(where(inside, ops.padded(x, padding), lowest)))
    dtype = np.result_type(x.dtype, 0.0)
    wide = np.promote_types(dtype, np.float32)  # sums overflow float16
    total = Tensor.sum(*windows(ops.padded(cast(x, wide), padding)))
    return cast(total / cast(Tensor.sum(*windows(inside)), wide), dtype)


def max_pool2d(x: TensorLike, size: Sizes, stride: Sizes | None = None, padding: Padding = "valid") -> Tensor:
    """The largest value in each window. The stride defaults to the size. Ties share the gradient."""
    return _pool(x, size, stride, padding, "max", 2)


def avg_pool2d(x: TensorLike, size: Sizes, stride: Sizes | None = None, padding: Padding = "valid") -> Tensor:
    """The mean of each window, in which padding does not count. The stride defaults to the size."""
    return _pool(x, size, stride, padding, "avg", 2)


def max_pool1d(x: TensorLike, size: int, stride: int | None = None, padding: Padding = "valid") -> Tensor:
    """Like `max_pool2d`, for `(batch, length, channels)`."""
    return _pool(x, size, stride, padding, "max", 1)


def avg_pool1d(x: TensorLike, size: int, stride: int | None = None, padding: Padding = "valid") -> Tensor:
    """Like `avg_pool2d`, for `(batch, length, channels)`."""
    return _pool(x, size, stride, padding, "avg", 1)
