"""Puts the ops of composites and of reverse passes in the place of the ops that hold them."""

from dataclasses import replace

import numpy as np

from autotape.core.op import ControlFlow
from autotape.graph.ir import Graph, Node, Value, composite_graph, with_graphs
from autotape.graph.stack import uses_stack
from autotape.ops.numpy.elementwise import copy_op


def inlined(graph: Graph, composites: bool = True) -> Graph:
    copier = _Copier(composites)
    outputs = copier.copy(graph, {}, renames=False)
    return Graph(graph.inputs, copier.nodes, outputs)


class _Copier:
    def __init__(self, composites: bool) -> None:
        self._composites = composites
        self.nodes: list[Node] = []
        self._originals: dict[Value, Value] = {}  # of copies
        self._plain: dict[
            int, list[int]
        ] = {}  # the positions of loops and branches, by the ID of a body's nodes

    def copy(self, graph: Graph, values: dict[Value, Value], renames: bool) -> list[Value]:
        """Gives the outputs. An inner graph may serve many calls, so each copy gets values of its own."""
        for node in graph.nodes:
            inputs, outputs = tuple([values.get(x, x) for x in node.inputs]), node.outputs
            is_reverse = node.op.control_flow is ControlFlow.REVERSE
            inner = composite_graph(node.op, node.attributes) if self._composites else None
            if inner := node.attributes["graph"] if is_reverse else inner:
                given = dict(zip(inner.inputs, inputs, strict=True))
                values.update(zip(outputs, self.copy(inner, given, renames=True), strict=True))
                continue
            if renames:
                outputs = tuple([Value(x.shape, x.dtype, x.trace) for x in outputs])
            attributes = with_graphs(lambda x: inlined(x, self._composites), node.op, node.attributes)
            made = self._added(Node(node.op, inputs, attributes, outputs, node.returns_tuple), node)
            values.update(zip(node.outputs, made, strict=True))
        return [values.get(value, value) for value in graph.outputs]

    def _added(self, node: Node, source: Node) -> tuple[Value, ...]:
        """A loop that pushes residuals takes the place of the one that it repeats."""
        if node.op.is_(copy_op):
            self._originals[node.outputs[0]] = self._originals.get(node.inputs[0], node.inputs[0])
        body = (
            source.attributes.get("body", source.attributes.get("if_true")) if node.op.holds_graphs else None
        )
        if body and body.augments is None and not uses_stack(node):
            self._plain.setdefault(id(body.nodes), []).append(len(self.nodes))
        candidates = self._plain.get(id(body.augments), []) if body else []
        for position in candidates:
            assert body
            plain = self.nodes[position]
            links, starts = len(node.outputs) - len(plain.outputs), len(node.inputs) - len(plain.inputs)
            first = node.attributes.get("shared", len(node.inputs) - len(body.outputs)) if starts else 0
            if all(map(self._same, plain.inputs, (*node.inputs[:first], *node.inputs[first + starts :]))):
                inputs = (*plain.inputs[:first], *node.inputs[first : first + starts], *plain.inputs[first:])
                self.nodes[position] = replace(
                    node, inputs=inputs, outputs=(*node.outputs[:links], *plain.outputs)
                )
                candidates.remove(position)
                return self.nodes[position].outputs
        self.nodes.append(node)
        return node.outputs

    def _same(self, a: Value, b: Value) -> bool:
        a, b = self._originals.get(a, a), self._originals.get(b, b)
        if a.constant is None or b.constant is None:
            return a is b
        return a.constant is b.constant or (
            type(a.constant) is type(b.constant) is np.ndarray
            and a.constant.tobytes() == b.constant.tobytes()
        )
