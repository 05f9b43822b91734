"""Elementwise functions that are mostly composed of the ops in elementwise.py, so that they fuse."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.core.convert import PYTHON_NUMBERS, cast, number_like, operand, peek, promote
from autotape.core.op import ALL_INPUTS, Case, Family, Op, internal_op
from autotape.core.tensor import Array, Tensor, TensorLike, WeakTensor
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.ops.declare import deliver, primitive, public, refuse_options
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.accumulation import inexact
from autotape.ops.numpy.creation import zeros_like
from autotape.ops.numpy.logic import isfinite, isinf, isnan, logical_and, signbit
from autotape.ops.numpy.ufuncs import binary, with_options

__all__ = [
    "angle",
    "deg2rad",
    "degrees",
    "fabs",
    "float_power",
    "fmax",
    "fmin",
    "fmod",
    "frexp",
    "heaviside",
    "i0",
    "isclose",
    "isneginf",
    "isposinf",
    "ldexp",
    "logaddexp2",
    "modf",
    "nan_to_num",
    "nextafter",
    "rad2deg",
    "radians",
    "real_if_close",
    "sinc",
]


def _is_weak(x: TensorLike) -> bool:
    return type(x) in PYTHON_NUMBERS or type(x) is WeakTensor


def _ufunc(body: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Give a composite the signature and the dtypes of NumPy's ufunc of the same name."""
    ufunc = getattr(np, body.__name__)

    def kind(x: Any) -> Any:
        found = type(number_like(x)) if _is_weak(x) else x.dtype
        return np.dtype(found) if found is bool or ufunc.nin == 1 else found

    @functools.wraps(body)
    def call(*inputs: TensorLike, out: Any = None, **options: Any) -> Tensor:
        if len(inputs) == ufunc.nin + 1 and out is None:
            inputs, out = inputs[:-1], inputs[-1]
        if len(inputs) != ufunc.nin:
            raise ArgumentTypeError(f"{body.__name__} takes {ufunc.nin} input(s), but got {len(inputs)}")
        if out is not None or options:
            return with_options(call, inputs, out, **options)
        items = [x if _is_weak(x) else operand(x) for x in inputs]
        dtypes = ufunc.resolve_dtypes((*map(kind, items), None))
        return body(*map(cast, items, dtypes))

    call.__signature__ = inspect.signature(ew.add if ufunc.nin == 2 else ew.exp)  # type: ignore[attr-defined]
    return public()(call)


nextafter = binary(
    "nextafter", np.nextafter, doc="The float next to `x` towards `y`. Its slope is 1 in `x` and 0 in `y`."
)


@_ufunc
def deg2rad(x: Tensor) -> Tensor:
    """Degrees as radians."""
    return x * (math.pi / 180)


@_ufunc
def radians(x: Tensor) -> Tensor:
    """Degrees as radians."""
    return deg2rad(x)


@_ufunc
def rad2deg(x: Tensor) -> Tensor:
    """Radians as degrees."""
    return x * (180 / math.pi)


@_ufunc
def degrees(x: Tensor) -> Tensor:
    """Radians as degrees."""
    return rad2deg(x)


@_ufunc
def fabs(x: Tensor) -> Tensor:
    """The absolute value of a real number, as a float."""
    return ew.absolute(x)


@_ufunc
def fmax(x: Tensor, y: Tensor) -> Tensor:
    """The larger input, or the one that is not NaN."""
    return ew.where(isnan(y), x, ew.where(isnan(x), y, ew.maximum(x, y)))


@_ufunc
def fmin(x: Tensor, y: Tensor) -> Tensor:
    """The smaller input, or the one that is not NaN."""
    return ew.where(isnan(y), x, ew.where(isnan(x), y, ew.minimum(x, y)))


@_ufunc
def fmod(x: Tensor, y: Tensor) -> Tensor:
    """The remainder that has the sign of `x`."""
    if x.dtype.kind != "f":  # the lowest integer has no absolute value
        rest = x % y
        return rest - y * ((rest != 0) & ((x < 0) != (y < 0)))
    sign = ew.copysign(1, ew.stop_gradient_op(x))  # abs would have no slope at 0
    return sign * (sign * x % abs(y))


@_ufunc
def float_power(x: Tensor, y: Tensor) -> Tensor:
    """`x ** y`, in at least double precision."""
    return ew.power(x, y)


@_ufunc
def heaviside(x: Tensor, y: Tensor) -> Tensor:
    """0 where `x` is negative, `y` where it is zero, and 1 where it is positive."""
    return ew.where(x == 0, y, ew.maximum(ew.sign(x), 0))


@_ufunc
def logaddexp2(x: Tensor, y: Tensor) -> Tensor:
    """`log2(2 ** x + 2 ** y)`, without overflow."""
    # Only differences pass through the change of base, whose rounding grows with its argument.
    top = ew.stop_gradient_op(ew.maximum(x, y))
    top, ln2 = ew.where(isfinite(top), top, 0), math.log(2)
    return top + ew.logaddexp((x - top) * ln2, (y - top) * ln2) / ln2


def angle(z: TensorLike, deg: bool = False) -> Tensor:
    """The argument of a complex number. The gradient at zero is 0."""
    z = operand(z)
    # A real number's angle is a step. floor keeps its sign and any NaN, and has no slope.
    result = ew.arctan2(z.imag, z.real) if z.dtype.kind == "c" else ew.arctan2(0, ew.floor(z))
    return rad2deg(result) if deg else result


def _sinc_derivative(x: Any, *, order: int) -> Any:
    """Of an array or a tensor, so that one formula serves eager and compiled code."""
    if not order:
        u = x * math.pi
        u = np.where(u == 0, float(np.finfo(u.dtype).eps), u)
        return np.sin(u) / u
    # The recurrence cancels below this bound, and the Taylor series far above it.
    bound = max(1, order / 2)
    near = abs(x) < bound / math.pi
    u, coefficients = np.where(near, x, 0) * math.pi, list[float]()
    power = order % 2
    while power < 2 or bound**power / math.factorial(power) > np.finfo(u.dtype).eps / 4:
        sign = -1 if (order + power) % 4 else 1
        coefficients.append(sign / ((order + power + 1) * math.factorial(power)))
        power += 2
    series: Any = coefficients.pop()
    square = u * u
    for coefficient in reversed(coefficients):
        series = series * square + coefficient
    series = (series * u if order % 2 else series) * math.pi**order

    x = np.where(near, 1, x)
    whole = np.rint(x.real)  # taken off before pi can round it
    rest, sign_of_wave = (x - whole) * math.pi, 1 - 2 * (whole - 2 * np.floor(whole / 2))
    waves, far = (np.sin(rest) * sign_of_wave, np.cos(rest) * sign_of_wave), 0.0
    for n in range(order + 1):
        far = (waves[n % 2] * ((-1) ** (n // 2) * math.pi ** (n - 1)) - n * far) / x
    return np.where(near, series, far)


@primitive(
    "sinc.derivative",
    Family.ELEMENTWISE,
    expand=_sinc_derivative,
    cases=[Case((2, 3), order=order) for order in (0, 1, 4)],
)
def sinc_derivative(x: Array, *, order: int) -> Any:
    return _sinc_derivative(x, order=order)


def sinc(x: TensorLike) -> Tensor:
    """`sin(pi x) / (pi x)`, with derivatives of every order at and near 0."""
    return sinc_derivative(x, order=0)


def i0(x: TensorLike) -> Tensor:
    """The modified Bessel function of order 0, for real numbers."""
    from scipy import special  # late, since it is slow to import. Its ufunc dispatches to at.special.

    x = inexact(x)
    if x.dtype.kind == "c":
        raise ArgumentTypeError(f"i0 needs real numbers, not {x.dtype}")
    return cast(special.i0(x), x.dtype)


@primitive("ldexp", Family.ELEMENTWISE, ufunc=np.ldexp, formula=None, cases=[Case((2, 3), [-2, 0, 5])])
def ldexp_op(x: Array, n: Array) -> Array:
    return np.ldexp(x, n)


@primitive("frexp.exponent", Family.ELEMENTWISE, differentiable=False, formula=None, cases=[Case((2, 3))])
def exponent_op(x: Array) -> Array:
    return np.frexp(x)[1]


def _real_float(x: TensorLike) -> Tensor:
    x = operand(x)
    return cast(x, np.modf.resolve_dtypes((x.dtype, None, None))[0])


def ldexp(x: TensorLike, n: TensorLike, /, out: Any = None) -> Tensor:
    """`x * 2 ** n` for integers `n`, without rounding."""
    if not np.can_cast((n := operand(n)).dtype, np.int64):
        raise ArgumentTypeError(f"ldexp needs exponents that int64 can hold, not {n.dtype}")
    return deliver(ldexp_op(_real_float(x), cast(n, np.dtype(np.int64))), out)


def frexp(x: TensorLike, /, out: Any = None) -> tuple[Tensor, Tensor]:
    """The mantissa and the exponent of 2.

    Limit: there is no `out`.
    """
    refuse_options("frexp", out=out)
    exponent = exponent_op(x := _real_float(x))
    return ldexp(x, -exponent), exponent


def modf(x: TensorLike, /, out: Any = None) -> tuple[Tensor, Tensor]:
    """The fractional and the whole part, both with the sign of `x`.

    Limit: there is no `out`.
    """
    refuse_options("modf", out=out)
    x = _real_float(x)
    finite = ew.where(isinf(x), 0, x)
    fraction = finite - ew.trunc(finite)
    is_negative_zero = (fraction == 0) & signbit(x)
    return ew.where(is_negative_zero, -(ew.trunc(finite) - finite), fraction), ew.trunc(x)


@primitive("complex.from_parts", Family.ELEMENTWISE, selects=True, holomorphic=False, linear_in=ALL_INPUTS)
def complex_from_parts(x: Array, y: Array) -> Array:
    """`x + 1j * y` would spread an infinite or NaN `y` to the real part."""
    result = np.empty(np.broadcast_shapes(x.shape, y.shape), np.result_type(x, y, np.complex64))
    result.real, result.imag = x, y
    return result


def _with_part(name: str, joined: Callable[..., Any], rule: Callable[[Tensor], Any]) -> Op:
    """The op that gives a complex tensor another real or imaginary part."""
    return internal_op(
        name,
        functools.partial(joined, complex_from_parts.op.compute),
        Family.ELEMENTWISE,
        rule,
        expand=functools.partial(joined, complex_from_parts),
        linear_in=ALL_INPUTS,
    )


ew.real_op.op.put_back = _with_part(
    "complex.with_real",
    lambda join, z, x: join(x, z.imag),
    lambda g: (complex_from_parts(zeros_like(g.real), g.imag), g.real),
)
ew.imag_op.op.put_back = _with_part(
    "complex.with_imag", lambda join, z, y: join(z.real, y), lambda g: (g.real, g.imag)
)


def nan_to_num(
    x: TensorLike,
    copy: bool | None = True,
    nan: TensorLike = 0.0,
    posinf: TensorLike = None,
    neginf: TensorLike = None,
) -> Tensor:
    """`x` with numbers in place of NaN and the infinities. Replaced entries get no gradient."""
    source, in_place = operand(x), not copy and isinstance(x, Tensor | np.ndarray)
    if copy is not None and not copy and not in_place:
        raise ArgumentError(f"nan_to_num cannot write into a {type(x).__name__}. Pass copy=True.")

    def replaced(part: Tensor) -> Tensor:
        info, result = np.finfo(part.dtype), part
        for found, value in (
            (isnan(part), nan),
            (part == math.inf, info.max if posinf is None else posinf),
            (part == -math.inf, info.min if neginf is None else neginf),
        ):
            result = ew.where(found, cast(value, part.dtype), result)
        if result.shape != part.shape:
            raise ArgumentError(f"nan, posinf and neginf must broadcast to the shape of x, {part.shape}")
        return result

    if source.dtype.kind == "c":
        result = complex_from_parts(replaced(source.real), replaced(source.imag))
    else:
        result = replaced(source) if source.dtype.kind == "f" else ew.copy_op(source)
    if in_place:
        deliver(result, x)
    return x if in_place and isinstance(x, Tensor) else result


def real_if_close(a: TensorLike, tol: float = 100) -> Tensor:
    """The real part if all imaginary parts are below `tol`, which counts machine epsilons if above 1.

    Limit: for complex input the result's dtype depends on the values, so it cannot be traced or batched.
    """
    a = a if isinstance(a, Tensor) else ew.copy_op(a)
    if a.dtype.kind != "c":
        return a
    bound = tol * np.finfo(a.dtype).eps if tol > 1 else tol
    return a.real if np.all(abs(peek(a, "real_if_close").imag) < bound) else a


def isclose(
    a: TensorLike, b: TensorLike, rtol: TensorLike = 1e-5, atol: TensorLike = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Where `a` equals `b`, or `b` is finite and `abs(a - b) <= atol + rtol * abs(b)`."""
    if not _is_weak(b):  # integers could wrap round
        b = cast(b, np.result_type(operand(b).dtype, 1.0))
    a, b = promote((a, float(b) if type(b) in (int, bool) else b))
    usable = ~isnan(a) & isfinite(b)  # so that no NaN arises, at which detect_nan would stop
    x, y = ew.where(usable, a, False), ew.where(usable, b, False)
    with np.errstate(invalid="ignore"):
        close = ((abs(x - y) <= abs(y) * rtol + atol) & usable) | (a == b)
    return close | (isnan(a) & isnan(b)) if equal_nan else close


def _signed(x: TensorLike, name: str) -> Tensor:
    x = operand(x)
    if x.dtype.kind == "c":
        raise ArgumentTypeError(f"{name} needs a sign, which {x.dtype} lacks. Test x.real or x.imag.")
    return x


def isposinf(x: TensorLike, out: Any = None) -> Tensor:
    """Where `x` is positive infinity."""
    x = _signed(x, "isposinf")
    return logical_and(isinf(x), ~signbit(x), out)


def isneginf(x: TensorLike, out: Any = None) -> Tensor:
    """Where `x` is negative infinity."""
    x = _signed(x, "isneginf")
    return logical_and(isinf(x), signbit(x), out)
