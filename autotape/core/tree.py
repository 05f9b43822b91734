"""Trees: nestings of tuples, named tuples, lists, dicts and dataclasses. None is an empty tree."""

import dataclasses
import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import optree

from autotape.core.identity_list import IdentityList
from autotape.core.tensor import Tensor
from autotape.core.variable import Stateful
from autotape.errors import ArgumentError

Structure = optree.PyTreeSpec

_NAMESPACE = "autotape"
ARRAY_TYPES = frozenset([Tensor, np.ndarray, float])
_leaf_types: set[type] = set()
_dataclasses: set[type] = set()
_registering = threading.Lock()

# Never left, so that our namespace keeps the key order of dicts for good.
_keep_key_order = optree.dict_insertion_ordered(True, namespace=_NAMESPACE)
_keep_key_order.__enter__()
_LEAF = optree.treespec_leaf(namespace=_NAMESPACE)


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    """The leaves in order, and the structure whose `unflatten` puts them back."""
    # The simplest trees take a short way, which the steps of an eager loop notice.
    kind = type(tree)
    if kind in ARRAY_TYPES:
        return [tree], _LEAF
    if kind is IdentityList:
        tree, kind = list(tree), list
    if (kind is list or kind is tuple) and ARRAY_TYPES.issuperset(map(type, tree)):
        return list(tree), _flat(kind is list, len(tree))
    leaves, structure = optree.tree_flatten(tree, None, namespace=_NAMESPACE)
    if _leaf_types.issuperset(map(type, leaves)):
        return leaves, structure
    if IdentityList in map(type, leaves):
        return flatten(structure.unflatten([list(x) if type(x) is IdentityList else x for x in leaves]))
    with _registering:
        for kind in set(map(type, leaves)) - _dataclasses:
            if dataclasses.is_dataclass(kind) and not issubclass(kind, Stateful):
                _register_dataclass(kind)
            else:
                _leaf_types.add(kind)
    return flatten(tree)


@functools.lru_cache(maxsize=256)
def _flat(is_list: bool, length: int) -> Structure:
    return (optree.treespec_list if is_list else optree.treespec_tuple)(
        [_LEAF] * length, namespace=_NAMESPACE
    )


def flatten_like(structure: Structure, tree: Any, what: str) -> list[Any]:
    """The parts of `tree` that stand where `structure` has leaves. Errors call the tree `what`."""
    try:
        return structure.flatten_up_to(tree)
    except ValueError as error:
        leaves, found = flatten(tree)
        if structure.is_prefix(found):  # but for the class of a list
            return structure.flatten_up_to(found.unflatten(leaves))
        raise ArgumentError(
            f"{what} must have the structure {describe(structure)}, but has {describe(found)}"
        ) from error


def describe(structure: Structure) -> str:
    """The structure as Python would print it, with a star for each leaf."""
    return repr(structure.unflatten([_Star()] * structure.num_leaves))


def has_custom_node(structure: Structure) -> bool:
    """Whether it has a container of a registered class, which may hold more than its items."""
    return structure.kind == optree.PyTreeKind.CUSTOM or any(map(has_custom_node, structure.children()))


def leaf_names(structure: Structure, root: str) -> list[str]:
    """How a user would write each leaf, such as `params['w'][0]`."""
    return [accessor.codify(root) for accessor in structure.accessors()]


def tree_map(f: Callable[..., Any], tree: Any, *more: Any) -> Any:
    """Apply `f` to each leaf of `tree`, with the matching leaves of `more` as further arguments."""
    leaves, structure = flatten(tree)
    others = [flatten_like(structure, other, f"tree {n} of tree_map") for n, other in enumerate(more, 2)]
    return structure.unflatten(map(f, leaves, *others))


class Record:
    """Base of the package's dataclasses that only hold arrays and settings, such as a spline.

    Compiled code reads their attributes on each call, and may return them.
    """


def register_holder(
    kind: Any, split: Callable[[Any], tuple[Any, Any]], join: Callable[[Any, Any], Any]
) -> None:
    """Makes a class a node with one leaf, `data`. `split` gives that and all else, and `join` takes them."""

    def parts(node: Any) -> Any:
        leaf, rest = split(node)
        return [leaf], rest, ["data"]

    optree.register_pytree_node(
        kind,
        parts,
        lambda rest, leaves: join(next(iter(leaves)), rest),
        path_entry_type=optree.GetAttrEntry,
        namespace=_NAMESPACE,
    )


class _Star:
    def __repr__(self) -> str:
        return "*"


def _register_dataclass(kind: Any) -> None:
    names = tuple(field.name for field in dataclasses.fields(kind))

    def split(node: Any) -> Any:
        return [getattr(node, name) for name in names], None, names

    def join(_: Any, children: Any) -> Any:
        # Skips __post_init__, whose checks are meant for values and not for their gradients.
        node = object.__new__(kind)
        for name, child in zip(names, children, strict=True):
            object.__setattr__(node, name, child)
        return node

    optree.register_pytree_node(kind, split, join, path_entry_type=optree.GetAttrEntry, namespace=_NAMESPACE)
    _dataclasses.add(kind)
