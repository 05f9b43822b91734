"""Puts the ops of composites in the place of their calls."""

from autotape.graph.ir import Graph, Node, Value, composite_graph, with_graphs


def inlined(graph: Graph) -> Graph:
    nodes: list[Node] = []
    outputs = _copy_nodes(graph, {}, nodes, renames=False)
    return Graph(graph.inputs, nodes, outputs)


def _copy_nodes(graph: Graph, values: dict[Value, Value], nodes: list[Node], renames: bool) -> list[Value]:
    """Gives the outputs. A composite's graph may serve many calls, so each copy gets values of its own."""
    for node in graph.nodes:
        inputs, outputs = tuple([values.get(x, x) for x in node.inputs]), node.outputs
        if inner := composite_graph(node.op, node.attributes):
            given = dict(zip(inner.inputs, inputs[1:], strict=True))
            values.update(zip(outputs, _copy_nodes(inner, given, nodes, renames=True), strict=True))
            continue
        if renames:
            outputs = tuple([Value(x.shape, x.dtype, x.trace) for x in outputs])
            values.update(zip(node.outputs, outputs, strict=True))
        attributes = with_graphs(inlined, node.op, node.attributes)
        nodes.append(Node(node.op, inputs, attributes, outputs, node.returns_tuple))
    return [values.get(value, value) for value in graph.outputs]
