"""The loop of unknown length: its op, with staging, pruning, batching and gradient."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape.control.batching import by_example, replay_batch, replay_chosen, traced_batch
from autotape.control.cond import diverging
from autotape.control.pullback import Upstreams
from autotape.control.pushforward import Pushed, Slots, moving, push_through
from autotape.control.reverse_pass import Surroundings, reversing, with_link_carries
from autotape.control.staging import Staged, Tensors, Trace, trace
from autotape.control.steps import reversed_loop
from autotape.core.op import ControlFlow, Family, Op, Result
from autotape.core.tensor import Array, Spec, Tensor, wrap
from autotape.errors import TraceError
from autotape.forward.tangents import Carried
from autotape.gradients.declare import gradient_of
from autotape.graph.evaluate import evaluate, replay
from autotape.graph.ir import Graph, Node, specs_of
from autotape.graph.marks import Marks, placed_outputs, through_carries, varying_in_loop
from autotape.graph.prune import prune, pruned_body, trimmed, with_inputs
from autotape.graph.residuals import nbytes
from autotape.graph.tracer import Tracer
from autotape.ops.batching import Batch
from autotape.ops.declare import primitive

_USUAL_STEPS = 8  # for weighing what is kept once against what is kept in each step
_VAST_STEP = 2**15  # bytes of residuals, with which a loop inside another may soon outgrow the budget


def _placements(marks: Marks, *, test: Graph, body: Graph) -> list[bool]:
    shared = len(marks) - len(body.outputs)
    carries = through_carries(lambda marks: placed_outputs(body, marks), marks, shared, len(body.outputs))[1]
    if placed_outputs(test, [*marks[:shared], *carries])[0]:
        return diverging(len(carries) + 1, test, body)
    return [*carries, False]


def _prune(node: Node, live: list[bool], checks: bool) -> Node:
    test, live = prune(node.attributes["test"], checks=checks), live[:-1]
    shared = len(node.inputs) - len(live)
    body, used = pruned_body(node.attributes["body"], shared, len(live), live, test, checks=checks)
    return trimmed(node, used, [*live, True], body=body, test=with_inputs(test, used))


def _batched(batch: Batch, op: Op, *inputs: Tensor, test: Graph, body: Graph) -> Result:
    shared, init = inputs[: len(inputs) - len(body.outputs)], inputs[len(inputs) - len(body.outputs) :]
    marks, differs = list(map(batch.holds, init)), [False]

    def given(tensors: Tensors) -> list[Tensor]:
        return [*shared, *batch.examples(tensors[:-1], marks)]

    def going(*tensors: Tensor) -> Tensor:
        return replay_batch(batch, test, given(tensors), differs)[0]

    def step(*tensors: Tensor) -> Tensors:
        """The last carry counts the steps. An example that has finished keeps its values."""
        if not differs[0]:
            return [*replay_batch(batch, body, given(tensors), marks), tensors[-1] + 1]
        chosen = going(*tensors)
        results = [*replay_chosen(batch, body, given(tensors), chosen), tensors[-1] + 1]
        return [by_example(chosen, new, old) for new, old in zip(results, tensors, strict=True)]

    before = None
    while before != marks + differs:
        marks[:] = [marked or differs[0] for marked in marks]
        before = marks + differs
        carry = batch.wholes([*init, wrap(np.zeros((), np.int64))], before)
        tested = traced_batch(lambda *tensors: [going(*tensors).any()], specs_of(carry))
        if before == marks + differs:
            stepped = traced_batch(step, specs_of(carry))
    return tuple(batch.examples(staged_while_loop(tested, stepped, carry), marks + differs))


def _forward(
    inputs: Tensors, tangents: Sequence[Carried], is_rerun: bool, *, test: Graph, body: Graph
) -> Pushed:
    count = len(body.outputs)
    shared = len(inputs) - count
    carried = Slots(varying_in_loop(body, moving(tangents), shared, count)[shared:])

    def step(*carry: Tensor) -> Tensors:
        """The number of steps follows the values."""
        given = [*tangents[:shared], *carried.unpack(carry[count + 1 :])]
        ys, found = push_through(body, [*inputs[:shared], *carry[:count]], given, is_rerun)
        return [*ys, carry[count] + 1, *carried.pack(ys, found)]

    def traced() -> tuple[Trace, Tensors]:
        start = [
            *inputs[shared:],
            wrap(np.zeros((), np.int64)),
            *carried.pack(inputs[shared:], tangents[shared:]),
        ]
        return trace(step, specs_of(start), Tracer("a loop")), start

    stepped, start = carried.settled(traced)
    going = trace(
        lambda *carry: replay(test, [*inputs[:shared], *carry[:count]]), specs_of(start), Tracer("a loop")
    )
    ends = staged_while_loop(going, stepped, start)
    return ends[: count + 1], [*carried.unpack(ends[count + 1 :]), None]


@primitive(
    "while_loop",
    Family.OPAQUE,
    control_flow=ControlFlow.WHILE,
    prune_rule=_prune,
    batching_rule=_batched,
    forward_rule=_forward,
    shape_rule=lambda *_, test, body: [*specs_of(body.outputs), Spec((), np.dtype(np.int64))],
    placement_rule=_placements,
)
def while_op(*inputs: Array, test: Graph, body: Graph) -> Any:
    """The last inputs are the carries. The results are the final carries and the number of steps."""
    values, steps = list(inputs), 0
    shared = len(values) - len(body.outputs)
    while evaluate(test, values)[0]:
        values[shared:], steps = evaluate(body, values), steps + 1
    return (*values[shared:], np.int64(steps))


def staged_while_loop(test: Trace, body: Trace, carry: Tensors) -> Tensors:
    if test.tracer.writes:
        raise TraceError(
            "the condition of a compiled while_loop cannot assign Variables or draw random numbers. "
            "Do that in the body, and carry the outcome."
        )
    staged = Staged(test, body)
    staged.graphs[0].outputs = test.outputs
    shared, carry = staged.shared(), [*staged.state(), *carry]
    *results, _ = while_op(*shared, *carry, test=staged.graphs[0], body=staged.graphs[1])
    return staged.finish(
        [*shared, *carry],
        results,
        lambda marks: varying_in_loop(staged.graphs[1], marks, len(shared), len(carry))[len(shared) :],
    )


@gradient_of("while_loop")
def _gradient(g: Upstreams, inputs: Tensors, out: Tensors, test: Graph, body: Graph, wanted: Marks) -> Any:
    shared, ends = len(inputs) - len(body.outputs), out[:-1]

    def differentiate(g: Upstreams, around: Surroundings) -> list[Any]:
        (counter,) = specs_of(out[-1:])
        loop = reversed_loop(g[:-1], inputs, ends, body, shared, wanted, _USUAL_STEPS, counter, around)
        links = loop.body.links
        attributes = {
            "test": with_link_carries(test, links, shared, gives=False),
            "body": with_link_carries(loop.body.forward, links, shared),
        }
        is_vast = loop.body.nbytes >= max(_VAST_STEP, sum(map(nbytes, body.outputs)) / _USUAL_STEPS)
        count = around.run_forward(while_op.op, loop.inputs, attributes, [loop.body], 1, shared, is_vast)[-1]
        backward = loop.body.backward
        going = trace(lambda left, *_: [left > 0], backward.inputs, Tracer("a loop"))
        return loop.gradients(staged_while_loop(going, backward, [count, *loop.start]))

    return reversing(differentiate, g, out, body)
