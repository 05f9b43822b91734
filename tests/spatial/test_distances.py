"""Distances against SciPy's, and their derivatives where points coincide."""

import numpy as np
import pytest
import scipy.spatial
from scipy.spatial import distance as theirs
from scipy_comparison_support import assert_compiles, assert_same, check_at

import autotape as at
from autotape.spatial import distance as ours

rng = np.random.default_rng(0)
A, B, W = rng.normal(size=(5, 3)), rng.normal(size=(2, 3)), np.array([0.5, 2.0, 1.0])
WEIGHTED = ["euclidean", "sqeuclidean", "cityblock", "chebyshev", "minkowski", "cosine", "correlation"]
OPTIONS = [
    *[(name, options) for name in WEIGHTED for options in ({}, {"w": W}, {"w": [1, 0, 2]})],
    *[
        ("minkowski", {"p": p, "w": w})
        for p in (0.5, 1, 3, np.inf, np.array(3.0), np.array(np.inf))
        for w in (None, W)
    ],
    ("seuclidean", {"V": W}),
    ("mahalanobis", {"VI": A.T @ A}),
]


@pytest.mark.parametrize(("name", "options"), [*OPTIONS, ("seuclidean", {}), ("mahalanobis", {}), ("CB", {})])
def test_all_pairs(name, options):
    for a, b in [(A, B), (A.astype("f"), B.astype("f")), (A.tolist(), B[:0]), (A, [[1, 2, 4]])]:
        assert_same(
            ours.cdist(a, b, name, **options),
            theirs.cdist(a, b, name, **options),
            1e-6 if not options and getattr(a, "dtype", 0) == "f" else 1e-10,
        )
    assert_same(ours.pdist(A, name, **options), theirs.pdist(A, name, **options))
    assert not np.diagonal(ours.cdist(A, A, name, **options)).any()


@pytest.mark.parametrize(("name", "options"), OPTIONS)
def test_two_vectors(name, options):
    for u, v in [(A[0], A[1]), ([1, 2, 4], [0, 5, 3])]:
        assert_same(getattr(ours, name)(u, v, **options), getattr(theirs, name)(u, v, **options))


def test_squareform_and_distance_matrix():
    for x in [[], [3], theirs.pdist(A), [[0]], theirs.cdist(A, A).astype("f")]:
        assert_same(ours.squareform(x), theirs.squareform(x))
    assert_same(ours.squareform(A[:3], checks=False), theirs.squareform(A[:3], checks=False))
    for p in (1, 2, 3.5, np.inf):
        assert_same(at.spatial.distance_matrix(A, B, p), scipy.spatial.distance_matrix(A, B, p))
    out = np.empty((5, 2))
    ours.cdist(A, B, out=out)
    assert_same(out, theirs.cdist(A, B))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ours.cdist(A, B, "hamming"), "not supported"),
        (lambda: ours.cdist(A, B, p=3), "does not take p"),
        (lambda: ours.cdist(A, B.T), "columns"),
        (lambda: ours.cdist(A, B, w=-W), "negative"),
        (lambda: ours.cdist(A, B, "minkowski", p=0), "greater than 0"),
        (lambda: ours.pdist(A[:3], "mahalanobis"), "too few"),
        (lambda: ours.squareform(A[:3]), "symmetric"),
        (lambda: ours.squareform([1, 2]), "cannot be 2"),
        (lambda: ours.euclidean(A, A), "1-dimensional"),
    ],
)
def test_errors(call, message):
    with pytest.raises(at.AutotapeError, match=message):
        call()


def test_only_rounding_error_is_taken_off_a_cosine():
    assert ours.cosine([1, 0], [1, 2e-8]) == 0
    assert ours.cosine([1, 0], [1, 1e-7]) > 0


def matern(r):
    return np.sum((1 + r) * np.exp(-r))


@pytest.mark.parametrize(
    ("name", "options"),
    [("euclidean", {}), ("cosine", {}), ("euclidean", {"w": W}), ("minkowski", {"p": 3}), *OPTIONS[-2:]],
)
@pytest.mark.parametrize("kernel", [matern, lambda r: np.sum(np.exp(-(r**2)))])
def test_the_diagonal_adds_nothing_to_derivatives(name, options, kernel):
    def whole(x):
        return kernel(ours.cdist(x, x, name, **options))

    def apart(x):
        return 2 * kernel(ours.pdist(x, name, **options))

    for transform in (at.grad, at.hessian, lambda f: lambda x: at.jvp(f, (x,), (x * x,))[1]):
        assert_same(transform(whole)(A[:3]), transform(apart)(A[:3]))


@pytest.mark.parametrize(
    ("name", "options"), [("euclidean", {}), ("minkowski", {"p": np.array(2.0)}), *OPTIONS[-2:]]
)
def test_curvature_at_repeated_points_is_right_or_nan(name, options):
    for kernel in (matern, lambda r: np.sum(r**2)):
        curvature = at.hessian(lambda x, f=kernel: f(ours.cdist(x[None], A[:1], name, **options)))
        found, nearby = np.asarray(curvature(A[0])), np.asarray(curvature(A[0] + 1e-7))
        assert (np.isnan(found) | np.isclose(found, nearby, atol=1e-4)).all()


def test_the_slope_in_a_zero_weight_is_right_or_not_finite():
    w = np.array([1.0, 0.0, 2.0])
    with np.errstate(all="ignore"):
        slope = at.grad(lambda w: ours.euclidean(A[0], A[1], w))(w)
    exact = (A[0] - A[1]) ** 2 / (2 * theirs.euclidean(A[0], A[1], w))
    assert (~np.isfinite(slope) | np.isclose(slope, exact)).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", WEIGHTED)
def test_derivatives(name):
    check_at(lambda a, b, w: (ours.cdist(a, b, name, w=w), getattr(ours, name)(a[0], b[0])), A[:2], B, W)


@pytest.mark.slow
def test_derivatives_of_the_rest():
    check_at(lambda a: ours.squareform(ours.pdist(a, "mahalanobis") + ours.pdist(a, "seuclidean")), A[:, :2])
    check_at(lambda u, v, m: ours.mahalanobis(u, v, m) + ours.seuclidean(u, v, m.diagonal()), *B, A.T @ A)
    check_at(at.spatial.distance_matrix, A[:2], B, 2.5)


def test_compiled():
    def model(x):
        r = theirs.cdist(x, x) + theirs.squareform(theirs.pdist(x, "minkowski", p=3, w=W))
        return (1 + r) * np.exp(-r) @ scipy.spatial.distance_matrix(x, B) * theirs.cosine(x[0], x[1])

    assert_compiles(model, A)
