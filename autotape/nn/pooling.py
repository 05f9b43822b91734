"""Pooling. Images are (batch, height, width, channels)."""

import itertools
import math
from typing import Any

import numpy as np

from autotape.control.composite import composite
from autotape.core.convert import cast, owned
from autotape.core.tensor import Shape, Tensor, TensorLike
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.nn.windows import Padding, Sizes, as_images, padding_pairs, window_sizes, window_taps
from autotape.ops.nn import convolution as ops
from autotape.ops.numpy.accumulation import widened
from autotape.ops.numpy.creation import ones
from autotape.ops.numpy.elementwise import where
from autotape.ops.numpy.shapes import stack


def _pool(x: TensorLike, size: Sizes, stride: Sizes | None, padding: Padding, kind: str, rank: int) -> Tensor:
    x = owned(x)
    title = f"{kind}_pool{rank}d of shape {x.shape}"
    images, taps = as_images(x, f"{kind}_pool{rank}d", rank), window_sizes(size, f"{title}: size", rank)
    if images.dtype.kind == "c":
        raise ArgumentTypeError(
            f"{kind}_pool{rank}d takes real values. Pass the real and imaginary parts as channels."
        )
    steps = taps if stride is None else window_sizes(stride, f"{title}: stride", rank)
    pairs = padding_pairs(padding, images.shape[1:-1], taps, steps, rank)
    axes = zip(images.shape[1:-1], pairs, taps, strict=True)
    if any(side + sum(pair) < count or any(amount >= count for amount in pair) for side, pair, count in axes):
        raise ArgumentError(
            f"{title}: a window of size {size} must fit the padded input, and exceed the padding"
        )
    wide = widened(images)
    result = _pooled(wide, taps=taps, steps=steps, padding=pairs, kind=kind)
    result = result if wide.dtype == x.dtype else cast(result, x.dtype)
    return result[:, 0] if rank == 1 else result


@composite()
def _pooled(x: Tensor, *, taps: Shape, steps: Shape, padding: tuple[Shape, ...], kind: str) -> Tensor:
    def windows(images: Tensor) -> tuple[Tensor, Any]:
        if taps != steps:
            return stack(window_taps(images, taps, steps)), 0
        cuts = [(side // count, count) for side, count in zip(images.shape[1:-1], taps, strict=True)]
        whole = images[(slice(None), *[slice(math.prod(cut)) for cut in cuts])]
        shape = (images.shape[0], *itertools.chain(*cuts), images.shape[-1])
        return whole.reshape(shape), tuple(range(2, len(shape) - 1, 2))

    if not ops.may_pad(padding):
        return (Tensor.max if kind == "max" else Tensor.mean)(*windows(x))
    inside = ops.padded(ones((1, *x.shape[1:-1], 1), bool), padding)
    if kind == "max":
        lowest = -math.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min if x.dtype.kind != "b" else False
        return Tensor.max(*windows(where(inside, ops.padded(x, padding), lowest)))
    dtype = np.result_type(x.dtype, 0.0)
    total = Tensor.sum(*windows(ops.padded(cast(x, dtype), padding)))
    return total / cast(Tensor.sum(*windows(inside)), dtype)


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


def max_pool3d(x: TensorLike, size: Sizes, stride: Sizes | None = None, padding: Padding = "valid") -> Tensor:
    """Like `max_pool2d`, for `(batch, depth, height, width, channels)`."""
    return _pool(x, size, stride, padding, "max", 3)


def avg_pool3d(x: TensorLike, size: Sizes, stride: Sizes | None = None, padding: Padding = "valid") -> Tensor:
    """Like `avg_pool2d`, for `(batch, depth, height, width, channels)`."""
    return _pool(x, size, stride, padding, "avg", 3)
