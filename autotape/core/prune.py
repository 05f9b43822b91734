"""Dead code: drops the nodes that no result needs, and the unused inputs, carries and results of loops."""

from collections.abc import Sequence
from dataclasses import replace

from autotape.core.graph import Graph, Node, Value, chosen


def prune(graph: Graph, outputs: Sequence[bool] | None = None, checks: bool = False) -> Graph:
    """The graph with the marked outputs alone, by default all, and with `checks`, all that may raise.

    Its inputs stay.
    """
    kept = list(graph.outputs) if outputs is None else chosen(graph.outputs, outputs)
    live, nodes = set(kept), []
    for node in reversed(graph.nodes):
        if live.isdisjoint(node.outputs) and not node.op.must_run and not (checks and node.may_raise):
            continue
        if node.op.name in _TRIMMERS and node.op.runs_graphs:
            node = _TRIMMERS[node.op.name](node, [value in live for value in node.outputs], checks)
        live.update(node.inputs)
        nodes.append(node)
    return Graph(graph.inputs, nodes[::-1], kept)


def used_inputs(*graphs: Graph) -> list[bool]:
    """Which of the inputs that the graphs have in common any of them uses."""
    used = {value for graph in graphs for value in graph.outputs}
    used.update(value for graph in graphs for node in graph.nodes for value in node.inputs)
    return [not used.isdisjoint(values) for values in zip(*[graph.inputs for graph in graphs], strict=True)]


def _with_inputs(graph: Graph, marks: Sequence[bool]) -> Graph:
    return Graph(chosen(graph.inputs, marks), graph.nodes, graph.outputs)


def _trimmed(node: Node, inputs: Sequence[bool], outputs: Sequence[bool], **attributes: object) -> Node:
    kept: list[tuple[Value, ...]] = [
        tuple(chosen(*pair)) for pair in ((node.inputs, inputs), (node.outputs, outputs))
    ]
    return replace(node, inputs=kept[0], outputs=kept[1], attributes={**node.attributes, **attributes})


def pruned_body(
    body: Graph, shared: int, carries: int, live: list[bool], *tests: Graph, checks: bool = False
) -> tuple[Graph, list[bool]]:
    """A carry is needed if its last value is, or if a step needs it. Updates `live`, and marks the inputs."""
    while True:
        pruned = prune(body, live, checks)
        used = used_inputs(pruned, *tests)
        needed = [a or b for a, b in zip(live[:carries], used[shared:], strict=False)]
        if needed == live[:carries]:
            used[shared : shared + carries] = needed
            return _with_inputs(pruned, used), used
        live[:carries] = needed


def _scan(node: Node, live: list[bool], checks: bool) -> Node:
    shared, carries = node.attributes["shared"], node.attributes["carries"]
    body, used = pruned_body(node.attributes["body"], shared, carries, live, checks=checks)
    return _trimmed(node, used, live, body=body, shared=sum(used[:shared]), carries=sum(live[:carries]))


def _while(node: Node, live: list[bool], checks: bool) -> Node:
    test, live = prune(node.attributes["test"], checks=checks), live[:-1]
    shared = len(node.inputs) - len(live)
    body, used = pruned_body(node.attributes["body"], shared, len(live), live, test, checks=checks)
    return _trimmed(node, used, [*live, True], body=body, test=_with_inputs(test, used))


def _cond(node: Node, live: list[bool], checks: bool) -> Node:
    branches = {name: prune(graph, live, checks) for name, graph in node.attributes.items()}
    used = used_inputs(*branches.values())
    return _trimmed(node, [True, *used], live, **{k: _with_inputs(g, used) for k, g in branches.items()})


_TRIMMERS = {"scan": _scan, "while_loop": _while, "cond": _cond}
