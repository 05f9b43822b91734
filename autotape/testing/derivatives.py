"""The tape's derivatives against finite differences.

One random direction and one random upstream test a whole Jacobian at once. Single elements are looked at
only to pin down a disagreement. Each further order is the same test of the backward pass, which the order
before has just compared with the function's values.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from autotape.core.tensor import Array
from autotape.errors import GradientError
from autotape.testing.differences import Slopes, quick_slopes_at_zero, slopes_at_zero
from autotape.testing.point import Point, random_like
from autotape.testing.report import Failure, Report, element

# A rule's own rounding, relative to the terms that it sums.
_RULE_ERROR = 1e-8
# A body may only approximate the function whose derivative the rule gives, as a solver does. This is allowed
# for each element against its own size, since against a whole sum it could hide a fault.
_BODY_ERROR = 1e-6


def compare_derivatives(point: Point, order: int, report: Report, may_stop: bool = False) -> bool:
    """Raise a Failure for a wrong derivative. Return whether any output was smooth enough to tell.

    It `may_stop` at a higher derivative that raises, since that is never wrong in silence.
    """
    point = point.in_precision(np.float64)
    rng = point.random()
    eps, magnitude, all_smooth = float(np.finfo(float).eps), 0.0, True
    for level in range(1, order + 1):
        outputs = point.floating_values()
        values = np.abs(packed(outputs))
        if not values.size or not any(array.size for array in point.arrays):
            return level > 1
        # The backward pass inherits the rounding of the forward pass.
        eps = max(eps, *[float(np.finfo(output.dtype).eps) for output in outputs])
        magnitude = max(magnitude, min(1.0, values.max(where=np.isfinite(values), initial=0)))
        title = f"derivatives of order {level}"
        try:
            smooth = _Comparison(point, outputs, level, rng, eps, magnitude, all_smooth).run()
        except GradientError as error:
            if level == 1 or not may_stop:
                raise
            report.skipped[title] = str(error)
            return True
        if not smooth.all():
            report.skipped[f"{title} of {np.sum(~smooth)} of {smooth.size} values"] = (
                "they are at a kink, a jump or a pole, or are not finite"
            )
        if not smooth.any():
            return level > 1
        report.checked[title] = f"by {', '.join(dict.fromkeys(point.names))}"
        all_smooth &= bool(smooth.all())
        masks = [mask == 0 for mask in unpacked(1.0 * ~smooth, outputs)]
        point = point.backward(random_like(rng, outputs), masks)
    return True


class _Verdict(NamedTuple):
    claimed: float
    measured: float
    tolerance: float

    @property
    def excess(self) -> float:
        """Positive if the two disagree."""
        return abs(self.claimed - self.measured) - self.tolerance


class _Claim(NamedTuple):
    """What the tape gives for one upstream. Both are packed."""

    upstream: Array
    gradient: Array
    rounding: float

    def judge(self, direction: Array, slopes: Slopes) -> _Verdict:
        used = self.upstream != 0
        terms = (self.gradient * direction)[direction != 0]
        measured = slopes.value[:, used] * self.upstream[used]
        rounding = self.rounding * (np.nansum(abs(terms)) + abs(measured).sum(1))
        tolerances = (slopes.error[:, used] * abs(self.upstream[used])).sum(1) + rounding
        verdicts = [_Verdict(terms.sum(), *pair) for pair in zip(measured.sum(1), tolerances, strict=True)]
        return min(verdicts, key=lambda verdict: verdict.excess)


@dataclass(eq=False)
class _Comparison:
    """One order's test. Inputs and outputs are each packed into one real vector."""

    point: Point
    outputs: list[Array]
    order: int
    rng: np.random.Generator
    eps: float
    magnitude: float
    smooth_so_far: bool

    def __post_init__(self) -> None:
        self.x, self.finite = packed(self.point.arrays), np.isfinite(packed(self.outputs))

    def run(self) -> Array:
        """Test the outputs that are smooth here, and say which those are."""
        size = np.where(np.isfinite(self.x), np.abs(self.x), 0)
        scale = np.maximum(size, 1) * np.isfinite(self.x)
        if not self.finite.any() or self._confirmed_quickly(self._direction(scale)):
            return self.finite
        smooth = self._test(scale, self.finite)
        tiny = (size > 0) & (size < 1e-6)
        if tiny.any() and not smooth.all():  # such an input may be in units of its own
            smooth |= self._test(np.where(tiny, size, scale), ~smooth)
        return smooth

    def _confirmed_quickly(self, direction: Array) -> bool:
        slopes = quick_slopes_at_zero(self._line(direction), self.eps, self.magnitude)
        if not slopes.smooth[self.finite].all():
            return False
        claim = self._claim(slopes, self.finite)
        if self._excuses_nan(self.finite) and not np.isfinite(claim.gradient).all():
            direction = np.where(np.isfinite(claim.gradient), direction, 0)
            slopes = quick_slopes_at_zero(self._line(direction), self.eps, self.magnitude)
        is_finite = bool(np.isfinite(claim.gradient[direction != 0]).all())
        return is_finite and claim.judge(direction, slopes).excess <= 0

    def _excuses_nan(self, smooth: Array) -> bool:
        """Beside an output that is not smooth, even a zero upstream may turn into NaN."""
        return not (self.smooth_so_far and smooth.all())

    def _test(self, scale: Array, among: Array) -> Array:
        direction = self._direction(scale)
        slopes = self._slopes(direction)
        smooth = among & slopes.smooth
        if self._find_fault(direction, slopes, smooth):
            smooth &= self._linear_outputs(scale)
            if fault := self._find_fault(direction, slopes, smooth):
                raise fault
        return smooth

    def _direction(self, scale: Array) -> Array:
        return scale * random_like(self.rng, [scale])[0]

    def _line(self, direction: Array) -> Callable[[float], Array]:
        return functools.partial(values_along, self.point, self.x, direction, self.finite.size)

    def _slopes(self, direction: Array, alive: Array | bool = False) -> Slopes:
        return slopes_at_zero(self._line(direction), self.eps, self.magnitude, alive)

    def _linear_outputs(self, scale: Array) -> Array:
        """Where slopes add up. The median of three equal numbers, though smooth on each line, fails this."""
        directions = [self._direction(scale) for _ in range(8)]
        *parts, whole = map(self._slopes, [*directions, np.mean(directions, 0)])
        gap = np.abs(whole.value - np.mean([part.value for part in parts], 0))
        additive = np.any(gap <= whole.error + np.mean([part.error for part in parts], 0), 0)
        return additive & np.all([part.smooth for part in parts], 0)

    def _claim(self, slopes: Slopes, smooth: Array) -> _Claim:
        # Outputs with large errors get small upstreams, or they would drown the others.
        errors = np.where(smooth, slopes.error.max(0), np.inf)
        weights = np.where(smooth, np.minimum(1, 1e3 * errors.min() / errors), 0)
        drawn = unpacked(weights * random_like(self.point.random(), [weights])[0], self.outputs)
        upstreams = [g.astype(output.dtype) for g, output in zip(drawn, self.outputs, strict=True)]
        gradient = packed(self.point.gradients(upstreams))
        return _Claim(packed(upstreams), gradient, max(_RULE_ERROR, 16 * self.eps))

    def _find_fault(self, direction: Array, slopes: Slopes, smooth: Array) -> Failure | None:
        if not smooth.any():
            return None
        claim = self._claim(slopes, smooth)

        def judge(part: Array) -> _Verdict:
            line = np.zeros_like(direction)
            line[part] = direction[part]
            claimed, measured, tolerance = claim.judge(line, self._slopes(line, ~slopes.frozen))
            if part.size == 1:
                tolerance += _BODY_ERROR * abs(measured)
            if (
                self.order > 1 and not measured
            ):  # as in k * (1 - out ** 2), a term larger than 1 may absorb it
                tolerance += _BODY_ERROR * self.magnitude
            norm = direction[part[0]] if part.size == 1 else np.abs(line).max()
            return _Verdict(claimed / norm, measured / norm, tolerance / abs(norm))

        broken = (direction != 0) & ~np.isfinite(claim.gradient)
        if broken.any() and not self._excuses_nan(smooth):
            first = np.flatnonzero(broken)[:1]
            verdict = judge(first)  # which is unknown if the function overflows close by
            return self._failure(first[0], verdict, claim) if np.isfinite(verdict.tolerance) else None
        suspects = np.flatnonzero((direction != 0) & ~broken)
        if not suspects.size:
            return None
        if (judge(suspects) if broken.any() else claim.judge(direction, slopes)).excess <= 0:
            return None
        while True:
            parts = np.array_split(suspects, min(suspects.size, 8))
            verdict, suspects = max(((judge(part), part) for part in parts), key=lambda pair: pair[0].excess)
            if not verdict.excess > 0:
                return None
            if suspects.size == 1:
                is_rounding = abs(verdict.claimed - verdict.measured) <= self._cancelled()
                return None if is_rounding else self._failure(suspects[0], verdict, claim)

    def _cancelled(self) -> float:
        """A tail such as GELU's is a difference of terms as large as the function is nearer to zero."""
        inward = [self._line(-np.nan_to_num(self.x, posinf=0, neginf=0))(share) for share in (0.5, 0.9, 0.99)]
        size = np.abs(inward).max(where=np.isfinite(inward), initial=0)
        return 1e4 * float(np.finfo(float).eps) * min(1.0, size)

    def _failure(self, position: int, verdict: _Verdict, claim: _Claim) -> Failure:
        upstreams = unpacked(claim.upstream, self.outputs)
        name, where = element_at(self.point.names, self.point.arrays, position)
        shown = ", ".join(np.array2string(g, precision=4, threshold=12, separator=", ") for g in upstreams)
        return Failure(
            f"the derivative of order {self.order} with respect to {name} is wrong",
            {
                "worst element": where,
                "the tape gives": f"{verdict.claimed:.10g}",
                "finite differences give": f"{verdict.measured:.10g} +- {verdict.tolerance:.1g}",
                "under the upstream": " ".join(shown.split()),
            },
        )


def element_at(names: Sequence[str], arrays: Sequence[Array], position: int) -> tuple[str, str]:
    """The names of the array and of the element that lie at this position when they are packed."""
    marks = unpacked(1.0 * (np.arange(packed(arrays).size) == position), arrays)
    name, mark = next(pair for pair in zip(names, marks, strict=True) if pair[1].any())
    part = (".imag" if mark.imag.any() else ".real") if mark.dtype.kind == "c" else ""
    return name, element(name, mark.shape, int(np.abs(mark).argmax())) + part


def values_along(point: Point, x: Array, direction: Array, size: int, step: float) -> Array:
    """The `size` packed results at `x + step * direction`, or NaN if the function gives no such results."""
    try:
        values = packed(point.moved_to(unpacked(x + step * direction, point.arrays)).floating_values())
    except Exception:  # the step left the function's domain
        return np.full(size, np.nan)
    return values if values.size == size else np.full(size, np.nan)


def packed(arrays: Sequence[Array]) -> Array:
    """One real vector. With complex numbers as pairs, a gradient that points uphill is the real one."""
    parts = [np.ravel(a).astype(complex if a.dtype.kind == "c" else float).view(float) for a in arrays]
    return np.concatenate(parts) if parts else np.zeros(0)


def unpacked(vector: Array, models: Sequence[Array]) -> list[Array]:
    arrays, start = [], 0
    for model in models:
        is_complex = model.dtype.kind == "c"
        part = vector[start : (start := start + model.size * (1 + is_complex))]
        arrays.append((part.view(complex) if is_complex else part).reshape(model.shape))
    return arrays
