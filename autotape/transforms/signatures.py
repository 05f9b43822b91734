"""What makes one call of a compiled function like another."""

import functools
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape.core.convert import has_own_rules, is_array_like, operand
from autotape.core.origins import origin_of
from autotape.core.placement import PlacedShape
from autotape.core.tensor import BORROWED, Shape, Tensor, WeakTensor, wrap
from autotape.core.tree import ARRAY_TYPES, Structure, describe, flatten, leaf_names
from autotape.core.variable import Stateful, Variable
from autotape.frontend.arguments import is_keyed_by_value
from autotape.graph.ir import Value
from autotape.ops.rows import dense
from autotape.transforms.table_arguments import TableArgument

_WEAK = "a Python float"


class Identity:
    """Marks the part of a signature that stands for one object."""


class _ArrayKey(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    placement: object
    kind: type
    origin: object


def flatten_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Any], Structure]:
    """`flatten((args, kwargs))`, which would take a third of a small call's time, with a way round it."""
    if not kwargs and ARRAY_TYPES.issuperset(map(type, args)):
        return list(args), _positional(len(args))
    return flatten((args, kwargs))


@functools.cache
def _positional(count: int) -> Structure:
    return flatten(((0,) * count, {}))[1]


def key_types(structure: Structure) -> str:
    """Structures are equal if their dicts' keys are, as 1, 1.0 and True are. This tells those apart."""
    return "" if structure.num_nodes == structure.num_leaves + 3 else repr(structure)  # flat, or not


def split(leaves: Sequence[Any]) -> tuple[list[Any], list[Tensor]]:
    """A hashable summary of each leaf, and the leaves that are inputs of the trace."""
    keys: list[Any] = []
    inputs = []
    for leaf in leaves:
        kind = type(leaf)
        if kind is not Tensor or leaf._view is not None:
            if kind is float or kind is WeakTensor:
                keys.append(_WEAK if kind is float or leaf.dtype == float else (WeakTensor, leaf.dtype))
                inputs.append(wrap(np.array(leaf), BORROWED) if kind is float else operand(leaf))
                continue
            if not is_input(leaf):
                keys.append(_static_key(leaf))
                continue
            leaf, kind = operand(leaf), kind if has_own_rules(leaf) else Tensor
        data = leaf._data
        placement = type(data.shape) is PlacedShape and (data.shape.placement, data.shape.axis)
        keys.append(_ArrayKey(data.shape, data.dtype, placement, kind, origin_of(leaf)))
        inputs.append(leaf)
    return keys, inputs


def without_sizes(key: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """A signature with ranks in place of its shapes. None if a tensor is placed."""
    arrays = [type(x) is _ArrayKey for x in key]
    if any(is_array and x.placement for x, is_array in zip(key, arrays, strict=True)):
        return None
    return tuple([(len(x.shape), *x[1:]) if is_array else x for x, is_array in zip(key, arrays, strict=True)])


def filled(leaves: Sequence[Any], inputs: Sequence[Tensor]) -> list[Any]:
    """The leaves, with these tensors in place of the inputs."""
    given = dict(zip([i for i, leaf in enumerate(leaves) if is_input(leaf)], inputs, strict=True))
    not_tensors = frozenset(
        x._data for i, x in given.items() if type(leaves[i]) is not Tensor and type(x._data) is Value
    )

    def stand_in(leaf: object, tensor: Tensor) -> Tensor:
        if has_own_rules(leaf):
            return TableArgument.of(tensor, type(leaf), not_tensors)
        return WeakTensor.of(tensor) if type(leaf) in (float, WeakTensor) else tensor

    return [stand_in(leaf, given[i]) if i in given else leaf for i, leaf in enumerate(leaves)]


def is_input(leaf: Any) -> bool:
    """Variables are not: they are read where the function reads them."""
    if isinstance(leaf, Tensor):
        return type(dense(leaf)) in (Tensor, WeakTensor)
    return type(leaf) is float or (is_array_like(leaf) and not isinstance(leaf, np.dtype))


def _static_key(leaf: Any) -> Any:
    """Guards see to what a function reads from any other object."""
    if isinstance(leaf, Stateful | Variable):
        return Identity, id(leaf)
    if not is_keyed_by_value(leaf):
        return type(leaf), None
    # Equal values may differ inside, as frozenset([1]) and frozenset([True]) do.
    return (
        type(leaf),
        repr(leaf) if type(leaf) is slice else leaf,
        isinstance(leaf, frozenset | numbers.Number) and repr(leaf),
    )


def argument_names(structure: Structure, parameters: Sequence[str]) -> list[str]:
    """The name of each leaf of `(args, kwargs)`."""
    args, kwargs = structure.children()
    trees = [
        (parameters[i] if i < len(parameters) else f"args[{i}]", tree)
        for i, tree in enumerate(args.children())
    ]
    trees += zip(kwargs.entries(), kwargs.children(), strict=True)
    return [name for root, tree in trees for name in leaf_names(tree, root)]


def difference(old: tuple[Any, ...], new: tuple[Any, ...], parameters: Sequence[str]) -> str:
    """Why the signature `new` needs another trace than `old`. Each starts with the arguments' structure."""
    if old[0] != new[0]:
        return f"the structure of its arguments went from {describe(old[0])} to {describe(new[0])}"
    for name, before, after in zip(argument_names(new[0], parameters), old[1:], new[1:], strict=False):
        if before != after:
            return f"the argument {name!r} went from {_shown(before)} to {_shown(after)}"
    return "a device or a gradient rule changed"


def _shown(key: Any) -> str:
    if key is _WEAK:
        return _WEAK
    if key[0] is Identity:
        return f"the object at {key[1]:#x}"
    if isinstance(key[0], type):
        return repr(key[1]) if len(key) > 2 else f"a {key[0].__name__}"
    return f"{key[1]} of shape {key[0]}"
