"""Integrals of values at given points."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autotape.core.convert import cast, operand
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.ops.declare import refuse_options
from autotape.ops.numpy import calculus
from autotape.ops.numpy.checks import checked
from autotape.ops.numpy.cumulative import cumsum
from autotape.ops.numpy.elementwise import cbrt, where
from autotape.ops.numpy.shapes import along, broadcast_to, concatenate, moveaxis, stack, with_size

__all__ = ["cumulative_simpson", "cumulative_trapezoid", "romb", "simpson", "trapezoid"]


def _inexact(a: TensorLike) -> Tensor:
    x = operand(a)
    return x if x.dtype.kind in "fc" else cast(x, np.dtype(float))


def _double(x: Tensor) -> Tensor:
    return cast(x, np.result_type(x.dtype, float))


def _samples(y: TensorLike, axis: int) -> tuple[Tensor, int]:
    samples = _inexact(y)
    axis = normalize_axis_index(axis, samples.ndim)
    if not samples.shape[axis]:
        raise ArgumentError(f"y needs at least one point along axis {axis}, but has shape {samples.shape}")
    return samples, axis


def _widths(x: TensorLike, y: Tensor, axis: int) -> Tensor:
    """Those of the intervals, with as many axes as `y`."""
    points = operand(x)
    shaped = points.reshape(with_size((1,) * y.ndim, axis, len(points))) if points.ndim == 1 else points
    if shaped.ndim != y.ndim or shaped.shape[axis] != y.shape[axis]:
        raise ArgumentError(
            f"x must be a vector or have as many axes as y, with {y.shape[axis]} points along axis {axis}, "
            f"but has shape {points.shape}"
        )
    return calculus.diff(shaped, axis=axis)


def trapezoid(y: TensorLike, x: TensorLike = None, dx: TensorLike = 1.0, axis: int = -1) -> Tensor:
    """The integral of samples by the trapezoidal rule."""
    return calculus.trapezoid(y, x, dx, axis)


def cumulative_trapezoid(
    y: TensorLike, x: TensorLike = None, dx: TensorLike = 1.0, axis: int = -1, initial: TensorLike = None
) -> Tensor:
    """The integral up to each sample after the first, by the trapezoidal rule. `initial=0` prepends 0."""
    y, axis = _samples(y, axis)
    widths = dx if x is None else _widths(x, y, axis)
    totals = cumsum((along(y, axis, slice(1, None)) + along(y, axis, slice(-1))) * widths / 2.0, axis)
    if initial is None:
        return totals
    start = operand(initial)
    if start.ndim:
        raise ArgumentError(f"initial must be None or 0, but has shape {start.shape}")
    start = checked(start, start == 0, "initial must be None or 0. Add any other constant to the result.")
    return _from_initial(totals, cast(start, totals.dtype), axis)


def _from_initial(totals: Tensor, initial: Tensor, axis: int) -> Tensor:
    first = broadcast_to(initial, with_size(totals.shape, axis, 1))
    return concatenate([first, totals + cast(first, totals.dtype)], axis)


def _ratio(a: Tensor, b: Tensor) -> Tensor:
    """Zero where `b` is, as in SciPy. The rule jumps at a repeated point, so the slope there is infinite."""
    is_zero = b == 0
    return where(is_zero, cbrt(where(is_zero, b, 1)), a / where(is_zero, 1, b))


def _uneven_simpson(y: Tensor, h: Tensor) -> Tensor:
    end = h.shape[-1] // 2 * 2
    left, right = h[..., 0:end:2], h[..., 1:end:2]
    both = left + right
    heights = (
        (2 - _ratio(right, left)) * y[..., 0:end:2]
        + both * _ratio(_ratio(both, left), right) * y[..., 1:end:2]
        + (2 - _ratio(left, right)) * y[..., 2 : end + 1 : 2]
    )
    total = (both * heights).sum(-1) / 6
    if end == h.shape[-1]:
        return total
    before, last = h[..., -2], h[..., -1]
    height = (
        _ratio(2 * last + 3 * before, before + last) * y[..., -1]
        + _ratio(last + 3 * before, before) * y[..., -2]
        - _ratio(_ratio(last * last, before), before + last) * y[..., -3]
    )
    return total + last * height / 6


def simpson(y: TensorLike, x: TensorLike = None, *, dx: TensorLike = 1.0, axis: int = -1) -> Tensor:
    """The integral of samples by Simpson's rule.

    With an even number of them, the last interval takes the parabola through the last three.
    """
    y, axis = _samples(y, axis)
    h = None if x is None else moveaxis(_widths(x, y, axis), axis, -1)
    y, count = moveaxis(y, axis, -1), y.shape[axis]
    if count == 2:
        return (y[..., 0] + y[..., 1]) * (dx if h is None else h[..., 0]) / 2
    if h is not None:
        return _uneven_simpson(y, _double(h))
    end = (count - 1) // 2 * 2
    total = (y[..., 0:end:2] + 4 * y[..., 1:end:2] + y[..., 2 : end + 1 : 2]).sum(-1) / 3
    if count % 2:
        return total * dx
    total = total + (5 * y[..., -1] + 8 * y[..., -2] - y[..., -3]) / 12
    return (total if total.ndim else _double(total)) * dx  # SciPy's dtype


def _under_parabola(near: Tensor, middle: Tensor, far: Tensor, width: Tensor, other: Tensor) -> Tensor:
    """The area between `near` and `middle`: a trapezoid, less what the curvature takes from it."""
    curvature = ((far - middle) * (width / other) - (middle - near)) * (width / (width + other))
    return width * ((near + middle) / 2 - curvature / 6)


def _parabolic_areas(y: Tensor, h: Tensor) -> Tensor:
    """Of each interval along the last axis. Pairs of them share a parabola."""
    end = h.shape[-1] // 2 * 2
    a, b, c = y[..., 0:end:2], y[..., 1:end:2], y[..., 2 : end + 1 : 2]
    left, right = h[..., 0:end:2], h[..., 1:end:2]
    pairs = stack([_under_parabola(a, b, c, left, right), _under_parabola(c, b, a, right, left)], -1)
    areas = pairs.reshape((*y.shape[:-1], end))
    if end == h.shape[-1]:
        return areas
    last = _under_parabola(y[..., -1], y[..., -2], y[..., -3], h[..., -1], h[..., -2])
    return concatenate([areas, last[..., None]], -1)


def _one_for_each_line(value: TensorLike, name: str, y: Tensor, axis: int) -> Tensor:
    x, shape = _inexact(value), with_size(y.shape, axis, 1)
    if x.shape not in ((), shape):
        raise ArgumentError(f"{name} must be one number or have shape {shape}, but has shape {x.shape}")
    return x


def cumulative_simpson(
    y: TensorLike, *, x: TensorLike = None, dx: TensorLike = 1.0, axis: int = -1, initial: TensorLike = None
) -> Tensor:
    """The integral up to each sample after the first, by Simpson's rule. `initial` is the first one's."""
    y, axis = _samples(y, axis)
    lines = moveaxis(y, axis, -1)
    if y.shape[axis] < 3:
        totals = cumulative_trapezoid(y, x, dx, axis)
    elif x is None:
        areas = _parabolic_areas(lines, broadcast_to(y.dtype.type(1), (y.shape[axis] - 1,)))
        totals = moveaxis(cumsum(areas, -1), -1, axis) * _one_for_each_line(dx, "dx", y, axis)
    else:
        x = _inexact(x)
        if x.ndim != 1 and x.shape != y.shape:
            raise ArgumentError(f"x must be a vector or have the shape of y, {y.shape}, but has {x.shape}")
        h = moveaxis(_widths(x, y, axis), axis, -1)
        h = checked(h, ~(h <= 0), "x must be strictly increasing")
        totals = moveaxis(cumsum(_parabolic_areas(lines, h), -1), -1, axis)
    if initial is None:
        return totals
    return _from_initial(totals, _one_for_each_line(initial, "initial", y, axis), axis)


def romb(y: TensorLike, dx: TensorLike = 1.0, axis: int = -1, show: bool = False) -> Tensor:
    """The integral of `2**k + 1` evenly spaced samples by Romberg's method.

    Limit: `show` cannot be true.
    """
    refuse_options("integrate.romb", show=show or None)
    y, axis = _samples(y, axis)
    step = y.shape[axis] - 1
    if step.bit_count() != 1:
        raise ArgumentError(f"romb needs 2**k + 1 samples, but y has {step + 1}. Use simpson.")
    y = moveaxis(y, axis, -1)
    row = [(y[..., 0] + y[..., -1]) * (step / 2)]
    while step := step // 2:
        coarser, row = row, [row[0] / 2 + step * y[..., step :: 2 * step].sum(-1)]
        for level, estimate in enumerate(coarser, 1):
            row.append(row[-1] + (row[-1] - estimate) / (4.0**level - 1))
    return row[-1] * _double(operand(dx))
