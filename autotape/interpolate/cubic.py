"""Piecewise cubic interpolators, which differ only in the slopes that they choose at the knots."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError, UnsupportedError
from autotape.interpolate.operands import (
    Extrapolate,
    double,
    extrapolation,
    finite,
    increasing,
    real,
    samples,
    spread,
)
from autotape.interpolate.piecewise import PPoly
from autotape.interpolate.slopes import (
    Condition,
    akima_slopes,
    monotone_slopes,
    periodic_slopes,
    spline_slopes,
)
from autotape.ops.numpy.checks import checked
from autotape.ops.numpy.creation import zeros
from autotape.ops.numpy.shapes import stack
from autotape.sizes.shapes import static_int

Boundary = str | tuple[int, TensorLike]


def _knots_and_values(x: TensorLike, y: Tensor, axis: int) -> tuple[Tensor, Tensor, int]:
    x = real(x, "x")
    y, axis = samples(x, y, axis, 2)
    return increasing(finite(x, "x")), finite(y, "y"), axis


def _secants(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """The widths of the intervals, shaped to broadcast with `y`, and the slopes across them."""
    widths = spread(x[1:] - x[:-1], y.ndim)
    return widths, (y[1:] - y[:-1]) / widths


@dataclass(eq=False)
class CubicHermiteSpline(PPoly):
    """The piecewise cubic with values `y` and slopes `dydx` at the knots `x`."""

    def __init__(
        self,
        x: TensorLike,
        y: TensorLike,
        dydx: TensorLike,
        axis: int = 0,
        extrapolate: Extrapolate | None = None,
    ) -> None:
        y, dydx = double(y), double(dydx)
        if y.shape != dydx.shape:
            raise ArgumentError(f"y and dydx must have one shape, not {y.shape} and {dydx.shape}")
        x, y, axis = _knots_and_values(x, y, axis)
        self._join(x, y, finite(samples(x, dydx, axis, 2)[0], "dydx"), axis, extrapolation(extrapolate, True))

    def _join(self, x: Tensor, y: Tensor, slopes: Tensor, axis: int, extrapolate: Extrapolate) -> None:
        widths, secants = _secants(x, y)
        bend = (slopes[:-1] + slopes[1:] - 2 * secants) / widths
        self.c = stack([bend / widths, (secants - slopes[:-1]) / widths - bend, slopes[:-1], y[:-1]])
        self.x, self.extrapolate, self.axis = x, extrapolate, axis


def _condition(given: Boundary, shape: tuple[int, ...]) -> Condition:
    if isinstance(given, str):
        if given not in ("not-a-knot", "clamped", "natural"):
            raise ArgumentError(
                f"an end must be 'not-a-knot', 'clamped', 'natural' or (order, value), not {given!r}. "
                "Pass bc_type='periodic' for both ends at once."
            )
        return None if given == "not-a-knot" else (1 if given == "clamped" else 2, zeros(shape))
    if not isinstance(given, tuple | list) or len(given) != 2 or given[0] not in (1, 2):
        raise ArgumentError(f"a derivative at an end must be (order, value) with order 1 or 2, not {given!r}")
    if (value := double(given[1])).shape != shape:
        raise ArgumentError(f"a derivative at an end must have shape {shape}, not {value.shape}")
    return int(given[0]), value


@dataclass(eq=False)
class CubicSpline(CubicHermiteSpline):
    """The piecewise cubic through the points that has two continuous derivatives."""

    def __init__(
        self,
        x: TensorLike,
        y: TensorLike,
        axis: int = 0,
        bc_type: str | Sequence[Boundary] = "not-a-knot",
        extrapolate: Extrapolate | None = None,
    ) -> None:
        x, y, axis = _knots_and_values(x, double(y), axis)
        if isinstance(bc_type, str) and bc_type == "periodic":
            is_closed = abs(y[0] - y[-1]) <= 1e-15 * (1 + abs(y[-1]))
            y = checked(y, is_closed, "bc_type='periodic' needs the first and last y to be equal")
            self._join(x, y, periodic_slopes(*_secants(x, y)), axis, extrapolation(extrapolate, "periodic"))
            return
        ends = [bc_type] * 2 if isinstance(bc_type, str) else bc_type
        if len(ends) != 2:
            raise ArgumentError(
                f"bc_type must be a string or a pair of conditions, but has {len(ends)} items"
            )
        start, end = (_condition(given, y.shape[1:]) for given in ends)
        self._join(x, y, spline_slopes(*_secants(x, y), start, end), axis, extrapolation(extrapolate, True))


@dataclass(eq=False)
class PchipInterpolator(CubicHermiteSpline):
    """The piecewise cubic through the points that is monotone wherever they are."""

    def __init__(
        self, x: TensorLike, y: TensorLike, axis: int = 0, extrapolate: Extrapolate | None = None
    ) -> None:
        x, y, axis = _knots_and_values(x, real(y, "y"), axis)
        self._join(x, y, monotone_slopes(*_secants(x, y)), axis, extrapolation(extrapolate, True))


@dataclass(eq=False)
class Akima1DInterpolator(CubicHermiteSpline):
    """Akima's piecewise cubic, which overshoots little. By default it is NaN outside the knots."""

    def __init__(
        self,
        x: TensorLike,
        y: TensorLike,
        axis: int = 0,
        *,
        method: str = "akima",
        extrapolate: Extrapolate | None = None,
    ) -> None:
        if method not in ("akima", "makima"):
            raise UnsupportedError(f"method must be 'akima' or 'makima', not {method!r}")
        x, y, axis = _knots_and_values(x, real(y, "y"), axis)
        slopes = akima_slopes(_secants(x, y)[1], method == "makima")
        self._join(x, y, slopes, axis, extrapolation(extrapolate, False))


def pchip_interpolate(
    xi: TensorLike, yi: TensorLike, x: TensorLike, der: int | Sequence[int] = 0, axis: int = 0
) -> Tensor | list[Tensor]:
    """`PchipInterpolator(xi, yi, axis)` at `x`, or its derivatives of the orders `der`."""
    curve = PchipInterpolator(xi, yi, axis)
    if isinstance(der, Sequence | np.ndarray):
        return [curve.derivative(nu)(x) for nu in der]
    return curve.derivative(static_int(der, "der"))(x)
