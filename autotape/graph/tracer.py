"""The tracer: an end of the interpreter chain that writes ops into a Graph in place of computing them."""

import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from autotape.core.convert import operand
from autotape.core.dispatch import EAGER, IN_BACKWARD, active, example_number, interpreting
from autotape.core.interpreter import ExampleLink, GuardLink, Reader, VariableLink
from autotape.core.layout import assumed_orders, gives_c_order
from autotape.core.op import Attributes, Family, Inputs, Op
from autotape.core.origins import pass_origin_on
from autotape.core.placement import Placement, placement_of
from autotape.core.sharing import private
from autotape.core.tensor import (
    BORROWED,
    Shaped,
    Spec,
    Tensor,
    TensorLike,
    arrays_in,
    is_concrete,
    next_id,
    wrap,
)
from autotape.core.variable import ASSIGNING
from autotape.errors import Line, TraceError, user_line
from autotape.graph.ir import Graph, Node, Value
from autotape.graph.shape_rules import infer
from autotape.ops.custom import CustomRule, custom_op, custom_rule
from autotape.sizes.symbolic import has_sizes

_VAST = 2**16
_TO_ORIGIN = CustomRule(lambda upstreams, wanted: [None, upstreams[0]], "to_variable")


class Write(NamedTuple):
    value: Value
    as_read: Value


class Tracer(VariableLink, GuardLink, ExampleLink):
    """Traces one function. What it takes from outside becomes further inputs of the graph:

    `captures` are tensors from closures, which a tape outside may be watching; `reads` are Variables.
    Assignments are held back in `writes`.
    """

    def __init__(self, title: str) -> None:
        self.below = self
        self.outer = active()
        self.records, self.record_keys = self.outer.records, self.outer.record_keys
        *_, end = self.outer.chain()
        # One list for all nested tracers. It gets an item if a write has taken inputs to be in C order.
        self.order_matters: list[bool] = end.order_matters if isinstance(end, Tracer) else []
        # Likewise, the values that Python has asked to see. NumPy hides some of the errors that this raises.
        self.wanted: list[Value] = end.wanted if isinstance(end, Tracer) else []
        self.title = title
        self.is_open = False
        self.first_id: float = next_id()
        self.nodes: list[Node] = []
        self.placement: Placement | None = None  # that of its constants
        self._pinned: dict[Any, Op] = {}
        self.created: dict[int, Tensor] = {}  # the Variables that it made and used
        self.captures: dict[Any, tuple[Tensor, Value]] = {}
        self.reads: dict[int, tuple[Tensor, Value]] = {}
        self.writes: dict[int, Write] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        self.is_open = True
        try:
            with interpreting(self):
                yield
        finally:
            self.is_open = False
            self.outer, self.records = EAGER, ()  # a cached graph must not keep tapes alive

    def new_tensor(self, spec: Shaped) -> Tensor:
        return wrap(Value(spec.shape, spec.dtype, self))

    def value_of(self, tensor: Tensor) -> Value:
        data = tensor._data
        if type(data) is Value and data.trace is self:
            return data
        if self._is_constant(tensor):
            self.placement = self.placement or placement_of(data.shape)
            return Value(
                data.shape, data.dtype, self, data.copy() if tensor._id == BORROWED else private(data)
            )
        key = (tensor._id, id(data))  # a Variable's values all have one ID
        if key not in self.captures:
            if type(data) is Value and not (data.trace and data.trace.is_open):
                raise data.refusal("Using it")
            self.captures[key] = wrap(data, tensor._id), Value(data.shape, data.dtype, self)
        return self.captures[key][1]

    def _is_constant(self, tensor: Tensor) -> bool:
        """Whether its values are known, and no tape outside the trace can want its gradient."""
        return is_concrete(tensor._data) and (
            tensor._id > self.first_id or tensor._id == BORROWED or tensor._data.dtype.kind not in "fc"
        )

    def apply(self, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
        result = self.folded(op, inputs, attributes)
        return self.add_node(op, inputs, attributes) if result is None else result

    def folded(self, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
        """The result, if it can be had while tracing."""
        if all(map(self._is_constant, inputs)) and _may_fold(op, inputs) and not has_sizes(attributes):
            with suppress(Exception):  # it will raise again, if that code ever runs
                return EAGER.apply(op, inputs, attributes)
        return None

    def keeps_checks(self) -> bool:
        return not IN_BACKWARD.get()

    def line_of(self, op: Op) -> Line | None:
        return op.line or user_line()

    def add_node(self, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
        # As a tape does, the graph keeps the rule that the op has now.
        may_raise, line = op.may_raise and self.keeps_checks(), self.line_of(op)
        if (key := (op, op.gradient, may_raise, line)) not in self._pinned:
            self._pinned[key] = replace(op, overridden=0, may_raise=may_raise, line=line)
        op = self._pinned[key]
        values = tuple(map(self.value_of, inputs))
        inferred = infer(op, values, attributes)
        several = not isinstance(inferred, Spec)
        results = tuple(map(self.new_tensor, [inferred] if isinstance(inferred, Spec) else inferred))
        self.nodes.append(Node(op, values, attributes, tuple(result._data for result in results), several))
        if several:
            return results
        results[0]._data.in_c_order = gives_c_order(op, inputs)
        pass_origin_on(inputs, results[0])
        return results[0]

    def read(self, variable: Tensor) -> Tensor:
        return self._read(variable, self.writes)

    read_for_update = read

    def _read(self, variable: Tensor, writes: dict[int, Write]) -> Tensor:
        if variable._id in writes:
            return wrap(writes[variable._id].as_read, variable._id)
        if self._stays_concrete(variable):
            return wrap(variable._data)
        return wrap(self._initial_value(variable), variable._id)

    def _stays_concrete(self, variable: Tensor) -> bool:
        """True of the state of a generator that was made here, so that it can draw a new layer's weights."""
        if not self.is_open or not -variable._id > self.first_id > 0:
            return False
        self.created[variable._id] = variable
        return variable._data.dtype == np.uint64 and variable._id not in self.reads

    def _initial_value(self, variable: Tensor) -> Value:
        if variable._id not in self.reads:
            if not self.is_open:
                raise TraceError(
                    f"a custom gradient inside {self.title} reads a Variable that the forward pass did not. "
                    "Read it there too, as in `scale = variable.copy()`."
                )
            self.reads[variable._id] = variable, (value := Value(variable.shape, variable.dtype, self))
            value.in_c_order = True
        return self.reads[variable._id][1]

    def assign(self, variable: Tensor, value: Tensor) -> None:
        if placement := placement_of(value.shape):
            raise placement.refusal(ASSIGNING)
        if self._stays_concrete(variable) and self._is_constant(value):
            return EAGER.assign(variable, value)
        written, as_read = self.value_of(value), Value(variable.shape, variable.dtype, self)
        self.nodes.append(standing_in(written, self._initial_value(variable), as_read))
        self.writes[variable._id] = Write(written, as_read)

    def freeze(self) -> Reader:
        writes = dict(self.writes)
        return lambda variable: self._read(variable, writes)

    def release(self, tensor: Tensor, action: str, on_purpose: bool) -> None:
        self.outer.nearest(GuardLink).release(tensor, action, on_purpose)

    def example_number(self) -> tuple[Any, int]:
        return example_number(self.outer)

    def let_variables_go(self) -> None:
        """Its graph's values refer to it, and must not keep a Variable alive."""
        self.reads = {key: (weakref.proxy(variable), value) for key, (variable, value) in self.reads.items()}

    def check_write(self, tensor: Tensor) -> None:
        if assumed_orders(tensor._data):
            self.order_matters[:] = [True]
        self.before_write(tensor)

    def before_write(self, tensor: Tensor) -> None:
        if tensor._id < self.first_id:
            raise TraceError(
                f"{self.title} writes into a tensor from outside at {user_line()}, which traced code cannot "
                "do. Write `x = x + y` in place of `x += y`, write into x.copy(), or keep the state in an "
                "at.Variable."
            )


def _may_fold(op: Op, inputs: Inputs) -> bool:
    """A user's opaque op may differ from call to call, and a broadcast constant may be vast."""
    if op.holds_graphs or op.is_collective or op.is_guess or op.has_effects or op.uses_stack:
        return False
    arrays = [arrays_in(x._data)[0] for x in inputs]
    return op.family is Family.VIEW or not any(x.size > _VAST and 0 in x.strides for x in arrays)


def standing_in(value: Value, origin: Value, result: Value) -> Node:
    """`result` is `value`, but its gradient goes to `origin`: all of a Variable's values are one source."""
    return Node(custom_op.op, (value, origin), {"count": 1, "backward": _TO_ORIGIN}, (result,), True)


def has_backward_function(node: Node) -> bool:
    """Such a function holds tensors of the trace that made it."""
    return custom_rule(node.op, node.attributes) not in (None, _TO_ORIGIN)


@dataclass
class Outside:
    """What a function that is compiled apart takes besides its arguments: further inputs of its graph."""

    tensors: list[Tensor] = field(default_factory=list)
    variables: list[Tensor] = field(default_factory=list)
    is_known: bool = False


def trace_closed(
    function: Callable[..., Sequence[TensorLike]],
    specs: Sequence[Shaped],
    title: str,
    outside: Outside | None = None,
) -> Graph:
    """The graph of a function to which concrete tensors are constants. The first trace fills `outside`."""
    with interpreting(EAGER):
        tracer = Tracer(title)
    tracer.first_id, outside = -math.inf, outside or Outside(is_known=True)
    with tracer.running():
        arguments = [tracer.new_tensor(spec) for spec in specs]
        inputs = [argument._data for argument in arguments]
        tracer.captures = {
            (x._id, id(x._data)): (x, Value(x.shape, x.dtype, tracer)) for x in outside.tensors
        }
        for variable in outside.variables:
            tracer.read(variable)
        outputs = [tracer.value_of(operand(result)) for result in function(*arguments)]
    taken = [*tracer.captures.values(), *tracer.reads.values()]
    if not outside.is_known:
        outside.tensors, outside.variables = (
            [x for x, _ in some.values()] for some in (tracer.captures, tracer.reads)
        )
        outside.is_known = True
    if tracer.writes or len(taken) != len(outside.tensors) + len(outside.variables):
        raise TraceError(
            f"{title} is compiled apart, so a custom gradient in it cannot assign Variables. "
            "Open the tape inside the compiled function, and use at.scan for loops."
        )
    return Graph(inputs + [value for _, value in taken], tracer.nodes, outputs)
