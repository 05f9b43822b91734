"""Arithmetic and the elementary functions."""

import math
from typing import Any

import numpy as np

from autotape.core.convert import cast, check_numeric, operand, owned, promote, snapshot
from autotape.core.layout import is_in_c_order
from autotape.core.op import ALL_INPUTS, FIRST_INPUT, Case, Family
from autotape.core.origins import set_origin
from autotape.core.primitives import STOP_GRADIENT
from autotape.core.tensor import BORROWED, Array, Tensor, TensorLike
from autotape.core.tree import tree_map
from autotape.core.views import note_view
from autotape.errors import ArgumentError
from autotape.kernels.library.elementwise import single
from autotape.kernels.library.reductions import reduce
from autotape.ops import declare
from autotape.ops.declare import ANY, LARGE, POSITIVE, UNIT, deliver, primitive, public, refuse_options
from autotape.ops.numpy.ufuncs import binary, unary, where_op, with_options
from autotape.sizes.shapes import broadcast_shapes

__all__ = [
    "abs",
    "absolute",
    "acos",
    "acosh",
    "add",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "around",
    "asin",
    "asinh",
    "astype",
    "atan",
    "atan2",
    "atanh",
    "cbrt",
    "ceil",
    "clip",
    "conj",
    "conjugate",
    "copy",
    "copysign",
    "cos",
    "cosh",
    "divide",
    "divmod",
    "exp",
    "exp2",
    "expm1",
    "floor",
    "floor_divide",
    "hypot",
    "imag",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "maximum",
    "minimum",
    "mod",
    "multiply",
    "negative",
    "positive",
    "pow",
    "power",
    "real",
    "reciprocal",
    "remainder",
    "rint",
    "round",
    "sign",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "stop_gradient",
    "subtract",
    "tan",
    "tanh",
    "true_divide",
    "trunc",
    "where",
]

# Of an op that is linear in its first input, and whose rule cannot make a NaN.
_LINEAR: dict[str, Any] = {"selects": True, "linear_in": FIRST_INPUT}

add = binary("add", np.add, selects=True, linear_in=ALL_INPUTS)
subtract = binary("subtract", np.subtract, selects=True, linear_in=ALL_INPUTS)
multiply = binary("multiply", np.multiply, bilinear=True)
divide = true_divide = binary(
    "divide", np.divide, "true_divide", linear_in=FIRST_INPUT, domain=(ANY, POSITIVE)
)
floor_divide = binary("floor_divide", np.floor_divide, domain=(ANY, POSITIVE), differentiable=False)
remainder = mod = binary("remainder", np.remainder, "mod", domain=(ANY, POSITIVE))
_power_kernel = single("power", np.power, if_slow=True)


def _power(x: Array, y: Array) -> Any:
    """The kernel is the faster for a small whole exponent."""
    suits = x.size >= LARGE and not y.ndim and x.dtype == y.dtype == float and abs(y) < 16 and not y % 1
    return _power_kernel(x, y) if suits else np.power(x, y)


power = pow = binary(
    "power",
    _power,
    "pow",
    ufunc=np.power,
    domain=(POSITIVE, ANY),
    doc="NumPy's `power`, on tensors.\n\nLimit: for a negative real base, the exponent's gradient is NaN.",
)
maximum = binary("maximum", np.maximum, chooses=True, moves_values=True)
minimum = binary("minimum", np.minimum, chooses=True, moves_values=True)
copysign = binary("copysign", np.copysign)
hypot = binary("hypot", np.hypot, square=lambda x, y: x * x + y * y)
arctan2 = atan2 = binary("arctan2", np.arctan2, "atan2")
logaddexp = binary("logaddexp", np.logaddexp, kernel_from=64, saturates=True)

negative = unary("negative", np.negative, **_LINEAR)
positive = unary("positive", np.positive, **_LINEAR)
absolute = abs = unary("absolute", np.absolute, "abs", holomorphic=False, square=lambda x: squared_size(x))
square = unary("square", np.square)
reciprocal = unary("reciprocal", np.reciprocal, domain=POSITIVE)
sqrt = unary("sqrt", np.sqrt, domain=POSITIVE, square=lambda x: x)
cbrt = unary("cbrt", np.cbrt, domain=POSITIVE)
exp = unary("exp", np.exp, saturates=True)
exp2 = unary("exp2", np.exp2, saturates=True)
expm1 = unary("expm1", np.expm1, saturates=True)
log = unary("log", np.log, domain=POSITIVE)
log2 = unary("log2", np.log2, domain=POSITIVE)
log10 = unary("log10", np.log10, domain=POSITIVE)
log1p = unary("log1p", np.log1p, domain=(-1.0, math.inf))
sin = unary("sin", np.sin, kernel_from=512)
cos = unary("cos", np.cos, kernel_from=512)
tan = unary("tan", np.tan, domain=(-math.pi / 2, math.pi / 2))
arcsin = asin = unary("arcsin", np.arcsin, "asin", domain=UNIT)
arccos = acos = unary("arccos", np.arccos, "acos", domain=UNIT)
arctan = atan = unary("arctan", np.arctan, "atan", saturates=True)
sinh = unary("sinh", np.sinh)
cosh = unary("cosh", np.cosh)
tanh = unary("tanh", np.tanh, saturates=True)
arcsinh = asinh = unary("arcsinh", np.arcsinh, "asinh")
arccosh = acosh = unary("arccosh", np.arccosh, "acosh", domain=(1.0, math.inf))
arctanh = atanh = unary("arctanh", np.arctanh, "atanh", domain=UNIT)

sign = unary("sign", np.sign, holomorphic=False, is_flat_on_reals=True)
floor = unary("floor", np.floor, differentiable=False)
ceil = unary("ceil", np.ceil, differentiable=False)
trunc = unary("trunc", np.trunc, differentiable=False)
rint = unary("rint", np.rint, differentiable=False)

conjugate = conj = unary("conjugate", np.conjugate, "conj", holomorphic=False, **_LINEAR)


@primitive("norm.root", Family.ELEMENTWISE, domain=POSITIVE, square=lambda x: x, expand=sqrt)
def root_with_flat_zero(x: Array) -> Any:
    """The square root of a sum of squares. At zero, its kink, the gradient is zero."""
    return np.sqrt(x)


def squared_size(x: Tensor) -> Tensor:
    """`abs(x) ** 2`, which is smooth at zero."""
    return (x * x.conj()).real if x.dtype.kind == "c" else x * x


@primitive("zero_rule", Family.ELEMENTWISE, **_LINEAR)
def zero_rule(x: Array, upstream: Array) -> Any:
    """`x`, with zero where it is NaN and `upstream` is zero."""
    if x.size and x.shape == broadcast_shapes(x.shape, upstream.shape):
        total = np.vdot(x, x) if x.size < LARGE else reduce(np.add, x, tuple(range(x.ndim)), False)
        if total == total:  # no NaN, as is usual
            return x
    return np.where((upstream == 0) & np.isnan(x), 0, x)


stop_gradient_op = declare.function_of(STOP_GRADIENT)


@primitive("copy", Family.ELEMENTWISE, moves_values=True, **_LINEAR)
def copy_op(x: Array) -> Array:
    """The same values under a new ID. A slice lets go of the array that it was cut from."""
    return x if x.base is None else x.copy()


@primitive("real", Family.ELEMENTWISE, holomorphic=False, **_LINEAR)
def real_op(x: Array) -> Array:
    return x.real


@primitive("imag", Family.ELEMENTWISE, is_flat_on_reals=True, holomorphic=False, **_LINEAR)
def imag_op(x: Array) -> Array:
    return x.imag


def stop_gradient(x: Any) -> Any:
    """The same values, through which no gradient flows. `x` may be a tree."""
    return tree_map(lambda leaf: set_origin(stop_gradient_op(leaf), None), x)


def astype(x: TensorLike, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Tensor:
    """`x` in another dtype. Gradients flow between floating-point dtypes."""
    refuse_options("astype", device=None if device == "cpu" else device)
    dtype = check_numeric(np.dtype(dtype), "the requested dtype")
    tensor = owned(x)
    if tensor.dtype != dtype:
        return cast(tensor, dtype)
    return x if isinstance(x, Tensor) and not copy else copy_op(tensor)


def copy(a: TensorLike, order: str = "K", subok: bool = False) -> Tensor:
    """A tensor with the same values, which can be written without changing `a`."""
    source = owned(a)
    result = copy_op(source)
    if type(result._data) is not np.ndarray:
        result._data.in_c_order = order == "C" or (order != "F" and result._data.in_c_order)
    elif order in ("C", "F"):
        result._data = np.asarray(result._data, order="C" if order == "C" else "F")
    elif result._data is not source._data:
        return in_order_of(source, result)
    return result


def in_order_of(model: Tensor, result: Tensor) -> Tensor:
    """The new `result` with its axes ordered in memory as those of `model` are, as NumPy often has it."""
    if is_in_c_order(model._data):
        return result
    if type(model._data) is np.ndarray and type(result._data) is np.ndarray:
        result._data, values = np.empty_like(model._data, result.dtype, shape=result.shape), result._data
        result._data[...] = values
        return result
    if type(result._data) is np.ndarray:  # only a placeholder can say that its order is unknown
        result = where_op(np.array(False), astype(stop_gradient_op(model), result.dtype), result)
    result._data.in_c_order = False
    return result


def real(val: TensorLike) -> Tensor:
    """The real part."""
    return val if type(val) is Tensor and val._data.dtype.kind != "c" else _part(real_op, val)


def imag(val: TensorLike) -> Tensor:
    """The imaginary part."""
    return _part(imag_op, val)


def _part(part: declare.Primitive, x: TensorLike) -> Tensor:
    """As in NumPy, a part is a view."""
    result = part(x)
    if isinstance(x, Tensor) and x._id != BORROWED and x.ndim:
        note_view(result, x, operand(x), part.op, {})
    return result


def where(condition: TensorLike, x: TensorLike = None, y: TensorLike = None, /) -> Any:
    """`x` where the condition holds, and `y` elsewhere. The branch not taken cannot spoil the gradient."""
    if x is None and y is None:
        return operand(condition).nonzero()
    if x is None or y is None:
        raise ArgumentError("either both or neither of x and y should be given")
    return where_op(cast(condition, np.dtype(bool)), *promote((x, y)))


def _may_be_equal(low: TensorLike, high: TensorLike) -> bool:
    """Whether two bounds are equal somewhere, or have values that are not known yet."""
    ends: list[Any] = [end._data if isinstance(end, Tensor) else end for end in (low, high)]
    if type(low) in (int, float) and type(high) in (int, float):
        return bool(low == high)
    known = all(isinstance(end, np.ndarray | np.generic | int | float) for end in ends)
    return not known or bool(np.any(ends[0] == ends[1]))


def clip(
    a: TensorLike,
    a_min: TensorLike = None,
    a_max: TensorLike = None,
    out: Any = None,
    *,
    min: TensorLike = None,
    max: TensorLike = None,
    **options: Any,
) -> Tensor:
    """`a` limited to an interval. Exactly at a bound, `a` and the bound share the gradient."""
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise ArgumentError("clip takes each bound once: as a_min and a_max, or as min and max")
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    if options:
        return with_options(lambda x: clip(x, low, high), (a,), out, **options)
    result = source = operand(a)
    if result.dtype.kind in "iu":  # as in NumPy, a bound beyond the dtype's range is no bound
        info = np.iinfo(result.dtype)
        low = None if type(low) is int and low <= info.min else low
        high = None if type(high) is int and high >= info.max else high
    if low is not None and high is not None and result.dtype.kind == "f" and _may_be_equal(low, high):
        # An interval of one point leaves no room to move, so the two ties give `a` no share.
        result = where((result == low) & (result == high), high, result)
    result = result if low is None else maximum(result, low)
    result = result if high is None else minimum(result, high)
    return deliver(copy_op(result) if result is source else result, out)


@primitive("round", Family.ELEMENTWISE, differentiable=False, cases=[Case((2, 3), decimals=1)])
def round_op(x: Array, *, decimals: int) -> Array:
    return np.round(x, decimals).copy() if x.dtype.kind in "iu" else np.round(x, decimals)


@public("round", "around")
def round(a: TensorLike, decimals: int = 0, out: Any = None) -> Tensor:
    """Round to the nearest value with so many decimals, and halves to even. The slope is zero."""
    return deliver(round_op(a, decimals=decimals.__index__()), out)


around = round


@public()  # now, so that ufunc_methods.py finds it
def divmod(x: TensorLike, y: TensorLike, /, out: Any = (None, None), **options: Any) -> tuple[Tensor, Tensor]:
    """`(x // y, x % y)`."""
    x, y = map(snapshot, promote((x, y)))  # either may be in `out`
    return floor_divide(x, y, out[0], **options), remainder(x, y, out[1], **options)
