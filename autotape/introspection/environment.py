"""Finds from bytecode all that a function may read, for code that cannot be watched while it runs."""

import builtins
import dis
import functools
import inspect
import operator
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from autotape.core.op import Op
from autotape.core.tensor import Tensor
from autotape.core.variable import Stateful, Variable
from autotape.introspection.libraries import is_users, words

_STORES = frozenset(["STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR", "DELETE_ATTR", "IMPORT_NAME"])
_ITEM_STORES = frozenset(["STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE"])
_CHANGING = words(
    "append appendleft extend insert pop popleft popitem remove clear update setdefault discard"
)
_BY_NAME = frozenset(["getattr", "vars", "__dict__"])  # with these, code may read any attribute
_PLAIN = (type(None), int, float, complex, str, bytes, range, np.generic, np.dtype)
_ABSENT = object()
# For code that has been rewritten, that which the user wrote. Two lambdas on one line are not told apart.
ORIGINALS = weakref.WeakKeyDictionary[CodeType, list[CodeType]]()


class _Code(NamedTuple):
    names: set[str]
    chains: set[tuple[str, ...]]  # a global or a free variable, and the attributes that are read from it
    assigns: bool
    changes_containers: bool


@functools.lru_cache(maxsize=1024)
def _scanned(code: CodeType) -> _Code:
    names, chains, assigns, changes = (
        {*code.co_names, *code.co_freevars},
        set[tuple[str, ...]](),
        False,
        False,
    )
    chain: tuple[str, ...] = ()
    for step in dis.get_instructions(code):
        if chain and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            chain += (step.argval,)
            continue
        chains.add(chain)
        chain = (step.argval,) if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF") else ()
        is_free = step.opname == "STORE_DEREF" and step.argval in code.co_freevars
        assigns |= is_free or (step.opname in _STORES and code.co_name not in ("__init__", "__post_init__"))
        changes |= step.opname in _ITEM_STORES
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = _scanned(constant)
            names, chains = names | inner.names, chains | inner.chains
            assigns, changes = assigns | inner.assigns, changes | inner.changes_containers
        elif isinstance(constant, str) and constant.isidentifier():
            names.add(constant)
    assigns |= not names.isdisjoint(["setattr", "delattr", "train", "eval"])
    return _Code(names, chains - {()}, assigns, changes or not names.isdisjoint(_CHANGING))


class Environment:
    """What can be reached from some functions and objects, as it is now."""

    def __init__(self, *roots: object) -> None:
        self.names: set[str] = set()
        known = None
        while known != len(self.names):  # each function that is met names further attributes
            known = len(self.names)
            self.objects: dict[int, Any] = {}
            self.foreign: list[Any] = []  # the functions, modules and objects of libraries
            self.may_assign = self.changes_containers = self._has_containers = False
            self._slots: list[tuple[Callable[[], object], object]] = []
            self._contents: list[tuple[Any, Any]] = []
            stack = list(roots)
            while stack:
                if not isinstance(item := stack.pop(), _PLAIN) and id(item) not in self.objects:
                    self.objects[id(item)] = item
                    stack += self._parts(item)
        self.may_assign |= self.changes_containers and self._has_containers

    def is_current(self) -> bool:
        for get, old in self._slots:
            if (new := get()) is not old and not (
                type(new) is type(old) and isinstance(old, _PLAIN) and repr(new) == repr(old)
            ):
                return False
        return all(_is_unchanged(*pair) for pair in self._contents)

    def _slot(self, get: Callable[..., object], *args: object) -> object:
        self._slots.append((functools.partial(get, *args), value := get(*args)))
        return None if value is _ABSENT else value

    def _parts(self, item: Any) -> Iterable[object]:
        if isinstance(item, np.ndarray):
            self._contents.append((item, item.copy()))
        elif isinstance(item, Variable):
            return [self._slot(getattr, item, "trainable")]
        elif isinstance(item, Tensor):
            self._slot(getattr, item if item._view is None else item._view.root, "_data")
        elif isinstance(item, tuple | frozenset):
            return item
        elif isinstance(item, list | dict | set | deque):
            self._has_containers = True
            self._contents.append((item, _items(item)))
            return _items(item)
        elif isinstance(item, FunctionType) and is_users(item):
            return self._of_function(item)
        elif isinstance(item, MethodType):
            return item.__func__, item.__self__
        elif isinstance(item, functools.partial):
            return item.func, *item.args, *item.keywords.values()
        elif isinstance(item, property | functools.cached_property):
            self.may_assign |= not isinstance(item, property)
            return [item.fget if isinstance(item, property) else item.func]
        elif isinstance(op := getattr(item, "_op", None) if isinstance(item, FunctionType) else None, Op):
            return [op.body] if op.scalar_code else []  # any other op runs its body on each call
        elif isinstance(item, Stateful | SimpleNamespace) or is_users(
            item if isinstance(item, type | ModuleType) else type(item)
        ):
            return self._attributes(item)
        elif not isinstance(item, ModuleType) and hasattr(item, "__wrapped__"):
            return [item.__wrapped__]
        else:
            self.foreign.append(item)
        return ()

    def _of_function(self, function: FunctionType) -> list[object]:
        scope, chains = function.__globals__, set[tuple[str, ...]]()
        for code in map(_scanned, ORIGINALS.get(function.__code__, [function.__code__])):
            self.names |= code.names
            self.may_assign |= code.assigns
            self.changes_containers |= code.changes_containers
            chains |= code.chains
        self._slot(getattr, function, "__code__")
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        values = {name: self._slot(_contents, cell) for name, cell in cells.items()}
        for name in {chain[0] for chain in chains} - cells.keys():
            values[name] = (
                self._slot(scope.get, name, _ABSENT) if name in scope else getattr(builtins, name, None)
            )
        parts = [function.__defaults__, *(function.__kwdefaults__ or {}).values()]
        for first, *rest in chains:
            value = values[first]
            while rest and isinstance(value, ModuleType) and not is_users(value):
                value = getattr(value, rest.pop(0), None)
            parts.append(value)
        return parts

    def _attributes(self, item: Any) -> list[object]:
        is_instance = not isinstance(item, type | ModuleType)
        classes = (
            (type(item) if is_instance else item).__mro__ if not isinstance(item, ModuleType) else [item]
        )
        own = [name for kind in classes if is_users(kind) for name in vars(kind)]
        names = {
            name
            for name in own
            if name in self.names or (name.startswith("__") and callable(getattr(item, name, None)))
        }
        names |= {"forward"} & set(own)
        parts = [
            self._slot(inspect.getattr_static, item, name, _ABSENT)
            for name in names
            if name != "__init__" or not is_instance
        ]
        if is_instance:
            state: Any = object.__getstate__(item)
            held = {**(state[0] or {}), **state[1]} if type(state) is tuple else state or {}
            is_open = isinstance(item, Stateful) or not self.names or not self.names.isdisjoint(_BY_NAME)
            wanted = [name for name in held if name in self.names or (is_open and not name.startswith("_"))]
            wanted += [
                name
                for name in ("_training", "_schedule")
                if hasattr(item, name) and isinstance(item, Stateful)
            ]
            parts += [self._slot(getattr, item, name, _ABSENT) for name in wanted]
        return parts


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT


def _items(container: Any) -> list[object]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _is_unchanged(item: Any, kept: Any) -> bool:
    if isinstance(item, np.ndarray):
        return item.shape == kept.shape and item.dtype == kept.dtype and item.tobytes() == kept.tobytes()
    items = _items(item)
    return len(items) == len(kept) and all(map(operator.is_, items, kept))
