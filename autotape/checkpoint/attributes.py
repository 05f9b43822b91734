"""Puts restored tensors and arrays into the modules that hold them."""

import operator
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from functools import partial
from typing import cast

import numpy as np

from autotape.checkpoint.errors import CheckpointError
from autotape.checkpoint.header import TensorEntry
from autotape.checkpoint.naming import UNTRACK, Inventory, Item
from autotape.core.convert import PYTHON_NUMBERS, peek
from autotape.core.tensor import Array, Tensor, wrap
from autotape.core.views import reference_to
from autotape.nn.contents import Container, Found

Change = Callable[[], object]
Value = Tensor | Array
Attribute = Value | np.generic


def vacancies(
    inventory: Inventory, entries: Mapping[str, TensorEntry], taken: Iterable[str]
) -> list[tuple[str, Item]]:
    """Places for attributes that are in the file, and are unset, None or a Python number."""
    holders, result = dict(inventory.places), []
    lengths: dict[str, int] = {}
    for name in sorted(entries.keys() - set(taken), key=lambda name: (len(name), name)):
        prefix, _, key = name.rpartition(".")
        if not entries[name].note.attribute or prefix not in holders:
            continue
        holder = holders[prefix].node
        present: object = holder
        index: object = key
        if isinstance(holder, list | deque | tuple):
            length = lengths.get(prefix, len(holder))
            if not key.isdecimal() or int(key) > length - (not isinstance(holder, list)):
                continue
            index, lengths[prefix] = int(key), max(length, int(key) + 1)
            present = holder[int(key)] if int(key) < len(holder) else None
        elif isinstance(holder, Mapping):
            # The name does not tell whether a new key was 1 or "1".
            index = next((k for k in holder if str(k) == key), key if key.isidentifier() else None)
            present = holder if index is None else holder.get(index)
        elif hasattr(holder, "__dict__") and not _is_untracked(holder, key):
            present = (
                holder if hasattr(getattr(type(holder), key, None), "__get__") else vars(holder).get(key)
            )
        if present is None or type(present) in PYTHON_NUMBERS:
            result.append((name, Item(None, Found(None, index, holders[prefix]))))
    return result


def is_tracked(name: str, holders: Mapping[str, Found]) -> bool:
    keys = name.split(".")
    return not any(
        _is_untracked(holders[prefix].node, key)
        for count, key in enumerate(keys)
        if (prefix := ".".join(keys[:count])) in holders
    )


def _is_untracked(holder: object, key: str) -> bool:
    return isinstance(holder, Container) and key in holder._untracked_names()


def as_stored(old: object, array: Array, kind: str) -> Attribute:
    """What takes the place of a vacancy or a NumPy scalar. `kind` is the entry's note."""
    if kind in ("tensor", "array") or array.ndim:
        return wrap(array) if kind == "tensor" else array
    number = cast(np.generic, array[()])
    if isinstance(old, np.generic) and old.dtype == array.dtype:
        return old if old.tobytes() == array.tobytes() else type(old)(number)
    return number


def replacements(stored: list[tuple[Found, Array]]) -> list[tuple[Found, Value]]:
    """New objects for the attributes that differ from the file.

    The old ones are not written into, since they may be the caller's data or another model's. An object that
    two attributes share stays shared, and a view of another attribute stays one, where the file agrees.
    """
    new: dict[int, Value] = {}
    result = []
    for found, array in sorted(stored, key=lambda pair: _base(pair[0].node) is not None):
        old = cast(Value, found.node)
        base = new.get(id(_base(old)))
        view = (
            _view_like(old, base) if base is not None and _same_spec(base, cast(Value, _base(old))) else None
        )
        kind = np.matrix if isinstance(old, np.matrix) and array.ndim == 2 else np.ndarray
        fitting = (x for x in (new.get(id(old)), view, old) if x is not None and _holds(x, array))
        plain = array if type(old) is np.ndarray else array.view(kind)
        value = next(fitting, wrap(array) if isinstance(old, Tensor) else plain)
        if value is not old:
            new.setdefault(id(old), value)
            result.append((found, value))
    return result


def _holds(value: Value, array: Array) -> bool:
    return _same_spec(value, array) and peek(value, "Restoring it").tobytes() == array.tobytes()


def _same_spec(one: Value, other: Value) -> bool:
    return one.shape == other.shape and one.dtype == other.dtype


def _base(value: object) -> object:
    if isinstance(value, Tensor):
        return value._view and value._view.root
    return value.base if isinstance(value, np.ndarray) and isinstance(value.base, np.ndarray) else None


def _view_like(old: Value, base: Value) -> Value | None:
    """The view of `base` that is cut as `old` was cut from its own base."""
    if isinstance(old, Tensor):
        data = peek(base, "Restoring it")
        view = old._view._replace(root=base, root_data=reference_to(data))
        for step in view.steps():
            data = np.asarray(step.op.compute(data, **step.attributes))
        tensor = wrap(data)
        tensor._view = view
        return tensor
    if not isinstance(old.base, np.ndarray) or not old.base.flags.c_contiguous:
        return None
    return np.ndarray(
        old.shape, old.dtype, np.asarray(base), old.ctypes.data - old.base.ctypes.data, old.strides
    )


def changes(inventory: Inventory, values: Iterable[tuple[Found, Attribute]]) -> list[Change]:
    """The assignments that put each value in its place. A tuple is built again, and put in its own place."""
    pending: dict[Found | None, dict[object, object]] = defaultdict(dict)
    for found, value in values:
        pending[found.parent][found.key] = value
    result: list[Change] = []
    for name, found in reversed(inventory.places):
        holder = found.node
        if not (parts := pending.get(found)):
            continue
        if isinstance(holder, tuple):
            keys = getattr(holder, "_fields", range(len(holder)))
            items = [
                parts.get(key, parts.get(n, old))
                for n, (key, old) in enumerate(zip(keys, holder, strict=True))
            ]
            pending[found.parent][found.key] = tuple.__new__(type(holder), items)
        elif isinstance(holder, list):
            result += [partial(_put, holder, cast(int, key), value) for key, value in parts.items()]
        elif isinstance(holder, MutableMapping | deque):
            result += [partial(operator.setitem, holder, key, value) for key, value in parts.items()]
        elif isinstance(holder, Mapping):
            raise CheckpointError(
                f"{name!r} is a {type(holder).__name__}, which cannot take the restored values. Nothing was "
                f"changed. Make it a dict, or {UNTRACK}."
            )
        else:  # it may be a frozen dataclass
            result += [partial(object.__setattr__, holder, str(key), value) for key, value in parts.items()]
    return result


def _put(items: list[object], index: int, value: object) -> None:
    items[index : index + 1] = [value]  # which appends at the end
