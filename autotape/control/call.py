"""The call of a function that has a graph of its own: its op, with batching and gradient."""

from collections.abc import Sequence
from typing import Any

from autotape.control.batching import replay_batch
from autotape.control.callee import Callee
from autotape.control.pullback import Upstreams, as_upstreams_are, both, present
from autotape.control.staging import Tensors
from autotape.core.dispatch import active, is_tracing
from autotape.core.op import ControlFlow, Family, Op, Result
from autotape.core.placement import axis_in, placed_shape, placement_of
from autotape.core.tensor import Array, Spec, Tensor
from autotape.core.tree import flatten
from autotape.gradients.declare import gradient_of
from autotape.graph.evaluate import evaluate
from autotape.graph.guesses import guess
from autotape.graph.ir import Graph, specs_of
from autotape.graph.marks import Marks, chosen, spread
from autotape.graph.tracer import trace_closed
from autotape.ops.batching import Batch
from autotape.ops.declare import primitive
from autotape.tape.backward import Upstream
from autotape.tape.transposition import TRANSPOSING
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


@primitive(
    "call",
    Family.OPAQUE,
    control_flow=ControlFlow.CALL,
    batching_rule=_batched,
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
    # A program with guesses needs a third of that. In forward mode it could not tell that a guess was wrong.
    if found and type(given[0]) is DoubtedCotangent and is_tracing() and not TRANSPOSING.get():
        usual: Any = pulled_back([part.gradient for part in given])
        found = [
            whole._replace(gradient=guess(x, whole.gradient)) for x, whole in zip(usual, found, strict=True)
        ]
    return spread(found, marks)
