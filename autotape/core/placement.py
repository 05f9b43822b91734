"""Graphs on replicas: which of their results are parallel, and the graph that one replica runs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from autotape.core.collectives import PACK, REPLICATE
from autotape.core.graph import Graph, Node, Value, meets, through_carries
from autotape.core.guesses import REFUSE_NAN
from autotape.core.prune import prune
from autotape.core.sizes import is_parallel, local
from autotape.core.tensor import HOOKS
from autotape.errors import ReplicaError, user_line

Marks = Sequence[bool]  # true for what is parallel


def parallel_outputs(graph: Graph, inputs: Marks) -> list[bool]:
    marked = {value for value, mark in zip(graph.inputs, inputs, strict=True) if mark}

    def is_marked(value: Value) -> bool:
        return value in marked if value.constant is None else is_parallel(value)

    for node in graph.nodes:
        if any(marks := list(map(is_marked, node.inputs))):
            found = node.op.placement(marks, **node.attributes) if node.op.placement else None
            marked.update(value for i, value in enumerate(node.outputs) if found is None or found[i])
    return list(map(is_marked, graph.outputs))


def of_scan(marks: Marks, *, body: Graph, shared: int, carries: int, **_: Any) -> list[bool]:
    return through_carries(lambda marks: parallel_outputs(body, marks), marks, shared, carries)[1]


def of_cond(marks: Marks, *, if_true: Graph, if_false: Graph) -> list[bool]:
    if marks[0]:
        return _diverging(len(if_true.outputs), if_true, if_false)
    return list(map(any, zip(*[parallel_outputs(g, marks[1:]) for g in (if_true, if_false)], strict=True)))


def of_while(marks: Marks, *, test: Graph, body: Graph) -> list[bool]:
    shared = len(marks) - len(body.outputs)
    carries = of_scan(marks, body=body, shared=shared, carries=len(body.outputs))
    if parallel_outputs(test, [*marks[:shared], *carries])[0]:
        return _diverging(len(carries) + 1, test, body)
    return [*carries, False]


def _diverging(count: int, *graphs: Graph) -> list[bool]:
    if any(meets(node.op, node.attributes) for graph in graphs for node in graph.nodes):
        raise ReplicaError(
            f"the condition of the cond or while_loop at {user_line()} differs between replicas, so they "
            "cannot meet inside it, as sums, means and gradients of shared tensors need. Combine the "
            "condition first, as in device.sum(pred) > 0, or move those out."
        )
    return [True] * count


def fails_together(graph: Graph) -> bool:
    """Whether a wrong guess cannot stop one replica while the others wait for it."""
    return not (any(meets(node.op, node.attributes) for node in graph.nodes) and _checks_apart(graph))


def _checks_apart(graph: Graph) -> bool:
    inner = [item for node in graph.nodes for item in node.inner() if isinstance(item, Graph)]
    own = [node.inputs[0] for node in graph.nodes if node.op.compute is REFUSE_NAN.compute]
    return any(map(is_parallel, own)) or any(map(_checks_apart, inner))


def specialised(graph: Graph, replica: int) -> Graph:
    """The graph on one replica's components. Each replica computes what they share for itself."""
    values: dict[Value, Value] = {}

    def own(value: Value) -> Value:
        if value not in values:
            constant = local(value.constant, replica)
            values[value] = Value(local(value.shape, replica), value.dtype, value.trace, constant)
        return values[value]

    nodes = []
    graph = prune(graph, checks=True)
    any_meets = any(meets(node.op, node.attributes) for node in graph.nodes)
    for node in graph.nodes:
        if node.op.compute in (PACK.compute, REPLICATE.compute):
            values[node.outputs[0]] = own(node.inputs[1 + replica * (node.op.compute is PACK.compute)])
            continue
        # The compiler may find that this replica needs no result of a meeting, while the others wait.
        # And all must find a wrong guess between the same two meetings.
        is_fixed = meets(node.op, node.attributes) or (any_meets and node.op.compute is REFUSE_NAN.compute)
        op = replace(node.op, must_run=True) if is_fixed else node.op
        inputs, outputs = (tuple(map(own, some)) for some in (node.inputs, node.outputs))
        nodes.append(Node(op, inputs, local(node.attributes, replica), outputs, node.returns_tuple))
    return Graph(list(map(own, graph.inputs)), nodes, list(map(own, graph.outputs)))


HOOKS["specialise"] = specialised
