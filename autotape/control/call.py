"""The call of a function that has a graph of its own: its op, with batching and gradient."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from autotape.control.batching import replay_batch
from autotape.control.callee import Callee
from autotape.control.pullback import Upstreams, as_upstreams_are, both, present
from autotape.control.pushforward import Pushed, push_through
from autotape.control.staging import Tensors
from autotape.core.dispatch import IN_BACKWARD, active, is_tracing
from autotape.core.op import ControlFlow, Family, Op, Result
from autotape.core.placement import axis_in, is_placed, placed_shape, placement_of
from autotape.core.tensor import Array, Spec, Tensor, wrap
from autotape.core.tree import flatten
from autotape.forward.tangents import Carried, Tangent, is_regular, reach_of
from autotape.gradients.declare import gradient_of
from autotape.graph.evaluate import evaluate
from autotape.graph.guesses import guess, verified, without_guesses
from autotape.graph.ir import Graph, specs_of
from autotape.graph.marks import Marks, chosen, spread, varying
from autotape.graph.tracer import Outside, trace_closed
from autotape.ops.batching import Batch
from autotape.ops.declare import primitive
from autotape.tape.backward import Upstream
from autotape.tape.zeros.doubt import DoubtedCotangent


def _batched(batch: Batch, op: Op, *operands: Tensor, callee: Callee) -> Result:
    size = batch.size
    marks = tuple(map(batch.holds, operands))
    wholes = batch.wholes(operands, marks)
    specs, name = specs_of(wholes), f"{callee.__name__} under vmap"

    def build() -> Graph:
        def batched(*tensors: Tensor) -> Tensors:
            own, graph = batch.another(), callee.graph()
            return replay_batch(own, graph, own.examples(tensors, marks), [True] * len(graph.outputs))

        return trace_closed(batched, specs, name)

    results = [
        Spec(
            placed_shape(
                batch.placement or placement_of(spec.shape),
                (size, *spec.shape),
                0 if batch.placement else axis_in((1, *spec.shape)),
            ),
            spec.dtype,
        )
        for spec in callee.results
    ]
    derived = callee.derived.setdefault((size, marks, batch.placement), callee.variant(name, build, results))
    return tuple(map(batch.example, call_op(*wholes, callee=derived)))


def _forward(inputs: Tensors, tangents: Sequence[Carried], is_rerun: bool, *, callee: Callee) -> Pushed:
    graph = callee.graph()
    if is_tracing() or callee.is_inline:
        return push_through(graph, inputs, tangents, is_rerun)
    parts = [
        [] if not isinstance(t, Tangent) else [t.value] if t.reach is None else [t.value, reach_of(t)]
        for t in tangents
    ]
    given, widths = [*inputs, *itertools.chain(*parts)], tuple(map(len, parts))

    def call(gives_reach: bool) -> tuple[Tensors, list[Tensor | Exception | None]]:
        key = widths, is_rerun, gives_reach, IN_BACKWARD.get(), *map(is_placed, given)
        if key not in callee.pushforwards:
            callee.pushforwards[key] = _with_tangents(
                callee, specs_of(given), widths, is_rerun or gives_reach, gives_reach
            )
        derived, outcomes = callee.pushforwards[key]
        results = iter(call_op(*given, *derived.further_inputs(), callee=derived))
        values = [] if gives_reach else [next(results) for _ in graph.outputs]
        return values, [next(results) if x is True else x for x in outcomes]

    # The reach takes a second program, which runs only if a later op asks for it.
    reaches: Any = functools.cache(lambda: call(True)[1])

    def carried(position: int, x: Tensor | Exception | None) -> Carried:
        if not isinstance(x, Tensor):
            return x
        return Tangent(x, None if is_regular(x, False) else lambda: reaches()[position])

    values, outcomes = call(False)
    given[:] = [wrap(x._data, int(x._id)) for x in given]  # so that they keep no earlier tangents alive
    found = list(itertools.starmap(carried, enumerate(outcomes)))
    for position, error in enumerate(tangents):
        if isinstance(error, Exception):
            spoilt = varying(graph, [i == position for i in range(len(inputs))])
            found = [error if is_spoilt else t for t, is_spoilt in zip(found, spoilt, strict=True)]
    return values, found


def _with_tangents(
    callee: Callee, specs: list[Spec], widths: Sequence[int], is_rerun: bool, gives_reach: bool
) -> tuple[Callee, list[Any]]:
    """A function that gives the results and their tangents, or else the reaches, and what each result has.

    `widths` says how many tensors the tangent of each input takes.
    """
    outcomes, outside, name = list[Any](), Outside(), f"the tangent of {callee.__name__}"

    def both(*tensors: Tensor) -> Tensors:
        rest = iter(tensors[len(widths) :])
        given = [Tangent(*[next(rest) for _ in range(width)]) if width else None for width in widths]
        ys, found = push_through(callee.graph(), tensors[: len(widths)], given, is_rerun)
        outcomes.extend(True if isinstance(t, Tangent) else t for t in found)
        present = [t for t in found if isinstance(t, Tangent)]
        return [*map(reach_of, present)] if gives_reach else [*ys, *[verified(t.value) for t in present]]

    graph = trace_closed(both, specs, name, outside)
    exact = without_guesses(graph) if gives_reach else graph
    derived = callee.variant(name, lambda: exact, specs_of(graph.outputs))
    derived.outside = outside
    return derived, outcomes


@primitive(
    "call",
    Family.OPAQUE,
    control_flow=ControlFlow.CALL,
    batching_rule=_batched,
    forward_rule=_forward,
    shape_rule=lambda *_, callee: callee.results,
    placement_rule=lambda marks, callee: callee.placed_results(tuple(marks)),
)
def call_op(*inputs: Array, callee: Callee) -> Any:
    if callee.is_inline:
        return tuple(evaluate(callee.graph(), inputs))
    return tuple(callee.launch(active(), inputs))


@gradient_of("call")
def call_gradient(g: Upstreams, inputs: Tensors, callee: Callee, wanted: Marks) -> Any:
    used = present(g)
    marks = both(wanted, callee.inputs_behind(used))

    def pulled_back(upstreams: Sequence[Upstream]) -> Sequence[Upstream]:
        leaves, structure = flatten(list(upstreams))
        backward = callee.gradient(specs_of(inputs), specs_of(leaves), structure, marks, used)
        return as_upstreams_are(
            upstreams, call_op(*inputs, *leaves, *backward.further_inputs(), callee=backward)
        )

    given = chosen(g, used)
    found: Any = pulled_back(given) if any(marks) else ()
    # A program with guesses needs a third of that.
    if found and type(given[0]) is DoubtedCotangent and is_tracing():
        usual: Any = pulled_back([part.gradient for part in given])
        found = [
            whole._replace(gradient=guess(x, whole.gradient)) for x, whole in zip(usual, found, strict=True)
        ]
    return spread(found, marks)
