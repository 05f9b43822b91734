"""Differences, integrals and interpolation of samples, and polynomials."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from autotape.core.convert import cast, operand, promote
from autotape.core.tensor import Axis, Tensor, TensorLike
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.accumulation import narrowed, widened
from autotape.ops.numpy.checks import checked
from autotape.ops.numpy.creation import zeros
from autotape.ops.numpy.cumulative import cumsum
from autotape.ops.numpy.logic import isfinite, isinf
from autotape.ops.numpy.searching import searchsorted
from autotape.ops.numpy.shapes import along, as_tensor, broadcast_to, concatenate, moveaxis, ravel, with_size
from autotape.ops.numpy.sorting import argsort

__all__ = ["diff", "ediff1d", "gradient", "interp", "polyval", "trapezoid", "unwrap"]

_DOUBLE = np.dtype(np.float64)


def diff(
    a: TensorLike, n: int = 1, axis: int = -1, prepend: TensorLike = None, append: TensorLike = None
) -> Tensor:
    """The differences of neighbours, taken `n` times."""
    if n == 0:
        return a if isinstance(a, Tensor) else ew.copy(a)
    x = operand(a)
    if n < 0 or not x.ndim:
        raise ArgumentError(f"diff needs n >= 0 and at least one axis, but got {n=} and shape {x.shape}")
    axis = normalize_axis_index(axis, x.ndim)
    parts = [operand(part) for part in (prepend, x, append) if part is not None]
    if len(parts) > 1:
        edge = with_size(x.shape, axis, 1)
        x = concatenate([part if part.ndim else broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        later, earlier = along(x, axis, slice(1, None)), along(x, axis, slice(-1))
        x = later != earlier if x.dtype.kind == "b" else later - earlier
    return x


def ediff1d(ary: TensorLike, to_end: TensorLike = None, to_begin: TensorLike = None) -> Tensor:
    """The differences of neighbours in the flattened tensor, between two optional ends."""
    x = ravel(ary)
    parts = [ravel(part) for part in (to_begin, x[1:] - x[:-1], to_end) if part is not None]
    return concatenate(parts, dtype=x.dtype)


def unwrap(
    p: TensorLike, discont: TensorLike = None, axis: int = -1, *, period: TensorLike = 2 * math.pi
) -> Tensor:
    """Phases, shifted by whole periods so that neighbours differ little. Gradients flow to `period` too."""
    x, period = promote((operand(p), period))
    dtype, axis = np.result_type(x.dtype, period.dtype), normalize_axis_index(axis, x.ndim)
    x, period = cast(x, dtype), cast(period, dtype)
    steps = diff(ew.stop_gradient(x), axis=axis)
    half = period / 2 if dtype.kind == "f" else period // 2
    wrapped = (steps + half) % period - half
    # A step of exactly half a period keeps its sign.
    wrapped = ew.where((wrapped == -half) & (steps > 0) & (2 * half == period), wrapped + period, wrapped)
    shifts = ew.where(abs(steps) < (period / 2 if discont is None else discont), 0, wrapped - steps)
    shifted = along(x, axis, slice(1, None)) + cumsum(shifts, axis, dtype)
    return concatenate([along(x, axis, slice(1)), shifted], axis)


def _inexact(a: TensorLike) -> Tensor:
    x = operand(a)
    return cast(x, _DOUBLE) if x.dtype.kind in "iu" else x


def _even_slopes(f: Tensor, step: TensorLike, edge_order: int) -> list[Tensor]:
    first, last = (f[1:2] - f[:1]) / step, (f[-1:] - f[-2:-1]) / step
    if edge_order == 2:
        first = first + (first - (f[2:3] - f[1:2]) / step) / 2
        last = last + (last - (f[-2:-1] - f[-3:-2]) / step) / 2
    return [first, (f[2:] - f[:-2]) / (2.0 * step), last]


def _uneven_slopes(f: Tensor, places: Tensor, edge_order: int) -> list[Tensor]:
    """The slopes of the parabola through each three neighbours."""
    steps = diff(places).reshape((len(f) - 1,) + (1,) * (f.ndim - 1))
    chords, spans = diff(f, axis=0) / steps, steps[:-1] + steps[1:]
    bends = diff(chords, axis=0) / spans
    first, last = chords[:1], chords[-1:]
    if edge_order == 2:
        first, last = first - steps[:1] * bends[:1], last + steps[-1:] * bends[-1:]
    # On an even grid a sample has no part in its own slope, even if it is not finite.
    own = ew.where((steps == steps[0]).all() & ~isfinite(f[1:-1]), 0, f[1:-1])
    before, after = steps[:-1], steps[1:]
    inner = ((own - f[:-2]) * (after / before) + (f[2:] - own) * (before / after)) / spans
    return [first, inner, last]


def gradient(f: TensorLike, *varargs: TensorLike, axis: Axis = None, edge_order: int = 1) -> Any:
    """Central differences of samples along each axis, given their spacings or coordinates."""
    x = _inexact(f)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    spacings = [as_tensor(s) if isinstance(s, list | tuple) else s for s in varargs or (1.0,)]
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise ArgumentTypeError(f"gradient takes one spacing, or one for each of {len(axes)} axes")
    if edge_order not in (1, 2):
        raise ArgumentError(f"edge_order must be 1 or 2, not {edge_order}")
    results = []
    for position, spacing in zip(axes, spacings, strict=True):
        samples = moveaxis(x, position, 0)
        if len(samples) <= edge_order:
            raise ArgumentError(f"{edge_order=} needs {edge_order + 1} samples along axis {position}")
        if not np.ndim(spacing):
            parts = _even_slopes(samples, spacing, edge_order)
        elif np.shape(spacing) == (len(samples),):
            parts = _uneven_slopes(samples, _inexact(spacing), edge_order)
        else:
            raise ArgumentError(f"axis {position} needs {len(samples)} coordinates, not {np.shape(spacing)}")
        results.append(cast(moveaxis(concatenate(parts), 0, position), x.dtype).copy())
    return results[0] if len(results) == 1 else tuple(results)


def trapezoid(y: TensorLike, x: TensorLike = None, dx: TensorLike = 1.0, axis: int = -1) -> Tensor:
    """The integral of samples by the trapezoidal rule."""
    y = operand(y)
    position = normalize_axis_index(axis, y.ndim)
    if x is not None:
        x = operand(x)
        dx = diff(x, axis=axis) if x.ndim != 1 else diff(x)[(..., *[None] * (y.ndim - 1 - position))]
    wide = widened(y)
    total = ((along(wide, position, slice(1, None)) + along(wide, position, slice(-1))) * dx / 2.0).sum(axis)
    return narrowed(total, y, dx)


def _real(a: TensorLike, name: str) -> Tensor:
    x = operand(a)
    if x.dtype.kind == "c":
        raise ArgumentTypeError(f"interp needs real coordinates, but {name} is {x.dtype}")
    return cast(x, _DOUBLE)


def _piecewise_linear(x: Tensor, xp: Tensor, fp: Tensor) -> Tensor:
    widths, flat = diff(xp), np.zeros(1)
    slopes = concatenate([flat, diff(fp) / ew.where(widths == 0, 1, widths), flat])
    after = searchsorted(xp, x, "right")
    before = ew.maximum(after - 1, 0)
    start, height, slope, previous = xp[before], fp[before], slopes[after], slopes[before]
    # A knot is a kink, where the slope of least magnitude between those of its two sides counts.
    gentler = ew.where(abs(previous) < abs(slope), previous, slope)
    least = ew.where((previous * slope.conj()).real > 0, gentler, 0)
    outside, on_knot = (x < xp[0]) | (x > xp[-1]), x == start
    line = height + ew.where(on_knot, least, slope) * ew.where(outside, 0, x - start)
    # An interval that starts at an infinity stays there, though its slope gives inf - inf.
    inside, end = (x > start) & ~outside, fp[ew.minimum(after, len(xp) - 1)]
    return ew.where(inside & isinf(height), height + end, ew.where(inside & isinf(start), end, line))


def interp(
    x: TensorLike,
    xp: TensorLike,
    fp: TensorLike,
    left: TensorLike = None,
    right: TensorLike = None,
    period: TensorLike = None,
) -> Tensor:
    """Linear interpolation, differentiable in every argument. As in NumPy, it is in double precision."""
    x, xp, fp = _real(x, "x"), _real(xp, "xp"), operand(fp)
    fp = cast(fp, np.dtype(np.complex128) if fp.dtype.kind == "c" else _DOUBLE)
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ArgumentError(f"xp and fp must be vectors of one length above 0, not {xp.shape} and {fp.shape}")
    if period is not None:
        period = abs(_real(period, "period"))
        period = checked(period, period != 0, "period must not be zero")
        x, xp, left, right = x % period, xp % period, None, None
        order = argsort(xp)
        xp, fp = xp[order], fp[order]
        xp, fp = concatenate([xp[-1:] - period, xp, xp[:1] + period]), concatenate([fp[-1:], fp, fp[:1]])
    with np.errstate(invalid="ignore", over="ignore"):  # in branches that are not taken
        result = _piecewise_linear(x, xp, fp)
    if left is not None:
        result = ew.where(x < xp[0], cast(left, fp.dtype), result)
    return result if right is None else ew.where(x > xp[-1], cast(right, fp.dtype), result)


def polyval(p: TensorLike, x: TensorLike) -> Tensor:
    """The polynomial with coefficients `p`, highest power first, by Horner's rule."""
    x = operand(x)
    result = zeros(x.shape, x.dtype)
    for coefficient in operand(p):
        result = result * x + coefficient
    return result
