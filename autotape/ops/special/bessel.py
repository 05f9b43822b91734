"""Bessel functions. In those of two inputs, `x` is the order and `y` the argument."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from autotape.core.convert import cast, operand
from autotape.core.dispatch import run
from autotape.core.op import Case, Family, Op
from autotape.core.registry import OPS
from autotape.core.tensor import Array, Tensor, TensorLike, WeakTensor
from autotape.ops.declare import ANY, POSITIVE, primitive, public
from autotape.ops.numpy.ufuncs import Binary, binary, unary
from autotape.ops.special.gamma import in_double
from autotape.ops.special.taylor import Taylor

_ORDERS = range(-2, 5)
_TINY = 1e-100
_TERMS = 40  # of the asymptotic series, whose terms shrink that far from x = 20 on
_REFINEMENTS = 10  # of a solution of Riccati's equation. From x = 100 on, each gains over a digit.


def _near_zero(result: Any, v: Any, x: Any, alternates: bool) -> Any:
    """SciPy gives 0 or NaN at tiny arguments, where the first term of the power series is exact."""
    v = v.astype(float)
    reflected = (v < 0) & (v == np.rint(v))
    order = np.where(reflected, -v, v)
    with np.errstate(all="ignore"):
        sign = np.where(reflected & alternates, (-1.0) ** order, 1)
        term = sign * (x / 2) ** order * special.rgamma(order + 1)
    return np.where((x != 0) & (abs(x) < _TINY) & np.isfinite(term), term, result)


def _down_to_zero(ufunc: np.ufunc) -> dict[str, Any]:
    """The function of arrays, and its expansion."""
    name, alternates = f"special.{ufunc.__name__}", ufunc is special.jv
    as_scipy_has_it = Op(name, ufunc, Family.ELEMENTWISE, ("x", "y"), ufunc=ufunc)

    def compute(v: Array, x: Array) -> Any:
        is_usual = x.dtype != np.float64 or not ((x != 0) & (abs(x) < _TINY)).any()
        return ufunc(v, x) if is_usual else _near_zero(ufunc(v, x), v, x, alternates)

    def expand(v: Tensor, x: Tensor) -> Tensor:
        result = run(replace(as_scipy_has_it, gradient=OPS[name].gradient), (v, x), {})
        return result if x.dtype != np.float64 else _near_zero(result, v, x, alternates)

    return {"plain": compute, "expand": expand}


def of_order(name: str, plain: Callable[..., Any], doc: str, domain: Any = ANY, **fields: Any) -> Binary:
    """Declares a function of an order, and of an argument in `domain`."""
    doc += "\n\nLimit: the order cannot be differentiated."
    return binary(f"special.{name}", plain, domain=(_ORDERS, domain), doc=doc, **fields)


def with_real_order(function: Binary, *aliases: str) -> Binary:
    """A Python number would take its partner's dtype, but an order cannot be complex."""

    @public(f"special.{function.__name__}", *aliases)  # type: ignore[attr-defined]
    @functools.wraps(function)
    def call(x: TensorLike, y: TensorLike, /, out: Any = None, **options: Any) -> Tensor:
        if type(x) in (int, float, WeakTensor) and (z := operand(y)).dtype.kind == "c":
            x = cast(x, np.finfo(z.dtype).dtype)
        return function(x, y, out, **options)

    return call  # type: ignore[return-value]  # `wraps` has copied `op`


_SCALED = _down_to_zero(special.ive)
_scaled = _SCALED["plain"]

j0 = unary("special.j0", special.j0, doc="The Bessel function of the first kind and order 0.")
j1 = unary("special.j1", special.j1, doc="The Bessel function of the first kind and order 1.")
y0 = unary("special.y0", special.y0, domain=POSITIVE, doc="The Bessel function of the second kind, order 0.")
y1 = unary("special.y1", special.y1, domain=POSITIVE, doc="The Bessel function of the second kind, order 1.")
i0 = unary("special.i0", special.i0, doc="The modified Bessel function of order 0.")
i1 = unary("special.i1", special.i1, doc="The modified Bessel function of order 1.")
i0e = unary("special.i0e", special.i0e, doc="exp(-abs(x)) * i0(x). The slope at the kink at 0 is 0.")
i1e = unary("special.i1e", special.i1e, doc="exp(-abs(x)) * i1(x).")
_jv = of_order(
    "jv", doc="The Bessel function of the first kind: `jv(order, z)`.", **_down_to_zero(special.jv)
)
_yv = of_order("yv", special.yv, "The Bessel function of the second kind: `yv(order, z)`.", POSITIVE)
yn = of_order(
    "yn", special.yn, "The Bessel function of the second kind and whole order: `yn(order, x)`.", POSITIVE
)
_iv = of_order(
    "iv", doc="The modified Bessel function of the first kind: `iv(order, z)`.", **_down_to_zero(special.iv)
)
_ive = of_order("ive", doc="exp(-abs(z.real)) * iv(order, z).", holomorphic=False, **_SCALED)
jv = jn = with_real_order(_jv, "special.jn")
yv, iv, ive = map(with_real_order, (_yv, _iv, _ive))


def _by_neighbours(v: Array, x: Array, order: int) -> Array:
    """Each derivative averages the two neighbouring orders, and takes off sign(x) times the function."""
    weights = np.ones(1)
    for _ in range(order):
        weights = np.convolve(weights, [0.5, -1, 0.5])
    total = np.zeros_like(x)
    for offset, weight in enumerate(weights, -order):
        term = weight * _scaled(v + offset, x)
        # At 0 this gives the mean of the two sides.
        total += np.where(x == 0, 0, np.sign(x) * term) if (order + offset) % 2 else term
    return total


def _falling_factorial(v: Array, shift: int, count: int) -> Array:
    """What `count` derivatives bring down from the exponent `v + shift`. A tiny `v` is not rounded away."""
    return math.prod((v + (shift - k) for k in range(count)), start=np.ones_like(v))


def _by_power_series(v: Array, x: Array, order: int) -> Array:
    """Leibniz's rule on exp(-x) times the series of `iv`, for x up to 2."""
    total = np.zeros_like(x)
    for m in range(_TERMS // 2 + order):
        scale = special.rgamma(v + (m + 1)) / (4.0**m * math.factorial(m))
        for k in range(order + 1):
            weight = (-1) ** (order - k) * math.comb(order, k)
            total += weight * scale * _falling_factorial(v, 2 * m, k) * x ** (2 * m + order - k)
    result: Array = total * np.exp(-x) * 2**-v * x**v
    for _ in range(order):  # one power of x could overflow where the result does not
        result = result / x
    return result


def _by_riccati(v: Array, x: Array, order: int) -> Array:
    """From r = x ive' / ive, which solves x r' + r (r + 2 x) + x = v ** 2. The series are in dx / x."""
    count = order + _REFINEMENTS
    stretch = Taylor.variable(np.ones_like(x), 0, (count, 0))
    argument, powers = stretch * x, np.arange(count + 1)[:, None, None]
    r = stretch * 0 + v * v / (np.hypot(v, x) + x)
    for _ in range(count + 3):  # Newton's steps, the first few of which fill the series
        slope = Taylor(np.roll(r.terms * powers, -1, 0)) * stretch
        r = r - (slope + r * (r + argument * 2) + argument - v * v) / ((r + argument) * 2)
    terms = [special.ive(v, x)]
    for k in range(order):
        terms.append((sum(r.terms[j, 0] * terms[k - j] for j in range(k + 1)) - k * terms[k]) / (k + 1))
    return math.factorial(order) * terms[order] / x**order


def _by_kummer(v: Array, x: Array, order: int) -> Any:
    """Leibniz's rule on ive = (x / 2) ** v / gamma(v + 1) * hyp1f1(v + 1/2, 2 v + 1, -2 x)."""
    total = np.zeros_like(x)
    for k in range(order + 1):
        power = _falling_factorial(v, 0, order - k) * x ** (k - order)
        scale = (-2) ** k * special.poch(v + 0.5, k) / special.poch(2 * v + 1, k)
        total += math.comb(order, k) * power * scale * special.hyp1f1(v + 0.5 + k, 2 * v + 1 + k, -2 * x)
    return (x / 2) ** v * special.rgamma(v + 1) * total


def _by_asymptotic_series(v: Array, x: Array, order: int) -> Any:
    term, total = np.ones_like(x), np.zeros_like(x)
    for k in range(_TERMS):
        total += term * special.poch(k + 0.5, order)
        term = term * (((k + 0.5) ** 2 - v * v) / (2 * k + 2) / x)
    return (-1) ** order * total / math.sqrt(2 * math.pi) * x ** -(order + 0.5)


@in_double
def _by_best_method(v: Array, x: Array, *, order: int) -> Array:
    result = _by_neighbours(v, x, order)
    v, size = np.where(v == np.rint(v), abs(v), v), abs(x)
    far = (size > 20) & (v * v < 6 * size)
    between = ~far & (size > 2) & (v >= 0) & (v <= 50)
    near = (size > 0) & (size <= 2) & (abs(v) < order) & (v != np.rint(v))
    flat = ~far & ~between & (size > 100) & (size > 2 * abs(v))
    methods = _by_power_series, _by_kummer, _by_riccati, _by_asymptotic_series
    for chosen, method in zip((near, between, flat, far), methods, strict=True):
        if chosen.any():
            parity = np.where(x < 0, (-1.0) ** (v + order), 1)
            result[chosen] = parity[chosen] * method(v[chosen], size[chosen], order)
    return result


@primitive(
    "special.ive_derivative",
    Family.ELEMENTWISE,
    domain=(_ORDERS, ANY),
    cases=[Case((3,), (2, 3), order=1), Case((), (3,), order=2)],
)
def ive_derivative(v: Array, x: Array, *, order: int) -> Any:
    """A derivative of `ive` in its real argument. Far out, the neighbouring orders would cancel."""
    return _by_best_method(v, x, order=order).astype(np.result_type(x, 1.0), copy=False)
