"""Gradients inside and around a compiled function, of its arguments and of what it closes over."""

import functools

import numpy as np
import pytest
from function_support import PLACES, X32, X, assert_compiles, assert_same, summed_grad

import autotape as at


@PLACES
def test_gradients_of_trees_with_unused_and_integer_leaves(place):
    def f(p, index):
        return np.sum(p["a"][index] * np.sin(p["b"])), {"best": p["a"].argmax()}

    arguments = {"a": X, "b": 0.4, "unused": X32}, np.array([0, 0, 2])
    transform = functools.partial(at.grad, has_aux=True)
    assert_same(place(transform, f)(*arguments), transform(f)(*arguments))


def test_third_derivative_across_the_boundary():
    f, d = at.function(lambda x: np.sin(2 * x)), summed_grad
    for third in (d(d(d(f))), d(at.function(d(d(f)))), d(d(at.function(d(f))))):
        assert_same(third(X), -8 * np.cos(2 * X))


def test_one_tensor_in_two_places():
    f = at.function(lambda a, b: a * b**2)
    assert_same(summed_grad(lambda x: f(x, x))(X), 3 * X**2)
    assert_same(f(X, 2 * X), 4 * X**3)


def test_jacobian_of_a_compiled_function():
    x = at.tensor(X)
    with at.GradientTape() as tape:
        tape.watch(x)
        y = at.function(lambda x: x * x.sum())(x)
    assert_same(tape.jacobian(y, x), X[:, None] + np.eye(3) * X.sum())


def test_backward_sees_what_forward_saw():
    w, data = at.Variable(X), 2 * X
    f = at.function(lambda data: np.sum(w**2 * data))
    with at.GradientTape() as tape:
        loss = f(data)
    assert [v is w for v in tape.watched_variables()] == [True]
    w.assign(0.0)
    data[:] = 0
    assert_same(tape.gradient(loss, w), 4 * X**2)


def test_an_unused_argument_is_unconnected():
    a, b = at.Variable(X), at.Variable(X)
    with at.GradientTape(persistent=True) as tape:
        y = at.function(lambda x, unused: x * 2)(a * 1, b * 1)
    assert tape.gradient(y, [a, b], unconnected_gradients="none")[1] is None
    with pytest.raises(at.GradientError):
        tape.gradient(y, b)


def test_a_stopped_result_may_leave_the_tape():
    w = at.Variable(X)
    with at.GradientTape() as tape:
        loss, report = at.function(lambda: (np.sum(w * w), at.stop_gradient(w.sum())))()
        assert float(report) == pytest.approx(X.sum())
    assert_same(tape.gradient(loss, w), 2 * X)


def test_a_tape_inside_watches_constants_closures_and_intermediates():
    outside = at.tensor(X)

    def f(x):
        ones = at.ones(3)
        with at.GradientTape() as tape:
            tape.watch([ones, outside])
            middle = ones * outside * x
            y = np.sin(middle)
        return tape.gradient(y, [ones, outside, middle])

    assert_compiles(f, X)


def test_freezing_a_variable_takes_effect():
    layer = at.nn.Linear(3, 1, rng=0)

    def f(x):
        with at.GradientTape() as tape:
            y = layer(x)
        return tape.gradient(y, layer.trainable_variables)

    compiled = at.function(f)
    for trainable in (True, False, True):
        layer.variables[0].trainable = trainable
        assert_same(compiled(X32), f(X32))


@PLACES
def test_conventions_at_kinks_and_infinities(place):
    def f(x):
        return np.where(x > 0, np.sqrt(x), 0).sum() + abs(x).sum() + at.nn.relu(x).sum() + x.max()

    assert_same(place(at.grad, f)(np.array([0.0, -1, 4, 4])), np.array([0, -1, 2.75, 2.75]))


# Closures


def test_captured_arrays_are_read_on_each_call():
    array = X.copy()
    f = at.function(lambda x: x * array + at.reshape(array, (1, 3)))
    assert_same(f(X), [X * X + X] * np.ones((1, 1)))
    array[:] = 0
    assert_same(f(X), np.zeros((1, 3)))


def test_a_captured_tensor_gets_its_gradient_though_traced_with_no_tape():
    c = at.tensor(X)
    f = at.function(lambda x: np.sum(x * c**2))
    f(X)
    with at.GradientTape() as tape:
        tape.watch(c)
        y = f(X)
    assert_same(tape.gradient(y, c), 2 * X**2)


def gradient_or_refusal(compute, expected):
    try:
        found = compute()
    except at.AutotapeError:
        return
    assert_same(found, expected)


@pytest.mark.parametrize("first", [at.tensor(X), X, 1.0], ids=["tensor", "array", "float"])
def test_a_closure_that_comes_to_hold_a_watched_tensor(first):
    held = [first]
    f = at.function(lambda x: np.sum(x * held[0] ** 2))
    f(X)

    def loss(c):
        held[0] = c
        return f(X)

    for c in (2 * X, 3 * X):
        gradient_or_refusal(lambda c=c: at.grad(loss)(c), 2 * X * c)


def test_a_watched_tensor_that_is_both_argument_and_closure():
    held = [None]
    f = at.function(lambda x: np.sum(x * held[0]))

    def loss(c):
        held[0] = c
        return f(c)

    for c in (X, 3 * X):
        gradient_or_refusal(lambda c=c: at.grad(loss)(c), 2 * c)


def test_a_closure_over_what_each_step_computes_from_a_variable():
    w, held = at.Variable(X), [None]
    f = at.function(lambda x: np.sum(x * held[0]))
    for scale in (1, 2, 3):
        w.assign(scale * X)
        with at.GradientTape() as tape:
            held[0] = w**2
            y = f(X)
        assert_same(tape.gradient(y, w), 2 * scale * X**2)


def test_a_function_made_inside_a_derivative():
    def f(c):
        return at.function(lambda x: x * c**3)(X)

    assert_same(summed_grad(summed_grad(f))(X), 6 * X**2)
