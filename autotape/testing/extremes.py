"""Searches along rays for inputs at which something overflows, or a rule misses a branch.

The search only proposes examples. The usual properties judge them, so a pasted case fails alike.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from autotape.core.tensor import Array, Spec, Tensor, wrap
from autotape.graph.ir import specs_of
from autotape.testing.cases import Example
from autotape.testing.derivatives import packed
from autotape.testing.overflow import EDGE, is_finite
from autotape.testing.point import is_floating, random_like
from autotape.testing.rays import Ray
from autotape.testing.trial import Trial

_LARGE = 10, 30, 100, 300, 1e3, 1e4, 1e6, 1e9, 1e12, 1e15, 1e20, 1e25, 1e30, 1e60, 1e160, 1e300
_TINY = 1e-2, 1e-4, 1e-6, 1e-9, 1e-12, 1e-15, 1e-20, 1e-25, 1e-30, 1e-60, 1e-170, 1e-300
# Between these, the slopes are added up over each octave. Further out, finite differences step over a wiggle
# or a stair of size 1, and can only tell a clamp.
_DENSE = 2.0**-10, 2.0**20
_STEPS = sorted(
    [2.0**k for k in (*range(-46, -10, 3), *range(-10, 20), *range(20, 41, 4))],
    key=lambda x: abs(math.log(x)),
)
_MISFIT, _HALVINGS = 0.02, 7
_MOST_WAVY = 4  # octaves in a row in which the function turns; after those, only their ends are looked at
# Gives None if the subject refuses the example.
Trials = Callable[[Example | None], Trial | None]


class Extreme(NamedTuple):
    example: Example
    magnitudes: tuple[float, float]  # within which all has held so far


def overflow_candidates(
    rays: Sequence[Ray], magnitudes: tuple[float, float], trial_at: Trials
) -> Iterator[Extreme]:
    """The mildest first."""
    least, most = magnitudes
    for scales in (_clipped(_LARGE, 1, most), _clipped(_TINY[::-1], least, 1)[::-1]):
        going = [ray for ray in rays if not (ray.is_shift and scales and scales[0] < 1)]
        was_finite = dict.fromkeys(map(id, going), False)
        for before, scale in zip([1.0, *scales], scales, strict=False):
            held = (least, before) if scale > 1 else (before, most)
            for ray in going:
                if (trial := trial_at(ray.at(scale))) is None:
                    continue
                yield Extreme(trial.example, held)
                is_finite_now = is_finite(trial.outcome(trial.point))
                if was_finite[id(ray)] and not is_finite_now:
                    yield from [Extreme(x, held) for x in _past_the_edge(ray, before, scale, trial_at)]
                was_finite[id(ray)] = is_finite_now


def _clipped(scales: Sequence[float], least: float, most: float) -> list[float]:
    return list(dict.fromkeys(min(max(scale, least), most) for scale in scales if least < most))


def _past_the_edge(ray: Ray, finite: float, other: float, trial_at: Trials) -> list[Example]:
    while abs(math.log(finite / other)) > math.log(EDGE) / 3:
        middle = math.sqrt(finite) * math.sqrt(other)
        if (trial := trial_at(ray.at(middle))) is None:
            return []
        finite, other = (middle, other) if is_finite(trial.outcome(trial.point)) else (finite, middle)
    return list(filter(None, [ray.at(other)]))


def branch_candidates(
    rays: Sequence[Ray], magnitudes: tuple[float, float], trial_at: Trials
) -> Iterator[Extreme]:
    """Where the slopes that the rule gives do not add up to the change in the function."""
    least, most = magnitudes
    lines = [_Line(ray, trial_at) for ray in rays if not ray.is_shift]
    for scale in _STEPS:
        low, high = max(scale, least), min(2 * scale, most)
        held = (
            (least, max(low / (2 if low <= _DENSE[1] else 16), 1)) if scale >= 1 else (min(8 * low, 1), most)
        )
        for line in lines if low < high else ():
            yield from [Extreme(example, held) for example in line.suspects(low, high) if example]


class _Line:
    """A weighted sum of the results along a ray."""

    def __init__(self, ray: Ray, trial_at: Trials) -> None:
        self._ray, self._trial_at, self._eps = ray, trial_at, 0.0
        self._wavy = {False: 0, True: 0}  # below 1, and above
        self.sample = functools.cache(self._sample)

    def _value(self, trial: Trial | None) -> float:
        if trial is None or not (outputs := trial.floating_values):
            return math.nan
        self._eps = max(float(np.finfo(y.dtype).eps) for y in outputs)
        return float(packed(_weights(*specs_of(outputs))) @ packed(outputs))

    def value(self, scale: float) -> float:
        return self._value(self._trial_at(self._ray.at(scale)))

    def _sample(self, scale: float) -> tuple[float, float]:
        """The value, and the slope that the rule gives."""
        trial = self._trial_at(self._ray.at(scale))
        if trial is None or not math.isfinite(value := self._value(trial)):
            return math.nan, math.nan
        moving = [i for i, x in enumerate(trial.example.inputs) if is_floating(x)]
        found = trial.point.gradients(_weights(*specs_of(trial.floating_values)))
        gradients = dict(zip(moving, found, strict=True))
        return value, float(sum(np.vdot(gradients[i], line[1]) for i, line in self._ray.lines.items()))

    def misfit(self, low: float, high: float, least: float = _MISFIT / 100) -> float:
        """By Simpson's rule. Zero if it is small, or unknown."""
        (a, left), (_, middle), (b, right) = map(self.sample, (low, (low + high) / 2, high))
        gap = abs(b - a - (high - low) * (left + 4 * middle + right) / 6)
        size = abs(b - a) + (high - low) * max(abs(left), abs(middle), abs(right))
        return gap if gap > least * size + 1e3 * self._eps * (1 + abs(a) + abs(b)) else 0.0

    def suspects(self, low: float, high: float) -> list[Example | None]:
        at, is_large = self._ray.at, low >= 1
        if low >= _DENSE[1]:
            return [at(high)] if self.value(low) == self.value(high) and self.sample(high)[1] else []
        if low < _DENSE[0] or self._wavy[is_large] >= _MOST_WAVY:
            return [at(low)] if self._is_refuted(low, 1e-4 if low < _DENSE[0] else 1e-9) else []
        if not self.misfit(low, high, _MISFIT):
            self._wavy[is_large] = 0
            return []
        slopes = [self.sample(scale)[1] for scale in (low, (low + high) / 2, high)]
        self._wavy[is_large] += min(slopes) < 0 < max(slopes)
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            low, high = max((low, middle), (middle, high), key=lambda half: self.misfit(*half))
            if not self.misfit(low, high):
                return []
        found = [at(scale) for scale in (low, high) if self._is_refuted(scale, 1e-9)]
        return [*found, _at_round_numbers(at(low), at(high))]

    def _is_refuted(self, scale: float, share: float) -> bool:
        """By one difference over this share of the scale."""
        (value, slope), step = self.sample(scale), scale * share
        change = self.value(scale + step) - value
        gap = abs(change - slope * step)
        # Near zero, a body that solves to a tolerance is off by a slope of 1, which moves nothing.
        matters = gap > min(1e-5 * share, 1e3 * step)
        return matters and gap > 0.01 * abs(change) + 16 * self._eps * (1 + abs(value))


@functools.lru_cache(maxsize=16)
def _weights(*specs: Spec) -> list[Array]:
    return random_like(np.random.default_rng(0), [np.empty(*spec) for spec in specs])


def _at_round_numbers(first: Example | None, second: Example | None) -> Example | None:
    """A kink that lies between the two is most likely at a number of few digits."""
    if first is None or second is None:
        return None

    def between(a: float, b: float) -> float:
        rounded = [float(f"{(a + b) / 2:.{digits}g}") for digits in (1, 2, 3, 4)]
        return next((x for x in rounded if min(a, b) <= x <= max(a, b)), a)

    inputs = [
        wrap(np.vectorize(between, [float])(a._data, b._data)) if isinstance(a, Tensor) and a is not b else a
        for a, b in zip(first.inputs, second.inputs, strict=True)
    ]
    return Example(tuple(inputs), first.attributes)
