"""The Variables that a function uses, and how a check moves them and leaves them as they were."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

from autotape.core.dispatch import active, interpreting
from autotape.core.interpreter import Interpreter, VariableLink
from autotape.core.op import Attributes, Inputs, Op, Result
from autotape.core.tensor import Array, Tensor, next_id
from autotape.core.variable import Variable
from autotape.transforms.opaque import OpaqueCall


class _Uses(VariableLink):
    """Notes the Variables that are older than itself."""

    def __init__(self, below: Interpreter) -> None:
        super().__init__(below)
        self._first_id = next_id()
        self.is_foreign = False
        self.read_ones: dict[int, Any] = {}
        self.before: dict[int, tuple[Any, Array]] = {}

    def apply(self, op: Op, inputs: Inputs, attributes: Attributes) -> Result:
        self.is_foreign |= isinstance(attributes.get("call"), OpaqueCall)
        return self.below.apply(op, inputs, attributes)

    def read(self, variable: Tensor) -> Tensor:
        if -variable._id < self._first_id:
            self.read_ones[variable._id] = variable
        return super().read(variable)

    def assign(self, variable: Tensor, value: Tensor) -> None:
        if -variable._id < self._first_id:
            self.before.setdefault(variable._id, (variable, variable._data))
        super().assign(variable, value)


class _Uncompiled(Interpreter):
    """Compiled functions were traced for the dtypes that their Variables really have."""

    inspects = True


@dataclass(frozen=True)
class Captured:
    trained: Sequence[Variable] = ()
    frozen: Sequence[Variable] = ()  # floating point, but not trainable
    assigned: Sequence[Variable] = ()
    is_foreign: bool = False  # it calls PyTorch or JAX

    @classmethod
    def by(cls, call: Callable[[], object]) -> Self:
        """The first call may build a layer. What every call assigns, such as a generator, is put back."""
        first, second = _uses_of(call), _uses_of(call)
        for key, (variable, data) in second.before.items():
            variable._data = first.before.get(key, (None, data))[1]
        floating = [v for v in second.read_ones.values() if v.dtype.kind in "fc"]
        return cls(
            [v for v in floating if v.trainable],
            [v for v in floating if not v.trainable],
            [variable for variable, _ in second.before.values()],
            second.is_foreign,
        )

    def names(self, variables: Sequence[Variable]) -> list[str]:
        return [v.name or f"Variable {i} of shape {v.shape}" for i, v in enumerate(variables)]

    def skipped(self) -> dict[str, str]:
        found = {f"derivatives by {name}": "not trainable" for name in self.names(self.frozen)}
        foreign = {"derivatives by another library's parameters": "pass them as arguments to check them"}
        return found | foreign if self.is_foreign else found

    @contextmanager
    def holding(self, values: Sequence[Array]) -> Iterator[None]:
        """Inside the block, the trained ones have these values. Afterwards, all is as before."""
        before = [(v, v._data) for v in (*self.trained, *self.assigned)]
        widens = any(v.dtype != x.dtype for v, x in zip(self.trained, values, strict=True))
        try:
            for variable, value in zip(self.trained, values, strict=True):
                variable._data = value
            with interpreting(_Uncompiled(active()) if widens else active()):
                yield
        finally:
            for variable, data in before:
                variable._data = data


NO_VARIABLES = Captured()


def _uses_of(call: Callable[[], object]) -> _Uses:
    with interpreting(uses := _Uses(active())):
        call()
    return uses
