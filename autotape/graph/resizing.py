"""Graphs whose shapes and attributes hold Sizes: which may, and the same graph for one call's sizes."""

import enum
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from autotape.core.placement import is_placed
from autotape.graph.ir import Graph, Node, Subgraph, Value
from autotape.graph.stack import Frame
from autotape.ops.custom import CustomRule
from autotape.ops.numpy.checks import Again
from autotape.ops.numpy.sparse.pattern import Pattern
from autotape.sizes.symbolic import Size, Values, has_sizes

# Attributes of these kinds hide no Size that compiled code would need.
_PLAIN = (type(None), int, float, complex, str, type, enum.Enum, np.generic, np.dtype, np.ndarray, np.ufunc)
_KNOWN = (*_PLAIN, Size, Graph, CustomRule, Frame, Pattern, Again)


def all_nodes(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        yield node
        for inner in node.inner():
            yield from all_nodes(inner.graph())


def is_resizable(graph: Graph) -> bool:
    """Whether `resized` finds all its Sizes."""
    return all(
        _is_transparent(tuple(node.attributes.values())) and not any(map(is_placed, node.outputs))
        for node in all_nodes(graph)
    )


def _is_transparent(item: object) -> bool:
    if isinstance(item, tuple | list):
        return all(map(_is_transparent, item))
    if type(item) is slice:
        return _is_transparent((item.start, item.stop, item.step))
    if isinstance(item, Subgraph) and not isinstance(item, Graph):
        return item.is_inline or not has_sizes([value.shape for value in item.graph().inputs])
    return isinstance(item, _KNOWN)


def resized(graph: Graph, values: Values) -> Graph:
    """Backward functions in it still hold the old tensors, and so it is of no use to a tape if it has any."""
    made: dict[int, Any] = {}

    def value_for(value: Value) -> Value:
        if value.constant is None and id(value) not in made:
            made[id(value)] = Value(values(value.shape), value.dtype, value.trace)
        return made.get(id(value), value)

    def nodes_for(nodes: list[Node]) -> list[Node]:
        if id(nodes) not in made:
            made[id(nodes)] = list(map(node_for, nodes))
        return made[id(nodes)]

    def node_for(node: Node) -> Node:
        inputs, outputs = (tuple(map(value_for, some)) for some in (node.inputs, node.outputs))
        attributes = {key: attribute_for(item) for key, item in node.attributes.items()}
        return replace(node, inputs=inputs, attributes=attributes, outputs=outputs)

    def attribute_for(item: Any) -> Any:
        if isinstance(item, Graph):
            inputs, outputs = (list(map(value_for, some)) for some in (item.inputs, item.outputs))
            return Graph(
                inputs, nodes_for(item.nodes), outputs, augments=item.augments and nodes_for(item.augments)
            )
        if isinstance(item, Subgraph) and item.is_inline:
            return item.with_graph(attribute_for(item.graph()))
        return values(item)

    return attribute_for(graph)
