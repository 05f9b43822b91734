"""The values of an image between its samples, and beyond them."""

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autotape.core.tensor import Tensor, TensorLike
from autotape.ndimage.arguments import Dtype, ImageError, double
from autotape.ndimage.boundaries import extended, fill_value, folded, rule_of
from autotape.ndimage.splines import basis, coefficients, spline_order, spline_rule
from autotape.ops.numpy.elementwise import floor, minimum, trunc, where
from autotape.ops.numpy.shapes import along, stack, with_size

_MARGIN = 12  # the samples by which SciPy extends an image, in the modes that its prefilter lacks


class _Taps(NamedTuple):
    """For points on one axis. The first axis of `indices` and `weights` runs over each one's neighbours."""

    indices: Tensor
    weights: Tensor
    has_value: Tensor  # or else the point gets cval


def _brought_back(c: Tensor, size: int, mode: str) -> Tensor:
    """What coordinates outside the image stand for, in the periodic modes. At ties, as in SciPy."""
    if size == 1:
        return 0 * c
    if mode == "grid-wrap":
        return c % size
    if mode == "wrap":
        return where(c < 0, size - 1 - -c % (size - 1), c % (size - 1))
    if mode == "mirror":
        far = abs(c) % (2 * size - 2)
        return where(far >= where(c < 0, size - 1, size), 2 * size - 2 - far, far)
    far = abs(c) % (2 * size)
    before = where(far > size, 2 * size - far, far - 1)
    return where(c < 0, before, where(far >= size, 2 * size - 1 - far, far))


def _taps(c: Tensor, size: int, order: int, mode: str) -> _Taps:
    is_outside = (c < 0) | (c > size - 1)
    if mode in ("nearest", "grid-constant"):  # far away nothing changes, and an index could overflow
        c = where(c < -_MARGIN, -_MARGIN, where(c > size + _MARGIN, size + _MARGIN, c))
    elif mode != "constant":
        c = where(is_outside, _brought_back(c, size, mode), c)
    has_value = (c == c) & ~is_outside if mode == "constant" else c == c
    safe = where(has_value, c, 0)
    if mode == "nearest" or (mode == "grid-constant" and order):  # here a NaN does not count as outside
        has_value = has_value | True
    offset = 0.0 if order % 2 else 0.5
    cell, c = floor(safe + offset), where(has_value, c if order else safe, 0) + offset
    if order == 1 and mode in ("constant", "wrap"):  # the last sample has a slope on its inner side only
        cell = minimum(cell, size - 2)
    indices = stack([cell.astype(np.int64) + (j - order // 2) for j in range(order + 1)])
    if mode == "grid-constant":  # in the image with a frame of cval
        indices = folded(indices + 1, size + 2, "nearest")
    else:
        indices = folded(indices, size, spline_rule(mode))
    return _Taps(indices, stack(basis(c - cell, order)), has_value)


class Spline:
    """An image as a function of real coordinates."""

    def __init__(self, image: Tensor, order: int, mode: str, cval: TensorLike, prefilter: bool) -> None:
        rule, self._order, self._mode, x = rule_of(mode), spline_order(order), mode, double(image)
        if not x.ndim:
            raise ImageError("input needs at least one axis")
        self._cval, self._margin = fill_value(cval, x), 0
        if prefilter and self._order > 1:
            if mode in ("nearest", "grid-constant"):
                self._margin = _MARGIN
                x = extended(x, [(_MARGIN, _MARGIN)] * x.ndim, rule, cval)
            for axis in range(x.ndim):
                x = coefficients(x, self._order, axis, mode)
        self._is_undefined = not x.size and rule != "constant"
        if not x.size:
            self._mode = "grid-constant"
        self._shape = x.shape
        self._table = extended(x, [(1, 1)] * x.ndim, rule, cval) if self._mode == "grid-constant" else x

    def _along_axes(self, coordinates: Sequence[Tensor]) -> list[_Taps]:
        if self._is_undefined and all(c.size for c in coordinates):
            raise ImageError("an empty image has no values to repeat. Use the mode 'constant'.")
        pairs = zip(coordinates, self._shape, strict=True)
        return [_taps(c + self._margin, size, self._order, self._mode) for c, size in pairs]

    def at_points(self, coordinates: Sequence[Tensor]) -> Tensor:
        """Each axis of the image has a tensor of coordinates, and all have the result's shape."""
        taps, rank = self._along_axes(coordinates), len(coordinates)
        shapes = [(*with_size((1,) * rank, i, self._order + 1), *coordinates[0].shape) for i in range(rank)]
        values = self._table[tuple([t.indices.reshape(s) for t, s in zip(taps, shapes, strict=True)])]
        for t, shape in zip(taps, shapes, strict=True):
            values = values * t.weights.reshape(shape)
        has_value = functools.reduce(operator.and_, [t.has_value for t in taps])
        return where(has_value, values.sum(tuple(range(rank))), self._cval)

    def on_grid(self, coordinates: Sequence[Tensor]) -> Tensor:
        """At all combinations of a vector of coordinates for each axis, which goes one axis at a time."""
        values, masks = self._table, []
        for axis, t in enumerate(self._along_axes(coordinates)):
            rest = (1,) * (values.ndim - 1 - axis)
            values = (along(values, axis, t.indices) * t.weights.reshape(t.weights.shape + rest)).sum(axis)
            masks.append(t.has_value.reshape(t.has_value.shape + rest))
        return where(functools.reduce(operator.and_, masks), values, self._cval)


def rounded_to(values: Tensor, dtype: Dtype) -> Tensor:
    """Integers are rounded, with halves away from zero, and kept in their range."""
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        highest = float(limits.max) if dtype.itemsize < 8 else np.nextafter(float(limits.max), 0)
        values = (values + where(values > 0, 0.5, -0.5)).clip(float(limits.min), highest)
    return (values if dtype.kind in "fc" else trunc(values)).astype(dtype, copy=False)
