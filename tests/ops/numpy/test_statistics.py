"""Order statistics, averages, covariances, NaN-skipping reductions and the methods of ufuncs."""

import functools
import itertools

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from sample_support import DTYPES, check_at, distinct, same_as_numpy, sample

import autotape as at
from autotape.ops.declare import FUNCTIONS
from autotape.testing import check_gradients

AXES = [None, 0, -1, (2, 0), 3]
METHODS = """linear lower higher nearest midpoint inverted_cdf averaged_inverted_cdf closest_observation
    interpolated_inverted_cdf hazen weibull median_unbiased normal_unbiased unknown"""
SKIPPING = ["nansum", "nanprod", "nanmean", "nanvar", "nanstd", "nanmax", "nanmin"]


@pytest.mark.parametrize("name", ["median", "ptp", "average", *SKIPPING])
def test_reductions_match_numpy(name):
    for dtype, axis, missing in itertools.product(DTYPES, AXES, (0, 0.5)):
        same_as_numpy(getattr(np, name), sample((2, 3, 4), dtype, 1, missing), axis, keepdims=axis == 0)
    same_as_numpy(getattr(np, name), sample(()))
    same_as_numpy(getattr(np, name), sample((2, 0)), 1)


def test_options_of_skipping_reductions():
    x, mask = sample((6, 3), missing=0.4), sample((6, 3), seed=2) > -1
    for name in ("nansum", "nanprod", "nanmax", "nanmin"):
        same_as_numpy(getattr(np, name), x, 1, initial=0.5, where=mask)
    same_as_numpy(np.nanmax, x, 1, initial=nan, where=mask)
    for options in ({"ddof": 1}, {"correction": 2}, {"where": mask}, {"mean": x[:, :1]}, {"dtype": int}):
        same_as_numpy(np.nanstd, x, 1, **options)
    same_as_numpy(np.nanmean, x, 1, np.float32, where=mask)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", SKIPPING)
def test_skipped_elements_and_rows_leave_no_trace(name):
    x, f = np.array([[0.5, nan, 2.0, -1.0], [nan] * 4]), getattr(np, name)
    kept, plain = [0, 2, 3], getattr(np, name[3:])
    for derivative, axes in ((at.grad, 1), (at.hessian, 2)):
        expected = np.zeros((8,) * axes)
        expected[np.ix_(*[kept] * axes)] = derivative(lambda v: plain(np.sin(v)))(x[0, kept])
        found = derivative(lambda v: f(np.sin(v), 1)[0])(x)
        assert_allclose(found.reshape(expected.shape), expected, atol=1e-15)


def test_infinite_extremum_is_not_shared_with_nan():
    assert_array_equal(at.grad(np.nanmax)(np.array([-inf, nan, -inf])), [0.5, 0, 0.5])


@pytest.mark.parametrize("method", METHODS.split())
def test_quantiles_match_numpy(method):
    for size, dtype in itertools.product((0, 1, 4, 5), DTYPES):
        for q in (0.3, 1, np.linspace(0, 1, 41), np.float32([[0.5]]), 1.5):
            same_as_numpy(np.quantile, sample((size,), dtype), q, method=method)
    for axis in AXES:
        x = sample((2, 3, 4), missing=0.1)
        same_as_numpy(np.percentile, x, [10, 50], axis, method=method, keepdims=axis != 0)


def test_weights_match_numpy():
    x = sample((4, 3, 2))
    cases = [(None, x.shape), (0, (4,)), ((2, 0), (2, 4)), (0, (3,)), (None, (4,))]
    for (axis, shape), scale in itertools.product(cases, (1, 0, -1)):
        weights = scale * abs(sample(shape, seed=3))
        same_as_numpy(np.average, x, axis, weights, True)
        same_as_numpy(np.average, x.astype("int8"), axis, weights.astype("float32"), keepdims=True)
        same_as_numpy(np.quantile, x, [0, 0.4, 1], axis, method="inverted_cdf", weights=weights)
    same_as_numpy(np.average, x, 1, None, True)
    same_as_numpy(np.quantile, x, 0.5, weights=abs(x))


def test_traced_and_batched_quantiles_are_checked():
    x, compiled = distinct(5).astype("float32"), at.function(np.quantile)
    assert_allclose(compiled(x, 0.3), np.quantile(x, 0.3), rtol=1e-6, strict=True)
    with pytest.raises(ValueError, match="must lie in"):
        compiled(x, 1.3)
    with pytest.raises(ValueError, match="must lie in"):
        at.vmap(lambda q: np.quantile(x, q))(np.array([0.5, -0.5]))


def test_quantile_has_one_sided_slopes_at_its_ends():
    slopes = at.grad(lambda q: np.quantile([4.0, 0.0, 1.0], q).sum())(np.array([0.0, 1.0]))
    assert_array_equal(slopes, [2, 6])


@pytest.mark.parametrize("dtype", DTYPES)
def test_covariances_match_numpy(dtype):
    for shape, rowvar in itertools.product([(5,), (3, 5), (1, 4), (0, 2), (2, 2, 2)], (True, False)):
        x, y = sample(shape, dtype), sample(shape, seed=1)
        for function in (np.cov, np.corrcoef):
            same_as_numpy(function, x, rowvar=rowvar)
            same_as_numpy(function, x, y, rowvar)
    counts, trust = np.array([1, 0, 2, 3]), np.array([0.5, 1, 2, 0.1])
    for f, a, ddof in itertools.product((None, counts, trust, -counts), (None, trust, trust[1:]), (None, 2)):
        same_as_numpy(np.cov, sample((2, 4), dtype), None, True, f is None, ddof, f, a)
    same_as_numpy(np.cov, sample((2, 4), dtype), dtype="complex64")


def test_perfect_correlation_keeps_its_curvature():
    x = np.array([0.1, 0.7, 0.3, 1.9])
    check_gradients(lambda y: np.corrcoef(x, y)[0, 1], 3 * x)


@pytest.mark.parametrize("name", [key.partition(".")[0] for key in FUNCTIONS if key.endswith(".reduce")])
def test_ufunc_methods_match_numpy(name):
    ufunc, mask = getattr(np, name), np.array([True, False, True])
    for x in (np.array([[1.5, 2, 0.5], [2, 1, 1.25]]), np.int8([[1, 2, 3], [2, 1, 1]]), np.eye(2, 3) > 0):
        for axis in (0, -1, None):
            if name in ("power", "arctan2") and x.dtype.kind == "f" and axis == -1:
                # With AVX-512, NumPy's own result leaves out the middle elements.
                assert_allclose(ufunc.reduce(at.tensor(x), axis), functools.reduce(ufunc, x.T), 1e-14)
            else:
                same_as_numpy(ufunc.reduce, x, axis, keepdims=axis == 0)
            same_as_numpy(ufunc.accumulate, x, axis)
        same_as_numpy(ufunc.reduce, x[:0])
        same_as_numpy(ufunc.reduce, x, 1, where=mask)
        same_as_numpy(ufunc.outer, x, x[0])
    same_as_numpy(ufunc.reduce, np.array([[1.5, 2, 0.5]]), 1, initial=2, where=mask)
    assert getattr(at, name).reduce == FUNCTIONS[f"{name}.reduce"]


def test_running_maximum_shares_ties_evenly():
    x = np.array([1.0, 1, 0, 1, 2, 2, 1, 2, 2, 2, 3])
    expected = [at.grad(lambda v, n=n: v[: n + 1].max())(x) for n in range(len(x))]
    assert_allclose(at.jacobian(np.maximum.accumulate)(x), expected, atol=1e-15)


def added_at(x, index, amounts):
    result = x.copy()
    np.add.at(result, index, amounts)
    np.subtract.at(result[1], [0, 0], 2)
    return result


def test_add_at_and_reduceat_match_numpy():
    for dtype in DTYPES:
        x = sample((4, 3), dtype)
        for index in ([0, 0, -1], (slice(None), [1, 1, 2]), ([1, 1, 0], [2, 2, 0]), 2, [4]):
            same_as_numpy(added_at, x, index, sample((3,), dtype, 1))
        for starts, axis in itertools.product(([0, 2], [2, 1, 1, 0], [], [5]), (0, -1)):
            same_as_numpy(np.add.reduceat, x, starts, axis)
    plain = np.zeros(2)
    np.add.at(plain, at.tensor([1, 1]), at.tensor([2.0, 3.0]))
    assert plain.tolist() == [0, 5]


DIFFERENTIABLE = {
    "median": lambda x, w: (np.median(x, 1), np.median(x, 0), np.ptp(w)),
    "quantile": lambda x, w: (np.quantile(x, w / 4, 1), np.percentile(x, 40, method="midpoint")),
    "weighted_quantile": lambda x, w: np.quantile(x, 0.4, 1, method="inverted_cdf", weights=w),
    "average": lambda x, w: np.average(x, 1, w, True),
    "cov": lambda x, w: (np.cov(x, aweights=w), np.corrcoef(x, w)),
    "skipping": lambda x, w: [getattr(np, name)(x * w + [0, nan, 0, 0], 1) for name in SKIPPING],
    "reduce": lambda x, w: (np.logaddexp.reduce(x), np.divide.reduce(w), np.subtract.outer(x, w)),
    "accumulate": lambda x, w: (np.minimum.accumulate(x), np.hypot.accumulate(w), np.divide.accumulate(w)),
    "at": lambda x, w: (added_at(x, [1, 1], w) ** 2, np.add.reduceat(w, [0, 3, 1])),
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_derivatives(name):
    check_at(DIFFERENTIABLE[name], distinct(3, 4), np.array([0.6, 1.1, 2.3, 1.7]))


def test_complex_gradients():
    z = distinct(2, 5) + 1j * distinct(2, 5, seed=1)
    check_gradients(lambda z: (np.corrcoef(z), np.average(z[0], 0, z[1]), np.nanvar(z), np.median(z)), z)
