"""`at.Device`: a link of the chain that users write."""

import math
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, Self

from autotape.api.registry import find_op
from autotape.context import local
from autotape.control.callee import Callee
from autotape.control.staging import trace
from autotape.core.convert import operand, owned
from autotape.core.dispatch import active, beneath, interpreting, leave, push, run
from autotape.core.interpreter import DeviceLink, Interpreter
from autotape.core.op import Attributes, Inputs, Op
from autotape.core.tensor import Tensor, next_id
from autotape.errors import ArgumentTypeError
from autotape.graph.evaluate import replay
from autotape.graph.ir import Graph
from autotape.graph.tracer import Tracer
from autotape.ops.numpy.elementwise import copy_op

# The op that `execute` was called for. It may be private, or carry an overridden rule.
_EXECUTING: ContextVar[Op | None] = local("autotape_executing", None)


class Device:
    """Inside `with device:`, every op passes through `execute`. Subclasses log, change or replace it."""

    def execute(self, op_name: str, inputs: Sequence[Tensor], attributes: dict[str, Any]) -> Any:
        """Run an op, and return its tensor, or its tuple of them.

        This version passes the op on. Ops that an override runs itself do not come back to this device.
        """
        op = _EXECUTING.get()
        op = op if op is not None and op.name == op_name else find_op(op_name)
        return active().apply(op, tuple(map(operand, inputs)), dict(attributes))

    def __enter__(self) -> Self:
        push(_Link(active(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        leave(lambda link: type(link) is _Link and link.device is self)


class _Link(DeviceLink):
    __slots__ = ("device",)
    device: Device

    def __init__(self, below: Interpreter, device: Device) -> None:
        super().__init__(below)
        self.device = device

    def apply(self, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
        with interpreting(beneath(self)):
            if op.holds_graphs:
                return active().apply(op, inputs, {key: self._within(x) for key, x in attributes.items()})
            first_id, token = next_id(), _EXECUTING.set(op)
            try:
                result = self.device.execute(op.name, inputs, dict(attributes))
            finally:
                _EXECUTING.reset(token)
            if isinstance(result, tuple | list):
                return tuple([self._checked(part, op, first_id) for part in result])
            return self._checked(result, op, first_id)

    def _checked(self, result: Any, op: Op, first_id: int) -> Tensor:
        if result is None:
            raise ArgumentTypeError(
                f"{type(self.device).__name__}.execute returned None for {op.name!r}. Return the op's "
                "result, as in `return super().execute(op_name, inputs, attributes)`."
            )
        tensor = owned(result)
        # Tapes need a new ID, even if the device hands back an input or a tensor that it keeps.
        return tensor if tensor._id > first_id and tensor._view is None else run(copy_op.op, (tensor,), {})

    def _within(self, item: Any) -> Any:
        """The body of a loop or a branch, after its ops have passed through the device."""
        if isinstance(item, Callee):
            return item.variant(item.__name__, lambda: self._within(item.graph()), item.results)
        if not isinstance(item, Graph):
            return item

        def body(*inputs: Tensor) -> list[Tensor]:
            with interpreting(self.over(active())):
                return replay(item, inputs)

        tracer = Tracer(f"a loop or a branch on {type(self.device).__name__}")
        tracer.first_id = -math.inf  # the tensors that the device keeps are constants
        traced = trace(body, item.inputs, tracer)
        if tracer.reads or tracer.captures:
            raise ArgumentTypeError(
                f"{type(self.device).__name__}.execute uses a Variable or a traced tensor of its own, which "
                "it cannot do inside a compiled loop or branch. Keep its settings in plain attributes."
            )
        return Graph(traced.inputs, tracer.nodes, traced.outputs)

    def over(self, below: Interpreter) -> DeviceLink:
        return _Link(below, self.device)
