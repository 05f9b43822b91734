"""Gradients of loops, branches and calls. Each recomputes its graph from that graph's inputs."""

from collections.abc import Sequence
from typing import Any

from autotape.core.collectives import replicated
from autotape.core.graph import Graph, chosen, spread
from autotape.core.prune import prune, pruned_body, used_inputs
from autotape.core.registry import register_gradient
from autotape.core.replay import pull_back, replay, varying_in_loop
from autotape.core.sizes import is_parallel, replicas_of
from autotape.core.tensor import Tensor
from autotape.core.tracing import trace_closed
from autotape.ops.control import Callee, Tensors, call_op, cond_with, scan_with, specs_of
from autotape.ops.creation import arange, zeros_like

Upstreams = Sequence[Tensor | None]
Marks = tuple[bool, ...]


def _both(first: Sequence[bool], second: Sequence[bool]) -> Marks:
    """An input that no used result depends on gets no gradient: a zero could meet an infinity later."""
    return tuple(a and b for a, b in zip(first, second, strict=True))


def _present(upstreams: Upstreams) -> Marks:
    return tuple(g is not None for g in upstreams)


def _apart(inputs: Tensors, marks: Marks, results: Upstreams) -> Tensors:
    """If all results are parallel, so are the gradients: the replicas meet after the op, not inside it."""
    present = [x for x in results if x is not None]
    if not all(map(is_parallel, present)):
        return inputs
    replicas = replicas_of(*[x.shape for x in present])
    return [replicated(x, replicas) if mark else x for x, mark in zip(inputs, marks, strict=True)]


@register_gradient("scan")
def scan_gradient(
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
    marks = _both(
        varying_in_loop(body, wanted, shared, carries),
        pruned_body(body, shared, carries, list(_present(g)))[1],
    )
    inputs = _apart(inputs, marks, [*chosen(out[:carries], marks[shared : shared + carries]), *g])
    summed, carried = marks[:shared], marks[shared : shared + carries]
    finals = [
        zeros_like(x) if upstream is None else upstream for x, upstream in zip(out, g[:carries], strict=False)
    ]
    start = [*map(zeros_like, chosen(inputs[:shared], summed)), *chosen(finals, carried)]
    rows, used = [*out[len(out) - carries :], *inputs[shared + carries :]], _present(g[carries:])

    def step(*tensors: Tensor) -> Tensors:
        sums, g_carry = tensors[: sum(summed)], tensors[sum(summed) : len(start)]
        row, g_row = tensors[len(start) :][: len(rows)], tensors[len(start) + len(rows) :]
        found = pull_back(
            body, [*inputs[:shared], *row], marks, spread(g_carry, carried) + spread(g_row, used)
        )
        return [*[total + part for total, part in zip(sums, found, strict=False)], *found[len(sums) :]]

    ends, stacked = scan_with(step, start, rows + chosen(g[carries:], used), length, not reverse)
    return spread([*ends, *stacked], marks)


@register_gradient("cond")
def cond_gradient(g: Upstreams, inputs: Tensors, if_true: Graph, if_false: Graph, wanted: Marks) -> Any:
    marks = _both(wanted[1:], used_inputs(prune(if_true, _present(g)), prune(if_false, _present(g))))
    operands = _apart(inputs[1:], marks, g)

    def backward(branch: Graph) -> Any:
        return lambda: pull_back(branch, operands, marks, g)

    return [None, *spread(cond_with(inputs[0], backward(if_true), backward(if_false)), marks)]


@register_gradient("call")
def call_gradient(g: Upstreams, inputs: Tensors, callee: Callee, wanted: Marks) -> Any:
    used = _present(g)
    marks = _both(wanted[1:], callee.inputs_behind(used))
    backward = callee.gradient(specs_of(inputs[1:]), specs_of(chosen(g, used)), marks, used)
    found = (
        call_op(*inputs, *chosen(g, used), *backward.further_inputs(), callee=backward) if any(marks) else ()
    )
    return [None, *spread(found, marks)]


@register_gradient("while_loop")
def while_gradient(g: Upstreams, inputs: Tensors, out: Tensors, body: Graph, wanted: Marks) -> Any:
    shared, specs = len(inputs) - len(body.outputs), specs_of([out[-1], *inputs])

    def as_scan(bound: int) -> Graph:
        def loop(steps: Tensor, *values: Tensor) -> Tensors:
            def step(*tensors: Tensor) -> Tensors:
                *carry, position = tensors
                return cond_with(
                    position < steps, lambda: replay(body, [*values[:shared], *carry]), lambda: carry
                )

            return scan_with(step, values[shared:], [arange(bound)], bound)[0]

        return trace_closed(loop, specs, "a while_loop")

    callee = Callee("a while_loop", as_scan, specs_of(body.outputs))
    return call_gradient(g[:-1], [out[-1], out[-1], *inputs], callee, (False, False, *wanted))[2:]
