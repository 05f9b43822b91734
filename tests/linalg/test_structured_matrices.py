"""Toeplitz, circulant, banded and block matrices against SciPy's."""

import numpy as np
import pytest
import scipy.linalg
from scipy_comparison_support import assert_compiles, assert_same, check_at

import autotape as at

rng = np.random.default_rng(0)
C, R, B = np.array([4.0, 1.0, -0.5, 0.3]), rng.normal(size=4), rng.normal(size=(4, 2))
Z = C + 1j * np.array([0, 0.4, 0.2, -1])
LOWER = rng.uniform(-1, 1, (3, 4)) + np.array([[5], [0], [0]])
COMPLEX = LOWER + 1j * rng.uniform(-1, 1, (3, 4)) * [[0], [1], [1]]
CALLS = {
    "toeplitz": [(C, R[:3]), (Z,), ([1, 2], [0.5, 3, 4]), (2,), ([],), (C, []), ([], R), (C.astype("f"),)],
    "circulant": [(C,), ([1, 2],), ([],), (B,)],
    "hankel": [(C, R[:2]), (Z,), ([1, 2], R), ([],)],
    "block_diag": [(B, C), (1, [2, 3], [[4], [5]]), (), (B, [], B[:0], Z), (B.astype("f"),)],
    "companion": [(C,), ([2, 1],), (Z,), (B,), (C.astype("f"),)],
    "khatri_rao": [(B, B[:3]), (np.eye(2, dtype=int), np.ones((3, 2), int))],
    "solve_toeplitz": [((C, R), B), (Z, R), (C, Z), ([2], [1]), (C.astype("f"), B.astype("f")), ([], [])],
    "matmul_toeplitz": [((C[:3], R), B), (Z, R), ((C, R[:2]), [1, 2]), ([2], [1])],
    "solve_circulant": [
        (C, B),
        (Z, R),
        ([1, 1, 0, 0], R, "lstsq"),
        (C, R, "lstsq", 4),
        (B.T[:, None], B, "raise", None, -1, 0, -1),
    ],
    "solveh_banded": [
        (LOWER[::-1], B),
        (LOWER[:2], R, False, False, True),
        (COMPLEX, R, False, False, True),
        (COMPLEX[::-1], Z),
        (LOWER[:1].astype("f"), R.astype("f")),
        (LOWER[::-1, :2], R[:2]),
    ],
    "cholesky_banded": [
        (LOWER[::-1],),
        (COMPLEX, False, True),
        (COMPLEX[::-1],),
        ([[4, 9]],),
        (LOWER[::-1].astype("f"),),
    ],
    "cho_solve_banded": [((LOWER, True), B), ((COMPLEX[::-1], False), R), ((COMPLEX, True), Z)],
    "solve_banded": [((0, 2), LOWER[::-1], B, True, True, False), ((2, 0), COMPLEX, R), ((0, 0), [[2]], [1])],
}


@pytest.mark.parametrize("name", CALLS)
def test_values(name):
    for arguments in CALLS[name]:
        copies = at.tree_map(lambda x: x.copy() if isinstance(x, np.ndarray) else x, arguments)
        assert_same(getattr(at.linalg, name)(*arguments), getattr(scipy.linalg, name)(*copies))


def test_stacks():
    bands, columns = np.stack([LOWER, 2 * LOWER])[:, ::-1], np.stack([C, 2 * C])
    for stack, call in [
        (bands, lambda m, ab: m.cho_solve_banded((m.cholesky_banded(ab), False), R)),
        (bands, lambda m, ab: m.solveh_banded(ab, B)),
        (bands, lambda m, ab: m.block_diag(ab, B)),
        (columns, lambda m, c: m.toeplitz(c, R)),
        (columns, lambda m, c: m.solve_toeplitz(c, R)),
    ]:
        assert_same(call(at.linalg, stack), [call(scipy.linalg, x) for x in stack])


@pytest.mark.parametrize(
    ("name", "arguments", "error"),
    [
        ("solveh_banded", ([[0, 2], [1, 1]], [1, 1]), np.linalg.LinAlgError),
        ("cholesky_banded", ([[0, 2], [1, 1]],), np.linalg.LinAlgError),
        ("solve_circulant", ([1, 1], [1, 2]), np.linalg.LinAlgError),
        ("solve_toeplitz", ([0, 1], [1, 2]), np.linalg.LinAlgError),
        ("solve_toeplitz", ((C, R[:3]), R[:3]), ValueError),
        ("solve_toeplitz", (C, R * np.nan), ValueError),
        ("matmul_toeplitz", (C, R[:3]), ValueError),
        ("companion", ([0, 1],), ValueError),
        ("companion", ([1],), ValueError),
        ("khatri_rao", (B, B.T), ValueError),
    ],
)
def test_errors(name, arguments, error):
    for module in (scipy.linalg, at.linalg):
        with pytest.raises(error):
            getattr(module, name)(*arguments)


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_derivatives(name):
    given = CALLS[name][0]

    def call(*arrays):
        supply = iter(arrays)
        return getattr(at.linalg, name)(
            *at.tree_map(lambda x: next(supply) if isinstance(x, np.ndarray) else x, given)
        )

    arrays = []
    at.tree_map(lambda x: isinstance(x, np.ndarray) and arrays.append(x), given)
    check_at(call, *arrays)


@pytest.mark.slow
def test_complex_derivatives():
    check_at(lambda c, r, b: at.linalg.solve_toeplitz((c, r), b), Z, Z[::-1], Z**2)
    check_at(lambda ab: at.linalg.solveh_banded(ab, R, lower=True), COMPLEX)


def test_compiled():
    def model(ab):
        x = scipy.linalg.solveh_banded(ab, R, lower=True) + scipy.linalg.solve_toeplitz(C + ab[1], ab[0])
        x = scipy.linalg.cho_solve_banded((scipy.linalg.cholesky_banded(ab, lower=True), True), x)
        return scipy.linalg.solve_banded(
            (2, 0), ab, scipy.linalg.hankel(x), overwrite_b=True, check_finite=False
        )

    assert_compiles(model, LOWER)
