"""Runs ahead the part of a traced loop that depends on constants alone, to learn its length or its tests."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from autotape.control.callee import Callee
from autotape.control.scan import scan_with
from autotape.control.staging import Trace, trace
from autotape.control.while_loop import staged_while_loop
from autotape.core.dispatch import EAGER, interpreting
from autotape.core.tensor import Array, Tensor, wrap
from autotape.core.variable import Variable
from autotape.frontend.flow.branches import want
from autotape.frontend.state.kinds import Failed
from autotape.graph.evaluate import replay
from autotape.graph.ir import Graph, specs_of
from autotape.graph.marks import chosen
from autotape.graph.prune import pruned_body
from autotape.graph.tracer import Tracer, trace_closed

_MOST_STEPS = 2**27


class _Slice(NamedTuple):
    """The nodes that some outputs of a loop's body need."""

    graph: Graph
    shared: list[Tensor]
    start: list[Tensor]
    carries: list[int]  # their places among all carries


def _known_slice(body: Trace, start: Sequence[Tensor], output: int) -> _Slice | None:
    tracer = body.tracer
    outside = [*tracer.captures.values(), *tracer.reads.values()]
    graph = Graph([*[value for _, value in outside], *body.inputs], tracer.nodes, body.outputs)
    live = [position == output for position in range(len(body.outputs))]
    pruned, used = pruned_body(graph, len(outside), len(start), live)
    shared, carried = (
        chosen([x for x, _ in outside], used[: len(outside)]),
        chosen(start, used[len(outside) :]),
    )
    if unknown := [
        x for x in (*shared, *carried) if isinstance(x, Variable) or type(x._data) is not np.ndarray
    ]:
        for tensor in unknown:
            want(tensor)
        return None
    if _has_effects(pruned):
        return None
    return _Slice(
        pruned,
        [wrap(x._data) for x in shared],
        [wrap(x._data) for x in carried],
        chosen(range(len(start)), live[: len(start)]),
    )


def _has_effects(graph: Graph) -> bool:
    return any(
        node.op.has_effects or any(_has_effects(item.graph()) for item in node.inner())
        for node in graph.nodes
    )


def _computed(function: Callable[[], Tensor]) -> Array | None:
    with interpreting(EAGER):
        graph = trace_closed(lambda: [function()], (), "the length of a loop")
        try:
            return Callee("the length of a loop", lambda: graph, specs_of(graph.outputs)).program().run([])[0]
        except (IndexError, Failed):  # the loop itself will find that
            return None


def known_length(body: Trace, start: Sequence[Tensor], going: int) -> int | None:
    """How many steps run before the carry `going` is false."""
    if (part := _known_slice(body, start, going)) is None:
        return None
    place, first = part.carries.index(going), [*part.start, wrap(np.zeros((), np.int64))]

    def count() -> Tensor:
        test = trace(lambda *x: [x[place] & (x[-1] < _MOST_STEPS)], first, Tracer("a test"))
        step = trace(
            lambda *x: [*replay(part.graph, [*part.shared, *x[:-1]]), x[-1] + 1], first, Tracer("a step")
        )
        return staged_while_loop(test, step, first)[-1]

    steps = _computed(count)
    return None if steps is None or steps == _MOST_STEPS else int(steps)


def known_rows(body: Trace, start: Sequence[Tensor], output: int, count: int) -> Array | None:
    """What an output that is no carry holds in each step."""
    if (part := _known_slice(body, start, output)) is None:
        return None
    return _computed(
        lambda: scan_with(lambda *x: replay(part.graph, [*part.shared, *x]), part.start, (), count)[1][0]
    )
