"""State that belongs to one thread or task, such as its open tapes.

Free-threaded Python starts each thread with a copy of its parent's context. That thread would write into its
parent's tape or trace, so there a value counts only in the thread that has set it.
"""

import contextvars
import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar, Token
from typing import Any, Generic, TypeVar

T = TypeVar("T")
_NONE: Any = object()
_thread = threading.local()  # its __dict__ stands for the thread, whose number may be used again
_owned: list["_OwnedVar[Any]"] = []


class _OwnedVar(Generic[T]):
    def __init__(self, name: str, default: T) -> None:
        self._inner, self._default = ContextVar[tuple[object, T]](name), default
        _owned.append(self)

    def get(self, default: Any = _NONE) -> T:
        owner, value = self._inner.get((None, _NONE))
        if owner is not _thread.__dict__:
            value = self._default if default is _NONE else default
        if value is _NONE:
            raise LookupError(self._inner.name)
        return value

    def set(self, value: T) -> Token[Any]:
        return self._inner.set((_thread.__dict__, value))

    def reset(self, token: Token[Any]) -> None:
        self._inner.reset(token)


def local(name: str, default: Any = _NONE) -> ContextVar[Any]:
    if getattr(sys.flags, "thread_inherit_context", False):
        return _OwnedVar(name, default)  # type: ignore[return-value]
    return ContextVar(name) if default is _NONE else ContextVar(name, default=default)


def carried(function: Callable[..., T]) -> Callable[..., T]:
    """For one call in another thread, which goes on with this one's state."""
    context, unset = contextvars.copy_context(), object()
    values = [(variable, value) for variable in _owned if (value := variable.get(unset)) is not unset]

    def inside(*args: object) -> T:
        for variable, value in values:
            variable.set(value)
        return function(*args)

    return lambda *args: context.run(inside, *args)
