"""The gamma and beta functions, and the derivatives of their logarithms."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from autotape.core.convert import promote
from autotape.core.op import Case, Family
from autotape.core.tensor import Array, Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.ops.declare import ANY, POSITIVE, primitive, public
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.ufuncs import binary, unary

BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B(2), B(4), ...
_STEPS = 16  # of the recurrence, after which the asymptotic series holds


def in_double(function: Callable[..., Any]) -> Callable[..., Any]:
    """Run a function of broadcast, flat arrays in double precision, and round its result once."""

    @functools.wraps(function)
    def compute(*arrays: Array, **attributes: Any) -> Any:
        dtype = np.result_type(*arrays, 1.0)
        wide = np.broadcast_arrays(*[x.astype(np.promote_types(x.dtype, float)) for x in arrays])
        with np.errstate(all="ignore"):
            result = function(*[x.ravel() for x in wide], **attributes)
            return result.reshape(wide[0].shape).astype(dtype, copy=False)

    return compute


def _zeta(s: Any, x: Array, power: Callable[[Array, Any], Array]) -> Array:
    """The sum of `power(x + k, s)` over all k from 0, by Euler and Maclaurin, without its integral."""
    z = x + _STEPS
    total = power(z, s) / 2
    for k, number in enumerate(BERNOULLI, 1):
        total += number * special.poch(s, 2 * k - 1) / math.factorial(2 * k) * power(z, s + 2 * k - 1)
    for k in reversed(range(_STEPS)):
        total += power(x + k, s)
    return total


def _hurwitz(s: Array, x: Array) -> Any:
    if x.dtype.kind != "c":
        return special.zeta(s, x)
    return _zeta(s, x, lambda z, p: z**-p) + (x + _STEPS) ** (1 - s) / (s - 1)


def psi_derivatives(n: Any, x: Array) -> Array:
    """polygamma of a flat array. Unlike SciPy's, it takes complex values, and is quick far below zero."""
    s = np.broadcast_to(n + 1.0, x.shape)
    left = x.real < 0
    total = _hurwitz(s, np.where(left, 1, x))
    if left.any():
        p, z = s[left], x[left]
        r = z - np.rint(z.real)
        total[left] = r**-p + _hurwitz(p, 1 + r) + (-1) ** p * (_hurwitz(p, 1 - r) - _hurwitz(p, 1 - z))
        total[left & (x == np.rint(x.real))] = np.inf
    result: Array = (-1) ** s * special.gamma(s) * total
    result[s == 1] = special.psi(x[s == 1])
    return result


def psi_increments(x: Array, h: Array, order: int) -> Array:
    """polygamma(order, x + h) - polygamma(order, x), taken term by term where the two would cancel."""
    result = psi_derivatives(order, x + h) - psi_derivatives(order, x)
    close = (x > 0) & (h > 0) & ((h < x / 8) | (x > 1e3))
    if close.any():
        x, h = x[close], h[close]

        def power(z: Array, p: int) -> Any:
            return z**-p * np.expm1(-p * np.log1p(h / z))

        integral = power(x + _STEPS, order) / order if order else -np.log1p(h / (x + _STEPS))
        result[close] = (-1) ** (order + 1) * math.factorial(order) * (_zeta(order + 1, x, power) + integral)
    return result


gamma = unary("special.gamma", special.gamma, domain=(0.0, 20.0), doc="The gamma function.")
rgamma = unary("special.rgamma", special.rgamma, doc="1 / gamma(x), which is smooth at the poles of gamma.")
gammaln = unary("special.gammaln", special.gammaln, domain=POSITIVE, doc="log(abs(gamma(x))).")
gammasgn = unary("special.gammasgn", special.gammasgn, differentiable=False, doc="The sign of gamma(x).")
digamma = psi = unary(
    "special.digamma", special.psi, "special.psi", domain=POSITIVE, doc="The derivative of `gammaln`."
)
betaln = binary("special.betaln", special.betaln, domain=POSITIVE, doc="log(abs(beta(x, y))).")
beta = binary(
    "special.beta",
    special.beta,
    domain=POSITIVE,
    doc="""gamma(x) * gamma(y) / gamma(x + y).

    Limit: the derivatives share the rounding of SciPy's value, which is 4e-8 at `beta(3e7, 40)`.
    """,
)
binom = binary(
    "special.binom",
    special.binom,
    domain=((-1.0, math.inf), ANY),
    magnitudes=(1e-300, 1e15),  # beyond, n - k is whole, and looks like a pole
    doc="The binomial coefficient of real numbers.",
)
poch = binary(
    "special.poch", special.poch, domain=POSITIVE, doc="The rising factorial, gamma(x + y) / gamma(x)."
)


@primitive("special.psi_derivative", Family.ELEMENTWISE, domain=(range(4), POSITIVE))
def psi_derivative(n: Array, x: Array) -> Any:
    return in_double(psi_derivatives)(n, x).astype(np.result_type(x, 1.0), copy=False)


@primitive(
    "special.psi_increment",
    Family.ELEMENTWISE,
    domain=POSITIVE,
    cases=[Case((2, 3), (3,), order=0), Case((3,), (), order=1)],
)
@in_double
def psi_increment(x: Array, h: Array, *, order: int) -> Array:
    return psi_increments(x, h, order)


@public("special.polygamma")
def polygamma(n: TensorLike, x: TensorLike) -> Tensor:
    """The `n`th derivative of `digamma`. The result has the precision of `x`.

    Limit: the order `n` cannot be differentiated.
    """
    return psi_derivative(n, x)


@public("special.multigammaln")
def multigammaln(a: TensorLike, d: int) -> Tensor:
    """The logarithm of the gamma function in `d` dimensions.

    Limit: where `a <= (d - 1) / 2` the result is NaN, whereas SciPy raises.
    """
    if np.ndim(d) or d != math.floor(d):
        raise ArgumentError(f"the dimension d must be one whole number, but is {d!r}")
    d = math.floor(d)
    a, offset = promote((a, (d - 1) / 2))
    halves = np.arange(d, dtype=offset.dtype) / 2
    total = gammaln(a[..., None] - halves).sum(-1) + d * (d - 1) / 4 * math.log(math.pi)
    return total * ew.where(a > offset, np.ones((), total.dtype), math.nan)  # a factor reaches the gradient
