"""Integrals of functions, and their derivatives."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate
from solver_support import assert_all_modes, assert_like_scipy, compiled

import autotape as at
from autotape.integrate.quadrature import MOST_ONE_BY_ONE

P = np.array([0.7, 1.3, 0.2])
PROGRAMS = {
    "limits": lambda p: integrate.quad(lambda t, a: math.exp(-a * t * t), p[2], p[1], args=(p[0],))[0],
    "infinite": lambda p: integrate.quad(lambda t: np.exp(-p[0] * (t - p[1]) ** 2), -np.inf, p[2])[0],
    "pole": lambda p: integrate.quad(lambda t: t ** -p[2] * p[0], 0, p[1])[0],
    "kink": lambda p: integrate.quad(lambda t: t - p[0] if t > p[0] else 0.0, 0, 2, epsabs=1e-12)[0],
    "nested": lambda p: integrate.quad(
        lambda x: integrate.quad(lambda y: np.sin(p[0] * x * y), 0, x)[0], 0, p[1]
    )[0],
    "complex": lambda p: integrate.quad(lambda t: np.exp(1j * p[0] * t), 0, p[1], complex_func=True)[0] * 1j,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_as_written_for_scipy(name):
    assert_like_scipy(PROGRAMS[name], P, step=1e-3)


@pytest.mark.slow
def test_all_modes():
    assert_all_modes(lambda p: at.integrate.quad(lambda t: np.exp(-p[0] * t * t), p[2], p[1])[0], P)


@pytest.mark.parametrize("count", [MOST_ONE_BY_ONE, MOST_ONE_BY_ONE + 1])
def test_slopes_get_their_own_subdivision(count):
    rates = 20.0 * np.arange(1, count + 1)
    slopes = at.grad(lambda c: at.integrate.quad(lambda t: c @ np.cos(rates * t), 0, 1)[0])(np.zeros(count))
    assert_allclose(slopes, np.sin(rates) / rates)


def test_a_jump_that_moves_has_no_finite_slope():
    area = at.value_and_grad(lambda a, b: integrate.quad(lambda t: b if t < a else 0.0, 0, 2)[0], (0, 1))
    value, slopes = compiled(area)(0.75, 3.0)
    assert_allclose([value, *slopes], [2.25, np.nan, 0.75], rtol=1e-6)


def test_a_failure_warns_and_has_no_finite_slope():
    with pytest.warns(integrate.IntegrationWarning):
        assert np.isnan(at.grad(lambda a: at.integrate.quad(lambda t: a / t, 0, 1)[0])(1.0))


def test_on_numbers_it_is_scipys():
    assert at.integrate.quad(np.sin, 0, 2) == integrate.quad(np.sin, 0, 2)
    with pytest.raises(NotImplementedError, match="weight"):
        at.integrate.quad(np.sin, 0, 2, weight="cos", wvar=1)


def test_a_kink_that_moves_has_no_finite_curvature():
    slope = at.grad(lambda k: at.integrate.quad(lambda x: np.maximum(x - k, 0) * np.exp(-x), 0, 40)[0])
    assert_allclose(compiled(at.value_and_grad(slope))(1.3), [-np.exp(-1.3), np.nan], rtol=1e-6)


def test_a_narrow_box_between_given_points():
    def area(a):
        return at.integrate.quad(lambda x: np.where((x > 1) & (x < a), 2.0, 0.0), 0, 777, points=[1, a])[0]

    assert_allclose(at.value_and_grad(area)(1.01), [0.02, np.nan])


def test_the_slope_by_a_large_parameter():
    slope = at.grad(lambda n: at.integrate.quad(lambda x: 1 / (1 + (x * n / 1e12) ** 2), 0, 1000)[0])(1e12)
    assert_allclose(slope, (1000 / (1 + 1e6) - np.arctan(1000)) / 1e12, rtol=1e-6)
