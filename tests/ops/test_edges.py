"""Derivatives at awkward inputs, against closed forms, in every mode."""

from math import inf, nan

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import autotape as at
from autotape.testing import check_gradients

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

EYE, ZERO = np.eye(2), np.zeros((2, 2))
SPOILED_STACK = [2 * EYE, nan * EYE]
CASES = {
    "det beside NaN": (lambda a: np.linalg.det(a)[0], SPOILED_STACK, [2 * EYE, ZERO]),
    "slogdet beside NaN": (lambda a: np.linalg.slogdet(a)[1][0], SPOILED_STACK, [EYE / 2, ZERO]),
    "clip to a point": (lambda x: np.clip(x, 1, 1).sum(), [0, 1, 2], [0, 0, 0]),
    "clip to some points": (lambda x: np.clip(x, np.array([1, 0, 1]), 1).sum(), [1, 0.5, 0], [0, 1, 0]),
    "clip to a moving point": (lambda x: np.clip(x[0], x[1], x[1]), [1, 1], [0, 1]),
    "nanmedian, odd": (np.nanmedian, [nan, 1, 2, inf], [0, 0, 1, 0]),
    "nanmedian, even": (np.nanmedian, [3, nan, 1], [0.5, 0, 0.5]),
    "nanmedian of an empty row": (
        lambda x: np.nansum(np.nanmedian(x * x, 1)),
        [[nan, nan], [nan, 3]],
        [[0, 0], [0, 6]],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_gradients(name):
    f, x, expected = CASES[name]
    x = np.array(x, float)
    assert_allclose(at.grad(f)(x), expected)
    assert_allclose(at.function(at.grad(f))(x), expected)
    assert_allclose(at.vmap(at.grad(f))(np.stack([x, x])), [expected, expected])
    assert_allclose(at.jvp(f, (x,), (np.ones_like(x),))[1], np.sum(expected))


@pytest.mark.parametrize("f", [np.linalg.det, lambda a: np.linalg.slogdet(a)[1]])
def test_a_determinant_keeps_its_curvature_where_its_upstream_is_zero(f):
    slope, value = at.grad(f)(EYE), f(EYE)
    assert_allclose(at.hessian(lambda a: (f(a) - value) ** 2 / 2)(EYE), np.multiply.outer(slope, slope))


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2)])
@pytest.mark.parametrize("keepdims", [False, True])
def test_nanmedian_matches_numpy(dtype, axis, keepdims):
    x = np.random.default_rng(0).integers(20, size=(3, 4, 2)).astype(dtype)
    if dtype != "i8":
        x[x < 9] = nan
    result = np.nanmedian(at.tensor(x), axis, keepdims=keepdims).numpy()
    assert_array_equal(result, np.nanmedian(x, axis, keepdims=keepdims), strict=True)


def test_nanmedian_has_higher_derivatives():
    gaps = np.array([[0, nan, 0], [0, 0, 0]])
    check_gradients(lambda x: np.nanmedian(x + gaps, 1) ** 3, np.array([[1.0, 2, 4], [3, 1, 2]]))


SOLVERS = {
    "solve_triangular": lambda m, a, b, **options: m.solve_triangular(a, b, **options),
    "cho_solve": lambda m, a, b, **options: m.cho_solve((a, False), b, **options),
    "solve_banded": lambda m, a, b, **options: m.solve_banded((1, 0), a, b, **options),
    "cho_factor": lambda m, a, b, **options: m.cho_factor(a + np.diag(b), **options)[0],
}


@pytest.mark.parametrize("name", SOLVERS)
@pytest.mark.parametrize(("a", "b"), [(np.diag([1, inf]), np.ones(2)), (EYE + 1, np.array([inf, 1]))])
def test_check_finite_raises_as_in_scipy(name, a, b):
    solve = SOLVERS[name]
    for module in (scipy.linalg, at.linalg):
        with pytest.raises(ValueError, match="must not contain infs or NaNs"):
            solve(module, a, b)
    with pytest.raises(ValueError, match="check_finite=False"):
        at.grad(lambda a: solve(at.linalg, a, b).sum())(a)
    for f in (lambda a, b: solve(at.linalg, a, b), at.grad(lambda a, b: solve(at.linalg, a, b).sum(), 1)):
        with pytest.raises(ValueError, match="check_finite=False"):
            at.function(f)(a, b)
        with pytest.raises(ValueError, match="check_finite=False"):
            at.vmap(f)(np.stack([EYE + 1, a]), np.stack([np.ones(2), b]))


@pytest.mark.parametrize("name", ["solve_triangular", "cho_solve", "solve_banded"])
def test_unchecked_values_spread(name):
    solve, a, b = SOLVERS[name], EYE + 1, np.array([nan, nan])
    assert np.isnan(solve(at.linalg, a, b, check_finite=False)).all()
    assert np.isnan(at.function(lambda b: solve(at.linalg, a, b, check_finite=False))(b)).all()
    assert np.isnan(at.vmap(lambda b: solve(at.linalg, a, b, check_finite=False))(b[None])).all()


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        ("linalg.expm(x)", "use at.linalg.expm"),
        ("linalg.solve_triangular(x, x)", "use at.linalg.solve_triangular"),
        ("stats.norm.logpdf(x)", "use at.stats.norm.logpdf"),
        ("stats.norm(0, 1).cdf(x)", "use at.stats.norm.cdf"),
        ("stats.multivariate_normal.logpdf(x[0], cov=x)", "use at.stats.multivariate_normal.logpdf"),
        ("linalg.lu(x)", "wrap it with at.define_op"),
    ],
)
def test_scipy_functions_that_do_not_dispatch_point_to_ours(call, advice):
    with pytest.raises(at.GradientError, match=advice):
        at.grad(lambda x: eval(f"scipy.{call}", {"scipy": __import__("scipy"), "x": x}))(np.eye(2))
