"""Gradients of convolution, of its transpose, and of its gradient for the filters."""

from collections.abc import Callable

import numpy as np

from autotape.core.dispatch import untransformed
from autotape.core.placement import is_placed
from autotape.core.tensor import Tensor, wrap
from autotape.gradients.declare import gradient_of
from autotape.graph.guesses import may_not_be_finite, without_unused
from autotape.kernels.library.convolution import Geometry
from autotape.ops.nn.convolution import conv, conv_filters, conv_transpose


def _from_used_pixels(
    product: Callable[[Tensor], Tensor], x: Tensor, g: Tensor, back: Callable[..., Tensor], layer: Geometry
) -> Tensor:
    """`product(x)`, without NaN from pixels that reach only zero upstreams. `back` goes from `g` to `x`."""
    # The product is the one to check, since it is smaller than `x`.
    if untransformed() and not is_placed(x) and not may_not_be_finite(usual := product(x)):
        return usual
    filters = wrap(np.broadcast_to(np.ones((), g.dtype), layer.filters))
    return product(without_unused(x, lambda: back((g != 0).astype(g.dtype), filters, layer=layer) != 0))


@gradient_of("nn.conv", wrt="images")
def conv_gradient_images(g: Tensor, filters: Tensor, layer: Geometry) -> Tensor:
    return conv_transpose(g, filters, layer=layer)


@gradient_of("nn.conv", wrt="filters")
def conv_gradient_filters(g: Tensor, images: Tensor, layer: Geometry) -> Tensor:
    return _from_used_pixels(lambda x: conv_filters(x, g, layer=layer), images, g, conv_transpose, layer)


@gradient_of("nn.conv_transpose", wrt="upstream")
def transpose_gradient_upstream(g: Tensor, filters: Tensor, layer: Geometry) -> Tensor:
    return conv(g, filters, layer=layer)


@gradient_of("nn.conv_transpose", wrt="filters")
def transpose_gradient_filters(g: Tensor, upstream: Tensor, layer: Geometry) -> Tensor:
    return _from_used_pixels(lambda x: conv_filters(g, x, layer=layer), upstream, g, conv, layer)


@gradient_of("nn.conv_filters", wrt="images")
def filters_gradient_images(g: Tensor, upstream: Tensor, layer: Geometry) -> Tensor:
    return conv_transpose(upstream, g, layer=layer)


@gradient_of("nn.conv_filters", wrt="upstream")
def filters_gradient_upstream(g: Tensor, images: Tensor, layer: Geometry) -> Tensor:
    return conv(images, g, layer=layer)
