"""Differentiates a graph, by running it again under a tape."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from autotape.control.staging import Tensors
from autotape.core.dispatch import active, run
from autotape.core.placement import broadcast_over, is_placed, placement_of
from autotape.core.tensor import Tensor
from autotape.core.tree import flatten
from autotape.graph.evaluate import replay
from autotape.graph.ir import Graph
from autotape.graph.marks import Marks, chosen
from autotape.graph.reruns import graph_for_rerun
from autotape.ops.numpy.creation import zeros
from autotape.ops.numpy.elementwise import copy_op
from autotape.tape.backward import Upstream
from autotape.tape.rules import cotangent_dtype
from autotape.tape.tape import InnerTape
from autotape.tape.zeros.doubt import DoubtedCotangent

Upstreams = Sequence[Upstream | None]


def pull_back(
    graph: Graph,
    inputs: Tensors,
    wanted: Marks,
    upstreams: Upstreams,
    sweeping: Callable[[Any], AbstractContextManager[object]] = nullcontext,
) -> list[Any]:
    """The gradients of the wanted inputs, of the kind that the upstreams are. None contributes nothing.

    `sweeping` gets the tracer after the forward pass, and gives a context for the backward pass.
    """
    aliases = [run(copy_op.op, (tensor,), {}) for tensor in inputs]
    sources = chosen(aliases, wanted)
    with InnerTape(watch_accessed_variables=False) as tape:
        tape.watch(sources)
        outputs = replay(graph_for_rerun(graph), aliases)
    with sweeping(active()):
        found = tape.pull_back(outputs, sources, upstreams)
    return [no_gradient(x, upstreams) if g is None else g for x, g in zip(sources, found, strict=True)]


def no_gradient(x: Tensor, upstreams: Upstreams) -> Upstream:
    """Zeros for `x`, of the kind that the upstreams are."""
    nothing = zeros(x.shape, cotangent_dtype(x.dtype))
    return (
        DoubtedCotangent(nothing, nothing, nothing) if DoubtedCotangent in map(type, upstreams) else nothing
    )


def as_upstreams_are(upstreams: Upstreams, leaves: Tensors) -> Sequence[Upstream]:
    """The leaves as gradients of the kind that the upstreams are."""
    if DoubtedCotangent not in map(type, upstreams):
        return leaves
    return [DoubtedCotangent(*leaves[i : i + 3]) for i in range(0, len(leaves), 3)]


def both(first: Sequence[bool], second: Sequence[bool]) -> tuple[bool, ...]:
    """An input that no used result depends on gets no gradient: a zero could meet an infinity later."""
    return tuple(a and b for a, b in zip(first, second, strict=True))


def present(upstreams: Upstreams) -> tuple[bool, ...]:
    return tuple(g is not None for g in upstreams)


def placed_apart(inputs: Tensors, marks: Marks, results: Upstreams) -> Tensors:
    """If all results are placed, so are the gradients: the parts meet after the op, not inside it."""
    leaves = flatten(list(results))[0]
    if not all(map(is_placed, leaves)):
        return inputs
    placement = placement_of(*[x.shape for x in leaves])
    return [broadcast_over(x, placement) if mark else x for x, mark in zip(inputs, marks, strict=True)]
