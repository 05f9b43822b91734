"""The places that a function can assign. These only get and set; they guard and journal nothing."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Mapping, Sequence
from types import CellType, FunctionType
from typing import Any

from autotape.core.tensor import Tensor, wrap
from autotape.core.versions import Versioned, note_change, own_attributes
from autotape.frontend.rewriting.statements import RESULT
from autotape.frontend.rewriting.syntax import HOOKS
from autotape.frontend.state.kinds import CONTAINERS, UNSET, Unknown


class Place:
    """An empty one holds UNSET."""

    def __init__(self, owner: Any, name: Any = None) -> None:
        self.owner, self.name = owner, name

    @property
    def key(self) -> Hashable:
        return type(self).__name__, id(self.owner), self.name

    def get(self) -> Any:
        raise NotImplementedError

    def set(self, value: Any) -> None:
        raise NotImplementedError

    def __str__(self) -> str:
        return repr(self.name)


class CellPlace(Place):
    """A variable that a closure shares."""

    owner: CellType

    @property
    def key(self) -> Hashable:
        return CellPlace, id(self.owner)

    def get(self) -> Any:
        try:
            return self.owner.cell_contents
        except ValueError:
            return UNSET

    def set(self, value: Any) -> None:
        self.owner.cell_contents = value
        if value is UNSET:
            del self.owner.cell_contents

    def __str__(self) -> str:
        return "the result" if self.name == RESULT else repr(self.name)


def cells_of(*functions: Any) -> list[CellPlace]:
    pairs = [
        pair
        for f in functions
        if isinstance(f, FunctionType)
        for pair in zip(f.__closure__ or (), f.__code__.co_freevars, strict=True)
    ]
    return list({id(cell): CellPlace(cell, name) for cell, name in pairs if name != HOOKS}.values())


class AttributePlace(Place):
    """The object's own, as opposed to its class's."""

    def get(self) -> Any:
        owner = self.owner
        if not isinstance(owner, type) and hasattr(defined_in(type(owner).__mro__, self.name)[1], "__set__"):
            return getattr(owner, self.name, UNSET)  # a slot
        return instance_dict(owner).get(self.name, UNSET)

    def set(self, value: Any) -> None:
        # A class's own __setattr__ has run already, if it is written in Python.
        kind: Any = next(
            base for base in type(self.owner).__mro__ if not isinstance(base.__setattr__, FunctionType)
        )
        old = self.get()
        if value is not UNSET:
            kind.__setattr__(self.owner, self.name, value)
        elif old is not UNSET:
            kind.__delattr__(self.owner, self.name)
        if isinstance(self.owner, Versioned):
            note_change(old, value)


def instance_dict(owner: Any) -> Mapping[str, Any]:
    if isinstance(owner, Versioned | type | threading.local):
        return own_attributes(owner) if isinstance(owner, Versioned) else vars(owner)
    return object.__getattribute__(owner, "__dict__") if type(owner).__dictoffset__ else {}


def defined_in(classes: Sequence[type], name: str) -> tuple[Any, Any]:
    """The first of the classes that has the attribute, and its value there."""
    for kind in classes:
        if name in vars(kind):
            return kind, vars(kind)[name]
    return None, UNSET


class ItemPlace(Place):
    """Of a dict or a list."""

    def get(self) -> Any:
        return (
            dict.get(self.owner, self.name, UNSET)
            if isinstance(self.owner, dict)
            else native_type(self.owner).__getitem__(self.owner, self.name)
        )

    def set(self, value: Any) -> None:
        kind = native_type(self.owner)
        if value is UNSET:
            kind.pop(self.owner, self.name, None)
        else:
            kind.__setitem__(self.owner, self.name, value)


class WholePlace(Place):
    """All that a container holds."""

    def get(self) -> Any:
        kind = native_type(self.owner)
        return (
            dict(kind.items(self.owner)) if isinstance(self.owner, dict) else list(kind.__iter__(self.owner))
        )

    def set(self, value: Any) -> None:
        kind = native_type(self.owner)
        kind.clear(self.owner)
        if isinstance(self.owner, dict):
            for key, item in value.items():
                kind.__setitem__(self.owner, key, item)
        else:
            (kind.update if kind is set else kind.extend)(self.owner, value)


def native_type(container: object) -> Any:
    """The container's class, or the first of its bases that is not the user's."""
    return next(kind for kind in type(container).__mro__ if kind in CONTAINERS or kind is tuple)


class TailPlace(Place):
    """What has been appended to a list since it had the length `name`."""

    @property
    def key(self) -> Hashable:
        return TailPlace, id(self.owner)

    def get(self) -> Any:
        return tuple(self.owner[self.name :])

    def set(self, value: Any) -> None:
        self.owner[self.name :] = value if type(value) is tuple else [value]

    def __str__(self) -> str:
        return "a list"


class ContentPlace(Place):
    """The values in a tensor, which a write replaces."""

    owner: Tensor

    def get(self) -> Any:
        data = self.owner._data
        return data if type(data) is Unknown else wrap(data, self.owner._id)

    def set(self, value: Any) -> None:
        if type(value) is Unknown:
            self.owner._data = value
        else:
            self.owner._data, self.owner._id = value._data, value._id

    def __str__(self) -> str:
        return "an array"
