"""Convolution and its two gradients. Each is bilinear, and their own gradients are the other two."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.core.dispatch import EAGER, interpreting, run
from autotape.core.op import Case, Family, Op
from autotape.core.tensor import Array, Shape, Spec, Tensor, wrap
from autotape.kernels.library import convolution as kernels
from autotape.kernels.library import winograd
from autotape.kernels.library.convolution import Geometry
from autotape.kernels.library.strided import contiguous
from autotape.kernels.runtime.pool import NativeCall, get_num_threads
from autotape.ops.batching import Batch
from autotape.ops.declare import Primitive, natively, primitive
from autotape.ops.numpy.elementary import complex_from_parts
from autotape.ops.numpy.indexing import add_slices
from autotape.sizes.symbolic import estimate, formula, has_sizes, is_within


def _product_op(name: str, planned: Callable[..., NativeCall], partials: Callable[[Geometry], int]) -> Op:
    """What the three have in common. It appears only in their expansions."""

    def call(a: Any, b: Any, *, what: str, layer: Geometry) -> NativeCall:
        return planned(what, layer, a.dtype, get_num_threads())

    def spec(a: Any, b: Any, *, what: str, layer: Geometry) -> Spec:
        """The gradient of the filters has a first axis that is still to be summed."""
        shape = (formula(partials, layer), *layer.filters) if what == "filters" else getattr(layer, what)
        return Spec(shape, a.dtype)

    def compute(a: Array, b: Array, *, what: str, layer: Geometry) -> Array:
        out = np.empty(*spec(a, b, what=what, layer=layer))
        call(a, b, what=what, layer=layer).launch(out, contiguous(a), contiguous(b))
        return out

    return Op(name, compute, Family.OPAQUE, ("a", "b"), shape_rule=spec, native=natively(call))


_DIRECT = _product_op("nn.segmented_product", kernels.planned, kernels.partials)
_WINOGRAD = _product_op("nn.winograd", winograd.planned, winograd.partials)


def may_pad(padding: tuple[Shape, ...]) -> bool:
    return has_sizes(padding) or any(map(any, padding))


def padded(images: Tensor, padding: tuple[Shape, ...]) -> Tensor:
    """With zeros around the spatial axes."""
    if not may_pad(padding):
        return images
    pairs = list(zip(images.shape, [(0, 0), *padding, (0, 0)], strict=True))
    window = tuple([slice(before, before + size, 1) for size, (before, _) in pairs])
    return add_slices(images, shape=tuple([size + sum(pair) for size, pair in pairs]), indices=(window,))


def _expansion(what: str) -> Callable[..., Tensor]:
    def expand(a: Tensor, b: Tensor, *, layer: Geometry) -> Tensor:
        if a.dtype.kind == "c":
            real = expand(a.real, b.real, layer=layer) - expand(a.imag, b.imag, layer=layer)
            return complex_from_parts(
                real, expand(a.real, b.imag, layer=layer) + expand(a.imag, b.real, layer=layer)
            )
        if winograd.suits(estimate(layer)):
            result = run(_WINOGRAD, (a, b), {"what": what, "layer": layer})
        else:
            a = padded(a, layer.upstream_padding if what == "images" else layer.padding)
            result = run(_DIRECT, (a, b), {"what": what, "layer": layer})
        if what != "filters":
            return result
        return result[0] if is_within(result.shape[0], 1) else result.sum(0)

    return expand


def _computed(what: str, a: Array, b: Array, layer: Geometry) -> Array:
    dtype = np.result_type(a, b)
    if not a.size or not b.size:
        return np.zeros(getattr(layer, what), dtype)
    with interpreting(EAGER):
        left, right = (wrap(x.astype(dtype, copy=False)) for x in (a, b))
        return _expansion(what)(left, right, layer=layer)._data


_SAMPLES = [
    Geometry((2, 4, 3, 2), (2, 2, 2, 3), (1, 1), ((1, 0), (1, 1)), (1, 1), 1),
    Geometry((1, 5, 6, 4), (2, 2, 2, 2), (2, 3), ((0, 2), (0, 0)), (2, 1), 2),
]


def _batch_images(batch: Batch, op: Op, images: Tensor, filters: Tensor, *, layer: Geometry) -> Tensor | None:
    """With shared filters, the examples' images are one larger batch."""
    if batch.holds(filters):
        return None
    count = batch.size * images.shape[0]
    merged = batch.whole(images).reshape((count, *images.shape[1:]))
    result = run(op, (merged, filters), {"layer": layer._replace(images=(count, *layer.images[1:]))})
    return batch.example(result.reshape((batch.size, images.shape[0], *result.shape[1:])))


def _declare(name: str, what: str, *operands: str) -> Callable[[Callable[..., Any]], Primitive]:
    return primitive(
        name,
        Family.OPAQUE,
        expand=_expansion(what),
        bilinear=True,
        batching_rule=None if what == "filters" else _batch_images,
        shape_rule=lambda a, b, layer: Spec(getattr(layer, what), np.result_type(a.dtype, b.dtype)),
        cases=[Case(*[getattr(layer, role) for role in operands], layer=layer) for layer in _SAMPLES],
    )


@_declare("nn.conv", "result", "images", "filters")
def conv(images: Array, filters: Array, *, layer: Geometry) -> Array:
    return _computed("result", images, filters, layer)


@_declare("nn.conv_transpose", "images", "result", "filters")
def conv_transpose(upstream: Array, filters: Array, *, layer: Geometry) -> Array:
    return _computed("images", upstream, filters, layer)


@_declare("nn.conv_filters", "filters", "images", "result")
def conv_filters(images: Array, upstream: Array, *, layer: Geometry) -> Array:
    return _computed("filters", images, upstream, layer)
