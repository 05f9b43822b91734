"""Logarithms of the incomplete gamma and beta functions, where the functions themselves underflow.

That far out, their continued fractions settle within a few terms, so a fixed number is written out.
"""

from collections.abc import Callable

from autotape import special
from autotape.core.tensor import Tensor, TensorLike
from autotape.ops.numpy import elementwise as ew

_DEEP = 1e-200
_PAIRS = 4


def log_probability(p: Tensor, complement: Tensor, deep_tail: Tensor) -> Tensor:
    """log(p), from whichever of the three has the digits."""
    deep, large = p < _DEEP, p > 0.5
    moderate = ew.log(ew.where(deep, 1, p))
    return ew.where(large, ew.log1p(-ew.where(large, complement, 0)), ew.where(deep, deep_tail, moderate))


def log1mexp(x: Tensor) -> Tensor:
    """log(1 - exp(x)), for a negative x."""
    near = x > -1
    return ew.where(near, ew.log(-ew.expm1(ew.where(near, x, -1))), ew.log1p(-ew.exp(ew.where(near, -1, x))))


def _log_fraction(
    p: Tensor, x: Tensor, odd: Callable[[int], Tensor], even: Callable[[int], TensorLike]
) -> Tensor:
    """log(1 + odd(0) x / (1 + even(1) x / (1 + odd(1) x / ...))) where `p` is tiny, and 0 elsewhere."""
    x = ew.where(p < _DEEP, x, 0)
    value = 1 + odd(_PAIRS) * x
    for m in range(_PAIRS, 0, -1):
        value = 1 + odd(m - 1) * x / (1 + even(m) * x / value)
    return ew.log(value)


def log_lower_gamma(p: Tensor, a: Tensor, x: Tensor) -> Tensor:
    """The logarithm of p = gammainc(a, x)."""
    fraction = _log_fraction(
        p,
        x,
        lambda m: (-m - a) / (a + 2 * m) / (a + (2 * m + 1)),
        lambda m: m / (a + (2 * m - 1)) / (a + 2 * m),
    )
    return a * ew.log(x) - x - special.gammaln(a + 1) - fraction


def log_upper_gamma(p: Tensor, a: Tensor, x: Tensor) -> Tensor:
    """The logarithm of p = gammaincc(a, x)."""
    fraction = _log_fraction(p, 1 / x, lambda m: (m + 1) - a, lambda m: m)
    return special.xlogy(a - 1, x) - x - special.gammaln(a) - fraction


def log_lower_beta(p: Tensor, a: Tensor, b: TensorLike, log_x: Tensor, log_rest: Tensor) -> Tensor:
    """The logarithm of p = betainc(a, b, x), given those of x and 1 - x."""
    fraction = _log_fraction(
        p,
        ew.exp(log_x),
        lambda m: (-m - a) / (a + 2 * m) * (a + b + m) / (a + (2 * m + 1)),
        lambda m: m * (b - m) / (a + (2 * m - 1)) / (a + 2 * m),
    )
    return a * log_x + b * log_rest - ew.log(a) - special.betaln(a, b) - fraction
