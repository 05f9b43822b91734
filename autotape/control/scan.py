"""The loop over rows: its op, with staging, pruning, batching and gradient."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.control.batching import replay_batch, traced_batch
from autotape.control.pullback import Upstreams
from autotape.control.pushforward import Pushed, Slots, moving, push_through
from autotape.control.reverse_pass import Surroundings, reversing, with_link_carries
from autotape.control.staging import Staged, Tensors, Trace, trace
from autotape.control.steps import reversed_loop, row_specs
from autotape.core.convert import cast
from autotape.core.op import ControlFlow, Family, Op, Result
from autotape.core.tensor import Array, Spec, Tensor
from autotape.forward.tangents import Carried
from autotape.gradients.declare import gradient_of
from autotape.graph import stack
from autotape.graph.evaluate import evaluate
from autotape.graph.ir import Graph, Node, specs_of
from autotape.graph.marks import (
    Marks,
    placed_outputs,
    through_carries,
    varying,
    varying_in_loop,
)
from autotape.graph.prune import pruned_body, trimmed
from autotape.graph.tracer import Tracer
from autotape.ops.batching import Batch
from autotape.ops.declare import primitive
from autotape.ops.numpy.shapes import swapaxes
from autotape.sizes.shapes import upper_bound


def _scan_specs(
    *inputs: Any, body: Graph, shared: int, carries: int, length: int, reverse: bool
) -> list[Spec]:
    stacked = [Spec((length, *y.shape), y.dtype) for y in body.outputs[carries:]]
    return specs_of(body.outputs[:carries]) + stacked


def _placements(marks: Marks, *, body: Graph, shared: int, carries: int, **_: Any) -> list[bool]:
    return through_carries(lambda marks: placed_outputs(body, marks), marks, shared, carries)[1]


def _prune(node: Node, live: list[bool], checks: bool) -> Node:
    shared, carries = node.attributes["shared"], node.attributes["carries"]
    body, used = pruned_body(node.attributes["body"], shared, carries, live, checks=checks)
    return trimmed(node, used, live, body=body, shared=sum(used[:shared]), carries=sum(live[:carries]))


def _batched(
    batch: Batch, op: Op, *inputs: Tensor, body: Graph, shared: int, carries: int, length: int, reverse: bool
) -> Result:
    init, xs = inputs[shared : shared + carries], inputs[shared + carries :]
    marks = [*map(batch.holds, init), *[False] * (len(body.outputs) - carries)]
    sequences = [swapaxes(batch.whole(x), 0, 1) if batch.holds(x) else x for x in xs]

    def step(*tensors: Tensor) -> Tensors:
        given = batch.examples(tensors, [*marks[:carries], *map(batch.holds, xs)])
        return replay_batch(batch, body, [*inputs[:shared], *given], marks)

    before = None
    while before != marks[:carries]:
        before, carry = marks[:carries], batch.wholes(init, marks[:carries])
        traced = traced_batch(step, specs_of(carry) + row_specs(sequences))
    ends, ys = staged_scan(traced, carry, sequences, length, reverse)
    ys = [swapaxes(y, 0, 1) if marked else y for y, marked in zip(ys, marks[carries:], strict=True)]
    return tuple(batch.examples([*ends, *ys], marks))


def _forward(
    inputs: Tensors,
    tangents: Sequence[Carried],
    is_rerun: bool,
    *,
    body: Graph,
    shared: int,
    carries: int,
    length: int,
    reverse: bool,
) -> Pushed:
    marks, first_row = varying_in_loop(body, moving(tangents), shared, carries), shared + carries
    init, xs = inputs[shared:first_row], inputs[first_row:]
    carried, rows_in = Slots(marks[shared:first_row]), Slots(marks[first_row:])
    rows_out, sequences = (
        Slots(varying(body, marks)[carries:]),
        [*xs, *rows_in.pack(xs, tangents[first_row:])],
    )

    def traced() -> tuple[Trace, Tensors]:
        start = [*init, *carried.pack(init, tangents[shared:first_row])]

        def step(*tensors: Tensor) -> Tensors:
            carry, rows = tensors[: len(start)], tensors[len(start) :]
            given = [*tangents[:shared], *carried.unpack(carry[carries:]), *rows_in.unpack(rows[len(xs) :])]
            ys, found = push_through(
                body, [*inputs[:shared], *carry[:carries], *rows[: len(xs)]], given, is_rerun
            )
            ends, rows_found = (
                carried.pack(ys[:carries], found[:carries]),
                rows_out.pack(ys[carries:], found[carries:]),
            )
            return [*ys[:carries], *ends, *ys[carries:], *rows_found]

        return trace(step, specs_of(start) + row_specs(sequences), Tracer("a loop")), start

    ends, ys = staged_scan(*carried.settled(traced), sequences, length, reverse)
    count = len(body.outputs) - carries
    return [*ends[:carries], *ys[:count]], [*carried.unpack(ends[carries:]), *rows_out.unpack(ys[count:])]


@primitive(
    "scan",
    Family.OPAQUE,
    control_flow=ControlFlow.SCAN,
    prune_rule=_prune,
    batching_rule=_batched,
    forward_rule=_forward,
    shape_rule=_scan_specs,
    placement_rule=_placements,
)
def scan_op(*inputs: Array, body: Graph, shared: int, carries: int, length: int, reverse: bool) -> Any:
    """`body` takes the shared inputs, the carries and a row of the others; it gives carries and rows."""
    carry, xs = inputs[shared : shared + carries], inputs[shared + carries :]
    ys = [np.empty((length, *y.shape), y.dtype) for y in body.outputs[carries:]]
    for i in range(length)[:: -1 if reverse else 1]:
        results = evaluate(body, [*inputs[:shared], *carry, *[x[i, ...] for x in xs]])
        carry = tuple(results[:carries])
        for y, row in zip(ys, results[carries:], strict=True):
            y[i] = row
    return (*carry, *ys)


def staged_scan(
    body: Trace, carry: Tensors, xs: Tensors, length: int, reverse: bool
) -> tuple[Tensors, Tensors]:
    staged = Staged(body)
    (graph,), shared, carry = staged.graphs, staged.shared(), [*staged.state(), *carry]
    inputs = [*shared, *carry, *xs]
    results = scan_op(
        *inputs, body=graph, shared=len(shared), carries=len(carry), length=length, reverse=reverse
    )

    def varies(marks: Sequence[bool]) -> list[bool]:
        marks = varying_in_loop(graph, marks, len(shared), len(carry))
        return marks[len(shared) :][: len(carry)] + varying(graph, marks)[len(carry) :]

    results = staged.finish(inputs, results, varies)
    return results[: len(carry) - len(staged.written)], results[len(carry) - len(staged.written) :]


def scan_with(
    step: Callable[..., Tensors], carry: Tensors, xs: Tensors, length: int, reverse: bool = False
) -> tuple[Tensors, Tensors]:
    """`step` takes the carries and the rows, and returns the same."""
    return staged_scan(
        trace(step, specs_of(carry) + row_specs(xs), Tracer("a loop")), carry, xs, length, reverse
    )


@gradient_of("scan")
def _gradient(
    g: Upstreams,
    inputs: Tensors,
    out: Tensors,
    body: Graph,
    shared: int,
    carries: int,
    length: int,
    reverse: bool,
    wanted: Marks,
) -> Any:
    def differentiate(g: Upstreams, around: Surroundings) -> list[Any]:
        count, steps = cast(length, np.dtype(np.int64)), upper_bound(length)
        loop = reversed_loop(
            g, inputs, out[:carries], body, shared, wanted, steps, specs_of([count])[0], around
        )
        links = loop.body.links
        attributes = {
            "body": with_link_carries(loop.body.forward, links, shared),
            "shared": shared,
            "carries": carries + len(links),
            "length": length,
            "reverse": reverse,
        }
        is_vast = steps * loop.body.nbytes > stack.BUDGET / 2
        around.run_forward(scan_op.op, loop.inputs, attributes, [loop.body], steps, shared, is_vast)
        ends, rows = staged_scan(loop.body.backward, [count, *loop.start], loop.rows, length, not reverse)
        return loop.gradients([*ends, *rows])

    return reversing(differentiate, g, out, body)
