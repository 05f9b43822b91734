"""What is kept for each Variable that is trained, and the checks that gradients are for those Variables."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape.core.convert import operand
from autotape.core.locks import merged
from autotape.core.origins import Origin, origin_of
from autotape.core.placement import placement_of
from autotape.core.tensor import Tensor
from autotape.core.tree import Structure, flatten, flatten_like, leaf_names, tree_map
from autotape.core.variable import Variable
from autotape.core.versions import Versioned
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.kernels import Dtype
from autotape.nn.contents import dotted
from autotape.nn.module import Module, by_name
from autotape.nn.trained import Label, Trainer, labels
from autotape.ops.rows import RowTensor
from autotape.optim.module_lists import Candidates, ModuleLists
from autotape.optim.row_gradients import rows_of


class Slot(NamedTuple):
    """A Variable, and what the optimiser keeps for it."""

    variable: Variable
    dtype: Dtype  # of the update: at least 32 bits, since eps and squared gradients vanish in float16
    real_dtype: Dtype  # of the scalars
    state: dict[str, Variable]


Work = tuple[Slot, Tensor, Tensor | None]  # with the gradient, and in a trace whether the loss used it


class Slots(Versioned, Trainer):
    """A subclass makes the state of a slot. A module's Variable gets one when it is first trainable."""

    def __init__(self, variables: Any) -> None:
        tree = tree_map(lambda x: x.trainable_variables if isinstance(x, Module) else x, variables)
        leaves, self._structure = flatten(tree)
        self._modules, self._candidates = ModuleLists(variables), Candidates.of(variables)
        _check_variables(leaves, leaf_names(self._structure, "variables"))
        self._labels = labels(variables)  # one for each slot
        self._slots = list(map(self._new_slot, leaves))  # those of the structure come first
        self._merge_locks()

    def _new_slot(self, variable: Variable) -> Slot:
        dtype = np.promote_types(variable.dtype, np.float32)
        state = {
            name: Variable(value, trainable=False, name=name)
            for name, value in self._initial_state(np.zeros(variable.shape, dtype)).items()
        }
        return Slot(variable, dtype, np.finfo(dtype).dtype, state)

    def _initial_state(self, zeros: Any) -> dict[str, Any]:
        raise NotImplementedError

    def _own_state(self) -> list[tuple[str, Variable]]:
        """What a checkpoint holds besides the slots."""
        return []

    def _locked(self) -> list[Variable]:
        return [v for slot in self._slots for v in (slot.variable, *slot.state.values())]

    def _merge_locks(self) -> None:
        self._lock = merged(v._lock for v in self._locked())

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in ("_lock", "_modules")}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _modules=ModuleLists(None))
        self._merge_locks()

    def _present(self) -> tuple[list[Slot], Structure]:
        """The slots of the Variables that are trainable now, which may be new, and their tree."""
        leaves, structure = flatten(self._candidates.trainable())
        known = {slot.variable._id: slot for slot in self._slots}
        if any(variable._id not in known for variable in leaves):
            _check_variables(leaves, leaf_names(structure, "variables"))
        return [known.get(variable._id) or self._new_slot(variable) for variable in leaves], structure

    def _adopt(self, slots: Sequence[Slot]) -> None:
        known = {slot.variable._id for slot in self._slots}
        if new := [slot for slot in slots if slot.variable._id not in known]:
            self._labels = self._labels + [self._candidates.label_of(slot.variable) for slot in new]
            self._slots = self._slots + new
            self._merge_locks()

    def _checked(self, gradients: Any) -> list[Work]:
        """They may be for the Variables that were trainable at first, or for those that are now."""
        try:
            return self._fitted(gradients, self._slots, self._structure, True)
        except ArgumentError:
            slots, structure = self._present()
            if [id(slot) for slot in slots] == [
                id(slot) for slot in self._slots[: self._structure.num_leaves]
            ]:
                raise
        work = self._fitted(gradients, slots, structure, False)
        self._adopt(slots)
        return work

    def _fitted(
        self, gradients: Any, slots: Sequence[Slot], structure: Structure, is_first: bool
    ) -> list[Work]:
        try:
            leaves = flatten_like(structure, gradients, "the gradients")
        except ArgumentError as error:
            raise ArgumentError(f"{error}.{self._modules.changes()}") from None
        work = []
        for position, (slot, leaf) in enumerate(zip(slots, leaves, strict=False)):
            if leaf is None:
                continue
            gradient, variable, is_used = (
                leaf if type(leaf) is RowTensor else operand(leaf),
                slot.variable,
                None,
            )
            origin = origin_of(gradient)
            origin = origin if origin and origin.shape == gradient.shape else None
            if origin and (variable._id, variable.name) not in origin.variables:
                self._check_origin(slot, _place(structure, position), origin)
            if gradient.shape != variable.shape:
                raise ArgumentError(_mismatch(slot, _place(structure, position), f"shape {gradient.shape}"))
            if gradient.dtype != slot.dtype and not np.can_cast(gradient.dtype, slot.dtype, "same_kind"):
                raise ArgumentTypeError(
                    _mismatch(slot, _place(structure, position), f"dtype {gradient.dtype}")
                )
            if placement := placement_of(gradient.shape):
                raise placement.refusal("Updating a Variable with it")
            if origin and origin.may_be_unused:
                rows = rows_of(gradient)
                is_used = ((gradient if rows is None else rows.sums) != 0).any()
                if type(is_used._data) is np.ndarray:
                    if not is_used:
                        continue
                    is_used = None
            work.append((slot, gradient, is_used))
        may_be_either = is_first or len(leaves) == self._structure.num_leaves
        if may_be_either and any(origin_of(g) is None for _, g, _ in work) and self._modules.are_rearranged():
            raise ArgumentError(
                f"cannot tell which Variables these gradients are for.{self._modules.changes()}"
            )
        return work

    def _check_origin(self, slot: Slot, place: str, origin: Origin) -> None:
        names = dict(origin.variables)
        if slot.variable._id in names:  # it has been renamed
            return
        known = self._modules.names_now() | {
            slot.variable._id: _name(label, slot.variable)
            for label, slot in zip(self._labels, self._slots, strict=True)
        }
        source = next(iter(names))
        found = known.get(source)
        name = f", named {names[source]!r}, that it does not train" if names[source] else ""
        other = f"the Variable {found!r}" if found else f"another Variable{name}"
        own = _name(self._candidates.label_of(slot.variable), slot.variable)
        raise ArgumentError(
            f"{place} is the gradient of {other}, but stands "
            f"where that of {own!r} belongs.{self._modules.changes()} Ask the tape for the gradients of the "
            "optimiser's Variables, in their order. To apply one Variable's gradient to another on purpose, "
            "pass it through at.stop_gradient."
        )

    def _named_variables(self) -> dict[str, Variable]:
        """Its own state by dotted names, such as `mean.bias`, without what it trains."""
        pairs = self._own_state()
        for label, _, state in self._trained():
            pairs += [(dotted(kind, label.name), variable) for kind, variable in state.items()]
        return by_name(pairs)

    def _trained(self) -> list[tuple[Label, Variable, dict[str, Variable]]]:
        self._adopt(self._present()[0])  # so that a resumed run can restore them before its first step
        return [(label, s.variable, s.state) for label, s in zip(self._labels, self._slots, strict=True)]


def _place(structure: Structure, position: int) -> str:
    return leaf_names(structure, "gradients")[position]


def _mismatch(slot: Slot, place: str, found: str) -> str:
    return (
        f"{place} has {found}, but is for {slot.variable._title()}. Ask the tape for the gradients of the "
        "same Variables, in the same order, as the optimiser was given."
    )


def _name(label: Label, variable: Variable) -> str:
    return label.name if label.in_module or label.keys else variable.name or f"variables[{label.name}]"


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
