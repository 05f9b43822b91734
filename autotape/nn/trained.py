"""What an optimiser calls the Variables that it trains. Checkpoints and error messages both need that."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from autotape.core.tree import flatten
from autotape.core.variable import Stateful, Variable
from autotape.nn.contents import contents, dotted
from autotape.nn.module import Module


class Label(NamedTuple):
    """Where a Variable is in the tree that an optimiser was given."""

    name: str  # the keys, and then its dotted name in its module, such as `encoder.layers.0.weight`
    keys: str  # that without the tree's list indices, which may follow the order of a module's attributes
    path: tuple[object, ...]  # in the tree of gradients, where a module is a list
    in_module: bool = False
    in_plain_object: bool = False


class Trainer(Stateful):
    """An optimiser, as a checkpoint sees it."""

    def _trained(self) -> list[tuple[Label, Variable, dict[str, Variable]]]:
        """Each Variable with its label, and the state that is kept for it."""
        raise NotImplementedError


def labels(
    tree: object, listed: Callable[[Module], list[Variable]] = lambda x: x.trainable_variables
) -> list[Label]:
    """One for each leaf, where a module stands for the Variables that are `listed` of it."""
    leaves, structure = flatten(tree)
    result = []
    for accessor, leaf in zip(structure.accessors(), leaves, strict=True):
        path = accessor.path
        name = ".".join(map(str, path))
        keys = ".".join(str(step.entry) for step in accessor if step.type not in (list, tuple, deque))
        if not isinstance(leaf, Module):
            result.append(Label(name, keys, path))
            continue
        places = {id(found.node): found for found in contents(leaf)}
        for position, variable in enumerate(listed(leaf)):
            # A subclass may list Variables that it does not hold.
            if (found := places.get(id(variable))) is None:
                result.append(Label(dotted(name, str(position)), keys, (*path, position)))
            else:
                names = dotted(name, found.name), dotted(keys, found.name)
                result.append(Label(*names, (*path, position), True, found.in_plain_object))
    return result
