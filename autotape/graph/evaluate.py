"""Running a Graph again: as ops on tensors, so that tapes and other links see it, or on plain arrays."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autotape.core.dispatch import active, interpreting, run
from autotape.core.interpreter import Interpreter
from autotape.core.op import Attributes, Inputs, Op
from autotape.core.tensor import Array, Tensor, wrap
from autotape.core.tree import tree_map
from autotape.graph.ir import Graph, Value, composite_graph, with_graphs
from autotape.ops.custom import CustomRule, custom_rule


def replay(graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
    tensors = dict(zip(graph.inputs, inputs, strict=True))

    def tensor_of(value: Value) -> Tensor:
        return tensors[value] if value.constant is None else wrap(value.constant)

    def translate(tensor: Tensor) -> Tensor:
        if type(tensor._data) is Value and tensor._data in tensors:
            return tensors[tensor._data]
        if tensor._id in graph.captured:
            return tensors[graph.captured[tensor._id]]
        return graph.enclosing(tensor) if graph.enclosing else tensor

    for node in graph.nodes:
        attributes = node.attributes
        if inner := composite_graph(node.op, attributes):
            tensors.update(zip(node.outputs, replay(inner, list(map(tensor_of, node.inputs))), strict=True))
            continue
        if rule := custom_rule(node.op, attributes):
            attributes = {**attributes, "backward": _translating(rule, translate)}
        elif node.op.holds_graphs:
            attributes = with_graphs(lambda inner: _within(inner, translate), node.op, attributes)
        result = run(node.op, tuple(map(tensor_of, node.inputs)), attributes)
        tensors.update(zip(node.outputs, result if node.returns_tuple else (result,), strict=True))
    return list(map(tensor_of, graph.outputs))


def _within(graph: Graph, translate: Callable[[Tensor], Tensor]) -> Graph:
    earlier = graph.enclosing
    return replace(graph, enclosing=(lambda tensor: translate(earlier(tensor))) if earlier else translate)


class _Translator(Interpreter):
    def __init__(self, below: Interpreter, translate: Callable[[Tensor], Tensor]) -> None:
        super().__init__(below)
        self.translate = translate

    def apply(self, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
        return self.below.apply(op, tuple(map(self.translate, inputs)), attributes)


def _translating(backward: CustomRule, translate: Callable[[Tensor], Tensor]) -> CustomRule:
    """A custom gradient closes over the tensors of the trace. Give it those of this run in their place."""

    def translated(function: Callable[..., Any], *args: object) -> Any:
        with interpreting(_Translator(active(), translate)):
            return tree_map(translate, list(function(*args)))

    rerun = backward.rerun and functools.partial(translated, backward.rerun)
    return replace(backward, function=functools.partial(translated, backward), rerun=rerun)


def evaluate(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    arrays = dict(zip(graph.inputs, inputs, strict=True))

    def array_of(value: Value) -> Array:
        return arrays[value] if value.constant is None else value.constant

    for node in graph.nodes:
        result = node.op.compute(*map(array_of, node.inputs), **node.attributes)
        arrays.update(
            zip(node.outputs, map(np.asarray, result if node.returns_tuple else (result,)), strict=True)
        )
    return list(map(array_of, graph.outputs))
