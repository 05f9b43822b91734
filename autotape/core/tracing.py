"""The tracer: an end of the interpreter chain that writes ops into a Graph in place of computing them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from autotape.core.convert import operand
from autotape.core.dispatch import EAGER, Inputs, Interpreter, Reader, active, interpreting
from autotape.core.graph import Graph, Node, Value
from autotape.core.inference import infer
from autotape.core.registry import Attributes, Op, Spec
from autotape.core.tensor import BORROWED, Tensor, TensorLike, next_id, wrap


class Tracer(Interpreter):
    """Traces one function. What it takes from outside becomes further inputs of the graph:

    `captures` are tensors from closures, which a tape outside may be watching; `reads` are Variables.
    Assignments are held back in `writes`.
    """

    def __init__(self, title: str) -> None:
        self.below = self
        self.outer = active()
        self.records, self.record_keys = self.outer.records, self.outer.record_keys
        self.title = title
        self.is_open = False
        self.first_id = next_id()
        self.nodes: list[Node] = []
        self.by_tensor_id: dict[int, Value] = {}
        self.captures: dict[Any, tuple[Tensor, Value]] = {}
        self.reads: dict[int, tuple[Tensor, Value]] = {}
        self.writes: dict[int, tuple[Tensor, Value]] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        self.is_open = True
        try:
            with interpreting(self):
                yield
        finally:
            self.is_open = False
            self.outer, self.records = EAGER, ()  # a cached graph must not keep tapes alive

    def new_tensor(self, spec: Any) -> Tensor:
        tensor = wrap(Value(spec.shape, spec.dtype, self))
        self.by_tensor_id[tensor._id] = tensor._data
        return tensor

    def value_of(self, tensor: Tensor) -> Value:
        data = tensor._data
        if type(data) is Value and data.trace is self:
            return data
        if self._is_constant(tensor):
            return Value(data.shape, data.dtype, self, data.copy() if tensor._id == BORROWED else data)
        if type(data) is Value and not (data.trace and data.trace.is_open):
            raise data.refusal("Using it")
        key = (tensor._id, id(data))  # a Variable's values all have one ID
        if key not in self.captures:
            self.captures[key] = wrap(data, tensor._id), Value(data.shape, data.dtype, self)
            self.by_tensor_id[tensor._id] = self.captures[key][1]
        return self.captures[key][1]

    def _is_constant(self, tensor: Tensor) -> bool:
        """Whether its values are known, and no tape outside the trace can want its gradient."""
        return type(tensor._data) is np.ndarray and (
            tensor._id > self.first_id or tensor._id == BORROWED or tensor._data.dtype.kind not in "fc"
        )

    def apply(self, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
        if all(map(self._is_constant, inputs)):
            return EAGER.apply(op, inputs, attributes)
        values = tuple(map(self.value_of, inputs))
        inferred = infer(op, values, attributes)
        several = not isinstance(inferred, Spec)
        results = tuple(map(self.new_tensor, inferred if several else [inferred]))
        self.nodes.append(Node(op, values, attributes, tuple(result._data for result in results), several))
        return results if several else results[0]

    def read(self, variable: Tensor) -> Tensor:
        return self._read(variable, self.writes)

    read_for_update = read

    def _read(self, variable: Tensor, writes: dict[int, tuple[Tensor, Value]]) -> Tensor:
        if variable._id in writes:
            return wrap(writes[variable._id][1], variable._id)
        return wrap(self.initial_value(variable), variable._id)

    def initial_value(self, variable: Tensor) -> Value:
        if variable._id not in self.reads:
            if not self.is_open:
                return variable._data
            self.reads[variable._id] = variable, Value(variable.shape, variable.dtype, self)
            self.by_tensor_id[variable._id] = self.reads[variable._id][1]
        return self.reads[variable._id][1]

    def assign(self, variable: Tensor, value: Tensor) -> None:
        # As eagerly, no gradient flows through an assignment.
        self.writes[variable._id] = variable, self.value_of(value)

    def freeze(self) -> Reader:
        writes = dict(self.writes)
        return lambda variable: self._read(variable, writes)

    def release(self, tensor: Tensor, action: str, on_purpose: bool) -> None:
        self.outer.release(tensor, action, on_purpose)

    def check_write(self, tensor: Tensor) -> None:
        self.outer.check_write(tensor)

    def graph(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> Graph:
        return Graph(inputs, self.nodes, outputs, self.by_tensor_id)


def trace_closed(function: Callable[..., Sequence[TensorLike]], specs: Sequence[Any], title: str) -> Graph:
    """The graph of a function that takes nothing from outside but its arguments and constants."""
    tracer = Tracer(title)
    with tracer.running():
        arguments = [tracer.new_tensor(spec) for spec in specs]
        inputs = [argument._data for argument in arguments]
        outputs = [tracer.value_of(operand(result)) for result in function(*arguments)]
    return tracer.graph(inputs, outputs)
