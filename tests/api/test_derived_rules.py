"""An elementwise op without a rule is differentiated from its body."""

import math

import numpy as np
import pytest
from hypothesis import strategies as st

import autotape as at
from autotape.testing import check_gradients, check_op

X = np.array([-1.0, 0.5, 2.0])


def elu(x, alpha, *, gain=1.0):
    return gain * (x if x > 0 else alpha * math.expm1(x))


def root(x):
    guess = 1 + x
    while abs(guess * guess - x) > 1e-14 * x:
        guess = (guess + x / guess) / 2
    return guess


@pytest.mark.parametrize(
    "mode",
    [
        at.grad,
        lambda f: at.function(at.grad(f)),
        lambda f: at.grad(at.function(f)),
        lambda f: at.vmap(at.grad(f)),
        at.jacobian,
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_mode(define, mode, dtype):
    op = define(elu, None, elementwise=True)
    found = mode(lambda x: op(x, 0.5, gain=3.0).sum())(X.astype(dtype))
    np.testing.assert_allclose(found, np.array([1.5 / math.e, 3, 3], dtype), 1e-6, strict=True)


def test_broadcasting_higher_orders_and_forward_mode(define):
    op = define(elu, None, elementwise=True)
    check_gradients(op, X[:, None], np.array([0.5, 2.0]), order=2)
    np.testing.assert_allclose(at.jvp(op, (X, 2.0), (0 * X, 1.0))[1], [math.expm1(-1), 0, 0])


@pytest.mark.parametrize("size", [0, 1, 64, 65])
def test_a_loop_at_any_size(define, size):
    op, x = define(root, None, elementwise=True), np.linspace(0.5, 9, size)
    np.testing.assert_allclose(at.grad(lambda x: op(x).sum())(x), 0.5 / np.sqrt(x))


def test_several_results_and_integers(define):
    op = define(lambda x, n: (x**n, x > 0, math.sin(x)), None, elementwise=True)
    found = at.grad(lambda x: (op(x, 3)[0] + op(x, 3)[2]).sum())(X)
    np.testing.assert_allclose(found, 3 * X**2 + np.cos(X))


def test_an_element_outside_the_domain_spoils_no_other(define):
    op = define(lambda x: math.sqrt(x), None, elementwise=True)
    np.testing.assert_allclose(at.grad(lambda x: op(x)[1:].sum())(X), [0, *0.5 / np.sqrt(X[1:])])
    assert np.isnan(at.grad(lambda x: np.cos(op(x)))(0.0))


def test_a_registered_rule_wins_for_its_input(define):
    op = define(lambda x, y: x * y, None, elementwise=True)
    name, both = op._op.name, at.grad(op, (0, 1))
    assert both(2.0, 3.0) == (3, 2)
    at.register_gradient(name, wrt="y")(lambda g: 7 * g)
    assert both(2.0, 3.0) == (3, 7)
    other = define(lambda x: 2 * x, None, elementwise=True)
    at.not_differentiable(other._op.name)
    assert at.grad(lambda x: x + other(x))(1.0) == 1


def test_the_gradient_belongs_to_the_body_that_ran(define):
    factor = 2.0
    op = define(lambda x: factor * x, None, elementwise=True)
    pullback = at.vjp(op, 1.0)[1]
    factor = 3.0
    with pytest.raises(at.GradientError, match="has changed since it ran"):
        pullback(1.0)
    assert at.grad(op)(1.0) == 3
    factor = 4.0
    assert at.grad(op)(1.0) == 4


@pytest.mark.filterwarnings("ignore:.* runs uncompiled")
def test_a_body_that_cannot_be_read_asks_for_a_rule(define):
    op = define(eval("lambda x: x if x > 0 else math.sin(x)", {"math": math}), None, elementwise=True)
    with pytest.raises(at.GradientError, match="register_gradient"):
        at.grad(op)(1.0)


def test_check_op_compares_the_rule_with_the_body(define):
    def body(x):
        return 1e13 + math.sin(x)

    only = {"strategy": st.just(X), "properties": ["the_rule_agrees_with_the_body"]}
    assert check_op(define(body, lambda g, x: g * np.cos(x), elementwise=True), **only).checked
    with pytest.raises(AssertionError, match="differs from the derivative of the body"):
        check_op(define(body, lambda g, x: 1.001 * g * np.cos(x), elementwise=True), **only)


def test_a_rule_may_differ_from_a_search_that_has_no_slope(define):
    def bisected(x):
        low, high = 0.0, 4.0
        for _ in range(60):
            middle = (low + high) / 2
            low, high = (middle, high) if middle * middle < x else (low, middle)
        return low

    report = check_op(define(bisected, lambda g, out: g / (2 * out), elementwise=True), st.just(abs(X)))
    assert "not its slope" in report.skipped["the rule agrees with the body"]
