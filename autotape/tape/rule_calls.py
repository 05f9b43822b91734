"""How backward rules run for forward mode, which needs them to be linear, and so watches users' rules."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from autotape.context import local

Caller = Callable[[str, Any, Callable[[], Any]], Any]  # like `call_rule`
# Whether the ops that run now compute tangents. A backward rule then runs on a dummy upstream.
IN_FORWARD_RULE: ContextVar[bool] = local("autotape_in_forward_rule", False)
_CALLER: ContextVar[Caller | None] = local("autotape_rule_caller", None)


@contextmanager
def checking_rules(caller: Caller | None) -> Iterator[None]:
    token = _CALLER.set(caller)
    try:
        yield
    finally:
        _CALLER.reset(token)


def call_rule(title: str, upstream: Any, call: Callable[[], Any]) -> Any:
    """The result of `call`, which runs a user's rule on `upstream`."""
    caller = _CALLER.get()
    return caller(title, upstream, call) if caller else call()
