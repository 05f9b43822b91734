"""What optimisers share: the checks on Variables and gradients, the learning rate, and the named state."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from autotape.core.convert import cast, operand
from autotape.core.dispatch import untransformed
from autotape.core.guards import guarded
from autotape.core.tensor import Placeholder, Tensor
from autotape.core.tree import flatten, flatten_like, leaf_names, tree_map
from autotape.core.variable import Variable
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.nn.contents import dotted
from autotape.nn.module import Module, by_name
from autotape.nn.trained import Label, Trainer, labels
from autotape.ops.elementwise import stop_gradient_op
from autotape.optim.schedules import Rate, Schedule
from autotape.optim.settings import setting

Dtype = np.dtype[Any]


class Slot(NamedTuple):
    """A Variable, and what the optimiser keeps for it."""

    variable: Variable
    dtype: Dtype  # of the update: at least 32 bits, since eps and squared gradients vanish in float16
    real_dtype: Dtype  # of the scalars
    state: dict[str, Variable]


class Optimizer(Trainer):
    """Checks Variables and gradients. A subclass makes the state of a slot, and updates it."""

    _settings: Mapping[str, Any] = MappingProxyType({})  # for the repr

    def __init__(self, variables: Any, learning_rate: Rate, constants: Sequence[float]) -> None:
        tree = tree_map(lambda x: x.trainable_variables if isinstance(x, Module) else x, variables)
        leaves, self._structure = flatten(tree)
        _check_variables(leaves, leaf_names(self._structure, "variables"))
        self._labels = labels(variables)  # one for each slot
        self._learning_rate = Variable(0.0, trainable=False, name="learning_rate")
        self._step = Variable(np.int64(0), trainable=False, name="step")
        self._schedule: Schedule | None = None
        self.learning_rate = learning_rate
        self._slots = []
        for variable in leaves:
            dtype = np.promote_types(variable.dtype, np.float32)
            state = {
                name: Variable(value, trainable=False, name=name)
                for name, value in self._initial_state(np.zeros(variable.shape, dtype)).items()
            }
            self._slots.append(Slot(variable, dtype, np.finfo(dtype).dtype, state))
        dtypes = {slot.real_dtype for slot in self._slots}
        self._constants = {dtype: [np.array(value, dtype) for value in constants] for dtype in dtypes}

    @property
    def learning_rate(self) -> Tensor:
        """The rate of the next step, as a 0-d tensor.

        Assign a number or a tensor to fix it, or a schedule, which starts at its step 0.
        """
        schedule = guarded(self, "_schedule")
        return self._learning_rate.copy() if schedule is None else _rate_at(schedule, self._step)

    @learning_rate.setter
    def learning_rate(self, value: Rate) -> None:
        schedule = value if callable(value) else None
        if schedule is None:
            _check_rate(value, "learning_rate")
            self._learning_rate.assign(value)
        else:
            self._learning_rate.assign(_rate_at(schedule, operand(np.int64(0))))
            self._step.assign(0)
        guarded(self, "_schedule")  # so that a compiled function repeats the change
        self._schedule = schedule

    def step(self, gradients: Any) -> None:
        """Update the Variables from `gradients`, a tree like theirs in which None skips a Variable.

        A Module stands for the list of its trainable Variables. No gradient flows through a step.
        """
        work = self._checked(gradients)
        schedule = guarded(self, "_schedule")
        if schedule is not None:
            self._learning_rate.assign(_rate_at(schedule, self._step))
            self._step.assign_add(1)
        scalars = {
            dtype: (cast(self._learning_rate, dtype), *map(operand, constants))
            for dtype, constants in self._constants.items()
        }
        observed = not untransformed()
        for slot, gradient in work:
            value: Tensor = slot.variable
            if observed:  # an open tape would record the update, and then refuse to have it assigned
                value, gradient = stop_gradient_op(value), stop_gradient_op(gradient)
            self._update(slot, value, cast(gradient, slot.dtype), scalars[slot.real_dtype])

    def _initial_state(self, zeros: Any) -> dict[str, Any]:
        raise NotImplementedError

    def _update(self, slot: Slot, value: Tensor, gradient: Tensor, scalars: Sequence[Tensor]) -> None:
        """`scalars` are the learning rate and the constants."""
        raise NotImplementedError

    def _checked(self, gradients: Any) -> list[tuple[Slot, Tensor]]:
        leaves = flatten_like(self._structure, gradients, "the gradients")
        work = []
        for position, (slot, leaf) in enumerate(zip(self._slots, leaves, strict=True)):
            if leaf is None:
                continue
            gradient, variable = operand(leaf), slot.variable
            if gradient.shape != variable.shape:
                raise ArgumentError(self._mismatch(position, f"shape {gradient.shape}"))
            if gradient.dtype != slot.dtype and not np.can_cast(gradient.dtype, slot.dtype, "same_kind"):
                raise ArgumentTypeError(self._mismatch(position, f"dtype {gradient.dtype}"))
            work.append((slot, gradient))
        return work

    def _mismatch(self, position: int, found: str) -> str:
        return (
            f"{leaf_names(self._structure, 'gradients')[position]} has {found}, but is for "
            f"{self._slots[position].variable._title()}. Ask the tape for the gradients of the same "
            "Variables, in the same order, as the optimiser was given."
        )

    def _named_variables(self) -> dict[str, Variable]:
        """The optimiser's own state by dotted names, such as `mean.bias`, without what it trains."""
        pairs = [("learning_rate", self._learning_rate)]
        if self._schedule is not None:
            pairs.append(("step", self._step))
        for label, _, state in self._trained():
            pairs += [(dotted(kind, label.name), variable) for kind, variable in state.items()]
        return by_name(pairs)

    def _trained(self) -> list[tuple[Label, Variable, dict[str, Variable]]]:
        return [(label, s.variable, s.state) for label, s in zip(self._labels, self._slots, strict=True)]

    def __repr__(self) -> str:
        size = sum(slot.variable.size for slot in self._slots)
        rate = f"{self.learning_rate:g}{f' (scheduled, step {self._step})' if self._schedule else ''}"
        settings = "".join(f", {name}={value}" for name, value in self._settings.items() if value)
        variables = f"{len(self._slots)} Variables ({size:,} numbers)"
        return f"<{type(self).__name__} of {variables}, learning_rate={rate}{settings}>"


def _check_rate(value: Any, name: str) -> None:
    """The value of a traced rate is not known."""
    if not (isinstance(value, Tensor) and not value.ndim and isinstance(operand(value)._data, Placeholder)):
        setting(value, name)


def _rate_at(schedule: Schedule, step: Tensor) -> Tensor:
    rate = schedule(step.copy())
    rate = stop_gradient_op(operand(rate)) if isinstance(rate, Tensor) else rate
    _check_rate(rate, "the learning_rate that a schedule returns")
    return cast(rate, np.dtype(float)).copy()


def _check_variables(leaves: list[Any], names: list[str]) -> None:
    if not leaves:
        raise ArgumentError("there is nothing to optimise. Pass Variables, or a Module with trainable ones.")
    first_names: dict[int, str] = {}
    for leaf, name in zip(leaves, names, strict=True):
        if not isinstance(leaf, Variable):
            raise ArgumentTypeError(
                f"{name} is of type {type(leaf).__name__}, which an optimiser cannot assign. "
                "Pass a tree of at.Variable, or a Module."
            )
        if leaf.dtype.kind not in "fc":
            raise ArgumentTypeError(
                f"{name} has dtype {leaf.dtype}, and so no gradient. Leave it out, or make it floating point."
            )
        if first_names.setdefault(leaf._id, name) != name:
            raise ArgumentError(
                f"{name} is also {first_names[leaf._id]}, and would be updated twice. List each Variable "
                "once, as the trainable_variables of one Module that holds them all does."
            )
