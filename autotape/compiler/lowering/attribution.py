"""Which of a graph's ops each step of its plan computes, for profiles and pictures."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from autotape.compiler.lowering.steps import Callback, Control, Copy, Kernel, Plan, Step
from autotape.graph.ir import Node


class Group(NamedTuple):
    """Consecutive steps that serve the same ops."""

    kind: str  # "fused", "kernel" (one compiled apart), "copy", "control" or "eager"
    nodes: list[Node]  # an op that is recomputed belongs to several groups
    nbytes: int  # written
    fallbacks: list[str]  # the ops in it, or in its loops, that run eagerly


def groups_of(plan: Plan) -> Iterator[tuple[Group, list[Step]]]:
    producers = {value: node for node in plan.graph.nodes for value in node.outputs}
    places = {node: place for place, node in enumerate(plan.graph.nodes)}
    stored = {node for step in plan.steps for node in step.origins}
    for origins, consecutive in itertools.groupby(plan.steps, lambda step: step.origins):
        steps, nodes, stack = list(consecutive), set(origins), list(origins)
        while stack:
            for node in map(producers.get, stack.pop().inputs):
                if node and node not in nodes and node not in stored:
                    nodes.add(node)
                    stack.append(node)
        main = next((step for step in steps if not isinstance(step, Kernel | Copy)), steps[0])
        kind = {Kernel: "fused", Copy: "copy", Control: "control", Callback: "eager"}.get(
            type(main), "kernel"
        )
        written = {b for step in steps for b in step.writes}
        nbytes = sum(buffer.nbytes for buffer in written)
        yield Group(kind, sorted(nodes, key=places.__getitem__), nbytes, _fallbacks(steps)), steps


def _fallbacks(steps: list[Step]) -> list[str]:
    inner = [
        name
        for step in steps
        if isinstance(step, Control)
        for p in step.plans
        for name in _fallbacks(p.steps)
    ]
    return [step.node.op.name for step in steps if isinstance(step, Callback)] + inner
