"""Finds the attributes of classes, and among them the methods that a trace reads."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from autotape.core.tensor import Tensor, WeakTensor
from autotape.core.variable import Variable
from autotape.core.versions import Versioned
from autotape.frontend.state.kinds import CONTAINERS, SIMPLE, UNSET
from autotape.frontend.state.places import AttributePlace, defined_in
from autotape.frontend.state.session import Session
from autotape.frontend.state.stores import admit, attribute_source
from autotape.introspection.libraries import is_users

_FINAL = frozenset([*SIMPLE, *CONTAINERS, tuple, np.ndarray, Tensor, WeakTensor, Variable])


def class_attribute(session: Session, classes: Sequence[type], name: str) -> Any:
    """As it stands in the first of the classes that has it, or UNSET."""
    base, found = defined_in(classes, name)
    reads = session.reads
    if (
        reads is None
        or base is None
        or not is_users(base)
        or AttributePlace(base, name).key in session.stores
    ):
        return found
    path = f"{classes[0].__name__}.{name}"
    if getattr(classes[0], name, UNSET) is found:  # so that it is noticed if a subclass overrides it
        source = attribute_source(reads.guards.fixed(classes[0], ""), name)
    else:
        source = reads.guards.fixed(vars(base), "").child(f"[{name!r}]")
    return admit(session, found, source._replace(path=path))


def is_read(function: object, owner: object = None) -> bool:
    """Whether a trace reads this function, or this method of `owner`, and does not just call it."""
    if not isinstance(function, FunctionType):
        return False
    if is_users(function):
        return not (
            function.__code__.co_filename == "<string>"
            and dataclasses.is_dataclass(owner)
            and function.__name__.startswith("__")
        )
    opaque = owner._opaque_methods if isinstance(owner, Versioned) else None
    return opaque is not None and function.__name__ not in opaque and not hasattr(function, "__wrapped__")


def special(session: Session, value: object, name: str) -> Callable[..., Any] | None:
    """The bound method that Python would call for an operator or a protocol, if a trace must read it."""
    kind = type(value)
    if kind in _FINAL or not (isinstance(value, Versioned) or is_users(kind)):
        return None
    found = class_attribute(session, kind.__mro__, name)
    is_wrapped = callable(found) and (
        hasattr(found, "__wrapped__") or getattr(found, "__objclass__", None) is dict
    )
    if is_read(found, value) or (
        is_wrapped and is_users(defined_in(kind.__mro__, name)[0]) and name != "__repr__"
    ):
        return functools.partial(session.call, MethodType(found, value))
    return None
