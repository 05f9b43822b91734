"""Notices a function of PyTorch or JAX without its wrapper, whose own gradient would go unchecked."""

import functools
import sys
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

from autotape.core.tensor import Tensor
from autotape.core.tree import flatten
from autotape.errors import ArgumentTypeError
from autotape.introspection.environment import Environment
from autotape.introspection.libraries import title_of
from autotape.introspection.purity import module_of

_LIBRARIES = {"torch": "torch", "jax": "jax", "jaxlib": "jax"}
_WITH_RULES = "torch.autograd.", "torch.nn.", "torch._library.", "jax._src.custom_"


def library_of(item: object) -> str | None:
    owner = getattr(item, "__self__", item)
    classes = (owner if isinstance(owner, type) else type(owner)).__mro__
    for module in (module_of(item), *[kind.__module__ for kind in classes]):
        if library := _LIBRARIES.get(module.partition(".")[0]):
            return library
    return library_of(item.func) if isinstance(item, functools.partial) else None


def require_wrapper(f: Callable[..., Any], call: Callable[[], object]) -> None:
    """`call` calls `f` on tensors. It may fail."""
    if sys.modules.keys().isdisjoint(_LIBRARIES):
        return
    found = [library_of(f)]

    def on_event(frame: FrameType, event: str, _: object) -> None:
        module = frame.f_globals.get("__name__", "")
        is_entry = event == "call" and module.startswith(_WITH_RULES)
        if is_entry and any(isinstance(x, Tensor) for x in flatten(frame.f_locals.get("args"))[0]):
            found.append(module.partition(".")[0])

    if not found[0]:
        is_free = sys.getprofile() is None  # a profiler written in C could not be put back
        try:
            if is_free:
                sys.setprofile(on_event)
            with suppress(Exception):
                found += map(library_of, flatten(call())[0])
        finally:
            if is_free:
                sys.setprofile(None)
    if library := next(filter(None, found), None):
        raise ArgumentTypeError(
            f"{title_of(f)} hands our tensors to {library}, whose own gradients would never run. "
            f"Check at.interop.from_{library}(f) in place of f."
        )


def wrapper_hint(f: Callable[..., Any]) -> str:
    """For a function that fails on tensors."""
    reached = [x for x in Environment(f).objects.values() if callable(x)]
    library = next(filter(None, map(library_of, reached)), None)
    if any(module_of(x).startswith("autotape.interop") for x in reached):
        return " The checks use float64, so call .double() on a module." * (library == "torch")
    return f" If it takes {library}'s arrays, check at.interop.from_{library}(f)." if library else ""
