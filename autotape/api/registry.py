"""Ops by their names, and the backward rules that users give them."""

import copy
import dataclasses
import difflib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from autotape.api.lazy import load_lazy_modules
from autotape.api.opaque_rules import as_one_op
from autotape.api.user_batching import UsersBatchingRule
from autotape.core.op import ZERO_SLOPE, Gradient, Op, Rule
from autotape.core.registry import (
    OPS,
    OVERRIDES,
    add_forward_rule,
    add_rule,
    changes,
    overriding,
    parse_rule,
    same_function,
)
from autotape.errors import ArgumentError, ArgumentTypeError, UnknownOpError
from autotape.ops.declare import FUNCTIONS

F = TypeVar("F", bound=Callable[..., object])


def find_op(name: str) -> Op:
    if name not in OPS:
        load_lazy_modules()
    if name in OPS:
        return OPS[name]
    if not isinstance(name, str):
        raise ArgumentTypeError(f"expected the name of an op, as a string, but got {name!r}")
    if name in FUNCTIONS:
        raise UnknownOpError(
            f"{name!r} is a composite or an alias, and has no rule of its own. "
            "Wrap the call in at.custom_gradient, or name one of at.registered_ops()."
        )
    close = difflib.get_close_matches(name, OPS, 1)
    hint = f"Did you mean {close[0]!r}?" if close else "Define it with at.define_op first."
    raise UnknownOpError(f"no op is named {name!r}. {hint}")


def registered_ops() -> list[str]:
    """The names of all ops, built-in and user-defined."""
    load_lazy_modules()
    return sorted(name for name, op in OPS.items() if not op.holds_graphs)


def _users_rule(op: Op, function: Callable[..., object], wrt: str | None = None) -> Rule:
    return dataclasses.replace(parse_rule(op, function, wrt), as_one_op=as_one_op)


def register_gradient(name: str, *, wrt: str | None = None, replace: bool = False) -> Callable[[F], F]:
    """Register the decorated function as the backward rule of the op `name`.

    The rule takes the upstream gradient and then, by name, any of the op's inputs and attributes, or
    `out`. Only those are saved. It returns one gradient per input, or with `wrt` that input's alone.
    """
    op = find_op(name)

    def register(function: F) -> F:
        add_rule(op, _users_rule(op, function, wrt), replace)
        return function

    return register


def register_jvp(name: str, *, replace: bool = False) -> Callable[[F], F]:
    """Register the decorated function as the forward rule of the op `name`, where that is cheaper.

    The rule takes the tangent of the input, or a tuple with one for each input, and then names what it
    needs, as a backward rule does. It returns one tangent per result.
    """
    op = find_op(name)

    def register(function: F) -> F:
        add_forward_rule(op, _users_rule(op, function), replace)
        return function

    return register


def register_batching(name: str, *, replace: bool = False) -> Callable[[F], F]:
    """Register the decorated function as the way in which the op `name` runs on a whole batch.

    It takes a tuple that says which inputs are batched, and then arrays and attributes, as the op does.
    The batched inputs have the examples along their first axis, and so must all results.
    """
    op = find_op(name)
    if op.is_built_in or op.scalar_code:
        raise ArgumentError(f"{name!r} is built in or elementwise, and runs on whole batches already.")

    def register(function: F) -> F:
        old = op.batching_rule
        if isinstance(old, UsersBatchingRule) and not (replace or same_function(old.function, function)):
            raise ArgumentError(f"{name!r} already has a batching rule. Pass replace=True to replace it.")
        changes["registry"] += 1
        op.batching_rule = UsersBatchingRule(function)
        return function

    return register


def not_differentiable(name: str, *, replace: bool = False) -> None:
    """Declare that no gradient flows through the op `name`, as none does through `round`."""
    op = find_op(name)
    if not (replace or all(rule.is_derived for rule in op.gradient.rules)):
        raise ArgumentError(f"{name!r} already has a gradient. Pass replace=True to drop it.")
    changes["registry"] += 1
    changes["built-in rules"] += op.is_built_in
    op.gradient = ZERO_SLOPE


@contextmanager
def override_gradient(name: str, rule: Callable[..., Any]) -> Iterator[None]:
    """Use `rule` as the backward rule of the `name` ops that are recorded inside the block."""
    op = find_op(name)
    variant = copy.copy(op)
    variant.gradient = Gradient((_users_rule(op, rule),))
    with overriding({**OVERRIDES.get(), name: variant}):
        yield
