"""Sparse arrays and their solvers, as written for SciPy."""

import pickle
import weakref

import numpy as np
import pytest
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse import linalg
from solver_support import assert_all_modes, assert_like_scipy, compiled

import autotape as at
from autotape.ops.numpy.sparse import factors, pattern
from autotape.testing import check_op, tensors

X, ROWS, COLUMNS = np.linspace(0.3, 1.1, 6), np.array([2, 0, 2, 1, 0, 2]), np.array([1, 0, 1, 2, 2, 0])
K, DENSE = sparse.csr_array([[4.0, 1, 0], [1, 5, 0], [0, 0, 6]]), np.arange(9.0).reshape(3, 3) / 9
FACTORS, FREE = linalg.splu(K.tocsc()), np.array([0, 2])


def made(x, kind="csr_array", module=sparse):
    return getattr(module, kind)((x, (ROWS, COLUMNS)), shape=(3, 3))


def band(x, n=20, module=sparse):
    return module.diags_array(
        [x[0], 4 + x[1] * np.arange(n), x[2]], offsets=[-1, 0, 2], shape=(n, n), format="csc"
    )


def scaled_in_place(x):
    values = 2 * x
    matrices = [made(values, "coo_array"), K.copy(), K.copy(), K.copy()]
    values *= x
    for matrix in matrices[:2]:
        matrix *= x[0]
    matrices[2].data = x[:5]
    matrices[3].data[1:] = x[2:]
    matrices[3] += matrices[0]
    return sum(matrices).toarray() + matrices[2].T @ x[:3]


PROGRAMS = {
    "in place": scaled_in_place,
    "lists": lambda x: made([value * value for value in x]).toarray(),
    "orders": lambda x: np.r_[
        sparse.diags([x[:3], x[4:]], [0, -1]).data[0], sparse.csr_array((x[:2], [1, 0], [0, 2])).data
    ],
    "degrees": lambda x: np.asarray(made(x, "csr_matrix").sum(1)).ravel() + made(x, "csc_matrix").mean(0).A1,
    "mixed classes": lambda x: (sparse.diags_array(x[:3]) + made(x, "csr_matrix")) * x[3:],
    "products": lambda x: made(x, "csc_array") @ DENSE + DENSE @ made(x, "coo_array").T + K.dot(x[:3]),
    "sums": lambda x: (made(x) - K * x[0] + x[1] * K / 2 + sparse.eye_array(3)).toarray() + (made(x) + DENSE),
    "sparse products": lambda x: (K @ made(x) @ made(x).T).diagonal(1),
    "by element": lambda x: (made(x) * K + made(x, "coo_array").power(2) * x[:3]).sum(0),
    "matrices": lambda x: (made(x, "csr_matrix") * sparse.diags(x[:3])) * x[3:],
    "indexing": lambda x: made(x)[FREE][:, FREE].toarray() + made(x)[2, 1] + made(x)[1, 1],
    "layouts": lambda x: np.r_[made(x).data, made(x, "csc_array").data, made(x).indptr, made(x).indices],
    "compressed": lambda x: sparse.csc_array((x[:3], [2, 0, 1], [0, 1, 1, 3])).toarray(),
    "diagonals": lambda x: sparse.dia_array((x.reshape(2, 3), [1, -1]), (3, 3)).toarray(),
    "blocks": lambda x: sparse.block_array([[made(x), None], [sparse.tril(made(x)), K]]).toarray(),
    "kron": lambda x: sparse.kron(made(x), sparse.vstack([K, made(x)])).toarray(),
    "spsolve": lambda x: linalg.spsolve(band(x), np.outer(np.ones(20), x)),
    "complex": lambda x: linalg.spsolve(band(x) * (1 + 1j * x[3]), np.ones(20)),
    "splu": lambda x: linalg.splu(band(x)).solve(x[4] * np.ones(20), "T"),
    "constant factors": lambda x: FACTORS.solve(x[:3]) + linalg.factorized((K + made(x)).tocsc())(x[3:]),
    "cg": lambda x: linalg.cg(
        K + sparse.diags_array(x[:3]), x[3:], rtol=1e-13, M=sparse.diags_array(1 / x[:3])
    )[0],
    "gmres": lambda x: (
        linalg.gmres(K + made(x), x[3:], rtol=1e-13)[0] + linalg.bicgstab(K + made(x), x[:3], rtol=1e-13)[0]
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_as_written_for_scipy(name):
    assert_like_scipy(PROGRAMS[name], X, rtol=1e-7)


def ours(x):
    matrix = K + made(x, module=at.sparse)
    return (
        at.sparse.linalg.spsolve(matrix, matrix.T @ x[:3])
        + at.sparse.linalg.gmres(matrix, x[3:], rtol=1e-13)[0]
    )


@pytest.mark.slow
def test_all_modes():
    assert_all_modes(ours, X)


def test_constructions_under_check_op():
    def built(x):
        a, b = made(x, "coo_matrix", at.sparse), at.sparse.spdiags(x.reshape(2, 3), [0, 1], 3, 3)
        parts = at.sparse.hstack([at.sparse.triu(a), b @ a]), at.sparse.block_diag([a, at.sparse.identity(2)])
        return [part.toarray() for part in (*parts, at.sparse.kron(a, b), abs(a.todia()) / 2)]

    check_op(built, st.tuples(tensors((6,), domain=(0.1, 2))), max_examples=2)


@pytest.mark.parametrize("dtype", ["f", "d"])
@pytest.mark.parametrize("width", [1, 3, 19])
def test_large_products(width, dtype):
    matrix = sparse.random_array((3000, 2000), density=0.01, rng=0, dtype=dtype).tocsr()
    x = np.random.default_rng(0).random((2000, width)).astype(dtype)
    loss = at.grad(lambda a, x: ((a @ x) ** 2).sum() / 2, (0, 1))
    for f in (loss, at.function(loss)):
        of_matrix, of_x = f(at.sparse.csr_array(matrix), x)
        assert_allclose(of_x, matrix.T @ (matrix @ x), rtol=1e-4)
        assert_allclose(of_matrix.data, ((matrix @ x) @ x.T)[matrix.nonzero()], rtol=1e-4)


def test_what_is_not_selected_leaves_the_gradient_alone():
    def first(data, x):
        return (at.sparse.diags_array(data) @ x)[0]

    for f in (at.grad(first, (0, 1)), at.function(at.grad(first, (0, 1)))):
        assert_array_equal(f(np.array([2, np.nan]), np.array([3, np.inf])), [[3, 0], [2, 0]])


@pytest.fixture
def factorisations(monkeypatch):
    made, plain = [], factors.Factors.__init__
    monkeypatch.setattr(factors.Factors, "__init__", lambda *args: made.append(plain(*args)))
    return made


@pytest.mark.parametrize("mode", [lambda f: f, compiled])
def test_the_backward_pass_reuses_the_factors(mode, factorisations):
    slope = mode(at.grad(lambda x: at.sparse.linalg.spsolve(band(x, module=at.sparse), np.ones(20)).sum()))
    assert_array_equal(slope(X), slope(X))
    assert len(factorisations) == 2


@pytest.mark.parametrize("limit", ["MOST_KEPT", "MOST_BYTES"])
def test_factors_that_are_gone_are_made_again(limit, monkeypatch, factorisations):
    def stepped(x):
        u = np.ones(20)
        for i in range(4):
            u = linalg.spsolve(band(x + i), u)
        return u.sum()

    expected = (slope := compiled(at.grad(stepped)))(X)
    assert len(factorisations) == 4
    monkeypatch.setattr(factors, limit, 0)
    assert_allclose(slope(X), expected)
    assert len(factorisations) > 8


@pytest.mark.parametrize("n", [int(1 / factors.FULLEST) - 1, int(1 / factors.FULLEST)])
def test_a_singular_matrix(n):
    def total(x):
        return at.sparse.linalg.spsolve(at.sparse.diags_array(x), np.ones(n)).sum()

    assert_allclose(at.grad(total)(np.full(n, 2.0)), -0.25)
    with pytest.warns(linalg.MatrixRankWarning):
        assert np.isnan(at.grad(total)(np.arange(n * 1.0))).all()
    with pytest.raises(RuntimeError, match="singular"):
        at.sparse.linalg.splu(at.sparse.diags_array(np.arange(n)))


def test_an_unfinished_iteration_has_no_finite_slope():
    assert np.isnan(at.grad(lambda b: at.sparse.linalg.cg(K, b, maxiter=1)[0].sum())(X[:3])).all()


def test_compiled_code_sees_changes_and_gives_scipys_class():
    held, rows = made(at.tensor(X), module=at.sparse), ROWS.copy()
    f = compiled(lambda x: (held @ x[:3], sparse.coo_array((x, (rows, COLUMNS)), (3, 3))))
    f(X)
    held.data[:], rows[0] = 1, 1
    product, matrix = f(X)
    assert_allclose(product, (made(X) != 0) @ X[:3])
    assert type(matrix) is sparse.coo_array and matrix.toarray()[1, 1] == X[0]


def test_a_dictionary_of_keys_is_read_on_each_call():
    keys = K.todok()
    f = compiled(lambda x: keys @ x)
    f(X[:3])
    keys[0, 2] = 7
    assert_allclose(f(X[:3]), keys @ X[:3])


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: (d := made(x, "csr_matrix").sum(1)).T * d, "np.matrix"),
        (lambda x: np.exp(sparse.csr_array(np.diag(x)).data), "stores zeros"),
        (lambda x: x * (made(x) - sparse.triu(made(x))).nnz, "stores zeros"),
        (lambda x: made(x).tolil(), "lack .tolil"),
    ],
)
def test_what_would_differ_from_scipy_raises(f, message):
    with pytest.raises(at.AutotapeError, match=message):
        at.function(at.grad(lambda x: f(x).sum()))(X)


def test_equal_patterns_are_one_for_a_while():
    def is_known_after(others):
        first = weakref.ref(pattern.pattern_of((99, others), *np.zeros((2, 1), int)))
        for n in range(others):
            pattern.pattern_of((100 + n, others), *np.zeros((2, 1), int))
        return first() is not None

    assert is_known_after(pattern.MOST_RECENT - 1) and not is_known_after(pattern.MOST_RECENT)
    matrix = made(X, "coo_array", at.sparse)
    assert pickle.loads(pickle.dumps(matrix))._pattern is matrix._pattern


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda a: a + 1, "fill"),
        (lambda a: a.__setitem__((0, 0), 1), "assigned"),
        (lambda a: a.asformat("lil"), "lil"),
        (lambda a: a + sparse.eye_array(4), "match"),
        (lambda a: at.sparse.coo_array(([1.0], ([3], [0])), (3, 3)), "outside"),
        (lambda a: at.sparse.linalg.cg(linalg.aslinearoperator(K), X[:3]), "LinearOperator"),
    ],
)
def test_refusals(misuse, message):
    with pytest.raises(at.AutotapeError, match=message):
        misuse(made(X, module=at.sparse))


@pytest.mark.parametrize("size", [2.0**29, 2.0**30, 1e25, 1e-25])
def test_an_iterative_solver_takes_a_right_hand_side_of_any_size(size):
    b = np.float32([size, size / 2])
    x, info = at.sparse.linalg.gmres(at.sparse.csr_array(np.float32([[2, 1], [0, 1]])), at.tensor(b))
    np.testing.assert_allclose(x, [size / 4, size / 2], 1e-4)
    assert info == 0
