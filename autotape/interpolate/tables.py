"""Look-up in a table of one variable, with a rule for points outside it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from autotape.core.convert import cast, operand
from autotape.core.tensor import Tensor, TensorLike
from autotape.core.tree import Record
from autotape.errors import ArgumentError, UnsupportedError
from autotape.interpolate.bsplines import BSpline, make_interp_spline
from autotape.interpolate.operands import SciPyObject, placed, samples, spread
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.accumulation import inexact
from autotape.ops.numpy.checks import checked
from autotape.ops.numpy.elementary import nextafter
from autotape.ops.numpy.logic import isfinite
from autotape.ops.numpy.searching import searchsorted
from autotape.ops.numpy.shapes import along, broadcast_to, moveaxis
from autotape.ops.numpy.sorting import argsort

_DEGREES = {"zero": 0, "slinear": 1, "quadratic": 2, "cubic": 3}
_LOOK_UPS = ("linear", "nearest", "nearest-up", "previous", "next")


def _linear(x: Tensor, y: Tensor, at: Tensor, as_interp: bool) -> Tensor:
    """SciPy hands plain tables to `np.interp`, which differs at repeated knots and beside missing values."""
    low = ew.clip(searchsorted(x, at, "right" if as_interp else "left") - 1, 0, max(len(x) - 2, 0))
    high, rank = ew.minimum(low + 1, len(x) - 1), at.ndim + y.ndim - 1
    start, end, first, last = x[low], x[high], y[low], y[high]
    width = ew.where(end == start, 1, end - start) if as_interp else end - start
    line = (last - first) / spread(width, rank) * spread(at - start, rank) + first
    if not as_interp:
        return line
    is_broken = ~isfinite(line) | (end == start)
    return ew.where(is_broken & (at == end), last, ew.where(is_broken & (at == start), first, line))


def _chosen(x: Tensor, at: Tensor, kind: str) -> Tensor:
    """A point less than one rounding step from a knot counts as on it, which shows if `x` is float32."""
    x = inexact(ew.stop_gradient(x))
    if kind == "previous":
        return ew.maximum(searchsorted(nextafter(x, -np.inf), at) - 1, 0)
    if kind == "next":
        return ew.minimum(searchsorted(nextafter(x, np.inf), at, "right"), len(x) - 1)
    return searchsorted(x[1:] / 2 + x[:-1] / 2, at, "left" if kind == "nearest" else "right")


@dataclass(eq=False)
class interp1d(Record):
    """Interpolates `y` along an axis: linearly, by the nearest, previous or next point, or by a spline.

    Limit: with a spline, `x` must not contain NaN.
    """

    x: Tensor
    y: Tensor
    axis: int
    bounds_error: bool
    fill_value: TensorLike
    _kind: str
    _spline: BSpline | None

    def __init__(
        self,
        x: TensorLike,
        y: TensorLike,
        kind: str | int = "linear",
        axis: int = -1,
        copy: bool = True,
        bounds_error: bool | None = None,
        fill_value: TensorLike = np.nan,
        assume_sorted: bool = False,
    ) -> None:
        x, y = operand(x), inexact(y)
        if isinstance(kind, str) and kind not in (*_LOOK_UPS, *_DEGREES):
            raise UnsupportedError(f"kind must be a degree or one of {(*_LOOK_UPS, *_DEGREES)}, not {kind!r}")
        _, self.axis = samples(x, y, axis, 1)
        order = None if assume_sorted else argsort(x, kind="stable")
        self.x, self.y = (x.copy(), y.copy()) if order is None else (x[order], along(y, self.axis, order))
        self._kind, self._spline = str(kind) if kind in _LOOK_UPS else "spline", None
        if self._kind == "spline":
            degree = _DEGREES[kind] if isinstance(kind, str) else kind
            self._spline = make_interp_spline(
                self.x, moveaxis(self.y, self.axis, 0), degree, check_finite=False
            )
        extrapolates = isinstance(fill_value, str) and fill_value == "extrapolate"
        if extrapolates and bounds_error:
            raise ArgumentError("bounds_error=True contradicts fill_value='extrapolate'. Pass only one.")
        self.bounds_error = not extrapolates if bounds_error is None else bool(bounds_error)
        self.fill_value = fill_value
        if not extrapolates:
            self._fills()  # a bad shape is reported here, and not at the first call

    @classmethod
    def _from_scipy(cls, obj: SciPyObject) -> Self:
        kind = obj._spline.k if obj._kind == "spline" else obj._kind
        return cls(obj.x, obj.y, kind, obj.axis, True, obj.bounds_error, obj.fill_value, True)

    def _fills(self) -> list[Tensor]:
        """The values below and above the table."""
        given, shape = self.fill_value, self.y.shape[: self.axis] + self.y.shape[self.axis + 1 :]
        pair = given if isinstance(given, tuple) and len(given) == 2 else (given, given)
        return [broadcast_to(np.nan if x is None else x, shape or (1,)).reshape(shape) for x in pair]

    def __call__(self, x: TensorLike) -> Tensor:
        """The values at `x`."""
        at, knots, y = inexact(x), operand(self.x), moveaxis(self.y, self.axis, 0)
        below, above, extrapolates = at < knots[0], at > knots[-1], isinstance(self.fill_value, str)
        if self.bounds_error:
            message = (
                "a point is outside the range of x. Pass bounds_error=False or fill_value='extrapolate'."
            )
            at = checked(at, ~(below | above), message)
        elif not extrapolates:
            at = ew.where(below | above, cast(knots[0], at.dtype), at)
        if self._spline is not None:
            result = self._spline(at)
        elif self._kind == "linear":
            is_plain = y.ndim == 1 and y.dtype == float and knots.dtype in (float, int)
            result = _linear(knots, y, at, is_plain and not extrapolates)
        else:
            result = y[_chosen(knots, at, self._kind)]
            if extrapolates and self._kind in ("previous", "next"):
                result = ew.where(
                    spread(below if self._kind == "previous" else above, result.ndim), np.nan, result
                )
        if not (extrapolates or self.bounds_error):
            for outside, fill in zip((below, above), self._fills(), strict=True):
                result = ew.where(spread(outside, result.ndim), cast(fill, result.dtype), result)
        return placed(result, at.ndim, self.axis)
