"""The branch: its op, with staging, pruning, batching and gradient."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from autotape.control.batching import by_example, replay_batch, replay_chosen, traced_batch
from autotape.control.bodies import reversed_body
from autotape.control.pullback import Upstreams, both, placed_apart, present
from autotape.control.pushforward import Pushed, Slots, moving, push_through
from autotape.control.reverse_pass import Surroundings, no_link, reversing
from autotape.control.staging import Staged, Tensors, Trace, trace
from autotape.core.op import ControlFlow, Family, Op, Result
from autotape.core.origins import Origin, set_origin
from autotape.core.tensor import Array, Tensor
from autotape.core.tree import flatten
from autotape.errors import ReplicaError, user_line
from autotape.forward.tangents import Carried
from autotape.gradients.declare import gradient_of
from autotape.graph.evaluate import evaluate
from autotape.graph.ir import Graph, Node, has_collective, specs_of
from autotape.graph.marks import Marks, chosen, placed_outputs, spread, varying
from autotape.graph.prune import prune, trimmed, used_inputs, with_inputs
from autotape.graph.tracer import Tracer
from autotape.ops.batching import Batch
from autotape.ops.declare import primitive
from autotape.ops.numpy.creation import zeros


def diverging(count: int, *graphs: Graph) -> list[bool]:
    if any(has_collective(node.op, node.attributes) for graph in graphs for node in graph.nodes):
        raise ReplicaError(
            f"the condition of the cond or while_loop at {user_line()} differs between replicas, so they "
            "cannot meet inside it, as sums, means and gradients of shared tensors need. Combine the "
            "condition first, as in device.sum(pred) > 0, or move those out."
        )
    return [True] * count


def _placements(marks: Marks, *, if_true: Graph, if_false: Graph) -> list[bool]:
    if marks[0]:
        return diverging(len(if_true.outputs), if_true, if_false)
    return list(map(any, zip(*[placed_outputs(g, marks[1:]) for g in (if_true, if_false)], strict=True)))


def _prune(node: Node, live: list[bool], checks: bool) -> Node:
    branches = {name: prune(graph, live, checks) for name, graph in node.attributes.items()}
    used = used_inputs(*branches.values())
    return trimmed(node, [True, *used], live, **{k: with_inputs(g, used) for k, g in branches.items()})


def _batched(
    batch: Batch, op: Op, pred: Tensor, *operands: Tensor, if_true: Graph, if_false: Graph
) -> Result:
    graphs = if_true, if_false
    if batch.holds(pred):

        def results(graph: Graph, chosen: Tensor) -> Tensors:
            return cond_with(
                chosen.any(),
                lambda: replay_chosen(batch, graph, operands, chosen),
                lambda: [batch.whole(zeros(value.shape, value.dtype)) for value in graph.outputs],
            )

        chosen = batch.whole(pred)
        pairs = zip(results(graphs[0], chosen), results(graphs[1], ~chosen), strict=True)
        return tuple([batch.example(by_example(chosen, *pair)) for pair in pairs])
    before, marks = None, [False] * len(graphs[0].outputs)
    while before != marks:
        before = list(marks)
        branches = [
            traced_batch(lambda graph=graph: replay_batch(batch, graph, operands, marks)) for graph in graphs
        ]
    return tuple(batch.examples(staged_cond(pred, *branches), marks))


def _forward(
    inputs: Tensors, tangents: Sequence[Carried], is_rerun: bool, *, if_true: Graph, if_false: Graph
) -> Pushed:
    graphs = if_true, if_false
    slots = Slots([*map(any, zip(*[varying(graph, moving(tangents[1:])) for graph in graphs], strict=True))])

    def branch(graph: Graph) -> Tensors:
        ys, found = push_through(graph, inputs[1:], tangents[1:], is_rerun)
        return [*ys, *slots.pack(ys, found)]

    traced = slots.settled(
        lambda: [trace(functools.partial(branch, g), (), Tracer("a branch")) for g in graphs]
    )
    results, count = staged_cond(inputs[0], *traced), len(if_true.outputs)
    return results[:count], slots.unpack(results[count:])


@primitive(
    "cond",
    Family.OPAQUE,
    control_flow=ControlFlow.COND,
    prune_rule=_prune,
    batching_rule=_batched,
    forward_rule=_forward,
    shape_rule=lambda *_, if_true, if_false: specs_of(if_true.outputs),
    placement_rule=_placements,
)
def cond_op(*inputs: Array, if_true: Graph, if_false: Graph) -> Any:
    """The first input chooses the graph that gets the others."""
    return tuple(evaluate(if_true if inputs[0] else if_false, inputs[1:]))


def staged_cond(pred: Tensor, if_true: Trace, if_false: Trace) -> Tensors:
    staged = Staged(if_true, if_false)
    inputs = [*staged.shared(), *staged.state()]
    results = cond_op(pred, *inputs, if_true=staged.graphs[0], if_false=staged.graphs[1])
    found = staged.finish(
        inputs,
        results,
        lambda marks: list(map(any, zip(*[varying(g, marks) for g in staged.graphs], strict=True))),
    )
    return with_origins(found, if_true, if_false)


def with_origins(results: Tensors, if_true: Trace, if_false: Trace) -> Tensors:
    """A result that is a gradient on both sides may be unused if it may be on either."""
    for result, a, b in zip(results, if_true.origins, if_false.origins, strict=False):
        if a and b and a.shape == b.shape:
            set_origin(result, Origin(a.variables | b.variables, a.shape, a.may_be_unused or b.may_be_unused))
    return results


def cond_with(pred: Tensor, if_true: Callable[[], Tensors], if_false: Callable[[], Tensors]) -> Tensors:
    return staged_cond(pred, *[trace(branch, (), Tracer("a branch")) for branch in (if_true, if_false)])


@gradient_of("cond")
def _gradient(
    g: Upstreams, inputs: Tensors, out: Tensors, if_true: Graph, if_false: Graph, wanted: Marks
) -> Any:
    def differentiate(g: Upstreams, around: Surroundings) -> list[Any]:
        marks: Marks = both(wanted[1:], used_inputs(prune(if_true, present(g)), prune(if_false, present(g))))
        pred, operands = inputs[0], placed_apart(inputs[1:], marks, g)
        sources, marks = around.sources(operands, marks, 1)
        totals = around.totals(chosen(operands, marks), [*inputs, *flatten(list(g))[0]])
        first, second = (
            reversed_body(branch, sources, marks, (), lambda pullback, _: pullback(g, totals))
            for branch in (if_true, if_false)
        )
        links = [*first.links, *second.links]
        attributes = {
            name: replace(
                body.forward,
                outputs=[*[x if x in body.links else no_link() for x in links], *body.forward.outputs],
            )
            for name, body in (("if_true", first), ("if_false", second))
        }
        around.run_forward(cond_op.op, [pred, *operands], attributes, [first, second])
        found: Any = first.structure.unflatten(staged_cond(pred, first.backward, second.backward))
        return [None, *spread(found, marks)]

    return reversing(differentiate, g, out, if_true, if_false)
