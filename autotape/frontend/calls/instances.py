"""Makes instances of the user's classes."""

import dataclasses
import enum
import inspect
from collections.abc import Mapping, Sequence
from types import FunctionType, MethodType
from typing import Any

from autotape.core.versions import Versioned
from autotape.frontend.calls.container_methods import call_container_method
from autotape.frontend.operations.methods import class_attribute, is_read, special
from autotape.frontend.state.kinds import is_atom, refuse
from autotape.frontend.state.places import defined_in
from autotape.frontend.state.session import Session
from autotape.frontend.state.stores import admit
from autotape.introspection.libraries import is_users


def instantiate(session: Session, kind: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if issubclass(kind, enum.Enum) or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return kind(*args, **kwargs)
    if session.reads and (is_users(type(kind)) or defined_in(kind.__mro__, "__del__")[0]):
        refuse(f"makes a {kind.__name__}, which has a metaclass or a finaliser")
    new = class_attribute(session, kind.__mro__, "__new__")
    if isinstance(new, staticmethod):
        made = session.call(new.__func__, kind, *args, **kwargs)
    else:
        made = object.__new__(kind) if new is object.__new__ else new(kind, *args, **kwargs)
    if not isinstance(session.fresh(made), kind):
        return made
    initialise = class_attribute(session, kind.__mro__, "__init__")
    if (
        dataclasses.is_dataclass(kind)
        and isinstance(initialise, FunctionType)
        and not is_read(initialise, made)
    ):
        _fill_fields(session, made, initialise, args, kwargs)
    elif is_read(initialise, made) or isinstance(made, Versioned):
        session.call(MethodType(initialise, made), *args, **kwargs)
    elif isinstance(made, dict | list):
        call_container_method(
            session, made, "update" if isinstance(made, dict) else "extend", args or [()], kwargs
        )
    else:
        initialise(made, *args, **kwargs)
    return made


def _fill_fields(
    session: Session, made: Any, initialise: FunctionType, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> None:
    """What a dataclass's own `__init__` does, which has no source."""
    given = inspect.signature(initialise).bind(made, *args, **kwargs).arguments
    fields, extra = dataclasses.fields(made), []
    for each in made.__dataclass_fields__.values():
        if each not in fields:
            extra += [given.get(each.name, each.default)] * (
                each.name in inspect.signature(initialise).parameters
            )
        elif each.name in given:
            object.__setattr__(made, each.name, given[each.name])
        elif each.default_factory is not dataclasses.MISSING:
            object.__setattr__(made, each.name, session.call(each.default_factory))
        elif each.default is not dataclasses.MISSING:
            default = each.default
            if session.reads and not is_atom(default):
                default = admit(session, default, session.reads.guards.fixed(default, each.name))
            object.__setattr__(made, each.name, default)
    if finish := special(session, made, "__post_init__"):
        finish(*extra)
