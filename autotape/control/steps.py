"""The reverse step of a loop, which `scan` and `while_loop` share."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape.control.bodies import Pullback, Reversed, Source, reversed_body
from autotape.control.pullback import Upstreams, both, no_gradient, placed_apart, present
from autotape.control.reverse_pass import Surroundings
from autotape.control.staging import Tensors
from autotape.core.placement import trailing_shape
from autotape.core.tensor import Spec, Tensor
from autotape.core.tree import flatten
from autotape.graph.ir import Graph, specs_of
from autotape.graph.marks import Marks, chosen, spread, varying_in_loop
from autotape.graph.prune import pruned_body
from autotape.ops.numpy.elementwise import add, copy_op


def row_specs(xs: Sequence[Any]) -> list[Spec]:
    return [Spec(trailing_shape(x.shape, x.shape[1:]), x.dtype) for x in xs]


class ReversedLoop(NamedTuple):
    """The reverse step carries the number of steps that are left, and then the cotangents in `start`."""

    body: Reversed
    inputs: Tensors  # of the forward loop
    start: Tensors
    rows: Tensors
    marks: Marks

    def gradients(self, results: Tensors) -> list[Any]:
        """From the reverse loop's results."""
        found: Any = self.body.structure.unflatten(results)
        return spread(found[1:], self.marks)


def reversed_loop(
    g: Upstreams,
    inputs: Tensors,
    ends: Tensors,
    body: Graph,
    shared: int,
    wanted: Marks,
    steps: int,
    counter: Spec,
    around: Surroundings,
) -> ReversedLoop:
    """`ends` are the last carries, and `steps` their number, or a guess at it."""
    carries = len(ends)
    marks: Marks = both(
        varying_in_loop(body, wanted, shared, carries),
        pruned_body(body, shared, carries, list(present(g)))[1],
    )
    carried = marks[shared : shared + carries]
    inputs = placed_apart(inputs, marks, [*chosen(ends, carried), *g])
    (sources, marks), xs = around.sources(inputs[:shared], marks, steps), inputs[shared + carries :]
    summed = chosen(inputs[:shared], marks[:shared])
    totals = [*around.totals(summed, [*inputs, *flatten(list(g))[0]]), *chosen(g[:carries], carried)]
    start, carry_structure = flatten(
        [
            no_gradient(x, g) if total is None else total
            for x, total in zip([*summed, *chosen(ends, carried)], totals, strict=True)
        ]
    )
    used = present(g[carries:])
    upstream_rows, row_structure = flatten(chosen(g[carries:], used))
    first_row = 1 + len(start)

    for first, end, increment in zip(inputs[shared:], ends, increments(body, shared, carries), strict=False):
        recall = None if increment is None else functools.partial(_counted, first, increment)
        sources.append(Source(end, recall, around.price(first) / max(steps, 1)))
    for position, (x, spec) in enumerate(zip(xs, row_specs(xs), strict=True), first_row):
        sources.append(Source(spec, lambda given, i=position: given[i], around.price(x) / max(steps, 1)))  # type: ignore[misc]

    def step(pullback: Pullback, given: Tensors) -> Any:
        cotangents: Any = carry_structure.unflatten(given[1:first_row])
        rows: Any = row_structure.unflatten(given[first_row + len(xs) :])
        sums = cotangents[: len(summed)]
        upstreams = spread(cotangents[len(summed) :], carried) + spread(rows, used)
        return [given[0] - 1, *pullback(upstreams, [*sums, *[None] * (sum(marks) - len(sums))])]

    rows = [*xs, *upstream_rows]
    arguments = [counter, *specs_of(start), *row_specs(rows)]
    return ReversedLoop(reversed_body(body, sources, marks, arguments, step), inputs, start, rows, marks)


def _counted(first: Tensor, increment: int, given: Tensors) -> Tensor:
    return first + (given[0] - 1) * increment


def increments(body: Graph, shared: int, carries: int) -> list[int | None]:
    """For each carry that is a counter, what a step adds to it. Those need not be kept."""
    producers = {node.outputs[0]: node for node in body.nodes if node.op.is_(add, copy_op)}
    found: list[int | None] = []
    for old, new in zip(body.inputs[shared:], body.outputs[:carries], strict=False):
        total, value = 0, new
        while old.dtype == np.int64 and not old.shape and (node := producers.get(value)):
            first, *rest = node.inputs
            if first.dtype != old.dtype or any(x.constant is None for x in rest):
                break
            total, value = total + sum([x.constant.item() for x in rest if x.constant is not None]), first
        found.append(total if value is old and old.dtype == np.int64 and not old.shape else None)
    return found
