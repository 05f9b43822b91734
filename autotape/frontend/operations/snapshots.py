"""Guards what code that runs as it is may look at: a module's layout, a library's object, a function."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from autotape.core.convert import is_array_like
from autotape.core.tensor import Tensor, WeakTensor
from autotape.core.variable import Variable
from autotape.core.versions import VERSIONS, Versioned, own_attributes
from autotape.frontend.operations.containers import ANY_CONTAINER, guard_identities
from autotape.frontend.state.guards import Source
from autotape.frontend.state.kinds import UNSET, attributes_of, is_atom, is_record, refuse
from autotape.frontend.state.places import AttributePlace, WholePlace, instance_dict
from autotape.frontend.state.session import Session
from autotape.frontend.state.stores import admit, attribute_source, is_stable, read, store
from autotape.introspection.environment import Environment
from autotape.introspection.libraries import is_users, title_of
from autotape.introspection.purity import is_pure, module_of

_DATA = frozenset(
    [int, float, complex, str, bytes, Tensor, WeakTensor, np.ndarray, np.float64, np.float32, np.int64]
)
# Their objects hold nothing that changes, but for arrays.
_UNCHANGING = frozenset(["autotape", "numpy", "scipy", "re", "datetime", "typing"])


def guard_layout(session: Session, root: object) -> list[Versioned]:
    """Which Variables and modules an object holds, and where. Gives the modules and optimisers among them."""
    reads = session.reads
    assert reads
    guards, found, stack, seen = reads.guards, list[Any](), [(root, "a module")], set()
    while stack:
        node, path = stack.pop()
        is_held = isinstance(node, (Variable, Versioned, *ANY_CONTAINER)) or is_record(node)
        if id(node) in seen or not is_held or is_atom(node):
            continue
        seen.add(id(node))
        is_known = id(node) in reads.objects
        source = reads.objects[id(node)].source if is_known else Source("", path)
        if isinstance(node, Variable):
            if is_known or -node._id < reads.tracer.first_id:
                reads.adopt(node, path)
                read(session, AttributePlace(node, "trainable"))
            continue
        found += [node] * isinstance(node, Versioned)
        parts, before = _parts(node), _as_on_entry(session, node)
        kept = _layout(before)
        if is_known and id(node) not in reads.covered and not isinstance(node, tuple):
            if type(node) is list and len(kept) == len(before):
                guard_identities(guards, list(before.values()), source, before.values())
            else:
                guards.constant(
                    [x for x in before.values() if not isinstance(x, Versioned) and type(x) not in _DATA]
                )
                stable = source._replace(is_stable=source.is_fixed and is_stable(node))
                guards.require(
                    f"{guards.constant(_layout_of)}({{0}}) == {guards.constant(kept)}", stable, version=1
                )
        for key, part in parts.items():
            is_private = isinstance(node, Versioned) and not is_users(type(node)) and key.startswith("_")
            if type(part) not in _DATA and not is_private:
                inner = source.path + (f"[{key!r}]" if isinstance(node, ANY_CONTAINER) else f".{key}")
                if (
                    is_known
                    and before.get(key) is part
                    and not is_atom(part)
                    and not isinstance(part, MethodType)
                ):
                    reads.adopt(part, inner)
                stack.append((part, inner))
    return found


def _parts(node: Any) -> dict[Any, Any]:
    if isinstance(node, ANY_CONTAINER):
        return dict(node) if isinstance(node, dict) else dict(enumerate(node))
    return attributes_of(node)


def _as_on_entry(session: Session, node: object) -> dict[Any, Any]:
    parts = _parts(node)
    for place, old, _ in reversed(session.stores.values()):
        if place.owner is node:
            parts = _parts(old) if type(place) is WholePlace else {**parts, place.name: old}
    return {key: part for key, part in parts.items() if part is not UNSET}


def _layout(parts: Mapping[Any, Any]) -> list[tuple[Any, int]]:
    """The flag that `train` sets counts as an object, since that method need not change it."""
    return [
        (key, id(part))
        for key, part in parts.items()
        if type(part) not in _DATA and not (type(part) is tuple and is_atom(part))
    ]


def _layout_of(node: object) -> list[tuple[Any, int]]:
    return _layout(_parts(node))


@contextmanager
def noting_changes(session: Session, owners: Iterable[Versioned]) -> Iterator[None]:
    """What library code assigns to their attributes is assigned on each call."""
    before, version = [(owner, dict(own_attributes(owner))) for owner in owners], VERSIONS[0]
    try:
        yield
    finally:
        for owner, old in before if VERSIONS[0] != version else ():
            changed = {
                name: new for name, new in own_attributes(owner).items() if new is not old.get(name, UNSET)
            }
            for name in changed:
                AttributePlace(owner, name).set(old.get(name, UNSET))
            for name, new in changed.items():
                store(session, AttributePlace(owner, name), new)


def guard_object(session: Session, value: Any, is_looked_into: bool = True, but: object = None) -> None:
    """An outside object of a library, such as a table, a sparse matrix or a spline."""
    reads = session.reads
    assert reads
    source = reads.objects[id(value)].source
    if is_array_like(value):
        return reads.compare(value)
    if is_looked_into and not callable(value) and module_of(value).partition(".")[0] not in _UNCHANGING:
        refuse(f"uses a {type(value).__name__}, which may change unseen")
    reads.pin(value)
    if getattr(value, "format", None) == "dok":
        reads.guards.require(
            f"dict({{0}}.items()) == {reads.guards.constant(dict(value.items()))}",
            source._replace(is_stable=False),
        )
    for name, part in {**instance_dict(value), **_slots_of(value)}.items():
        if type(part) is np.ndarray and part is not but and not isinstance(value, type | ModuleType):
            admit(session, part, attribute_source(source, name))
            reads.compare(part)
    return None


def _slots_of(value: object) -> dict[str, Any]:
    names = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
    return {name: getattr(value, name, None) for name in names}


def watch(session: Session, what: str, *roots: object) -> Environment:
    """Guards all that can be reached from functions or objects whose code is going to run as it is."""
    reads, found = session.reads, Environment(*roots)
    assert reads
    if found.may_assign or not all(map(is_pure, found.foreign)):
        refuse(f"{what}, and which may have effects")
    changed = {*session.appended, *[id(store.place.owner) for store in session.stores.values()]}
    changed |= {id(session.borrowed[key].original) for key in session.written} | session.buffers.keys()
    scopes = [x.__globals__ for x in found.objects.values() if isinstance(x, FunctionType)]
    cells = [
        cell for x in found.objects.values() if isinstance(x, FunctionType) for cell in x.__closure__ or ()
    ]
    if not changed.isdisjoint([*found.objects, *map(id, scopes), *map(id, cells)]):
        refuse(f"{what}, and which may read what the function has changed")
    for item in found.objects.values():
        reads.pin(item)
    reads.guards.require("{0}()", reads.guards.fixed(found.is_current, f"what {title_of(roots[0])} may read"))
    return found


@contextmanager
def guarding_settings(session: Session, devices: Iterable[object]) -> Iterator[None]:
    """A user's device runs as it is. Its numbers and strings are guarded, unless it changes them itself."""
    before = [(device, attributes_of(device)) for device in devices if is_users(type(device))]
    yield
    for device, attributes in before if session.reads else ():
        assert session.reads
        source = session.reads.adopt(device, type(device).__name__)
        for name, value in attributes.items():
            if is_atom(value) and getattr(device, name) is value:
                session.reads.guards.require_same(value, attribute_source(source, name))
