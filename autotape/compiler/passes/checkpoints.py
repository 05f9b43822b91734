"""Finds the loops whose residuals may outgrow the budget, and pairs each with its reverse loop.

Such a loop keeps its carries whenever its stacks are full, and empties them. The reverse loop runs it again
from each of those checkpoints. While the residuals fit, that costs one copy of the carries.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from autotape.core.op import ControlFlow
from autotape.graph import stack
from autotape.graph.ir import Graph, Node, Value
from autotape.graph.residuals import nbytes
from autotape.graph.stack import POP, PUSH, Frame, stack_nodes


@dataclass(eq=False)
class Checkpoints:
    """The attribute "checkpoints" of both loops. The reverse one also gets the fixed inputs of the other."""

    forward: Node
    frames: Sequence[Frame]
    budget: int

    def __repr__(self) -> str:
        return f"every {self.budget} bytes"


class LoopParts(NamedTuple):
    """The numbers of a loop's inputs, in their order."""

    shared: int
    carries: int
    rows: int

    @classmethod
    def of(cls, node: Node) -> "LoopParts":
        body = node.attributes["body"]
        carries = node.attributes.get("carries", len(body.outputs))
        shared = node.attributes.get("shared", len(body.inputs) - carries)
        return cls(shared, carries, len(body.inputs) - shared - carries)


def with_checkpoints(graph: Graph) -> Graph:
    loops = [node for node in graph.nodes if node.op.control_flow in (ControlFlow.SCAN, ControlFlow.WHILE)]
    waiting: dict[frozenset[Frame], Node] = {}
    pairs: list[tuple[Node, Node, list[Frame], float]] = []
    for node in loops:
        pushed, popped = (
            dict.fromkeys(x.attributes["site"].frame for x in stack_nodes([node]) if x.op.is_(op))
            for op in (PUSH, POP)
        )
        left, taken = [x for x in pushed if x not in popped], [x for x in popped if x not in pushed]
        if left and not taken:
            waiting[frozenset(left)] = node
        elif forward := waiting.pop(frozenset(taken), None):
            pairs.append((forward, node, taken, _pushed_bytes(forward)))
    if sum(size for *_, size in pairs) <= stack.BUDGET:
        return graph
    changed, share = {}, stack.BUDGET // len(pairs)
    for forward, backward, frames, size in pairs:
        if size > share:
            extra = {"checkpoints": Checkpoints(forward, frames, share)}
            changed[forward] = replace(forward, attributes=forward.attributes | extra)
            inputs = (*backward.inputs, *_fixed_inputs(forward))
            changed[backward] = replace(backward, inputs=inputs, attributes=backward.attributes | extra)
    return replace(graph, nodes=[changed.get(node, node) for node in graph.nodes])


def _fixed_inputs(node: Node) -> Sequence[Value]:
    shared, carries, _ = LoopParts.of(node)
    return [*node.inputs[:shared], *node.inputs[shared + carries :]]


def _pushed_bytes(node: Node) -> float:
    """At most."""
    if node.op.is_(PUSH):
        return nbytes(node.inputs[0])
    inner = [sum(map(_pushed_bytes, item.nodes)) for item in node.inner() if isinstance(item, Graph)]
    steps = math.inf if node.op.control_flow is ControlFlow.WHILE else node.attributes.get("length", 1)
    return steps * max(inner) if any(inner) and steps else 0
