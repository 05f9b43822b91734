"""Large examples, grown from small cases for as long as the subject can afford them."""

import math
import time
import tracemalloc
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from autotape.core.op import Case, Family
from autotape.testing.cases import Cases, Example
from autotape.testing.point import arrays_of
from autotape.testing.trial import Trial

# Up to here, kernels and the compiler change their ways with the number of elements.
LAST_THRESHOLD = 2**18
# For one call with its gradient. A check makes about ten, and eighty to confirm a wrong derivative.
_MOST_SECONDS, _MOST_BYTES = 0.25, 2**28
_FIRST_SIDE = 5
# Lengths with a remainder for any tile, just past the usual sizes of a vector's block and of a cache's.
_TAILS = 67, 4099
_LINEAR = Family.ELEMENTWISE, Family.REDUCTION, Family.ALONG_AXIS
# Other attributes of a declared case may describe its shapes.
_SHAPELESS = {"axis", "axes", "keepdims", "dtype"}


class _Cost(NamedTuple):
    seconds: float
    memory: float

    def allows_more(self, before: "_Cost") -> bool:
        """Whether the next step is affordable, if it multiplies the cost as the last one did."""
        return all(
            now * max(2.0, now / max(then, limit / 1000)) <= limit
            for now, then, limit in zip(self, before, (_MOST_SECONDS, _MOST_BYTES), strict=True)
        )


def examples(cases: Cases, order: int) -> Iterator[tuple[Example, bool]]:
    """Smallest first, each with whether it is as large as any will get."""
    if not cases.subject.is_builtin_op:  # whose tiles have tests of their own
        for limit in _TAILS:
            for case, side in _every_side(cases):
                yield _grown(cases, case, side, order, limit), False
    for example in grown_examples(cases, order):
        yield example, True


def _every_side(cases: Cases) -> Iterator[tuple[Case, int]]:
    """Of the best case, and of one with each other value of an attribute."""
    best = sorted(filter(_is_free, cases.listed), key=_preference)
    varied = {str(case.attributes): case for case in sorted(cases.varied, key=_preference, reverse=True)}
    for case in (*best[:1], *[case for case in varied.values() if len(case.attributes) == 1]):
        yield from [(case, side) for side in _sides(case) if cases.runs(_stretched(case, side, _FIRST_SIDE))]


def grown_examples(cases: Cases, order: int) -> Iterator[Example]:
    """One for each choice of `axis` in a matrix, or just one. None if the shapes are fixed."""
    done: set[object] = set()
    for case in sorted(filter(_is_free, cases.listed), key=_preference):
        axis = case.attributes.get("axis")
        if axis in done or axis == () or (done and _preference(case)[0]):
            continue
        for side in _sides(case):
            if cases.runs(_stretched(case, side, _FIRST_SIDE)):
                done.add(axis)
                yield _grown(cases, case, side, order)
                break


def _shapes(case: Case) -> list[tuple[int, ...]]:
    return [item for item in case.inputs if type(item) is tuple]


def _is_free(case: Case) -> bool:
    return case.attributes.keys() <= _SHAPELESS and bool(_sides(case)) and all(map(math.prod, _shapes(case)))


def _preference(case: Case) -> tuple[int, bool, bool]:
    """A matrix, beside inputs that are broadcast, and no square, whose cost is seldom linear."""
    shapes = _shapes(case)
    squares = any(len(set(shape)) < len(shape) for shape in shapes)
    return abs(len(shapes[0]) - 2), squares or 1 in shapes[0], len(set(shapes)) == 1


def _sides(case: Case) -> list[int]:
    """The lengths that might be stretched: first that of `axis`, and then from the last axis on."""
    shapes = _shapes(case)
    axes = np.ravel(case.attributes.get("axis", ()))
    along = [n for shape in shapes[:1] for i, n in enumerate(shape) if i in axes]
    return [side for side in dict.fromkeys([*along, *[n for s in shapes for n in s[::-1]]]) if side > 1]


def _stretched(case: Case, side: int, length: int) -> Case:
    """Equal sides stay equal, since they may have to."""
    inputs = [tuple(length if n == side else n for n in x) if type(x) is tuple else x for x in case.inputs]
    return Case(*inputs, **case.attributes)


def _grown(cases: Cases, case: Case, side: int, order: int, most: float = math.inf) -> Example:
    """Stretched to the `most`, or until an array is past the last threshold, or the subject objects."""
    subject, length, before = cases.subject, _FIRST_SIDE, _Cost(math.inf, math.inf)
    is_linear = subject.is_builtin_op and subject.op and subject.op.family in _LINEAR
    example = cases.filled(_stretched(case, side, length))
    while True:
        longer = cases.filled(_stretched(case, side, length))
        try:
            size, cost = _measured(cases, longer, order)
            if not cost.allows_more(before):  # it may have had to compile, or to wait for the CPU
                cost = min(cost, _measured(cases, longer, order)[1])
        except Exception as error:
            return longer if subject.is_builtin_op and not isinstance(error, MemoryError) else example
        if length >= most or size > LAST_THRESHOLD or not cost.allows_more(before):
            return longer
        # Short steps at first, in case the cost is exponential. An odd length ends in a partial vector.
        step = 7 * length if is_linear else length + 1 if length > 32 else length // 8 + 1
        needed = (LAST_THRESHOLD * length // size + 1) | 1
        if is_linear and needed <= length + step:
            return cases.filled(_stretched(case, side, needed))
        example, before, length = longer, cost, int(min(length + step, needed, most))


def _measured(cases: Cases, example: Example, order: int) -> tuple[int, _Cost]:
    """The size of the largest input or result, and the cost of a call with its gradient."""
    was_tracing = tracemalloc.is_tracing()
    if not cases.subject.is_builtin_op:
        tracemalloc.start()
        tracemalloc.reset_peak()
    try:
        held, start = tracemalloc.get_traced_memory()[0], time.perf_counter()
        results = arrays_of(cases.call(example))
        point = Trial(cases.subject, example, order, False).point
        upstreams = [np.ones_like(y) for y in results if y.dtype.kind in "fc"]
        try:
            if order and upstreams and point.arrays and cases.subject.differentiable:
                point.gradients(upstreams)
        except MemoryError:
            raise
        except Exception:  # the rule fails where the body runs, which the check of this example reports
            return LAST_THRESHOLD + 1, _Cost(0, 0)
        cost = _Cost(time.perf_counter() - start, tracemalloc.get_traced_memory()[1] - held)
    finally:
        if not was_tracing:
            tracemalloc.stop()
    return max(x.size for x in (*results, *arrays_of(example.inputs))), cost
