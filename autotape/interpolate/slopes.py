"""The slopes of cubic interpolators at their knots, from the widths and secants of the intervals."""

import math

from autotape.core.tensor import Tensor
from autotape.linalg import solve_banded
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.creation import ones, zeros
from autotape.ops.numpy.shapes import concatenate

Condition = tuple[int, Tensor] | None  # a derivative's order and value, or None for not-a-knot
Equation = tuple[Tensor, Tensor, Tensor]  # the factors of an end's slope and its neighbour's, and their sum


def _fixed(slope: Tensor) -> Equation:
    return ones(1), zeros(1), slope


def _at_end(
    widths: Tensor, secants: Tensor, condition: Condition, inwards: int, is_parabola: bool
) -> Equation:
    """The intervals are counted from that end."""
    if condition is not None:
        order, value = condition
        if order == 1:
            return _fixed(value)
        return 2 * ones(1), ones(1), 3 * secants[0] - 0.5 * inwards * value * widths[0]
    if len(widths) == 1:
        return _fixed(secants[0])
    if is_parabola:
        return ones(1), ones(1), 2 * secants[0]
    near, far = widths[0], widths[1]
    both = near + far
    return far.ravel(), both.ravel(), ((near + 2 * both) * far * secants[0] + near * near * secants[1]) / both


def _solved(widths: Tensor, secants: Tensor, start: Equation, end: Equation) -> Tensor:
    """The slopes that make the second derivative continuous at the inner knots."""
    h, unused = widths.ravel(), zeros(1)
    above = [unused, start[1], h[:-1]]
    diagonal = [start[0], 2 * (h[:-1] + h[1:]), end[0]]
    below = [h[1:], end[1], unused]
    bands = concatenate([*above, *diagonal, *below]).reshape((3, len(h) + 1))
    inner = 3 * (widths[1:] * secants[:-1] + widths[:-1] * secants[1:])
    sums = concatenate([start[2][None], inner, end[2][None]])
    columns = sums.reshape((len(sums), math.prod(sums.shape[1:])))
    return solve_banded((1, 1), bands, columns, check_finite=False).reshape(sums.shape)


def spline_slopes(widths: Tensor, secants: Tensor, start: Condition, end: Condition) -> Tensor:
    # With three points, the two not-a-knot conditions are the same one, and the spline is a parabola.
    is_parabola = len(widths) == 2 and start is None and end is None
    first = _at_end(widths, secants, start, 1, is_parabola)
    return _solved(widths, secants, first, _at_end(widths[::-1], secants[::-1], end, -1, is_parabola))


def periodic_slopes(widths: Tensor, secants: Tensor) -> Tensor:
    """The slopes are linear in the one that both ends share, which the equation at the seam then fixes."""
    flat, rising = _fixed(zeros(secants.shape[1:])), _fixed(ones(widths.shape[1:]))
    base, unit = _solved(widths, secants, flat, flat), _solved(widths, zeros(widths.shape), rising, rising)
    first, last = widths[0], widths[-1]
    missing = first * (3 * secants[-1] - base[-2]) + last * (3 * secants[0] - base[1])
    return base + unit * (missing / (first * (2 + unit[-2]) + last * (2 + unit[1])))


def _monotone_end(widths: Tensor, secants: Tensor) -> Tensor:
    near, far = secants[:1], secants[1:2]
    slope = near + (near - far) * widths[0] / (widths[0] + widths[1])
    overshoots = (ew.sign(near) != ew.sign(far)) & (abs(slope) > 3 * abs(near))
    return ew.where(ew.sign(slope) != ew.sign(near), 0, ew.where(overshoots, 3 * near, slope))


def monotone_slopes(widths: Tensor, secants: Tensor) -> Tensor:
    """A weighted harmonic mean of the secants on both sides, or zero at an extremum."""
    if len(secants) == 1:
        return concatenate([secants, secants])
    before, after = secants[:-1], secants[1:]
    share = (widths[:-1] + 2 * widths[1:]) / (3 * (widths[:-1] + widths[1:]))
    agree = ew.sign(before) * ew.sign(after) > 0
    inner = ew.where(agree, before * (after / ew.where(agree, share * after + (1 - share) * before, 1)), 0)
    return concatenate([_monotone_end(widths, secants), inner, _monotone_end(widths[::-1], secants[::-1])])


def akima_slopes(secants: Tensor, is_modified: bool) -> Tensor:
    """A mean of the secants on both sides, each weighted by how much those on the other side vary."""
    if len(secants) == 1:
        return concatenate([secants, secants])
    for _ in range(2):
        secants = concatenate([2 * secants[:1] - secants[1:2], secants, 2 * secants[-1:] - secants[-2:-1]])
    changes = abs(secants[1:] - secants[:-1])
    if is_modified:
        changes = changes + 0.5 * abs(secants[1:] + secants[:-1])
    total = changes[2:] + changes[:-2]
    varies = total > 1e-9 * total.max(initial=0)
    mean = (changes[2:] * secants[1:-2] + changes[:-2] * secants[2:-1]) / ew.where(varies, total, 1)
    # Without any change the inner secants equal the outer ones, and only they give a subgradient of the mean.
    plain = ew.where(total == 0, secants[1:-2] + secants[2:-1], secants[3:] + secants[:-3])
    return ew.where(varies, mean, 0.5 * plain)
