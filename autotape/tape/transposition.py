"""A backward pass that runs on a dummy upstream, only so that forward mode can transpose it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from autotape.core.op import Op
from autotape.core.registry import overriding


@dataclass(eq=False)
class Transposition:
    ops: Mapping[str, Op]  # which such a pass records in place of the registered ones
    call_rule: Callable[[str, Any, Callable[[], Any]], Any]  # as below, and raises unless the rule is linear


TRANSPOSING: ContextVar[Transposition | None] = ContextVar("autotape_transposing", default=None)


@contextmanager
def transposing(transposition: Transposition | None) -> Iterator[None]:
    token = TRANSPOSING.set(transposition)
    try:
        with overriding(transposition.ops) if transposition else nullcontext():
            yield
    finally:
        TRANSPOSING.reset(token)


def call_rule(title: str, upstream: Any, call: Callable[[], Any]) -> Any:
    """The result of `call`, which runs a user's rule on `upstream`."""
    transposition = TRANSPOSING.get()
    return transposition.call_rule(title, upstream, call) if transposition else call()
