"""Sparse Jacobians and Hessians equal the dense ones, with small patterns that hold for all inputs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage, sparse
from solver_support import compiled

import autotape as at
from autotape.sparsity.colouring import passes_for
from autotape.transforms.jacobian import value_and_slopes
from autotape.transforms.sparse_jacobian import FEWEST_COLUMNS, MOST_PASSES, MOST_WRITTEN_OUT

N = 36
X, EDGES = np.cos(np.arange(N) * 1.7), np.random.default_rng(0).integers(0, N, (2, 40))
BAND = sparse.diags_array([1.0, 2.0], offsets=[0, 3], shape=(N, N)).tocsr()


def in_a_loop(x):
    r = np.zeros(N)
    for i in range(1, N - 1):
        r[i] = x[i - 1] * x[i] if x[i] > 0 else np.sin(x[i + 1])
    return r


def until_small(x):
    while abs(x).max() > 0.1:
        x = np.sin(x) / 2
    return x


def on_a_graph(x):
    out = np.zeros(N)
    np.add.at(out, EDGES[0], x[EDGES[1]] ** 2)
    return out


# With the most entries that the pattern may have.
PROGRAMS = {
    "stencil": (lambda x: np.roll(x, 1) * x - np.pad(x, 1)[2:], 3 * N),
    "loop": (in_a_loop, 3 * N),
    "while": (until_small, N),
    "branch": (lambda x: x**2 if x[0] > 0 else x[::-1] ** 2, 2 * N),
    "graph": (on_a_graph, 40),
    "sparse matrix": (lambda x: np.tanh(BAND @ x), 2 * N),
    "constant matrix": (lambda x: np.eye(N, k=1) @ x**2, N),
    "blocks": (lambda x: np.linalg.inv(x.reshape(-1, 2, 2) + 3 * np.eye(2)) @ x.reshape(-1, 2, 2), 4 * N),
    "rows": (lambda x: np.sort(x.reshape(-1, 3)).cumsum(1) * x.reshape(-1, 3).max(1, keepdims=True), 3 * N),
    "arrow": (lambda x: np.append(x * x[0], x @ x), 3 * N),
    "convolve": (lambda x: np.convolve(x, [1.0, 2, 3], "same") ** 2, 3 * N),
    "filter": (lambda x: ndimage.convolve(x.reshape(6, 6), np.ones((2, 2))) ** 2, 4 * N),
    "conv2d": (lambda x: at.nn.conv2d(x.reshape(1, 6, 6, 1), np.ones((2, 2, 1, 1)), padding=1) ** 2, 4 * N),
    "scan": (lambda x: at.scan(lambda c, v: (v, c * v), 1.0, x)[1], 2 * N),
    "lookup": (lambda x: x[np.argsort(x)[:2]] ** 2, 2 * N),
    "constant": (lambda x: np.ones(3), 0),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_jacobian(name):
    f, most = PROGRAMS[name]
    found, dense = compiled(at.jacobian(f, sparse=True)), at.jacobian(at.function(f))
    for x in (X, -X):
        matrix = found(x)
        assert type(matrix) is sparse.csr_array and matrix.nnz <= most
        assert_allclose(matrix.toarray(), dense(x).reshape(-1, N), atol=1e-12)


@pytest.mark.parametrize(
    "name", [x if x in ("stencil", "loop") else pytest.param(x, marks=pytest.mark.slow) for x in PROGRAMS]
)
def test_hessian(name):
    f, most = PROGRAMS[name]

    def loss(x):
        return np.sum(np.sin(f(x))) + x @ x

    matrix = compiled(at.hessian(loss, sparse=True))(X)
    assert matrix.nnz <= 4 * most + N or name in ("arrow", "lookup")
    assert_allclose(matrix.toarray(), at.function(at.hessian(loss))(X), atol=1e-10)


def test_trees_aux_and_a_further_derivative():
    def f(scale, p):
        return {"a": scale * p["w"] ** 2, "b": p["w"][0] * p["c"]}, "note"

    slopes = at.jacobian(f, 1, True, sparse=True)
    matrix, note = slopes(3.0, {"w": np.array([1.0, 2.0]), "c": 5.0})
    assert note == "note" and matrix.toarray().tolist() == [[6, 0, 0], [0, 12, 0], [5, 0, 1]]
    assert at.grad(lambda s: slopes(s, {"w": np.array([1.0, 2.0]), "c": 5.0})[0].sum())(3.0) == 6


def test_indices_that_change():
    order = np.arange(4)
    slopes = at.jacobian(lambda x: x[order] ** 2, sparse=True)
    slopes(X[:4])
    order[:] = 3, 3, 0, 1
    assert_allclose(slopes(X[:4]).toarray(), np.diag(2 * X[:4])[order])


def test_a_few_full_lines_take_a_few_passes():
    matrix = at.jacobian(PROGRAMS["arrow"][0], sparse=True)(at.tensor(X))
    assert passes_for(matrix._pattern).counts == (2, 1)


def summed(width):
    return lambda x: sum(np.roll(x, k) ** 2 for k in range(width))


@pytest.mark.parametrize("width", [MOST_WRITTEN_OUT, MOST_WRITTEN_OUT + 1])
def test_many_colours(width):
    x = np.cos(np.arange(3.0 * width))
    assert_allclose(at.jacobian(summed(width), sparse=True)(x).toarray(), at.jacobian(summed(width))(x))


@pytest.mark.parametrize(
    ("n", "width", "pays"),
    [
        (FEWEST_COLUMNS - 1, 1, False),
        (FEWEST_COLUMNS, 1, True),
        (64, int(32 * MOST_PASSES), True),
        (64, 9, False),
    ],
)
def test_when_it_pays(n, width, pays):
    assert at.sparse.issparse(value_and_slopes(summed(width), at.ones(n))[1]) == pays
