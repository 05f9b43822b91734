"""How built-in rules are declared."""

import importlib
import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar, overload

from autotape.core.registry import OPS, add_forward_rule, add_rule, parse_rule
from autotape.core.tensor import Array, Tensor

F = TypeVar("F", bound=Callable[..., object])
Input = str | None  # the name of the input that a rule is for, or None for all of them


def gradient_of(name: str, wrt: Input = None, kernel: Callable[..., Array] | None = None) -> Callable[[F], F]:
    """Like `at.register_gradient`, for a rule that is trusted. It may also name `shapes` and `wanted`.

    `kernel` takes the rule's arguments as arrays, and stands in for it while nothing observes the sweep.
    """

    def register(function: F) -> F:
        add_rule(OPS[name], replace(parse_rule(OPS[name], function, wrt, built_in=True), kernel=kernel))
        return function

    return register


def tangent_of(name: str) -> Callable[[F], F]:
    """Like `at.register_jvp`, for a rule that is trusted."""

    def register(function: F) -> F:
        add_forward_rule(OPS[name], parse_rule(OPS[name], function, None, built_in=True))
        return function

    return register


# The overloads give a lambda's parameters their type.
@overload
def short_rule(name: str, rule: Callable[[Tensor], Tensor], wrt: Input = None) -> None: ...
@overload
def short_rule(name: str, rule: Callable[[Tensor, Tensor], Tensor], wrt: Input = None) -> None: ...
@overload
def short_rule(name: str, rule: Callable[[Tensor, Tensor, Tensor], Tensor], wrt: Input = None) -> None: ...
@overload
def short_rule(
    name: str, rule: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor], wrt: Input = None
) -> None: ...
def short_rule(name: str, rule: Callable[..., Tensor], wrt: Input = None) -> None:
    """`gradient_of` for a rule that is one expression of tensors, so that such rules can stand in a table."""
    gradient_of(name, wrt)(rule)


def import_all(package: str, path: Iterable[str]) -> None:
    """Registers the rules in each file of a folder, so that a new file needs no mention elsewhere."""
    for module in pkgutil.iter_modules(path, f"{package}."):
        importlib.import_module(module.name)
