"""Priors, counts and quantiles against scipy.stats, and the truncated normal against mpmath."""

from math import inf, nan

import mpmath as mp
import numpy as np
import pytest
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import autotape as at
from autotape.testing import check_gradients, check_op, tensors

# The first parameters of each are good ones.
POSITIVE, CHANCES = [2.5, 0.4, 0, -1, nan], [0.3, 0, 1, 1.5, nan]
SHAPES = {
    **{
        name: []
        for name in ["norm", "cauchy", "halfcauchy", "halfnorm", "expon", "uniform", "laplace", "logistic"]
    },
    **{name: [POSITIVE] for name in ["lognorm", "invgamma", "gamma", "chi2", "t", "poisson"]},
    "beta": [POSITIVE, POSITIVE],
    "truncnorm": [[-0.5, -inf, 1.5, nan], [2.25, inf, 1.0]],
    "bernoulli": [CHANCES],
    "binom": [[7, 0, 2.5, -1], CHANCES],
    "nbinom": [POSITIVE, CHANCES],
}
COUNTS = ["poisson", "bernoulli", "binom", "nbinom"]


def methods(name):
    return [p + m for m in ("pmf" if name in COUNTS else "pdf", "cdf", "sf") for p in ("", "log")]


def good(name):
    return [float(values[0]) for values in SHAPES[name]]


@pytest.mark.parametrize("name", SHAPES)
def test_values_and_quantiles_are_scipys(name):
    ours, theirs = getattr(at.stats, name), getattr(stats, name)
    place = {"loc": [0, -1]} if name in COUNTS else {"loc": [0, -1, 0], "scale": [1, 2.5, -1]}
    shapes = [np.reshape(x, (-1, *[1] * (i + 1))) for i, x in enumerate(SHAPES[name])]
    for method in [*methods(name), "ppf", "isf"]:
        x = [-3, 0, 0.01, 0.31, 0.5, 0.8, 0.99, 1, 2, 2.5, 7, 20, nan]
        x = np.reshape(x, (-1, 1, 1, 1))
        with np.errstate(all="ignore"):
            want = getattr(theirs, method)(x, *shapes, **place)
            if name in COUNTS and method == "logcdf":  # SciPy overlooks a bad p from the last count on
                want = np.where(np.isnan(theirs.sf(x, *shapes, **place)), nan, want)
        got = getattr(ours(*shapes, **place), method)(x)
        assert_allclose(got.numpy(), want, rtol=1e-9, atol=1e-15, strict=True, err_msg=method)
        single = getattr(ours, method)(np.float32([0.25, 1]), *good(name))
        assert single.dtype == np.float32
        assert_allclose(single, getattr(theirs, method)([0.25, 1], *good(name)), rtol=1e-5, atol=1e-7)
        assert getattr(ours, method)(np.zeros((2, 0)), *good(name)).shape == (2, 0)
    assert ours.cdf([-inf, inf], *good(name)).tolist() == [0, 1]
    assert getattr(ours, methods(name)[0])([-inf, inf], *good(name)).tolist() == [0, 0]


def everything(name):
    """A function of all that has a slope and that test_stats.py leaves out, and values for it."""
    ours = getattr(at.stats, name)
    if name in COUNTS:
        fixed = good(name)[: name == "binom"]
        return (
            lambda *p: (
                [getattr(ours, m)([0, 0], *fixed, *p) for m in methods(name)]
                + [
                    ours.logpmf(1, *fixed, *p),
                    ours.cdf(3, *fixed, *p),
                ]
            ),
            good(name)[len(fixed) :],
        )
    chosen = [*methods(name) * (name not in ("norm", "gamma", "chi2", "beta", "t")), "ppf", "isf"]
    arguments = [np.array([0.1, 0.45, 0.9]), *good(name), -0.2, 1.3]
    return lambda *args: [getattr(ours, m)(*args) for m in chosen], arguments


COSTLY = ["beta", "invgamma", "t", "chi2", "gamma", "truncnorm", "nbinom"]


@pytest.mark.parametrize("name", COSTLY)
def test_one_derivative(name):
    function, arguments = everything(name)
    check_gradients(function, *arguments, order=1)


@pytest.mark.parametrize("name", [pytest.param(x, marks=[pytest.mark.slow] * (x in COSTLY)) for x in SHAPES])
def test_two_derivatives(name):
    function, arguments = everything(name)
    check_gradients(function, *arguments)


@pytest.mark.slow
@pytest.mark.parametrize("name", SHAPES)
def test_every_property_of_every_method(name):
    function, arguments = everything(name)
    inputs = [tensors(np.shape(x), domain=(np.min(x) - 0.05, np.max(x) + 0.05)) for x in arguments]
    check_op(function, st.tuples(*inputs), max_examples=1)


@pytest.mark.parametrize("name", ["cauchy", "laplace", "logistic", "t"])
def test_slopes_at_the_median(name):
    frozen = getattr(at.stats, name)(*good(name))
    density = frozen.pdf(0).item()
    assert at.grad(frozen.cdf)(0.0) == pytest.approx(density)
    assert at.grad(frozen.ppf)(0.5) == pytest.approx(1 / density)


@pytest.mark.parametrize(
    "name", [name for name in SHAPES if name not in (*COUNTS, "uniform", "beta", "truncnorm")]
)
def test_far_tails(name):
    frozen, q = getattr(at.stats, name)(*good(name)), np.array([1e-100, 1e-12, 0.24, 0.26, 0.74, 0.76])
    assert_allclose(frozen.logcdf(frozen.ppf(q)), np.log(q), rtol=1e-12)
    x = frozen.isf(q)
    assert_allclose(frozen.logsf(x), np.log(q), rtol=1e-12)
    assert_allclose(at.grad(lambda q: frozen.isf(q).sum())(q), -1 / frozen.pdf(x), rtol=1e-9)


@pytest.mark.parametrize("df", [9999.0, 10001.0, 1e6, inf])
def test_t_quantiles_near_the_normal(df):
    q = np.array([1e-300, 1e-24, 1e-22, 0.1, 0.7])
    assert_allclose(at.stats.t.cdf(at.stats.t.ppf(q, df), df), q, rtol=1e-9)


@pytest.mark.parametrize(
    "point",
    [
        (1e4 + 1e-4, 1e4, inf),
        (-40.1, -41, -40),
        (0.5, 0.48, 0.529),
        (0.5, 0.48, 0.531),
        (3 + 1e-9, 3, 4),
        (0, -1, 1),
    ],
)
@pytest.mark.parametrize("method", ["logpdf", "logcdf", "logsf"])
def test_truncated_normal_against_mpmath(method, point):
    def mass(a, b):
        return mp.ncdf(-a) - mp.ncdf(-b) if a > 0 else mp.ncdf(b) - mp.ncdf(a)

    def exact(x, a, b):
        return mp.log({"logpdf": mp.npdf(x), "logcdf": mass(a, x), "logsf": mass(x, b)}[method] / mass(a, b))

    def along(x):
        return getattr(at.stats.truncnorm, method)(x[0], x[1], x[2])

    point = np.array(point, float)
    with mp.workdps(40):
        at_point = [mp.mpf(min(x, 2e4)) for x in point]
        want = [float(mp.diff(exact, at_point, n)) for n in [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)]]
    value, slopes = at.value_and_grad(along)(point)
    assert_allclose([value, *slopes], want, rtol=1e-10, atol=1e-25)


def test_truncated_normal_with_an_infinite_bound_has_finite_slopes():
    def total(v):
        frozen = at.stats.truncnorm((0 - v[0]) / v[1], (inf - v[0]) / v[1], v[0], v[1])
        return frozen.logpdf(1.0) + frozen.cdf(0.7) + frozen.ppf(0.3)

    check_gradients(total, np.array([0.4, 1.5]))
    x = at.stats.truncnorm.ppf(0.3, 50, inf)
    assert at.stats.truncnorm.cdf(x, 50, inf).item() == pytest.approx(0.3, rel=1e-9)


def test_slopes_at_the_ends():
    assert at.jacobian(lambda p: at.stats.binom.pmf([0, 1, 2], 3, p))(0.0).tolist() == pytest.approx(
        [-3, 3, 0]
    )
    assert at.jacobian(lambda p: at.stats.binom.cdf([0, 1, 2], 3, p))(1.0).tolist() == pytest.approx(
        [0, 0, -3]
    )
    assert at.grad(lambda p: at.stats.nbinom.pmf(1, 2.5, p))(1.0) == pytest.approx(-2.5)
    assert at.grad(at.stats.uniform.ppf)(0.0, 1.0, 2.0) == 2
    for name in ("gamma", "lognorm", "invgamma"):
        assert at.grad(getattr(at.stats, name).ppf, 1)(0.0, 2.0) == 0
    with np.errstate(all="ignore"):
        assert not np.isfinite(at.grad(at.stats.truncnorm.ppf)(0.0, 1, 2))
        assert not np.isfinite(at.grad(at.stats.binom.logpmf, 1)(2, 5.0, 0.3))


@pytest.mark.parametrize("method", ["pdf", "ppf"])
@pytest.mark.parametrize("wrap", [lambda f: f, at.function], ids=["eager", "compiled"])
def test_bad_parameters_give_nan_slopes_unless_masked(method, wrap):
    def total(scale, loc, keep):
        return np.sum(np.where(keep, getattr(at.stats.expon, method)(0.5, loc, scale), 0))

    scale, slopes = np.array([2.0, -1.0]), wrap(at.grad(total, (0, 1)))
    in_scale, in_loc = slopes(scale, 0.1, np.array([True, True]))
    assert np.isnan([*in_scale, in_loc]).tolist() == [False, True, True]
    keep = np.array([True, False])
    masked, in_loc = slopes(scale, 0.1, keep)
    assert_allclose(masked, [in_scale[0], 0])
    assert np.isfinite(in_loc)
    assert np.isfinite(at.hessian(total)(scale, 0.1, keep)).all()
    assert np.isfinite(at.jvp(lambda s: total(s, 0.1, keep), (scale,), (np.ones(2),))[1])


def test_compiled_under_scipys_names_and_frozen():
    prior = stats.truncnorm(-1, 2, scale=3)

    def model(x):
        counts = stats.nbinom.logpmf(3, x[0], x) + stats.poisson.ppf(x, 4) + stats.bernoulli(x).logpmf(1)
        return np.sum(prior.logpdf(x) + counts + stats.gamma.ppf(x, x[1]) + stats.halfnorm(scale=x).logpdf(1))

    x = np.array([0.3, 0.6])
    value, slope = at.function(at.value_and_grad(model))(x)
    assert value == pytest.approx(model(x))
    assert_allclose(slope, [(model(x + h) - model(x - h)) / 2e-6 for h in 1e-6 * np.eye(2)], rtol=1e-7)


@pytest.mark.parametrize("name", [name for name in SHAPES if name not in COUNTS])
def test_slopes_of_quantiles_at_0_and_1_are_right_or_not_finite(name):
    frozen, q = getattr(at.stats, name)(*good(name)), np.array([0.0, 1.0])
    for method, sign in [(frozen.ppf, 1), (frozen.isf, -1)]:
        with np.errstate(all="ignore"):
            want = (sign / frozen.pdf(method(q))).numpy()
            for got in (at.grad(lambda q, f=method: f(q).sum())(q), at.jvp(method, (q,), (np.ones(2),))[1]):
                finite = np.isfinite(np.asarray(got))
                assert_allclose(got[finite], want[finite])
