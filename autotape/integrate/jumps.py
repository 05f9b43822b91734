"""Finds where an integrand jumps. If that place moves, the integral has a slope that no sample shows."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from autotape.control.switches import Switches
from autotape.core.tensor import Tensor, wrap
from autotape.ops.numpy.elementwise import maximum, stop_gradient_op, where
from autotape.ops.slopes import unknown_from
from autotape.transforms.control_flow import cond, scan

_HALVINGS = 24
Sample = tuple[Tensor, Tensor]  # the integrand, and the states of its switches


def jump_slopes(
    sample: Callable[[Tensor], Sample], before: Tensor, after: Switches, is_used: Tensor
) -> Tensor:
    """A number with slopes of NaN by whatever moves a jump between 0 and 1, and otherwise of zero.

    `before` has the states at 0. Where a switch only makes a kink, the search finds no jump.
    """

    def at(share: Tensor | float) -> Sample:
        value, states = sample(wrap(np.array(share)) if isinstance(share, float) else share)
        return stop_gradient_op(value), states

    def halved(carry: tuple[Tensor, Sample, Sample, Tensor], width: Tensor) -> tuple[object, None]:
        start, left, right, largest = carry
        middle = at(start + width)
        flips = [(end[1] != middle[1]).any() for end in (left, right)]
        changes = [abs(end[0] - middle[0]) for end in (left, right)]
        goes_left = flips[0] & (~flips[1] | (changes[0].max() >= changes[1].max()))

        def either(a: Sample, b: Sample) -> Sample:
            return where(goes_left, a[0], b[0]), where(goes_left, a[1], b[1])

        largest = maximum(largest, maximum(*changes))
        return (
            where(goes_left, start, start + width),
            either(left, middle),
            either(middle, right),
            largest,
        ), None

    def jumps() -> Tensor:
        left, right = at(0.0), at(1.0)
        start = wrap(np.zeros(())), left, right, abs(right[0] - left[0])
        _, left, right, largest = scan(halved, start, 0.5 ** np.arange(1, _HALVINGS + 1))[0]
        is_jump = (abs(right[0] - left[0]) > 1e-3 * largest + 1e-9 * abs(left[0])).any()
        return where(is_jump & (left[1] != right[1]), math.nan, 0.0)

    if not after.may_jump.any():
        return wrap(np.zeros(()))
    flips = is_used & (before != after.states) & after.may_jump
    return (cond(flips.any(), jumps, lambda: wrap(np.zeros(before.shape))) * after.causes).sum()


def kink_slopes(before: Tensor, after: Switches) -> Tensor:
    """A number with second derivatives of NaN by whatever moves a switch that has flipped."""
    return where(before != after.states, unknown_from(2, after.causes), 0).sum()
