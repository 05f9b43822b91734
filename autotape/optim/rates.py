"""The learning rate, and the groups of Variables that have a rate or a decay of their own."""

from typing import Any

import numpy as np

from autotape.core.convert import cast, operand
from autotape.core.tensor import Placeholder, Tensor, TensorLike
from autotape.core.tree import flatten
from autotape.core.variable import Stateful, Variable
from autotape.core.versions import Versioned
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.frontend.state.session import invoke
from autotape.nn.module import Module
from autotape.ops.numpy.elementwise import stop_gradient_op
from autotape.optim.schedules import Rate, Schedule
from autotape.optim.settings import Setting, UnknownSetting, setting

Assignment = tuple[Variable, Tensor]


class _Following:
    """The schedule whose rate is a Variable's value."""

    def __init__(self, variable: Variable) -> None:
        self._variable = variable

    def __call__(self, step: TensorLike) -> Tensor:
        return self._variable


class Rated(Versioned, Stateful):
    """Something with a learning rate and a weight decay."""

    def _start_rate(self, learning_rate: Rate) -> None:
        self._learning_rate = Variable(0.0, trainable=False, name="learning_rate")
        self._step = Variable(np.int64(0), trainable=False, name="step")
        self._schedule: Schedule | None = None
        self.learning_rate = learning_rate

    def _start_decay(self, weight_decay: float) -> None:
        self._decay, self._decays = Setting("weight_decay", weight_decay), bool(weight_decay)

    @property
    def learning_rate(self) -> Tensor:
        """The rate of the next step, as a 0-d tensor.

        Assign a number or a tensor to fix it, a Variable to follow that, or a schedule, which starts at its
        step 0.
        """
        schedule = self._schedule
        return self._learning_rate.copy() if schedule is None else _rate_at(schedule, self._step)

    @learning_rate.setter
    def learning_rate(self, value: Rate) -> None:
        schedule = _Following(value) if isinstance(value, Variable) else value if callable(value) else None
        if schedule is None:
            _check_rate(value, "learning_rate")
            self._learning_rate.assign(value)
        else:
            self._learning_rate.assign(_rate_at(schedule, operand(np.int64(0))))
            self._step.assign(0)
        self._schedule = schedule

    @property
    def weight_decay(self) -> Tensor:
        """As a 0-d tensor. Assign a number to change it."""
        return self._decay.value.copy()

    @weight_decay.setter
    def weight_decay(self, value: float) -> None:
        self._decay.assign(value)
        if value and not self._decays:  # never back, so that a compiled step is traced once more at most
            self._decays = True

    def _next_rate(self) -> tuple[Tensor, list[Assignment]]:
        """The rate of a step, and what that step must assign."""
        if self._schedule is None:
            return self._learning_rate, []
        rate = _rate_at(self._schedule, self._step)
        return rate, [(self._learning_rate, rate), (self._step, self._step + 1)]

    def _rate_state(self) -> list[tuple[str, Variable]]:
        counts = self._schedule is not None and type(self._schedule) is not _Following
        return [("learning_rate", self._learning_rate), *[("step", self._step)] * counts]


class Group(Rated):
    """Some of an optimiser's Variables, with a learning rate, a weight decay, or both, of their own.

    `variables` is a tree of Variables and modules. What is given here can be assigned between steps.
    """

    def __init__(
        self, variables: Any, *, learning_rate: Rate | None = None, weight_decay: float | None = None
    ) -> None:
        leaves = flatten(variables)[0]
        if not all(isinstance(leaf, Variable | Module) for leaf in leaves):
            raise ArgumentTypeError("a Group takes a tree of at.Variable and of modules")
        self._named = [leaf for leaf in leaves if isinstance(leaf, Variable)]
        self._members = self._named + [v for x in leaves if isinstance(x, Module) for v in x.variables]
        given = {"learning_rate": learning_rate, "weight_decay": weight_decay}
        self._own = frozenset(name for name, value in given.items() if value is not None)
        if not self._own or not self._members:
            raise ArgumentError("a Group needs Variables, and a learning_rate or a weight_decay")
        if learning_rate is not None:
            self._start_rate(learning_rate)
        if weight_decay is not None:
            self._start_decay(weight_decay)

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_") and name not in self._own:
            raise self._lacks(name)
        super().__setattr__(name, value)

    def __getattr__(self, name: str) -> object:
        raise AttributeError(name) if name.startswith("_") else self._lacks(name)

    def _lacks(self, name: str) -> UnknownSetting:
        return UnknownSetting(
            f"this Group has no {name!r} of its own. It was made with: {', '.join(sorted(self._own))}."
        )

    def _named_variables(self) -> dict[str, Variable]:
        return dict(self._rate_state()) if "learning_rate" in self._own else {}

    def __repr__(self) -> str:
        own = "".join(f", {name}={getattr(self, name):g}" for name in sorted(self._own))
        return f"<Group of {len(self._members)} Variables{own}>"


def _check_rate(value: Any, name: str) -> None:
    """The value of a traced rate is not known."""
    if not (isinstance(value, Tensor) and not value.ndim and isinstance(operand(value)._data, Placeholder)):
        setting(value, name)


def _rate_at(schedule: Schedule, step: Tensor) -> Tensor:
    rate = invoke(schedule, step.copy())
    rate = stop_gradient_op(operand(rate)) if isinstance(rate, Tensor) else rate
    _check_rate(rate, "the learning_rate that a schedule returns")
    return cast(rate, np.dtype(float)).copy()
