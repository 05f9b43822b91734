"""Interpolation on a rectilinear grid of any number of dimensions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from autotape.core.convert import cast, operand
from autotape.core.tensor import Tensor, TensorLike
from autotape.core.tree import Record
from autotape.errors import ArgumentError, UnsupportedError
from autotape.interpolate.bsplines import basis, make_interp_spline
from autotape.interpolate.operands import (
    SciPyObject,
    assembled,
    double,
    interval,
    order_of_derivative,
    real,
    spread,
)
from autotape.ops.declare import refuse_options
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.accumulation import inexact
from autotape.ops.numpy.checks import checked
from autotape.ops.numpy.creation import ones, zeros
from autotape.ops.numpy.logic import isnan
from autotape.ops.numpy.shapes import along, broadcast_arrays, moveaxis, stack

_DEGREES = {"slinear": 1, "cubic": 3, "quintic": 5}
Spline = tuple[tuple[Tensor, ...], Tensor]  # the knots along each axis, and the coefficients


def _method(method: str) -> str:
    if method not in (known := ("linear", "nearest", *_DEGREES)):
        raise UnsupportedError(f"method={method!r} is not supported. Choose one of {', '.join(known)}.")
    return method


def _fitted(grid: Sequence[Tensor], values: Tensor, method: str) -> Spline:
    """A tensor-product spline is found one axis at a time."""
    knots, k = [], _DEGREES[method]
    for axis, points in enumerate(grid):
        if len(points) <= k:
            raise ArgumentError(f"method={method!r} needs {k + 1} points, but axis {axis} has {len(points)}")
        spline = make_interp_spline(points, values, k, axis=axis, check_finite=False)
        knots.append(spline.t)
        values = moveaxis(spline.c, 0, axis)
    return tuple(knots), values


def _cell(points: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """The index of each point's cell, and the fraction of the way across it."""
    if len(points) == 1:
        return zeros(x.shape, np.intp), zeros(x.shape)
    index = interval(points, x)
    return index, (x - points[index]) / (points[index + 1] - points[index])


def _hats(points: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """Like `basis`, for linear interpolation."""
    index, fraction = _cell(points, x)
    if len(points) == 1:
        return index[:, None], ones((len(x), 1))
    return index[:, None] + np.arange(2), stack([1 - fraction, fraction], -1)


def _blended(table: Tensor, stencils: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    """The weighted sum over each point's neighbourhood, given indices and weights along each axis."""
    rank = len(stencils)
    where = [
        spread(i.reshape((len(i), *[1] * axis, i.shape[1])), rank + 1) for axis, (i, _) in enumerate(stencils)
    ]
    result = table[tuple(where)]
    for _, weights in stencils:
        result = (result * spread(weights, result.ndim)).sum(1)
    return result


def _queries(xi: TensorLike, rank: int) -> Tensor:
    """The points, with their coordinates along the last axis."""
    if isinstance(xi, tuple) and len(xi) != 1:
        xi = real(stack(broadcast_arrays(*xi), -1), "xi")
    else:
        xi = real(xi[0] if isinstance(xi, tuple) else xi, "xi")
        xi = xi.reshape((len(xi) // rank, rank)) if xi.ndim == 1 and len(xi) % rank == 0 else xi
    if xi.shape[-1:] != (rank,):
        raise ArgumentError(f"xi needs {rank} coordinates along its last axis, but has shape {xi.shape}")
    return xi


@dataclass(eq=False)
class RegularGridInterpolator(Record):
    """Interpolates `values` on the grid whose axes have the coordinates `points`.

    Limit: `method` is "linear", "nearest", "slinear", "cubic" or "quintic". Splines are solved directly, so
    there is no `solver`, and they differ from SciPy's by the tolerance of its iterative one.
    """

    grid: tuple[Tensor, ...]
    values: Tensor
    method: str
    bounds_error: bool
    fill_value: TensorLike
    _spline: Spline | None
    _turns: list[tuple[int, Tensor]]  # the axes of traced points, and whether those fall

    def __init__(
        self,
        points: Sequence[TensorLike],
        values: TensorLike,
        method: str = "linear",
        bounds_error: bool = True,
        fill_value: TensorLike = np.nan,
        *,
        solver: object = None,
        solver_args: object = None,
    ) -> None:
        refuse_options("interpolate.RegularGridInterpolator", solver=solver, solver_args=solver_args or None)
        # As in SciPy, a later write into the values shows.
        values = values if type(values) is Tensor and values.dtype.kind in "fc" else inexact(values)
        axes, grid, self._turns = [real(x, "points") for x in points], [], []
        if not axes or [x.shape for x in axes] != [(n,) for n in values.shape[: len(axes)] if n]:
            raise ArgumentError(
                f"points must hold a vector for each leading axis of values, but their shapes are "
                f"{[x.shape for x in axes]} and that of values is {values.shape}"
            )
        for axis, x in enumerate(axes):
            descends = x[-1] < x[0]
            x = ew.where(descends, x[::-1], x)
            if type(descends._data) is not np.ndarray:
                self._turns.append((axis, descends))
            elif descends:
                values = along(values, axis, slice(None, None, -1))
            message = f"the points of axis {axis} must be strictly increasing or decreasing"
            grid.append(checked(x, (x[1:] > x[:-1]).all(), message))
        if fill_value is not None and operand(fill_value).dtype.kind == "c" and values.dtype.kind != "c":
            raise ArgumentError("fill_value must be real, as the values are")
        self.grid, self.values, self.method = tuple(grid), values, _method(method)
        self.bounds_error, self.fill_value = bool(bounds_error), fill_value
        self._spline = _fitted(grid, self._rising(), method) if method in _DEGREES else None

    def _rising(self) -> Tensor:
        values = operand(self.values)
        for axis, descends in self._turns:
            values = ew.where(descends, along(values, axis, slice(None, None, -1)), values)
        return values

    @classmethod
    def _from_scipy(cls, obj: SciPyObject) -> Self:
        fitted = obj._spline if _method(obj.method) in _DEGREES else None
        return assembled(
            cls,
            grid=tuple(map(double, obj.grid)),
            values=inexact(obj.values),
            _turns=[],
            method=obj.method,
            bounds_error=obj.bounds_error,
            fill_value=obj.fill_value,
            _spline=fitted and (tuple(map(double, fitted.t)), double(fitted.c)),
        )

    def _evaluated(self, columns: Sequence[Tensor], method: str, nu: Sequence[int] | None) -> Tensor:
        grid, values = list(map(operand, self.grid)), self._rising()
        if method in _DEGREES:
            knots, c = (method == self.method and self._spline) or _fitted(grid, values, method)
            orders = [0] * len(grid) if nu is None else list(map(order_of_derivative, nu))
            if len(orders) != len(grid):
                raise ArgumentError(f"nu needs an order for each of {len(grid)} axes, but has {len(orders)}")
            parts = zip(map(operand, knots), columns, orders, strict=True)
            return _blended(operand(c), [basis(t, _DEGREES[method], x, order) for t, x, order in parts])
        if nu is not None:
            raise ArgumentError(f"nu needs one of the methods {', '.join(_DEGREES)}, not {method!r}")
        if method == "linear":
            return _blended(values, list(map(_hats, grid, columns)))
        return values[tuple([index + (fraction > 0.5) for index, fraction in map(_cell, grid, columns)])]

    def __call__(
        self, xi: TensorLike, method: str | None = None, *, nu: Sequence[int] | None = None
    ) -> Tensor:
        """The values at `xi`: an array with coordinates along its last axis, or a tuple of coordinates."""
        xi = _queries(xi, len(self.grid))
        flat = xi.reshape((math.prod(xi.shape[:-1]), len(self.grid)))
        low, high = (stack([x[end] for x in self.grid]) for end in (0, -1))
        missing, outside = isnan(flat).any(-1), ((flat < low) | (flat > high)).any(-1)
        fills = not self.bounds_error and self.fill_value is not None
        flat = ew.where((missing | outside if fills else missing)[:, None], low, flat)
        if self.bounds_error:
            message = "a point of xi is outside the grid. Pass bounds_error=False to fill it in."
            flat = checked(flat, ~(missing | outside)[:, None], message)
        result = self._evaluated(list(flat.T), _method(method or self.method), nu)
        if fills:
            result = ew.where(spread(outside, result.ndim), cast(self.fill_value, result.dtype), result)
        result = result.reshape(xi.shape[:-1] + result.shape[1:])
        return ew.where(spread(missing.reshape(xi.shape[:-1]), result.ndim), np.nan, result)


def interpn(
    points: Sequence[TensorLike],
    values: TensorLike,
    xi: TensorLike,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: TensorLike = np.nan,
) -> Tensor:
    """`RegularGridInterpolator(points, values, ...)` at `xi`.

    Limit: the methods are those of `RegularGridInterpolator`.
    """
    interpolator = RegularGridInterpolator(points, values, method, bounds_error, fill_value)
    return interpolator(_queries(xi, len(interpolator.grid)))
