"""Turns Python functions into the graphs of one op, such as a loop's body or the branches of a condition.

Whatever the functions take from outside becomes explicit. Every graph takes the `shared` tensors (closures
and Variables that are read), then the `state` (Variables that are assigned), then its own arguments. It
returns the new state, then its own results.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

from autotape.core.convert import operand
from autotape.core.dispatch import active, release, run
from autotape.core.interpreter import VariableLink
from autotape.core.locks import to_completion
from autotape.core.origins import Origin, origin_of
from autotape.core.primitives import STOP_GRADIENT
from autotape.core.tensor import Shaped, Tensor, TensorLike
from autotape.core.variable import ASSIGNING
from autotape.errors import user_line
from autotape.graph.ir import Graph, Value
from autotape.graph.tracer import Tracer, standing_in
from autotape.tape.record import Cut, Inside
from autotape.tape.recorder import Recorder

Tensors = Sequence[Tensor]


class Trace(NamedTuple):
    tracer: Tracer
    inputs: list[Value]
    outputs: list[Value]
    origins: Sequence[Origin | None] = ()  # of the outputs, if they are gradients

    @classmethod
    def of(cls, tracer: Tracer, inputs: Sequence[Value], results: Iterable[TensorLike]) -> Self:
        tensors = list(map(operand, results))
        return cls(tracer, list(inputs), list(map(tracer.value_of, tensors)), list(map(origin_of, tensors)))


def trace(function: Callable[..., Sequence[TensorLike]], specs: Sequence[Shaped], tracer: Tracer) -> Trace:
    with tracer.running():
        arguments = [tracer.new_tensor(spec) for spec in specs]
        inputs = [argument._data for argument in arguments]
        return Trace.of(tracer, inputs, function(*arguments))


class Staged:
    def __init__(self, *traces: Trace) -> None:
        tracers = [each.tracer for each in traces]
        captures = {key: tensor for tracer in tracers for key, (tensor, _) in tracer.captures.items()}
        captures |= {t.placement: t.placement.anchor for t in tracers if t.placement}
        read = {key: variable for tracer in tracers for key, (variable, _) in tracer.reads.items()}
        self.captured = list(captures.values())
        self.read: list[Any] = list(read.values())
        self.written: list[Any] = [v for key, v in read.items() if any(key in t.writes for t in tracers)]
        self.graphs = [self._graph(each, captures) for each in traces]
        for tracer in tracers:
            tracer.let_variables_go()

    def shared(self) -> list[Tensor]:
        return [*self.captured, *map(operand, self.read)]

    def state(self) -> list[Tensor]:
        return [
            run(STOP_GRADIENT, (active().nearest(VariableLink).read_for_update(v),), {}) for v in self.written
        ]

    def finish(
        self, inputs: Sequence[Tensor], results: Sequence[Tensor], varies: Callable[[list[bool]], list[bool]]
    ) -> list[Tensor]:
        """Assign the state, and give the op's other results. `varies` says which of them marked inputs reach.

        A tape tracks all results of an op, but should hold on only to those that vary with its sources.
        """
        link, results, count = active(), list(results), len(self.written)
        reached = [False] * count
        for record in link.records:
            marks = [record.is_recording(tensor) for tensor in inputs]
            if not any(marks):
                continue
            found = varies(marks)
            reached = [a or b for a, b in zip(reached, found, strict=False)]
            # A tape beneath a vmap knows these tensors by other IDs.
            if all(type(each) is Recorder for each in link.chain() if record in each.records):
                ids, line = [tensor._id for tensor in inputs], user_line()
                for position, (x, is_reached) in enumerate(zip(results, found, strict=False)):
                    record.cuts[x._id] = Cut("inside", line, Inside(ids, varies, self.graphs, position))
                    if not is_reached:
                        record.tracked.discard(x._id)
        state = [
            x if is_reached else run(STOP_GRADIENT, (x,), {})
            for x, is_reached in zip(results, reached, strict=False)
        ]
        for value in state:  # all or none
            release(value, ASSIGNING, False)

        def assign() -> None:
            for variable, value in zip(self.written, state, strict=True):
                variable.assign(value)

        to_completion(assign)
        return results[count:]

    def _graph(self, traced: Trace, captures: dict[Any, Tensor]) -> Graph:
        tracer = traced.tracer

        def value_for(table: dict[Any, Any], key: Any, model: Tensor) -> Value:
            return table[key][1] if key in table else Value(model.shape, model.dtype, tracer)

        shared = [value_for(tracer.captures, key, tensor) for key, tensor in captures.items()]
        reads = {v._id: value_for(tracer.reads, v._id, v) for v in self.read}
        state, finals, opening = [], [], []
        for variable in self.written:
            initial = reads[variable._id]
            current, reads[variable._id] = (Value(initial.shape, initial.dtype, tracer) for _ in range(2))
            opening.append(standing_in(current, reads[variable._id], initial))
            state.append(current)
            finals.append(tracer.writes[variable._id].value if variable._id in tracer.writes else current)
        captured = {tensor._id: value for tensor, value in tracer.captures.values() if tensor._id > 0}
        inputs = [*shared, *reads.values(), *state, *traced.inputs]
        return Graph(inputs, opening + tracer.nodes, finals + traced.outputs, captured)
