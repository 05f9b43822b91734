"""What optimisers share: their settings and groups, and a step that is made whole or not at all."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape.core.convert import cast
from autotape.core.dispatch import EAGER, active, unobserved
from autotape.core.interpreter import VariableLink
from autotape.core.locks import to_completion
from autotape.core.tensor import Tensor, wrap
from autotape.core.tree import flatten
from autotape.core.variable import Variable
from autotape.errors import ArgumentError, ArgumentTypeError, UnusualCall
from autotape.kernels import Dtype
from autotape.kernels.library.gathers import putting
from autotape.nn.trained import labels
from autotape.ops.numpy.checks import require
from autotape.ops.numpy.elementwise import stop_gradient_op, where
from autotape.ops.numpy.indexing import gather, scatter
from autotape.ops.rows import Rows
from autotape.optim.module_lists import Candidates
from autotape.optim.rates import Assignment, Group, Rated
from autotape.optim.row_gradients import rows_of
from autotape.optim.schedules import Rate
from autotape.optim.settings import Setting, UnknownSetting
from autotape.optim.slots import Slot, Slots, Work

_OWN = -1, -1  # in place of the numbers of groups, for the optimiser's own rate and decay


class Scalars(NamedTuple):
    """In the real dtype of a slot."""

    values: Sequence[Tensor]  # the rate, the weight decay, and the subclass's settings
    decays: bool


class Optimizer(Slots, Rated):
    """A subclass has settings, makes the state of a slot, and updates it."""

    groups: tuple[Group, ...]  # those that it was given
    _settings: Mapping[str, Sequence[Setting]]

    def __init__(
        self, variables: Any, learning_rate: Rate, weight_decay: float, groups: Sequence[Group]
    ) -> None:
        vars(self).update(groups=(groups,) if isinstance(groups, Group) else tuple(groups))
        if not all(isinstance(group, Group) for group in self.groups):
            raise ArgumentTypeError("groups must be a list of at.optim.Group")
        self._start_decay(weight_decay)
        self._start_rate(learning_rate)
        super().__init__(variables)
        self._index_groups()

    def _index_groups(self) -> None:
        """By the ID of a Variable, the numbers of the last groups that give it a rate and a decay."""
        known, rates, decays = self._candidates.ids(), dict[int, int](), dict[int, int]()
        for number, group in enumerate(self.groups):
            members = known & {v._id for v in group._members}
            if not members or any(v._id not in known for v in group._named if v.dtype.kind in "fc"):
                raise ArgumentError(
                    f"groups[{number}] has Variables that the optimiser was not given. Pass those too."
                )
            rates |= dict.fromkeys(members if "learning_rate" in group._own else (), number)
            decays |= dict.fromkeys(members if "weight_decay" in group._own else (), number)
        self._owners = {i: (rates.get(i, -1), decays.get(i, -1)) for i in {*rates, *decays}}

    def _rated_groups(self) -> list[tuple[int, Group]]:
        return [(number, group) for number, group in enumerate(self.groups) if "learning_rate" in group._own]

    def _locked(self) -> list[Variable]:
        rated = [self, *dict(self._rated_groups()).values()]
        return [*super()._locked(), *[v for x in rated for v in (x._learning_rate, x._step)]]

    def _own_state(self) -> list[tuple[str, Variable]]:
        """A group goes by the least name of those that take its rate, so that the order does not matter."""
        names = dict[int, list[str]]()
        for label, variable in zip(self._candidates.labels, flatten(self._candidates.leaves)[0], strict=True):
            names.setdefault(self._owners.get(variable._id, _OWN)[0], []).append(label.name)
        return self._rate_state() + [
            (f"group.{name}.{min(some)}", variable)
            for number, some in names.items()
            if number >= 0
            for name, variable in self.groups[number]._rate_state()
        ]

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_decay" not in state:  # a pickle of an earlier release, whose settings were numbers
            vars(self).update(state, groups=())
            numbers, tree = (
                dict(state["_settings"]),
                self._structure.unflatten([s.variable for s in self._slots]),
            )
            self._start_decay(numbers.pop("weight_decay"))
            self._configure(**numbers)
            state = {"_labels": labels(tree), "_candidates": Candidates.of(tree)}
        super().__setstate__(state)
        self._index_groups()

    def _configure(self, *args: Any, **settings: Any) -> None:
        """Checks and keeps the subclass's own settings."""
        raise NotImplementedError

    def __setattr__(self, name: str, value: object) -> None:
        is_ours = type(self).__module__.startswith("autotape.") or name in ("lr", "nesterov", "centered")
        if is_ours and not name.startswith("_") and not hasattr(type(self), name):
            known = ", ".join(["learning_rate", "weight_decay", *self._settings])
            raise UnknownSetting(
                f"{type(self).__name__} would ignore its attribute {name!r}. It reads {known}."
            )
        super().__setattr__(name, value)

    def step(self, gradients: Any) -> None:
        """Update the Variables from `gradients`, a tree like theirs in which None skips a Variable.

        A Module stands for the list of its trainable Variables. No gradient flows through a step.
        """
        work = self._checked(gradients)
        self._lock.holding(self._step_with, work)

    def _step_with(self, work: list[Work]) -> None:
        rate, first = self._next_rate()
        rates = {-1: rate}
        known: dict[object, Scalars] = {}
        for number, group in self._rated_groups() if self.groups else ():
            rates[number], assignments = group._next_rate()
            first += assignments

        def scalars(slot: Slot) -> Scalars:
            key = slot.real_dtype, self._owners.get(slot.variable._id, _OWN)
            return known.get(key) or known.setdefault(key, self._scalars(rates[key[1][0]], key[1][1], key[0]))

        # A link may raise, as detect_nan does, so all is computed before any is assigned.
        if not unobserved():
            for slot, gradient, is_used in work:
                # An open tape would record the update, and then refuse to have it assigned.
                value, gradient = stop_gradient_op(slot.variable), stop_gradient_op(gradient)
                first += self._assignments(slot, value, gradient, is_used, scalars(slot))
            work = []
        # One slot at a time needs the least memory. An interrupted step goes on from here.
        progress = 0, first

        def resume() -> None:
            nonlocal progress
            while True:
                done, assignments = progress
                for variable, value in assignments:
                    EAGER.store_part(variable, value) if callable(value) else variable._assign(value)
                if done == len(work):
                    return
                slot, gradient, is_used = work[done]
                progress = done + 1, self._assignments(slot, slot.variable, gradient, is_used, scalars(slot))

        to_completion(resume)

    def _scalars(self, rate: Tensor, decay_group: int, dtype: Dtype) -> Scalars:
        owner, read = (
            self if decay_group < 0 else self.groups[decay_group],
            active().nearest(VariableLink).read,
        )
        values = [cast(rate, dtype), read(owner._decay.scalars[dtype])]
        for settings in self._settings.values():
            for setting in settings:
                values.append(read(setting.scalars[dtype]))
        return Scalars(values, owner._decays)

    def _assignments(
        self,
        slot: Slot,
        value: Tensor,
        gradient: Tensor,
        is_used: Tensor | None,
        scalars: Scalars,
    ) -> list[Assignment]:
        variables, olds = (slot.variable, *slot.state.values()), (value, *slot.state.values())
        if (type(gradient) is not Tensor or type(gradient._data) is not np.ndarray) and (
            rows := self._rows_to_update(slot, gradient, scalars)
        ):
            if unobserved() and rows.sums.dtype == slot.dtype and (write := self._in_one_pass(rows, scalars)):
                return [(slot.variable, write)]
            some = [gather(x, rows.places) if x.ndim else x for x in olds]
            results = self._results(slot, some, rows.whole(), is_used, scalars)
            news = [
                _with_rows(x, rows.places, new) if x.ndim else new
                for x, new in zip(olds, results, strict=True)
            ]
        else:
            news = self._results(slot, olds, gradient, is_used, scalars)
        return list(zip(variables, news, strict=True))

    def _rows_to_update(self, slot: Slot, gradient: Tensor, scalars: Scalars) -> Rows | None:
        """Those of a gradient that is zero elsewhere, if the step would leave the other rows as they are."""
        if not (
            slot.variable.dtype.char in "fd" and self._spares_zeros(scalars) and (rows := rows_of(gradient))
        ):
            return None
        change = scalars.values[0] * (0 if rows.rest is None else rows.rest)
        if type(change._data) is np.ndarray:
            return rows if change == 0 else None
        require(change == 0, message="a step that is not finite changes every row", error=UnusualCall)
        return rows

    def _results(
        self, slot: Slot, olds: Sequence[Tensor], gradient: Tensor, is_used: Tensor | None, scalars: Scalars
    ) -> list[Any]:
        gradient = cast(wrap(gradient._data, int(gradient._id)), slot.dtype)  # the state gets no origin
        results = self._updated(olds[0], gradient, olds[1:], scalars)
        if is_used is None:
            return list(results)
        return [where(is_used, new, old) for new, old in zip(results, olds, strict=True)]

    def _updated(
        self, value: Tensor, gradient: Tensor, state: Sequence[Tensor], scalars: Scalars
    ) -> Sequence[Tensor]:
        """The Variable's next value, and then its state's."""
        raise NotImplementedError

    def _in_one_pass(self, rows: Rows, scalars: Scalars) -> Any:
        """A function that makes the whole step in the Variable's array, if the subclass has one."""

    def _spares_zeros(self, scalars: Scalars) -> bool:
        """Whether a row whose gradient is zero stays as it is, and so does its state."""
        return False

    def __repr__(self) -> str:
        size = sum(slot.variable.size for slot in self._slots)
        rate = f"{self.learning_rate:g}{f' (scheduled, step {self._step})' if self._schedule else ''}"
        shown = {name: tuple([x.value.item() for x in some]) for name, some in self._settings.items()}
        numbers = {name: x[0] if len(x) == 1 else x for name, x in shown.items()}
        numbers |= {"weight_decay": self.weight_decay.item(), **self._flags(), "groups": len(self.groups)}
        settings = "".join(f", {name}={value}" for name, value in numbers.items() if value)
        variables = f"{len(self._slots)} Variables ({size:,} numbers)"
        return f"<{type(self).__name__} of {variables}, learning_rate={rate}{settings}>"

    def _flags(self) -> dict[str, bool]:
        return {}


def _with_rows(table: Tensor, places: Tensor, rows: Tensor) -> Any:
    """The next value, or if nothing looks on, a function that writes it in place."""
    return putting(rows._data, places._data) if unobserved() else scatter(table, rows, places)


def setting_property(name: str, needs: str | None = None) -> property:
    """`needs` names the attribute that says whether the optimiser keeps the state for this setting."""

    def get(self: Optimizer) -> Tensor | tuple[Tensor, ...]:
        values = tuple([x.value.copy() for x in self._settings[name]])
        return values[0] if len(values) == 1 else values

    def assign(self: Optimizer, value: Any) -> None:
        settings = self._settings[name]
        if len(settings) > 1 and np.shape(value) != (len(settings),):
            raise ArgumentError(f"{name} must be {len(settings)} numbers, not {value!r}")
        if needs and not getattr(self, needs):
            raise UnknownSetting(
                f"this {type(self).__name__} was made without {name}, and keeps no state for it. Make it "
                f"with some {name}, which can then be changed as learning_rate can."
            )
        numbers = [
            x.checked(v) for x, v in zip(settings, value if len(settings) > 1 else [value], strict=True)
        ]
        for setting, number in zip(settings, numbers, strict=True):
            setting.assign(number)

    return property(get, assign, doc="It reads as 0-d tensors, and can be assigned between steps.")
