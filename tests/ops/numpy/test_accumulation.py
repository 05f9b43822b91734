"""Sums and counts in narrow dtypes, and squares that leave the range of any."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autotape as at
from autotape.kernels.library import gathers
from autotape.kernels.library.reductions import LONG_SUM

HALF, N = np.float16, 70_000
MODES = [pytest.param(lambda f: f, id="eager"), pytest.param(at.function, id="compiled")]
KEEP = np.ones((N, 2), bool)


def added_at(x):
    total = at.zeros(2, x.dtype)
    np.add.at(total, np.arange(N * 2) % 2, x.ravel())
    return total


CALLS = {
    "sum": lambda x: x.sum(0),
    "mean": lambda x: (4 * x).mean(0),
    "mean_where": lambda x: (4 * x).mean(0, x.dtype, where=KEEP),
    "max": lambda x: x.max(0),
    "min": lambda x: x.min(),
    "var": lambda x: (8 * x).var(0),
    "std": lambda x: (8 * x).std(0),
    "nanmean": lambda x: np.nanmean(x, 0),
    "nanvar": lambda x: np.nanvar(x, 0),
    "nanstd": lambda x: np.nanstd(x, 0),
    "nanmax": lambda x: np.nanmax(x),
    "average": lambda x: np.average(x, 0, 4 * x),
    "cumsum": lambda x: x.cumsum(0)[-1],
    "einsum": lambda x: np.einsum("ij,ik,l->jk", 4 * x, 4 * x, np.array([1 / 64], x.dtype)),
    "matmul": lambda x: x.T @ x,
    "dot": lambda x: np.dot(x[:, 0], x[:, 1]),
    "vecdot": lambda x: np.vecdot(x, x, axis=0),
    "convolve": lambda x: np.convolve(x[:5000, 0], x[:5000, 1], "valid"),
    "trapezoid": lambda x: np.trapezoid(x, axis=0),
    "add_at": added_at,
    "logsumexp": lambda x: at.logsumexp(x / 64, 0),
    "softmax": lambda x: at.nn.softmax(x / 64, 0)[1],
    "log_softmax": lambda x: at.nn.log_softmax(x / 64, 0)[1],
    "cross_entropy": lambda x: at.nn.cross_entropy(x.T / 64, np.array([0, 1])),
    "norm": lambda x: np.linalg.norm(8 * x, axis=0),
    "norm_3": lambda x: np.linalg.vector_norm(x, ord=3),
    "cov": lambda x: np.cov(8 * x.T, dtype=x.dtype),
    "corrcoef": lambda x: np.corrcoef(8 * x.T, dtype=x.dtype),
    "quantile": lambda x: np.quantile(x, np.array(0.875, x.dtype)),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", CALLS)
def test_float16_agrees_with_float64(name, mode):
    def both(x):
        value, pullback = at.vjp(CALLS[name], x)
        return value, *pullback(np.full(value.shape, 16, x.dtype))

    x = np.where(np.arange(N)[:, None] % 4, 0.5, [0.125, 0.25])
    for found, expected in zip(mode(both)(at.tensor(x, HALF)), both(at.tensor(x)), strict=True):
        assert found.dtype == HALF
        # Gradients this small are subnormal on the way, with few digits.
        assert_allclose(found, expected, 4e-3, 4e-3 * abs(expected).max().item() + 1e-5)


@pytest.mark.parametrize("mode", MODES)
def test_float16_gradients_of_broadcasts_and_gathers(mode):
    def total(b):
        return sum(
            y.astype(np.float32).sum() for y in (b + np.zeros((5000, 2), HALF), b[np.zeros(5000, int)])
        )

    assert mode(at.grad(total))(np.zeros(2, HALF)).tolist() == [10_000, 5000]


def test_float16_in_forward_mode_and_batches():
    x = np.ones((N, 2), HALF)
    for f in (np.mean, np.max, np.nanmean, np.nanmax):
        assert at.jvp(f, (x,), (x,))[1] == pytest.approx(1, rel=5e-3)
    assert at.vmap(np.mean, 1)(x).tolist() == [1, 1]


def test_float16_steps_that_would_overflow():
    large = at.tensor([60_000, 60_000], HALF)
    assert np.nanmedian(large) == np.trapezoid(large) == 60_000
    assert np.vecdot(large[None], np.array([[2, -2]], HALF)) == 0
    assert np.var(large, mean=np.float32(0)).dtype == np.float32
    assert at.full((1000, 2), 0.1, HALF).sum(0).tolist() == [100, 100]


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("count", [LONG_SUM, LONG_SUM + 1])
def test_long_sums_are_formed_in_double_precision(count, dtype):
    terms = np.ones((count, 20), dtype)
    terms[0] = 2**24  # after which single precision loses each 1
    expected = 2**24 + (LONG_SUM if count > LONG_SUM else 0)
    places = np.zeros(count, int)
    totals = [
        at.cumsum(terms, 0).numpy()[-1],
        *[gathers.scatter_add(terms, [places], (rows, 20))[0] for rows in (1, count // 4, count // 4 + 1)],
        gathers.scatter_add(terms[:, 0], [places], (3,))[0],
        *([at.sum(terms, 0).numpy()] if dtype is np.complex64 else []),
    ]
    for total in totals:
        assert total.dtype == dtype
        assert_array_equal(total, expected)


@pytest.mark.parametrize("rows", [2, 10**5])
def test_a_long_scatter_add_into_few_or_many_rows(rows):
    rng = np.random.default_rng(0)
    values, places = rng.normal(size=(10_000, 33)).astype(np.float32), rng.integers(rows, size=10_000)
    expected = np.zeros((rows, 33))
    np.add.at(expected, places, values)
    assert_allclose(gathers.scatter_add(values, [places], expected.shape), expected, 1e-6, 1e-6)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("dtype", "far"), [(np.float32, 1e30), (np.float64, 1e200)])
@pytest.mark.parametrize("f", [np.std, np.nanstd, lambda x: np.std(x, where=[True, True, True, False])])
@pytest.mark.filterwarnings("error")
def test_std_outside_the_range_of_its_squares(f, dtype, far, mode):
    x, run, info = np.array([1, 2, 4, -3], dtype), mode(at.value_and_grad(f)), np.finfo(dtype)
    value, gradient = run(x)
    assert_allclose(value, f(x), 4 * info.eps)
    edges = [info.max**0.25, info.tiny**0.25, info.max**0.5, (info.tiny / info.eps) ** 0.5]
    for scale in (far, 1 / far, *[edge * side for edge in edges for side in (0.1, 10)]):
        found = run(x * dtype(scale))
        assert_allclose(found[0], value * scale, 8 * info.eps)
        assert_allclose(found[1], gradient, atol=8 * info.eps)


@pytest.mark.parametrize("mode", MODES)
def test_correlations_do_not_depend_on_scale(mode):
    x = np.random.default_rng(0).normal(size=(3, 9))
    assert_allclose(mode(lambda x: at.corrcoef(x))(x * [[1e200], [1], [1e-200]]), np.corrcoef(x), 1e-13)
