"""Lets a program give just the rows that it writes into a large Variable, and not a copy of the whole."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from autotape.core.primitives import STOP_GRADIENT
from autotape.graph.ir import Graph, Node, Value
from autotape.ops.custom import custom_op
from autotape.ops.numpy.elementwise import copy_op
from autotape.ops.numpy.indexing import scatter
from autotape.ops.numpy.windows import CHECKED_INDEX
from autotape.ops.rows import are_few


def with_row_writes(graph: Graph, states: Sequence[Value]) -> tuple[Graph, list[int]]:
    """The first outputs are the next values of `states`. Also gives the positions of those that become rows.

    The places of those rows become the last outputs.
    """
    producers = {value: node for node in graph.nodes for value in node.outputs[:1]}

    def source(value: Value) -> Value:
        while (node := producers.get(value)) and node.op.is_(copy_op, STOP_GRADIENT, custom_op):
            value = node.inputs[0]
        return value

    outputs, checks, positions = list(graph.outputs), dict[Node, Node](), list[int]()
    for position, state in enumerate(states):
        node = producers.get(source(outputs[position]))
        if not (node and node.op.is_(scatter) and len(node.inputs) == 3 and state.dtype.char in "fd"):
            continue
        table, rows, indices = node.inputs
        if source(table) is state and are_few(indices.size, state.shape) and node not in checks:
            places = Value(indices.shape, np.dtype(np.int64), state.trace)
            options = {"size": state.shape[0], "dtype": places.dtype}
            checks[node] = Node(replace(CHECKED_INDEX, line=node.op.line), (indices,), options, (places,))
            outputs[position] = rows
            outputs.append(places)
            positions.append(position)
    if not positions:
        return graph, []
    nodes = []
    for node in graph.nodes:
        is_checked = node in checks
        nodes += [checks[node], replace(node, op=replace(node.op, may_raise=False))] if is_checked else [node]
    return replace(graph, nodes=nodes, outputs=outputs), positions
