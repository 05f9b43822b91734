"""Attributes that a trace relied on, such as a layer's mode. A change means tracing again."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

# (weak reference to an object, name of an attribute, its value) for all that the current trace relied on
_GUARDS: ContextVar[dict[Any, Any] | None] = ContextVar("autotape_guards", default=None)


@contextmanager
def noting_guards() -> Iterator[dict[Any, Any]]:
    guards: dict[Any, Any] = {}
    token = _GUARDS.set(guards)
    try:
        yield guards
    finally:
        _GUARDS.reset(token)


def guarded(owner: Any, name: str) -> Any:
    """An attribute of `owner`. If a function is being traced, it is traced again when that changes."""
    value, guards = getattr(owner, name), _GUARDS.get()
    if guards is not None:
        guards.setdefault((id(owner), name), (weakref.ref(owner), name, value))
    return value
