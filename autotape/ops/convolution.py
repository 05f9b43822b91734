"""Convolution and its two gradients. Each is bilinear, and their own gradients are the other two."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.core.dispatch import EAGER, interpreting, run
from autotape.core.registry import Case, Family, Op, Shape, Spec
from autotape.core.tensor import Array, Tensor, wrap
from autotape.kernels import convolution as kernels
from autotape.kernels.convolution import Layer
from autotape.kernels.runtime import NativeCall, get_num_threads
from autotape.kernels.strided import contiguous
from autotape.ops.declare import primitive
from autotape.ops.indexing import add_slices


def _call(a: Any, b: Any, *, what: str, layer: Layer) -> NativeCall:
    return kernels.planned(what, layer, a.dtype, get_num_threads())


def _product(a: Array, b: Array, *, what: str, layer: Layer) -> Array:
    out = np.empty(kernels.shape_of(what, layer), a.dtype)
    _call(a, b, what=what, layer=layer).launch(out, contiguous(a), contiguous(b))
    return out


# What the three have in common, on operands that are padded. It appears only in their expansions.
_PRODUCT = Op(
    "nn.segmented_product",
    _product,
    Family.OPAQUE,
    ("a", "b"),
    infer=lambda a, b, what, layer: Spec(kernels.shape_of(what, layer), a.dtype),
    native=_call,
)


def padded(images: Tensor, padding: tuple[Shape, ...]) -> Tensor:
    """With zeros around the height and the width."""
    if not any(map(any, padding)):
        return images
    pairs = list(zip(images.shape, [(0, 0), *padding, (0, 0)], strict=True))
    window = tuple([slice(before, before + size, 1) for size, (before, _) in pairs])
    return add_slices(images, shape=tuple([size + sum(pair) for size, pair in pairs]), indices=(window,))


def _expansion(what: str) -> Callable[..., Tensor]:
    def expand(a: Tensor, b: Tensor, *, layer: Layer) -> Tensor:
        a = padded(a, layer.upstream_padding if what == "images" else layer.padding)
        result = run(_PRODUCT, (a, b), {"what": what, "layer": layer})
        return result.sum(0) if what == "filters" else result

    return expand


def _computed(what: str, a: Array, b: Array, layer: Layer) -> Array:
    dtype = np.result_type(a, b)
    if not a.size or not b.size:
        return np.zeros(getattr(layer, what), dtype)
    with interpreting(EAGER):
        return _expansion(what)(
            wrap(a.astype(dtype, copy=False)), wrap(b.astype(dtype, copy=False)), layer=layer
        )._data


_SAMPLES = [
    Layer((2, 4, 3, 2), (2, 2, 2, 3), (1, 1), ((1, 0), (1, 1)), (1, 1), 1),
    Layer((1, 5, 6, 4), (2, 2, 2, 2), (2, 3), ((0, 2), (0, 0)), (2, 1), 2),
]


def _declare(name: str, what: str, *operands: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return primitive(
        name,
        Family.OPAQUE,
        expand=_expansion(what),
        bilinear=True,
        infer=lambda a, b, layer: Spec(getattr(layer, what), np.result_type(a.dtype, b.dtype)),
        cases=[Case(*[getattr(layer, each) for each in operands], layer=layer) for layer in _SAMPLES],
    )


@_declare("nn.conv", "result", "images", "filters")
def conv(images: Array, filters: Array, *, layer: Layer) -> Array:
    return _computed("result", images, filters, layer)


@_declare("nn.conv_transpose", "images", "result", "filters")
def conv_transpose(upstream: Array, filters: Array, *, layer: Layer) -> Array:
    return _computed("images", upstream, filters, layer)


@_declare("nn.conv_filters", "filters", "images", "result")
def conv_filters(images: Array, upstream: Array, *, layer: Layer) -> Array:
    return _computed("filters", images, upstream, layer)
