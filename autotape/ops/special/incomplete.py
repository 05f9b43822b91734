"""The regularised incomplete gamma and beta functions, their densities, and their slopes in the shapes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from autotape.core.convert import promote
from autotape.core.op import Case, Family
from autotape.core.tensor import Array, Tensor, TensorLike
from autotape.errors import GradientError
from autotape.ops.declare import POSITIVE, primitive, public
from autotape.ops.numpy.ufuncs import Binary, binary, with_options
from autotape.ops.special.gamma import BERNOULLI, in_double, psi_derivatives, psi_increments
from autotape.ops.special.taylor import Orders, Taylor

_STIRLING = 10  # from here on, Stirling's series is exact to rounding
_DEPTHS = [2**k for k in range(5, 19)]
_LEVELS_AT_ONCE = 2**18  # over all elements, which bounds the memory
_SMALL_SHAPE = 0.125  # below it, the beta function's fraction would cancel against its factor
_SERIES_TERMS = 80  # of the series that serves there, which about halve
_NEAR_ONE = 0.25  # within this distance of 1, its levels would cancel, and are taken in pairs
_BETA_DOMAIN = (POSITIVE, POSITIVE, (0.0, 1.0))


def _incomplete_gamma(name: str, doc: str) -> Binary:
    doc += "\n\nLimit: near `x = a`, derivatives in `a` may raise above 1e8."
    return binary(f"special.{name}", getattr(special, name), domain=POSITIVE, cases=[Case((2,), ())], doc=doc)


gammainc = _incomplete_gamma("gammainc", "The regularised lower incomplete gamma function: `gammainc(a, x)`.")
gammaincc = _incomplete_gamma("gammaincc", "1 - gammainc(a, x), with all its digits in the tail.")


@primitive(
    "special.betainc",
    Family.ELEMENTWISE,
    ufunc=special.betainc,
    domain=_BETA_DOMAIN,
    cases=[Case((2,), (), (2,))],
)
def betainc_op(a: Array, b: Array, x: Array) -> Any:
    return special.betainc(a, b, x)


@primitive(
    "special.betaincc",
    Family.ELEMENTWISE,
    ufunc=special.betaincc,
    domain=_BETA_DOMAIN,
    cases=[Case((), (), ())],
)
def betaincc_op(a: Array, b: Array, x: Array) -> Any:
    return special.betaincc(a, b, x)


@public("special.betainc")
def betainc(a: TensorLike, b: TensorLike, x: TensorLike, /, out: Any = None, **options: Any) -> Tensor:
    """The regularised incomplete beta function.

    Limit: derivatives in `a` and `b` may raise, or be NaN, near the mean if both are above 1e6.
    """
    if out is not None or options:
        return with_options(betainc, (a, b, x), out, **options)
    return betainc_op(*promote((a, b, x)))


@public("special.betaincc")
def betaincc(a: TensorLike, b: TensorLike, x: TensorLike, /, out: Any = None, **options: Any) -> Tensor:
    """1 - betainc(a, b, x), with all its digits in the tail.

    Limit: derivatives in `a` and `b` may raise, or be NaN, near the mean if both are above 1e6.
    """
    if out is not None or options:
        return with_options(betaincc, (a, b, x), out, **options)
    return betaincc_op(*promote((a, b, x)))


def _log_poisson(a: Array, x: Array) -> Any:
    """log(x ** a * exp(-x) / gamma(a + 1)). For large `a`, its large terms are cancelled by algebra."""
    t = (x - a) / a
    deviance = a * (t - np.where(t > -0.5, np.log1p(t), np.log(x / a)))
    correction = sum(
        number / (2 * k * (2 * k - 1)) * a ** (1 - 2 * k) for k, number in enumerate(BERNOULLI, 1)
    )
    large = -deviance - correction - 0.5 * (math.log(2 * math.pi) + np.log(a))
    result = np.where(a < _STIRLING, special.xlogy(a, x) - x - special.gammaln(a + 1), large)
    return np.where(x == np.inf, -np.inf, result)


def _log_binomial(a: Array, b: Array, x: Array, y: Array) -> Any:
    """log(x ** a * y ** b * gamma(a + b + 1) / gamma(a + 1) / gamma(b + 1)), for y = 1 - x."""
    n = a + b
    large = _log_poisson(a, n * x) + _log_poisson(b, n * y) - _log_poisson(n, n)
    choices = special.gammaln(n + 1) - special.gammaln(a + 1) - special.gammaln(b + 1)
    return np.where(n < _STIRLING, special.xlogy(a, x) + special.xlogy(b, y) + choices, large)


@primitive("special.gamma_density", Family.ELEMENTWISE, domain=POSITIVE)
@in_double
def gamma_density(a: Array, x: Array) -> Any:
    """The slope of `gammainc` in a positive `x`."""
    return np.exp(_log_poisson(a, x) + (np.log(a) - np.log(x)))


@primitive("special.beta_density", Family.ELEMENTWISE, domain=_BETA_DOMAIN)
@in_double
def beta_density(a: Array, b: Array, x: Array) -> Any:
    """The slope of `betainc` in an `x` strictly between 0 and 1."""
    return np.exp(_log_binomial(a, b, x, 1 - x) - np.log((1 / a + 1 / b) * x * (1 - x)))


def _fraction(levels: Callable[..., Taylor], orders: Orders, *inputs: Array) -> Taylor:
    """The continued fraction with these levels, taken as deep as each element needs."""
    terms = np.full((orders[0] + 1, orders[1] + 1, len(inputs[0])), np.inf)
    pending = np.arange(len(inputs[0]))
    for depth in _DEPTHS:
        previous, step = terms[..., pending], _LEVELS_AT_ONCE // depth
        for start in range(0, len(pending), step):
            part = pending[start : start + step]
            grids = np.broadcast_arrays(np.arange(1.0, depth + 1)[:, None], *[x[part] for x in inputs])
            terms[..., part] = levels(orders, *grids).continued_fraction().terms
        # Doubling the depth about squares the error that this change measures.
        now = terms[..., pending]
        noise = 1e-13 * abs(now[0, 0])  # all that there is of a term that should be zero
        pending = pending[(abs(now - previous) > 1e-10 * abs(now) + noise).any((0, 1))]
        if not len(pending):
            return Taylor(terms)
    raise GradientError(
        "the derivative of an incomplete gamma or beta function in its shape does not converge at "
        f"{tuple(float(x[pending[0]]) for x in inputs)}. Use the normal approximation for shapes "
        "this large, or pass the shape through at.stop_gradient."
    )


def _lower_gamma_levels(orders: Orders, level: Array, a: Array, x: Array) -> Taylor:
    shape, k, odd = Taylor.variable(a, 0, orders), level // 2, level % 2
    later = level > 1  # a factor a is cancelled from the first level, since it may be tiny
    numerator = (shape * (odd * later) + np.maximum(k, 1)) * ((1 - 2 * odd) * x)
    return numerator / ((shape * later + np.maximum(level - 1, 1)) * (shape + level))


def _upper_gamma_levels(orders: Orders, level: Array, a: Array, x: Array) -> Taylor:
    """The even part of Legendre's fraction, whose denominators stay positive for x >= a + 1."""
    shape = Taylor.variable(a, 0, orders)
    denominator = shape * -1 + x + (2 * level + 1)
    return (shape - level) * level / denominator / (denominator - 2)


def _beta_levels(orders: Orders, level: Array, a: Array, b: Array, x: Array) -> Taylor:
    p, q = Taylor.variable(a, 0, orders), Taylor.variable(b, 1, orders)
    k, odd, later = level // 2, level % 2, level > 1
    first = q * (1 - 2 * odd) - p * odd - k
    second = p * (odd * later) + np.maximum(k, 1)
    return first * second * x / ((p * later + np.maximum(level - 1, 1)) * (p + level))


def _paired_beta_levels(orders: Orders, level: Array, a: Array, b: Array, x: Array, y: Array) -> Taylor:
    """The even part of that fraction, in which the distance from the mean is formed without cancelling."""
    p, q = Taylor.variable(a, 0, orders), Taylor.variable(b, 1, orders)

    def denominator(n: Array) -> Taylor:
        distance = p * y - q * x + (1 + n * (1 + y))
        return (q - n) * (n * x) / (p + (2 * n - 1)) + (p + n) / (p + (2 * n + 1)) * distance + n

    middle = p + (2 * level - 1)
    numerator = (p + (level - 1)) / middle * ((p + q + (level - 1)) / middle) * (q - level) * (level * x * x)
    return numerator / denominator(level - 1) / denominator(level)


def _poisson_series(orders: Orders, a: Array, x: Array, value: Array) -> Taylor:
    def log_derivative(i: int, _: int) -> Any:
        return (np.log(x) if i == 1 else 0) - psi_derivatives(i - 1, a + 1)

    return Taylor.exponential(value, log_derivative, orders)


def _lower_gamma(orders: Orders, a: Array, x: Array, factor: Array) -> Taylor:
    """`gammainc`, for x < a + 1."""
    return _poisson_series(orders, a, x, factor) * _fraction(_lower_gamma_levels, orders, a, x)


def _upper_gamma(orders: Orders, a: Array, x: Array, factor: Array) -> Taylor:
    """`gammaincc`, for x >= a + 1."""
    shape = Taylor.variable(a, 0, orders)
    fraction = _fraction(_upper_gamma_levels, orders, a, x)
    return _poisson_series(orders, a, x, factor) * (shape / (shape * -1 + x + 1)) * fraction


def _beta_factor(orders: Orders, a: Array, b: Array, log_x: Array, log_y: Array, value: Array) -> Taylor:
    """x ** a * y ** b / (a * beta(a, b)), from the `value` of that times (a + b) / b."""
    p, q = Taylor.variable(a, 0, orders), Taylor.variable(b, 1, orders)

    def log_derivative(i: int, j: int) -> Any:
        if i and j:
            return psi_derivatives(i + j - 1, a + b + 1)
        own, other, log = (a, b, log_x) if i else (b, a, log_y)
        return (log if i + j == 1 else 0) + psi_increments(own + 1, other, i + j - 1)

    # The slopes of a share near 1 would cancel, so they come from the other share.
    share = Taylor(np.where(b < a, (q / (p + q)).terms, (p / (p + q) * -1 + 1).terms))
    return Taylor.exponential(value, log_derivative, orders) * share


def _log(x: Array, complement: Array) -> Array:
    return np.where(x < 0.5, np.log(x), np.log1p(-complement))


def _beta_by_fraction(orders: Orders, a: Array, b: Array, x: Array, y: Array, factor: Array) -> Taylor:
    fraction = _fraction(_beta_levels, orders, a, b, x)
    return _beta_factor(orders, a, b, _log(x, y), _log(y, x), factor) * fraction


def _beta_by_pairs(orders: Orders, a: Array, b: Array, x: Array, y: Array, factor: Array) -> Taylor:
    p, q = Taylor.variable(a, 0, orders), Taylor.variable(b, 1, orders)
    fraction = (p + 1) / (p * y - q * x + 1) * _fraction(_paired_beta_levels, orders, a, b, x, y)
    return _beta_factor(orders, a, b, _log(x, y), _log(y, x), factor) * fraction


def _beta_by_series(orders: Orders, a: Array, b: Array, x: Array, y: Array, factor: Array) -> Taylor:
    """The power series in x, in which each slope in `b` has the small `a` as a factor."""
    p, q = Taylor.variable(a, 0, orders), Taylor.variable(b, 1, orders)
    total = term = p * 0 + 1
    for n in range(1, _SERIES_TERMS):
        term = term * ((q - n) * (-x / n))
        total = total + term * p / (p + n)
    return _beta_factor(orders, a, b, _log(x, y), np.zeros_like(y), factor * np.exp(-b * _log(y, x))) * total


def _lower_beta(
    orders: Orders, chosen: Array, a: Array, b: Array, x: Array, y: Array, factor: Array
) -> Array:
    """A derivative of `betainc` at the chosen elements, where x is up to about its mean, and y = 1 - x."""
    small, high, inputs = a < _SMALL_SHAPE, y < _NEAR_ONE, (a, b, x, y, factor)
    total = _derivative(_beta_by_series, orders, chosen & small, *inputs)
    total += _derivative(_beta_by_pairs, orders, chosen & ~small & high, *inputs)
    total += _derivative(_beta_by_fraction, orders, chosen & ~small & ~high, *inputs)
    return total


def _derivative(series: Callable[..., Taylor], orders: Orders, chosen: Array, *inputs: Array) -> Array:
    """The derivative at the chosen elements, and zero at the others."""
    result = np.zeros(len(chosen))
    if chosen.any():
        result[chosen] = series(orders, *[x[chosen] for x in inputs]).highest_derivative()
    return result


@primitive(
    "special.gammainc_derivative", Family.ELEMENTWISE, domain=POSITIVE, cases=[Case((2, 1), (3,), order=1)]
)
@in_double
def gammainc_derivative(a: Array, x: Array, *, order: int) -> Any:
    """A derivative of `gammainc` in its shape."""
    factor = np.exp(_log_poisson(a, x))
    valid = (a >= 0) & (x >= 0) & (factor >= 0)
    live, low = valid & (factor > 0), x < a + 1
    lower = _derivative(_lower_gamma, (order, 0), live & low, a, x, factor)
    upper = _derivative(_upper_gamma, (order, 0), live & ~low, a, x, factor)
    return np.where(valid, lower - upper, np.nan)


@primitive(
    "special.betainc_derivative",
    Family.ELEMENTWISE,
    domain=_BETA_DOMAIN,
    cases=[Case((), (), (), orders=(1, 0))],
)
@in_double
def betainc_derivative(a: Array, b: Array, x: Array, *, orders: Orders) -> Any:
    """A derivative of `betainc`, of these orders in its two shapes."""
    y = 1 - x
    factor = np.exp(_log_binomial(a, b, x, y))
    valid = (a >= 0) & (b >= 0) & (x >= 0) & (y >= 0) & (factor >= 0)
    live, low = valid & (factor > 0), x < (a + 1) / (a + b + 2)
    lower = _lower_beta(orders, live & low, a, b, x, y, factor)
    upper = _lower_beta(orders[::-1], live & ~low, b, a, y, x, factor)
    return np.where(valid, lower - upper, np.nan)
