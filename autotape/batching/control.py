"""Batching loops, branches and calls: their graphs are traced again, with the batch inside."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape.batching.batcher import Batch
from autotape.batching.rules import rule_for
from autotape.core.dispatch import Inputs
from autotape.core.graph import Graph
from autotape.core.registry import Attributes, Op, Spec
from autotape.core.replay import replay
from autotape.core.sizes import axis_in, on, replicas_of
from autotape.core.staging import Trace, trace
from autotape.core.tensor import Tensor, wrap
from autotape.core.tracing import Tracer, trace_closed
from autotape.ops import control
from autotape.ops.control import Tensors, specs_of
from autotape.ops.creation import zeros
from autotape.ops.elementwise import where
from autotape.ops.shapes import swapaxes


def _traced(function: Any, specs: Sequence[Any] = ()) -> Trace:
    return trace(function, specs, Tracer("a batched loop or branch"))


def _replayed(batch: Batch, graph: Graph, inputs: Tensors, marks: list[bool]) -> list[Tensor]:
    """The outputs, whole where marked. Any that differs between examples gets marked."""
    outputs = batch.call(replay, graph, inputs)
    marks[:] = [marked or batch.holds(output) for marked, output in zip(marks, outputs, strict=True)]
    return batch.wholes(outputs, marks)


@rule_for("scan")
def _scan(batch: Batch, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
    body, shared, count = attributes["body"], attributes["shared"], attributes["carries"]
    init, xs = inputs[shared : shared + count], inputs[shared + count :]
    marks = [*map(batch.holds, init), *[False] * (len(body.outputs) - count)]
    sequences = [swapaxes(batch.whole(x), 0, 1) if batch.holds(x) else x for x in xs]

    def step(*tensors: Tensor) -> Tensors:
        given = batch.examples(tensors, [*marks[:count], *map(batch.holds, xs)])
        return _replayed(batch, body, [*inputs[:shared], *given], marks)

    before = None
    while before != marks[:count]:
        before, carry = marks[:count], batch.wholes(init, marks[:count])
        traced = _traced(step, specs_of(carry) + control.row_specs(sequences))
    ends, ys = control.scan(traced, carry, sequences, attributes["length"], attributes["reverse"])
    ys = [swapaxes(y, 0, 1) if marked else y for y, marked in zip(ys, marks[count:], strict=True)]
    return tuple(batch.examples([*ends, *ys], marks))


def _where(chosen: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return where(chosen.reshape(chosen.shape + (1,) * (x.ndim - 1)), x, y)


def _for_chosen(batch: Batch, graph: Graph, inputs: Tensors, chosen: Tensor) -> list[Tensor]:
    """The whole outputs, right for the chosen examples, of which there is at least one.

    The others run as copies of a chosen one. On their own inputs they could fail, loop forever or make a NaN.
    """
    model = chosen.argmax() if batch.size else None
    safe = [
        batch.example(_where(chosen, batch.whole(x), batch.whole(x)[model]))
        if batch.holds(x) and batch.size
        else x
        for x in inputs
    ]
    return _replayed(batch, graph, safe, [True] * len(graph.outputs))


@rule_for("cond")
def _cond(batch: Batch, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
    (pred, *operands), graphs = inputs, (attributes["if_true"], attributes["if_false"])
    if batch.holds(pred):

        def results(graph: Graph, chosen: Tensor) -> Tensors:
            return control.cond_with(
                chosen.any(),
                lambda: _for_chosen(batch, graph, operands, chosen),
                lambda: [batch.whole(zeros(value.shape, value.dtype)) for value in graph.outputs],
            )

        chosen = batch.whole(pred)
        pairs = zip(results(graphs[0], chosen), results(graphs[1], ~chosen), strict=True)
        return tuple([batch.example(_where(chosen, *pair)) for pair in pairs])
    before, marks = None, [False] * len(graphs[0].outputs)
    while before != marks:
        before = list(marks)
        branches = [_traced(lambda graph=graph: _replayed(batch, graph, operands, marks)) for graph in graphs]
    return tuple(batch.examples(control.cond(pred, *branches), marks))


@rule_for("while_loop")
def _while_loop(batch: Batch, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
    test, body = attributes["test"], attributes["body"]
    shared, init = inputs[: len(inputs) - len(body.outputs)], inputs[len(inputs) - len(body.outputs) :]
    marks, differs = list(map(batch.holds, init)), [False]

    def given(tensors: Tensors) -> list[Tensor]:
        return [*shared, *batch.examples(tensors[:-1], marks)]

    def going(*tensors: Tensor) -> Tensor:
        return _replayed(batch, test, given(tensors), differs)[0]

    def step(*tensors: Tensor) -> Tensors:
        """The last carry counts the steps. An example that has finished keeps its values."""
        if not differs[0]:
            return [*_replayed(batch, body, given(tensors), marks), tensors[-1] + 1]
        chosen = going(*tensors)
        results = [*_for_chosen(batch, body, given(tensors), chosen), tensors[-1] + 1]
        return [_where(chosen, new, old) for new, old in zip(results, tensors, strict=True)]

    before = None
    while before != marks + differs:
        marks[:] = [marked or differs[0] for marked in marks]
        before = marks + differs
        carry = batch.wholes([*init, wrap(np.zeros((), np.int64))], before)
        tested = _traced(lambda *tensors: [going(*tensors).any()], specs_of(carry))
        if before == marks + differs:
            stepped = _traced(step, specs_of(carry))
    return tuple(batch.examples(control.while_loop(tested, stepped, carry), marks + differs))


@rule_for("call")
def _call(batch: Batch, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
    callee, (bound, *operands), size = attributes["callee"], inputs, batch.size
    marks = tuple(map(batch.holds, operands))
    wholes = batch.wholes(operands, marks)
    specs, name = specs_of(wholes), f"{callee.__name__} under vmap"

    def build(bound: int) -> Graph:
        def batched(*tensors: Tensor) -> Tensors:
            own, graph = Batch(size, replicas=batch.replicas), callee.graph(bound)
            return _replayed(own, graph, own.examples(tensors, marks), [True] * len(graph.outputs))

        return trace_closed(batched, specs, name)

    results = [
        Spec(
            on(
                batch.replicas or replicas_of(spec.shape),
                (size, *spec.shape),
                0 if batch.replicas else axis_in((1, *spec.shape)),
            ),
            spec.dtype,
        )
        for spec in callee.results
    ]
    derived = callee.derived.setdefault((size, marks, batch.replicas), callee.variant(name, build, results))
    largest = batch.whole(bound).max(initial=0) if batch.holds(bound) else bound
    return tuple(map(batch.example, control.call_op(largest, *wholes, callee=derived)))
