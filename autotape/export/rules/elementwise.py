"""Arithmetic, comparisons, logic and checks, with NumPy's results for every dtype."""

import functools
from typing import Any

import numpy as np

from autotape.core.convert import cast
from autotape.core.dispatch import run
from autotape.core.op import Declared, Family, Op
from autotape.core.primitives import ASTYPE, STOP_GRADIENT
from autotape.core.tensor import Tensor
from autotape.export.builder import BOOL, FLOAT64, INT64, UINT64, Wire, working
from autotape.export.scope import RULES, Scope, formula, rule
from autotape.graph.ir import Node
from autotape.kernels import Dtype
from autotape.ops.custom import custom_op
from autotape.ops.nn import activations
from autotape.ops.nn.softmax import check_labels
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy import logic
from autotape.ops.numpy.checks import checked, require
from autotape.ops.numpy.creation import zeros
from autotape.ops.numpy.elementwise import where
from autotape.ops.numpy.indexing import take
from autotape.ops.numpy.ufuncs import where_op
from autotape.ops.special import normal

_FMOD = Op("fmod", np.fmod, Family.ELEMENTWISE, ("x", "y"))


def _operator(op: Declared, kind: str, dtypes: str, **attributes: int) -> None:
    """For results whose working dtype is among `dtypes`. A `u` says that uint64 may pass as int64."""

    @rule(op)
    def translate(b: Scope, node: Node, *inputs: Wire) -> Wire | None:
        dtype = node.outputs[0].dtype
        wide = working(dtype)
        code = "u" if dtype == UINT64 else "i" if wide.kind == "i" else wide.char
        return b(kind, *[b.cast(x, wide) for x in inputs], **attributes) if code in dtypes else None


for _op, _kind, _dtypes in [
    (ew.add, "Add", "fdiu"),
    (ew.subtract, "Sub", "fdiu"),
    (ew.multiply, "Mul", "fdiu"),
    (ew.divide, "Div", "fd"),
    (ew.negative, "Neg", "fdiu"),
    (ew.absolute, "Abs", "fdi"),
    (ew.power, "Pow", "fd"),
    (ew.maximum, "Max", "fd"),
    (ew.minimum, "Min", "fd"),
    (ew.reciprocal, "Reciprocal", "fd"),
    (ew.floor, "Floor", "fd"),
    (ew.ceil, "Ceil", "fd"),
    (ew.rint, "Round", "fd"),
    (ew.sqrt, "Sqrt", "fd"),
    (ew.exp, "Exp", "fd"),
    (ew.log, "Log", "fd"),
    (ew.sin, "Sin", "fd"),
    (ew.tanh, "Tanh", "fd"),
    (ew.cos, "Cos", "f"),
    (ew.tan, "Tan", "f"),
    (ew.arcsin, "Asin", "f"),
    (ew.arccos, "Acos", "f"),
    (ew.arctan, "Atan", "f"),
    (ew.sinh, "Sinh", "f"),
    (ew.cosh, "Cosh", "f"),
    (ew.arcsinh, "Asinh", "f"),
    (ew.arccosh, "Acosh", "f"),
    (ew.arctanh, "Atanh", "f"),
    (normal.erf, "Erf", "f"),
    (activations.relu, "Relu", "fd"),
    (activations.sigmoid, "Sigmoid", "f"),
    (activations.softplus, "Softplus", "f"),
    (logic.bitwise_and, "BitwiseAnd", "iu"),
    (logic.bitwise_or, "BitwiseOr", "iu"),
    (logic.bitwise_xor, "BitwiseXor", "iu"),
    (logic.invert, "BitwiseNot", "iu"),
]:
    _operator(_op, _kind, _dtypes)
_operator(_FMOD, "Mod", "fd", fmod=1)


@rule(ASTYPE, STOP_GRADIENT, ew.copy_op, ew.positive, ew.conjugate, ew.real_op)
def _same(b: Scope, node: Node, x: Wire, **_: object) -> Wire:
    return x


@rule(custom_op)
def _without_gradient(b: Scope, node: Node, *inputs: Wire, count: int, backward: object) -> list[Wire]:
    return list(inputs[:count])


def in_order(b: Scope, x: Wire, dtype: Dtype) -> Wire:
    """As `dtype`, and then in a working dtype in which the values compare alike."""
    wide = b.widened(b.cast(x, dtype))
    return b("BitwiseXor", wide, -(2**63)) if dtype == UINT64 else wide


def _compared(kind: str, b: Scope, node: Node, x: Wire, y: Wire) -> Wire:
    dtype = np.result_type(x.dtype, y.dtype)
    return b(kind, in_order(b, x, dtype), in_order(b, y, dtype))


def _logical(kind: str, b: Scope, node: Node, *inputs: Wire) -> Wire:
    return b(kind, *[b.cast(x, BOOL) for x in inputs])


for _op, _kind in [
    (logic.equal, "Equal"),
    (logic.less, "Less"),
    (logic.less_equal, "LessOrEqual"),
    (logic.greater, "Greater"),
    (logic.greater_equal, "GreaterOrEqual"),
]:
    rule(_op)(functools.partial(_compared, _kind))


def _on_booleans(logical: Declared, bitwise: Declared, kind: str) -> None:
    on_integers, on_booleans = RULES[bitwise.op], rule(logical)(functools.partial(_logical, kind))

    @rule(bitwise)
    def translate(b: Scope, node: Node, *inputs: Wire) -> Wire:
        return (on_booleans if node.outputs[0].dtype == BOOL else on_integers)(b, node, *inputs)


_on_booleans(logic.logical_and, logic.bitwise_and, "And")
_on_booleans(logic.logical_or, logic.bitwise_or, "Or")
_on_booleans(logic.logical_xor, logic.bitwise_xor, "Xor")
_on_booleans(logic.logical_not, logic.invert, "Not")


@rule(logic.isnan, logic.isinf)
def _special_value(b: Scope, node: Node, x: Wire) -> Wire:
    if x.dtype.kind != "f":
        return b.zeros(x.shape, BOOL)
    return b("IsNaN" if node.op.is_(logic.isnan) else "IsInf", b.widened(x))


@rule(where_op)
def _where(b: Scope, node: Node, condition: Wire, x: Wire, y: Wire) -> Wire:
    dtype = node.outputs[0].dtype
    return b("Where", b.cast(condition, BOOL), *[b.widened(b.cast(each, dtype)) for each in (x, y)])


@rule(ew.remainder, ew.floor_divide)
def _integer_division(b: Scope, node: Node, x: Wire, y: Wire) -> Wire | None:
    dtype = node.outputs[0].dtype
    if dtype.kind == "f" or dtype == UINT64:
        return None
    x, y = (b.cast(each, working(dtype)) for each in (x, y))
    # The processor traps on a divisor of 0, and on -1 under the least integer. The result is then x * y.
    is_plain = y.constant is not None and bool((y.constant > 0).all())
    traps = b("Or", b("Equal", y, 0), b("Equal", y, -1))
    divisor = y if is_plain else b("Where", traps, 1, y)
    rest = b("Mod", x, divisor)
    if node.op.is_(ew.remainder):
        return rest
    truncated = b("Div", x, divisor)
    is_above = b("And", b.cast(rest, BOOL), b("Xor", b("Less", x, 0), b("Less", y, 0)))
    quotient = b("Sub", truncated, b.cast(is_above, x.dtype))
    return quotient if is_plain else b("Where", traps, b("Mul", x, y), quotient)


def _floats(x: Tensor, y: Tensor) -> list[Tensor]:
    dtype = working(np.result_type(x.dtype, y.dtype))
    return [cast(x, dtype), cast(y, dtype)]


def _truncated_remainder(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """C's, and whether its sign is not that of Python's."""
    rest = run(_FMOD, (x, y), {})
    return rest, (rest != 0) & ((rest < 0) != (y < 0))


@formula(ew.remainder)
def _remainder(x: Tensor, y: Tensor) -> Tensor | None:
    x, y = _floats(x, y)
    if x.dtype.kind != "f":
        return None
    rest, is_opposed = _truncated_remainder(x, y)
    return where(is_opposed, rest + y, rest)


@formula(ew.floor_divide)
def _floor_divide(x: Tensor, y: Tensor) -> Tensor | None:
    """The floor of the rounded quotient would make 10 of 1 // 0.1."""
    x, y = _floats(x, y)
    if x.dtype.kind != "f":
        return None
    rest, is_opposed = _truncated_remainder(x, y)
    return where(y == 0, x / y, ew.rint((x - rest) / y - cast(is_opposed, x.dtype)))


@formula(ew.power)
def _integer_power(x: Tensor, y: Tensor) -> Tensor | None:
    """By squaring, since Pow goes through floats."""
    if UINT64 in (x.dtype, y.dtype):
        return None
    x, y = cast(x, INT64), cast(y, INT64)
    bits = int(y._data.max(initial=0)).bit_length() if type(y._data) is np.ndarray else 63
    result = checked(y, y >= 0, _NEGATIVE_POWER) * 0 + x * 0 + 1
    for bit in range(bits):
        result, x = where(y & (1 << bit) != 0, result * x, result), x * x
    return result


_NEGATIVE_POWER = "integers to negative integer powers are not allowed"


def _powers_of_two(count: Tensor) -> tuple[Tensor, Tensor]:
    """`2 ** count` as a wrapping int64, and whether the shift leaves any bit."""
    count = cast(count, INT64)
    is_short = (count >= 0) & (count < 64)
    return take(np.left_shift(1, np.arange(64)), where(is_short, count, 0)), is_short


@formula(logic.left_shift)
def _left_shift(x: Tensor, count: Tensor) -> Tensor:
    factor, is_short = _powers_of_two(count)
    return where(is_short, cast(x, INT64) * factor, 0)


@formula(logic.right_shift)
def _right_shift(x: Tensor, count: Tensor) -> Tensor | None:
    if x.dtype == UINT64:
        return None
    x, (factor, is_short) = cast(x, INT64), _powers_of_two(count)
    return where(is_short & (factor > 0), x // factor, where(x < 0, -1, 0))


@formula(ew.round_op)
def _round(x: Tensor, *, decimals: int) -> Tensor:
    if x.dtype.kind != "f" and decimals >= 0:
        return x
    x, factor = x if x.dtype.kind == "f" else cast(x, FLOAT64), 10.0 ** abs(decimals)
    return ew.rint(x * factor) / factor if decimals >= 0 else ew.rint(x / factor) * factor


@formula(ew.sign)
def _sign(x: Tensor) -> Tensor:
    return where(x > 0, 1, where(x < 0, x.dtype.type(-1 if x.dtype.kind in "if" else 0), x))


@formula(logic.signbit)
def _signbit(x: Tensor) -> Tensor:
    return (x < 0) | (1 / x < 0) if x.dtype.kind == "f" else x < 0


@formula(ew.copysign)
def _copysign(x: Tensor, y: Tensor) -> Tensor:
    return abs(cast(x, FLOAT64)) * where(logic.signbit(y), -1.0, 1.0)


formula(ew.square)(lambda x: x * x)
formula(ew.absolute, ew.floor, ew.ceil)(lambda x: x)  # of integers, for which their operators do not serve
formula(ew.trunc)(lambda x: where(x < 0, ew.ceil(x), ew.floor(x)))
formula(ew.maximum)(lambda x, y: where(x > y, x, y))
formula(ew.minimum)(lambda x, y: where(x < y, x, y))
formula(ew.imag_op)(lambda x: zeros(x.shape, x.dtype))
formula(ew.zero_rule)(lambda x, upstream: where((upstream == 0) & logic.isnan(x), 0, x))
formula(activations.relu)(lambda x: ew.maximum(x, 0))
formula(logic.not_equal)(lambda x, y: ~logic.equal(x, y))
formula(logic.isfinite)(lambda x: ~(logic.isnan(x) | logic.isinf(x)))


@rule(require)
def _require(b: Scope, node: Node, valid: Wire, *, message: str, error: Any) -> Wire:
    if node.op.may_raise:
        b.require(b.cast(valid, BOOL), message or "a check failed")
    return valid


@rule(check_labels)
def _check_labels(b: Scope, node: Node, labels: Wire, *, classes: int) -> Wire:
    wide = b.cast(labels, INT64)
    valid = b("And", b("GreaterOrEqual", wide, 0), b("Less", wide, b.sizes(classes)))
    b.require(valid, "a label lies outside the classes")
    return labels
