"""The Module: an object that finds the Variables among its attributes."""

import dataclasses
import textwrap
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from types import MethodType, SimpleNamespace
from typing import Any, Self

from autotape.core.guards import guarded
from autotape.core.variable import Variable
from autotape.errors import ArgumentTypeError, UnsupportedError

_ATOMS = frozenset({int, float, bool, str, type(None)})


class Module:
    """Base class of layers and models. A subclass defines `forward` or `__call__`.

    Variables and modules are found in attributes, and in the lists, tuples, dicts and dataclasses there.
    """

    _training = True  # on the class, so that subclasses need not call __init__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        forward = getattr(self, "forward", None)
        if forward is None:
            raise UnsupportedError(f"{type(self).__name__} cannot be called. Define forward or __call__.")
        return forward(*args, **kwargs)

    @property
    def variables(self) -> list[Variable]:
        """Each Variable once, in the order in which the attributes were first set."""
        return [node for _, node in _walk(self) if isinstance(node, Variable)]

    @property
    def trainable_variables(self) -> list[Variable]:
        """Those of `variables` that tapes watch: the trainable ones of a floating-point dtype."""
        return [v for v in self.variables if v.trainable and v.dtype.kind in "fc"]

    @property
    def training(self) -> bool:
        """Whether the module is in training mode, as it is at first. `train` and `eval` change this."""
        return guarded(self, "_training")

    def train(self, mode: bool = True) -> Self:
        """Put this module, and all modules within it, in training mode."""
        for _, node in _walk(self):
            if isinstance(node, Module):
                guarded(node, "_training")  # so that a compiled function repeats the change
                object.__setattr__(node, "_training", bool(mode))  # it may be a frozen dataclass
        return self

    def eval(self) -> Self:
        """Put this module, and all modules within it, in evaluation mode."""
        return self.train(False)

    def _named_variables(self) -> dict[str, Variable]:
        """`variables` by dotted names, such as `layers.0.weight`. A shared one goes by its first name."""
        return by_name((_dotted(path), node) for path, node in _walk(self) if isinstance(node, Variable))

    def _settings(self) -> str:
        """What `repr` shows between the parentheses."""
        return ""

    def __repr__(self) -> str:
        return self._outline(set())

    def _outline(self, shown: set[int]) -> str:
        title = f"{type(self).__name__}({self._settings()})"
        if id(self) in shown:
            return f"{title}, as above"
        shown.add(id(self))
        count = sum(variable.size for variable in self.trainable_variables)
        lines = [f"{title}, {count:,} parameter{'' if count == 1 else 's'}"]
        for path, node in _walk(self, into_modules=False):
            if isinstance(node, Module) and node is not self:
                lines.append(textwrap.indent(f"{_dotted(path)}: {node._outline(shown)}", "  "))
            elif callable(node) and hasattr(node, "__name__"):
                lines.append(f"  {_dotted(path)}: {node.__name__}")
        return "\n".join(lines)


def by_name(pairs: Iterable[tuple[str, Variable]]) -> dict[str, Variable]:
    """A dict from which no Variable is dropped, as one would be by the keys 1 and "1"."""
    named: dict[str, Variable] = {}
    for name, variable in pairs:
        if named.setdefault(name, variable) is not variable:
            raise ArgumentTypeError(f"two Variables would both be named {name!r}. Rename one of the keys.")
    return named


def _dotted(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path))


def _walk(root: Module, into_modules: bool = True) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """All that `root` leads to, depth first, with the path by which it was first reached."""
    seen: dict[int, Any] = {}  # holds the objects, so that their ids stay taken
    stack: list[tuple[tuple[Any, ...], Any]] = [((), root)]
    while stack:
        path, node = stack.pop()
        if callable(node) and isinstance(getattr(node, "__wrapped__", None), Module):
            node = node.__wrapped__
        if isinstance(node, MethodType) and isinstance(node.__self__, Module):
            node = node.__self__
        if not into_modules and path and callable(node):
            yield path, node  # an outline lists each use
        elif id(node) not in seen:
            seen[id(node)] = node
            yield path, node
            if not isinstance(node, Variable):
                parts = [((*path, key), part) for key, part in _parts(node) if type(part) not in _ATOMS]
                stack += reversed(parts)


def _parts(node: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(node, type):
        return ()
    if isinstance(node, Module | SimpleNamespace) or dataclasses.is_dataclass(node):
        return _attributes(node)
    if isinstance(node, list | tuple | deque):
        return zip(getattr(node, "_fields", range(len(node))), node, strict=True)
    if isinstance(node, Mapping):
        return node.items()
    if isinstance(node, set | frozenset) and any(isinstance(item, Variable | Module) for item in node):
        raise ArgumentTypeError("a set gives Variables and modules no stable order. Keep them in a list.")
    # Generators and optimisers name their own state.
    return node._named_variables().items() if hasattr(type(node), "_named_variables") else ()


def _attributes(node: Any) -> Iterable[tuple[str, Any]]:
    state: Any = object.__getstate__(node)  # None, the __dict__, or that and the slots
    plain, slots = state if isinstance(state, tuple) else (state, {})
    return {**(plain or {}), **slots}.items()
