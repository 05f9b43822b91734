"""The loop over rows: its op, with staging, pruning, batching and gradient."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.control.batching import replay_batch, traced_batch
from autotape.control.pullback import Upstreams, both, no_gradient, placed_apart, present, pull_back
from autotape.control.staging import Staged, Tensors, Trace, trace
from autotape.core.op import ControlFlow, Family, Op, Result
from autotape.core.placement import trailing_shape
from autotape.core.tensor import Array, Spec, Tensor
from autotape.core.tree import flatten, tree_map
from autotape.gradients.declare import gradient_of
from autotape.graph.evaluate import evaluate
from autotape.graph.ir import Graph, Node, specs_of
from autotape.graph.marks import (
    Marks,
    chosen,
    placed_outputs,
    spread,
    through_carries,
    varying,
    varying_in_loop,
)
from autotape.graph.prune import pruned_body, trimmed
from autotape.graph.tracer import Tracer
from autotape.ops.batching import Batch
from autotape.ops.declare import primitive
from autotape.ops.numpy.shapes import swapaxes


def row_specs(xs: Sequence[Any]) -> list[Spec]:
    return [Spec(trailing_shape(x.shape, x.shape[1:]), x.dtype) for x in xs]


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


@primitive(
    "scan",
    Family.OPAQUE,
    control_flow=ControlFlow.SCAN,
    prune_rule=_prune,
    batching_rule=_batched,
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
    # Each step also gives the carries that it started from, for the gradient. The compiler drops the unused.
    graph.outputs = [*graph.outputs, *graph.inputs[len(shared) : len(shared) + len(carry)]]
    inputs = [*shared, *carry, *xs]
    results = scan_op(
        *inputs, body=graph, shared=len(shared), carries=len(carry), length=length, reverse=reverse
    )

    def varies(marks: Sequence[bool]) -> list[bool]:
        marks = varying_in_loop(graph, marks, len(shared), len(carry))
        return marks[len(shared) :][: len(carry)] + varying(graph, marks)[len(carry) :]

    results = staged.finish(inputs, results[: len(results) - len(carry)], varies)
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
    marks = both(
        varying_in_loop(body, wanted, shared, carries),
        pruned_body(body, shared, carries, list(present(g)))[1],
    )
    inputs = placed_apart(inputs, marks, [*chosen(out[:carries], marks[shared : shared + carries]), *g])
    summed, carried = marks[:shared], marks[shared : shared + carries]
    finals = [
        no_gradient(x, g) if upstream is None else upstream
        for x, upstream in zip(out, g[:carries], strict=False)
    ]
    sums = [no_gradient(x, g) for x in chosen(inputs[:shared], summed)]
    rows, used = [*out[len(out) - carries :], *inputs[shared + carries :]], present(g[carries:])
    start, carry_structure = flatten((sums, chosen(finals, carried)))
    given, row_structure = flatten((rows, chosen(g[carries:], used)))
    structures = []

    def step(*tensors: Tensor) -> Tensors:
        trees: Any = (
            carry_structure.unflatten(tensors[: len(start)]),
            row_structure.unflatten(tensors[len(start) :]),
        )
        (totals, g_carry), (row, g_row) = trees
        upstreams = spread(g_carry, carried) + spread(g_row, used)
        found = pull_back(body, [*inputs[:shared], *row], marks, upstreams)
        leaves, structure = flatten(
            [*tree_map(operator.add, totals, found[: len(totals)]), *found[len(totals) :]]
        )
        structures.append(structure)
        return leaves

    ends, stacked = scan_with(step, start, given, length, not reverse)
    gradients: Any = structures[-1].unflatten([*ends, *stacked])
    return spread(gradients, marks)
