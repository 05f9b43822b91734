"""Notices that the modules given to an optimiser list other trainable Variables than they did."""

import weakref

from autotape.core.tree import flatten
from autotape.nn.module import Module
from autotape.nn.trained import labels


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
        return f" The trainable Variables have changed ({'; '.join(parts)}), so make a new optimiser."
