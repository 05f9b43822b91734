"""Eager code compiles its integrations, which would otherwise spend all their time in Python."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

from autotape.introspection.libraries import title_of
from autotape.transforms.function import Function

_compiled: weakref.WeakKeyDictionary[object, dict[object, Function]] = weakref.WeakKeyDictionary()


def compiled_for(solver: Callable[..., Any], f: Callable[..., Any]) -> Function:
    """One for each piece of the user's code, so that a new closure needs no new trace."""
    inner = getattr(f, "__wrapped__", f)
    inner = inner.func if isinstance(inner, functools.partial) else inner
    known = _compiled.setdefault(getattr(inner, "__code__", type(inner)), {})
    if solver not in known:

        def solve(*args: Any) -> Any:
            return solver(*args)

        solve.__name__ = f"the integration of {title_of(f)}"
        known[solver] = Function(solve)
    return known[solver]
