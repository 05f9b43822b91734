"""Vector loads and stores for any step between the lanes."""

from typing import NamedTuple

from autotape.compiler.lowering.storing import SHORT
from autotape.kernels.codegen.builder import Lanes, Pointer
from autotape.kernels.codegen.host import cpu
from autotape.sizes.symbolic import is_within


class Tail(NamedTuple):
    """The lanes in use, if not all are."""

    mask: Lanes | None = None
    lanes: int = 0  # how many, if they are a whole short axis


def load(place: Pointer, step: int, width: int, tail: Tail, guard: Lanes | None) -> Lanes:
    mask = tail.mask if guard is None else both(tail.mask, guard.spread(width))
    if step == 1 and tail.lanes and guard is None:
        # Unlike a masked load, this can take its value straight from a recent store.
        some = place.load(tail.lanes)
        return some.shuffle([min(lane, tail.lanes - 1) for lane in range(width)])
    if step == 1:
        return place.load(width, mask)
    if step == -1:
        backwards = range(width)[::-1]
        return (
            (place + (1 - width))
            .load(width, None if mask is None else mask.shuffle(backwards))
            .shuffle(backwards)
        )
    if is_within(step, SHORT) and step > 1 and cpu().masks_are_free:
        return place.load(step * width, _every(place, step, width, mask)).shuffle(
            range(0, step * width, step)
        )
    if mask is None and not cpu().masks_are_free:  # faster than the gather instruction of AVX2
        vector = place.code.constant(0, place.dtype, width)
        for lane in range(width):
            vector = vector.with_lane(lane, place[lane * step])
        return vector
    return place.gather(place.code.ramp(width, step), mask)


def store(place: Pointer, step: int, value: Lanes, tail: Tail) -> None:
    width = value.width
    if step == 1 and tail.lanes:
        place.store(value.shuffle(range(tail.lanes)))
    elif step == 1:
        place.store(value, tail.mask)
    elif is_within(step, SHORT) and step > 1 and cpu().masks_are_free:
        place.store(
            value.shuffle([i // step for i in range(step * width)]), _every(place, step, width, tail.mask)
        )
    else:
        place.scatter(place.code.ramp(width, step), value, tail.mask)


def both(first: Lanes | None, second: Lanes | None) -> Lanes | None:
    return second if first is None else first if second is None else first & second


def _every(place: Pointer, step: int, width: int, mask: Lanes | None) -> Lanes:
    """The mask of a vector `step` times as long, with only every `step`-th lane in use."""
    mask = place.code.first_lanes(width, width) if mask is None else mask
    return mask.shuffle([width if i % step else i // step for i in range(step * width)], mask.full(False))
