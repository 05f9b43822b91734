"""Finds the ops at which a function may jump. What moves a jump has an effect that no slope shows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from autotape.control.cond import cond_with
from autotape.control.scan import scan_with
from autotape.core.dispatch import active, beneath, interpreting
from autotape.core.interpreter import Interpreter
from autotape.core.op import ZERO_SLOPE, Attributes, ControlFlow, Family, Inputs, Op, Result
from autotape.core.tensor import Array, Tensor, wrap
from autotape.core.tree import flatten
from autotape.graph.evaluate import replay
from autotape.graph.ir import Graph
from autotape.ops.nn.activations import relu
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.elementwise import stop_gradient_op
from autotape.ops.numpy.shapes import stack
from autotape.sizes.shapes import reduced_shape

SLOTS = 16  # further switches share these


class Switches(NamedTuple):
    """The comparisons, roundings, maxima and the like in a function, each as one number."""

    states: Tensor  # it changes when the outcome does
    causes: Tensor  # the sum of the operands
    may_jump: Array  # or else it only makes a kink


Found = tuple[Tensor, Tensor, bool]
# Ops that have slopes between their jumps or their kinks, with what tells the pieces apart.
_JUMPS: dict[Op, Callable[..., Tensor]] = {
    ew.sign.op: lambda x: ew.sign(x) if x.dtype.kind == "f" else x == 0,
    ew.copysign.op: lambda x, y: y < 0,
    ew.remainder.op: lambda x, y: ew.floor(x / y),
    ew.arctan2.op: lambda y, x: (y < 0) & (x < 0),
}
_KINKS: dict[Op, Callable[..., Tensor]] = {
    **dict.fromkeys([ew.maximum.op, ew.minimum.op], lambda x, y: x.real > y.real),
    **dict.fromkeys([ew.absolute.op, relu.op], lambda x: x > 0 if x.dtype.kind == "f" else x == 0),
}


def _outcome(op: Op, inputs: Inputs, attributes: Attributes, result: Tensor) -> Tensor | None:
    if piece := _JUMPS.get(op.op) or _KINKS.get(op.op):
        return piece(*inputs)
    if op.chooses and op.family is Family.REDUCTION:
        return inputs[0] == result.reshape(reduced_shape(inputs[0].shape, attributes["axis"], True))
    is_flat = op.gradient is ZERO_SLOPE and op.family is Family.ELEMENTWISE
    return result if is_flat or result.dtype.kind in "biu" else None


class _Watch(Interpreter):
    def __init__(self, below: Interpreter, moving: set[int] | None) -> None:
        super().__init__(below)
        self.moving, self.found = moving, list[Found]()

    def apply(self, op: Op, inputs: Inputs, attributes: Attributes) -> Result:
        result = self.below.apply(op, inputs, attributes)
        marks = [x.dtype.kind in "fc" and (self.moving is None or x._id in self.moving) for x in inputs]
        if not any(marks) or op.is_(stop_gradient_op):
            return result
        results = flatten(result)[0]
        with interpreting(beneath(self)):
            if op.holds_graphs:
                self.found += _inside(op, inputs, marks, attributes)
            elif (outcome := _outcome(op, inputs, attributes, results[0])) is not None:
                weights = np.cos(np.arange(outcome.size) + len(self.found)).reshape(outcome.shape)
                causes = [(x.real + x.imag).sum() for x, marked in zip(inputs, marks, strict=True) if marked]
                may_jump = not (op.op in _KINKS or op.chooses)
                self.found.append(((outcome.real * weights).sum(), _total(causes), may_jump))
                if outcome is results[0]:
                    return result
        if self.moving is not None:
            self.moving.update(x._id for x in results)
        return result


def _total(numbers: Sequence[Tensor]) -> Tensor:
    return sum(numbers, wrap(np.zeros(())))


def _watched(f: Callable[[], Sequence[Tensor]], moving: set[int] | None) -> tuple[Sequence[Tensor], _Watch]:
    with interpreting(watch := _Watch(active(), moving)):
        return f(), watch


def _has_switches(graph: Graph) -> bool:
    return any(
        any(_has_switches(inner.graph()) for inner in node.inner())
        if node.op.holds_graphs
        else (node.op.gradient is ZERO_SLOPE or node.op.chooses or node.op.op in _JUMPS | _KINKS)
        and any(x.dtype.kind in "fc" for x in node.inputs)
        for node in graph.nodes
    )


def _inside(op: Op, inputs: Inputs, marks: list[bool], attributes: Attributes) -> list[Found]:
    """Those of a branch or a loop, as one. A `while` is taken for an iteration that converges."""

    def totals(graph: Graph, given: Sequence[Tensor], marks: Sequence[bool], first: int = 0) -> list[Tensor]:
        moving = {x._id for x, marked in zip(given, marks, strict=True) if marked}
        results, watch = _watched(lambda: replay(graph, given), moving)
        return [*results[:first], _total([x[0] for x in watch.found]), _total([x[1] for x in watch.found])]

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
        state, cause = totals(next(iter(graphs.values())), inputs, marks)
    return [(state, cause, True)]


def switches_of(f: Callable[[], Tensor], moving: Sequence[Tensor] | None) -> tuple[Tensor, Switches, int]:
    """The value of `f`, its switches that depend on the `moving` tensors (or on any), and their count."""
    (value,), watch = _watched(lambda: [f()], None if moving is None else {x._id for x in moving})
    slots = len(watch.found) if moving is not None and watch.found else SLOTS
    groups = [watch.found[k::slots] for k in range(slots)]
    states, causes = (
        stack([_total([x[0] for x in each]) for each in groups]),
        [_total([x[1] for x in each]) for each in groups],
    )
    may_jump = np.array([any(x[2] for x in each) for each in groups])
    return value, Switches(stop_gradient_op(states), stack(causes), may_jump), len(watch.found)
