"""Average pooling to a given size, whatever the size of the input."""

from typing import ClassVar

import numpy as np

from autotape.control.composite import composite
from autotape.core.convert import cast, owned
from autotape.core.tensor import Shape, Tensor, TensorLike
from autotape.errors import ArgumentTypeError
from autotape.nn.building import settings
from autotape.nn.layer import Layer
from autotape.nn.windows import spatial_input, window_sizes
from autotape.ops.numpy.accumulation import inexact, widened
from autotape.ops.numpy.creation import arange
from autotape.ops.numpy.elementwise import where
from autotape.ops.numpy.indexing import take
from autotape.sizes.symbolic import is_within

ResultSize = int | tuple[int | None, ...]


def adaptive_avg_pool2d(x: TensorLike, size: ResultSize) -> Tensor:
    """Images of this `size`, in which `None` keeps a side as it is.

    Place `i` of `n` is the mean from `floor(i * side / n)` to before `ceil((i + 1) * side / n)`.
    """
    return _adapt(x, size, 2)


def adaptive_avg_pool1d(x: TensorLike, size: int) -> Tensor:
    """Like `adaptive_avg_pool2d`, for `(batch, length, channels)`."""
    return _adapt(x, size, 1)


def adaptive_avg_pool3d(x: TensorLike, size: ResultSize) -> Tensor:
    """Like `adaptive_avg_pool2d`, for `(batch, depth, height, width, channels)`."""
    return _adapt(x, size, 3)


def _adapt(x: TensorLike, size: ResultSize, rank: int) -> Tensor:
    function = f"adaptive_avg_pool{rank}d"
    x = inexact(spatial_input(owned(x), function, rank))
    if x.dtype.kind == "c":
        raise ArgumentTypeError(
            f"{function} takes real values. Pass the real and imaginary parts as channels."
        )
    sizes = _result_sides(size, x.shape[1:-1], f"{function} of shape {x.shape}: size")
    return cast(_adaptive_means(widened(x), sizes=sizes), x.dtype)


def _result_sides(size: ResultSize, sides: Shape, name: str) -> Shape:
    if isinstance(size, tuple | list) and len(size) == len(sides):
        size = tuple([side if given is None else given for given, side in zip(size, sides, strict=True)])
    return window_sizes(size, name, len(sides))[-len(sides) :]  # type: ignore[arg-type]  # it refuses None


@composite()
def _adaptive_means(x: Tensor, *, sizes: Shape) -> Tensor:
    for axis, count in enumerate(sizes, 1):
        x = _means_along(x, axis, count)
    return x


def _means_along(x: Tensor, axis: int, count: int) -> Tensor:
    side = x.shape[axis]
    if is_within(side % count, 0):
        return x.reshape(*x.shape[:axis], count, side // count, *x.shape[axis + 1 :]).mean(axis + 1)
    # A product with a matrix of weights would carry a NaN into every window.
    edges, trailing = arange(count + 1) * side, (1,) * (x.ndim - axis - 1)
    starts, ends = edges[:-1] // count, -(-edges[1:] // count)
    places = starts[:, None] + arange((side + 2 * count - 2) // count)
    inside = (places < ends[:, None]).reshape(*places.shape, *trailing)
    totals = where(inside, take(x, np.minimum(places, side - 1), axis), 0).sum(axis + 1)
    return totals / (ends - starts).astype(x.dtype).reshape(count, *trailing)


class _AdaptivePooling(Layer):
    _attributes = ("size",)
    _rank: ClassVar[int]

    def __init__(self, size: ResultSize) -> None:
        _result_sides(size, (1,) * self._rank, "size")
        self.size = size

    def forward(self, x: TensorLike) -> Tensor:
        return _adapt(x, self.size, self._rank)

    def _settings(self) -> str:
        return settings(self.size)


class AdaptiveAvgPool1d(_AdaptivePooling):
    """`adaptive_avg_pool1d` as a layer."""

    _rank = 1


class AdaptiveAvgPool2d(_AdaptivePooling):
    """`adaptive_avg_pool2d` as a layer."""

    _rank = 2


class AdaptiveAvgPool3d(_AdaptivePooling):
    """`adaptive_avg_pool3d` as a layer."""

    _rank = 3
