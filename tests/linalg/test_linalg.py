"""at.linalg against NumPy and SciPy, under check_op, and at singular and repeated values."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
from hypothesis import strategies as st
from matplotlib.image import imread
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import autotape as at
from autotape.core.tree import flatten
from autotape.testing import check_gradients, check_op

la = at.linalg
S, TALL, WIDE = (3, 3), (4, 2), (2, 4)


class Theirs:
    def __getattr__(self, name):
        return getattr(np.linalg, name, None) or getattr(scipy.linalg, name)


def draw(*shapes, dtype=float, seed=0):
    rng = np.random.default_rng(seed)
    parts = [rng.normal(size=(2, *shape)) for shape in shapes]
    return [np.asarray(x + 1j * y if np.dtype(dtype).kind == "c" else x, dtype) for x, y in parts]


def regular(a):
    return a + 4 * np.eye(*a.shape[-2:], dtype=a.dtype)


def symmetric(a):
    return a + a.mT.conj()


def definite(a):
    return regular(a @ a.mT.conj())


def projector(q):
    return q @ q.mT.conj()


def rebuilt(u, s, vh):
    return s, u[..., :, : s.shape[-1], None] * vh[..., None, : s.shape[-1], :]


# Each takes the module, ours or theirs, and arrays of these shapes.
CALLS = {
    "cho_solve": (
        lambda m, a, b: [m.cho_solve(m.cho_factor(definite(a), low), b) for low in (0, 1)],
        S,
        (3,),
    ),
    "cholesky": (lambda m, a: [m.cholesky(definite(a), upper=up) for up in (False, True)], (2, *S)),
    "cross": (lambda m, a, b: m.cross(a, b, axis=0), (3, 2), (3, 1)),
    "det": (lambda m, a: m.det(a), (2, *S)),
    "diagonal": (lambda m, a: m.diagonal(a, offset=1), (2, *WIDE)),
    "eig": (lambda m, a: [x + 0j for x in m.eig(a)], (2, *S)),
    "eigh": (lambda m, a: [m.eigh(symmetric(a), side) for side in "Lu"], (2, *S)),
    "eigvals": (lambda m, a: m.eigvals(a) + 0j, S),
    "eigvalsh": (lambda m, a: m.eigvalsh(symmetric(a), "U"), (2, *S)),
    "expm": (lambda m, a: m.expm(a), (2, 2, 2)),
    "inv": (lambda m, a: m.inv(regular(a)), (2, *S)),
    "lstsq": (lambda m, a, b: [m.lstsq(a, b), m.lstsq(a.T, b[:2, None], 1e-3)], TALL, (4,)),
    "matmul": (lambda m, a, b: m.matmul(a, b), TALL, (2,)),
    "matrix_norm": (lambda m, a: [m.matrix_norm(a, ord=p) for p in ("fro", "nuc", 2, -1)], (2, *TALL)),
    "matrix_power": (lambda m, a: [m.matrix_power(regular(a) / 4, n) for n in (-2, 0, 1, 5)], (2, 2, 2)),
    "matrix_transpose": (lambda m, a: m.matrix_transpose(a), (2, *TALL)),
    "multi_dot": (lambda m, v, a, b: [m.multi_dot([v, a, b, v]), m.multi_dot([a, b, a])], (4,), TALL, WIDE),
    "norm": (lambda m, a: [m.norm(a), m.norm(a, 3, 0), m.norm(a, -1.5, 1, True)], TALL),
    "outer": (lambda m, a, b: m.outer(a, b), (2,), (3,)),
    "pinv": (lambda m, a: [m.pinv(a), m.pinv(a.mT, rtol=np.array([0.99, 0.01]))], (2, *TALL)),
    "pinv_hermitian": (lambda m, a: m.pinv(symmetric(regular(a)), hermitian=True), S),
    "qr": (lambda m, a: [m.qr(a, "complete"), m.qr(a.mT), m.qr(a, "r")], (2, *TALL)),
    "slogdet": (lambda m, a: m.slogdet(a), (2, *S)),
    "solve": (
        lambda m, a, b: [m.solve(regular(a), b[0, :, 0]), m.solve(regular(a[0]), b)],
        (2, *S),
        (2, 3, 2),
    ),
    "solve_banded": (lambda m, ab, b: m.solve_banded((2, 1), ab, b), (4, 5), (5, 2)),
    "solve_sylvester": (lambda m, a, b, q: m.solve_sylvester(regular(a), regular(b), q), S, (2, 2), (3, 2)),
    "solve_triangular": (
        lambda m, a, b: [
            m.solve_triangular(regular(a), b, *o) for o in [(0, True), ("C",), (1, False, True)]
        ],
        S,
        (3, 2),
    ),
    "sqrtm": (lambda m, a: m.sqrtm(regular(a)), S),
    "svd": (lambda m, a: [m.svd(a, False), m.svd(a.mT, False)], (2, *TALL)),
    "svd_hermitian": (lambda m, a: rebuilt(*m.svd(symmetric(a), hermitian=True)), S),
    "svdvals": (lambda m, a: m.svdvals(a), (2, *WIDE)),
    "tensordot": (lambda m, a, b: m.tensordot(a, b, axes=1), TALL, WIDE),
    "tensorinv": (lambda m, a: m.tensorinv(regular(a).reshape(4, 2, 2), 1), (4, 4)),
    "tensorsolve": (lambda m, a, b: m.tensorsolve(regular(a).reshape(2, 2, 4), b, (0, 1)), (4, 4), (4,)),
    "trace": (lambda m, a: m.trace(a, offset=-1), (2, *TALL)),
    "vecdot": (lambda m, a, b: m.vecdot(a, b, axis=0), TALL, (4, 1)),
    "vector_norm": (
        lambda m, a: [m.vector_norm(a, axis=(2, 0), ord=p) for p in (2, 0.5, np.inf)],
        (2, *TALL),
    ),
}


def assert_same(ours, theirs):
    assert getattr(ours, "_fields", None) == getattr(theirs, "_fields", None)
    for got, expected in zip(flatten(ours)[0], flatten(theirs)[0], strict=True):
        assert isinstance(got, at.Tensor)
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        tolerance = 200 * np.finfo(np.result_type(expected, 0.0)).eps
        assert_allclose(got.numpy(), expected, tolerance, tolerance * np.abs(expected).max(initial=0))


@pytest.mark.parametrize("name", CALLS)
def test_results_are_numpys_and_scipys(name):
    call, *shapes = CALLS[name]
    for seed, dtype in enumerate([np.float64, np.float32, np.complex128, np.complex64]):
        arrays = draw(*shapes, dtype=dtype, seed=seed)
        assert_same(call(la, *map(at.tensor, arrays)), call(Theirs(), *arrays))


@pytest.mark.parametrize("name", CALLS)
def test_every_property(name):
    call, *shapes = CALLS[name]
    inputs = st.just(tuple(map(at.tensor, draw(*shapes))))
    check_op(lambda *arrays: call(la, *arrays), inputs, max_examples=1)


@pytest.mark.parametrize("name", CALLS)
def test_complex_derivatives(name):
    call, *shapes = CALLS[name]
    check_gradients(lambda *arrays: call(la, *arrays), *draw(*shapes, dtype=complex))


@pytest.mark.parametrize("shape", [(0, 0), (0, 2, 2), (1, 1), (2, 0), (0, 2), (2, 5), (5, 2), (2, 1, 3, 3)])
def test_odd_shapes(shape):
    (a,) = draw(shape)
    names = ["svd", "svdvals", "qr", "pinv", "norm", "matrix_norm"]
    names += ["det", "slogdet", "inv", "eigh", "eigvalsh"] * (shape[-1] == shape[-2])
    for name in names:
        function = getattr(np.linalg, name)
        assert_same(function(at.tensor(a)), function(a))
        gradient = at.grad(lambda a, f=function: sum(0 * x.sum() for x in flatten(f(a))[0]))(a)
        assert_array_equal(gradient, np.zeros(shape))


@pytest.mark.parametrize("order", [None, 0, 1, -1, 2, -2, 3, 0.5, np.inf, -np.inf, "fro", "nuc", "x"])
@pytest.mark.filterwarnings("ignore:divide by zero")
def test_each_order_and_axis_of_norm(order):
    a = np.arange(24).reshape(2, 3, 4) % 7 - 2
    for x, axis in [(a, None), (a[0], None), (a[0, 0], None), (a, 1), (a, (2, 0)), (a, (1, 2)), (a, (1, 1))]:
        for keepdims in (False, True):
            try:
                expected = np.linalg.norm(x, order, axis, keepdims)
            except ValueError:
                with pytest.raises(ValueError):
                    la.norm(x, order, axis, keepdims)
            else:
                assert_same(la.norm(x, order, axis, keepdims), expected)


@pytest.mark.parametrize("order", [1, 2, 3, 0.5, -2, np.inf, "fro", "nuc"])
@pytest.mark.filterwarnings("error")
def test_norms_are_flat_at_zero(order):
    zero = np.zeros((2, 2) if isinstance(order, str) else 3)
    value, gradient = at.value_and_grad(lambda x: np.linalg.norm(x, order))(zero)
    assert value == 0 and not gradient.any()


@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
@pytest.mark.parametrize("order", [2, 3])
def test_norms_neither_overflow_nor_underflow(order, wrap):
    run, x = wrap(at.value_and_grad(lambda x: np.linalg.norm(x, order))), np.array([3.0, -4.0, 0.0])
    length = np.linalg.norm(x, order)
    for scale in (1e30, 1e-30, 1):
        value, gradient = run((scale * x).astype(np.float32))
        assert_allclose(value, scale * length, 1e-6)
        assert_allclose(gradient, np.sign(x) * (abs(x) / length) ** (order - 1), 1e-6)


@pytest.mark.parametrize("rank", range(4))
@pytest.mark.parametrize("dtype", [float, complex])
def test_det_of_singular_matrices(rank, dtype):
    def leibniz(a):
        return np.sum(a[0] * np.cross(a[1], a[2]))

    left, right = (x.round() for x in draw((3, rank), (rank, 3), dtype=dtype, seed=3))
    a, step = 4 * left @ right, draw(S, dtype=dtype)[0]
    for transform in (lambda f: at.grad(f)(a), lambda f: at.hvp(f, a, step)):
        ours, expected = (transform(lambda a, f=f: f(a).real) for f in (la.det, leibniz))
        assert_allclose(ours, expected, atol=1e-11)


def test_a_singular_matrix_does_not_spoil_the_slogdet_of_its_stack():
    a = np.array([2 * np.eye(2), np.ones((2, 2))])
    assert_array_equal(at.grad(lambda a: la.slogdet(a).logabsdet[0])(a), [np.eye(2) / 2, np.zeros((2, 2))])
    assert np.isnan(at.grad(lambda a: la.slogdet(a).logabsdet[1])(a)[1]).all()


def with_spectrum(values, shape, turned, dtype=float):
    a = np.zeros(shape, dtype)
    np.fill_diagonal(a, values)
    left, right = (np.linalg.qr(draw((n, n), dtype=dtype)[0]).Q for n in shape)
    return left @ a @ right.conj().T if turned else a


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("turned", [False, True])
def test_simple_values_beside_repeated_ones(turned, dtype):
    def top_eigenpair(a):
        values, vectors = la.eigh(symmetric(a))
        return values[-1], projector(vectors[:, -1:])

    def top_triplet(a):
        u, s, vh = la.svd(a)
        return s[0], u[:, :1] @ vh[:1]

    check_gradients(top_eigenpair, with_spectrum([2, 2, 5], S, turned, dtype), order=3)
    for values, shape in [([5, 2, 2], S), ([5, 0, 0], (5, 3)), ([5, 0, 0], (3, 4))]:
        check_gradients(top_triplet, with_spectrum(values, shape, turned, dtype))


@pytest.mark.parametrize("turned", [False, True])
def test_repeated_values_give_right_slopes_or_nan(turned):
    a = with_spectrum([2, 2, 5], S, turned)
    for f in (la.eigvalsh, la.svdvals, la.eigvals, lambda a: la.svd(a).S, lambda a: la.eigh(a)[0]):
        squares = at.grad(lambda a, f=f: np.sum(f(a) ** 2).real)
        assert_allclose(squares(a), 2 * a, atol=1e-13)
        assert np.isnan(at.jacobian(squares)(a)).any()
    for f in (lambda a: la.eigh(a)[1], lambda a: la.svd(a).U, lambda a: la.eig(a)[1]):
        assert np.isnan(at.grad(lambda a, f=f: f(a).real.sum())(a)).any()
    tangent = at.jvp(lambda a: la.eigh(a)[1], (a,), (symmetric(draw(S)[0]),))[1]
    assert_array_equal(np.isnan(tangent).all(0), [True, True, False])


def test_an_arbitrary_phase_gives_nan_only_where_it_matters():
    a, wide = np.diag([1, 2, 5]).astype(complex), draw((2, 3), dtype=complex)[0]
    a[1, 2] = a[2, 1] = 1
    check_gradients(lambda a: projector(la.eigh(symmetric(a))[1][:, -1:]), a)
    assert np.isnan(at.grad(lambda a: la.eigh(a)[1][2, 2].imag)(a)).any()
    assert np.isnan(at.grad(lambda a: la.svd(a).Vh[-1, -1].imag)(wide)).any()
    for share, matters in [(1e-9, False), (1e-7, True)]:
        upstream = np.zeros_like(a)
        upstream[:, 2] = np.linalg.eigh(a)[1][:, 2] * (1 + share * 1j)
        assert np.isnan(at.vjp(lambda a: la.eigh(a)[1], a)[1](upstream)[0]).any() == matters


def test_eigenvalues_that_lack_vectors():
    squares = at.grad(lambda a: np.sum(la.eigvals(a) ** 2).real)
    for gap in (0.0, 1e-9):
        assert np.isnan(squares(np.array([[1, 1], [0, 1 + gap]]))).any()
    for a in np.array([[[1, 1], [0, 1 + 1e-7]], [[1, 1e-2], [0, 1 + 1e-9]], [[1, 1e12], [0, 2]]]):
        assert_allclose(squares(a), 2 * a.T, 1e-7, 1e-7)
    beside = np.array([[1.0, 1, 0], [0, 1, 0], [0, 0, 3]])
    assert_allclose(at.grad(lambda a: la.eigvals(a).real.max())(beside), np.diag([0, 0, 1]))


def test_qr_of_dependent_columns():
    squares = at.grad(lambda a: np.sum(la.qr(a).R ** 2))
    nearly, barely = (np.array([[1, 2], [2, 4], [3, 6 + gap]]) for gap in (1e-11, 1e-10))
    assert np.isnan(squares(nearly)).any()
    assert_allclose(squares(barely), 2 * barely, 1e-3)
    assert_allclose(at.grad(lambda a: la.qr(a).R[0, 0] ** 2)(nearly), [[2, 0], [4, 0], [6, 0]], atol=1e-14)


def test_null_vectors():
    check_gradients(lambda a: projector(la.svd(a).Vh[-1:].T), with_spectrum([3, 1, 0], S, True))
    check_gradients(lambda a: projector(la.svd(a).Vh[-1:].T.conj()), *draw((2, 3), dtype=complex))
    assert np.isnan(at.grad(lambda a: la.svd(a).U[0, -1])(*draw(TALL))).all()


def test_completing_columns_that_need_no_reflection():
    a = np.eye(3, 2) * 2
    assert_allclose(at.grad(lambda a: la.qr(a, "complete").R[0, 0])(a), [[1, 0], [0, 0], [0, 0]])
    assert np.isnan(at.grad(lambda a: la.qr(a, "complete").Q[0, 2])(a)).any()


@pytest.mark.parametrize("dtype", [float, complex])
def test_least_squares_of_deficient_rank(dtype):
    def at_rank_two(left, right, b):
        return la.pinv(left @ right, 1e-9), la.pinv((left @ right).T, rtol=None), la.lstsq(left @ right, b)[0]

    left, right, b = draw((5, 2), (2, 3), (5,), dtype=dtype)
    check_gradients(at_rank_two, left, right, b)
    for rcond in (None, 1e-3):
        assert_same(la.lstsq(left @ right, b, rcond), np.linalg.lstsq(left @ right, b, rcond))
    truncated = with_spectrum([3, 3, 1, 1], (5, 4), True, dtype)
    check_gradients(lambda a, b: (la.pinv(a, 0.5), la.lstsq(a, b, 0.5)[0]), truncated, b, order=3)


def test_matrix_rank():
    a = np.stack([with_spectrum(values, S, True) for values in ([3, -1, 0], [0, 0, 0], [4, 2, 0.1])])
    for options in [{}, {"tol": 0.5}, {"rtol": np.array([0.5, 0, 0.01])}, {"tol": 1e-9, "hermitian": True}]:
        assert_same(np.linalg.matrix_rank(at.tensor(a), **options), np.linalg.matrix_rank(a, **options))
    assert [la.matrix_rank(x).item() for x in ([0, 0], [0, 2])] == [0, 1]


def test_what_a_solver_does_not_read_does_not_matter():
    a, b = draw((4, *S), (4, 3, 2))
    a = np.where(np.tri(3), regular(a), np.nan)
    assert_allclose(la.solve_triangular(a, b, lower=True, check_finite=False), np.linalg.solve(np.tril(a), b))
    gradient = at.grad(lambda a: la.solve_triangular(a, b, lower=True, check_finite=False).sum())(a)
    assert_array_equal(gradient, np.tril(np.nan_to_num(gradient)))
    bands = np.array([[np.nan, 1, 1], [4, 4, 4], [1, 1, np.nan]])
    gradient = at.grad(lambda ab: la.solve_banded((1, 1), ab, b[0], check_finite=False).sum())(bands)
    assert np.isfinite(gradient).all() and gradient[0, 0] == gradient[2, 2] == 0


def test_the_slope_of_expm_holds_for_upstreams_of_any_size():
    a, g = draw(S, S)
    for scale in (1e-200, 1e200):
        (gradient,) = at.vjp(la.expm, a)[1](scale * g)
        assert_allclose(gradient / scale, scipy.linalg.expm_frechet(a.T, g)[1], 1e-12)


def test_integers_lists_and_variables():
    a = [[2, 1], [1, 3]]
    assert_same(la.solve(a, np.ones(2, np.float32)), np.linalg.solve(a, np.ones(2, np.float32)))
    assert_same(la.matrix_power(a, 3), np.linalg.matrix_power(a, 3))
    assert_same(np.linalg.slogdet(at.Variable(a, float)), np.linalg.slogdet(a))


ONES = np.ones((2, 2))


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (la.LinAlgError, "positive definite", lambda: la.cholesky(-ONES)),
        (la.LinAlgError, "Singular", lambda: la.inv(ONES)),
        (la.LinAlgError, "Singular", lambda: la.solve_triangular(0 * ONES, ONES)),
        (la.LinAlgError, "square", lambda: la.det(np.ones(TALL))),
        (la.LinAlgError, "matrix", lambda: la.svd(ONES[0])),
        (la.LinAlgError, "as long", lambda: la.lstsq(ONES, np.ones(3))),
        (ValueError, "2 equations", lambda: la.solve(ONES, np.ones(3))),
        (ValueError, "trans", lambda: la.solve_triangular(ONES, ONES, 3)),
        (ValueError, "rows", lambda: la.solve_banded((1, 1), ONES, ONES)),
        (ValueError, "UPLO", lambda: la.eigh(ONES, "X")),
        (ValueError, "both", lambda: la.pinv(ONES, 0.1, rtol=0.1)),
        (ValueError, "vectors", lambda: la.outer(ONES, ONES)),
        (ValueError, "3 components", lambda: la.cross(ONES, ONES)),
        (ValueError, "astype", lambda: la.sqrtm(-np.eye(2))),
        (TypeError, "float16", lambda: la.inv(ONES.astype(np.float16))),
        (TypeError, "integer", lambda: la.matrix_power(ONES, 0.5)),
        (NotImplementedError, "raw", lambda: la.qr(ONES, "raw")),
    ],
)
def test_errors(error, message, call):
    with pytest.raises(error, match=message):
        call()


SOLVERS = {
    "cholesky": lambda a, x: la.cholesky(a) @ x,
    "solve": la.solve,
    "lower": lambda a, x: la.solve_triangular(a, x, lower=True),
    "upper": la.solve_triangular,
}


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", SOLVERS)
def test_small_systems_inside_a_compiled_scan(name, dtype):
    def total(stack, x):
        return at.scan(lambda x, a: (np.tanh(SOLVERS[name](a, x)), None), x, stack)[0].sum()

    stack, x = draw((3, 5, 5), (5, 2), dtype=dtype)
    eager, stack = at.value_and_grad(total, (0, 1)), definite(stack) / 6
    compiled = at.function(eager)
    assert_same(compiled(at.tensor(stack), x), eager(stack, x))
    broken = stack.copy()
    broken[1, 2] = 0
    for run in (eager, compiled):
        with pytest.raises(la.LinAlgError, match=r"Singular matrix|not positive definite"):
            run(broken, x)
    assert_same(compiled(at.tensor(stack), x), eager(stack, x))


def test_the_gaussian_process_example_finds_the_likeliest_parameters(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["gaussian_process"])
    scope = runpy.run_path(
        str(Path(__file__).parents[2] / "examples/gaussian_process.py"), run_name="__main__"
    )
    *found, likelihood = map(float, re.findall(r": (-?\d+\.\d+)", capsys.readouterr().out))
    assert np.mean(np.ptp(imread(tmp_path / "gaussian_process.png")[..., :3], axis=-1) > 0.2) > 0.005

    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 60)
    y = rng.normal(scope["truth"](x), 0.2)

    def loss(p):
        covariance = p[0] ** 2 * np.exp(-0.5 * ((x[:, None] - x) / p[1]) ** 2) + p[2] ** 2 * np.eye(60)
        return -stats.multivariate_normal.logpdf(y, cov=covariance)

    best = optimize.minimize(loss, [1, 1, 0.2], bounds=[(0.05, 5)] * 3)
    assert [*found, likelihood] == pytest.approx([*best.x, -best.fun], abs=1e-3)
