"""Interpolators under `at.function`, whoever built them and wherever."""

import numpy as np
import pytest
from scipy import interpolate
from scipy_comparison_support import assert_compiles, assert_same

import autotape as at

X, Y = np.array([0.0, 0.7, 1.1, 2.0, 2.4]), np.array([0.1, 0.5, 1.4, 0.8, -0.3])
Q = np.array([0.3, 1.6, 2.2])
MAKERS = {
    "CubicSpline": lambda m, y: m.CubicSpline(X, y, bc_type="natural"),
    "interp1d": lambda m, y: m.interp1d(X, y, fill_value="extrapolate"),
    "RegularGridInterpolator": lambda m, y: m.RegularGridInterpolator((X,), y),
    "PchipInterpolator": lambda m, y: m.PchipInterpolator(X, y),
    "Akima1DInterpolator": lambda m, y: m.Akima1DInterpolator(X, y),
    "BSpline": lambda m, y: m.make_interp_spline(X, y),
    "PPoly": lambda m, y: m.PPoly(y[None, 1:], X).antiderivative(),
    "cubic interp1d": lambda m, y: m.interp1d(X, y, "cubic", bounds_error=False, fill_value=(0, 1)),
}


@pytest.fixture(params=[pytest.param(n, marks=[pytest.mark.slow] * (i > 2)) for i, n in enumerate(MAKERS)])
def make(request):
    return MAKERS[request.param]


def test_built_from_tensors(make):
    assert_compiles(lambda y: make(interpolate, y)(Q), Y)


def test_built_inside_from_constants():
    assert_compiles(lambda q: interpolate.CubicSpline(np.arange(4.0), [1, 3, 2, 5])(q), Q)
    assert_compiles(lambda q: interpolate.interp1d([0, 1, 3], [1, 3, 2])(q), Q)


@pytest.mark.parametrize("module", [interpolate, at.interpolate], ids=["scipy", "ours"])
def test_built_outside_and_rebound(make, module):
    curve = make(module, Y)
    compiled = at.function(at.value_and_grad(lambda q: np.sum(curve(q))))
    for y in (Y, Y**2):
        curve, plain = make(module, y), make(interpolate, y)
        value, slopes = compiled(Q)
        assert_same(value, plain(Q).sum())
        assert_same(slopes, (plain(Q + 1e-6) - plain(Q - 1e-6)) / 2e-6, 1e-6)


def test_changed_coefficients_are_noticed():
    curve = at.interpolate.CubicSpline(X, Y)
    compiled = at.function(lambda q: curve(q) + curve.integrate(0, q[0]) + curve.derivative()(q))
    before = np.asarray(compiled(Q))
    curve.c = 2 * curve.c
    assert_same(compiled(Q), 2 * before)
    curve.c[...] *= 2
    assert_same(compiled(Q), 4 * before)


def test_returned_and_passed_in(make):
    curve = at.function(lambda y: make(at.interpolate, y))(Y)
    assert_same(curve(Q), make(interpolate, Y)(Q))
    assert_same(at.function(lambda f, q: f(q))(curve, Q), curve(Q))


def test_a_cubic_grid_of_scipys_keeps_its_coefficients():
    table = interpolate.RegularGridInterpolator((X, X[::-1]), np.outer(Y, Y), "cubic")
    assert_compiles(lambda q: table((q, q[::-1])), Q)


def test_bounds_are_checked_on_each_call():
    compiled = at.function(lambda q: interpolate.interp1d(X, Y)(q))
    compiled(Q)
    with pytest.raises(ValueError, match="range"):
        compiled(Q + 1)
