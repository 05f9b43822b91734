"""Fusion: puts stages over the same domain into one kernel, where they hand values on in registers.

Large work keeps the program's order, and so needs no more memory than it would eagerly. Small work
runs as early as it can, so that it does not come between two large stages.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

from autotape.compiler.lowering.expressions import Buffer, Expr, Expressions, walk
from autotape.compiler.lowering.failures import CHECKING
from autotape.compiler.lowering.steps import Kernel, Stage, Step
from autotape.core.tensor import Shape
from autotape.sizes.symbolic import estimate, estimating

Position = tuple[int, int]
_SMALL = 256
# Limits that keep compile time linear, and the streams of a kernel within what prefetchers follow.
_MOST_NODES, _MOST_STREAMS, _CANDIDATES = 160, 16, 6


class _Cluster:
    def __init__(self, position: Position, step: Step | None = None) -> None:
        self.position, self.step = position, step
        self.stages: list[Stage] = []
        self.nodes: set[Expr] = set()
        self.buffers: set[Buffer] = set()
        self.held: dict[Expr, Expr] = {}  # for a load of what it stores, the value


def group(items: Sequence[Stage | Step], outputs: Sequence[Buffer], expressions: Expressions) -> list[Step]:
    groups: list[_Cluster] = []
    writers: dict[Buffer, dict[_Cluster, None]] = defaultdict(dict)
    by_domain: dict[Shape, list[_Cluster]] = defaultdict(list)
    based: dict[Buffer, list[_Cluster]] = {}  # the writers that later pieces of a buffer must follow
    for count, item in enumerate(items, 1):
        if isinstance(item, Step):
            groups.append(chosen := _Cluster((count, 0), item))
            for buffer in item.writes:
                writers[buffer][chosen] = None
                based[buffer] = [chosen]
            continue
        nodes, small = walk(item.roots()), estimate(math.prod(item.domain)) <= _SMALL
        loads = [node for node in nodes if node.kind == "load"]
        before, feeding = list(based.get(item.target, ())), list[_Cluster]()
        if item.onto:
            before = list(writers[item.target])[-1:]
        for load in loads:
            for writer in writers[load.detail]:
                (
                    feeding if load in writer.held and writer.stages[0].domain == item.domain else before
                ).append(writer)
        read = {load.detail for load in loads}
        # The columns of a table share cache lines.
        interleaved = (
            {item.target}
            if min(map(abs, estimate(item.offset.steps)), default=0) > 1 and item.is_store
            else set()
        )
        candidates = [] if item.offset.terms else [*feeding, *by_domain[item.domain][: -_CANDIDATES - 1 : -1]]
        for chosen in candidates:
            if (
                all(other.position < chosen.position for other in before)
                and all(other is chosen or other.position < chosen.position for other in feeding)
                and len(chosen.nodes) + len(chosen.stages) + sum(node not in chosen.nodes for node in nodes)
                <= _MOST_NODES
                and (small or _shares_traffic(chosen, read | interleaved, math.prod(item.domain)))
            ):
                break
        else:
            major, minor = max((other.position for other in before + feeding), default=(0, 0))
            groups.append(chosen := _Cluster((major, minor + 1) if small else (count, 0)))
            if not item.offset.terms:
                by_domain[item.domain].append(chosen)
        _join(chosen, item, nodes, expressions)
        if not writers[item.target] and math.prod(item.domain) == item.target.size:
            based[item.target] = [chosen]
        writers[item.target][chosen] = None
    return _without_dead_stores(sorted(groups, key=lambda each: each.position), outputs)


@estimating()
def _shares_traffic(candidate: _Cluster, read: set[Buffer], size: int) -> bool:
    streams = sum(
        2 * buffer.size > size
        for buffer in (read | {node.detail for node in candidate.nodes if node.kind == "load"})
    )
    return not read.isdisjoint(candidate.buffers) and streams <= _MOST_STREAMS


def _join(chosen: _Cluster, stage: Stage, nodes: list[Expr], expressions: Expressions) -> None:
    chosen.buffers.update([stage.target, *[node.detail for node in nodes if node.kind == "load"]])
    if any(node in chosen.held for node in nodes):
        stage = stage._replace(value=expressions.substituter(nodes, chosen.held)(stage.value))
    chosen.stages.append(stage)
    stack = stage.roots()
    while stack:
        if (node := stack.pop()) not in chosen.nodes:
            chosen.nodes.add(node)
            stack += node.children()
    if stage.is_store:
        chosen.held[expressions.load(stage.target, stage.offset)] = stage.value


def _without_dead_stores(groups: list[_Cluster], outputs: Sequence[Buffer]) -> list[Step]:
    needed, steps = set(outputs), []
    for each in reversed(groups):
        stages = [stage for stage in each.stages if stage.target in needed or _checks(stage)]
        if step := each.step or (Kernel.of(stages) if stages else None):
            needed.update(step.reads)
            steps.append(step)
    return steps[::-1]


def _checks(stage: Stage) -> bool:
    """Whether it must run for its check's sake. Other stages may have taken the check over with its value."""
    return stage.value.kind in CHECKING and stage.origin is not None and stage.origin.op.may_raise
