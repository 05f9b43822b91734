"""Gradients of loops, branches and calls. Each recomputes its graph from that graph's inputs."""

import operator
from collections.abc import Sequence
from typing import Any

from autotape.core.backward import Upstream
from autotape.core.collectives import replicated
from autotape.core.dispatch import is_tracing
from autotape.core.doubt import Cotangent
from autotape.core.graph import Graph, chosen, spread
from autotape.core.guesses import guess
from autotape.core.linearity import TRANSPOSING
from autotape.core.prune import prune, pruned_body, used_inputs
from autotape.core.registry import register_gradient
from autotape.core.replay import no_gradient, pull_back, replay, varying_in_loop
from autotape.core.sizes import is_parallel, replicas_of
from autotape.core.tensor import Tensor
from autotape.core.tracing import trace_closed
from autotape.core.tree import flatten, tree_map
from autotape.ops.control import Callee, Tensors, call_op, cond_with, scan_with, specs_of
from autotape.ops.creation import arange

Upstreams = Sequence[Upstream | None]
Marks = tuple[bool, ...]


def _both(first: Sequence[bool], second: Sequence[bool]) -> Marks:
    """An input that no used result depends on gets no gradient: a zero could meet an infinity later."""
    return tuple(a and b for a, b in zip(first, second, strict=True))


def _present(upstreams: Upstreams) -> Marks:
    return tuple(g is not None for g in upstreams)


def _apart(inputs: Tensors, marks: Marks, results: Upstreams) -> Tensors:
    """If all results are parallel, so are the gradients: the replicas meet after the op, not inside it."""
    present = flatten(list(results))[0]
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
        no_gradient(x, g) if upstream is None else upstream
        for x, upstream in zip(out, g[:carries], strict=False)
    ]
    sums = [no_gradient(x, g) for x in chosen(inputs[:shared], summed)]
    rows, used = [*out[len(out) - carries :], *inputs[shared + carries :]], _present(g[carries:])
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


@register_gradient("cond")
def cond_gradient(g: Upstreams, inputs: Tensors, if_true: Graph, if_false: Graph, wanted: Marks) -> Any:
    marks = _both(wanted[1:], used_inputs(prune(if_true, _present(g)), prune(if_false, _present(g))))
    operands = _apart(inputs[1:], marks, g)

    def backward(branch: Graph) -> Any:
        return lambda: flatten(pull_back(branch, operands, marks, g))[0]

    return [None, *spread(_like(g, cond_with(inputs[0], backward(if_true), backward(if_false))), marks)]


def _like(upstreams: Upstreams, leaves: Tensors) -> Sequence[Upstream]:
    """The leaves as gradients of the kind that the upstreams are."""
    if Cotangent not in map(type, upstreams):
        return leaves
    return [Cotangent(*leaves[i : i + 3]) for i in range(0, len(leaves), 3)]


@register_gradient("call")
def call_gradient(g: Upstreams, inputs: Tensors, callee: Callee, wanted: Marks) -> Any:
    used = _present(g)
    marks = _both(wanted[1:], callee.inputs_behind(used))

    def pulled_back(upstreams: Sequence[Upstream]) -> Sequence[Upstream]:
        leaves, structure = flatten(list(upstreams))
        backward = callee.gradient(specs_of(inputs[1:]), specs_of(leaves), structure, marks, used)
        return _like(upstreams, call_op(*inputs, *leaves, *backward.further_inputs(), callee=backward))

    given = chosen(g, used)
    found: Any = pulled_back(given) if any(marks) else ()
    # A program with guesses needs a third of that. In forward mode it could not tell that a guess was wrong.
    if found and type(given[0]) is Cotangent and is_tracing() and not TRANSPOSING.get():
        usual: Any = pulled_back([part.gradient for part in given])
        found = [
            whole._replace(gradient=guess(x, whole.gradient)) for x, whole in zip(usual, found, strict=True)
        ]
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
