"""Turns Python functions into the graphs of one op, such as a loop's body or the branches of a condition.

Whatever the functions take from outside becomes explicit. Every graph takes the `shared` tensors (closures
and Variables that are read), then the `state` (Variables that are assigned), then its own arguments. It
returns the new state, then its own results.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from autotape.core.convert import operand
from autotape.core.dispatch import active, run
from autotape.core.graph import Graph, Value
from autotape.core.registry import OPS
from autotape.core.tensor import Tensor, TensorLike
from autotape.core.tracing import Tracer, standing_in


class Trace(NamedTuple):
    tracer: Tracer
    inputs: list[Value]
    outputs: list[Value]


def trace(function: Callable[..., Sequence[TensorLike]], specs: Sequence[Any], tracer: Tracer) -> Trace:
    with tracer.running():
        arguments = [tracer.new_tensor(spec) for spec in specs]
        inputs = [argument._data for argument in arguments]
        return Trace(tracer, inputs, [tracer.value_of(operand(result)) for result in function(*arguments)])


class Staged:
    def __init__(self, *traces: Trace) -> None:
        tracers = [each.tracer for each in traces]
        captures = {key: tensor for tracer in tracers for key, (tensor, _) in tracer.captures.items()}
        read = {key: variable for tracer in tracers for key, (variable, _) in tracer.reads.items()}
        self.captured = list(captures.values())
        self.read: list[Any] = list(read.values())
        self.written: list[Any] = [v for key, v in read.items() if any(key in t.writes for t in tracers)]
        self.graphs = [self._graph(each, captures) for each in traces]

    def shared(self) -> list[Tensor]:
        return [*self.captured, *map(operand, self.read)]

    def state(self) -> list[Tensor]:
        return [run(OPS["stop_gradient"], (active().read_for_update(v),), {}) for v in self.written]

    def assign(self, values: Sequence[Tensor], varies: Sequence[bool]) -> None:
        """A tape tracks all results of an op, but should refuse only those that vary with its sources."""
        for variable, value, is_varying in zip(self.written, values, varies, strict=False):
            variable.assign(value if is_varying else run(OPS["stop_gradient"], (value,), {}))

    def _graph(self, traced: Trace, captures: dict[Any, Tensor]) -> Graph:
        tracer = traced.tracer

        def value_for(table: dict[Any, Any], key: Any, like: Tensor) -> Value:
            return table[key][1] if key in table else Value(like.shape, like.dtype, tracer)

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


def recorded(tensors: Sequence[Tensor]) -> list[bool]:
    """Which of the tensors some tape is recording."""
    records = active().records
    return [any(record.is_recording(tensor) for record in records) for tensor in tensors]
