"""A compiled function gives what the same code gives eagerly."""

import numpy as np
import pytest
from function_support import PLACES, X32, X, assert_compiles, assert_same, doubled, summed_grad

import autotape as at


@pytest.mark.parametrize("dtype", [np.float16, np.complex64, np.complex128])
@PLACES
def test_complex_and_half_precision(place, dtype):
    x = (X + 0.5j * X[::-1] if np.dtype(dtype).kind == "c" else X).astype(dtype)

    def f(x):
        return np.sum(abs(np.exp(x) * x[::-1] * 0.5) ** 2)

    assert_same(place(at.value_and_grad, f)(x), at.value_and_grad(f)(x))


def test_writes_into_local_tensors():
    def f(x, i):
        y = at.zeros((2, 3))
        y[i] = x
        y[0, 1:] += x[:2]
        y *= x
        return y

    assert_compiles(f, X, np.array(1))


def test_a_number_can_be_written_through_a_mask():
    def f(x):
        y = x * 2
        y[y < 0] = 0.0
        return y

    assert_compiles(f, X)


# Nesting, graphs and shapes


def test_nests_and_recurses():
    @at.function
    def power(x, n):
        return x if n == 1 else doubled(x) * power(x, n - 1)

    assert_same([power(X, 3), summed_grad(lambda x: power(x, 3))(X)], [4 * X**3, 12 * X**2])


def test_the_graph_prints_the_ops_that_are_needed_and_runs_nothing():
    calls = at.Variable(0)

    @at.function
    def f(x):
        calls.assign_add(1)
        np.cos(x)
        return np.tanh(x).sum()

    text = str(f.trace(X32))
    assert all(word in text for word in ("tanh", "sum", "float32[3]"))
    assert "cos" not in text
    assert calls.item() == 0


def test_eval_shape_gives_a_tree_and_assigns_nothing():
    v, rng = at.Variable(X), at.random.Generator(0)

    def f(x, scale, axis):
        v.assign_add(rng.normal(size=3))
        return {"sum": (x * scale).sum(axis), "best": [x.argmax()]}

    found = at.eval_shape(f, np.ones((4, 5), np.float32), 2.0, 1)
    assert found == {"sum": ((4,), np.float32), "best": [((), np.int64)]}
    assert at.eval_shape(lambda x: x[:, None] > 0, found["sum"]).shape == (4, 1)
    assert_same([v, rng.normal()], [X, at.random.Generator(0).normal()])


def test_eval_shape_computes_nothing():
    size = 2**24  # no machine holds a square matrix of this size
    huge = np.broadcast_to(np.float32(1), (size, size))

    def f(x):
        y = at.nn.softmax(np.tanh(x @ x.T)) + x.max(0) + x[::-1].reshape(-1, size)
        return np.concatenate([y, np.stack([y, x])[0]]).mean() + at.logsumexp(y[np.array([0, 2])])

    assert at.eval_shape(f, huge) == ((), np.float32)


def test_eval_shape_of_a_gradient_computes_nothing():
    huge = np.broadcast_to(np.float32(1), (2**24, 2**24))
    assert at.eval_shape(at.grad(lambda x: np.mean(2 * np.tanh(x))), huge) == (huge.shape, np.float32)


# Memory


def test_results_share_memory_with_nothing():
    constant, v = X.copy(), at.Variable(X)
    f = at.function(lambda x: (x, x[1:], x * 2, x * 2, constant, at.zeros(3)))
    x = X.copy()
    first, second = f(x), f(x + 1)
    arrays = [x, constant, *first, *second]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])
    expected = (X, X[1:], X * 2, X * 2, X, np.zeros(3))
    assert_same(first, expected)
    for result in first:
        result[:] = 9
    assert_same(f(x), expected)

    result = at.function(lambda x: v.assign(x))(x)
    x[:] = 0
    result[0] = 9
    assert_same(v, X)


def test_tensors_read_from_a_variable_keep_their_values():
    v = at.Variable(X)
    step = at.function(lambda: v.assign_add(1.0))
    earlier = [np.asarray(v), step(), v[:], step(), step()]
    assert_same(earlier, [X, X + 1, X + 1, X + 2, X + 3])
