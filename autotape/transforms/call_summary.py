"""Lets a call that is like an earlier one find its trace by a native summary of its arguments."""

import enum
from collections.abc import Callable, Sequence
from typing import Any

from autotape.core.tensor import Tensor
from autotape.core.tree import Structure, has_custom_node
from autotape.frontend.arguments import is_keyed_by_value
from autotape.kernels.runtime.arguments import summariser
from autotape.transforms.signatures import is_input


def _start_summarising(*trees: Any) -> Any:
    global summarise
    summarise = summariser(Tensor)
    return summarise(*trees)


summarise: Callable[..., Any] = _start_summarising  # late, since making it loads LLVM


def tells_all(summary: Any, structure: Structure, leaves: Sequence[Any], inputs: Sequence[Tensor]) -> bool:
    """Whether every call with this summary's key has the same signature, and its arrays as inputs."""
    arrays, others = summary[1:3]
    if len(arrays) != len(inputs):
        return False
    for array, tensor in zip(arrays, inputs, strict=True):
        # Each side makes its own 0-d array of a Python float.
        if array is not tensor._data and (array.ndim or array.dtype != tensor.dtype):
            return False
    settings = [leaf for leaf in leaves if not is_input(leaf)]
    if any(isinstance(leaf, tuple) for leaf in settings):  # a class of the user's, which may hold more
        return False
    known = {
        id(None),
        *map(id, [x for x in settings if not is_keyed_by_value(x) or isinstance(x, enum.Enum)]),
    }
    return known.issuperset(map(id, others)) and not has_custom_node(structure)
