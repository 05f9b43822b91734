"""A compiled call that fails raises, and changes no Variable."""

import ctypes
import traceback

import numpy as np
import pytest
from function_support import (
    X,
    assert_same,
    registry_restored,  # noqa: F401
    summed_grad,
)

import autotape as at


def store(x, i):
    y = x * 1
    y[i] = 0.0
    return y


INDEXING = {
    "scalar": lambda x, i: x[i],
    "array": lambda x, i: x[np.stack([i, i * 0])],
    "take_along_axis": lambda x, i: np.take_along_axis(x, i[None], 0),
    "write": store,
    "gradient": lambda x, i: at.grad(lambda x: x[i])(x),
    "label": lambda x, i: at.nn.cross_entropy(x[None], i[None]),
    "loop": lambda x, i: at.scan(lambda c, k: (c + x[k], None), 0.0, np.stack([i * 0, i]))[0],
    "branch": lambda x, i: at.cond(x[0] > 0, lambda: x[i], lambda: x[0]),
}


@pytest.mark.parametrize("name", INDEXING)
def test_an_index_out_of_range_raises_and_changes_no_variable(name):
    calls, rng = at.Variable(0), at.random.Generator(0)

    @at.function
    def f(x, i):
        calls.assign_add(1)
        return rng.random(), INDEXING[name](x, i)

    for i in (3, -4, 2**40):
        with pytest.raises(IndexError):
            f(X, np.array(i))
    assert calls.item() == 0
    expected = at.random.Generator(0).random(), INDEXING[name](at.tensor(X), at.tensor(2))
    assert_same(f(X, np.array(2)), expected)


def test_indexing_axes_of_one_and_of_no_elements():
    f = at.function(lambda x, i: x[i])
    assert_same(f(X[:1], np.array([0, -1])), X[[0, 0]])
    assert_same(f(X[:0], np.zeros(0, int)), X[:0])
    with pytest.raises(IndexError):
        f(X[:0], np.array([0]))


@pytest.mark.parametrize("taped", [False, True])
def test_an_error_in_an_op_reaches_the_caller_and_changes_no_variable(taped):
    @at.define_op("test_picky")
    def picky(x):
        if x.min() < 0:
            raise ZeroDivisionError("negative")
        return x

    v = at.Variable(0.0)
    f = at.function(lambda x: v.assign_add(1.0) * picky(x))
    call = summed_grad(lambda y: y * f(X)) if taped else f
    with pytest.raises(ZeroDivisionError, match="negative"):
        call(X)
    assert v.item() == 0
    assert_same(f(abs(X)), abs(X))


def test_an_error_while_tracing_changes_nothing():
    v, broken = at.Variable(0.0), [True]

    @at.function
    def f(x):
        v.assign_add(x)
        if broken:
            raise KeyError("not yet")

    with pytest.raises(KeyError):
        f(1.0)
    assert (v + 1).item() == 1
    broken.clear()
    f(2.0)
    assert v.item() == 2


def test_a_refused_assignment_changes_no_other_variable():
    calls, last = at.Variable(0), at.Variable(X, trainable=False)

    @at.function
    def f(x):
        calls.assign_add(1)
        last.assign(x * 2)
        return x

    with pytest.raises(at.GradientError):
        summed_grad(f)(X)
    assert calls.item() == 0


def test_a_failed_call_with_a_watched_closure_changes_no_variable():
    calls, c = at.Variable(0), at.tensor(X)
    f = at.function(lambda i: calls.assign_add(1) * c[i])
    with at.GradientTape() as tape, pytest.raises(IndexError):
        tape.watch(c)
        f(np.array(3))
    assert calls.item() == 0


def locals_along(error):
    return [dict(frame.f_locals) for frame, _ in traceback.walk_tb(error.__traceback__)]


@pytest.mark.parametrize("is_users", [False, True])
def test_a_traceback_holds_no_view_of_the_memory_that_a_failed_call_freed(is_users):
    @at.define_op("test_refusing", shape=lambda x: x)
    def refusing(matrix):
        raise np.linalg.LinAlgError("refused")

    op = refusing if is_users else np.linalg.cholesky
    with pytest.raises(np.linalg.LinAlgError) as caught:
        at.function(lambda a: (doubled := a * 2, op(doubled)))(-np.eye(300))
    frames = locals_along(caught.value)
    for names in frames:
        for value in names.values():
            for item in value if isinstance(value, list | tuple) else [value]:
                is_view = isinstance(item, np.ndarray) and isinstance(item.base, ctypes.Array)
                assert not is_view
    if is_users:
        assert_same(frames[-1]["matrix"], -2 * np.eye(300))
