"""Finds the times within a step at which the functions of events pass through zero, and records them."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from autotape.core.tensor import Tensor, wrap
from autotape.ops.numpy.elementwise import stop_gradient_op, where
from autotape.optimize.implicit import as_root
from autotape.transforms.control_flow import cond, scan

_HALVINGS = 54


class Event(NamedTuple):
    function: Callable[[Tensor, Tensor], Tensor]
    terminal: int  # the occurrence that ends the integration, or 0
    direction: int


class Occurrences(NamedTuple):
    """Of one event."""

    level: Tensor  # of its function, at the present time
    total: Tensor  # which goes on when the rows are full
    rows: Tensor  # the time and the state


def no_occurrences(event: Event, t: Tensor, y: Tensor, room: int) -> Occurrences:
    rows = wrap(np.zeros((event.terminal or room, 1 + len(y)), y.dtype))
    return Occurrences(stop_gradient_op(event.function(t, y)), wrap(np.array(0)), rows)


def _crossing(level: Callable[[Tensor], Tensor], before: Tensor, h: Tensor) -> Tensor:
    """The offset from the start of the step."""
    span = stop_gradient_op(h)

    def halved(low: Tensor, width: Tensor) -> tuple[Tensor, None]:
        middle = low + width * span
        return where(np.sign(stop_gradient_op(level(middle))) * np.sign(before) > 0, middle, low), None

    offset = scan(halved, wrap(np.zeros(())), 0.5 ** np.arange(1, _HALVINGS + 1))[0]
    return as_root(level, offset, True, offset, 1e-6 * abs(span))


def after_step(
    events: Sequence[Event],
    earlier: Sequence[Occurrences],
    state_at: Callable[[Tensor], Tensor],
    t: Tensor,
    h: Tensor,
    y: Tensor,
    is_accepted: Tensor,
) -> tuple[list[Occurrences], Tensor, Tensor]:
    """Also gives whether an event ends the integration, and the offset up to which the step counts.

    `y` is the state at its end.
    """
    levels, offsets, crosses = [], [], []
    stop, ends = h, wrap(np.array(False))
    for event, (before, count, _) in zip(events, earlier, strict=True):
        levels.append(after := stop_gradient_op(event.function(t + h, y)))
        rises, falls = (before <= 0) & (after >= 0), (before >= 0) & (after <= 0)
        crosses.append(
            is_accepted & (rises if event.direction > 0 else falls if event.direction else rises | falls)
        )

        def level(offset: Tensor, event: Event = event) -> Tensor:
            return event.function(t + offset, state_at(offset))

        offsets.append(cond(crosses[-1], functools.partial(_crossing, level, before, h), lambda: h))
        if event.terminal:
            is_last = crosses[-1] & (count + 1 >= event.terminal) & (abs(offsets[-1]) <= abs(stop))
            stop, ends = where(is_last, offsets[-1], stop), ends | is_last
    found = []
    for (before, count, rows), after, offset, has_crossed in zip(
        earlier, levels, offsets, crosses, strict=True
    ):

        def recorded(rows: Tensor, count: Tensor = count, offset: Tensor = offset) -> Tensor:
            rows[np.minimum(count, len(rows) - 1)] = np.concatenate([(t + offset)[None], state_at(offset)])
            return rows

        counts = has_crossed & (abs(offset) <= abs(stop))
        rows = cond(counts, recorded, lambda rows: rows, rows)
        found.append(Occurrences(where(is_accepted, after, before), count + counts, rows))
    return found, ends, stop
