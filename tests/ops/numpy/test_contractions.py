"""einsum, tensor products, convolution and sparse products, against NumPy and SciPy and under check_op."""

import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import strategies as st
from scipy import sparse

import autotape as at
from autotape.testing import check_gradients, check_op, tensors

SHAPES = [(), (1,), (3,), (4,), (0,), (2, 3), (3, 3), (3, 0), (2, 1, 3), (2, 3, 3)]
DTYPES = [("f8", "f8"), ("f4", "f4"), ("c8", "c8"), ("i2", "i2"), ("?", "?"), ("f4", "c16"), ("i8", "f4")]


def sample(shape, dtype="f8", seed=0):
    """Small integers, whose sums and products are exact in any order."""
    real, imaginary = np.random.default_rng(seed).integers(-3, 4, (2, *shape))
    return np.array(real + 1j * imaginary if dtype[0] == "c" else real).astype(dtype)


def same(got, want):
    assert isinstance(got, at.Tensor)
    np.testing.assert_array_equal(got.numpy(), want, strict=True)


def agrees(f, *arrays):
    """Whether NumPy gave a result. Ours must be the same one, or a ValueError too."""
    try:
        want = f(*arrays)
    except ValueError:
        with pytest.raises(ValueError):
            f(*map(at.tensor, arrays))
        return False
    same(f(*map(at.tensor, arrays)), want)
    return True


# The function, and shapes for check_op.
PRODUCTS = {
    "inner": (np.inner, (2, 3), (2, 1, 3)),
    "kron": (np.kron, (2, 2), (3,)),
    "outer": (np.outer, (2, 2), (3,)),
    "tensordot": (
        lambda a, b: np.tensordot(a, b, ([-1, 0], [1, 0])) if min(a.ndim, b.ndim) > 1 else a * b.sum(),
        (2, 3),
        (2, 3, 2),
    ),
    "tensordot_outer": (lambda a, b: np.tensordot(a, b, 0), (2,), (3,)),
    "vdot": (np.vdot, (2, 2), (4,)),
    "vecdot": (np.vecdot, (2, 1, 3), (2, 3)),
    "vecdot_first": (lambda a, b: np.vecdot(a, b, axis=0, keepdims=True), (3, 2), (3,)),
}
if hasattr(np, "matvec"):
    PRODUCTS |= {"matvec": (np.matvec, (2, 2, 3), (2, 3)), "vecmat": (np.vecmat, (2, 3), (2, 3, 2))}


@pytest.mark.parametrize("name", PRODUCTS)
def test_product(name):
    f, *shapes = PRODUCTS[name]
    cases = zip(itertools.product(SHAPES, SHAPES), itertools.cycle(DTYPES))
    assert sum(agrees(f, sample(a, first), sample(b, second, 1)) for (a, b), (first, second) in cases)
    check_op(f, st.tuples(*map(tensors, shapes)), max_examples=3)
    check_gradients(f, *[sample(shape, "c16", i) for i, shape in enumerate(shapes)])


def test_cross():
    for a, b in itertools.product([(), (3,), (4,), (3, 3), (0, 3), (3, 1, 3)], repeat=2):
        for axes in ((), (0, -1, 0), (0, 0, 0, -1)):
            agrees(lambda a, b, axes=axes: np.cross(a, b, *axes), sample(a, "f4"), sample(b, "i2", 1))
    check_op(np.cross, st.tuples(tensors((2, 3)), tensors(3)), max_examples=3)


def test_cross_in_the_plane():
    u, v = sample((4, 3)), sample((4, 3), seed=1)
    flat_u, flat_v = u * [1, 1, 0], v * [1, 1, 0]
    same(at.cross(u[:, :2], v), np.cross(flat_u, v))
    same(at.cross(u, v[:, :2]), np.cross(u, flat_v))
    same(at.cross(u[:, :2], v[:, :2]), np.cross(u, v)[:, 2])


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("function", [np.convolve, np.correlate])
def test_convolution(function, mode):
    def f(a, v):
        return function(a, v, mode)

    shapes = [(), (2, 2), *[(n,) for n in range(7)]]
    for (a, b), (first, second) in zip(itertools.product(shapes, shapes), itertools.cycle(DTYPES)):
        agrees(f, sample(a, first), sample(b, second, 1))
    check_op(f, st.tuples(tensors(2), tensors(5)), max_examples=3)
    check_gradients(f, sample((4,), "c16"), sample((3,), "c16", 1))


def peak_bytes(f, *args):
    f(*args)  # loads any kernels
    tracemalloc.start()
    try:
        f(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_convolution_takes_linear_memory():
    x = sample((3000,))
    assert peak_bytes(at.grad(lambda x: np.convolve(x, x).sum()), x) < 30 * x.nbytes


EINSUMS = [
    ("ii", (3, 3)),
    ("iji->ji", (2, 3, 2)),
    ("iii->i", (2, 2, 2)),
    ("ba", (2, 3)),
    ("...ii->...i", (2, 3, 3)),
    ("aB, Bc", (2, 3), (3, 2)),
    ("bij,bjk->kbi", (2, 2, 3), (2, 3, 2)),
    ("...i,...i", (2, 1, 3), (2, 3)),
    ("i...j,j...->...i", (2, 3, 2), (2, 1)),
    ("ij,jk->ik", (2, 1), (3, 2)),
    ("ij,jk->ik", (2, 0), (0, 2)),
    (",ij->j", (), (2, 3)),
    ("iij,jkk,kl,l->i", (2, 2, 3), (3, 2, 2), (2, 3), (3,)),
]


@pytest.mark.parametrize("case", EINSUMS, ids=str)
def test_einsum(case):
    def f(*operands):
        return np.einsum(case[0], *operands)

    for dtypes in DTYPES:
        assert agrees(f, *[sample(shape, dtypes[i % 2], i) for i, shape in enumerate(case[1:])])
    check_op(f, st.tuples(*map(tensors, case[1:])), max_examples=2)


def test_generated_einsums():
    rng, valid = np.random.default_rng(0), 0
    for _ in range(400):
        sizes = dict(zip("abcD", rng.choice(4, 4, p=[0.04, 0.16, 0.4, 0.4]), strict=True))
        terms = ["".join(rng.choice(list(sizes), rng.integers(4))) for _ in range(rng.integers(1, 8))]
        arrays = [
            sample([1 if rng.random() < 0.05 else sizes[c] for c in t], seed=i) for i, t in enumerate(terms)
        ]
        output = "->" + "".join(rng.permutation(list(sizes))[: rng.integers(3)]) if rng.random() < 0.7 else ""
        subscripts = ",".join(terms) + output
        valid += agrees(lambda *xs, subscripts=subscripts: np.einsum(subscripts, *xs), *arrays)
    assert valid > 250


def test_einsum_sublists_and_options():
    a, b = sample((2, 2, 3), "f4"), sample((3, 2), "f4")
    path = np.einsum_path("hij,jk,lk", a, b, b)[0]
    for f in (
        lambda a, b: np.einsum(a, [..., 30, 1], b, [1, 2]),
        lambda a, b: np.einsum(a, [0, 0, 1], b, [1, 2], [2, 0]),
        lambda a, b: np.einsum("hij,jk,lk", a, b, b, optimize=path),
        lambda a, b: np.einsum("hij,jk,lk", a, b, b, optimize="greedy"),
        lambda a, b: np.einsum("hij,jk->h", a, b, dtype=float),
        lambda a, b: np.einsum("hij,jk->ik", a, b, out=a[0, :, :2].copy()),
    ):
        assert agrees(f, a, b)
    with pytest.raises(TypeError, match="casting"):
        at.einsum("ij", b, dtype=int)


@pytest.mark.parametrize("subscripts", ["i", "ijk", "ii", "ij,j", "ij->k", "ij->ii", "i1", "..j", "...j->j"])
def test_einsum_refuses(subscripts):
    with pytest.raises(ValueError, match="einsum"):
        at.einsum(subscripts, np.ones((2, 3)))


def test_einsum_gives_a_writable_diagonal():
    x = at.zeros((2, 2))
    np.einsum("ii->i", x)[:] = [1, 2]
    assert x.tolist() == [[1, 0], [0, 2]]


def test_einsum_finds_the_cheap_order():
    a, v = at.ones((50, 50)), at.ones(50)
    graph = at.function(lambda a, v: np.einsum("ij,jk,kl,l", a, a, a, v)).trace(a, v)
    assert [node.outputs[0].size for node in graph.nodes if node.op.name == "matmul"] == [50] * 3


DENSE = np.array([[0, 2, 0, -1], [0, 0, 0, 0], [3, 1, 0, 0]], np.float32)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"])
def test_sparse_formats(layout, kind):
    matrix = getattr(sparse, f"{layout}_{kind}")(DENSE)
    for shape, dtype in [((4,), "f4"), ((4, 1), "i8"), ((4, 0), "f8"), ((2, 4, 2), "c8")]:
        x = at.Variable(sample(shape, dtype), trainable=dtype[0] != "i")
        row = x.mT if x.ndim > 1 else x
        left, right = DENSE @ x.numpy(), row.numpy() @ DENSE.T
        with at.GradientTape():
            products = [
                matrix @ x,
                at.matmul(matrix, x),
                np.matmul(matrix, x),
                row @ matrix.T,
                row.dot(matrix.T),
            ]
            if layout != "coo":
                products.append(matrix.dot(x))
        for got, want in zip(products, [left] * 3 + [right] * 2 + [left], strict=False):
            same(got, want)
        same(at.dot(matrix, x), np.dot(DENSE, x.numpy()))


@pytest.mark.parametrize("dense", [DENSE, DENSE[0], 0 * DENSE], ids=["matrix", "vector", "zeros"])
def test_sparse_product(dense):
    matrix = sparse.coo_array(dense)
    x = sample((4, 2))
    same(matrix @ at.tensor(x), dense @ x)
    same(at.tensor(x.T) @ matrix.T, x.T @ dense.T)
    check_op(lambda x: (matrix @ x, x[:, 0] @ matrix.T), st.tuples(tensors((4, 2))), max_examples=3)


def test_complex_sparse_product():
    matrix = sparse.csr_array(DENSE * (1 + 2j))
    for dtype in ("f8", "c16"):
        check_gradients(lambda x: matrix @ x, sample((4,), dtype))
    same(at.tensor(at.function(lambda x: matrix @ x)(np.ones(4))), matrix @ np.ones(4))


def test_backward_sees_the_sparse_matrix_that_forward_saw():
    matrix, x = sparse.csr_array(DENSE), at.Variable(np.ones(4, np.float32))
    with at.GradientTape() as tape:
        y = matrix @ x
    matrix.data[:], matrix.indices[:] = 9, 0
    same(tape.gradient(y, x), DENSE.sum(0))


def test_sparse_product_never_becomes_dense():
    n = 200_000  # 320 GB if dense
    shift, x = sparse.eye_array(n, k=1), np.arange(float(n))
    slope = at.grad(lambda x: np.sum((shift @ x) ** 2) / 2)
    for f in (slope, at.function(slope)):
        np.testing.assert_array_equal(f(x), x)


def test_sparse_refusals():
    matrix = sparse.csr_array(DENSE)
    with pytest.raises(ValueError, match=r"\(3, 4\) and \(3,\)"):
        matrix @ at.ones(3)
    same(at.matmul(matrix, matrix.T).toarray(), DENSE @ DENSE.T)
    with pytest.raises(at.GradientError):
        at.grad(lambda x: (sparse.csr_matrix(DENSE) * x).sum())(np.ones(4))
