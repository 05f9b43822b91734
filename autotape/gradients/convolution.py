"""Gradients of convolution, of its transpose, and of its gradient for the filters."""

from autotape.core.registry import register_gradient
from autotape.core.tensor import Tensor
from autotape.kernels.convolution import Layer
from autotape.ops.convolution import conv, conv_filters, conv_transpose


@register_gradient("nn.conv", wrt="images")
def conv_gradient_images(g: Tensor, filters: Tensor, layer: Layer) -> Tensor:
    return conv_transpose(g, filters, layer=layer)


@register_gradient("nn.conv", wrt="filters")
def conv_gradient_filters(g: Tensor, images: Tensor, layer: Layer) -> Tensor:
    return conv_filters(images, g, layer=layer)


@register_gradient("nn.conv_transpose", wrt="upstream")
def transpose_gradient_upstream(g: Tensor, filters: Tensor, layer: Layer) -> Tensor:
    return conv(g, filters, layer=layer)


@register_gradient("nn.conv_transpose", wrt="filters")
def transpose_gradient_filters(g: Tensor, upstream: Tensor, layer: Layer) -> Tensor:
    return conv_filters(g, upstream, layer=layer)


@register_gradient("nn.conv_filters", wrt="images")
def filters_gradient_images(g: Tensor, upstream: Tensor, layer: Layer) -> Tensor:
    return conv_transpose(upstream, g, layer=layer)


@register_gradient("nn.conv_filters", wrt="upstream")
def filters_gradient_upstream(g: Tensor, images: Tensor, layer: Layer) -> Tensor:
    return conv(images, g, layer=layer)
