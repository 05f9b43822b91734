"""Links of the chain for running a function whose gradient is taken care of separately."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from autotape.core.dispatch import active, interpreting
from autotape.core.interpreter import ExampleLink, Interpreter, Reader, VariableLink
from autotape.core.op import ZERO_SLOPE, Attributes, Inputs, Op
from autotape.core.primitives import STOP_GRADIENT
from autotape.core.tensor import BORROWED, Tensor, next_id, wrap
from autotape.sizes.shapes import upper_bound
from autotape.tape.leaks import LeakWatch
from autotape.tape.paths import leading_to
from autotape.tape.record import CUT, FLAT, UNWATCHED, Entry, ids_of


class Observer(LeakWatch, VariableLink):
    """Finds out what a function takes from its closure."""

    def __init__(self, below: Interpreter) -> None:
        super().__init__(below)
        self.first_id = next_id()
        self.entries: list[Entry] = []
        self.entries_before_leak = 0
        self.widest = 0  # the size of the largest operand
        self.variables: dict[int, Tensor] = {}
        self._outside: dict[int, Tensor] = {}

    def apply(self, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
        result = self.below.apply(op, inputs, attributes)
        self._meet(inputs)
        self.widest = max([self.widest, *[upper_bound(x.size) for x in inputs if x._id > self.first_id]])
        reason = CUT if op.is_(STOP_GRADIENT) else FLAT if op.gradient is ZERO_SLOPE else UNWATCHED
        self.entries_before_leak += not self.leaked
        self.entries.append(Entry(op, [tensor._id for tensor in inputs], ids_of(result), reason))
        return result

    def read(self, variable: Tensor) -> Tensor:
        self.variables[variable._id] = variable
        return self.below.nearest(VariableLink).read(variable)

    def captured(self, results: Iterable[Tensor], differentiably: bool = False) -> list[Tensor]:
        """The floating-point tensors, older than this observer, on which the results may depend."""
        self._meet(ends := [*results, *self.leaked])
        entries = [entry for entry in self.entries if entry.plan is not FLAT or not differentiably]
        used = leading_to(entries, [end._id for end in ends])
        return [tensor for i, tensor in self._outside.items() if i in used]

    def _meet(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            if BORROWED != tensor._id < self.first_id and tensor._data.dtype.kind in "fc":
                self._outside.setdefault(tensor._id, wrap(tensor._data, tensor._id))


class Past(VariableLink):
    """Shows Variables as they were. Updates still start from their present values."""

    def __init__(self, below: Interpreter, reader: Reader) -> None:
        super().__init__(below)
        self._reader = reader
        self._assigned: set[int] = set()

    def read(self, variable: Tensor) -> Tensor:
        present = self.below.nearest(VariableLink).read(variable)  # which tells the tapes of it
        return present if variable._id in self._assigned else self._reader(variable)

    def assign(self, variable: Tensor, value: Tensor) -> None:
        self._assigned.add(variable._id)
        self.below.nearest(VariableLink).assign(variable, value)


class Rehearsal(VariableLink, ExampleLink):
    """Shows Variables as they were, and keeps assignments to itself."""

    def __init__(self, below: Interpreter, reader: Reader, example_number: tuple[Any, int]) -> None:
        super().__init__(below)
        self._reader, self._example_number = reader, example_number
        self._values: dict[int, Any] = {}

    def example_number(self) -> tuple[Any, int]:
        return self._example_number

    def read(self, variable: Tensor) -> Tensor:
        self.below.nearest(VariableLink).read(variable)
        return self._read(variable, self._values)

    def read_for_update(self, variable: Tensor) -> Tensor:
        return self._read(variable, self._values)

    def _read(self, variable: Tensor, values: dict[int, Any]) -> Tensor:
        return wrap(values[variable._id], variable._id) if variable._id in values else self._reader(variable)

    def assign(self, variable: Tensor, value: Tensor) -> None:
        self._values[variable._id] = value._data

    def freeze(self) -> Reader:
        values = dict(self._values)
        return lambda variable: self._read(variable, values)


class Undoable(VariableLink):
    """Notes the values that Variables had before they were assigned."""

    is_passive = True

    def __init__(self, below: Interpreter) -> None:
        super().__init__(below)
        self.met_variables = False
        self.earlier: dict[int, tuple[Tensor, Tensor]] = {}

    def read(self, variable: Tensor) -> Tensor:
        self.met_variables = True
        return self.below.nearest(VariableLink).read(variable)

    def assign(self, variable: Tensor, value: Tensor) -> None:
        self.met_variables = True
        self.earlier.setdefault(
            variable._id, (variable, self.below.nearest(VariableLink).read_for_update(variable))
        )
        self.below.nearest(VariableLink).assign(variable, value)


class _OpByOp(Undoable):
    inspects = True


@contextmanager
def all_or_nothing(kind: type[Undoable] = _OpByOp) -> Iterator[Undoable]:
    """If the block fails, it has changed no Variable."""
    link = kind(active())
    try:
        with interpreting(link):
            yield link
    except BaseException:
        for variable, value in link.earlier.values():
            link.below.nearest(VariableLink).assign(variable, value)
        raise
