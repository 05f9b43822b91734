"""Piecewise polynomials in powers of the distance from each interval's start."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from autotape.core.tensor import Tensor, TensorLike
from autotape.core.tree import Record
from autotape.errors import ArgumentError
from autotape.interpolate.operands import (
    Extrapolate,
    SciPyObject,
    assembled,
    double,
    extrapolation,
    interval,
    order_of_derivative,
    placed,
    real,
    spread,
)
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.checks import checked
from autotape.ops.numpy.creation import zeros
from autotape.ops.numpy.logic import isnan
from autotape.ops.numpy.shapes import concatenate, moveaxis
from autotape.sizes.shapes import static_int


def _horner(c: Tensor, offsets: Tensor) -> Tensor:
    result, offsets = c[0].copy(), spread(offsets, c.ndim - 1)
    for power in range(1, len(c)):
        result = result * offsets + c[power]
    return result


def _derived(c: Tensor, nu: int) -> Tensor:
    if nu >= len(c):
        return zeros((1, *c.shape[1:]), c.dtype)
    factors = [float(math.perm(power, nu)) for power in range(len(c) - 1, nu - 1, -1)]
    return c[:-nu] * spread(factors, c.ndim) if nu else c


def _integrated(c: Tensor) -> Tensor:
    """The integral of each piece from its start, without the constant term."""
    return c / spread(np.arange(len(c), 0.0, -1), c.ndim)


def _areas(c: Tensor, widths: Tensor) -> Tensor:
    return _horner(_integrated(c), widths) * spread(widths, c.ndim - 1)


@dataclass(eq=False)
class PPoly(Record):
    """A piecewise polynomial. `c[:, i]` holds the powers of the distance from `x[i]`, highest first.

    Limit: it has no `roots`, `solve` or `extend`.
    """

    c: Tensor
    x: Tensor
    extrapolate: Extrapolate
    axis: int

    def __init__(
        self, c: TensorLike, x: TensorLike, extrapolate: Extrapolate | None = None, axis: int = 0
    ) -> None:
        c, x, axis = double(c), real(x, "x"), static_int(axis, "axis")
        if not 0 <= axis < c.ndim - 1:
            raise ArgumentError(
                f"c needs axes for powers and intervals from axis {axis}, but has shape {c.shape}"
            )
        c = moveaxis(c, (axis, axis + 1), (0, 1))
        if x.shape != (c.shape[1] + 1,) or 0 in c.shape[:2]:
            raise ArgumentError(
                f"{c.shape[1]} intervals need {c.shape[1] + 1} breakpoints, and there must be at least one "
                f"interval and one power. But x has shape {x.shape}, and c has {len(c)} powers."
            )
        is_sorted = (x[1:] >= x[:-1]).all() | (x[1:] <= x[:-1]).all()
        self.c, self.x = c.copy(), checked(x, is_sorted, "x must be increasing or decreasing")
        self.extrapolate, self.axis = extrapolation(extrapolate, True), axis

    @classmethod
    def _from_scipy(cls, obj: SciPyObject) -> Self:
        return assembled(cls, c=double(obj.c), x=double(obj.x), extrapolate=obj.extrapolate, axis=obj.axis)

    def _with(self, c: Tensor, extrapolate: Extrapolate) -> Self:
        return assembled(type(self), c=c, x=double(self.x).copy(), extrapolate=extrapolate, axis=self.axis)

    def _located(self, x: Tensor, extrapolate: Extrapolate) -> tuple[Tensor, Tensor, Tensor]:
        """Each point's interval, its distance from that one's start, and whether its value is NaN."""
        knots = double(self.x)
        if extrapolate == "periodic":
            x = knots[0] + (x - knots[0]) % (knots[-1] - knots[0])
        direction = ew.where(knots[-1] < knots[0], -1.0, 1.0)
        rising, along = knots * direction, x * direction
        index = interval(rising, along)
        undefined = isnan(x) if extrapolate else ~((along >= rising[0]) & (along <= rising[-1]))
        return index, ew.where(undefined, 0, x - knots[index]), undefined

    def __call__(self, x: TensorLike, nu: int = 0, extrapolate: Extrapolate | None = None) -> Tensor:
        """The values at `x`, or the derivative of order `nu`. A breakpoint starts its piece."""
        x = real(x, "x")
        index, offsets, undefined = self._located(x, extrapolation(extrapolate, self.extrapolate))
        result = _horner(_derived(double(self.c), order_of_derivative(nu))[:, index], offsets)
        return placed(ew.where(spread(undefined, result.ndim), np.nan, result), x.ndim, self.axis)

    def derivative(self, nu: int = 1) -> Self:
        """The derivative of order `nu`, as a piecewise polynomial."""
        if (nu := static_int(nu, "nu")) < 0:
            return self.antiderivative(-nu)
        return self._with(_derived(double(self.c), nu).copy(), self.extrapolate)

    def antiderivative(self, nu: int = 1) -> Self:
        """The `nu`-fold integral from `x[0]`. That of a periodic polynomial does not extrapolate."""
        if (nu := static_int(nu, "nu")) <= 0:
            return self.derivative(-nu)
        c, knots = double(self.c), double(self.x)
        for _ in range(nu):
            areas = _areas(c, knots[1:] - knots[:-1])
            starts = concatenate([zeros((1, *c.shape[2:]), c.dtype), areas[:-1].cumsum(0)])
            c = concatenate([_integrated(c), starts[None]])
        return self._with(c, self.extrapolate != "periodic" and self.extrapolate)

    def integrate(self, a: TensorLike, b: TensorLike, extrapolate: Extrapolate | None = None) -> Tensor:
        """The integral from `a` to `b`. Gradients reach both limits."""
        a, b, extrapolate = real(a, "a"), real(b, "b"), extrapolation(extrapolate, self.extrapolate)
        if a.ndim or b.ndim:
            raise ArgumentError("a and b must be numbers. For many limits, call antiderivative().")
        c, knots, limits = double(self.c), double(self.x), concatenate([a[None], b[None]])
        index, offsets, undefined = self._located(limits, extrapolate)
        # How often each piece is passed. Pieces that are not stay out of the sum, and so does their rounding.
        pieces = np.arange(c.shape[1])
        counts = ew.where(index[1] > pieces, 1.0, 0.0) - ew.where(index[0] > pieces, 1.0, 0.0)
        if extrapolate == "periodic":
            turns = ew.stop_gradient((limits - knots[0]) // (knots[-1] - knots[0]))
            counts = counts + (turns[1] - turns[0])
        counts, ends = spread(counts, c.ndim - 1), _areas(c[:, index], offsets)
        whole = ew.where(counts == 0, 0, counts * _areas(c, knots[1:] - knots[:-1])).sum(0)
        return ew.where(undefined.any(), np.nan, whole + (ends[1] - ends[0]))
