"""The graph that one replica runs."""

import functools
from dataclasses import replace

from autotape.control.callee import Callee
from autotape.core.op import Attributes, Op
from autotape.core.placement import is_placed
from autotape.core.tensor import Spec
from autotape.devices.collectives import PACK, REPLICATE
from autotape.devices.sizes import local
from autotape.graph.guesses import REFUSE_NAN
from autotape.graph.inline import inlined
from autotape.graph.ir import Graph, Node, Value, has_collective
from autotape.graph.prune import prune


def _fails_together(graph: Graph) -> bool:
    """Whether a wrong guess cannot stop one replica while the others wait for it."""
    return not (
        any(has_collective(node.op, node.attributes) for node in graph.nodes) and _checks_apart(graph)
    )


def _checks_apart(graph: Graph) -> bool:
    inner = [item for node in graph.nodes for item in node.inner() if isinstance(item, Graph)]
    checked = [node.inputs[0] for node in graph.nodes if node.op.is_(REFUSE_NAN)]
    return any(map(is_placed, checked)) or any(map(_checks_apart, inner))


def specialised(graph: Graph, replica: int) -> Graph:
    """The graph on one replica's components. Each replica computes what they share for itself."""
    values: dict[Value, Value] = {}

    def localised(value: Value) -> Value:
        if value not in values:
            constant = local(value.constant, replica)
            values[value] = Value(local(value.shape, replica), value.dtype, value.trace, constant)
        return values[value]

    nodes = []
    graph = prune(inlined(graph), checks=True)
    communicates = any(has_collective(node.op, node.attributes) for node in graph.nodes)
    for node in graph.nodes:
        if node.op.is_(PACK, REPLICATE):
            values[node.outputs[0]] = localised(node.inputs[1 + replica * node.op.is_(PACK)])
            continue
        # The compiler may find that this replica needs no result of a collective, while the others wait.
        # And all must find a wrong guess between the same two collectives.
        is_fixed = has_collective(node.op, node.attributes) or (communicates and node.op.is_(REFUSE_NAN))
        op = replace(node.op, must_run=True) if is_fixed else node.op
        inputs, outputs = (tuple(map(localised, some)) for some in (node.inputs, node.outputs))
        attributes = local_attributes(node.op, node.attributes, replica)
        nodes.append(Node(op, inputs, attributes, outputs, node.returns_tuple))
    return Graph(list(map(localised, graph.inputs)), nodes, list(map(localised, graph.outputs)))


def local_attributes(op: Op, attributes: Attributes, replica: int) -> Attributes:
    def localised(item: object) -> object:
        if isinstance(item, Callee):
            return item.derived.get(replica) or item.derived.setdefault(
                replica, _ReplicaCallee(item, replica)
            )
        return specialised(item, replica) if isinstance(item, Graph) else local(item, replica)

    if op.holds_graphs:
        return {key: localised(item) for key, item in attributes.items()}
    return local(attributes, replica)


class _ReplicaCallee(Callee):
    """Compiles one replica's share of a function."""

    def __init__(self, whole: Callee, replica: int) -> None:
        super().__init__(
            whole.__name__, whole.graph, [Spec(local(x.shape, replica), x.dtype) for x in whole.results]
        )
        self._may_guess, self._specialised = whole._may_guess, functools.partial(specialised, replica=replica)

    def _can_guess(self, usual: Graph) -> bool:
        return super()._can_guess(usual) and _fails_together(usual)
