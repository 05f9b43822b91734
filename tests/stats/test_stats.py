"""at.stats against scipy.stats, its derivatives, and its tails against mpmath."""

import pickle
from math import inf, nan

import mpmath
import numpy as np
import pytest
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import autotape as at
from autotape.testing import check_gradients, check_op, matrices, tensors

SHAPES = {"norm": 0, "t": 1, "gamma": 1, "chi2": 1, "beta": 2, "poisson": 1}
METHODS = [
    (name, prefix + method)
    for name in SHAPES
    for method in ("pmf" if name == "poisson" else "pdf", "cdf", "sf")
    for prefix in ("", "log")
]


def both(name, method):
    return getattr(getattr(at.stats, name), method), getattr(getattr(stats, name), method)


def require_close(ours, theirs, rtol=1e-11):
    assert ours.shape == np.shape(theirs)
    assert_allclose(ours, theirs, rtol=rtol)


def gradients(function, *args):
    return at.grad(lambda args: function(*args).sum())(tuple(map(np.asarray, args)))


@pytest.mark.parametrize(("name", "method"), METHODS)
def test_values_are_scipys(name, method):
    ours, theirs = both(name, method)
    x = np.array([-inf, -3, 0, 1e-3, 0.3, 0.5, 0.99, 1, 2, 2.5, 7, 40, nan]).reshape(-1, 1, 1, 1)
    shape = np.array([-1, 0, 0.3, 1, 2, 7.5, 60, nan])
    shapes = [shape[:, None, None], shape[:, None]][: SHAPES[name]]
    place = {"loc": [0, -1, 1]} if name == "poisson" else {"loc": [0, -1, 0, 0], "scale": [1, 2.5, 0, -1]}
    with np.errstate(all="ignore"):
        expected = theirs(x, *shapes, **place)
        if name == "poisson" and method in ("logcdf", "logsf"):  # SciPy takes the logarithm of a rounded 1
            rest = both(name, "sf" if method == "logcdf" else "cdf")[1](x, *shapes, **place)
            expected = np.where(rest < 0.5, np.log1p(-rest), expected)
    require_close(ours(x, *shapes, **place), expected)
    require_close(getattr(getattr(at.stats, name)(*shapes, **place), method)(x), expected)
    plain = [3] * SHAPES[name]
    require_close(ours(1, *plain), theirs(1, *plain))
    single = ours(np.float32([0.25, 1]), *plain)
    assert single.dtype == np.float32
    require_close(single, theirs([0.25, 1], *plain), rtol=1e-6)
    assert ours(np.zeros((2, 0)), *plain).shape == (2, 0)


@pytest.mark.parametrize(("name", "method"), METHODS)
def test_derivatives(name, method):
    function = both(name, method)[0]
    if name == "poisson":
        check_gradients(lambda mu: function([0, 1, 4], mu), [0.5, 2.0, 3.0])
    else:
        check_gradients(function, np.array([-0.2, 0.3, 1.2]), *[2.5, 0.7][: SHAPES[name]], -0.4, 2.0)


@pytest.mark.parametrize("call", ["norm.logcdf", "t.logpdf", "t.cdf", "gamma.logsf", "beta.pdf", "chi2.cdf"])
def test_every_property(call):
    name, method = call.split(".")
    inputs = st.tuples(tensors(3, domain=(0.1, 0.9)), *[tensors((), domain=(0.5, 5))] * SHAPES[name])
    check_op(both(name, method)[0], inputs, max_examples=1)


def test_every_property_of_poisson():
    inputs = st.tuples(tensors(3, domain=range(-1, 6)), tensors((), domain=(0.5, 5)))
    check_op(lambda k, mu: (at.stats.poisson.pmf(k, mu), at.stats.poisson.cdf(k, mu)), inputs, max_examples=1)


@pytest.mark.parametrize(("name", "method"), METHODS)
def test_gradients_are_zero_outside_the_support_and_nan_for_bad_parameters(name, method):
    function, shapes = both(name, method)[0], [2.5] * SHAPES[name]
    place = [0.0] if name == "poisson" else [0.0, 1.5]
    points = [(0.5, *shapes, 0.0, -1.0)] if name != "poisson" else []
    if name != "norm":
        for x in (-inf, inf, *([] if name == "t" else [-2.0])):
            assert not np.any(gradients(function, x, *shapes, *place)), x
        points += [(nan, *shapes, *place), (1.0, -1.0, *shapes[1:], *place)]
    for point in points:
        assert np.isnan(gradients(function, *point)).all(), point


def exact_t_cdf(x, df):
    return mpmath.betainc(df / 2, 0.5, 0, df / (df + x * x), regularized=True) / 2


def exact_t_pdf(x, df):
    return (1 + x * x / df) ** (-(df + 1) / 2) / mpmath.sqrt(df) / mpmath.beta(df / 2, 0.5)


TAILS = [
    (
        "t.logcdf",
        exact_t_cdf,
        [(-1e200, 3), (-1e5, 100), (-40, 2000), (-30, 5), (-9, 300), (-2, 1e6), (-30, 12e3)],
    ),
    ("t.logpdf", exact_t_pdf, [(1e200, 3), (1.5, 41), (1.5, 1e7), (0.01, 2)]),
    ("gamma.logcdf", lambda x, a: mpmath.gammainc(a, 0, x, regularized=True), [(1e-90, 5), (1100, 2500)]),
    ("gamma.logsf", lambda x, a: mpmath.gammainc(a, x, regularized=True), [(470, 0.5), (2400, 1200.5)]),
    ("beta.logcdf", lambda x, a: mpmath.betainc(a, 900, 0, x, regularized=True), [(1e-99, 4), (0.17, 900)]),
    (
        "beta.logsf",
        lambda x, a: mpmath.betainc(900, a, 0, 1 - x, regularized=True),
        [(0.7, 2), (1e-20, 0.01)],
    ),
]


@pytest.mark.parametrize(("call", "exact", "points"), TAILS, ids=[row[0] for row in TAILS])
def test_tails(call, exact, points):
    method = both(*call.split("."))[0]
    function = (lambda x, a: method(x, a, 900)) if call.startswith("beta") else method
    for x, a in np.array(points, float):
        with mpmath.workdps(70):
            h = mpmath.mpf("1e-20")
            value, moved_x, moved_a = (
                mpmath.log(exact(x * (1 + i * h), a * (1 + j * h))) for i, j in [(0, 0), (1, 0), (0, 1)]
            )
            slopes = [float((moved_x - value) / (x * h)), float((moved_a - value) / (a * h))]
        assert_allclose(function(x, a), float(value), rtol=1e-13)
        assert_allclose(gradients(function, x, a), slopes, rtol=1e-10)


def test_t_is_smooth_at_zero_and_tends_to_the_normal():
    t, x = at.stats.t, np.array([-30, -2, 0, 1e-9, 3])
    for df in (3.0, 1e9, inf):
        for method in ("logpdf", "cdf", "logcdf"):
            ours, theirs = both("t", method)
            require_close(ours(x, df), theirs(x, df))
        assert_allclose(gradients(t.cdf, x, df)[0], stats.t.pdf(x, df), rtol=1e-11)
    assert_allclose(t.cdf(1e-9, 1), 0.5 + 1e-9 / np.pi, rtol=1e-15)
    assert_allclose(at.hessian(t.logpdf)(0.0, 3.0), -4 / 3)
    assert_allclose(at.hessian(t.cdf)(0.0, 3.0), 0, atol=1e-15)


def test_poisson_with_a_mean_of_zero():
    poisson, k = at.stats.poisson, np.arange(4)
    assert_allclose(at.jacobian(lambda mu: poisson.pmf(k, mu))(0.0), [-1, 1, 0, 0])
    assert_allclose(at.hessian(lambda mu: poisson.pmf(k, mu))(0.0), [1, -2, 1, 0])
    assert_allclose(at.jacobian(lambda mu: poisson.cdf(k, mu))(0.0), [-1, 0, 0, 0])
    assert at.grad(lambda mu: poisson.logpmf(0, mu))(0.0) == -1


def test_parameters():
    with pytest.raises(TypeError, match=r"\(a, loc=0, scale=1\).*'a'"):
        at.stats.gamma.pdf(1.0, scale=2)
    with pytest.raises(TypeError, match="scale"):
        at.stats.poisson(1.0, scale=2)
    with pytest.raises(TypeError, match="real arguments"):
        at.stats.norm.pdf(1j)
    require_close(at.stats.poisson.logpmf(np.uint8([200]), 300), stats.poisson.logpmf([200], 300))
    mean = at.Variable(0.0)
    frozen = at.stats.norm(mean)
    mean.assign(1.0)
    with at.GradientTape() as tape:
        value = frozen.logpdf(3.0)
    assert tape.gradient(value, mean) == 2
    assert pickle.loads(pickle.dumps(frozen)).logpdf(3.0) == value


ALPHA = np.array([0.5, 1, 3])


def test_dirichlet():
    points = np.random.default_rng(0).dirichlet(ALPHA, 4).T
    for x in (points, points[:2], points[:, 0], points[:2, 0], points[:, :1], [0.5, 0, 0.5], [0.5, 0.5, 0]):
        require_close(at.stats.dirichlet.logpdf(x, ALPHA), stats.dirichlet.logpdf(x, ALPHA))
        require_close(at.stats.dirichlet(ALPHA).pdf(x), stats.dirichlet.pdf(x, ALPHA))
    inputs = st.tuples(tensors((2, 2), domain=(0.1, 0.4)), tensors(3, domain=(0.5, 4)))
    check_op(at.stats.dirichlet.logpdf, inputs, max_examples=1)


@pytest.mark.parametrize(
    ("x", "alpha"), [([0.2, 0.2, 0.2], ALPHA), ([0.7, 0.7], ALPHA), ([0, 0.5], ALPHA), ([0.2, 0.2], -ALPHA)]
)
def test_dirichlet_off_its_domain(x, alpha):
    for module in (stats, at.stats):
        with pytest.raises(ValueError):
            module.dirichlet.logpdf(x, alpha)
    for f in (at.stats.dirichlet.logpdf, at.grad(at.stats.dirichlet.logpdf)):
        with pytest.raises(ValueError, match="must"):
            at.vmap(f)(np.array([x]), alpha[None])
        with pytest.raises(ValueError, match="must"):
            at.function(f)(np.array(x), alpha)


COV = np.array([[2, 0.5, 0], [0.5, 1, 0.2], [0, 0.2, 3]])
FLAT = np.array([[1.0, 0], [2, 1], [0, -1]])


@pytest.mark.parametrize(
    ("shape", "parameters"),
    [
        *[(shape, (ALPHA, COV)) for shape in [(3,), (1, 3), (4, 3), (2, 1, 4, 3), (), (0, 3)]],
        *[((2, 3), pair) for pair in [(None, COV), (ALPHA, 2), (ALPHA, ALPHA), (ALPHA, None)]],
        *[(shape, pair) for shape in [(), (4,), (4, 1)] for pair in [(), (1, 2), ([1], [[2]])]],
    ],
)
def test_multivariate_normal(shape, parameters):
    ours, theirs = at.stats.multivariate_normal, stats.multivariate_normal
    x = np.random.default_rng(0).normal(size=shape)
    require_close(ours.logpdf(x, *parameters), theirs.logpdf(x, *parameters))
    require_close(ours(*parameters, allow_singular=True).pdf(x), theirs.pdf(x, *parameters))
    require_close(ours(*parameters).entropy(), theirs.entropy(*parameters))


def test_multivariate_normal_derivatives():
    normal = at.stats.multivariate_normal
    inputs = st.tuples(tensors((2, 3)), tensors(3), matrices(3, positive_definite=True))
    check_op(lambda x, mean, a: normal.logpdf(x, mean, (a + a.T) / 2), inputs, max_examples=1)
    check_gradients(lambda a: normal.entropy(None, a @ a.T), np.eye(3))  # repeated eigenvalues
    assert_allclose(at.grad(normal.entropy, 1)(ALPHA, COV), np.linalg.inv(COV) / 2)


def test_singular_covariance():
    ours, theirs, cov = at.stats.multivariate_normal, stats.multivariate_normal, FLAT @ FLAT.T
    x = np.array([FLAT @ [0.3, -1], [1, 1, 5]])
    require_close(ours.logpdf(x, None, cov, True), theirs.logpdf(x, None, cov, True))
    require_close(ours.entropy(None, cov), theirs.entropy(None, cov))
    check_gradients(lambda a, u: ours.logpdf(a @ u, None, a @ a.T, True), FLAT, np.array([0.3, -1]))
    with pytest.raises(np.linalg.LinAlgError):
        ours.logpdf(x, None, np.diag([1.0, 0, 1]))
    for entropy in (ours.entropy, at.function(lambda mean, cov: ours.entropy(mean, cov))):
        with pytest.raises(ValueError, match="semidefinite"):
            entropy(None, -COV)
    with pytest.raises(ValueError, match="does not fit"):
        ours.logpdf(x, ALPHA, np.eye(2))
