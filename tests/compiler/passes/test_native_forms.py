"""Ops that loops often use, and that compile without a call to Python."""

import numpy as np
import pytest
from compiler_support import assert_as_eager, numbers, source

import autotape as at


def calls_python(f, *arguments):
    return "PyObject_CallOneArg" in source(f, *arguments)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("size", [1, 2, 7, 16, 17, 100])
def test_searchsorted(side, size):
    table, keys = (
        np.sort(np.r_[numbers(size - 1), np.nan if size % 2 else 2]),
        np.r_[-5:6:0.5, np.nan, np.inf],
    )

    def f(table, keys):
        return np.searchsorted(table, keys, side)

    def one_by_one(table, keys):
        return at.scan(lambda _, key: (None, f(table, key)), None, keys)[1]

    for variant in (f, one_by_one):
        assert_as_eager(variant, table, keys)
        assert not calls_python(variant, table, keys)
    assert_as_eager(at.vmap(f), np.stack([table, table + 1]), np.stack([keys, keys]))


@pytest.mark.parametrize(
    ("n", "is_native"), [(1, True), (2, True), (3, True), (4, True), (8, True), (9, False)]
)
def test_small_determinants(n, is_native):
    f, a = at.value_and_grad(lambda a: np.linalg.det(a).sum()), np.random.default_rng(0).random((5, n, n))
    assert_as_eager(f, a, rtol=1e-10)
    assert calls_python(f, a) != is_native


@pytest.mark.parametrize("dtype", ["i8", "i1", "u2"])
def test_integer_powers(dtype):
    x, y = numbers(40, dtype="i8").astype(dtype), np.arange(40).astype(dtype)
    assert_as_eager(np.power, x, y)
    assert not calls_python(np.power, x, y)


def test_a_negative_integer_power_raises():
    with pytest.raises(ValueError, match="negative integer powers"):
        at.function(np.power)(np.array([2, 2]), np.array([1, -1]))
