"""Users' ops and rules in the bodies of loops and branches."""

import numpy as np
import pytest
from control_flow_support import KINDS, PYTHON, in_cond, in_scan, nth, recurrence
from function_support import (
    PLACES,
    X,
    assert_same,
    registry_restored,  # noqa: F401
)

import autotape as at

OWN = {}


@pytest.fixture(autouse=True)
def sine(registry_restored):  # noqa: F811
    OWN["sine"] = at.define_op("test_sine", replace=True)(lambda y: np.sin(y))
    at.register_gradient("test_sine", replace=True)(lambda g, y: 2 * g * np.cos(y))


def opaque_op(x):
    return lambda y: OWN["sine"](y * x)


def custom_over_its_own_values(x):
    @at.custom_gradient
    def f(y):
        e = np.exp(y / 4)
        return e, lambda g: g * e * y

    return lambda y: f(y * x)


def custom_over_a_value_from_outside_the_body(x):
    scale = at.stop_gradient(x * 2)
    return at.custom_gradient(lambda y: (np.sin(y), lambda g: g * scale * y))


def recomputed(x):
    return at.recompute_grad(lambda y: np.sin(y * x))


def overridden(x):
    def f(y):
        with at.override_gradient("sin", lambda g, out: g * out):
            return np.sin(y * x)

    return f


@pytest.mark.parametrize(
    "make",
    [
        opaque_op,
        custom_over_its_own_values,
        custom_over_a_value_from_outside_the_body,
        recomputed,
        overridden,
    ],
)
@KINDS
@PLACES
def test_rules_in_bodies(place, inside, make):
    found = place(nth(1), lambda x: inside(at, make(x), x))
    expected = nth(1)(lambda x: inside(PYTHON, make(x), x))
    assert_same([found(X), found(2 * X)], [expected(X), expected(2 * X)])


@pytest.mark.parametrize("make", [custom_over_its_own_values, recomputed])
@PLACES
def test_second_derivatives_of_rules_in_nested_bodies(place, make):
    def f(flow, x):
        return in_scan(flow, lambda y: in_cond(flow, make(x), y), x)

    assert_same(place(nth(2), lambda x: f(at, x))(X), nth(2)(lambda x: f(PYTHON, x))(X))


def test_an_override_around_the_backward_pass_leaves_a_loop_alone():
    def f(flow, x):
        y, pullback = at.vjp(lambda x: in_scan(flow, np.sin, x), x)
        with at.override_gradient("sin", lambda g: g * 10):
            return pullback(y)

    assert_same(at.function(lambda x: f(at, x))(X), f(PYTHON, X))


@PLACES
def test_recompute_grad_around_a_loop(place):
    f = at.recompute_grad(lambda x: recurrence(at, x))
    assert_same(place(nth(1), f)(X), nth(1)(lambda x: recurrence(PYTHON, x))(X))
