"""Products leave a scan where all steps together make one large product, and results stay the same."""

import numpy as np
import pytest
from compiler_support import assert_as_eager, numbers, op_names, optimised

import autotape as at

ROWS, WIDTH = 17, 19  # tiny products become elementwise loops instead
FIXED = numbers(WIDTH, WIDTH)


def products_in_loops(f, *arguments):
    scans = [node for node in optimised(f, *arguments).nodes if node.op.name == "scan"]
    return [op_names(node.attributes["body"]).count("matmul") for node in scans]


def recurrence(xs, w, u, reverse=False):
    def step(h, x):
        h = np.tanh(x @ w + h @ u)
        return h, h

    return at.scan(step, np.zeros((xs.shape[1], len(u)), xs.dtype), xs, reverse=reverse)[1]


def plain_gradients(xs, w, u, g):
    states = [np.zeros(g.shape[1:])]
    for x in xs:
        states.append(np.tanh(x @ w + states[-1] @ u))
    dxs, dw, du, dh = np.zeros(xs.shape), np.zeros(w.shape), np.zeros(u.shape), 0
    for t in reversed(range(len(xs))):
        inner = (dh + g[t]) * (1 - states[t + 1] ** 2)
        dxs[t], dw, du, dh = inner @ w.T, dw + xs[t].T @ inner, du + states[t].T @ inner, inner @ u.T
    return dxs, dw, du


@pytest.mark.parametrize(
    ("length", "dtype", "reverse"), [(7, "f4", False), (7, "f8", True), (1, "f8", False), (0, "f8", False)]
)
def test_gradients_of_a_recurrence(length, dtype, reverse):
    xs, w, u, g = (
        numbers(*s, dtype=dtype) / 16 for s in [(length, 9, 5), (5, 11), (11, 11), (length, 9, 11)]
    )
    f = at.grad(lambda *xs: (recurrence(*xs, reverse) * g).sum(), (0, 1, 2))
    order = slice(None, None, -1 if reverse else 1)
    dxs, dw, du = plain_gradients(xs[order], w, u, g[order])
    for found, exact in zip(at.function(f)(xs, w, u), (dxs[order], dw, du), strict=True):
        assert (found.shape, found.dtype) == (exact.shape, dtype)
        np.testing.assert_allclose(found, exact, 0, 16 * np.finfo(dtype).eps * abs(exact).max(initial=0))


def test_only_the_products_with_the_state_stay_in_the_loops():
    arguments = numbers(7, 9, 5), numbers(5, 11), numbers(11, 11)
    assert products_in_loops(recurrence, *arguments) == [1]
    forward, backward = products_in_loops(at.grad(lambda *xs: recurrence(*xs).sum(), (1, 2)), *arguments)
    assert forward == 1
    assert backward <= 2  # the step again, and the state's gradient


# Each step, and how many products it keeps.
STEPS = {
    "a fixed matrix": (lambda c, x, w: (2 * c + (x @ w)[0], None), 0),
    "a constant matrix": (lambda c, x, w: (2 * c, x @ FIXED), 0),
    "a chain": (lambda c, x, w: (c + 1, x @ w @ FIXED), 0),
    "a changing matrix": (lambda c, x, w: (c + 1, x @ c), 1),
    "a sum": (lambda c, x, w: (c + x.T @ (x + 1), None), 0),
    "a sum the other way": (lambda c, x, w: ((x * x).T @ (x @ w) + c, x), 0),
    "a sum of squares": (lambda c, x, w: (c + x.T @ x, None), 0),
    "a sum with a fixed factor": (lambda c, x, w: (c + x.T @ w[:ROWS], None), 0),
    "a sum with a constant factor": (lambda c, x, w: (c + x.T @ FIXED[:ROWS], None), 0),
    "a sum whose terms are results": (lambda c, x, w: (c + x.T @ x, x.T @ x), 1),
    "a sum that is a result": (lambda c, x, w: (c + x.T @ x,) * 2, 1),
    "a sum that is read": (lambda c, x, w: (c + x.T @ (x + c[0]), None), 1),
    "a sum that decays": (lambda c, x, w: (c / 2 + x.T @ x, None), 1),
}


@pytest.mark.parametrize("name", STEPS)
def test_what_leaves_the_loop(name):
    step, kept = STEPS[name]

    def f(c, xs, w):
        return [x for x in at.scan(lambda c, x: step(c, x, w), c, xs) if x is not None]

    arguments = numbers(WIDTH, WIDTH, seed=1), numbers(4, ROWS, WIDTH), numbers(WIDTH, WIDTH, seed=2)
    assert_as_eager(f, *arguments)
    assert sum(products_in_loops(f, *arguments)) == kept


@pytest.mark.parametrize("shape", [(5, WIDTH), (5, 2, ROWS, WIDTH), (5, 0, WIDTH)])
def test_rows_of_any_rank(shape):
    def f(xs, w):
        return at.scan(lambda c, x: (2 * c + x @ w, c), np.zeros(shape[1:]), xs)

    assert_as_eager(f, numbers(*shape), FIXED)


def test_a_product_that_broadcasts_into_the_sum():
    def f(xs):
        return at.scan(lambda c, x: (c + x[:, :1].T @ x, None), np.zeros((3, 70)), xs)[0]

    assert_as_eager(f, numbers(4, 70, 70))


def test_a_sum_keeps_the_precision_of_its_carry():
    def f(xs):
        return at.scan(lambda c, x: (c + x.T @ x, None), np.zeros((WIDTH, WIDTH)), xs)[0]

    assert_as_eager(f, numbers(4, ROWS, WIDTH, dtype="f4") * np.float32([4096, 1, 1, 1])[:, None, None])


def test_a_product_much_larger_than_the_rows_stays():
    def f(xs, w):
        return at.scan(lambda c, x: (np.maximum(c, x @ w), None), np.zeros((ROWS, 200)), xs)[0]

    assert products_in_loops(f, numbers(5, ROWS, WIDTH), numbers(WIDTH, 200)) == [1]
