"""What optimisers share: the checks on Variables and gradients, the learning rate, and the named state."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from autotape.core.convert import cast, operand
from autotape.core.dispatch import unobserved
from autotape.core.locks import merged, to_completion
from autotape.core.origins import Origin, origin_of
from autotape.core.placement import placement_of
from autotape.core.tensor import Placeholder, Tensor, TensorLike, wrap
from autotape.core.tree import flatten, flatten_like, leaf_names, tree_map
from autotape.core.variable import Variable
from autotape.core.versions import Versioned
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.frontend.state.session import invoke
from autotape.kernels import Dtype
from autotape.nn.contents import dotted
from autotape.nn.module import Module, by_name
from autotape.nn.trained import Label, Trainer, labels
from autotape.ops.numpy.elementwise import stop_gradient_op, where
from autotape.optim.module_lists import ModuleLists
from autotape.optim.schedules import Rate, Schedule
from autotape.optim.settings import setting


class Slot(NamedTuple):
    """A Variable, and what the optimiser keeps for it."""

    variable: Variable
    dtype: Dtype  # of the update: at least 32 bits, since eps and squared gradients vanish in float16
    real_dtype: Dtype  # of the scalars
    state: dict[str, Variable]


_Work = tuple[Slot, Tensor, Tensor | None]  # with the gradient, and in a trace whether the loss used it
_Assignment = tuple[Variable, Tensor]


class _UnknownSetting(ArgumentError, AttributeError):
    pass


class _Following:
    """The schedule whose rate is a Variable's value."""

    def __init__(self, variable: Variable) -> None:
        self._variable = variable

    def __call__(self, step: TensorLike) -> Tensor:
        return self._variable


class Optimizer(Versioned, Trainer):
    """Checks Variables and gradients. A subclass makes the state of a slot, and updates it."""

    _settings: Mapping[str, Any] = MappingProxyType({})  # for the repr

    def __init__(self, variables: Any, learning_rate: Rate, constants: Sequence[float]) -> None:
        tree = tree_map(lambda x: x.trainable_variables if isinstance(x, Module) else x, variables)
        leaves, self._structure = flatten(tree)
        self._modules = ModuleLists(variables)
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
        self._merge_locks()

    def _merge_locks(self) -> None:
        updated = [v for slot in self._slots for v in (slot.variable, *slot.state.values())]
        self._lock = merged(v._lock for v in (*updated, self._learning_rate, self._step))

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in ("_lock", "_modules")}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _modules=ModuleLists(None))
        if "_labels" not in state:  # a pickle of an earlier release
            self._labels = labels(self._structure.unflatten([slot.variable for slot in self._slots]))
        self._merge_locks()

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_") and not hasattr(type(self), name):
            remedy = (
                "Only learning_rate can be changed; make a new optimiser for the others."
                if name in self._settings or name in ("param_groups", "beta_1", "beta_2", "epsilon")
                else "Did you mean learning_rate?"
            )
            if type(self).__module__.startswith("autotape.") or name in ("lr", *self._settings):
                raise _UnknownSetting(f"{type(self).__name__} would ignore its attribute {name!r}. {remedy}")
        super().__setattr__(name, value)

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

    def step(self, gradients: Any) -> None:
        """Update the Variables from `gradients`, a tree like theirs in which None skips a Variable.

        A Module stands for the list of its trainable Variables. No gradient flows through a step.
        """
        self._lock.holding(self._step_with, self._checked(gradients))

    def _step_with(self, work: list[_Work]) -> None:
        schedule = self._schedule
        rate: Tensor = self._learning_rate
        first: list[_Assignment] = []
        if schedule is not None:
            rate = _rate_at(schedule, self._step)
            first = [(self._learning_rate, rate), (self._step, self._step + 1)]
        scalars = {
            dtype: (cast(rate, dtype), *map(operand, constants))
            for dtype, constants in self._constants.items()
        }
        # A link may raise, as detect_nan does, so all is computed before any is assigned.
        if not unobserved():
            for slot, gradient, is_used in work:
                # An open tape would record the update, and then refuse to have it assigned.
                value, gradient = stop_gradient_op(slot.variable), stop_gradient_op(gradient)
                first += self._assignments(slot, value, gradient, is_used, scalars)
            work = []
        # One slot at a time needs the least memory. An interrupted step goes on from here.
        progress = 0, first

        def resume() -> None:
            nonlocal progress
            while True:
                done, assignments = progress
                for variable, value in assignments:
                    variable._assign(value)
                if done == len(work):
                    return
                slot, gradient, is_used = work[done]
                progress = done + 1, self._assignments(slot, slot.variable, gradient, is_used, scalars)

        to_completion(resume)

    def _assignments(
        self,
        slot: Slot,
        value: Tensor,
        gradient: Tensor,
        is_used: Tensor | None,
        scalars: Mapping[Dtype, Sequence[Tensor]],
    ) -> list[_Assignment]:
        gradient = cast(wrap(gradient._data, int(gradient._id)), slot.dtype)  # the state gets no origin
        results = self._updated(slot, value, gradient, scalars[slot.real_dtype])
        if is_used is not None:
            pairs = zip(results, (value, *slot.state.values()), strict=True)
            results = [where(is_used, new, old) for new, old in pairs]
        return list(zip((slot.variable, *slot.state.values()), results, strict=True))

    def _initial_state(self, zeros: Any) -> dict[str, Any]:
        raise NotImplementedError

    def _updated(
        self, slot: Slot, value: Tensor, gradient: Tensor, scalars: Sequence[Tensor]
    ) -> Sequence[Tensor]:
        """The Variable's next value, and then its state's. `scalars` are the rate and the constants."""
        raise NotImplementedError

    def _checked(self, gradients: Any) -> list[_Work]:
        try:
            leaves = flatten_like(self._structure, gradients, "the gradients")
        except ArgumentError as error:
            raise ArgumentError(f"{error}.{self._modules.changes()}") from None
        work = []
        for position, (slot, leaf) in enumerate(zip(self._slots, leaves, strict=True)):
            if leaf is None:
                continue
            gradient, variable, is_used = operand(leaf), slot.variable, None
            origin = origin_of(gradient)
            origin = origin if origin and origin.shape == gradient.shape else None
            if origin and (variable._id, variable.name) not in origin.variables:
                self._check_origin(position, origin)
            if gradient.shape != variable.shape:
                raise ArgumentError(self._mismatch(position, f"shape {gradient.shape}"))
            if gradient.dtype != slot.dtype and not np.can_cast(gradient.dtype, slot.dtype, "same_kind"):
                raise ArgumentTypeError(self._mismatch(position, f"dtype {gradient.dtype}"))
            if placement := placement_of(gradient.shape):
                raise placement.refusal("Updating a Variable with it")
            if origin and origin.may_be_unused:
                is_used = (gradient != 0).any()
                if type(is_used._data) is np.ndarray:
                    if not is_used:
                        continue
                    is_used = None
            work.append((slot, gradient, is_used))
        if any(origin_of(gradient) is None for _, gradient, _ in work) and self._modules.are_rearranged():
            raise ArgumentError(
                f"cannot tell which Variables these gradients are for.{self._modules.changes()}"
            )
        return work

    def _check_origin(self, position: int, origin: Origin) -> None:
        names = dict(origin.variables)
        if self._slots[position].variable._id in names:  # it has been renamed
            return
        known = self._modules.names_now() | {v._id: _name(label, v) for label, v, _ in self._trained()}
        source = next(iter(names))
        found = known.get(source)
        name = f", named {names[source]!r}, that it does not train" if names[source] else ""
        other = f"the Variable {found!r}" if found else f"another Variable{name}"
        own = _name(self._labels[position], self._slots[position].variable)
        raise ArgumentError(
            f"{leaf_names(self._structure, 'gradients')[position]} is the gradient of {other}, but stands "
            f"where that of {own!r} belongs.{self._modules.changes()} Ask the tape for the gradients of the "
            "optimiser's Variables, in their order. To apply one Variable's gradient to another on purpose, "
            "pass it through at.stop_gradient."
        )

    def _mismatch(self, position: int, found: str) -> str:
        return (
            f"{leaf_names(self._structure, 'gradients')[position]} has {found}, but is for "
            f"{self._slots[position].variable._title()}. Ask the tape for the gradients of the same "
            "Variables, in the same order, as the optimiser was given."
        )

    def _named_variables(self) -> dict[str, Variable]:
        """The optimiser's own state by dotted names, such as `mean.bias`, without what it trains."""
        pairs = [("learning_rate", self._learning_rate)]
        if self._schedule is not None and type(self._schedule) is not _Following:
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


def _name(label: Label, variable: Variable) -> str:
    return label.name if label.in_module or label.keys else variable.name or f"variables[{label.name}]"


def _check_rate(value: Any, name: str) -> None:
    """The value of a traced rate is not known."""
    if not (isinstance(value, Tensor) and not value.ndim and isinstance(operand(value)._data, Placeholder)):
        setting(value, name)


def _rate_at(schedule: Schedule, step: Tensor) -> Tensor:
    rate = invoke(schedule, step.copy())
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
