"""Roots and minima have the derivatives of the implicit function theorem, or NaN."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from solver_support import assert_all_modes, assert_like_scipy, compiled

import autotape as at
from autotape.optimize.fitting import FEWEST_ITERATED
from autotape.optimize.implicit import CONTRACTION, NEAR, NEAR_AFTER_FAILURE, WORST_CONDITION, as_root

P, T = np.array([0.7, 1.3, 0.4]), np.linspace(0, 2, 9)
Y = np.exp(-T) + np.cos(7 * T) / 20
EXACT = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}


def cubic(x, p):
    return x**3 + p[0] * x - p[1]


def bowl(x, p):
    return np.sum(np.exp(x - p) - x) + x[0] * x[1] / 5


def reported(p):
    found = optimize.root(lambda x: [x[0] ** 2 - p[0], math.exp(x[1]) - x[0] * p[1]], [1, 1], tol=1e-12)
    if not found.success:
        raise RuntimeError(found.message)
    return found.x + found.fun


def decay(t, height, rate):
    return height * np.exp(-rate * t)


def constrained(p, method):
    limits = [
        {"type": "eq", "fun": lambda x: x @ x - p[1]},
        {"type": "ineq", "fun": lambda x, c: c / 2 - x[0], "args": (p[2],)},
        optimize.LinearConstraint([[0, 0, 1]], -5, 5),
    ]
    return optimize.minimize(bowl, np.ones(3) / 2, (p,), method, constraints=limits, tol=1e-14).x


PROGRAMS = {
    "brentq": lambda p: optimize.brentq(cubic, 0, 5 * p[1], (p,)),
    "bisect": lambda p: optimize.bisect(cubic, 0, 5, (p,), full_output=True)[1].root,
    "newton": lambda p: optimize.newton(cubic, 1, lambda x, p: 3 * x**2 + p[0], (p,)),
    "newton on arrays": lambda p: optimize.newton(lambda x: x**3 + x - p, np.ones(3), tol=1e-13),
    "complex newton": lambda p: optimize.newton(lambda z: z**2 + p[0] * z + p[1], 1j, tol=1e-13) * (1 + 1j),
    "root_scalar": lambda p: (
        optimize.root_scalar(lambda x: (cubic(x, p), 3 * x**2 + p[0]), x0=1, fprime=True).root
    ),
    "root": reported,
    "fsolve": lambda p: optimize.fsolve(cubic, 1, (p,), xtol=1e-12),
    "fixed_point": lambda p: optimize.fixed_point(lambda x: p[0] * np.cos(x), 0.5, xtol=1e-13),
    "least_squares": lambda p: optimize.least_squares(lambda x: decay(T, *x) - Y ** p[0], [1, 1], **EXACT).x,
    "robust and bounded": lambda p: (
        optimize.least_squares(
            lambda x: decay(T, *x) - p[0] * Y,
            [0.5, 0.5],
            bounds=(0, 0.8),
            loss="soft_l1",
            f_scale=0.1,
            **EXACT,
        ).x
    ),
    "curve_fit": lambda p: optimize.curve_fit(decay, T * p[2], Y ** p[0], sigma=1 + p[1] * T, **EXACT)[0],
    "minimize": lambda p: optimize.minimize(bowl, np.zeros(3), (p,), tol=1e-12).fun,
    "bounded": lambda p: optimize.minimize(bowl, np.zeros(3), (p,), bounds=[(0, 1)] * 3, tol=1e-15).x,
    "constrained": lambda p: constrained(p, "SLSQP"),
    "minimize_scalar": lambda p: optimize.minimize_scalar(lambda x: np.exp(x) - p[0] * x, tol=1e-12).x,
}


@pytest.mark.filterwarnings("ignore:.*Equality and inequality")
@pytest.mark.parametrize("name", PROGRAMS)
def test_as_written_for_scipy(name):
    assert_like_scipy(PROGRAMS[name], P, rtol=2e-5, step=3e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "f",
    [
        lambda p: at.optimize.brentq(cubic, 0, 5, (p,)),
        lambda p: at.optimize.root(lambda x: x**3 + x[::-1] / 3 + x - p, np.ones(3), tol=1e-13).x,
        lambda p: at.minimize(lambda x: bowl(x["w"], p), {"w": np.zeros(3)}, "trust-exact", tol=1e-11).x["w"],
        lambda p: at.curve_fit(decay, T, Y ** p[0] * p[1], {"height": 1, "rate": 1}, **EXACT)[0]["rate"],
    ],
)
def test_all_modes(f):
    assert_all_modes(f, P)


def square_root(a):
    return at.optimize.newton(lambda x: x * x - a, 1.0)


def test_a_search_that_takes_no_step_has_the_right_slopes():
    second = at.grad(at.grad(square_root))
    assert_allclose([at.grad(square_root)(1.0), second(1.0), at.grad(second)(1.0)], [0.5, -0.25, np.nan])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("mode", [lambda f: f, at.function])
@pytest.mark.parametrize(
    "f",
    [
        lambda a: at.optimize.root(lambda x: x**2 + a, [1.0]).x[0],
        lambda a: at.optimize.brentq(lambda x: np.sign(x - a) + x / 9, -5, 5),
        lambda a: at.optimize.brentq(lambda x: 1 / (x - a), -5, 5.1),
        lambda a: at.minimize(lambda x: np.cosh(x - a), 9.0, maxiter=1).x,
        lambda a: at.minimize(lambda x: abs(x - a) + x**2 / 9, 9.0, "Nelder-Mead").x,
        lambda a: at.minimize(lambda x: (x[0] + x[1] - a) ** 2, [0.0, 0.0]).x[0],
        lambda a: at.optimize.minimize_scalar(lambda x: (x - a) ** 2 + abs(x - 0.695) / 50).x,
        lambda a: at.optimize.fixed_point(
            lambda x: x @ [[0.9, 0.1], [0.2, 0.8]], a * np.ones(2), method="iteration"
        )[0],
        lambda a: at.curve_fit(decay, T, a * Y, [1, 1])[1][0, 0],
    ],
    ids=[
        "no root",
        "jump",
        "pole",
        "unfinished",
        "kink",
        "not unique",
        "slight kink",
        "set by the start",
        "covariance",
    ],
)
def test_no_finite_slope(f, mode):
    value, slope = mode(at.value_and_grad(f))(0.7)
    assert np.isfinite(value) and not np.isfinite(slope)


@pytest.mark.parametrize(("success", "limit"), [(True, NEAR), (False, NEAR_AFTER_FAILURE)])
def test_how_near_a_root_must_be(success, limit):
    def slope(miss):
        return at.grad(
            lambda a: as_root(lambda x: x - a, at.tensor(1 + miss), success, at.tensor(1 + miss), 0.0)
        )(1.0)

    assert_allclose([slope(0.9 * limit), slope(1.1 * limit)], [1, np.nan])


@pytest.mark.parametrize(("centre", "slope"), [(1e-4, 1), (-1e-4, 0)])
def test_a_bound_that_is_near(centre, slope):
    def best(a):
        return at.minimize(lambda x: (x[0] - a) ** 2 + (x[1] - 1) ** 2, [1.0, 0.0], bounds=(0, None)).x[0]

    assert_allclose(at.grad(best)(centre), slope, atol=1e-9)


@pytest.mark.parametrize(("bend", "slope"), [(0.9, 1), (1.1, np.nan)])
def test_how_fast_newtons_method_must_converge(bend, slope):
    def root(a):
        return as_root(lambda x: a - x - bend * CONTRACTION * 1e3 * (x - 1) ** 2, one, True, one, 0.0)

    one = at.tensor(1.0)
    assert_allclose(at.grad(root)(1.001), slope)


@pytest.mark.parametrize(("gap", "is_regular"), [(100, True), (0.1, False)])
def test_how_singular_the_equations_may_be(gap, is_regular):
    matrix, zeros = np.array([[1, 1], [1, 1 + gap / WORST_CONDITION]]), at.zeros(2)
    slope = at.grad(lambda a: as_root(lambda x: matrix @ x - a, zeros, True, zeros, 0.0)[0])(0.0)
    assert np.isfinite(slope) == is_regular


def test_a_bound_cannot_be_differentiated():
    with pytest.raises(at.GradientError, match="bound"):
        at.function(at.grad(lambda a: optimize.least_squares(lambda x: x - 3, [0.1], bounds=(0, a)).x[0]))(
            1.0
        )


def test_a_write_into_a_result_lasts():
    def doubled(p):
        found = optimize.root(cubic, [1.0], (p,), tol=1e-13)
        found.x[0] *= 2
        return found.x + found.fun

    assert_like_scipy(doubled, P)


def test_scipys_errors_and_results():
    with pytest.raises(ValueError, match="different signs"):
        at.function(lambda p: optimize.brentq(cubic, 3, 5, (p,)))(P)
    ours, theirs = (module.root(cubic, [1], (P,)) for module in (at.optimize, optimize))
    assert ours.keys() == theirs.keys() and ours.x == theirs.x and type(ours.x) is np.ndarray
    with pytest.warns(RuntimeWarning, match="hess_inv"):
        assert at.function(lambda p: optimize.minimize(bowl, np.zeros(3), (p,)).hess_inv)(P).shape == (3, 3)


def chain(x):
    return np.concatenate([x[1:] - x[:-1] ** 2 / 2, x[:1] - 0.5])


@pytest.mark.parametrize("n", [FEWEST_ITERATED - 1, FEWEST_ITERATED])
def test_least_squares_uses_a_sparse_jacobian(n):
    found = at.optimize.least_squares(chain, np.zeros(n))
    assert sparse.issparse(found.jac) == (n >= FEWEST_ITERATED) and found.cost < 1e-12


def test_trust_constr_uses_sparse_derivatives():
    limits = {"type": "eq", "fun": lambda x: chain(x)[::2]}
    found = at.minimize(
        lambda x: np.sum((x - 1) ** 4 + x * np.roll(x, 1)), np.zeros(60), "trust-constr", constraints=limits
    )
    assert found.success and sparse.issparse(found.jac[0]) and found.constr_violation < 1e-8


@pytest.mark.slow
def test_a_large_root_has_a_sparse_derivative():
    def total(load):
        return optimize.fixed_point(
            lambda x: np.tanh(np.roll(x, 1)) / 2 + load, np.zeros(10**5), method="iteration"
        ).sum()

    value, slopes = compiled(at.value_and_grad(total))(np.full(10**5, 0.3))
    assert_allclose(slopes, 1 / (1 - 0.5 / np.cosh(value / 10**5) ** 2))
