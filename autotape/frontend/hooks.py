"""What rewritten code calls. Once its session has ended, each hook does what Python does."""

import builtins
import dataclasses
import functools
import itertools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from autotape.core.dispatch import active, example_number, is_tracing
from autotape.core.tensor import Tensor
from autotape.core.variable import Stateful
from autotape.core.views import conformed
from autotape.frontend.calls.builtin_functions import pairs_of
from autotape.frontend.calls.dispatch import adopt_callable, dispatch
from autotape.frontend.effects.templates import Later
from autotape.frontend.flow.branches import branch
from autotape.frontend.flow.loops import Indexed, run_for, run_while
from autotape.frontend.operations import comprehensions, iteration, text
from autotape.frontend.operations.attributes import get_attribute, set_attribute
from autotape.frontend.operations.contexts import Context, refuse_if_tracing_raised
from autotape.frontend.operations.items import get_item, set_item
from autotape.frontend.operations.lending import as_key, lend
from autotape.frontend.operations.operators import (
    FUNCTION_OF,
    IN_PLACE_OF,
    apply_binary,
    apply_in_place,
    apply_unary,
    negated,
)
from autotape.frontend.operations.ragged import Ragged
from autotape.frontend.state.kinds import CONTAINERS, SIMPLE, UNSET, Maybe, is_record, refuse
from autotape.frontend.state.kinds import load as load
from autotape.frontend.state.places import CellPlace, ItemPlace, cells_of
from autotape.frontend.state.session import Session, current
from autotape.frontend.state.stores import read, source_for, store

slice = builtins.slice


class Target:
    """A place in the source that can be read, assigned and deleted, through `value`."""

    __slots__ = ("get", "key", "owner", "set")

    def __init__(self, get: Callable[..., Any], set: Callable[..., None], owner: Any, key: Any) -> None:
        self.get, self.set, self.owner, self.key = get, set, owner, key

    @property
    def value(self) -> Any:
        return self.get(current(), self.owner, self.key)

    @value.setter
    def value(self, value: Any) -> None:
        self.set(current(), self.owner, self.key, value)

    @value.deleter
    def value(self) -> None:
        self.set(current(), self.owner, self.key, UNSET)


def attribute(owner: Any, name: str) -> Target:
    return Target(get_attribute, set_attribute, owner, name)


def item(owner: Any, index: Any) -> Target:
    return Target(get_item, set_item, owner, index)


def global_name(anchor: FunctionType, name: str) -> Target:
    return Target(
        _get_global,
        lambda session, f, key, value: store(session, ItemPlace(f.__globals__, key), value),
        anchor,
        name,
    )


def _get_global(session: Session, anchor: FunctionType, name: str) -> Any:
    scope = anchor.__globals__
    if (value := scope.get(name, UNSET)) is UNSET or isinstance(value, ModuleType):
        # That a name is still Python's own, or is still a module, is not worth listing.
        if (source := source_for(session, scope)) and ItemPlace(scope, name).key not in session.stores:
            guards = session.reads.guards  # type: ignore[union-attr]
            guards.require(
                f"{name!r} not in {{0}}"
                if value is UNSET
                else f"{{0}}[{name!r}] is {guards.constant(value)}",
                source,
            )
        value = getattr(anchor, "__builtins__").get(name, UNSET) if value is UNSET else value  # noqa: B009
    else:
        value = read(session, ItemPlace(scope, name))
    if value is UNSET:
        raise NameError(f"name {name!r} is not defined", name=name)
    return load(value)


def cell(reader: FunctionType) -> Target:
    return Target(
        _get_cell, lambda session, place, _, value: store(session, place, value), cells_of(reader)[0], reader
    )


def _get_cell(session: Session, place: CellPlace, reader: FunctionType) -> Any:
    return reader() if (value := read(session, place)) is UNSET else load(value)


def own(reader: FunctionType) -> None:
    for place in cells_of(reader):
        current().fresh(place.owner)


def imported(anchor: FunctionType, module: str, level: int, name: str) -> Any:
    return get_attribute(current(), __import__(module, anchor.__globals__, None, [name], level), name)


def fresh(value: Any) -> Any:
    return current().fresh(value)


def key(value: Any) -> Any:
    return as_key(current(), value)


def mapping(value: Any) -> Any:
    return dict(pairs_of(session, value)) if (session := current()).hooks else value


# Calls


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    session = current()
    return function(*args, **kwargs) if session.hooks is None else dispatch(session, function, args, kwargs)


def call_for_effect(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    session = current()
    return (
        function(*args, **kwargs)
        if session.hooks is None
        else dispatch(session, function, args, kwargs, False)
    )


def call_back(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A library calls the user's function. It gets back what it was lent, and its result is lent in turn."""
    session = current()

    def original(value: Any) -> Any:
        if id(value) in session.passed:
            return session.passed[id(value)][1]
        if (
            (is_record(value) and not dataclasses.is_dataclass(value))
            or isinstance(value, Stateful)
            or callable(value)
        ):
            adopt_callable(session, value)
        return session.fresh(value) if type(value) in CONTAINERS and id(value) not in session.ages else value

    adopt_callable(session, function)
    session.has_tapes |= bool(active().records)
    result = dispatch(
        session, function, list(map(original, args)), {name: original(x) for name, x in kwargs.items()}
    )
    return lend(session, result, takes_tensors=True, looks_into_objects=False)[0]


def decorator(function: Any) -> Callable[[Any], Any]:
    return functools.partial(call, function)


def context(manager: Any) -> Any:
    session = current()
    return manager if session.hooks is None else Context(session, manager)


# Operators


def binary(name: str, a: Any, b: Any) -> Any:
    if (type(a) in SIMPLE and type(b) in SIMPLE) or (session := current()).hooks is None:
        return FUNCTION_OF[name](a, b)
    return apply_binary(session, name, a, b)


def unary(name: str, value: Any) -> Any:
    return apply_unary(current(), name, value)


def in_place(name: str, a: Any, b: Any) -> Any:
    if (type(a) in SIMPLE and type(b) in SIMPLE) or (session := current()).hooks is None:
        return IN_PLACE_OF[name](a, b)
    return apply_in_place(session, name, a, b)


def opened(target: Target) -> tuple[Target, Any]:
    return target, target.value


def update(place: tuple[Target, Any], name: str, value: Any) -> None:
    target, old = place
    if (
        target.get is get_item
        and isinstance(target.owner, Tensor | np.ndarray)
        and isinstance(old, Tensor)
        and current().hooks
    ):
        # Writing through the view as well would do the work twice.
        new = binary(name, old, value)
        target.value = conformed(old, new) if old.ndim else new
    elif (
        type(old) is Ragged
        and target.get is get_item
        and isinstance(target.owner, Tensor | np.ndarray | Ragged)
    ):
        if old.is_view:
            in_place(name, old, value)
        else:
            target.value = binary(name, old, value)
    else:
        target.value = in_place(name, old, value)


def compare(names: tuple[str, ...], left: Any, right: Any, *later: Callable[[], Any]) -> Any:
    first = binary(names[0], left, right)
    return both(first, lambda: compare(names[1:], right, later[0](), *later[1:])) if later else first


# Control flow


def truth(value: Any) -> Any:
    return value if type(value) is bool else iteration.truth(current(), value)


def negate(test: Any) -> Any:
    return negated(test)


def concrete(value: Any) -> Any:
    bool(truth(value))  # which raises if it is traced
    return value


def both(first: Any, *rest: Callable[[], Any]) -> Any:
    return branch(truth(first), lambda: both(rest[0](), *rest[1:]), lambda: first) if rest else first


def either(first: Any, *rest: Callable[[], Any]) -> Any:
    return branch(truth(first), lambda: first, lambda: either(rest[0](), *rest[1:])) if rest else first


def choose(test: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    return if_true() if test is True else if_false() if test is False else branch(test, if_true, if_false)


def unless_jumped(jump: Any, rest: Callable[[], None]) -> None:
    choose(jump == 0, rest, lambda: None)


def result(reader: FunctionType, is_assigned: bool) -> Any:
    value = cells_of(reader)[0].get()
    if type(value) is Maybe and (is_assigned or value.value is None):
        return value.value
    return None if value is UNSET else load(value)


def iterate(value: Any) -> Iterable[Any]:
    return iteration.iterate(current(), value)


def _items(session: Session, source: Any) -> Indexed | Iterable[Any]:
    is_plain = session.hooks is None or (
        session.reads is None and example_number()[1] == 1 and not is_tracing()
    )
    items = None if is_plain and type(source) is not Indexed else iteration.indexed(session, source)
    return iterate(source) if items is None else items


def wrap_sequences(function: Any, *args: Any, **kwargs: Any) -> Any:
    session = current()
    sources = args[:1] if function is enumerate else args
    parts: Any = [_items(session, x) if type(x) in iteration.SEQUENCES else None for x in sources]
    if function not in (enumerate, zip, reversed) or not parts or any(type(x) is not Indexed for x in parts):
        return call(function, *args, **kwargs)
    first, may_roll = parts[0], all(x.may_roll for x in parts)
    if function is enumerate:
        numbers = iteration.counted(session, kwargs.get("start", (*args, 0)[1]), 1, first.length)
        return Indexed(first.length, lambda i: (numbers.item(i), first.item(i)), may_roll)
    if function is reversed:
        return Indexed(first.length, lambda i: first.item(binary("Sub", first.length - 1, i)), may_roll)
    lengths = [x.length for x in parts]
    if kwargs.get("strict") and len(set(map(operator.index, lengths))) > 1:
        return call(function, *args, **kwargs)
    return Indexed(call(min, lengths), lambda i: tuple([x.item(i) for x in parts]), may_roll)


def for_loop(source: Any, body: Callable[[Any], None], exit_kind: int, jump: Any, otherwise: Any) -> None:
    session = current()
    items = _items(session, source)
    run_for(items, body, exit_kind, jump, otherwise, [body])
    now = iteration.indexed(session, source) if type(source) is list and type(items) is Indexed else None
    if now and type(items) is Indexed and now.length != items.length:
        refuse("changes the length of a list in a loop over it")


def while_loop(
    test: Callable[[], Any], body: Callable[[], None], exit_kind: int, jump: Any, otherwise: Any
) -> None:
    run_while(test, body, exit_kind, jump, otherwise)


def collect(source: Any, element: Callable[..., Any], pattern: Any) -> list[Any]:
    session = current()
    step = (
        element if pattern is None else lambda item: element(*_exactly(unpack(item, pattern), len(pattern)))
    )
    if session.hooks is None:
        return list(map(step, source))
    return comprehensions.collect(session, _items(session, source), step, [element])


_SKIPPED = object()


def term(test: Any, value: Callable[[], Any]) -> Any:
    """Under a traced test, a term that is skipped is zero, so that the list of them has a known length."""
    return _SKIPPED if test is False else choose(test, value, lambda: 0)


def terms(items: list[Any]) -> list[Any]:
    return fresh([item for item in items if item is not _SKIPPED])


def _exactly(items: Sequence[Any], count: int) -> Sequence[Any]:
    if len(items) != count:
        raise ValueError(
            f"{'too many' if len(items) > count else 'not enough'} values to unpack (expected {count})"
        )
    return items


def unpack(value: Any, pattern: tuple[Any, ...]) -> Any:
    items = list(itertools.islice(iterate(value), None if ... in pattern else len(pattern) + 1))
    for position, inner in enumerate(pattern if len(items) >= len(pattern) - (... in pattern) else ()):
        if type(inner) is tuple:
            place = position - len(pattern) if ... in pattern[:position] else position
            items[place] = unpack(items[place], inner)
    return items


def unpack_each(values: Any, pattern: tuple[Any, ...]) -> Iterator[Any]:
    return map(functools.partial(unpack, pattern=pattern), iterate(values))


# Errors


def check(test: Any, *message: Callable[[], Any]) -> None:
    def fail() -> None:
        raise raising(AssertionError(*[make() for make in message]))

    choose(test, lambda: None, fail)


def raising(error: Any) -> Any:
    error = call(error) if isinstance(error, type) else error
    if current().reads:
        current().raised.append(error)
    return error


def trying() -> None:
    current().reruns = True


def caught() -> None:
    refuse_if_tracing_raised(current(), sys.exception())


# Text


def join_text(*parts: Any) -> Any:
    return Later("".join, parts) if Later in map(type, parts) else "".join(parts)


def format_field(value: Any, conversion: int, spec: Any) -> Any:
    return text.format_field(current(), value, conversion, spec)
