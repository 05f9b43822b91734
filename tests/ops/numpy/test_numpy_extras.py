"""Polynomials, histograms, selections and writes: NumPy's results, their derivatives, and compiled forms."""

import warnings

import numpy as np
import pytest
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import autotape as at
from autotape.core.tree import flatten
from autotape.errors import UnsupportedError
from autotape.ops.declare import FUNCTIONS
from autotape.testing import check_gradients, check_op

RNG = np.random.default_rng(0)
X, Y = np.array([0.31, -1.2, 0.77, 1.9, -0.45, 1.13]), np.array([1.4, 0.6, -0.83, 0.21, 2.2, -1.7])
M, MASK, REPEATS = RNG.normal(size=(3, 4)), X > 0.5, np.array([1, 4, 1, -5, 0, 4])
GAPS = np.where(np.arange(12).reshape(3, 4) % 5 == 1, np.nan, 0)


def after(write):
    """From a function that writes into `x` to one that gives the result."""

    def call(x, y):
        x = x * 1
        write(x, y)
        return x

    return call


def set_flat(x, y):
    grid = x.reshape(2, 3).T
    grid.flat[1::2] = y[:2]
    grid.flat[-2] = y[5] * grid.flat[0] + np.sum(grid.flat)


# Functions of two vectors, which compile.
STATIC = {
    "polyfit": lambda x, y: np.polyfit(x, y, 2),
    "polyfit_full": lambda x, y: np.polyfit(x, y, 1, 1e-6, True, 1 + y * y)[:4],
    "polyfit_cov": lambda x, y: np.polyfit(x, np.stack([y, x * y], 1), 1, w=1 + y * y, cov=True),
    "polyfit_unscaled": lambda x, y: np.polyfit(x, y, 1, cov="unscaled"),
    "vander": lambda x, y: (np.vander(x - x[0], 4), np.vander(y[:3], increasing=True), np.vander(x, 0)),
    "polyder": lambda x, y: (np.polyder(x, 2), np.polyder(y[:2], 3), np.polyder(y, 0)),
    "polyint": lambda x, y: (np.polyint(x), np.polyint(x, 2, y), np.polyint(x, 2, y[0])),
    "polyadd": lambda x, y: (np.polyadd(x, y[:2]), np.polysub(x[0], y), np.polymul(x, y[:3])),
    "polydiv": lambda x, y: (np.polydiv(x, 2 * y[:3] / y[0]), np.polydiv(x[:2], y), np.polydiv(x, 2)),
    "poly": lambda x, y: (np.poly(x[:4]), np.poly(y[:4].reshape(2, 2))),
    "piecewise": lambda x, y: np.piecewise(x, [x > 1, x < 0], [lambda v: y[0] * np.log(v), y[1], np.sqrt]),
    "piecewise_single": lambda x, y: np.piecewise(x, x > 0, [lambda v, a: np.ones_like(v) * a + v**2], y[0]),
    "piecewise_scalar": lambda x, y: np.piecewise(x[0], [x[0] < 0, x[0] >= 0], [lambda v: np.log(v), np.exp]),
    "windows": lambda x, y: (sliding_window_view(x, 3), sliding_window_view(y, (2, 3), (0, 0))),
    "windows_2d": lambda x, y: sliding_window_view(np.outer(x[:3], y[:4]), (2, 3)),
    "along_axis": lambda x, y: np.apply_along_axis(
        lambda v, k: np.outer(v, v[:2]) * k, 1, x[:2, None, None] * y.reshape(3, 2), k=y[0]
    ),
    "over_axes": lambda x, y: np.apply_over_axes(np.prod, x.reshape(1, 2, 3) + y[0], [0, -1]),
    "unwrap": lambda x, y: (np.unwrap(4 * x), np.unwrap(3 * x.reshape(3, 2), 2.0, 0, period=y[0])),
    "histogram": lambda x, y: (np.histogram(x, 3), np.histogram(x, 4, density=True, weights=y)),
    "histogram_range": lambda x, y: np.histogram(x, 3, (-1, y[0]), True),
    "histogram_edges": lambda x, y: np.histogram(x, np.sort(y[:4]), weights=y, density=True),
    "histogram2d": lambda x, y: (
        np.histogram2d(x, y, (2, 3), None, True, y),
        np.histogram2d(x, y, [-1, 0, 2]),
    ),
    "histogramdd": lambda x, y: np.histogramdd(
        np.stack([x, y], 1), [2, [-1, 0, 3]], [(0, 1), None], weights=y
    ),
    "put": after(lambda x, y: np.put(x.reshape(2, 3), REPEATS, y[:4])),
    "put_modes": after(lambda x, y: (np.put(x, [-3, 9], y, "clip"), np.put(x, 8, y[3], "wrap"))),
    "put_along_axis": after(lambda x, y: np.put_along_axis(x.reshape(2, 3), np.array([[2], [0]]), y[0], 1)),
    "putmask": after(lambda x, y: np.putmask(x, x > 0.5, y[:4])),
    "place": after(lambda x, y: np.place(x, x > 0.5, y[:2])),
    "copyto": after(lambda x, y: (np.copyto(x, y, where=x > 0.5), np.copyto(x[:1], 2))),
    "flat": after(set_flat),
    "maximum_at": after(lambda x, y: np.maximum.at(x, REPEATS, y)),
    "minimum_at": after(lambda x, y: np.minimum.at(x, REPEATS, y)),
    "multiply_at": after(lambda x, y: np.multiply.at(x, REPEATS, y - y[0])),
    "divide_at": after(lambda x, y: np.divide.at(x.reshape(3, 2), [0, 0, 2], y.reshape(3, 2))),
    "logaddexp_at": after(lambda x, y: np.logaddexp.at(x, REPEATS, y)),
    "reduceat": lambda x, y: [f.reduceat(x, [0, 4, 1]) for f in (np.maximum, np.multiply, np.subtract)],
    "choose": lambda x, y: (
        np.choose(REPEATS, [x, y[0], 2], mode="wrap"),
        np.choose(x > 0, np.stack([x, y])),
    ),
    "resize": lambda x, y: (np.resize(x, (2, 7)), np.resize(y, 2), np.resize(x[:0], 2)),
    "ediff1d": lambda x, y: np.ediff1d(x.reshape(2, 3), y[:2], 1),
    "geomspace": lambda x, y: (np.geomspace(x[:2], x[:2] * y[4], 4, axis=1), np.geomspace(1, y[0], 3, False)),
    "logspace": lambda x, y: (np.logspace(x[0], 1, 3), np.logspace(x[0], y[0], 3, base=y[:2], axis=-1)),
    "nancumsum": lambda x, y: (np.nancumsum(x[:4] + GAPS, 1), np.nancumprod(y[:4] + GAPS)),
    "nanquantile": lambda x, y: (
        np.nanquantile(x[:4] * M + GAPS, y[1:4:2], 1),
        np.nanpercentile(x[:4] * M + GAPS, 30, keepdims=True),
    ),
    "i0": lambda x, y: np.i0(x - x[0]),
    "modf": lambda x, y: (np.modf(x), np.frexp(y), np.ldexp(x, REPEATS)),
    "sort_complex": lambda x, y: (np.sort_complex(x), np.sort_complex(x + 1j * y)),
    "cond": lambda x, y: [np.linalg.cond(x[:4].reshape(2, 2), p) for p in (None, -2, 1, "fro")],
}
# Functions whose shapes or dtypes depend on values.
DYNAMIC = {
    "roots": lambda x, y: (np.roots(x[:4]), np.roots(np.poly(y[:3])), np.roots(x[:1])),
    "poly_complex": lambda x, y: np.poly(x[:3] + 1j * y[:3]),
    "compress": lambda x, y: (np.compress(y[:2] > 1, x.reshape(3, 2), 1), np.extract(y > 0, x)),
    "trim_zeros": lambda x, y: [np.trim_zeros(x * MASK * (X != 1.13), trim) for trim in ("fb", "f", "B")],
    "auto_bins": lambda x, y: np.histogram(x, "sturges", density=True),
    "piecewise_mean": lambda x, y: np.piecewise(x, [x > 0], [lambda v: v - v.mean()]),
    "piecewise_length": lambda x, y: np.piecewise(x, [x > 0], [lambda v: v * (y[0] / len(v))]),
    "piecewise_position": lambda x, y: np.piecewise(x, [x > 0], [lambda v: v * np.arange(len(v))]),
    "emath": lambda x, y: (np.emath.sqrt(x), np.emath.log(x * x), np.emath.power(x, y), np.emath.logn(2, y)),
    "sets": lambda x, y: [
        f(x, np.append(y, x[1])) for f in (np.union1d, np.intersect1d, np.setdiff1d, np.setxor1d)
    ],
}
CASES = STATIC | DYNAMIC


def assert_same(found, expected, rtol=1e-10):
    for ours, theirs in zip(flatten(found)[0], flatten(expected)[0], strict=True):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert_allclose(ours, theirs, rtol=rtol, atol=rtol)


def like_numpy(f, *arrays, rtol=1e-10):
    assert_same(f(*map(at.tensor, arrays)), f(*map(np.array, arrays)), rtol)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_results_are_numpys(name, dtype):
    like_numpy(CASES[name], X.astype(dtype), Y.astype(dtype), rtol=1e-10 if dtype is np.float64 else 1e-4)


@pytest.mark.parametrize("name", CASES)
def test_first_derivatives(name):
    check_gradients(CASES[name], X, Y, order=1)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_every_property(name):
    check_op(CASES[name], st.just((at.tensor(X), at.tensor(Y))), max_examples=1)


USUAL = ["polyfit", "piecewise", "windows", "histogram", "along_axis", "place", "maximum_at"]


@pytest.mark.parametrize(
    "name", [x if x in USUAL else pytest.param(x, marks=pytest.mark.slow) for x in STATIC]
)
def test_compiled(name):
    compiled = at.function(STATIC[name])
    for x in (X, 1.1 * X[::-1]):
        assert_same(compiled(x, Y), STATIC[name](x, Y))


@pytest.mark.parametrize("name", DYNAMIC)
def test_what_needs_values_is_still_right_under_function(name):
    compiled = at.function(DYNAMIC[name])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for x in (X, -X):
            assert_same(compiled(x, Y), DYNAMIC[name](x, Y))


@pytest.mark.parametrize("name", [key for key in FUNCTIONS if key.startswith("polynomial.")])
def test_series(name):
    _, module, short = name.split(".")
    theirs, cube = getattr(getattr(np.polynomial, module), short), M.reshape(3, 2, 2)
    calls = {
        "val": [(X, Y), (0.3, M), (X[:4], M, False), (X, M), (X, 2)],
        "val2d": [(X, Y, M)], "grid2d": [(X, Y[:2], M)],
        "val3d": [(X, Y, X, cube)], "grid3d": [(X, Y, X, cube)],
        "vander": [(M, 3), (2, 0)], "fit": [(X, Y, 2), (X, Y, [3, 0], None, True, 1 + Y * Y)],
    }  # fmt: skip
    for arguments in next(given for ending, given in calls.items() if short.endswith(ending)):
        assert_same(FUNCTIONS[name](*arguments), theirs(*arguments))


def test_series_are_differentiable_in_their_coefficients_under_function():
    gradient = at.function(at.grad(lambda c: np.polynomial.legendre.legval(X, c).sum()))(Y)
    assert_allclose(gradient, np.polynomial.legendre.legvander(X, 5).sum(0))


def test_integers_keep_numpys_dtypes():
    whole = np.array([3, 0, 7, 7, 1, 12])
    for name in (
        "polyfit",
        "vander",
        "polyint",
        "polydiv",
        "histogram",
        "minimum_at",
        "multiply_at",
        "place",
    ):
        like_numpy(STATIC[name], whole, whole[::-1] + 1)
    like_numpy(lambda x: (np.unwrap(x, period=4), np.unwrap(x, period=5), np.unwrap(x), np.poly(x)), whole)


def test_a_step_of_half_a_period_keeps_its_sign():
    like_numpy(lambda x: np.unwrap(x, period=2.0), [0, 1, 0, 1.001, 0, 3, -0.999])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_samples_on_edges_fall_into_numpys_bins(dtype):
    x = np.linspace(-0.3, 0.7, 31).astype(dtype)
    for f in (lambda x: np.histogram(x, 30), lambda x: np.histogram(x, 5, (0.0, 0.5))):
        like_numpy(f, x, rtol=0)
        assert_same(at.function(f)(x), f(x), 0)
    for few in ([], [2.0], [np.nan, 0.2, np.inf]):
        like_numpy(lambda x: np.histogram(x, 2, (0, 1) if len(x) > 1 else None), few)


def test_ties_share_the_gradient_of_maximum_at():
    f = after(lambda x, y: np.maximum.at(x, [0, 0, 0, 1, 1], y))
    x, y = np.array([2.0, 0, 5]), np.array([2.0, 1, 2, 3, 3])
    assert_same(
        at.grad(lambda p: f(*p).sum())((x, y)), (np.array([1, 0, 3]) / 3, np.array([2, 0, 2, 3, 3]) / 6)
    )
    with np.errstate(invalid="ignore"):
        like_numpy(f, [np.nan, -np.inf, 0], [1, np.inf, 2, np.nan, 4])


@pytest.mark.parametrize("method", ["hazen", "nearest", "midpoint", "inverted_cdf"])
def test_nanquantile_by_other_methods(method):
    weights = {"weights": 1 + M**2} if method == "inverted_cdf" else {}
    like_numpy(lambda x: np.nanquantile(x, [0, 0.4, 1], 0, method=method, **weights), M + GAPS)
    assert np.isnan(at.nanquantile([np.nan], 0.5, method=method))


def test_windows_are_read_only_views():
    x = at.tensor(X)
    windows = sliding_window_view(x, 2)
    x[1] = 9.0
    assert_array_equal(windows[:2], [[X[0], 9], [9, X[2]]])
    with pytest.raises(ValueError, match="read-only"):
        windows[0] = 1.0
    with pytest.raises(UnsupportedError, match="writeable"):
        sliding_window_view(x, 2, writeable=True)


def test_a_leading_zero_is_dropped_only_if_no_slope_is_lost():
    p = np.array([0.0, 1, -3, 2, 0])
    like_numpy(lambda p: (np.polymul(p, p), np.roots(p), np.poly(np.roots(p + 1))), p)
    for f in (np.roots, lambda p: np.polymul(p, [1, 1])):
        with pytest.raises(at.GradientError, match="leading zeros"):
            at.grad(lambda p, f=f: f(p).sum())(p)
    with pytest.raises(ValueError, match="convolve"):
        at.vmap(lambda p: np.polymul(p, p))(p[None])


@pytest.mark.parametrize("excess", [0.0, 0.9e-8, 1.1e-8])
def test_a_remainder_loses_negligible_terms_unless_it_is_differentiated(excess):
    u, v = np.array([1, 1, 1 + excess, 3]), np.array([1.0, 0, 1])
    like_numpy(np.polydiv, u, v)
    assert_allclose(at.grad(lambda u: np.polyval(np.polydiv(u, v)[1], 2.0))(u), [-2, -1, 2, 1])


def test_a_deficient_fit_warns():
    with pytest.warns(np.exceptions.RankWarning):
        like_numpy(lambda x, y: np.polyfit(x, y, 3), X[:2], Y[:2])


def test_a_singular_matrix_has_an_infinite_condition_number():
    like_numpy(lambda a: np.linalg.cond(a, 1), [np.ones((2, 2)), np.zeros((2, 2)), np.eye(2)])


def test_a_piece_that_nothing_selects_leaves_the_derivatives_alone():
    def f(a):
        return np.piecewise(a * X, [a * X < -9], [lambda v: a * np.sqrt(-9 - v), lambda v: v**3]).sum()

    assert_allclose(at.function(at.grad(at.grad(f)))(2.0), 12 * np.sum(X**3))


def test_the_graph_of_apply_along_axis_does_not_grow():
    f = at.function(lambda x: np.apply_along_axis(lambda v: np.sin(v) @ v, 1, x))
    assert len(f.trace(np.ones((300, 3))).nodes) == len(f.trace(np.ones((600, 3))).nodes)


BAD = [
    lambda x: np.polyfit(x, x[:2], 1),
    lambda x: np.polyfit(x, x, -1),
    lambda x: np.polyfit(x, x, 5, cov=True),
    lambda x: np.polyint(x, 3, [1, 2]),
    lambda x: np.histogram(x * np.nan),
    lambda x: np.histogram(x, 0),
    lambda x: np.histogram(x, x),
    lambda x: np.histogram(x, 2, (1, 0)),
    lambda x: np.histogram(x, "auto", weights=x),
    lambda x: np.piecewise(x, [x > 0], [1, 2, 3]),
    lambda x: sliding_window_view(x, 7),
    lambda x: np.put(x, 6, 1),
    lambda x: np.place(x, x > 0, []),
    lambda x: np.copyto(x, 1j),
    lambda x: np.choose([-1], [x, x]),
    lambda x: np.geomspace(x * 0, 1),
]


@pytest.mark.parametrize("f", BAD)
def test_errors_are_of_numpys_class(f):
    with pytest.raises((TypeError, ValueError, IndexError)) as theirs:
        f(X.copy())
    with pytest.raises(theirs.type):
        f(at.tensor(X))
