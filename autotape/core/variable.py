"""The Variable: a tensor that keeps its ID while its value is assigned."""

import operator
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from autotape.core import job
from autotape.core.convert import PYTHON_NUMBERS, cast, owned, peek, to_array
from autotape.core.dispatch import active, release, run
from autotape.core.interpreter import VariableLink
from autotape.core.locks import Lock
from autotape.core.options import flag
from autotape.core.origins import keep_origin
from autotape.core.primitives import STOP_GRADIENT
from autotape.core.tensor import Tensor, TensorLike, next_id
from autotape.core.versions import note_change
from autotape.core.views import conformed
from autotape.errors import ArgumentError, ArgumentTypeError

ASSIGNING = "Assigning it to a Variable"


class Variable(Tensor):
    """A tensor of fixed shape and dtype whose value can be assigned. Tapes watch it if it is trainable.

    Tensors that were read from it earlier keep their values.
    """

    __slots__ = ("_lock", "_trainable", "name")

    def __init__(
        self,
        value: TensorLike,
        dtype: DTypeLike | None = None,
        trainable: bool = True,
        name: str | None = None,
    ) -> None:
        trainable = flag(trainable, "trainable")
        initial = Tensor(value, dtype)
        self._data = to_array(peek(initial, "Making a Variable from it"))
        release(initial, "Making a Variable from it", False)
        self._id, self._view = -next_id(), None
        self._trainable = trainable
        self.name = name
        self._lock = Lock()  # held from the reading to the assigning of an update
        job.current.adopt(self)

    @property
    def trainable(self) -> bool:
        """Whether tapes watch it of their own accord."""
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        self._trainable = value
        note_change()

    def assign(self, value: TensorLike) -> "Variable":
        """Take `value`, which has the Variable's shape or is one number."""
        self._lock.holding(self._assign, value)
        return self

    def _assign(self, value: TensorLike) -> None:
        data = self._data
        if type(value) in PYTHON_NUMBERS and np.result_type(data.dtype, value) == data.dtype:
            value = cast(value, data.dtype)
        tensor = owned(value)
        release(tensor, ASSIGNING, False)
        if tensor._data.shape != data.shape and tensor._data.shape:
            raise ArgumentError(f"cannot assign shape {tensor.shape} to {self._title()}")
        if tensor._data.dtype != data.dtype:
            if not np.can_cast(tensor.dtype, data.dtype, "same_kind"):
                raise ArgumentTypeError(f"cannot assign {tensor.dtype} to {self._title()}. Cast it first.")
            tensor = cast(tensor, data.dtype)
        if tensor._data.shape != data.shape:
            tensor = self._with_item(..., tensor)
        active().nearest(VariableLink).assign(self, tensor)
        if not self._trainable:
            keep_origin(self, tensor)

    def assign_add(self, delta: TensorLike) -> "Variable":
        """Add `delta` to the value."""
        return self._update(operator.add, delta)

    def assign_sub(self, delta: TensorLike) -> "Variable":
        """Subtract `delta` from the value."""
        return self._update(operator.sub, delta)

    def __setitem__(self, index: object, value: TensorLike) -> None:
        self._lock.holding(lambda: self._assign(self._with_item(index, value)))

    def _with_item(self, index: object, value: TensorLike) -> Tensor:
        changed = self._detached()
        changed[index] = value
        return changed

    def _update(self, function: Callable[..., Tensor], other: TensorLike) -> "Variable":
        self._lock.holding(lambda: self._assign(conformed(self, function(self._detached(), other))))
        return self

    def _detached(self) -> Tensor:
        return run(STOP_GRADIENT, (active().nearest(VariableLink).read_for_update(self),), {})

    def _title(self) -> str:
        name = "a Variable" if self.name is None else f"the Variable {self.name!r}"
        return f"{name} of shape {self.shape} and dtype {self.dtype}"

    def __repr__(self) -> str:
        name = "" if self.name is None else f", name={self.name!r}"
        return self._describe("Variable(", name + ("" if self.trainable else ", trainable=False"))

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._data, None, self.trainable, self.name)

    def __copy__(self) -> "Variable":
        return type(self)(self._data, None, self.trainable, self.name)

    def __deepcopy__(self, memo: dict[int, object]) -> "Variable":
        return self.__copy__()


class Stateful:
    """An object whose state lies in Variables, such as a module. In a tree it is a leaf."""

    __slots__ = ()

    def _named_variables(self) -> dict[str, Variable]:
        raise NotImplementedError


class Position(Variable):
    """How far a stream of random numbers has been used. After a vmap it is as far as any example has got."""

    __slots__ = ()
