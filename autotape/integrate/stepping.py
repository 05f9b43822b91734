"""The adaptive loop. Its derivatives are those of the steps that it takes, whose lengths count as constants.

So the steps must suit the derivatives too, as at an equilibrium, where any would suit the state. A *probe*,
the tangent in one arbitrary direction, goes along, and its error also limits the step.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autotape.control.closed import Closed
from autotape.control.switches import Switches, switches_of
from autotape.core.convert import cast
from autotape.core.dispatch import active
from autotape.core.tensor import Tensor, wrap
from autotape.forward.link import pushforward
from autotape.forward.tangents import Carried, Tangent
from autotape.integrate.events import Event, Occurrences, after_step, no_occurrences
from autotape.integrate.jumps import jump_slopes, kink_slopes
from autotape.integrate.methods import Method, Rates, Step, interpolated, mean_square
from autotape.ops.numpy.elementwise import stop_gradient_op, where
from autotape.ops.slopes import with_slopes_of
from autotape.transforms.boundary import fresh
from autotape.transforms.control_flow import while_loop

RUNNING, FAILED, FINISHED, INTERRUPTED = 2, -1, 0, 1  # the last three are SciPy's
# The probe may have so many times the error of the state. It then seldom matters, and the steps are SciPy's.
_PROBE_SLACK = 3
_SAFETY, _LEAST_FACTOR, _MOST_FACTOR = 0.9, 0.2, 10.0


class Tolerances(NamedTuple):
    rtol: Tensor
    atol: Tensor
    max_step: Tensor
    first_step: Tensor | None


class History(NamedTuple):
    """A row for each accepted step. When they are full, the last is overwritten."""

    t: Tensor  # at its start
    y: Tensor
    h: Tensor
    coefficients: Tensor


class State(NamedTuple):
    t: Tensor
    y: Tensor
    rate: Tensor
    length: Tensor  # of the next step
    status: Tensor
    was_rejected: Tensor
    attempts: Tensor
    steps: Tensor
    reached: Tensor  # how many of the wanted times
    samples: Tensor | None  # the states at those
    history: History | None
    occurrences: list[Occurrences]
    probe: tuple[Tensor, Tensor] | None  # the tangents of `y` and `rate`
    switches: Tensor | None  # their states


def _number(x: float) -> Tensor:
    return wrap(np.array(x))


def _sources(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Those that may be differentiated. If no open tape follows any, one outside the trace may."""
    unknown = [x for x in tensors if x.dtype.kind in "fc" and type(x._data) is not np.ndarray]
    followed = [x for x in tensors if any(record.is_recording(x) for record in active().records)]
    return followed or unknown


def _direction(x: Tensor, seed: int) -> Tensor:
    """Relative to each large element. The tangent by a small one would hide below the absolute tolerance."""
    weights = 1 + np.cos(seed + 2.4 * np.arange(x.size)).reshape(x.shape) / 2
    return stop_gradient_op(cast(np.maximum(abs(x), 1) * weights, x.dtype))


def _value(tangent: Carried, model: Tensor) -> Tensor:
    """A probe that has failed is left out."""
    if not isinstance(tangent, Tangent):
        return wrap(np.zeros(model.shape, model.dtype))
    return where(np.isfinite(value := stop_gradient_op(tangent.value)), value, 0)


class Integration:
    """`f` is a `Closed` function if it can be traced, and only then are its parameters known."""

    def __init__(
        self,
        f: Rates,
        method: Method,
        span: tuple[Tensor, Tensor],
        y0: Tensor,
        tolerances: Tolerances,
        events: Sequence[Event],
        is_differentiated: bool,
    ) -> None:
        self._f, self._method, self._tolerances, self._events = f, method, tolerances, events
        (self._start, self._end), self._y0 = span, y0
        self.sign = where(self._end >= self._start, 1.0, -1.0)
        shared = list(f.shared) if isinstance(f, Closed) else []
        sources = {x._id for x in _sources([self._start, y0, *shared])} if is_differentiated else set()
        self._parameters = [x for x in shared if x._id in sources]
        self._directions = [Tangent(_direction(x, i)) for i, x in enumerate(self._parameters, 1)]
        self._moves_start, self._moves_y0 = self._start._id in sources, y0._id in sources or not shared
        self._is_differentiated = is_differentiated

    def _switches(self, t: Tensor, y: Tensor) -> tuple[Tensor, Switches, int]:
        t, y = fresh(t), fresh(y)
        moving = [y, *self._parameters, *[t] * self._moves_start] if isinstance(self._f, Closed) else None
        return switches_of(lambda: self._f(t, y), moving)

    def _scale(self, *states: Tensor) -> Tensor:
        return self._tolerances.atol + self._tolerances.rtol * np.maximum(abs(states[0]), abs(states[-1]))

    def _first_length(self, rate: Tensor) -> Tensor:
        """By the rule of Hairer, Nørsett and Wanner, as in SciPy."""
        t, y, rate = map(stop_gradient_op, (self._start, self._y0, rate))
        whole, scale = abs(self._end - t), self._scale(y)
        size, speed = (np.sqrt(mean_square(x / scale)) for x in (y, rate))
        trial = np.minimum(where((size < 1e-5) | (speed < 1e-5), 1e-6, 0.01 * size / speed), whole)
        later = self._f(t + trial * self.sign, y + trial * self.sign * rate)
        most = np.fmax(speed, np.sqrt(mean_square((later - rate) / scale)) / trial)
        found = where(
            most <= 1e-15, np.maximum(1e-6, trial / 1000), (0.01 / most) ** (1 / (self._method.order + 1))
        )
        return np.minimum(np.minimum(100 * trial, found), whole)

    def _initial(self, times: Tensor | None, room: int, event_room: int) -> State:
        t, y, probe, switches = self._start, fresh(self._y0), None, None
        if self._is_differentiated:
            seed = _direction(y, 0) if self._moves_y0 else _value(None, y)
            (rate,), (moved,) = pushforward(
                lambda: [self._f(t, y)], [y, *self._parameters], [Tangent(seed), *self._directions], False
            )
            probe, (_, found, count) = (seed, _value(moved, y)), self._switches(t, y)
            switches = found.states if count or not isinstance(self._f, Closed) else None
        else:
            rate = self._f(t, y)
        first, zero = self._tolerances.first_step, _number(0)
        shapes = (), y.shape, (), (self._method.degree, *y.shape)
        rows = [wrap(np.zeros((room, *shape), y.dtype if shape else float)) for shape in shapes]
        return State(
            t,
            y,
            rate,
            stop_gradient_op(self._first_length(rate) if first is None else first),
            _number(RUNNING),
            _number(False),
            zero,
            zero,
            zero,
            None if times is None else wrap(np.zeros((len(times), len(y)), y.dtype)),
            History(*rows) if room else None,
            [no_occurrences(event, t, y, event_room) for event in self._events],
            probe,
            switches,
        )

    def _attempt(self, state: State, h: Tensor) -> tuple[Step, Tensor, tuple[Tensor, Tensor] | None]:
        """Also gives the size of the error, and the probe at the end."""
        y, rate, steps = fresh(state.y), fresh(state.rate), list[Step]()

        def attempt() -> list[Tensor]:
            steps.append(self._method.attempt(self._f, state.t, y, rate, h))
            return [steps[0].y, steps[0].rate, *steps[0].errors]

        def size_of(errors: Sequence[Tensor], start: Tensor, end: Tensor) -> Tensor:
            scale = self._scale(start, end)
            return stop_gradient_op(self._method.size_of([error / scale for error in errors]))

        if state.probe is None:
            end, _, *errors = attempt()
            return steps[0], size_of(errors, y, end), None
        tangents = [*map(Tangent, state.probe), *self._directions]
        (end, _, *errors), found = pushforward(attempt, [y, rate, *self._parameters], tangents, False)
        moved = [_value(tangent, y) for tangent in found]
        size, probed = size_of(errors, y, end), size_of(moved[2:], state.probe[0], moved[0]) / _PROBE_SLACK
        # A probe that blows up must not stop the integration.
        is_heeded = (probed > size) & np.isfinite(probed) & (abs(h) > 1e-9 * abs(self._end - self._start))
        return steps[0], where(is_heeded, probed, size), (moved[0], moved[1])

    def _step(self, state: State, times: Tensor | None) -> State:
        t, y, sign = state.t, state.y, self.sign
        least = stop_gradient_op(np.maximum(abs(t) * (5 * np.finfo(float).eps), 1e-322))
        length = where(
            state.was_rejected, state.length, np.clip(state.length, least, self._tolerances.max_step)
        )
        ahead = stop_gradient_op((t + sign * length) - t)
        is_last = sign * (t + ahead - self._end) >= 0
        h = where(is_last, self._end - t, ahead)
        step, error, probe = self._attempt(state, h)
        is_accepted, coefficients, end = error < 1, step.coefficients, step.y
        factor = _SAFETY * error ** (-1 / (self._method.order + 1))
        most = where(state.was_rejected, 1.0, _MOST_FACTOR)
        length = stop_gradient_op(abs(h)) * where(
            is_accepted, np.minimum(most, factor), np.fmax(_LEAST_FACTOR, factor)
        )
        switches = state.switches
        if switches is not None:
            after = self._switches(t + h, end)[1]

            def sample(share: Tensor) -> tuple[Tensor, Tensor]:
                rate, found, _ = self._switches(
                    t + share * h, interpolated(y, step.coefficients, h, share * h)
                )
                return rate, found.states

            unknown = jump_slopes(sample, switches, after, is_accepted) + kink_slopes(switches, after)
            end, coefficients = (with_slopes_of(x, x + unknown) for x in (end, coefficients))
            switches = where(is_accepted, after.states, switches)

        def state_at(offset: Tensor) -> Tensor:
            return interpolated(y, coefficients, h, offset)

        now, status = where(is_last, self._end, t + h), where(is_last, FINISHED, RUNNING)
        occurrences, ends, stop = after_step(
            self._events, state.occurrences, state_at, t, h, end, is_accepted
        )
        if any(event.terminal for event in self._events):
            now, end = where(ends, t + stop, now), where(ends, state_at(stop), end)
            status = where(ends, INTERRUPTED, status)
        reached, samples = state.reached, state.samples
        if times is not None and len(times):

            def is_passed(carry: tuple[Tensor, Tensor]) -> Tensor:
                wanted = times[np.minimum(carry[0], len(times) - 1)]
                return is_accepted & (carry[0] < len(times)) & (sign * (wanted - now) <= 0)

            def sampled(carry: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
                carry[1][carry[0]] = state_at(times[carry[0]] - t)
                return carry[0] + 1, carry[1]

            reached, samples = while_loop(is_passed, sampled, (reached, samples))
        for rows, row in zip(state.history or (), (t, y, h, coefficients), strict=False):
            rows[np.minimum(state.steps, len(rows) - 1)] = row
        olds, news = [t, y, state.rate, *(state.probe or ())], [now, end, step.rate, *(probe or ())]
        kept = [where(is_accepted, new, old) for new, old in zip(news, olds, strict=True)]
        return state._replace(
            t=kept[0],
            y=kept[1],
            rate=kept[2],
            length=length,
            status=where(is_accepted, status, where(length >= least, RUNNING, FAILED)),
            was_rejected=~is_accepted,
            attempts=state.attempts + 1,
            steps=state.steps + is_accepted,
            reached=reached,
            samples=samples,
            occurrences=occurrences,
            probe=probe and (kept[3], kept[4]),
            switches=switches,
        )

    def run(self, times: Tensor | None, room: int, event_room: int) -> State:
        """With `room` for so many steps in the history, and `event_room` for the occurrences of an event."""
        with np.errstate(all="ignore"):  # in steps that are rejected
            start = self._initial(times, room, event_room)
            return while_loop(
                lambda state: state.status == RUNNING, lambda state: self._step(state, times), start
            )
