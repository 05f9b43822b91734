"""How built-in rules are declared."""

import importlib
import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar

from autotape.core.registry import OPS, add_rule, parse_rule
from autotape.core.tensor import Array

F = TypeVar("F", bound=Callable[..., object])


def gradient_of(
    name: str, wrt: str | None = None, kernel: Callable[..., Array] | None = None
) -> Callable[[F], F]:
    """Like `at.register_gradient`, for a rule that is trusted. It may also name `shapes` and `wanted`.

    `kernel` takes the rule's arguments as arrays, and stands in for it while nothing observes the sweep.
    """

    def register(function: F) -> F:
        add_rule(OPS[name], replace(parse_rule(OPS[name], function, wrt, built_in=True), kernel=kernel))
        return function

    return register


def import_all(package: str, path: Iterable[str]) -> None:
    """Registers the rules in each file of a folder, so that a new file needs no mention elsewhere."""
    for module in pkgutil.iter_modules(path, f"{package}."):
        importlib.import_module(module.name)
