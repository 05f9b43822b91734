"""Text made from values. If those are traced, it is made later."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from autotape.core.convert import snapshot
from autotape.core.tensor import Tensor, WeakTensor
from autotape.core.tree import tree_map
from autotape.frontend.effects.templates import Later
from autotape.frontend.operations.lending import Loan, lend
from autotape.frontend.operations.methods import special
from autotape.frontend.state.kinds import SIMPLE, inherits, is_record, is_traced
from autotape.frontend.state.places import defined_in
from autotape.frontend.state.session import Session
from autotape.frontend.state.stores import is_outside
from autotape.introspection.purity import is_pure


def shown(session: Session, value: Any, method_name: str = "__str__") -> Any:
    """What to hand to `print` or `format` in the value's place. A user's class makes its own text."""
    if type(value) in SIMPLE:
        return value
    has_own = defined_in(type(value).__mro__, method_name)[0] is not object
    if method := special(session, value, method_name if has_own else "__repr__"):
        return method()
    if isinstance(value, BaseException) or (is_record(value) and inherits(value, "__repr__")):
        return value
    if is_outside(session, value) and not (is_record(value) or is_pure(value)):
        return value
    return Loan(session, "untouched", looks_into_objects=type(value) is SimpleNamespace, copies=True)(value)


def make_text(session: Session, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`function` takes text and values, and has no effects."""
    (args, kwargs), loan = lend(session, (args, kwargs))
    if loan.sizes:
        return Later(function, *args, **kwargs)
    if session.reads is None or not (loan.stand_ins or any(map(is_traced, loan.tensors))):
        return function(*args, **kwargs)
    args, kwargs = tree_map(
        lambda x: snapshot(x) if isinstance(x, Tensor) and type(x) is not WeakTensor else x, (args, kwargs)
    )
    return Later(function, *args, **kwargs)


def format_field(session: Session, value: Any, conversion: int, spec: Any) -> Any:
    convert = {"s": str, "r": repr, "a": ascii}.get(chr(max(conversion, 0)))
    if not convert and (method := special(session, value, "__format__")):
        return method(spec)
    text = shown(session, value, "__str__" if convert in (None, str) else "__repr__")
    is_made = isinstance(text, str | Later) and not isinstance(value, str | Later)
    return make_text(
        session, format, make_text(session, convert, text) if convert and not is_made else text, spec
    )
