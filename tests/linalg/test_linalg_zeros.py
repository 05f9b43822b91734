"""Zero upstreams in convolutions, solves and decompositions: unused results, and slopes that vanish."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from transform_support import cases, normal, tangent

import autotape as at
from autotape import linalg as la

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def forward_gradient(f):
    return lambda x: at.stack([tangent(f, x, v.reshape(x.shape)) for v in np.eye(x.size)]).reshape(x.shape)


GRADIENTS = cases(
    "gradient",
    {
        "eager": at.grad,
        "compiled": pytest.param(lambda f: at.function(at.grad(f)), marks=pytest.mark.slow),
        "of compiled": pytest.param(lambda f: at.grad(at.function(f)), marks=pytest.mark.slow),
        "vmap": lambda f: lambda x: at.vmap(at.grad(f))(at.stack([x, x]))[0],
        "forward": forward_gradient,
    },
)
MODES = cases("mode", {"eager": lambda f: f, "compiled": pytest.param(at.function, marks=pytest.mark.slow)})
BAD = pytest.mark.parametrize("bad", [np.nan, np.inf])
MATRIX = normal(3, 3) + 4 * np.eye(3)
WEIGHTS = normal(3, 3, seed=1)


def assert_hides(gradient, f, x, data, index, bad):
    spoilt = data.copy()
    spoilt[index] = bad
    assert_allclose(gradient(lambda x: f(x, spoilt))(x), at.grad(f)(x, data), atol=1e-13)


@GRADIENTS
@BAD
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_a_convolution_hides_what_meets_only_unused_results(gradient, mode, bad):
    for f in (lambda w, x: np.convolve(w, x, mode)[:3], lambda w, x: np.correlate(x, w, mode)[:3]):
        assert_hides(gradient, lambda w, x, f=f: (f(w, x) ** 2).sum(), normal(3), normal(9), -1, bad)


@GRADIENTS
def test_a_convolution_shows_what_meets_a_used_result(gradient):
    x = np.array([1, 2, np.nan, 4])
    assert np.isfinite(gradient(lambda w: np.convolve(x, w * w)[:2].sum())(np.ones(2))).all()
    assert np.isnan(gradient(lambda w: np.convolve(x, w * w)[:3].sum())(np.ones(2))[0])


SOLVERS = {
    "solve": la.solve,
    "stacked": lambda a, b: la.solve(a, b.T[..., None])[..., 0].T,
    "lower": lambda a, b: la.solve_triangular(a, b, lower=True, check_finite=False),
    "upper": lambda a, b: la.solve_triangular(a, b, check_finite=False),
    "banded": lambda a, b: la.solve_banded((1, 1), a, b, check_finite=False),
    "cholesky": lambda a, b: la.cho_solve(la.cho_factor(a @ a.T), b, check_finite=False),
    "lstsq": lambda a, b: la.lstsq(a, b)[0],
    "residuals": lambda a, b: la.lstsq(a[:, :2], b)[1][None],
    "sylvester": lambda a, b: la.solve_sylvester(a, np.eye(1), b.T[..., None])[..., 0].T,
}


@GRADIENTS
@BAD
@cases("solver", SOLVERS)
def test_an_unused_right_hand_side_does_not_reach_the_matrix(gradient, solver, bad):
    assert_hides(gradient, lambda a, b: (solver(a, b)[:, 0] ** 2).sum(), MATRIX, normal(3, 2), (1, 1), bad)


@GRADIENTS
@pytest.mark.parametrize(("side", "first", "last"), [("lower", 0, 2), ("upper", 2, 0)])
def test_a_later_unknown_does_not_reach_a_triangular_matrix(gradient, side, first, last):
    solver, b = SOLVERS[side], normal(3)
    assert_hides(gradient, lambda a, b: solver(a, b)[1], MATRIX, b, last, np.nan)
    b[first] = np.nan
    assert np.isnan(gradient(lambda a: solver(a, b)[1])(MATRIX)).any()


def assert_true_or_nan(found, truth):
    found = np.asarray(found)
    assert_allclose(np.where(np.isfinite(found), found, truth), truth, atol=1e-7)


def logarithm(a):
    w, v = la.eigh((a + a.T) / 2)
    return (WEIGHTS * ((v * np.log(w)) @ v.T)).sum()


def from_svd(a, shift=0):
    u, s, vh = la.svd(a, full_matrices=False)
    return (WEIGHTS[: len(a)] * ((u * (s - shift)) @ vh)).sum()


def from_eig(a):
    w, v = la.eig(a)
    return (WEIGHTS * ((v * (w - 1)) @ la.inv(v))).sum().real


@GRADIENTS
def test_vectors_whose_upstream_happens_to_vanish(gradient):
    symmetric = (WEIGHTS + WEIGHTS.T) / 2
    assert_true_or_nan(gradient(logarithm)(np.eye(3)), symmetric)
    assert_true_or_nan(gradient(lambda a: from_svd(a, 1))(np.eye(3)), symmetric)
    assert_true_or_nan(gradient(from_eig)(np.eye(3)), WEIGHTS)
    assert_true_or_nan(gradient(from_svd)(np.diag([2.0, 0, 0])), WEIGHTS)
    assert_true_or_nan(gradient(from_svd)(np.diag([2.0, 0, 0])[:2]), WEIGHTS[:2])
    assert_allclose(gradient(from_svd)(np.diag([2.0, 1, 0])), WEIGHTS)


@GRADIENTS
def test_unused_vectors_of_repeated_values_stay_harmless(gradient):
    def top(a):
        w, v = la.eigh((a + a.T) / 2)
        return w[-1] ** 2 + (v * [0, 0, 1])[0].sum() * v[2, 2]

    expected = [[0, 0, 1 / 6], [0, 0, 0], [1 / 6, 0, 10]]
    assert_allclose(gradient(top)(np.diag([2.0, 2, 5])), expected, atol=1e-14)


def forward_over_reverse(f):
    return lambda x: at.stack([tangent(at.grad(f), x, v.reshape(x.shape)) for v in np.eye(x.size)])


HESSIANS = cases(
    "hessian",
    {
        "eager": at.hessian,
        "compiled": lambda f: at.function(at.hessian(f)),
        "reverse": lambda f: at.jacobian(at.grad(f)),
        "forward": forward_over_reverse,
    },
)
SPECTRA = cases(
    "values",
    {
        "eigvalsh": la.eigvalsh,
        "eigh": lambda a: la.eigh(a)[0],
        "svdvals": lambda a: la.svdvals(a)[::-1],
        "svd": lambda a: la.svd(a).S[::-1],
    },
)


@HESSIANS
@SPECTRA
def test_second_derivatives_where_the_upstream_of_repeated_values_vanishes(hessian, values):
    truth = at.hessian(lambda a: ((a + a.T) ** 2).sum() / 4)(np.eye(2))
    found = hessian(lambda a: ((values((a + a.T) / 2) - 1) ** 2).sum())(np.eye(2))
    assert_true_or_nan(found.reshape(truth.shape), truth)

    def top(a):
        return values((a + a.T) / 2)[-1] ** 2

    nearby = at.hessian(top)(np.diag([2, 2 + 1e-9, 5]))
    assert_allclose(hessian(top)(np.diag([2.0, 2, 5])).reshape(nearby.shape), nearby, atol=1e-7)


@HESSIANS
def test_second_derivatives_of_repeated_values_of_any_matrix(hessian):
    found = hessian(lambda a: ((la.eigvals(a) - 1) ** 2).sum().real)(np.eye(2))
    assert_true_or_nan(found.reshape(4, 4), 2 * np.eye(4)[[0, 2, 1, 3]])


@HESSIANS
def test_squares_of_a_singular_value_of_zero(hessian):
    found = hessian(lambda a: (la.svdvals(a) ** 2).sum())(np.diag([2.0, 0]))
    assert_true_or_nan(found.reshape(4, 4), 2 * np.eye(4))


@GRADIENTS
@pytest.mark.parametrize("n", [2, 3, 5])
def test_defective_matrices(gradient, n):
    turn = np.linalg.qr(normal(n, n))[0]
    for a in (np.eye(n, k=1), np.eye(n, k=1) + 2 * np.eye(n)):
        for b in (a, turn @ a @ turn.T):
            assert_true_or_nan(gradient(lambda a: (la.eigvals(a) ** 2).sum().real)(b), 2 * b.T)


@pytest.mark.parametrize(("corner", "is_smooth"), [(1e-16, False), (1e-12, True)])
def test_a_gap_that_rounding_could_make_counts_as_none(corner, is_smooth):
    turn = np.linalg.qr(normal(3, 3))[0]
    a = turn @ (np.eye(3) + np.eye(3, k=1) + corner * np.eye(3, k=-2)) @ turn.T
    assert np.isfinite(at.grad(lambda a: la.eigvals(a).real.max())(a)).all() == is_smooth


def test_bad_scaling_and_unused_defective_values_are_harmless():
    trace = at.grad(lambda a: la.eigvals(a).sum().real)
    assert_allclose(trace(np.array([[1, 1e10], [0, 2]])), np.eye(2), atol=1e-5)
    a = np.array([[0.0, 1, 0], [0, 0, 0], [0, 0, 3]])
    assert_allclose(at.grad(lambda a: la.eigvals(a).real.max())(a), np.diag([0, 0, 1]))
    stack = np.stack([np.eye(3, k=1), MATRIX])
    assert_allclose(
        at.grad(lambda a: la.eigvals(a)[1].sum().real)(stack), [0 * MATRIX, np.eye(3)], atol=1e-13
    )


FAILING = {
    "cholesky": (la.cholesky, 0),
    "inv": (la.inv, 0),
    "solve": (lambda a: la.solve(a, a), 0),
    "solve_triangular": (lambda a: la.solve_triangular(a, a), 0),
    "solve_banded": (lambda a: la.solve_banded((0, 1), a[:2] + a[0, 0], a), 0),
    "solve_sylvester": (lambda a: la.solve_sylvester(a, a, a), np.nan),
    "eig": (la.eig, np.nan),
    "eigvalsh": (la.eigvalsh, np.nan),
    "svd": (la.svd, np.nan),
    "svdvals": (la.svdvals, np.nan),
    "pinv": (la.pinv, np.nan),
    "sqrtm": (lambda a: la.sqrtm(a + np.eye(len(a))), -1),
}


@MODES
@pytest.mark.parametrize("n", [3, 40])
@cases("case", FAILING)
def test_a_failure_is_raised_even_if_the_result_is_unused(mode, case, n):
    function, fill = case
    f = mode(lambda a: (function(a), a.sum())[1])
    assert f(at.eye(n)) == n
    with pytest.raises((np.linalg.LinAlgError, ValueError)):
        f(at.full((n, n), float(fill)))
