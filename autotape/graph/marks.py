"""Marks, one boolean for each input or output, and how they spread through a graph."""

from collections.abc import Callable, Sequence
from typing import Any

from autotape.core.op import ZERO_SLOPE
from autotape.core.placement import is_placed
from autotape.graph.ir import Graph, Value

Marks = Sequence[bool]


def chosen(items: Sequence[Any], marks: Sequence[bool]) -> list[Any]:
    return [item for item, marked in zip(items, marks, strict=True) if marked]


def spread(items: Sequence[Any], marks: Sequence[bool]) -> list[Any]:
    """The inverse of `chosen`: the items at the marked places, and None between."""
    given = iter(items)
    return [next(given) if marked else None for marked in marks]


def through_carries(
    step: Callable[[list[bool]], list[bool]], inputs: Sequence[bool], shared: int, carries: int
) -> tuple[list[bool], list[bool]]:
    """The marks of a loop body's inputs and outputs, once `step` has spread them through its carries."""
    marks = list(inputs)
    while True:
        before, found = marks[shared : shared + carries], step(marks)
        after = [a or b for a, b in zip(before, found, strict=False)]
        if after == before:
            return marks, after + found[carries:]
        marks[shared : shared + carries] = after


def varying(graph: Graph, inputs: Sequence[bool]) -> list[bool]:
    """Which outputs a gradient could reach the marked inputs from."""
    reached = {value for value, marked in zip(graph.inputs, inputs, strict=True) if marked}
    for node in graph.nodes:
        if node.op.gradient is not ZERO_SLOPE and not reached.isdisjoint(node.inputs):
            reached.update(value for value in node.outputs if value.dtype.kind in "fc")
    return [value in reached and value.dtype.kind in "fc" for value in graph.outputs]


def varying_in_loop(body: Graph, inputs: Sequence[bool], shared: int, carries: int) -> list[bool]:
    """The marks of a loop body's inputs, once they have spread through its carries."""
    return through_carries(lambda marks: varying(body, marks), inputs, shared, carries)[0]


def placed_outputs(graph: Graph, inputs: Marks) -> list[bool]:
    marked = {value for value, mark in zip(graph.inputs, inputs, strict=True) if mark}

    def is_marked(value: Value) -> bool:
        return value in marked if value.constant is None else is_placed(value)

    for node in graph.nodes:
        if any(marks := list(map(is_marked, node.inputs))):
            found = node.op.placement_rule(marks, **node.attributes) if node.op.placement_rule else None
            marked.update(value for i, value in enumerate(node.outputs) if found is None or found[i])
    return list(map(is_marked, graph.outputs))
