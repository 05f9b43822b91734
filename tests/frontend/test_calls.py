"""Calls that NumPy does not dispatch, writes into its arrays, and masks."""

import cmath
import copy
import functools
import math
from math import exp as exponential

import numba
import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.special
import scipy.stats
from function_support import X, uncompiled
from scipy.linalg import solve
from stories import assert_alike, assert_as_written, assert_differentiates

import autotape as at

POINTS = [0.6, 1.4, 0.3], [1.7, 0.2, 2.6]
TABLE = np.arange(12.0).reshape(4, 3) ** 2


def written(x):
    a = np.zeros((3, 3))
    column, flat = a[:, 1], a.reshape(-1)
    a[0] = x
    column += x**2
    flat[-1] = x.prod()
    a.T[0, 1:] *= 2
    np.fill_diagonal(a[1:, 1:], x[:2])
    np.add.at(a, ([0, 0, 2], [1, 1, 0]), x)
    np.multiply(a, x, out=a)
    return (a * TABLE[:3]).sum() + column[0] + flat[4]


def masks(x):
    y = np.outer(x - 1, [1.0, -2.0, 0.5])
    y[y < 0] *= 0.1
    y[y > 0.9] = np.log(y[y > 0.9])
    rows = y[y[:, 0] < 0]
    y[:, y[0] > 0] = 0.5
    return (
        y[y > 0.01].mean()
        + np.sum(np.sqrt(y[y > 0]))
        + rows.std()
        + (rows @ x).max()
        + len(rows)
        + rows.sum(0)[1]
    )


@numba.njit
def smoothed(x, rate):
    out = np.empty_like(x)
    out[0] = x[0]
    for i in numba.prange(1, len(x)):
        out[i] = rate * out[i - 1] + (1 - rate) * x[i] ** 2
    return out


@numba.vectorize
def ramp(x):
    return x * x if x > 1 else x


def spd(x):
    return np.outer(x, x) + np.diag(x + 1)


@functools.lru_cache
def grid(n):
    return np.linspace(0, 1, n)


SCALAR_FUNCTIONS = {
    "math": lambda x: (
        math.exp(x[0]) + exponential(x[1]) + math.log(x[2], 3) + math.hypot(*x) + math.atan2(x[0], 2)
    ),
    "special math": lambda x: (
        math.erf(x[0]) + math.lgamma(x[1]) + math.pow(x[0], x[2]) + abs(cmath.exp(1j * x[0] + x[1]))
    ),
    "rounding": lambda x: (
        x[0] * (int(x[1]) + math.floor(x[2]) + math.ceil(x[0]) + round(x[1])) + divmod(x[2], 0.25)[1]
    ),
    "sums": lambda x: sum(x) * math.prod(x) + math.fsum(x) + sum([x[0], 1.0], 2) + math.dist(x, [0, 1, 2]),
    "extremes": lambda x: max(x) * min(x[0], 1) + max([x[1], 0.5]) + min(abs(v - 0.9) for v in x),
    "conversions": lambda x: float(x[0]) ** 2 + np.float64(x[1]) + complex(x[0], x[1]).imag + bool(x[0] > 1),
    "array": lambda x: np.array([[x[0], 1], [2.0, x[1] * x[2]]]).prod() + np.asarray(x, dtype=float).dot(x),
    "lists": lambda x: (
        np.sum([x[0], x[1]]) * np.mean((x, x**2)) + np.linalg.norm([x[0], 2]) + np.exp([x[2]])[0]
    ),
    "r_ and c_": lambda x: np.r_[x, 1.0, 0:2, x[0]].cumsum().sum() + np.c_[x, x**2].prod(),
    "filling": lambda x: np.full(2, x[0]).sum() * np.linspace(0, x[1], 4).sum() + np.ones(3).dot(x),
    "table": lambda x: (
        x[0] * TABLE[int(x[2]), x.argmax()] + TABLE[x.argsort()].dot(x)[0] + TABLE.take(x.argmin())
    ),
    "choice": lambda x: [x[0], 2.0, x[2] ** 2][x.argmax()],
    "bincount": lambda x: (
        (np.bincount(x.astype(int), x, minlength=4) ** 2).sum() + np.bincount(x > 1, minlength=2)[1]
    ),
    "copies": lambda x: (
        copy.deepcopy({"a": [x]})["a"][0].sum() + functools.reduce(lambda a, b: a * b, map(math.sin, x))
    ),
    "cache": lambda x: grid(3) @ x,
    "written": written,
    "masks": masks,
    "numba": lambda x: smoothed(x, x[0]).sum() + ramp(x).sum() + np.vectorize(math.cos)(x).sum(),
    "solve": lambda x: (
        solve(spd(x), x).sum() + solve(np.triu(spd(x)), x, assume_a="pos")[0] + scipy.linalg.det(spd(x))
    ),
    "cholesky": lambda x: (
        scipy.linalg.cholesky(spd(x))[0].sum() + scipy.linalg.cho_solve(scipy.linalg.cho_factor(spd(x)), x)[0]
    ),
    "spectra": lambda x: (
        scipy.linalg.eigh(spd(x))[0][0] + scipy.linalg.svdvals(spd(x))[1] + scipy.linalg.expm(-spd(x)).sum()
    ),
    "more linalg": lambda x: (
        scipy.linalg.block_diag(spd(x), x).sum() + scipy.linalg.inv(spd(x))[0, 1] + scipy.linalg.norm(x)
    ),
    "stats": lambda x: (
        scipy.stats.norm.logpdf(x, 0, x[0]).sum()
        + scipy.stats.norm(x[1], 2).cdf(1)
        + scipy.stats.gamma(2.0).pdf(x[2])
    ),
    "multivariate": lambda x: (
        scipy.stats.multivariate_normal(np.zeros(3), np.eye(3)).logpdf(x)
        + scipy.stats.multivariate_normal.pdf(x, cov=spd(x))
    ),
    "special": lambda x: (
        scipy.special.logsumexp(x) + scipy.special.softmax(x)[0] + scipy.special.gammaln(x).sum()
    ),
    "fft": lambda x: abs(scipy.fft.rfft(x, n=4, workers=1)).sum(),
}


@pytest.mark.parametrize("name", SCALAR_FUNCTIONS)
def test_values_and_gradients(name):
    assert_differentiates(SCALAR_FUNCTIONS[name], *POINTS)


@pytest.mark.parametrize("name", ["math", "array", "written", "masks", "numba", "solve", "stats"])
def test_the_conversions_hold_in_uncompiled_code(name):
    with uncompiled():
        assert_differentiates(lambda x: SCALAR_FUNCTIONS[name](x) + len(np.unique(x)), *POINTS)


def test_a_numba_function_by_itself():
    x = at.Variable([0.5, 2.0])
    with at.GradientTape() as tape:
        y = at.function(smoothed)(x, 0.5)
    assert_alike(tape.gradient(y, x), np.array([1.5, 2.0]))


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda s: math.sqrt(-s), ValueError),
        (lambda s: math.log(s - 1), ValueError),
        (lambda s: math.exp(1000 * s), OverflowError),
        (lambda s: 1 / (s - 1), ZeroDivisionError),
        (lambda s: int(np.log(s - 2)), ValueError),
        (lambda s: TABLE[int(9 * s)], IndexError),
        (lambda s: (X[2 * s < X]).max(), ValueError),
    ],
)
def test_what_python_raises_is_raised(f, error):
    with np.errstate(all="ignore"), pytest.raises(error):
        at.function(f)(1.0)


def test_dtypes_are_numpys():
    def f(x):
        counts, single = np.zeros(3, int), np.zeros(3, np.float32)
        counts[:] = x * 3
        single += x
        return counts, single * math.sqrt(abs(x[0])), np.array([1, x[0]], np.float32), np.r_[single, 1.0]

    assert_as_written(f, X, X.astype(np.float32))


@pytest.mark.parametrize("size", [256, 257])
def test_tolist(size):
    f = at.function(lambda x: sum(x.tolist()))
    with uncompiled("tolist") if size > 256 else np.errstate():
        assert f(np.ones(size)) == size


def test_an_option_of_scipys_that_we_lack_is_not_ignored():
    with uncompiled("lacks the option b"):
        assert_as_written(lambda x: scipy.linalg.eigvalsh(spd(x), np.diag(x + 2)), X)


def write_element(x):
    np.zeros(2)[0] = x[0]


@pytest.mark.parametrize(
    "f", [lambda x: math.exp(x[0]), lambda x: np.array([x[0], 1]), lambda x: solve(spd(x), x), write_element]
)
def test_eager_errors_point_to_function(f):
    with pytest.raises((at.GradientError, ValueError)) as caught:
        at.grad(f)(X)
    assert "at.function" in str(caught.value.__cause__ or caught.value)


def test_stand_ins_have_the_types_that_python_would_find():
    def f(x, s):
        kinds = (
            isinstance(x, np.ndarray),
            isinstance(x[0], float),
            isinstance(s, float),
            isinstance(x, at.Tensor),
        )
        return kinds, np.isscalar(x[0]), hasattr(s, "shape"), hasattr(x, "numpy"), np.allclose(x, s)

    assert_as_written(f, (X, 1.0), (at.tensor(X), np.float32(1)), (np.ones(3), 1.0))
