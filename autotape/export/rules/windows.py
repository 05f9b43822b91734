"""Convolution, pooling and resizing. ONNX has the channels first, and a runtime cancels the transposes."""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape.core.tensor import Shape, Tensor
from autotape.export.builder import FLOAT32, Wire
from autotape.export.rules.indexing import is_same
from autotape.export.scope import Scope, composite_rule, formula, rule
from autotape.graph.ir import Node
from autotape.kernels.library.convolution import Geometry
from autotape.nn import adaptive_pooling, convolution, pooling, upsampling
from autotape.ops.nn import convolution as ops
from autotape.ops.numpy.indexing import Slices, add_slices, getitem_op
from autotape.ops.numpy.shapes import stack
from autotape.sizes.symbolic import has_sizes


def channels_first(b: Scope, x: Wire) -> Wire:
    return b.transposed(x, (0, len(x.shape) - 1, *range(1, len(x.shape) - 1)))


def channels_last(b: Scope, x: Wire, rank: int) -> Wire:
    return b.transposed(x, (0, *range(2, rank), 1))


def _pads(padding: Sequence[Shape]) -> list[int]:
    return [*[before for before, _ in padding], *[after for _, after in padding]]


def _options(layer: Geometry) -> dict[str, Any]:
    return {"strides": list(layer.stride), "dilations": list(layer.dilation), "group": layer.groups}


@rule(ops.conv)
@composite_rule(convolution._tap_by_tap)
def _conv(b: Scope, node: Node, images: Wire, filters: Wire, *, layer: Geometry) -> Wire | None:
    if not images.dtype == filters.dtype == FLOAT32:
        return None
    x, pads = channels_first(b, images), _pads(layer.padding)
    if has_sizes(pads):
        x, pads = b("Pad", x, b.vector(_pads([(0, 0), (0, 0), *layer.padding]))), [0] * 4
    return channels_last(
        b, b("Conv", x, b.transposed(filters, (3, 2, 0, 1)), pads=pads, **_options(layer)), 4
    )


@rule(ops.conv_transpose)
def _conv_transpose(b: Scope, node: Node, upstream: Wire, filters: Wire, *, layer: Geometry) -> Wire | None:
    if not upstream.dtype == filters.dtype == FLOAT32:
        return None
    x, weights = channels_first(b, upstream), b.transposed(filters, (3, 2, 0, 1))
    # How much the result lacks at each end, against all that the taps reach.
    margins = [
        (before, (count - 1) * step + (taps - 1) * gap + 1 - before - side)
        for (step, gap, before), count, taps, side in zip(
            layer.axes, upstream.shape[1:3], layer.filters, layer.images[1:3], strict=False
        )
    ]
    if has_sizes(margins) or min(_pads(margins)) < 0:
        whole = b("ConvTranspose", x, weights, **_options(layer))
        result = b("Pad", whole, b.vector([-n for n in _pads([(0, 0), (0, 0), *margins])]))
    else:
        result = b("ConvTranspose", x, weights, pads=_pads(margins), **_options(layer))
    return channels_last(b, result, 4)


def _taps(layer: Geometry) -> list[Slices]:
    """For each place in the filters, the pixels of the padded images that it meets."""
    ranges = [
        [slice(tap * gap, tap * gap + (count - 1) * step + 1, step) for tap in range(taps)]
        for (step, gap, _), count, taps in zip(layer.axes, layer.result[1:3], layer.filters, strict=False)
    ]
    batch, channels = slice(0, layer.images[0], 1), slice(0, layer.images[3], 1)
    return [(batch, *place, channels) for place in itertools.product(*ranges)]


def _by_group(x: Tensor, groups: int) -> Tensor:
    """As `(groups, pixels, channels)`."""
    return x.reshape(x.shape[0] * x.shape[1] * x.shape[2], groups, x.shape[3] // groups).swapaxes(0, 1)


def _matrices(filters: Tensor, groups: int) -> Tensor:
    """As `(taps, groups, in, out)`."""
    return filters.reshape(-1, filters.shape[2], groups, filters.shape[3] // groups).swapaxes(1, 2)


def _tapped(images: Tensor, layer: Geometry) -> list[Tensor]:
    padded = ops.padded(images, layer.padding)
    return [_by_group(getitem_op(padded, index=tap), layer.groups) for tap in _taps(layer)]


@formula(ops.conv)
def _conv_by_taps(images: Tensor, filters: Tensor, *, layer: Geometry) -> Tensor:
    """For float64, in which ONNX Runtime has no convolution."""
    terms = map(operator.matmul, _tapped(images, layer), _matrices(filters, layer.groups))
    return functools.reduce(operator.add, terms).swapaxes(0, 1).reshape(layer.result)


@formula(ops.conv_transpose)
def _conv_transpose_by_taps(upstream: Tensor, filters: Tensor, *, layer: Geometry) -> Tensor:
    rows, shape = _by_group(upstream, layer.groups), (*layer.result[:3], layer.images[3])
    parts = [(rows @ matrix.mT).swapaxes(0, 1).reshape(shape) for matrix in _matrices(filters, layer.groups)]
    whole = add_slices(*parts, shape=layer.padded, indices=tuple(_taps(layer)))
    starts = 0, layer.padding[0][0], layer.padding[1][0], 0
    return getitem_op(
        whole, index=tuple([slice(i, i + n, 1) for i, n in zip(starts, layer.images, strict=True)])
    )


@formula(ops.conv_filters)
def _conv_filters_by_taps(images: Tensor, upstream: Tensor, *, layer: Geometry) -> Tensor:
    rows = _by_group(upstream, layer.groups)
    return stack([x.mT @ rows for x in _tapped(images, layer)]).swapaxes(1, 2).reshape(layer.filters)


@composite_rule(pooling._pooled)
def _pool(
    b: Scope, node: Node, x: Wire, *, taps: Shape, steps: Shape, padding: tuple[Shape, ...], kind: str
) -> Wire | None:
    if x.dtype != FLOAT32 or has_sizes(taps) or has_sizes(steps):
        return None
    images, pads = channels_first(b, x), _pads(padding)
    options: dict[str, Any] = {"kernel_shape": list(taps), "strides": list(steps)}
    name = "MaxPool" if kind == "max" else "AveragePool"
    if not has_sizes(pads):
        return channels_last(b, b(name, images, pads=pads, **options), len(x.shape))
    amounts = b.vector(_pads([(0, 0), (0, 0), *padding]))
    result = b(name, b("Pad", images, amounts, -np.inf if kind == "max" else 0), **options)
    if kind != "max":  # padding does not count
        inside = b.expanded(b.constant(np.ones((), FLOAT32)), (1, 1, *x.shape[1:-1]))
        result = b("Div", result, b(name, b("Pad", inside, amounts), **options))
    return channels_last(b, result, len(x.shape))


@composite_rule(adaptive_pooling._adaptive_means)
def _adaptive_pool(b: Scope, node: Node, x: Wire, *, sizes: Shape) -> Wire | None:
    if x.dtype != FLOAT32 or has_sizes(sizes):
        return None
    if set(sizes) == {1}:
        return channels_last(b, b("GlobalAveragePool", channels_first(b, x)), len(x.shape))
    pairs = list(zip(x.shape[1:-1], sizes, strict=True))
    if any(has_sizes(side) or side % count for side, count in pairs):
        return None
    taps = tuple([side // count for side, count in pairs])
    return _pool(b, node, x, taps=taps, steps=taps, padding=((0, 0),) * len(taps), kind="avg")


def _resized(b: Scope, x: Wire, sides: Shape, **options: str) -> Wire:
    images, (batch, *_, channels) = channels_first(b, x), x.shape
    new = [2] * (len(sides) == 1)  # a sequence is an image of height 1
    shape = b.vector((batch, channels, *[1] * len(new), *sides))
    result = b("Resize", b.unsqueezed(images, *new), None, None, shape, **options)
    return channels_last(b, b.squeezed(result, *new), len(x.shape))


@composite_rule(upsampling._nearest)
def _nearest(b: Scope, node: Node, x: Wire, pixels: Wire, *, scales: tuple[float | None, ...]) -> Wire | None:
    """With other factors, rounding decides on which side of a border some places fall."""
    pairs = zip(x.shape[1:-1], pixels.shape, strict=True)
    if x.dtype != FLOAT32 or not all(any(is_same(side * n, count) for n in _EXACT) for side, count in pairs):
        return None
    if not all(scale is None or scale in _EXACT for scale in scales):
        return None
    options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return _resized(b, x, pixels.shape, mode="nearest", **options)


_EXACT = 1, 2, 3, 4, 8, 16, 32


@composite_rule(upsampling._linear)
def _linear(
    b: Scope, node: Node, x: Wire, pixels: Wire, *, scales: tuple[float | None, ...], aligns: bool
) -> Wire | None:
    """Resize spaces the pixels by the ratio of the sizes, which a fractional scale need not equal."""
    if x.dtype != FLOAT32 or not (aligns or all(scale is None or scale.is_integer() for scale in scales)):
        return None
    mode = "align_corners" if aligns else "half_pixel"
    return _resized(b, x, pixels.shape, mode="linear", coordinate_transformation_mode=mode)
