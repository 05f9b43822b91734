"""Formulas that are calls: of a function in the module, of the C library, or once for each lane."""

import functools
from collections.abc import Callable

from autotape.kernels import Dtype
from autotape.kernels.codegen.builder import FLOAT32, Cell, Code, Lanes, suffix


def subroutine(formula: Callable[..., Lanes]) -> Callable[..., Lanes]:
    """Emit a long formula once per module and type, as a function. Its result has its arguments' type."""

    @functools.wraps(formula)
    def call(*arguments: Lanes) -> Lanes:
        code = arguments[0].code
        first, *_ = values = code.matched(*arguments)
        attribute = "alwaysinline" if code.inlines else "noinline"
        name = f"{formula.__name__}.{suffix(first.dtype, first.width)}.{attribute}"
        if name not in code.module.globals:
            inner = Code.define(code.module, name, *[first.ir.type] * (1 + len(values)), internal=True)
            function = inner.builder.function
            function.attributes.add(attribute)
            inner.builder.ret(formula(*[Lanes(inner, a, first.dtype, first.width) for a in function.args]).ir)
        return first.like(code.call(name, None, *[value.ir for value in values]))

    return call


def each_lane(function: Callable[..., Lanes], dtype: Dtype, *arguments: Lanes) -> Lanes:
    """A scalar function applied lane by lane."""
    code, width = arguments[0].code, max(argument.width for argument in arguments)
    if not width:
        return function(*arguments)
    result = Cell(code.constant(0, dtype, width))
    with code.loop(0, width) as position:
        result.value = result.value.with_lane(position, function(*[a.lane(position) for a in arguments]))
    return result.value


def from_libm(name: str) -> Callable[..., Lanes]:
    def scalar(*arguments: Lanes) -> Lanes:
        first = arguments[0]
        symbol = name + ("f" if first.dtype == FLOAT32 else "")
        return first.like(first.code.call(symbol, first.ir.type, *[argument.ir for argument in arguments]))

    return lambda *arguments: each_lane(scalar, arguments[0].dtype, *arguments)
