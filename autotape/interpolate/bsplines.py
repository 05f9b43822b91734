"""Splines of any degree in the B-spline basis, and those that interpolate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.linalg import LinAlgError

from autotape.core.tensor import Tensor, TensorLike
from autotape.core.tree import Record
from autotape.errors import ArgumentError, UnsupportedError
from autotape.interpolate.operands import (
    Extrapolate,
    SciPyObject,
    assembled,
    double,
    extrapolation,
    finite,
    increasing,
    interval,
    order_of_derivative,
    placed,
    real,
    samples,
    spread,
)
from autotape.linalg import solve_banded
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.checks import checked
from autotape.ops.numpy.creation import ones, zeros
from autotape.ops.numpy.logic import isnan
from autotape.ops.numpy.shapes import broadcast_to, concatenate, moveaxis, stack
from autotape.sizes.shapes import static_int

Derivatives = Sequence[tuple[int, TensorLike]]  # each an order and a value
Boundary = str | Derivatives | None


def basis(t: Tensor, k: int, x: Tensor, nu: int = 0) -> tuple[Tensor, Tensor]:
    """The indices and values of the `k + 1` basis functions that reach each `x`, along a new last axis."""
    first = interval(t[k : len(t) - k], x)[..., None]
    values, zero, x = (zeros if nu > k else ones)((*x.shape, 1)), zeros((*x.shape, 1)), x[..., None]
    near = t[first + np.arange(1, 2 * k + 1)]
    for degree in range(1, k + 1):
        low, high = near[..., k - degree : k], near[..., k : k + degree]
        share = values / (high - low)
        if degree > k - nu:
            falling, rising = -degree * share, degree * share
        else:
            falling, rising = (high - x) * share, (x - low) * share
        values = concatenate([falling, zero], -1) + concatenate([zero, rising], -1)
    return first + np.arange(k + 1), values


def _degree(k: int) -> int:
    if (k := static_int(k, "k")) < 0:
        raise ArgumentError(f"the degree k must not be negative, but is {k}")
    return k


def _knots(t: TensorLike, k: int) -> Tensor:
    t = real(t, "t")
    if t.ndim != 1 or len(t) < 2 * k + 2:
        raise ArgumentError(f"degree {k} needs a vector of at least {2 * k + 2} knots, not shape {t.shape}")
    valid = (t[1:] >= t[:-1]).all() & (t[k] < t[-k - 1])
    return checked(finite(t, "t"), valid, "the knots t must be sorted, and t[k] must be below t[-k - 1]")


@dataclass(eq=False)
class BSpline(Record):
    """The spline of degree `k` with knots `t` and coefficients `c`.

    Limit: its only methods are `derivative`, `antiderivative` and `integrate`.
    """

    t: Tensor
    c: Tensor
    k: int
    extrapolate: Extrapolate
    axis: int

    def __init__(
        self, t: TensorLike, c: TensorLike, k: int, extrapolate: Extrapolate = True, axis: int = 0
    ) -> None:
        c, self.k, self.extrapolate = double(c), _degree(k), extrapolation(extrapolate, False)
        self.t, self.axis = _knots(t, self.k), normalize_axis_index(static_int(axis, "axis"), c.ndim)
        self.c = moveaxis(c, self.axis, 0).copy()
        if len(self.c) < (count := len(self.t) - self.k - 1):
            raise ArgumentError(f"these knots need {count} coefficients, but c has {len(self.c)}")

    @classmethod
    def _from_scipy(cls, obj: SciPyObject) -> Self:
        return assembled(
            cls, t=double(obj.t), c=double(obj.c), k=int(obj.k), extrapolate=obj.extrapolate, axis=obj.axis
        )

    @property
    def tck(self) -> tuple[Tensor, Tensor, int]:
        """The knots, the coefficients and the degree."""
        return self.t, self.c, self.k

    def _parts(self) -> tuple[Tensor, Tensor, int]:
        """`tck`, without the spare coefficients that FITPACK's layout has at the end."""
        return double(self.t), double(self.c)[: len(self.t) - self.k - 1], self.k

    def _with(self, t: Tensor, c: Tensor, k: int, extrapolate: Extrapolate) -> Self:
        return assembled(type(self), t=t.copy(), c=c, k=k, extrapolate=extrapolate, axis=self.axis)

    def __call__(self, x: TensorLike, nu: int = 0, extrapolate: Extrapolate | None = None) -> Tensor:
        """The values at `x`, or the derivative of order `nu`."""
        (t, c, k), x, extrapolate = self._parts(), real(x, "x"), extrapolation(extrapolate, self.extrapolate)
        start, end = t[k], t[-k - 1]
        if extrapolate == "periodic":
            x = start + (x - start) % (end - start)
        undefined = isnan(x) if extrapolate else ~((x >= start) & (x <= end))
        indices, weights = basis(t, k, ew.where(undefined, start, x), order_of_derivative(nu))
        result = (c[indices] * spread(weights, x.ndim + c.ndim)).sum(x.ndim)
        return placed(ew.where(spread(undefined, result.ndim), np.nan, result), x.ndim, self.axis)

    def derivative(self, nu: int = 1) -> Self:
        """The derivative of order `nu`, as a spline."""
        if (nu := static_int(nu, "nu")) < 0:
            return self.antiderivative(-nu)
        t, c, k = self._parts()
        if nu > k:
            raise ArgumentError(f"a spline of degree {k} has no derivative of order {nu}")
        for _ in range(nu):
            spans = t[k + 1 : -1] - t[1 : -k - 1]
            spans = checked(spans, spans > 0, "repeated inner knots leave the spline without this derivative")
            t, c, k = t[1:-1], k * (c[1:] - c[:-1]) / spread(spans, c.ndim), k - 1
        return self._with(t, concatenate([c, zeros((k + 1, *c.shape[1:]))]), k, self.extrapolate)

    def antiderivative(self, nu: int = 1) -> Self:
        """The `nu`-fold integral, as a spline. That of a periodic one does not extrapolate."""
        if (nu := static_int(nu, "nu")) <= 0:
            return self.derivative(-nu)
        t, c, k = self._parts()
        for _ in range(nu):
            areas = c * spread(t[k + 1 :] - t[: -k - 1], c.ndim) / (k + 1)
            c = concatenate([zeros((1, *c.shape[1:])), areas.cumsum(0)])
            t, k = concatenate([t[:1], t, t[-1:]]), k + 1
        c = concatenate([c, *[c[-1:]] * (k + 1)])
        return self._with(t, c, k, self.extrapolate != "periodic" and self.extrapolate)

    def integrate(self, a: TensorLike, b: TensorLike, extrapolate: Extrapolate | None = None) -> Tensor:
        """The integral from `a` to `b`. Without extrapolation, it counts as zero outside the knots."""
        a, b, extrapolate = real(a, "a"), real(b, "b"), extrapolation(extrapolate, self.extrapolate)
        if a.ndim or b.ndim:
            raise ArgumentError("a and b must be numbers. For many limits, call antiderivative().")
        (t, _, k), integral = self._parts(), self.antiderivative()
        start, end = t[k], t[-k - 1]
        if not extrapolate:
            a, b = (ew.where(x < start, start, ew.where(x > end, end, x)) for x in (a, b))
        result = integral(b, 0, extrapolate or True) - integral(a, 0, extrapolate or True)
        if extrapolate != "periodic":
            return result
        turns = ew.stop_gradient((b - start) // (end - start) - (a - start) // (end - start))
        return result + turns * (integral(end) - integral(start))


def _derivatives(given: Boundary, shape: tuple[int, ...], k: int) -> list[tuple[int, Tensor]]:
    if isinstance(given, str):
        if given not in ("clamped", "natural", "not-a-knot"):
            raise ArgumentError(f"an end must be 'not-a-knot', 'clamped', 'natural' or a list, not {given!r}")
        given = None if given == "not-a-knot" else [(1 if given == "clamped" else 2, 0.0)]
    pairs = list(given or ())
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 and 0 <= pair[0] <= k for pair in pairs):
        raise ArgumentError(
            f"the derivatives at an end must be a list of (order, value), of orders up to {k}"
        )
    return [(static_int(order, "an order"), broadcast_to(double(value), shape)) for order, value in pairs]


def _default_knots(x: Tensor, k: int, has_derivatives: bool) -> Tensor:
    if has_derivatives:
        inner = x[1:-1]
    else:  # not-a-knot, with the knots of an even degree between the points
        inner, skipped = x if k % 2 else (x[1:] + x[:-1]) / 2, (k + 1) // 2
        inner = inner[skipped : len(inner) - skipped]
    return concatenate([*[x[:1]] * (k + 1), inner, *[x[-1:]] * (k + 1)])


def _coefficients(indices: Tensor, weights: Tensor, values: Tensor, k: int) -> Tensor:
    """Solves the collocation equations, each of which has the `k + 1` terms that `basis` gives."""
    n = len(values)
    columns, first = np.arange(n), indices[:, 0]
    message = "the knots leave a basis function without a point. Move the knots towards the points."
    weights = checked(weights, ((first <= columns) & (first + k >= columns)).all(), message, LinAlgError)
    rows = columns + np.arange(-k, k + 1)[:, None]
    exists, rows = (rows >= 0) & (rows < n), rows.clip(0, n - 1)
    terms = -first[rows] + columns
    bands = ew.where((terms >= 0) & (terms <= k) & exists, weights[rows, ew.clip(terms, 0, k)], 0)
    flat = values.reshape((n, math.prod(values.shape[1:])))
    return solve_banded((k, k), bands, flat, check_finite=False).reshape(values.shape)


def make_interp_spline(
    x: TensorLike,
    y: TensorLike,
    k: int = 3,
    t: TensorLike = None,
    bc_type: str | Sequence[Boundary] | None = None,
    axis: int = 0,
    check_finite: bool = True,
) -> BSpline:
    """The `BSpline` of degree `k` through the points.

    Limit: `bc_type="periodic"` is not supported. `CubicSpline` has it.
    """
    if isinstance(bc_type, str) and bc_type == "periodic":
        raise UnsupportedError("make_interp_spline does not support bc_type='periodic'. Use CubicSpline.")
    x, k = real(x, "x"), _degree(k)
    y, axis = samples(x, double(y), axis, 2 if k else 1)
    x, y = (increasing(finite(x, "x")), finite(y, "y")) if check_finite else (increasing(x), y)
    ends = [bc_type] * 2 if bc_type is None or isinstance(bc_type, str) else bc_type
    if len(ends) != 2:
        raise ArgumentError(f"bc_type must be a string or a pair of conditions, but has {len(ends)} items")
    left, right = (_derivatives(given, y.shape[1:], k) for given in ends)
    if k == 0 and (left or right or t is not None):
        raise ArgumentError("a spline of degree 0 takes neither t nor bc_type")
    if k < 2 and t is None and not (left or right):
        t = concatenate([x[:k], x, x[-1:]])
        return assembled(BSpline, t=t, c=y.copy(), k=k, extrapolate=True, axis=axis)
    if t is None:
        t = _default_knots(x, k, bool(left or right))
    else:
        t = _knots(t, k)
        t = checked(t, (t[k] <= x[0]) & (x[-1] <= t[-k - 1]), "x must lie between t[k] and t[-k - 1]")
    if (count := len(t) - k - 1) != len(x) + len(left) + len(right):
        raise ArgumentError(
            f"the spline has {count} coefficients, but there are {len(x)} points and "
            f"{len(left) + len(right)} derivatives at the ends. Change k, t or bc_type so that they match."
        )
    equations = [
        *[(*basis(t, k, x[:1], order), stack([value])) for order, value in left],
        (*basis(t, k, x), y),
        *[(*basis(t, k, x[-1:], order), stack([value])) for order, value in right],
    ]
    indices, weights, values = map(concatenate, zip(*equations, strict=True))
    return assembled(
        BSpline, t=t, c=_coefficients(indices, weights, values, k), k=k, extrapolate=True, axis=axis
    )
