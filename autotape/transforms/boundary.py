"""What transforms do with trees on the way in and out."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from autotape.core.convert import PYTHON_NUMBERS, has_own_rules, is_array_like, operand, owned, snapshot
from autotape.core.dispatch import LISTENERS, active, outside_listeners, run, unobserved, untransformed
from autotape.core.placement import is_placed
from autotape.core.tensor import Tensor, WeakTensor, wrap
from autotape.core.tree import Structure, flatten, leaf_names, tree_map
from autotape.core.variable import Stateful
from autotape.errors import ArgumentTypeError
from autotape.ops.numpy.elementwise import copy_op


def is_numeric(leaf: Any) -> bool:
    return type(leaf) in PYTHON_NUMBERS or is_array_like(leaf)


def acts_as_array(leaf: object) -> bool:
    """Whether a tensor can take its place in a user's code."""
    return is_array_like(leaf) and not has_own_rules(leaf)


def tensors_of(tree: Any, what: str) -> tuple[list[Tensor], Structure]:
    """The leaves as tensors that later writes cannot change."""
    leaves, structure = flatten(tree)
    for position, leaf in enumerate(leaves):
        if type(leaf) is not Tensor and not is_numeric(leaf):
            remedy = " Use a GradientTape for a module's Variables." if isinstance(leaf, Stateful) else ""
            name = leaf_names(structure, what)[position]
            raise ArgumentTypeError(f"{name} is a {type(leaf).__name__}, not an array or a number.{remedy}")
    return list(map(snapshot, leaves)), structure


def split_tensors(
    tree: Any, is_taken: Callable[[object], bool] = is_array_like
) -> tuple[list[Tensor], Callable[[Iterable[Tensor]], Any]]:
    """The tensors and arrays among the leaves, and a function that puts others in their places."""
    arguments = Arguments(tree, is_taken)
    tensors, arguments.tensors = arguments.tensors, []
    return tensors, arguments.filled_with


class Arguments:
    """A tree whose tensors and arrays are taken out, as they are now. Its other leaves pass unchanged."""

    def __init__(self, tree: Any, is_taken: Callable[[object], bool] = is_array_like) -> None:
        leaves, self.structure = flatten(tree)
        self.positions = [position for position, leaf in enumerate(leaves) if is_taken(leaf)]
        self.tensors = [snapshot(leaves[position]) for position in self.positions]
        self._weak = {position for position in self.positions if type(leaves[position]) is WeakTensor}
        self._others = [None if is_taken(leaf) else leaf for leaf in leaves]

    def aliases(self) -> list[Tensor]:
        return list(map(fresh, self.tensors))

    def filled_with(self, tensors: Iterable[Tensor]) -> Any:
        leaves = list(self._others)
        for position, tensor in zip(self.positions, tensors, strict=True):
            leaves[position] = WeakTensor.of(tensor) if position in self._weak else tensor
        return self.structure.unflatten(leaves)


def fresh(tensor: Tensor) -> Tensor:
    """The same value under a new ID, so that it is not mistaken for the same tensor in a closure."""
    tensor = operand(tensor)
    return wrap(tensor._data) if unobserved() and not LISTENERS else run(copy_op.op, (tensor,), {})


def as_tensors(tree: Any) -> Any:
    """With tensors in place of arrays, which could not be indexed by a traced or batched tensor."""
    return tree_map(
        lambda leaf: owned(leaf) if acts_as_array(leaf) and not isinstance(leaf, Tensor) else leaf, tree
    )


def wants_arrays(leaves: Iterable[Any]) -> bool:
    """NumPy in, NumPy out: true if no argument is a tensor, and nothing records, batches or traces."""
    return untransformed() and not any(isinstance(leaf, Tensor) for leaf in leaves)


def to_arrays(tree: Any) -> Any:
    """Unless a tape in another thread must still recognise a tensor, or would lose a gradient in silence."""
    for listener in outside_listeners(active()) if LISTENERS else ():
        if any(isinstance(leaf, Tensor) and listener.has_missed(leaf) for leaf in flatten(tree)[0]):
            return tree
    return tree_map(
        lambda leaf: leaf.numpy() if isinstance(leaf, Tensor) and not is_placed(leaf) else leaf, tree
    )


def is_differentiable(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "fc"
