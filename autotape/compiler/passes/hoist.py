"""Moves what is the same in every step out of a loop."""

from autotape.core.op import Family
from autotape.graph.ir import Graph, Node, Value
from autotape.ops.numpy.shapes import broadcast_op
from autotape.ops.numpy.windows import CHECKED_INDEX, WINDOW


def split_invariants(body: Graph, shared: int, may_not_run: bool = False) -> tuple[Graph, Graph]:
    """A graph of the first `shared` inputs, and the body, which takes that graph's results first."""
    fixed: set[Value] = set(body.inputs[:shared])
    before, inside = [], []
    for node in body.nodes:
        # Outside the loop a broadcast would take memory. A user's opaque op may differ from call to call.
        stays = node.op.is_(broadcast_op) or _may_differ(node)
        # If there is no step, an index may be bad.
        stays = stays or (may_not_run and not _is_harmless(node))
        if not stays and all(value in fixed or value.constant is not None for value in node.inputs):
            fixed.update(node.outputs)
            before.append(node)
        else:
            inside.append(node)
    used = {value for node in inside for value in node.inputs} | set(body.outputs)
    handed = [value for node in before for value in node.outputs if value in used]
    return Graph(body.inputs[:shared], before, handed), Graph([*handed, *body.inputs], inside, body.outputs)


def _is_harmless(node: Node) -> bool:
    if node.op.family is Family.GATHER:
        return node.op.is_(WINDOW) and node.inputs[1].constant is not None
    return node.op.is_built_in and not (
        node.op.may_raise or node.op.holds_graphs or node.op.is_(CHECKED_INDEX)
    )


def _may_differ(node: Node) -> bool:
    if node.op.must_run or not node.op.holds_graphs:
        return node.op.must_run or node.op.has_effects or node.op.uses_stack
    return any(_may_differ(inner) for graph in node.inner() for inner in graph.graph().nodes)
