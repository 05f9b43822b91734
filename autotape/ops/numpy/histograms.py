"""Histograms. Gradients flow to the weights, and through the edges to whatever set them."""

import builtins
import math
from typing import Any

import numpy as np

from autotape.core.convert import cast, operand, peek, promote
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.accumulation import inexact
from autotape.ops.numpy.calculus import diff
from autotape.ops.numpy.checks import checked
from autotape.ops.numpy.indexing import scatter_add
from autotape.ops.numpy.logic import isfinite
from autotape.ops.numpy.searching import searchsorted
from autotape.ops.numpy.shapes import concatenate, ravel
from autotape.sizes.shapes import static_int

__all__ = ["histogram", "histogram2d", "histogram_bin_edges", "histogramdd"]

_DOUBLE = np.dtype(np.float64)


def _samples(a: TensorLike) -> Tensor:
    x = operand(a)
    if x.dtype.kind == "c":
        raise ArgumentTypeError(f"a histogram needs real samples, not {x.dtype}")
    return cast(x, np.dtype(np.uint8)) if x.dtype.kind == "b" else x


def _limits(x: Tensor, limits: TensorLike) -> tuple[TensorLike, TensorLike]:
    low, high = limits if limits is not None else (x.min(), x.max()) if x.size else (0, 1)
    return low, high


def _even_edges(low: TensorLike, high: TensorLike, count: int) -> Tensor:
    """Rounded as `np.linspace` does, so that a sample on an edge falls into the same bin as in NumPy."""
    if count < 1:
        raise ArgumentError(f"the number of bins must be positive, but is {count}")
    low, high = map(inexact, promote((low, high)))
    message = "the range of a histogram must be finite, and must not fall. For samples with NaN, pass one."
    low = checked(low, isfinite(low) & isfinite(high) & (low <= high), message)
    margin = cast(low == high, low.dtype) / 2
    low, high = low - margin, high + margin
    return concatenate([np.arange(count, dtype=low.dtype) * ((high - low) / count) + low, high[None]])


def _given_edges(bins: TensorLike) -> Tensor:
    edges = operand(bins)
    if edges.ndim != 1 or not edges.size:
        raise ArgumentError(f"bins must be a number or a vector of edges, not of shape {edges.shape}")
    return checked(edges, ~(edges[:-1] > edges[1:]).any(), "the edges of bins must not fall")


def _bin_of(x: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
    """Each sample's bin, and whether it has one. The last bin includes its right edge."""
    place = ew.minimum(searchsorted(edges, x, "right") - 1, len(edges) - 2)
    return place, (place >= 0) & (x <= edges[-1])


def _totals(places: Tensor, inside: Tensor, weights: Tensor | None, count: int) -> Tensor:
    """What lies outside goes to one more bin, which is dropped."""
    if weights is None:
        amounts = operand(np.ones(places.shape, np.intp))
    else:
        amounts = cast(weights, np.result_type(weights.dtype, float if weights.dtype.kind in "fc" else int))
    return scatter_add(amounts, ew.where(inside, places, count), shape=(count + 1,))[:count].copy()


def _weights(weights: TensorLike, shape: tuple[int, ...]) -> Tensor | None:
    if weights is None:
        return None
    if (weights := operand(weights)).shape != shape:
        raise ArgumentError(f"weights must have the shape {shape}, one for each sample, not {weights.shape}")
    return ravel(weights)


def histogram_bin_edges(
    a: TensorLike, bins: TensorLike = 10, range: TensorLike = None, weights: TensorLike = None
) -> Tensor:
    """The edges that `histogram` uses.

    Limit: a rule such as `bins="auto"` gives a shape that depends on data, so it cannot be traced or batched.
    """
    x = _samples(a)
    _weights(weights, x.shape)
    if isinstance(bins, str):
        if weights is not None:
            raise ArgumentTypeError(f"bins={bins!r} does not work with weights. Pass a number or the edges.")
        action = f"Choosing the number of bins by the rule {bins!r}"
        known: Any = None if range is None else [peek(end, action)[()] for end in range]
        bins = len(np.histogram_bin_edges(peek(x, action), bins, known)) - 1
    if isinstance(bins, list | tuple) or np.ndim(bins):
        return _given_edges(bins)
    low, high = _limits(x, range)
    dtype = np.result_type(*[part.dtype for part in promote((low, high, x))])
    edges = cast(_even_edges(low, high, static_int(bins, "bins")), dtype if dtype.kind == "f" else _DOUBLE)
    return checked(edges, (edges[:-1] < edges[1:]).all(), f"the range is too narrow for {bins} bins")


def histogram(
    a: TensorLike,
    bins: TensorLike = 10,
    range: TensorLike = None,
    density: bool | None = None,
    weights: TensorLike = None,
) -> tuple[Tensor, Tensor]:
    """The count or the total weight in each bin, and the edges. Moving a sample within its bin has no effect.

    Limit: a rule such as `bins="auto"` gives a shape that depends on data, so it cannot be traced or batched.
    """
    x = _samples(a)
    edges, weights = histogram_bin_edges(x, bins, range, weights), _weights(weights, x.shape)
    totals = _totals(*_bin_of(ravel(x), edges), weights, len(edges) - 1)
    totals = totals if weights is None else cast(totals, weights.dtype)
    return (totals / cast(diff(edges), _DOUBLE) / totals.sum() if density else totals), edges


def histogramdd(
    sample: TensorLike,
    bins: TensorLike = 10,
    range: TensorLike = None,
    density: bool | None = None,
    weights: TensorLike = None,
) -> tuple[Tensor, list[Tensor]]:
    """The histogram of points, given as the rows of a matrix or as a list of coordinates, and its edges."""
    points = _samples(sample)
    if points.ndim not in (1, 2):
        raise ArgumentError(f"sample must be a vector or a matrix, not of shape {points.shape}")
    columns = points[None] if points.ndim == 1 else points if isinstance(sample, list | tuple) else points.T
    rank = len(columns)
    bins = bins if isinstance(bins, list | tuple) or np.ndim(bins) else [bins] * rank
    limits = [None] * rank if range is None else range
    if len(bins) != rank or len(limits) != rank:
        raise ArgumentError(f"bins and range need one entry for each of the {rank} coordinates")
    edges = [
        _given_edges(own)
        if isinstance(own, list | tuple) or np.ndim(own)
        else _even_edges(*_limits(x, ends), static_int(own, "bins"))
        for x, own, ends in zip(columns, bins, limits, strict=True)
    ]
    shape, (places, inside) = [len(own) - 1 for own in edges], _bin_of(columns[0], edges[0])
    for axis in builtins.range(1, rank):
        place, within = _bin_of(columns[axis], edges[axis])
        places, inside = places * shape[axis] + place, inside & within
    totals = _totals(places, inside, _weights(weights, places.shape), math.prod(shape))
    if totals.dtype.kind == "c":
        raise ArgumentTypeError("a histogram of points needs real weights")
    result = cast(totals, _DOUBLE).reshape(shape)
    if density:
        result = result / result.sum()
        for axis, own in enumerate(edges):
            result = result / diff(own).reshape((shape[axis],) + (1,) * (rank - 1 - axis))
    return result.copy(), edges


def histogram2d(
    x: TensorLike,
    y: TensorLike,
    bins: TensorLike = 10,
    range: TensorLike = None,
    density: bool | None = None,
    weights: TensorLike = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The histogram of points in a plane, and its edges along `x` and along `y`."""
    x, y = operand(x), operand(y)
    if x.ndim != 1 or x.shape != y.shape:
        raise ArgumentError(f"x and y must be vectors of one length, not of shapes {x.shape} and {y.shape}")
    if (isinstance(bins, list | tuple) or np.ndim(bins)) and len(bins) > 2:
        bins = [bins, bins]
    totals, (first, second) = histogramdd([x, y], bins, range, density, weights)
    return totals, first, second
