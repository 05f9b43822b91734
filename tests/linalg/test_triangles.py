"""Gradients of the functions that read one triangle of a matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autotape as at
from autotape.testing import check_gradients

la, normal = at.linalg, at.stats.multivariate_normal
X = np.array([0.3, -1, 2])
REAL = np.array([[4, 1, -0.5], [1, 6, 0.7], [-0.5, 0.7, 9]])
COMPLEX = REAL + 1j * np.array([[0, 0.3, 0.2], [-0.3, 0, -0.6], [-0.2, 0.6, 0]])
# Each function, and the triangle that it reads.
READERS = {
    "cholesky": (la.cholesky, np.tril),
    "cholesky_upper": (lambda a: la.cholesky(a, upper=True), np.triu),
    "cho_solve": (lambda a: la.cho_solve(la.cho_factor(a), X), np.triu),
    "cho_factor_lower": (lambda a: la.cho_factor(a, True)[0], np.tril),
    "eigh": (lambda a: abs(la.eigh(a)[1] @ X) ** 2 if a.dtype.kind == "c" else la.eigh(a)[1] ** 2, np.tril),
    "eigh_upper": (lambda a: (v := la.eigh(a, "U")[1][:, :1]) @ v.conj().T, np.triu),
    "eigvalsh": (la.eigvalsh, np.tril),
    "eigvalsh_upper": (lambda a: la.eigvalsh(a, "u"), np.triu),
    "pinv": (lambda a: la.pinv(a, hermitian=True), np.tril),
    "svd": (lambda a: la.svd(a, hermitian=True).S, np.tril),
    "logpdf": (lambda a: normal.logpdf(X, None, a), np.tril),
    "logpdf_singular": (lambda a: normal.logpdf(X, None, a, True), np.tril),
    "entropy": (lambda a: normal.entropy(None, a), np.tril),
}


def loss_of(f):
    return lambda a: np.sum(np.sin(f(a))).real


def corner(a):
    return la.cholesky(a)[..., 1, 0].sum()


@pytest.mark.parametrize("name", READERS)
def test_a_matrix_that_is_not_symmetric_gets_the_derivative_of_what_was_computed(name):
    f, read = READERS[name]
    for a in (REAL,) if name in ("logpdf", "logpdf_singular", "entropy") else (REAL, COMPLEX):
        check_gradients(f, 2 * read(a) - a)
        assert_allclose(f(at.tensor(read(a))), f(at.tensor(a)), atol=1e-13)
    check_gradients(lambda p: f(read(p)), np.diag([4.0, 6, 9]))


@pytest.mark.parametrize("name", READERS)
def test_each_mode_and_each_matrix_of_a_batch(name):
    f, read = READERS[name]
    gradient = at.grad(loss_of(f))
    stack = np.stack([REAL, read(REAL), np.diag([4.0, 6, 9])])
    whole, folded, diagonal = expected = np.stack(list(map(gradient, stack)))
    assert_array_equal(whole, whole.T)
    assert_array_equal(diagonal, diagonal.T)
    assert_allclose(folded, read(2 * whole) - np.diag(np.diag(whole)), atol=1e-13)
    assert_allclose(at.vmap(gradient)(stack), expected, atol=1e-13)
    assert_allclose(list(map(at.function(gradient), stack)), expected, atol=1e-13)


def test_each_matrix_of_a_stack_counts_for_itself():
    stack = np.array([[[4, 1], [1, 3]], [[4, 0], [1, 3]], [[4, np.nan], [1, 3]]])
    assert_allclose(at.grad(corner)(stack)[:, [1, 0], [0, 1]], [[0.25, 0.25], [0.5, 0], [0.5, 0]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("epsilons", "upper"), [(250, 0.25), (260, 0)])
def test_symmetry_to_rounding(epsilons, upper, dtype):
    a = np.array([[4, 1 + 5 * epsilons * np.finfo(dtype).eps, 0], [1, 4, 0], [0, 0, 1e20]], dtype)
    assert at.grad(corner)(a)[0, 1] == pytest.approx(upper)


@pytest.mark.parametrize("p1", [0, 1e-30])
@pytest.mark.parametrize("wrap", [lambda f: f, at.function, at.recompute_grad])
def test_a_filled_triangle_that_is_about_diagonal(wrap, p1):
    def f(p):
        return wrap(corner)(at.array([[p[0], 0.0], [p[1], p[2]]]))

    for gradient in (at.grad(f), at.function(at.grad(f))):
        assert_allclose(gradient(np.array([4, p1, 3.0])), [0, 0.5, 0], atol=1e-20)


def test_a_diagonal_variable_keeps_a_symmetric_gradient():
    a = at.Variable(np.eye(2))

    def gradient():
        with at.GradientTape() as tape:
            loss = corner(a)
        return tape.gradient(loss, a)

    for run in (gradient, at.function(gradient)):
        assert_array_equal(run(), [[0, 0.5], [0.5, 0]])
