"""Transcendental functions as straight-line vector code, within 4 ulp in float32 and float64.

Each reduces its argument to a short interval and sums a Taylor series there. A lane's result never
depends on its neighbours.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from autotape.kernels.codegen.builder import FLOAT32, FLOAT64, INT32, INT64, Cell, Lanes
from autotape.kernels.codegen.calls import from_libm, subroutine
from autotape.kernels.codegen.host import cpu

_LN2 = Fraction("0.69314718055994530941723212145817656807550013436025525412068")
_HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755291048747")


def _pieces(number: Fraction, bits: int, count: int) -> list[float]:
    """Floats that sum to `number`. All but the last are short, so their small multiples are exact."""
    pieces = []
    for _ in range(count - 1):
        unit = Fraction(2) ** (math.frexp(number)[1] - bits)
        pieces.append(round(number / unit) * unit)
        number -= pieces[-1]
    return [*map(float, pieces), float(number)]


def _by_precision(x: Lanes, single: int, double: int) -> int:
    return single if x.dtype == FLOAT32 else double


def _bits(x: Lanes) -> Lanes:
    return x.view(INT32 if x.dtype == FLOAT32 else INT64)


def polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    """Lowest power first. Long ones run as two interleaved chains, which halves the latency."""
    if len(coefficients) > 6:
        square = x * x
        return polynomial(square, coefficients[1::2]).times_plus(x, polynomial(square, coefficients[::2]))
    total = x.full(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total.times_plus(x, coefficient)
    return total


def _nearest_multiple(x: Lanes, pieces: Sequence[float]) -> tuple[Lanes, Lanes]:
    """The integer k nearest to x / sum(pieces), and what is left of x."""
    shifter = x.full(1.5 * 2.0 ** np.finfo(x.dtype).nmant)  # adding it pushes the fraction out
    shifted = x.times_plus(1 / sum(pieces), shifter)
    k = shifted - shifter
    for piece in pieces:
        x = k.times_plus(-piece, x)
    return _bits(shifted) - _bits(shifter), x


def _power_of_two(k: Lanes, x: Lanes) -> Lanes:
    info = np.finfo(x.dtype)
    return ((k + (info.maxexp - 1)) << info.nmant).view(x.dtype)


def _ln2_pieces(x: Lanes) -> list[float]:
    return _pieces(_LN2, _by_precision(x, 15, 40), 2)


def _split_exp(x: Lanes) -> tuple[Lanes, Lanes]:
    """k and q such that exp(x) = 2**k * (1 + q)."""
    k, r = _nearest_multiple(x, _ln2_pieces(x))
    series = polynomial(r, [1 / math.factorial(n) for n in range(2, _by_precision(x, 8, 14))])
    return k, (r * r).times_plus(series, r)


@subroutine
def exp(x: Lanes) -> Lanes:
    # Lanes that will be zero take a harmless path: underflow costs a hundred cycles on x86.
    vanishes = x < -_by_precision(x, 104, 746)
    k, q = _split_exp(vanishes.select(0.0, x.at_most(_by_precision(x, 89, 710))))
    half = k >> 1  # two factors, since 2**k alone may not be a normal number
    first = _power_of_two(half, x)
    return vanishes.select(0.0, q.times_plus(first, first) * _power_of_two(k - half, x))


@subroutine
def expm1(x: Lanes) -> Lanes:
    k, q = _split_exp(x.at_least(-40).at_most(_by_precision(x, 89, 710)))
    half = _power_of_two(k - 1, x)
    return (abs(x) < 2.0**-60).select(x, q.times_plus(half, half - 0.5) * 2)


@subroutine
def tanh(x: Lanes) -> Lanes:
    k, q = _split_exp(abs(x).at_most(20) * 2)
    scale = _power_of_two(k, x)
    grown = q.times_plus(scale, scale - 1)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def _hyperbolic(x: Lanes, usual: Lanes, libm_name: str) -> Lanes:
    result, large = Cell(usual), abs(x) > _by_precision(x, 80, 700)  # where exp overflows first
    with x.code.when(large.any(), likely=False):
        result.value = large.select(from_libm(libm_name)(x), result.value)
    return result.value


@subroutine
def sinh(x: Lanes) -> Lanes:
    grown = expm1(abs(x))
    return _hyperbolic(x, ((grown + grown / (grown + 1)) * 0.5).intrinsic("copysign", x), "sinh")


@subroutine
def cosh(x: Lanes) -> Lanes:
    grown = exp(abs(x))
    return _hyperbolic(x, (grown + 1 / grown) * 0.5, "cosh")


@subroutine
def tanh_slope(x: Lanes) -> Lanes:
    decay = exp(abs(x) * -2)
    return decay * 4 / decay.times_plus(decay + 2, 1)


@subroutine
def sigmoid(x: Lanes) -> Lanes:
    decay = exp(-abs(x))
    return (x > 0).select(1.0, decay) / (decay + 1)


@subroutine
def log(x: Lanes) -> Lanes:
    info = np.finfo(x.dtype)
    subnormal = x < float(info.smallest_normal)
    bits = _bits(subnormal.select(x * 2.0**60, x))
    # x = 2**k * (1 + f), with 1 + f between the square roots of 1/2 and of 2
    steps = (bits - _bits(x.full(math.sqrt(0.5)))) >> info.nmant
    f = (bits - (steps << info.nmant)).view(x.dtype) - 1
    k = steps.astype(INT32).astype(x.dtype) - subnormal.select(x.full(60), 0)
    # log(1 + f) = 2 atanh(s), and 2 s = f - s f
    s = f / (f + 2)
    square = s * s
    series = polynomial(square, [2 / (2 * n + 1) for n in range(1, _by_precision(x, 5, 11))])
    high, low = _ln2_pieces(x)
    result = k.times_plus(high, s.times_plus(square.times_plus(series, -f), k * low) + f)
    special = (x == 0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special)


@subroutine
def log1p(x: Lanes) -> Lanes:
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded
    return (x == 0).select(x, log(rounded) + (lost == lost).select(lost, 0.0))


@subroutine
def softplus(x: Lanes) -> Lanes:
    # log(1 + d) = 2 atanh(d / (2 + d)). For d up to 1 this needs no further reduction, only more terms.
    decay = exp(-abs(x))
    s = decay / (decay + 2)
    square = s * s
    series = polynomial(square, [2 / (2 * n + 1) for n in range(1, _by_precision(x, 8, 17))])
    return x.at_least(0.0) + s.times_plus(square.times_plus(series, -decay), decay)


def _sine(x: Lanes, quarter_turns: int, libm_name: str) -> Lanes:
    single = x.dtype == FLOAT32
    k, r = _nearest_multiple(x.astype(FLOAT64), _pieces(_HALF_PI, 33, 2 if single else 3))
    k, r = k.astype(_bits(x).dtype) + quarter_turns, r.astype(x.dtype)
    square, terms = r * r, range(1, _by_precision(x, 5, 9))
    odd = polynomial(square, [(-1) ** n / math.factorial(2 * n + 1) for n in terms])
    even = polynomial(square, [(-1) ** n / math.factorial(2 * n) for n in terms])
    value = ((k & 1) == 0).select((r * square).times_plus(odd, r), square.times_plus(even, 1))
    value = ((k & 2) == 0).select(value, -value)
    result = Cell(value if quarter_turns else (x == 0).select(x, value))
    large = abs(x) > 1e5  # needs more digits of pi
    with x.code.when(large.any(), likely=False):
        result.value = large.select(from_libm(libm_name)(x), result.value)
    return result.value


@subroutine
def sin(x: Lanes) -> Lanes:
    return _sine(x, 0, "sin")


@subroutine
def cos(x: Lanes) -> Lanes:
    return _sine(x, 1, "cos")


def _times_exactly(a: tuple[Lanes, Lanes], b: tuple[Lanes, Lanes]) -> tuple[Lanes, Lanes]:
    """Each number is a pair of a value and its rounding error."""
    product = a[0] * b[0]
    return product, a[1].times_plus(b[0], a[0].times_plus(b[1], a[0].times_plus(b[0], -product)))


def _double_power(x: Lanes, y: Lanes) -> Lanes:
    """Small whole exponents go by repeated squaring, and the rest to the C library."""
    left, square, result = abs(y), (x, x.full(0)), (x.full(1), x.full(0))
    squares = [square, *[square := _times_exactly(square, square) for _ in range(3)]]
    for exponent, square in zip((8, 4, 2, 1), squares[::-1], strict=True):
        has, (high, low) = left >= exponent, _times_exactly(result, square)
        left = has.select(left - exponent, left)
        result = has.select(high, result[0]), has.select(low, result[1])
    value = result[0] + result[1]
    whole = Cell((y < 0).select(value.full(1) / value, value))
    usual = (left == 0) & (abs(value) > 1e-290) & (abs(value) < 1e290)
    with x.code.when((~usual).any(), likely=False):
        whole.value = usual.select(whole.value, from_libm("pow")(x, y))
    return whole.value


@subroutine
def power(x: Lanes, y: Lanes) -> Lanes:
    if x.dtype == FLOAT64:
        return _double_power(x, y) if cpu().fuses_multiply_adds else from_libm("pow")(x, y)
    # Double precision leaves digits to spare for float32, wherever the base is ordinary.
    result = Cell(exp(log(x.astype(FLOAT64)) * y.astype(FLOAT64)).astype(FLOAT32))
    unusual = ~((x > 0) & (x < math.inf) & (abs(y) < math.inf))
    with x.code.when(unusual.any(), likely=False):
        result.value = unusual.select(from_libm("pow")(x, y), result.value)
    return result.value
