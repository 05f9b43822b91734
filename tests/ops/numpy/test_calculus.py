"""Running sums and products, differences, integrals, interpolation and polynomials."""

import itertools

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from sample_support import DTYPES, check_at, distinct, same_as_numpy, sample

import autotape as at
from autotape.testing import check_gradients


@pytest.mark.parametrize("dtype", [*DTYPES, "bool"])
def test_running_results_and_differences_match_numpy(dtype):
    for shape, axis in itertools.product([(), (0,), (5,), (3, 4)], (None, 0, -1, 2)):
        x = sample(shape, dtype)
        for wanted in (None, "int8", "complex64"):
            same_as_numpy(np.cumsum, x, axis, wanted)
            same_as_numpy(np.cumprod, x, axis, wanted)
        for function, initial in itertools.product((np.cumulative_sum, np.cumulative_prod), (False, True)):
            same_as_numpy(function, x, axis=axis, include_initial=initial)
        for n in (-1, 0, 1, 2, 6) if axis is not None else ():
            same_as_numpy(np.diff, x, n, axis)
            same_as_numpy(np.diff, x, n, axis, 0.5, x)


@pytest.mark.parametrize("size", [2, 3, 6, 7])
def test_cumprod_with_zeros_to_third_order(size):
    def factor_by_factor(x):
        return sum(weight * part for weight, part in enumerate(itertools.accumulate(x, np.multiply), 1))

    x = np.array([2.0, 0, -3, 0, 0, 0.5, 4])[:size]
    ours, theirs = lambda x: np.cumprod(x) @ np.arange(1.0, size + 1), factor_by_factor
    for _ in range(3):
        ours, theirs = at.jacobian(ours), at.jacobian(theirs)
        assert_allclose(ours(x), theirs(x))


def test_cumprod_masks_only_what_is_not_used():
    x = np.array([2.0, 3, nan, inf, 5])
    assert_array_equal(at.grad(lambda x: np.cumprod(x)[1])(x), [3, 2, 0, 0, 0])
    assert_array_equal(at.grad(lambda x: np.cumprod(x)[2])(x), [nan, nan, 6, 0, 0])
    huge = np.array([2.0, 0, 1e200, 1e200, 1e200])
    assert_array_equal(at.grad(lambda x: np.cumprod(x).sum())(huge), [1, inf, 0, 0, 0])


@pytest.mark.parametrize("dtype", DTYPES)
def test_gradient_trapezoid_and_polyval_match_numpy(dtype):
    f, places = sample((3, 5), dtype, missing=0.1), np.array([0, 0.5, 2, 2.25, 4])
    spacings = [(), (0.5,), (2, places), (places,), (np.arange(3), np.arange(5)), (1, 2, 3), (places, 1)]
    for spacing, axis, order in itertools.product(spacings, (None, -1), (1, 2, 3)):
        same_as_numpy(np.gradient, f, *spacing, axis=axis, edge_order=order)
    for order in (1, 2):
        same_as_numpy(np.gradient, f[0, :2], places[:2], edge_order=order)
        same_as_numpy(np.gradient, f[0, :1], edge_order=order)
    for x, axis in itertools.product((None, places, places[:3], sample((3, 5), seed=1)), (0, -1)):
        same_as_numpy(np.trapezoid, f, x, 0.5, axis)
    for p, x in itertools.product((f[0], f[0, :0], f[:, :1]), (2, places, f[1])):
        same_as_numpy(np.polyval, p, x)


@pytest.mark.parametrize("dtype", DTYPES)
def test_interp_matches_numpy(dtype):
    x = np.append(np.arange(-2, 4, 0.25), [nan, inf, -inf])
    for xp in ([-1, 0, 0.5, 3], [0, 1, 1, 2], [0, 0, 2, 2], [0, 1], []):
        for options in ({}, {"left": 7, "right": -7.5}, {"period": -4.5}, {"period": 0}):
            same_as_numpy(np.interp, x, np.array(xp), sample((4,), dtype), **options)
    same_as_numpy(np.interp, 0.5, np.ones(1), sample((1,), dtype))


def test_interp_beside_values_that_are_not_finite():
    xp = np.arange(4.0)
    for fp in itertools.product((1.0, inf, -inf, nan), repeat=2):
        same_as_numpy(np.interp, np.arange(-1, 5, 0.5), xp, np.array([*fp, 2, 5]))
        slopes = at.grad(lambda *a: np.interp(*a).sum(), (0, 1, 2))(np.array([2.5, inf]), xp, np.r_[fp, 2, 5])
        assert_array_equal(np.concatenate(slopes), [3, 0, 0, 0, -1.5, -1.5, 0, 0, 0.5, 1.5])


def test_interp_takes_the_least_slope_at_knots():
    xp = np.arange(4.0)
    assert_array_equal(at.grad(lambda x: np.interp(x, xp, [0, 3, 5, 4]).sum())(xp), [0, 2, 0, 0])


DIFFERENTIABLE = {
    "cumulative": lambda y, x: (np.cumulative_prod(y, include_initial=True), np.cumulative_sum(x)),
    "diff": lambda y, x: (np.diff(y, 2, prepend=x[0]), np.trapezoid(y, x), np.polyval(y, x)),
    "gradient": lambda y, x: (np.gradient(y, x, edge_order=2), np.gradient(y, x[0], edge_order=2)),
    "interp": lambda y, x: np.interp(2 * y, x, y, right=y[0]),
    "periodic": lambda y, x: np.interp(y, x, y, period=x[-1] * 3),
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_derivatives(name):
    check_at(DIFFERENTIABLE[name], np.array([0.3, -0.8, 1.4, -0.1]), np.array([-1.0, 0.1, 0.9, 2.0]))


def test_complex_gradients():
    def f(z):
        return np.cumprod(z), np.cumsum(z), np.sort(z), np.interp(0.3, np.arange(4), z), np.polyval(z, z)

    check_gradients(f, distinct(4) + 1j * distinct(4, seed=1))
