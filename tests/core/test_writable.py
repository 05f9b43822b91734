"""Eager writes happen in place, and nobody can tell."""

import pickle
import tracemalloc

import numpy as np
import pytest

import autotape as at
from autotape.core.writable import LEAST_ELEMENTS

X = np.arange(600.0).reshape(20, 30)


def written(values=X):
    t = at.tensor(values, dtype=values.dtype)
    t[0] = t[0]
    return t


@pytest.mark.parametrize(("size", "is_in_place"), [(LEAST_ELEMENTS - 1, False), (LEAST_ELEMENTS, True)])
@pytest.mark.parametrize("index", [3, slice(2, 9), [4, 1]])
def test_a_second_write_keeps_the_memory(size, is_in_place, index):
    t, expected = written(np.ones(size)), np.ones(size)
    before = t._data.ctypes.data
    t[index] = expected[index] = 5
    assert (t._data.ctypes.data == before) == is_in_place
    assert np.array_equal(t, expected)


HOLDERS = {
    "copy": lambda t: t.copy(),
    "numpy": lambda t: t.numpy(),
    "part of numpy": lambda t: t.numpy()[1],
    "asarray": np.asarray,
    "stop_gradient": at.stop_gradient,
    "copy of a row": lambda t: t[1].copy(),
    "copy of most": lambda t: t[1:].copy(),
    "element": lambda t: t[1, 1],
    "ravel of a column": lambda t: t[:, 1].ravel(),
    "reshape of a block": lambda t: t[:3, :3].reshape(-1),
    "Variable": at.Variable,
    "pickle": lambda t: pickle.loads(pickle.dumps(t)),
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_what_was_taken_before_keeps_its_values(hold):
    t = written()
    held = hold(t)
    expected = np.array(held.tolist())
    t[1, 1] = -1
    t[[1], [1]] = -2
    assert np.array_equal(held, expected)


@pytest.mark.parametrize(
    "cut", [lambda t: t[1], lambda t: t[:, 1], lambda t: t[1:], lambda t: t.T, lambda t: t[1:3].ravel()]
)
def test_views_and_their_root_see_each_other(cut):
    t, expected = written(), X.copy()
    for root in (t, expected):
        view = cut(root)
        root[1, 1] = -1
        view[2] = view[1]
        root[1][1] += view[2].sum()
    assert np.array_equal(t, expected) and np.array_equal(cut(t), view)


def test_a_write_that_fails_changes_nothing():
    t = written()
    for index, value in [([1, 20], 0), (1, np.ones(7))]:
        with pytest.raises((IndexError, ValueError)):
            t[index] = value
    with at.GradientTape() as tape:
        tape.watch(t)
        with pytest.raises(at.GradientError, match="watched"):
            t[0] = 1
    assert np.array_equal(t, X)


def test_the_callers_array_is_left_alone():
    array = X.copy()
    t = at.asarray(array)
    t[0], t[1] = 1, 2
    assert np.array_equal(array, X)


@pytest.mark.parametrize("width", [37, 38, 299])
def test_a_tape_keeps_the_values_that_it_saved(width):
    x = np.linspace(0, 1, 300)

    def f(x):
        y, total = x.copy(), 0
        for i in range(5):
            y[i] = 2 * y[i + 1]
            total += (y[:width] ** 2).sum()
            y[[i, i, 7]] = y[[8, 9, 8]] * y[3]
        return total + y @ x

    expected = at.function(at.grad(f))(x)
    np.testing.assert_allclose(at.grad(f)(x), expected)
    with at.GradientTape(persistent=True) as tape:
        tape.watch(source := at.tensor(x, dtype=float))
        y = f(source)
    for _ in range(2):
        np.testing.assert_allclose(tape.gradient(y, source), expected)


@pytest.mark.parametrize("shape", [(2000,), (2000, 3)])
def test_filling_a_tensor_takes_memory_for_what_changes(shape):
    def f(k):
        y = at.ones(shape, float)
        for i in range(1, len(y)):
            y[i] = y[i - 1] * k
        return y[-1].mean()

    tracemalloc.start()
    slope = at.grad(f)(np.array(1.0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.isclose(slope, 1999) and peak < 10e6
