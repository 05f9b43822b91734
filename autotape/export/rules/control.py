"""Calls, branches and loops. A graph's checks leave it as one more result, which keeps them alive."""

from collections.abc import Sequence

import numpy as np

from autotape.control.call import call_op
from autotape.control.callee import Callee
from autotape.control.cond import cond_op
from autotape.control.scan import scan_op
from autotape.control.while_loop import while_op
from autotape.export.builder import BOOL, INT64, Wire
from autotape.export.rules.recurrent import as_recurrent_layer
from autotape.export.scope import COMPOSITES, Scope, rule
from autotape.graph.ir import Graph, Node


@rule(call_op)
def _call(b: Scope, node: Node, *inputs: Wire, callee: Callee) -> Wire | list[Wire]:
    source = callee.source
    if source and source.func in COMPOSITES:
        found = COMPOSITES[source.func](b, node, *inputs, **source.keywords)
        if found is not None:
            b.mapped.append(source)
            return found
    return b.translated(callee.graph(), inputs, is_users=source is None)


def _truth(b: Scope, x: Wire) -> Wire:
    return b.reshaped(b.cast(x, BOOL), ()) if x.shape else b.cast(x, BOOL)


@rule(cond_op)
def _cond(b: Scope, node: Node, pred: Wire, *inputs: Wire, if_true: Graph, if_false: Graph) -> list[Wire]:
    pred, first, second = _truth(b, pred), b.inner(), b.inner()
    first.is_reached, second.is_reached = pred, b("Not", pred)
    for branch, graph in ((first, if_true), (second, if_false)):
        for result in branch.translated(graph, inputs):
            branch.give(result)
    if has_checks := bool(first.checks or second.checks):
        for branch in (first, second):
            branch.give(branch.passed())
    results = b.several("If", [pred], [x.dtype for x in first.outputs], then_branch=first, else_branch=second)
    if has_checks:
        b.checks.append(results.pop())
    return results


class _Loop:
    def __init__(self, outer: Scope, start: Sequence[Wire]) -> None:
        self.outer, self.body, self.start = outer, outer.inner(), list(start)
        self.step, self.going = self.body.wire("step", INT64), self.body.wire("going", BOOL)
        self.carries = [self.body.wire("carry", x.dtype, x.shape) for x in start]
        self.body.is_reached = self.going

    def closed(
        self, count: Wire | None, starts: Wire, goes_on: Wire, carries: Sequence[Wire], rows: Sequence[Wire]
    ) -> list[Wire]:
        b, body, carries, count_of_carries = self.outer, self.body, list(carries), len(carries)
        body.inputs = [self.step, self.going, *self.carries]
        if body.checks:
            body.inputs.append(so_far := body.wire("passed", INT64))
            self.start.append(b.integers(0))
            carries.append(body("Add", so_far, body.passed()))
        for result in (goes_on, *carries, *rows):
            body.give(result)
        results = b.several(
            "Loop", [count, starts, *self.start], [x.dtype for x in body.outputs[1:]], body=body
        )
        if body.checks:
            b.checks.append(results.pop(count_of_carries))
        return results


@rule(scan_op)
def _scan(
    b: Scope, node: Node, *inputs: Wire, body: Graph, shared: int, carries: int, length: int, reverse: bool
) -> list[Wire]:
    """A Loop, which unlike ONNX's Scan may have no steps, or no rows to take."""
    if layer := as_recurrent_layer(b, node, inputs):
        return layer
    loop = _Loop(b, inputs[shared : shared + carries])
    inner = loop.body
    position = inner("Sub", b.sizes(length - 1), loop.step) if reverse else loop.step
    rows = [inner("Gather", x, position) for x in inputs[shared + carries :]]
    found = inner.translated(body, [*inputs[:shared], *loop.carries, *rows])
    results = loop.closed(
        b.sizes(length), b.constant(np.array(True)), loop.going, found[:carries], found[carries:]
    )
    for i in range(carries, len(results)):
        results[i] = b.reshaped(results[i], node.outputs[i].shape)  # after no steps, it has no sizes
        if reverse:
            results[i] = b("Slice", results[i], *[b.integers([n]) for n in (-1, -(2**63) + 1, 0, -1)])
    return results


@rule(while_op)
def _while(b: Scope, node: Node, *inputs: Wire, test: Graph, body: Graph) -> list[Wire]:
    shared = inputs[: len(inputs) - len(body.outputs)]
    loop = _Loop(b, [*inputs[len(shared) :], b.integers(0)])
    inner = loop.body
    carries = inner.translated(body, [*shared, *loop.carries[:-1]])
    starts = _truth(b, b.translated(test, inputs)[0])
    goes_on = _truth(inner, inner.translated(test, [*shared, *carries])[0])
    return loop.closed(None, starts, goes_on, [*carries, inner("Add", loop.step, 1)], [])
