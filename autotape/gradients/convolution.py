"""Gradients of convolution, of its transpose, and of its gradient for the filters."""

from collections.abc import Callable

import numpy as np

from autotape.core.guesses import without_unused
from autotape.core.registry import register_gradient
from autotape.core.tensor import Tensor, wrap
from autotape.kernels.convolution import Layer
from autotape.ops.convolution import conv, conv_filters, conv_transpose


def _used_pixels(x: Tensor, g: Tensor, back: Callable[..., Tensor], layer: Layer) -> Tensor:
    """`x`, in which a pixel that affects no selected result is finite. `back` goes from `g` to `x`."""
    filters = wrap(np.broadcast_to(np.ones((), g.dtype), layer.filters))
    return without_unused(x, lambda: back((g != 0).astype(g.dtype), filters, layer=layer) != 0)


@register_gradient("nn.conv", wrt="images")
def conv_gradient_images(g: Tensor, filters: Tensor, layer: Layer) -> Tensor:
    return conv_transpose(g, filters, layer=layer)


@register_gradient("nn.conv", wrt="filters")
def conv_gradient_filters(g: Tensor, images: Tensor, layer: Layer) -> Tensor:
    return conv_filters(_used_pixels(images, g, conv_transpose, layer), g, layer=layer)


@register_gradient("nn.conv_transpose", wrt="upstream")
def transpose_gradient_upstream(g: Tensor, filters: Tensor, layer: Layer) -> Tensor:
    return conv(g, filters, layer=layer)


@register_gradient("nn.conv_transpose", wrt="filters")
def transpose_gradient_filters(g: Tensor, upstream: Tensor, layer: Layer) -> Tensor:
    return conv_filters(g, _used_pixels(upstream, g, conv, layer), layer=layer)


@register_gradient("nn.conv_filters", wrt="images")
def filters_gradient_images(g: Tensor, upstream: Tensor, layer: Layer) -> Tensor:
    return conv_transpose(upstream, g, layer=layer)


@register_gradient("nn.conv_filters", wrt="upstream")
def filters_gradient_upstream(g: Tensor, images: Tensor, layer: Layer) -> Tensor:
    return conv(images, g, layer=layer)
