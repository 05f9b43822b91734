"""What check_op tests: an op of the registry, or any function of tensors."""

import functools
import importlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autotape.api.derived_rules import derived_rule
from autotape.api.lazy import load_lazy_modules
from autotape.api.registry import find_op
from autotape.core.convert import operand
from autotape.core.dispatch import run
from autotape.core.op import ZERO_SLOPE, Family, Gradient, Op
from autotape.core.primitives import ASTYPE
from autotape.core.registry import OPS
from autotape.errors import ArgumentTypeError
from autotape.introspection.libraries import is_users
from autotape.ops.declare import FUNCTIONS
from autotape.testing.report import name_of


@dataclass(frozen=True)
class Subject:
    name: str
    source: str  # how a test would write it
    call: Callable[..., Any]  # inputs by position, attributes by keyword
    reference: Callable[..., Any] | None  # the same in NumPy
    op: Op | None = None

    @functools.cached_property
    def input_names(self) -> Callable[[int], list[str]]:
        function = (self.op.body or self.op.compute) if self.op else self.call
        return functools.cache(functools.partial(input_names, function))

    @functools.cached_property
    def keywords(self) -> list[inspect.Parameter]:
        """The parameters with defaults, of a user's op or function."""
        function = self.op.body if self.op else self.call
        if function is None or not (
            self.op or is_users(inspect.unwrap(getattr(function, "py_func", function)))
        ):
            return []
        return [
            p
            for p in _parameters(function)
            if p.default is not p.empty
            and (p.name in self.op.attributes if self.op else p.kind is not p.POSITIONAL_ONLY)
        ]

    @functools.cached_property
    def by_its_body(self) -> "Subject":
        """An elementwise op of a user's, as it would be without its rules."""
        assert self.op
        gradient = Gradient((derived_rule(self.op, lambda: True),))
        return _of_op(replace(self.op, gradient=gradient, original=None, overridden=0))

    @property
    def differentiable(self) -> bool:
        return self.op is None or self.op.gradient is not ZERO_SLOPE

    @property
    def is_builtin_op(self) -> bool:
        return self.op is not None and self.op.is_built_in


def subject_of(target: str | Callable[..., Any]) -> Subject:
    if isinstance(target, str):
        load_lazy_modules()
        if target in OPS or target not in FUNCTIONS:
            return _of_op(find_op(target))
        return Subject(target, repr(target), FUNCTIONS[target], _numpy_function(target))
    if not callable(target):
        raise ArgumentTypeError(f"check_op takes the name of an op or a function, but got {target!r}")
    # functools.wraps copies `_op` onto wrappers, which are functions in their own right.
    op = getattr(target, "_op", None)
    if isinstance(op, Op) and not hasattr(getattr(target, "__wrapped__", None), "_op"):
        return _of_op(op)
    name = next((name for name, function in FUNCTIONS.items() if function is target), None)
    if name in OPS and OPS[name].family is Family.ELEMENTWISE and not OPS[name].cases:
        return _of_op(OPS[name])
    # A function written with NumPy's calls is its own reference, once it is given arrays.
    reference = target if name is None else _numpy_function(name)
    return Subject(getattr(target, "__name__", repr(target)), name_of(target), target, reference)


def input_names(f: Callable[..., Any], count: int) -> list[str]:
    names = [p.name for p in _parameters(f) if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in _parameters(f) if p.kind is p.VAR_POSITIONAL), "args")
    return [*names[:count], *(f"{rest}[{i}]" for i in range(count - len(names)))]


def input_counts(subject: Subject) -> list[int]:
    """How many inputs a call may have, leaving parameters with defaults alone."""
    if subject.op:
        count, variadic = len(subject.op.inputs), subject.op.variadic
    elif isinstance(subject.call, np.ufunc):
        count, variadic = subject.call.nin, False
    else:
        positional = [p for p in _parameters(subject.call) if p.kind < p.KEYWORD_ONLY]
        count = max(1, sum(p.default is p.empty for p in positional))
        variadic = not positional or positional[-1].kind is inspect.Parameter.VAR_POSITIONAL
    return [count, count + 1] if variadic else [count]


def _parameters(f: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(f).parameters.values())
    except ValueError:  # some functions written in C have none
        return []


def _of_op(op: Op) -> Subject:
    def call(*inputs: Any, **attributes: Any) -> Any:
        return run(op, tuple(map(operand, inputs)), attributes)

    function = _numpy_function(op.name) if op.is_built_in else None
    reference = function and functools.partial(_call_numpy, function, op)
    return Subject(op.name, repr(op.name), call, reference, op)


def _numpy_function(name: str) -> Callable[..., Any] | None:
    """NumPy's or SciPy's function of this name, or of one of its aliases."""
    aliases = [alias for alias, function in FUNCTIONS.items() if function is FUNCTIONS.get(name)]
    for alias in (name, *aliases, f"linalg.{name}", f"fft.{name}"):
        module, _, leaf = alias.rpartition(".")
        path = f"scipy.{module}" if module in ("special", "stats") else f"numpy.{module}".rstrip(".")
        if module in ("", "linalg", "fft", "special", "stats"):
            function = getattr(importlib.import_module(path), leaf, None)
            if callable(function):
                return function
    return None


def _call_numpy(function: Callable[..., Any], op: Op, *inputs: Any, **attributes: Any) -> Any:
    """Ops spell a few arguments in their own way."""
    if op.is_(ASTYPE):
        return function(*inputs, attributes["dtype"])
    if op.family is Family.REDUCTION and not inputs[0].ndim:
        return function(*inputs)  # with an axis or keepdims, SciPy would return one dimension
    if op.family is Family.REDUCTION and len(attributes["axis"]) == 1:
        attributes["axis"] = attributes["axis"][0]
    return function(inputs, **attributes) if op.variadic else function(*inputs, **attributes)
