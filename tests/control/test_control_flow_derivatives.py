"""Derivatives of scan, cond and while_loop, nested and of higher order."""

import numpy as np
import pytest
from control_flow_support import KINDS, PYTHON, in_cond, in_scan, in_while, nth, recurrence
from function_support import (
    PLACES,
    X,
    assert_same,
    registry_restored,  # noqa: F401
    summed_grad,
)

import autotape as at

PROGRAMS = {
    "scan": recurrence,
    "cond": lambda flow, x: flow.cond(x[0] > 0, lambda y: np.sin(y * x), lambda y: y**4, x[::-1]),
    "while_loop": lambda flow, x: flow.while_loop(lambda c: c @ c < 4, lambda c: c * 1.3 + x**2 * c / 4, x),
}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("order", [1, 2, 3])
def test_derivatives(name, order):
    def f(x):
        return PROGRAMS[name](at, x)

    forms = nth(order)(f), at.function(nth(order)(f)), nth(order)(at.function(f))
    for x in (X, -X):
        expected = nth(order)(lambda x: PROGRAMS[name](PYTHON, x))(x)
        assert_same([form(x) for form in forms], [expected] * 3)


@pytest.mark.parametrize(
    ("outer", "inner", "order"),
    [(a, b, 2) for a in (in_scan, in_while, in_cond) for b in (in_scan, in_while, in_cond)]
    + [(in_scan, in_cond, 3), (in_cond, in_while, 3)],
)
def test_derivatives_of_nested_control_flow(outer, inner, order):
    def f(flow, x):
        return outer(flow, lambda y: inner(flow, lambda z: np.sin(z * y) + x, y), x)

    assert_same(at.function(nth(order)(lambda x: f(at, x)))(X), nth(order)(lambda x: f(PYTHON, x))(X))


@PLACES
def test_a_gradient_that_reaches_a_carry_only_after_some_steps(place):
    def f(flow, x):
        start = at.ones(3), at.ones(3), at.ones(3)
        return flow.scan(lambda c, _: ((c[1] * c[0], c[2] * 2, c[2] * x), None), start, length=4)[0][0]

    assert_same(place(summed_grad, lambda x: f(at, x))(X), summed_grad(lambda x: f(PYTHON, x))(X))


@KINDS
@pytest.mark.parametrize("monitor", ["infinite", "without a rule"])
def test_a_carry_that_the_target_does_not_use_leaves_the_gradient_alone(inside, monitor):
    op = at.define_op("test_monitor")(lambda y: y * 2)
    update = {"infinite": lambda y: y @ np.full((3, 3), np.inf), "without a rule": op}[monitor]

    def f(x):
        def step(c):
            return c[0] * x, update(c[1] * x)

        if inside is in_cond:
            return at.cond(x[0] > 0, step, lambda c: c, step((x, x)))[0]
        return inside(at, step, (x, x))[0]

    assert_same(at.function(summed_grad(f))(X), 3 * X**2)


@KINDS
@PLACES
def test_a_derivative_inside_the_body(place, inside):
    def f(flow, x):
        return inside(flow, lambda y: y - 0.1 * summed_grad(lambda z: np.sin(z * x))(y), x)

    assert_same(place(summed_grad, lambda x: f(at, x))(X), summed_grad(lambda x: f(PYTHON, x))(X))


@KINDS
@pytest.mark.parametrize("dtype", [np.float16, np.complex64])
def test_complex_and_half_precision(inside, dtype):
    x = (X + 0.5j * X[::-1] if dtype is np.complex64 else X).astype(dtype)

    def f(flow, x):
        return np.sum(abs(inside(flow, lambda y: y * x * 0.5 + x, x)))

    expected = at.value_and_grad(lambda x: f(PYTHON, x))(x)
    assert_same(at.function(at.value_and_grad(lambda x: f(at, x)))(x), expected)
