"""Lists, tuples, dicts, sets and deques.

They may be from outside, or hold stand-ins for what a loop appends.
"""

import copy
import itertools
import operator
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from autotape.core.tensor import Tensor
from autotape.core.variable import Stateful, Variable
from autotape.frontend.effects.deferred import defer
from autotape.frontend.state.buffers import for_ops
from autotape.frontend.state.forms import Form, Rows
from autotape.frontend.state.guards import Guards, Source
from autotape.frontend.state.kinds import (
    UNSET,
    Maybe,
    Unknown,
    inherits,
    is_atom,
    is_sequence,
    load,
    refuse,
    same_atoms,
)
from autotape.frontend.state.places import ItemPlace, TailPlace, WholePlace, native_type
from autotape.frontend.state.session import Session, Store
from autotape.frontend.state.stores import admit, is_outside, read, source_for, store
from autotape.ops.numpy.creation import asarray
from autotape.ops.numpy.shapes import concatenate, stack

_STAND_INS = frozenset([Rows, Maybe, Unknown])
_MOST_ROWS = 5000  # beyond these, taking them one by one would make the graph too large
ANY_CONTAINER = (list, tuple, dict, set, deque)


def _own_items(container: Any) -> Any:
    """In a plain list or dict, but an exact list or tuple as it is."""
    kind = type(container)
    if kind is list or kind is tuple or kind is dict:
        return container
    return list(tuple.__iter__(container)) if isinstance(container, tuple) else WholePlace(container).get()


def stored_items(session: Session, container: Any) -> Any:
    """As `items_of`, but with the stand-ins still in it."""
    items, source = _own_items(container), source_for(session, container)
    if source is not None:
        items = _guarded_items(session, container, items, source)
    if added := session.appended.get(id(container)):
        return [*items, *added][-(getattr(container, "maxlen", None) or sys.maxsize) :]
    return items


def items_of(session: Session, container: Any) -> Any:
    """All that the container holds: a list or a tuple, or for a dict, a dict. It must not be changed."""
    items = stored_items(session, container)
    if _STAND_INS.isdisjoint(map(type, items.values() if type(items) is dict else items)):
        return items
    if type(items) is dict:
        return {key: load(item) for key, item in items.items()}
    if sum(item.size for item in items if type(item) is Rows) > _MOST_ROWS:
        refuse("takes the items of a long list one by one. Make an array of it with np.array")
    return [
        x
        for item in items
        for x in ([item.item(session, i) for i in range(item.size)] if type(item) is Rows else [load(item)])
    ]


def _guarded_items(session: Session, container: Any, items: Any, source: Source) -> Any:
    reads = session.reads
    assert reads
    guards, native = reads.guards, reads.guards.constant(native_type(container))
    source = source._replace(is_stable=False)
    stores = {store.place.name: store for store in session.stores.values() if store.place.owner is container}
    if isinstance(container, dict):
        keys = [key for key in items if key not in stores or stores[key].old is not UNSET]
        guards.require(f"same(list({native}.keys({{0}})), {guards.constant(keys)})", source)
        for key in keys:
            reads.admit(key, guards.fixed(key, source.path))
        return {key: read(session, ItemPlace(container, key)) for key in items}
    if isinstance(container, set):
        guards.require(f"{{0}} == {guards.constant(set(container))}", source)
        return [reads.admit(item, guards.fixed(item, source.path)) for item in items]
    if not stores and type(container) in (list, tuple) and _guard_at_once(session, container, source):
        reads.covered.add(id(container))
        return items
    guards.require(f"{native}.__len__({{0}}) == {len(items)}", source)
    return [read(session, ItemPlace(container, i)) for i in range(len(items))]


def _guard_at_once(session: Session, items: Sequence[Any], source: Source) -> bool:
    """One test serves numbers that stay as they are, and any number of Variables and modules."""
    reads = session.reads
    assert reads
    guards = reads.guards
    if is_atom(tuple(items)):
        if reads.items_change(source, items):
            return False
        guards.require(f"{guards.constant(_same_items)}({{0}}, {guards.constant(copy.copy(items))})", source)
        return True
    leaves = list(_leaves(items, source.path))
    if not all(
        isinstance(leaf, Variable | Stateful) or leaf is None or (source.is_fixed and _is_function(leaf))
        for leaf, _ in leaves
    ):
        return False
    if any(id(leaf) in reads.objects and not reads.objects[id(leaf)].source.is_fixed for leaf, _ in leaves):
        return False
    guard_identities(guards, items, source, [leaf for leaf, _ in leaves])
    for leaf, path in leaves:
        if leaf is not None:
            reads.adopt(leaf, path)
    return True


def guard_identities(guards: Guards, items: Sequence[Any], source: Source, leaves: Iterable[Any]) -> None:
    """== is quickest, and is false or raises for any other object unless a leaf can equal one."""
    kept = guards.constant(copy.copy(items))
    if all(leaf.size > 1 if isinstance(leaf, Tensor) else inherits(leaf, "__eq__") for leaf in leaves):
        guards.require(f"{{0}} == {kept}", source)
    else:
        guards.require(
            f"len({{0}}) == {len(items)} and all(map({guards.constant(operator.is_)}, {{0}}, {kept}))", source
        )


def _is_function(value: object) -> bool:
    return isinstance(value, FunctionType | np.ufunc)


def _leaves(items: Sequence[Any], path: str) -> Iterator[tuple[Any, str]]:
    for position, item in enumerate(items):
        yield from (
            _leaves(item, f"{path}[{position}]") if type(item) is tuple else [(item, f"{path}[{position}]")]
        )


def _same_items(items: Sequence[Any], kept: Sequence[Any]) -> bool:
    return len(items) == len(kept) and (all(map(operator.is_, items, kept)) or same_atoms(items, kept))


def length(session: Session, container: Any) -> Any:
    source, native = source_for(session, container), native_type(container)
    added = session.appended.get(id(container), ())
    if source and isinstance(container, list | deque) and not (added and getattr(container, "maxlen", None)):
        assert session.reads
        code = f"{session.reads.guards.constant(native)}.__len__({source.code})"
        return admit(session, native.__len__(container), Source(code, f"len({source.path})")) + len(
            list(map(load, added))
        )
    items = stored_items(session, container)
    values = items.values() if type(items) is dict else items
    if _STAND_INS.isdisjoint(map(type, values)):
        return len(items)
    return sum(item.size if type(item) is Rows else load(item) is not UNSET for item in values)


def item_at(session: Session, container: Any, position: int) -> Any:
    """Of a list, a tuple or a deque."""
    if position < 0 and session.is_nested():
        session.depths[id(container)] = max(session.depths.get(id(container), 0), -position)
    if (source := source_for(session, container)) and id(container) not in session.appended:
        if any(store.place.owner is container for store in session.stores.values()):
            position = _from_start(session, container, position, source)
        return load(read(session, ItemPlace(container, position)))
    added = session.appended.get(id(container), ())
    if (
        source
        and position < -len(added)
        and type(container) is list
        and _STAND_INS.isdisjoint(map(type, added))
    ):
        return load(read(session, ItemPlace(container, position + len(added))))
    items = added if -len(added) <= position < 0 else stored_items(session, container)
    if type(items) is tuple or _STAND_INS.isdisjoint(map(type, items)):
        return load(items[position])
    for item in reversed(items) if position < 0 else items:
        size = item.size if type(load(item)) is Rows else 1
        if -size <= position < size:
            return item.item(session, position % size) if type(item) is Rows else load(item)
        position += size if position < 0 else -size
    raise IndexError("list index out of range")


def _from_start(session: Session, container: Any, position: int, source: Source) -> int:
    assert session.reads
    session.reads.guards.require(f"len({{0}}) == {len(container)}", source)
    return range(len(container))[position]


def set_item_at(session: Session, container: Any, position: int, value: Any) -> None:
    if id(container) in session.appended or not _STAND_INS.isdisjoint(map(type, WholePlace(container).get())):
        open_for_change(session, container)
    if not -len(container) <= position < len(container):
        raise IndexError("list assignment index out of range")
    source = source_for(session, container)
    store(
        session,
        ItemPlace(
            container,
            _from_start(session, container, position, source) if source else position % len(container),
        ),
        value,
    )


def open_for_change(session: Session, container: Any) -> None:
    """Afterwards the container holds plain items, and its own methods may change it."""
    place, items = WholePlace(container), items_of(session, container)
    if is_outside(session, container) and place.key not in session.stores:
        assert session.reads
        if session.appended.get(id(container)) and session.is_nested():
            refuse("changes a list in a loop or a branch, after it has appended to it")
        session.stores[place.key] = Store(place, place.get(), session.reads.objects[id(container)].source)
        session.reads.covered.add(id(container))
        session.appended.pop(id(container), None)
        session.reruns = True
        place.set(copy.copy(items))
    session.journal(place)
    if items is not container:
        place.set(items)


def append(session: Session, container: Any, item: Any) -> None:
    if source_for(session, container) or (
        is_outside(session, container) and WholePlace(container).key not in session.stores
    ):
        defer(session, native_type(container).append, (container, item), {}, keeps=True)
        known = Unknown("a list that a traced loop or branch appends to") if session.is_nested() else item
        session.appended.setdefault(id(container), []).append(known)
    elif isinstance(container, list):
        session.assign(TailPlace(container, list.__len__(container)), (item,))
    else:
        open_for_change(session, container)
        deque.append(container, item)


def as_array(session: Session, items: Sequence[Any]) -> Tensor | None:
    """The stack of a list's items, if a traced loop has appended some, and if they are alike."""
    if Rows not in map(type, items):
        return None
    parts = []
    for is_rows, run in itertools.groupby(items, lambda item: type(item) is Rows):
        for rows in run if is_rows else ():
            stacks = iter(rows.stacks)
            columns: list[Any] = [_stacked(form, stacks) for form in rows.forms]
            if any(column is None for column in columns) or len({column.shape for column in columns}) > 1:
                return None
            parts.append(
                columns[0]
                if len(columns) == 1
                else stack(columns, 1).reshape(rows.size, *columns[0].shape[1:])
            )
        if not is_rows:
            parts.append(asarray([_plain(session, item) for item in run]))
    return concatenate(parts) if len({part.shape[1:] for part in parts}) == 1 else None


def _plain(session: Session, item: Any) -> Any:
    if type(item := load(item)) is np.ndarray:
        return for_ops(session, item)
    if not is_sequence(item):
        return item
    inner = as_array(session, stored_items(session, item))
    return [_plain(session, x) for x in items_of(session, item)] if inner is None else inner


def _stacked(form: Form, stacks: Iterator[Tensor]) -> Tensor | None:
    if form.is_fixed or form.kind not in ("array", "node"):
        return None
    if form.kind == "array":
        return next(stacks)
    kind, keys = form.layout
    children: list[Any] = [_stacked(child, stacks) for child in form.children]
    if any(child is None for child in children):
        return None
    if kind is Rows:
        return children[0] if len(children) == 1 and keys.forms[0].kind == "array" else None
    parts = [
        x if own.kind == "node" and own.layout[0] is Rows else x[:, None]
        for x, own in zip(children, form.children, strict=True)
    ]
    return concatenate(parts, 1) if type(keys) is int and len({x.shape[2:] for x in parts}) == 1 else None
