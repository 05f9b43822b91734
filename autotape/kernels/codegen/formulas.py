"""The native form of each elementwise op. Eager kernels and compiled loops both emit these."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape.kernels import Dtype
from autotape.kernels.codegen import special_math as sm
from autotape.kernels.codegen import vector_math as vm
from autotape.kernels.codegen.builder import BOOL, Cell, Lanes
from autotape.kernels.codegen.calls import from_libm
from autotape.kernels.codegen.gelu import gelu_logit


class Formula(NamedTuple):
    emit: Callable[..., Any]
    kinds: str  # the kinds of dtype that it computes in
    cost: int  # roughly, in cycles per vector


def maximum(x: Lanes, y: Lanes) -> Lanes:
    larger = (x > y).select(x, y)
    return (x != x).select(x, larger) if x.dtype.kind == "f" else larger


def minimum(x: Lanes, y: Lanes) -> Lanes:
    smaller = (x < y).select(x, y)
    return (x != x).select(x, smaller) if x.dtype.kind == "f" else smaller


def _sign(x: Lanes) -> Lanes:
    return (x > 0).select(1, (x < 0).select(-1, (x == 0).select(0, x)))


def _rounding(name: str) -> Callable[[Lanes], Lanes]:
    return lambda x: x.intrinsic(name) if x.dtype.kind == "f" else x


def _integer_divmod(x: Lanes, y: Lanes) -> tuple[Lanes, Lanes]:
    """Python's floor division, with NumPy's zero for a zero divisor. Neither 0 nor -1 may reach the CPU."""
    minus_one = (y == -1) & (y < 0)
    divisor = ((y == 0) | minus_one).select(1, y)
    quotient, rest = x // divisor, x % divisor
    adjust = (rest != 0) & ((rest < 0) != (y < 0))
    quotient = (y == 0).select(0, minus_one.select(-x, adjust.select(quotient - 1, quotient)))
    return quotient, adjust.select(rest + y, rest)


def _remainder(x: Lanes, y: Lanes) -> Lanes:
    if x.dtype.kind != "f":
        return _integer_divmod(x, y)[1]
    rest = from_libm("fmod")(x, y)
    signed = ((rest < 0) != (y < 0)).select(rest + y, rest)
    return (rest == 0).select(y.full(0).intrinsic("copysign", y), signed)


def _floor_divide(x: Lanes, y: Lanes) -> Lanes:
    if x.dtype.kind != "f":
        return _integer_divmod(x, y)[0]
    rest = from_libm("fmod")(x, y)
    whole = ((x - rest) / y).intrinsic("rint")
    whole = ((rest != 0) & ((rest < 0) != (y < 0))).select(whole - 1, whole)
    return (y == 0).select(x / y, (whole == 0).select(whole.intrinsic("copysign", x / y), whole))


def _shift(shift: Callable[[Lanes, Lanes], Lanes]) -> Callable[[Lanes, Lanes], Lanes]:
    def emit(x: Lanes, count: Lanes) -> Lanes:
        last = 8 * x.dtype.itemsize - 1
        too_far = (count > last) | (count < 0)
        return too_far.select(shift(shift(x, x.full(last)), x.full(1)), shift(x, count & last))

    return emit


def _whole_power(x: Lanes, y: Lanes) -> Lanes:
    x, y = x.code.matched(x, y)
    result, square, left = Cell(x.full(1)), Cell(x), Cell(y.view(f"u{y.dtype.itemsize}"))
    with x.code.repeat(lambda: (left.value != 0).any()):
        result.value = ((left.value & 1) != 0).select(result.value * square.value, result.value)
        square.value, left.value = square.value * square.value, left.value >> 1
    return result.value


def _logaddexp(x: Lanes, y: Lanes) -> Lanes:
    return maximum(x, y) + vm.softplus((x == y).select(0.0, -abs(x - y)))


def _random_bits(seed: Lanes, position: Lanes) -> Lanes:
    def mix(z: Lanes) -> Lanes:
        z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9
        z = (z ^ (z >> 27)) * 0x94D049BB133111EB
        return z ^ (z >> 31)

    return mix(mix(position * 0x9E3779B97F4A7C15 + seed) ^ seed)


_ALL, _NUMBERS, _BITS = "biuf", "iuf", "biu"
_SLOW = 200  # a call into the C library for each lane

FORMULAS: dict[str, Formula] = {
    "add": Formula(lambda x, y: x | y if x.dtype == BOOL else x + y, _ALL, 1),
    "subtract": Formula(operator.sub, _NUMBERS, 1),
    "multiply": Formula(operator.mul, _ALL, 1),
    "divide": Formula(operator.truediv, "f", 12),
    "floor_divide": Formula(_floor_divide, _NUMBERS, _SLOW),
    "remainder": Formula(_remainder, _NUMBERS, _SLOW),
    "negative": Formula(operator.neg, _NUMBERS, 1),
    "absolute": Formula(abs, _ALL, 1),
    "sign": Formula(_sign, _NUMBERS, 3),
    "copysign": Formula(lambda x, y: x.intrinsic("copysign", y), "f", 1),
    "signbit": Formula(lambda x: x.view(f"i{x.dtype.itemsize}") < 0, "f", 1),
    "square": Formula(lambda x: x * x, _NUMBERS, 1),
    "reciprocal": Formula(lambda x: 1 / x, "f", 12),
    "sqrt": Formula(lambda x: x.intrinsic("sqrt"), "f", 20),
    "power": Formula(vm.power, "f", _SLOW),
    "whole_power": Formula(_whole_power, "iu", 30),
    "maximum": Formula(maximum, _ALL, 2),
    "minimum": Formula(minimum, _ALL, 2),
    "where": Formula(lambda condition, x, y: condition.select(x, y), _ALL, 1),
    "zero_rule": Formula(lambda x, g: ((g == 0) & (x != x)).select(0.0, x), "f", 2),
    "random_bits": Formula(_random_bits, "u", 16),
    "exp": Formula(vm.exp, "f", 14),
    "expm1": Formula(vm.expm1, "f", 14),
    "log": Formula(vm.log, "f", 24),
    "log1p": Formula(vm.log1p, "f", 36),
    "logaddexp": Formula(_logaddexp, "f", 40),
    "sin": Formula(vm.sin, "f", 20),
    "cos": Formula(vm.cos, "f", 20),
    "sinh": Formula(vm.sinh, "f", 28),
    "cosh": Formula(vm.cosh, "f", 28),
    "tanh": Formula(vm.tanh, "f", 24),
    "tanh_slope": Formula(vm.tanh_slope, "f", 24),
    "sigmoid": Formula(vm.sigmoid, "f", 24),
    "nn.approximate_gelu": Formula(lambda x: x * vm.sigmoid(gelu_logit(x)), "f", 28),
    "softplus": Formula(vm.softplus, "f", 36),
    "relu": Formula(lambda x: maximum(x, x.full(0)), _NUMBERS, 1),
    "ndtr": Formula(sm.ndtr, "f", 40),
    "special.erf": Formula(from_libm("erf"), "f", _SLOW),
    "special.erfc": Formula(from_libm("erfc"), "f", _SLOW),
    "special.gammaln": Formula(sm.gammaln, "f", _SLOW),
    "special.digamma": Formula(sm.in_double(sm.digamma), "f", 160),
    "nextafter": Formula(from_libm("nextafter"), "f", _SLOW),
    "isnan": Formula(lambda x: x != x, _ALL, 1),
    "isinf": Formula(lambda x: abs(x) == math.inf, "f", 1),
    "isfinite": Formula(lambda x: abs(x) < math.inf, "f", 1),
    "logical_and": Formula(operator.and_, "b", 1),
    "logical_or": Formula(operator.or_, "b", 1),
    "logical_xor": Formula(operator.xor, "b", 1),
    "logical_not": Formula(operator.invert, "b", 1),
    "bitwise_and": Formula(operator.and_, _BITS, 1),
    "bitwise_or": Formula(operator.or_, _BITS, 1),
    "bitwise_xor": Formula(operator.xor, _BITS, 1),
    "invert": Formula(operator.invert, _BITS, 1),
    "left_shift": Formula(_shift(operator.lshift), "iu", 2),
    "right_shift": Formula(_shift(operator.rshift), "iu", 2),
}
_COMPARISONS = {
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
}
FORMULAS |= {name: Formula(getattr(operator, short), _ALL, 1) for name, short in _COMPARISONS.items()}
FORMULAS |= {name: Formula(lambda x: x, _ALL, 0) for name in ("astype", "copy", "positive", "stop_gradient")}
FORMULAS |= {name: Formula(_rounding(name), _ALL, 1) for name in ("floor", "ceil", "trunc", "rint")}
_FROM_LIBM = "tan arcsin arccos arctan arctan2 arcsinh arccosh arctanh hypot cbrt exp2 log2 log10"
FORMULAS |= {name: Formula(from_libm(name.replace("arc", "a")), "f", _SLOW) for name in _FROM_LIBM.split()}
_PREDICATES = {*_COMPARISONS, "isnan", "isinf", "isfinite", "signbit"}
# Arguments that are only tested against zero, which a cast to the working dtype could round them to.
_CONDITIONS = {("where", 0), ("zero_rule", 1)}


def is_native(dtype: Dtype) -> bool:
    return dtype.kind in "biu" or dtype.char in "fd"


def has_formula(name: str, inputs: Sequence[Dtype], result: Dtype) -> bool:
    if name not in FORMULAS or not all(map(is_native, (*inputs, result))):
        return False
    working = _working_dtype(name, inputs, result)
    # NumPy compares int64 with uint64 exactly, which their common dtype, float64, could not.
    inexact = name in _PREDICATES and working.kind == "f" and all(dtype.kind != "f" for dtype in inputs)
    return working.kind in FORMULAS[name].kinds and not inexact


def apply_formula(name: str, arguments: Sequence[Lanes], result: Dtype) -> Lanes:
    working = _working_dtype(name, [argument.dtype for argument in arguments], result)
    values = [
        argument.astype(BOOL if (name, i) in _CONDITIONS else working) for i, argument in enumerate(arguments)
    ]
    return FORMULAS[name].emit(*values)


def _working_dtype(name: str, inputs: Sequence[Dtype], result: Dtype) -> Dtype:
    return np.result_type(*inputs) if name in _PREDICATES else result
