"""Sizes that vary, as arithmetic on the shapes of the model's inputs."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.export.builder import FLOAT64, INT64, Builder, Wire
from autotape.sizes.symbolic import Size, sum_of_products, symbol

_ARITHMETIC: dict[object, str] = {
    operator.add: "Add",
    operator.sub: "Sub",
    operator.mul: "Mul",
    operator.and_: "BitwiseAnd",
    operator.eq: "Equal",
    operator.lt: "Less",
    operator.le: "LessOrEqual",
    operator.gt: "Greater",
    operator.ge: "GreaterOrEqual",
    min: "Min",
    max: "Max",
}
_ON_FLOATS: dict[object, str] = {
    operator.truediv: "Div",
    operator.pow: "Pow",
    math.pow: "Pow",
    math.sqrt: "Sqrt",
    math.exp: "Exp",
    math.floor: "Floor",
    math.ceil: "Ceil",
    math.fabs: "Abs",
    abs: "Abs",
    float: "Identity",
    int: "Identity",  # the cast that follows truncates
    math.trunc: "Identity",
}


class NoOperator(Exception):
    """Something cannot be exported. Its argument says what, and whoever knows the line adds that."""


class Sizes:
    """All are computed in the outermost graph, and once."""

    def __init__(self, root: Builder, axes: Sequence[tuple[Wire, int]]) -> None:
        self._root, self._axes = root, axes
        self._known: dict[int, tuple[Size, Wire]] = {}

    def measured(self, x: Wire, axis: int) -> Wire:
        b = self._root
        return b("Gather", b("Shape", x), b.integers(axis))

    def __call__(self, size: Any) -> Wire:
        """A scalar, for a Size or a number."""
        if type(size) is not Size:
            return self._root.constant(
                np.array(size, INT64 if isinstance(size, int | np.integer) else FLOAT64)
            )
        if size.serial not in self._known:
            found = self._computed(size.function, size.arguments)
            if size.is_whole and found.dtype == FLOAT64:
                self._require_below(found, 2.0**53)
            self._known[size.serial] = size, self._root.cast(found, np.asarray(size.example).dtype)
        return self._known[size.serial][1]

    def _computed(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Wire:
        b = self._root
        if function is symbol:
            return self.measured(*self._axes[arguments[0]])
        if function is sum_of_products:
            terms = [term[1:] if term[0] == 1 and len(term) > 1 else term for term in arguments]
            factors = [list(map(self, term)) for term in terms]
            for term, parts in zip(arguments, factors, strict=True):
                if _may_overflow(term):
                    self._require_below(self._joined("Mul", [b.cast(x, FLOAT64) for x in parts]), 2.0**60)
            return self._joined("Add", [self._joined("Mul", parts) for parts in factors])
        if function in (min, max) and len(arguments) == 1:
            (arguments,) = arguments
        if not all(type(x) is Size or isinstance(x, int | float | np.number) for x in arguments):
            raise NoOperator(f"{_name(function)} of a dynamic size")
        given = list(map(self, arguments))
        if function in _ARITHMETIC:
            return self._joined(_ARITHMETIC[function], given)
        if function is operator.ne:
            return b("Not", self._joined("Equal", given))
        if function is operator.floordiv and all(x.dtype == INT64 for x in given):
            top, bottom = given
            if bottom.constant is None:  # a check refuses zero, which must not trap before that has run
                bottom = b("Where", b("Equal", bottom, 0), 1, bottom)
            return b("Div", b("Sub", top, b("Mod", top, bottom)), bottom)
        floats = [b.cast(x, FLOAT64) for x in given]
        if function is operator.truediv and floats[1].constant is None:
            b.require(b("Not", b("Equal", floats[1], 0.0)), "a formula of the sizes divides by zero")
        if function in _ON_FLOATS:
            return b(_ON_FLOATS[function], *floats)
        if function in (round, math.log) and len(floats) == 1:
            return b("Round" if function is round else "Log", *floats)
        raise NoOperator(f"{_name(function)} of a dynamic size")

    def _require_below(self, number: Wire, limit: float) -> None:
        b = self._root
        b.require(b("Less", b("Abs", number), limit), "a formula of the sizes gives too large an integer")

    def _joined(self, kind: str, parts: Sequence[Wire]) -> Wire:
        dtype = np.result_type(INT64, *[x.dtype for x in parts])
        return functools.reduce(
            lambda x, y: self._root(kind, x, y), [self._root.cast(x, dtype) for x in parts]
        )


def _may_overflow(term: tuple[Any, ...]) -> bool:
    """A modest multiple of an array's size cannot."""
    coefficient, *factors = term
    is_plain = all(x.function in (symbol, operator.floordiv) for x in factors)
    return abs(coefficient) > 2**20 or not is_plain or len(set(map(id, factors))) < len(factors)


def _name(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", repr(function))
