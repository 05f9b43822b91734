"""Looks into what a Python function closes over."""

import functools
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, MethodType
from typing import Any

from autotape.core.tensor import Tensor
from autotape.core.tree import flatten

_DEEPEST = 4


def held_by(item: Any, with_globals: bool = False, depth: int = _DEEPEST) -> Iterator[Any]:
    """The leaves in a function's closure and defaults, and in those of the user's functions found there."""
    if isinstance(item, MethodType):
        parts = [item.__func__, item.__self__]
    elif isinstance(item, functools.partial):
        parts = [item.func, item.args, item.keywords]
    elif isinstance(item, FunctionType):
        parts = [item.__defaults__, item.__kwdefaults__, getattr(item, "__wrapped__", None)]
        if item.__globals__.get("__name__", "").partition(".")[0] not in ("autotape", "numpy", "scipy"):
            for cell in item.__closure__ or ():
                with suppress(ValueError):  # still empty
                    parts.append(cell.cell_contents)
            parts += [item.__globals__.get(name) for name in _names(item.__code__)] if with_globals else []
    else:
        yield item
        return
    for leaf in flatten(parts)[0] if depth else ():
        yield from held_by(leaf, with_globals, depth - 1)


@functools.lru_cache(maxsize=1024)
def _names(code: CodeType) -> frozenset[str]:
    return frozenset(code.co_names).union(
        *[_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)]
    )


def tensors_in(f: Any) -> list[Tensor]:
    """The tensors that the function holds, other than Variables."""
    return [leaf for leaf in held_by(f, with_globals=True) if type(leaf) is Tensor]
