"""What transforms do with trees on the way in and out."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from autotape.core.convert import PYTHON_NUMBERS, is_array_like, operand, owned
from autotape.core.dispatch import run, unobserved
from autotape.core.registry import OPS
from autotape.core.tensor import Tensor, wrap
from autotape.core.tree import Structure, flatten, leaf_names, tree_map
from autotape.errors import ArgumentTypeError


def is_numeric(leaf: Any) -> bool:
    return type(leaf) in PYTHON_NUMBERS or is_array_like(leaf)


def tensors_of(tree: Any, what: str) -> tuple[list[Tensor], Structure]:
    """The leaves as tensors that later writes cannot change."""
    leaves, structure = flatten(tree)
    for position, leaf in enumerate(leaves):
        if type(leaf) is not Tensor and not is_numeric(leaf):
            remedy = " Use a GradientTape for a module's Variables." if hasattr(leaf, "variables") else ""
            name = leaf_names(structure, what)[position]
            raise ArgumentTypeError(f"{name} is a {type(leaf).__name__}, not an array or a number.{remedy}")
    return [wrap(tensor._data, tensor._id) for tensor in map(owned, leaves)], structure


def fresh(tensor: Tensor) -> Tensor:
    """The same value under a new ID, so that it is not mistaken for the same tensor in a closure."""
    tensor = operand(tensor)
    return wrap(tensor._data) if unobserved() else run(OPS["copy"], (tensor,), {})


def wants_arrays(leaves: Iterable[Any]) -> bool:
    """NumPy in, NumPy out: true if no argument is a tensor, and nothing records, batches or traces."""
    return unobserved() and not any(isinstance(leaf, Tensor) for leaf in leaves)


def to_arrays(tree: Any) -> Any:
    return tree_map(lambda leaf: leaf.numpy() if isinstance(leaf, Tensor) else leaf, tree)


def is_differentiable(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "fc"
