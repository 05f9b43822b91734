"""Takes out the links between pushes and pops. Once dead code is gone, the order of the program is enough."""

from dataclasses import replace
from typing import Any

import numpy as np

from autotape.graph.ir import Graph, Node, Value, with_graphs
from autotape.graph.stack import POP, PUSH, Site

_KEPT_PUSH = replace(PUSH, may_raise=True)  # it may run out of memory, and so pruning keeps it


def without_links(graph: Graph) -> Graph:
    """A residual that is pushed and popped in one graph, as where a branch was folded, needs no stack."""
    popped = {node.attributes["site"] for node in graph.nodes if node.op.is_(POP)}
    held: dict[Site, Value] = {}
    same: dict[Value, Value] = {}
    nodes = []
    for node in graph.nodes:
        inputs = tuple([same.get(x, x) for x in node.inputs])
        site: Any = node.op.uses_stack and node.attributes["site"]
        if node.op.is_(PUSH):
            (link,) = node.outputs
            same[link] = Value(link.shape, link.dtype, None, np.zeros(link.shape, link.dtype))
            if site in popped:
                held[site] = inputs[0]
            else:
                nodes.append(Node(_KEPT_PUSH, inputs, node.attributes, (Value((), link.dtype),), True))
        elif site in held:
            same[node.outputs[0]] = held.pop(site)
        else:
            attributes = with_graphs(without_links, node.op, node.attributes)
            nodes.append(replace(node, inputs=() if site else inputs, attributes=attributes))
    return Graph(graph.inputs, nodes, [same.get(x, x) for x in graph.outputs])
