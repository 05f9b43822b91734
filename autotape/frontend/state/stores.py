"""Reads and assignments of places. Those outside the trace are guarded, and assigned again on each call."""

import keyword
from typing import Any

import numpy as np

from autotape.core.convert import operand
from autotape.core.tensor import Placeholder, Tensor
from autotape.core.variable import Variable
from autotape.core.versions import Versioned
from autotape.errors import NotCompilableError, user_line
from autotape.frontend.state.guards import Guards, Source
from autotape.frontend.state.kinds import UNSET, is_atom
from autotape.frontend.state.places import (
    AttributePlace,
    CellPlace,
    ItemPlace,
    Place,
    WholePlace,
    defined_in,
    native_type,
)
from autotape.frontend.state.session import Session, Store
from autotape.introspection.libraries import is_users
from autotape.ops.rows import dense


def admit(session: Session, value: Any, source: Source) -> Any:
    """What the function sees in place of a value from outside."""
    assert session.reads
    result = session.reads.admit(dense(value), source)
    if type(value) is Tensor and result is not value and id(result) not in session.borrowed:
        session.borrow(result, session.reads.objects[id(value)].source, value)
    return result


def is_outside(session: Session, value: object) -> bool:
    return session.reads is not None and id(value) in session.reads.objects


def source_for(session: Session, owner: object) -> Source | None:
    """None if what the object holds needs no guard."""
    reads = session.reads
    if reads is None or id(owner) not in reads.objects or id(owner) in reads.covered:
        return None
    return reads.objects[id(owner)].source


def read(session: Session, place: Place) -> Any:
    """UNSET if the place is empty."""
    value = place.get()
    if place.key not in session.stores and (owner := source_for(session, place.owner)):
        assert session.reads
        session.looked_at.append((place, value))
        return admit(session, value, _source(session.reads.guards, place, owner, value))
    return value


def is_stable(owner: object) -> bool:
    """Whether each assignment to its attributes is counted."""
    if isinstance(owner, Versioned):
        return not any(
            is_users(defined_in(type(owner).__mro__, name)[0]) for name in ("__setattr__", "__dict__")
        )
    return isinstance(owner, Variable)


def attribute_source(owner: Source, name: str, is_stable: bool = False) -> Source:
    if name.isidentifier() and not keyword.iskeyword(name):
        return owner.child(f".{name}", is_stable=is_stable)
    return Source(f"getattr({owner.code}, {name!r})", f"{owner.path}.{name}")


def _source(guards: Guards, place: Place, owner: Source, value: object) -> Source:
    name, kind = place.name, type(place.owner)
    if type(place) is CellPlace:
        return owner.child(".cell_contents", "")
    if type(place) is AttributePlace:
        source = attribute_source(owner, name, is_stable(place.owner))
        if value is UNSET:
            return source._replace(code=f"{guards.constant(AttributePlace)}({owner.code}, {name!r}).get()")
        return source
    key = repr(name) if type(name) in (str, int) else guards.constant(name)
    path = f"{owner.path}[{name!r}]" if owner.path else name  # a module's globals have no path
    if isinstance(place.owner, dict) and (value is UNSET or kind is not dict):
        return Source(f"dict.get({owner.code}, {key}, UNSET)", path)
    native = native_type(place.owner)
    return Source(
        f"{owner.code}[{key}]"
        if kind is native
        else f"{guards.constant(native)}.__getitem__({owner.code}, {key})",
        path,
    )


def store(session: Session, place: Place, value: Any) -> None:
    note_store(session, place)
    session.assign(place, value)


def note_store(session: Session, place: Place) -> None:
    """The place is about to be assigned."""
    is_whole = type(place) is ItemPlace and WholePlace(place.owner).key in session.stores
    if is_outside(session, place.owner) and place.key not in session.stores and not is_whole:
        assert session.reads
        # A loop or a branch may leave the old value there, which it then carries.
        old, now = place.get(), read(session, place) if session.is_nested() else place.get()
        session.stores[place.key] = Store(place, old, session.reads.objects[id(place.owner)].source)
        session.reruns = True
        if now is not old:
            place.set(now)


def needs_values(tensor: Tensor, action: str) -> Exception:
    data = operand(tensor)._data
    return (
        data.refusal(action)
        if isinstance(data, Placeholder)
        else NotCompilableError(f"{action} at {user_line()} needs values.")
    )


def as_part(session: Session, value: Any) -> Any:
    """For what a library's outside object gives, and may share. A change to it could not be repeated."""
    if type(value) is np.ndarray:
        value = value.view()
        value.flags.writeable = False
    if not is_atom(value):
        session.frozen[id(value)] = value
    return value
