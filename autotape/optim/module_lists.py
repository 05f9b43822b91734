"""Follows which of the Variables of an optimiser's modules are trainable, and notices new ones."""

import weakref
from typing import Any, NamedTuple, Self

from autotape.core.convert import operand
from autotape.core.dispatch import is_tracing
from autotape.core.tree import Structure, flatten
from autotape.core.variable import Variable
from autotape.nn.module import Module
from autotape.nn.trained import Label, labels


class Candidates(NamedTuple):
    """All that a tree held at first and that may come to be trained."""

    structure: Structure
    leaves: list[Any]  # a Variable, or for a module a list of them
    labels: list[Label]
    is_fixed: list[bool]  # for each leaf: whether it is trained whatever its flags say

    @classmethod
    def of(cls, tree: object) -> Self:
        leaves, structure = flatten(tree)
        is_fixed = [not isinstance(x, Module) or _has_its_own_list(x) for x in leaves]
        listed = [_listed(x) if isinstance(x, Module) else x for x in leaves]
        return cls(structure, listed, labels(tree, _listed), is_fixed)

    def trainable(self) -> Any:
        for variable in flatten(self.leaves)[0] if is_tracing() else ():
            operand(variable)  # a trace guards the flags of the Variables that it reads
        pairs = zip(self.leaves, self.is_fixed, strict=True)
        return self.structure.unflatten([x if fixed else [v for v in x if v.trainable] for x, fixed in pairs])

    def ids(self) -> set[int]:
        return {variable._id for variable in flatten(self.leaves)[0]}

    def label_of(self, variable: Variable) -> Label:
        return next(
            label for label, v in zip(self.labels, flatten(self.leaves)[0], strict=True) if v is variable
        )


def _has_its_own_list(module: Module) -> bool:
    return type(module).trainable_variables is not Module.trainable_variables


def _listed(module: Module) -> list[Variable]:
    if _has_its_own_list(module):
        return list(module.trainable_variables)
    return [v for v in module.variables if v.dtype.kind in "fc"]


class ModuleLists:
    def __init__(self, tree: object) -> None:
        self._modules = [weakref.ref(leaf) for leaf in flatten(tree)[0] if isinstance(leaf, Module)]
        self._names = self.names_now()

    def _alive(self) -> list[Module]:
        return [module for reference in self._modules if (module := reference()) is not None]

    def names_now(self) -> dict[int, str]:
        """The trainable Variables' names by their IDs, in the order in which the modules list them."""
        return {
            variable._id: label.name
            for module in self._alive()
            for label, variable in zip(labels(module), module.trainable_variables, strict=True)
        }

    def are_rearranged(self) -> bool:
        """Whether gradients in today's order would fit the old lists, and reach the wrong Variables."""
        now = [variable._id for module in self._alive() for variable in module.trainable_variables]
        return len(now) == len(self._names) and now != list(self._names)

    def changes(self) -> str:
        """A sentence that lists the Variables that have come and gone, or an empty string."""
        before, now = self._names, self.names_now()
        gone = [repr(name) for i, name in before.items() if i not in now]
        new = [repr(name) for i, name in now.items() if i not in before]
        kinds = {"frozen or replaced": gone, "new": new}
        parts = [f"{kind}: {', '.join(names)}" for kind, names in kinds.items() if names]
        if not parts or len(self._alive()) < len(self._modules):
            return ""
        return f" The trainable Variables have changed ({'; '.join(parts)}). New ones need a new optimiser."
