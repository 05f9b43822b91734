"""Dead code: drops the nodes that no result needs, and the unused inputs, carries and results of loops.

An op's `prune_rule` takes its node, marks on the needed results, and `checks`. It gives a smaller node.
"""

from collections.abc import Sequence
from dataclasses import replace

from autotape.graph.ir import Graph, Node, Value
from autotape.graph.marks import chosen


def prune(graph: Graph, outputs: Sequence[bool] | None = None, checks: bool = False) -> Graph:
    """The graph with the marked outputs alone, by default all, and with `checks`, all that may raise.

    Its inputs stay.
    """
    kept = list(graph.outputs) if outputs is None else chosen(graph.outputs, outputs)
    live, nodes = set(kept), []
    for node in reversed(graph.nodes):
        if live.isdisjoint(node.outputs) and not node.op.must_run and not (checks and node.may_raise):
            continue
        if node.op.prune_rule:
            node = node.op.prune_rule(node, [value in live for value in node.outputs], checks)
        live.update(node.inputs)
        nodes.append(node)
    return Graph(graph.inputs, nodes[::-1], kept)


def used_inputs(*graphs: Graph) -> list[bool]:
    """Which of the inputs that the graphs have in common any of them uses."""
    used = {value for graph in graphs for value in graph.outputs}
    used.update(value for graph in graphs for node in graph.nodes for value in node.inputs)
    return [not used.isdisjoint(values) for values in zip(*[graph.inputs for graph in graphs], strict=True)]


def with_inputs(graph: Graph, marks: Sequence[bool]) -> Graph:
    return Graph(chosen(graph.inputs, marks), graph.nodes, graph.outputs)


def trimmed(node: Node, inputs: Sequence[bool], outputs: Sequence[bool], **attributes: object) -> Node:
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
            return with_inputs(pruned, used), used
        live[:carries] = needed
