"""Finds what a module holds, and the dotted name of each thing."""

import contextlib
import dataclasses
import enum
import functools
import io
import logging
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from types import FunctionType, MethodType, ModuleType, SimpleNamespace

import numpy as np

from autotape.core.tensor import Tensor
from autotape.core.variable import Stateful, Variable
from autotape.errors import ArgumentTypeError

Parts = Iterable[tuple[object, object]]

_ATOMS = frozenset({int, float, bool, str, bytes, type(None)})
# Their attributes are code, or lead to the whole process.
_OPAQUE = (
    type, ModuleType, FunctionType, MethodType, functools.partial, enum.Enum, io.IOBase, logging.Filterer,
    threading.Thread, BaseException,
)  # fmt: skip


class Container(Stateful):
    """What the search needs to know of a Module."""

    untracked: Collection[str] = ()

    def _untracked_names(self) -> Collection[str]:
        return [self.untracked] if isinstance(self.untracked, str) else self.untracked


class Found:
    """An object, and the key under which its parent holds it."""

    __slots__ = ("in_plain_object", "key", "node", "parent")

    def __init__(self, node: object, key: object = None, parent: "Found | None" = None) -> None:
        self.node, self.key, self.parent = node, key, parent
        self.in_plain_object: bool = parent is not None and parent.in_plain_object

    @property
    def name(self) -> str:
        keys, found = [], self
        while found.parent:
            keys.append(str(found.key))
            found = found.parent
        return ".".join(reversed(keys))


def dotted(*names: str) -> str:
    return ".".join(filter(None, names))


def contents(root: object) -> list[Found]:
    """All that belongs to `root`, parents first. What plain objects hold comes last."""
    return _Search(root).contents


def contents_and_references(root: object) -> tuple[list[Found], list[Found]]:
    """`contents`, and what `root` only refers to: through a closure, or through an object that owns it."""
    search = _Search(root)
    enclosed = [part for found in search.contents for part in _children(found, _enclosed(found.node))]
    return search.contents, search.references + search.descend(enclosed, _any_parts)


def members(root: Container) -> Iterator[Found]:
    """The layers and functions that `root` holds itself, once for each use."""
    seen, stack = {id(root)}, _children(Found(root), _parts(root) or ())[::-1]
    while stack:
        found = stack.pop()
        if callable(found.node):
            yield found
        elif id(found.node) not in seen:
            seen.add(id(found.node))
            stack += _children(found, _parts(found.node) or ())[::-1]


class _Search:
    def __init__(self, root: object) -> None:
        self._root, self._met_root = root, False
        self._seen: dict[int, object] = {}  # holds the objects, so that their ids stay taken
        self._plain: list[Found] = []
        self.contents = self.descend([Found(root)], _parts)
        self.references: list[Found] = []
        for holder in self._plain:
            self._met_root = False
            parts = _children(holder, _plain_parts(holder.node))
            for part in parts:
                part.in_plain_object = True
            inside = self.descend(parts, _own_parts)
            # What holds this module and others, as a trainer does, is not a part of it.
            is_owner = self._met_root and any(isinstance(found.node, Container) for found in inside)
            (self.references if is_owner else self.contents).extend(inside)

    def descend(self, start: list[Found], parts_of: Callable[[object], Parts | None]) -> list[Found]:
        """Depth first. Where `parts_of` gives None, the object is left for later."""
        result, stack, seen = [], start[::-1], self._seen
        while stack:
            found = stack.pop()
            node = found.node
            if id(node) in seen:
                self._met_root |= node is self._root
                continue
            result.append(found)
            if isinstance(node, Variable):
                seen[id(node)] = node
            # Values count under each of their names, since one attribute may be given another value later.
            elif not isinstance(node, (Tensor, np.ndarray, np.generic)):
                if not isinstance(node, tuple):
                    seen[id(node)] = node
                if (parts := parts_of(node)) is None:
                    self._plain.append(found)
                else:
                    stack += _children(found, parts)[::-1]
        return result


def _children(parent: Found, parts: Parts) -> list[Found]:
    return [
        Found(_unwrapped(part) if callable(part) else part, key, parent)
        for key, part in parts
        if type(part) not in _ATOMS
    ]


def _unwrapped(node: object) -> object:
    """A compiled module, and a module's method, stand for the module."""
    if isinstance(inner := getattr(node, "__wrapped__", None), Container):
        return inner
    return node.__self__ if isinstance(node, MethodType) and isinstance(node.__self__, Container) else node


def _parts(node: object) -> Parts | None:
    """The keys and values in a module or a container, or None for a plain object."""
    if isinstance(node, Container):
        attributes = _attributes(node)
        for name in node._untracked_names():
            attributes.pop(name, None)
        return attributes.items()
    if isinstance(node, type):
        return ()
    if isinstance(node, SimpleNamespace) or dataclasses.is_dataclass(node):
        return _attributes(node).items()
    if isinstance(node, list | tuple | deque):
        if _ATOMS.issuperset(map(type, node)):
            return ()
        return zip(getattr(node, "_fields", range(len(node))), node, strict=True)
    if isinstance(node, Mapping):
        return node.items()
    if isinstance(node, set | frozenset) and any(isinstance(item, Variable | Container) for item in node):
        raise ArgumentTypeError("a set gives Variables and modules no stable order. Keep them in a list.")
    # Generators and optimisers name their own state.
    return node._named_variables().items() if isinstance(node, Stateful) else None


def _plain_parts(node: object) -> Parts:
    kind = type(node)
    # Of our own objects, only distributions hold the user's state. Tapes and traces merely refer to it.
    is_ours = kind.__module__.startswith("autotape.") and not kind.__module__.startswith("autotape.stats")
    if is_ours or isinstance(node, _OPAQUE) or hasattr(kind, "__array__"):
        return ()
    return _attributes(node).items()


def _own_parts(node: object) -> Parts:
    parts = _parts(node)
    return _plain_parts(node) if parts is None else parts


def _any_parts(node: object) -> Parts:
    return [*_own_parts(node), *_enclosed(node)]


def _enclosed(node: object) -> Parts:
    if isinstance(node, MethodType):
        return [("__self__", node.__self__)]
    if isinstance(node, functools.partial):
        return [("func", node.func), ("args", node.args), ("keywords", node.keywords)]
    if not isinstance(node, FunctionType):
        return [("__wrapped__", getattr(node, "__wrapped__", None))] if callable(node) else ()
    parts: list[tuple[object, object]] = [("defaults", (node.__defaults__, node.__kwdefaults__))]
    for name, cell in zip(node.__code__.co_freevars, node.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # still empty
            parts.append((name, cell.cell_contents))
    return parts


def _attributes(node: object) -> dict[str, object]:
    state = object.__getstate__(node)  # None, the __dict__, or that and the slots
    plain, slots = state if isinstance(state, tuple) else (state, {})
    return {**(plain or {}), **slots}
