"""Finds where an integrand jumps. If that place moves, the integral has a slope that its samples do not show."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from autotape.control.cond import cond_with
from autotape.control.scan import scan_with
from autotape.core.convert import cast
from autotape.core.dispatch import active, beneath, interpreting
from autotape.core.interpreter import Interpreter
from autotape.core.op import ZERO_SLOPE, Attributes, ControlFlow, Family, Inputs, Op, Result
from autotape.core.tensor import Tensor, wrap
from autotape.core.tree import flatten
from autotape.graph.evaluate import replay
from autotape.graph.ir import Graph
from autotape.ops.numpy.elementwise import stop_gradient_op, where
from autotape.ops.numpy.shapes import stack
from autotape.transforms.control_flow import cond, scan

SLOTS = 16  # further switches share these
_HALVINGS = 24


class Switches(NamedTuple):
    """The comparisons, roundings and the like in a function, each as one number."""

    states: Tensor  # it changes when the outcome does
    causes: Tensor  # the sum of the operands


class _Watch(Interpreter):
    def __init__(self, below: Interpreter, moving: set[int] | None) -> None:
        super().__init__(below)
        self.moving, self.found = moving, list[tuple[Tensor, Tensor]]()

    def apply(self, op: Op, inputs: Inputs, attributes: Attributes) -> Result:
        result = self.below.apply(op, inputs, attributes)
        marks = [x.dtype.kind in "fc" and (self.moving is None or x._id in self.moving) for x in inputs]
        if not any(marks) or op.is_(stop_gradient_op):
            return result
        results = flatten(result)[0]
        with interpreting(beneath(self)):
            if op.holds_graphs:
                self.found += _inside(op, inputs, marks, attributes)
            elif results[0].dtype.kind in "biu" or (
                op.gradient is ZERO_SLOPE and op.family is Family.ELEMENTWISE
            ):
                weights = np.cos(np.arange(results[0].size) + len(self.found)).reshape(results[0].shape)
                causes = [(x.real + x.imag).sum() for x, marked in zip(inputs, marks, strict=True) if marked]
                self.found.append(((results[0].real * weights).sum(), cast(sum(causes), np.dtype(float))))
                return result
        if self.moving is not None:
            self.moving.update(x._id for x in results)
        return result


def _watched(f: Callable[[], Sequence[Tensor]], moving: set[int] | None) -> tuple[Sequence[Tensor], _Watch]:
    with interpreting(watch := _Watch(active(), moving)):
        return f(), watch


def _has_switches(graph: Graph) -> bool:
    return any(
        any(_has_switches(inner.graph()) for inner in node.inner())
        if node.op.holds_graphs
        else node.op.gradient is ZERO_SLOPE and any(x.dtype.kind in "fc" for x in node.inputs)
        for node in graph.nodes
    )


def _inside(op: Op, inputs: Inputs, marks: list[bool], attributes: Attributes) -> list[tuple[Tensor, Tensor]]:
    """Those of a branch or a loop, as one. A `while` is taken for an iteration that converges."""

    def totals(graph: Graph, given: Sequence[Tensor], marks: Sequence[bool], first: int = 0) -> list[Tensor]:
        moving = {x._id for x, marked in zip(given, marks, strict=True) if marked}
        results, watch = _watched(lambda: replay(graph, given), moving)
        return [*results[:first], *[sum([x[i] for x in watch.found], wrap(np.zeros(()))) for i in range(2)]]

    graphs = {name: x.graph() for name, x in attributes.items() if hasattr(x, "graph")}
    if op.control_flow is ControlFlow.WHILE or not any(map(_has_switches, graphs.values())):
        return []
    if op.control_flow is ControlFlow.COND:
        sides = [
            lambda side=side: totals(graphs[side], inputs[1:], marks[1:]) for side in ("if_true", "if_false")
        ]
        state, cause = cond_with(inputs[0], *sides)
    elif op.control_flow is ControlFlow.SCAN:
        first, count = attributes["shared"], attributes["carries"]
        every = [*marks[:first], *[True] * count, *marks[first + count :]]
        state, cause = scan_with(
            lambda *own: totals(graphs["body"], [*inputs[:first], *own], every, count),
            inputs[first : first + count],
            inputs[first + count :],
            attributes["length"],
            attributes["reverse"],
        )[1]
        state, cause = state @ np.sin(1 + np.arange(len(state))), cause.sum()
    else:
        state, cause = totals(*graphs.values(), inputs, marks)
    return [(state, cause)]


def switches_of(f: Callable[[], Tensor], moving: Sequence[Tensor] | None) -> tuple[Tensor, Switches, int]:
    """The value of `f`, its switches that depend on the `moving` tensors, or on any, and how many those are."""
    (value,), watch = _watched(lambda: [f()], None if moving is None else {x._id for x in moving})
    slots = len(watch.found) if moving is not None and watch.found else SLOTS
    parts = [
        [sum([x[i] for x in watch.found[k::slots]], wrap(np.zeros(()))) for k in range(slots)]
        for i in range(2)
    ]
    return value, Switches(stop_gradient_op(stack(parts[0])), stack(parts[1])), len(watch.found)


Sample = tuple[Tensor, Tensor]  # the integrand, and the states of its switches


def unknown_slopes(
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

        largest = np.maximum(largest, np.maximum(*changes))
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

    flags = cond(is_used & (before != after.states).any(), jumps, lambda: wrap(np.zeros(before.shape)))
    return (flags * after.causes).sum()
