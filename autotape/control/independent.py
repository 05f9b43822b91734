"""Runs a loop whose steps are independent as ops on arrays, which use vectors and threads."""

from dataclasses import replace

import numpy as np

from autotape.control.scan import scan_with, staged_scan
from autotape.control.side_by_side import Dependent, SideBySide, TooWide
from autotape.control.staging import Tensors, Trace
from autotape.control.steps import increments
from autotape.core.convert import operand, snapshot
from autotape.core.placement import is_placed
from autotape.core.tensor import Tensor
from autotape.graph.evaluate import replay
from autotape.graph.ir import Graph, specs_of, with_graphs
from autotape.graph.marks import chosen
from autotape.graph.prune import prune
from autotape.graph.tracer import trace_closed
from autotape.ops.numpy.elementwise import copy_op
from autotape.ops.numpy.shapes import concatenate
from autotape.sizes.symbolic import assumed, formula, is_within

FEWEST_STEPS = 8  # that are worth running side by side
MOST_ELEMENTS = 2**20  # of a temporary array, unless the loop's own arrays are as large
_ROOM_PER_ELEMENT = 4  # of the largest of those
_BLOCK_ELEMENTS = 2**17  # beyond that, the steps run in blocks whose temporary arrays have this many


def run_steps(body: Trace, carry: Tensors, length: int) -> tuple[Tensors, Tensors]:
    """As `staged_scan` with no rows to take."""
    tracer = body.tracer
    taken = [*tracer.captures.values(), *tracer.reads.values()]
    graph = Graph([*[value for _, value in taken], *body.inputs], tracer.nodes, body.outputs)
    stays = tracer.writes or any(map(is_placed, graph.inputs)) or ((own := assumed()) and own.is_only_trace)
    traced = None if stays else _traced(graph, carry, length)
    if traced is None:
        return staged_scan(body, carry, (), length, False)
    whole, marks = traced
    found = iter(replay(prune(whole, checks=True), [*[operand(x) for x, _ in taken], *carry]))
    ends = carry
    if not all(marks):
        # The last values of the loop's variables. Nearly always nothing uses them, and this loop is dropped.
        tracer.nodes = _unchecked(graph).nodes
        ends = staged_scan(body._replace(outputs=body.outputs[: len(carry)]), carry, (), length, False)[0]
    return [copy_op(next(found)) if mark else x for x, mark in zip(ends, marks, strict=True)], list(
        map(copy_op, found)
    )


def _traced(graph: Graph, carry: Tensors, length: int) -> tuple[Graph, list[bool]] | None:
    """A graph of all steps, and the carries that it gives."""
    count, block, marks = len(graph.inputs) - len(carry), length, list[bool]()
    room = formula(max, (MOST_ELEMENTS, *[_ROOM_PER_ELEMENT * x.size for x in graph.inputs]))
    counters = {
        position: (int(first._data), step)
        for position, (first, step) in enumerate(
            zip(carry, increments(graph, count, len(carry)), strict=True)
        )
        if step is not None and type(first._data) is np.ndarray
    }

    def all_steps(*inputs: Tensor) -> Tensors:
        def some(steps: int, state: Tensors, limits: dict[int, tuple[int, int]]) -> Tensors:
            found = SideBySide(steps, inputs[:count], state, room).run(graph, limits)
            marks[:] = [x is not None for x in found[: len(state)]]
            return [state[i] if x is None else x for i, x in enumerate(found)]

        def after(steps: int, state: Tensors) -> Tensors:
            """With the counters as constants."""
            return [
                snapshot(counters[i][0] + steps * counters[i][1]) if i in counters else x
                for i, x in enumerate(state)
            ]

        blocks = 0 if block is length else (length - 1) // block
        state, stacks = after(0, inputs[count:]), list[Tensors]()
        if blocks:
            ends = {i: (first, first + step * block * (blocks - 1)) for i, (first, step) in counters.items()}
            limits = {i: (min(pair), max(pair)) for i, pair in ends.items()}
            state, rows = scan_with(lambda *state: some(block, state, limits), state, (), blocks)
            stacks.append([x.reshape(blocks * block, *x.shape[2:]) for x in rows])
        last = some(length - blocks * block, after(blocks * block, state), {})
        rows = [concatenate(parts) for parts in zip(*stacks, last[len(carry) :], strict=True)]
        return [*chosen(last[: len(carry)], marks), *rows]

    while not is_within(block, FEWEST_STEPS - 1):
        try:
            return trace_closed(all_steps, specs_of(graph.inputs), "a loop"), marks
        except TooWide as error:
            block = min(_BLOCK_ELEMENTS // error.args[0], block - 1)
        except Dependent:
            break
    return None


def _unchecked(graph: Graph) -> Graph:
    nodes = [
        replace(x, op=replace(x.op, may_raise=False), attributes=with_graphs(_unchecked, x.op, x.attributes))
        if x.may_raise
        else x
        for x in graph.nodes
    ]
    return replace(graph, nodes=nodes)
