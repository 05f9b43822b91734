"""Faddeeva's function, and those made of it: Dawson's integral and the Voigt profile."""

import math

import numpy as np
from scipy import special

from autotape.core.op import Case, Family
from autotape.core.tensor import Array
from autotape.ops.declare import ANY, POSITIVE, primitive
from autotape.ops.numpy.ufuncs import unary
from autotape.ops.special.gamma import in_double
from autotape.ops.special.signatures import ternary

_ROOT_PI = math.sqrt(math.pi)
_FAR = 6.3  # here the recurrence and the asymptotic series lose equally: 1e-9 of a fourth derivative
_TERMS = 32
_ON_AXIS = 0.1  # within this distance of the real axis, the series lacks half of the Gaussian's jump
_VOIGT_DOMAIN = (ANY, POSITIVE, POSITIVE)
_VOIGT_MAGNITUDES = (
    1e-9,
    1e300,
)  # the slope in sigma is sigma times a higher derivative, which overflows first

wofz = unary("special.wofz", special.wofz, doc="Faddeeva's function, exp(-z ** 2) * erfc(-1j * z).")
dawsn = unary("special.dawsn", special.dawsn, doc="Dawson's integral.")
erfi = unary("special.erfi", special.erfi, doc="The imaginary error function, -1j * erf(1j * z).")
voigt_profile = ternary(
    special.voigt_profile,
    ("x", "sigma", "gamma"),
    _VOIGT_DOMAIN,
    "A normal density convolved with a Cauchy density: `voigt_profile(x, sigma, gamma)`.\n\n"
    "Limit: about 9 `sigma` from the centre, the second derivative in `sigma` has only 8 digits.",
    _VOIGT_MAGNITUDES,
)


def _by_recurrence(z: Array, value: Array, source: complex, order: int) -> Array:
    """A derivative of the solution of f' = source - 2 z f that has this value."""
    before, current = value, source - 2 * z * value
    for n in range(1, order):
        before, current = current, -2 * (z * current + n * before)
    return current


def _by_series(z: Array, width: Array | float, order: int) -> Array:
    """A derivative of the asymptotic series of dawsn(z / width) / width, which holds at width 0 too."""
    inverse = 1 / z
    ratio, total = (width * inverse) ** 2, np.ones_like(z)
    for k in range(_TERMS, 0, -1):
        total = 1 + total * ratio * ((2 * k + order) * (2 * k + order - 1) / (4 * k))
    return (-1) ** order * math.factorial(order) / 2 * inverse ** (order + 1) * total


def _gaussian(z: Array, weight: Array, order: int) -> Array:
    """A derivative of weight * exp(-z²), which is zero even where the other factor overflows."""
    value = np.where(weight == 0, 0, weight * np.exp(-z * z))
    return np.where(value == 0, 0, _by_recurrence(z, value, 0, order))


def _side(z: Array) -> Array:
    return np.where(abs(z.imag) < _ON_AXIS, 0, np.sign(z.imag))


def _scaled_wofz_derivative(z: Array, width: Array, order: int) -> Array:
    """A derivative in z of wofz(z / width) / width."""
    u, scale = z.real / width + 1j * (z.imag / width), width ** -(order + 1)
    result = _by_recurrence(u, special.wofz(u), 2j / _ROOT_PI, order) * scale
    far = abs(z) > _FAR * abs(width)
    if far.any():
        bell = _gaussian(u[far], np.where(np.isfinite(u[far]), 1 - _side(u[far]), 0), order)
        result[far] = 2j / _ROOT_PI * _by_series(z[far], width[far], order)
        result[far] += np.where(bell == 0, 0, bell * scale[far])
    return result


@primitive("special.wofz_derivative", Family.ELEMENTWISE, cases=[Case((3,), order=1)])
def wofz_derivative(z: Array, *, order: int) -> Array:
    z = z.astype(np.result_type(z, 1j))
    return in_double(lambda z: _scaled_wofz_derivative(z, np.ones(len(z)), order))(z)


@primitive("special.dawsn_derivative", Family.ELEMENTWISE, cases=[Case((3,), order=1)])
@in_double
def dawsn_derivative(z: Array, *, order: int) -> Array:
    result = _by_recurrence(z, special.dawsn(z), 1, order)
    far = abs(z) > _FAR
    if far.any():
        result[far] = _by_series(z[far], 1.0, order)
        if z.dtype.kind == "c":
            result[far] += 0.5j * _ROOT_PI * _gaussian(z[far], _side(z[far]), order)
    return result


@primitive(
    "special.voigt_derivative",
    Family.ELEMENTWISE,
    domain=_VOIGT_DOMAIN,
    magnitudes=_VOIGT_MAGNITUDES,
    cases=[Case((2,), (), (), in_x=1, in_gamma=0), Case((), (), (2,), in_x=0, in_gamma=1)],
)
@in_double
def voigt_derivative(x: Array, sigma: Array, gamma: Array, *, in_x: int, in_gamma: int) -> Array:
    """A derivative of `voigt_profile`, which is the real part of a holomorphic function of x + i gamma."""
    slope = _scaled_wofz_derivative(x + 1j * gamma, math.sqrt(2) * sigma, in_x + in_gamma)
    return (1j**in_gamma * slope).real / _ROOT_PI
