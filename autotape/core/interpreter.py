"""The links of the chain through which every op passes: tapes, vmap, devices, and last a tracer or Eager.

Every link sees ops. One that has a further concern derives from the class for that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Protocol, TypeVar

from autotape.core.op import Attributes, Inputs, Op, Result
from autotape.core.tensor import Tensor

Reader = Callable[[Tensor], Tensor]
Link = TypeVar("Link", bound="Interpreter")


class Listener(Protocol):
    """A tape's record, as the core and other threads see it."""

    def overhear(self, op: Op, inputs: Inputs, result: Result) -> None: ...

    def overhear_derivatives(self, origins: Inputs, derivatives: Inputs) -> None: ...

    def has_missed(self, tensor: Tensor) -> bool: ...

    def refuse_if_result(self, tensor: Tensor) -> None: ...


class Interpreter:
    """A link that passes every op on. Subclasses step in where they have something to do."""

    __slots__ = ("below", "record_keys", "records")
    below: Interpreter
    records: tuple[Any, ...]  # the Listeners of the tapes that are open in this context, outermost first
    record_keys: frozenset[int]  # their id()s
    is_passive: ClassVar[bool] = False  # it neither records, batches nor traces
    inspects: ClassVar[bool] = False  # it must see single ops, and not a fused one in their place

    def __init__(self, below: Interpreter) -> None:
        self.below = below
        self.records, self.record_keys = below.records, below.record_keys

    @property
    def is_closed(self) -> bool:
        """Whether its block has ended, though a link above keeps it in the chain."""
        return False

    def apply(self, op: Op, inputs: Inputs, attributes: Attributes) -> Result:
        return self.below.apply(op, inputs, attributes)

    def shortcut(self, op: Op, attributes: Attributes, x: Any, y: Any = None, /) -> Tensor | None:
        """The result of a built-in op with one output, if this link has a short way to it.

        The one or two operands are as the user gave them. A Python number takes its partner's dtype.
        """
        return None

    def chain(self) -> Iterator[Interpreter]:
        link = self
        while link.below is not link:
            yield link
            link = link.below
        yield link

    def nearest(self, concern: type[Link]) -> Link:
        """The first link, from this one down, with a concern that the chain's end has too."""
        link = self
        while not isinstance(link, concern):
            link = link.below
        return link

    def find(self, concern: type[Link]) -> Link | None:
        link = self
        while not isinstance(link, concern):
            if link.below is link:
                return None
            link = link.below
        return link


class VariableLink(Interpreter):
    """Sees Variables being read and assigned."""

    __slots__ = ()

    def read(self, variable: Tensor) -> Tensor:
        """The Variable's value, as a plain tensor with the Variable's ID."""
        return self.below.nearest(VariableLink).read(variable)

    def read_for_update(self, variable: Tensor) -> Tensor:
        """The value that an assignment now would replace, even where `read` shows an earlier one."""
        return self.below.nearest(VariableLink).read_for_update(variable)

    def assign(self, variable: Tensor, value: Tensor) -> None:
        self.below.nearest(VariableLink).assign(variable, value)

    def freeze(self) -> Reader:
        """A function that will read Variables as they are now."""
        return self.below.nearest(VariableLink).freeze()


class GuardLink(Interpreter):
    """Objects to uses of a tensor that would lose a gradient or a write."""

    __slots__ = ()

    def release(self, tensor: Tensor, action: str, on_purpose: bool) -> None:
        """The tensor's values are about to go where no gradient can follow."""
        self.below.nearest(GuardLink).release(tensor, action, on_purpose)

    def check_write(self, tensor: Tensor) -> None:
        """Raise if the tensor must not be written into."""
        self.below.nearest(GuardLink).check_write(tensor)


class ExampleLink(Interpreter):
    """Tells random draws which example they are for."""

    __slots__ = ()

    def example_number(self) -> tuple[Tensor | int, int]:
        """Under vmap, a tensor that numbers the examples, and their count."""
        return 0, 1


class DeviceLink(Interpreter):
    """Stands for a device, which a trace or a second run of a function must enter again."""

    __slots__ = ()
    is_passive = inspects = True
    device: object

    def over(self, below: Interpreter) -> DeviceLink:
        raise NotImplementedError
