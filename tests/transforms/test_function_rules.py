"""Users' ops and rules in a compiled function."""

import numpy as np
import pytest
from function_support import (
    PLACES,
    X32,
    X,
    assert_same,
    doubled,
    registry_restored,  # noqa: F401
    summed_grad,
    uncompiled,
)

import autotape as at


def define_cube(**options):
    @at.define_op("test_cube", **options)
    def cube(x, *, scale=1.0):
        return scale * x * x * x

    at.register_gradient("test_cube")(lambda g, x, scale: g * 3 * scale * x * x)
    return cube


@pytest.mark.parametrize(
    "options",
    [{}, {"elementwise": True}, {"shape": lambda x: (x.shape, x.dtype)}],
    ids=["opaque", "elementwise", "shape"],
)
@PLACES
def test_user_ops(place, options):
    cube = define_cube(**options)

    def second(f):
        return summed_grad(summed_grad(f))

    assert_same(place(second, lambda x: cube(x + 1, scale=2.0) + cube(x + 1))(X), 18 * (X + 1))


@PLACES
def test_an_elementwise_op_broadcasts_and_takes_weak_floats(place):
    @at.define_op("test_blend", elementwise=True)
    def blend(a, b, share):
        return a * share if a > b else b

    @at.register_gradient("test_blend")
    def _(g, a, b, share):
        return g * (a > b) * share, g * (a <= b), g * (a > b) * a

    def f(x, share):
        return blend(x[:, None], x[:2] * 0.5, share).sum()

    assert_same(place(at.value_and_grad, f)(X32, 0.25), at.value_and_grad(f)(X32, 0.25))


@PLACES
def test_an_op_with_several_outputs_and_one_unused(place):
    @at.define_op("test_sorted")
    def sort(x):
        return np.sort(x), np.argsort(np.argsort(x)), np.cumsum(x)

    at.register_gradient("test_sorted")(lambda g, out: g[0][out[1]] + g[2] @ np.tri(3))
    assert_same(place(summed_grad, lambda x: sort(x)[0] * np.array([1.0, 2, 3]))(X), np.array([2.0, 1, 3]))


def test_shape_is_honoured_and_asked_for():
    seen = []

    def inverse(a):
        seen.append(a)
        return np.linalg.inv(a)

    with uncompiled("shape="):
        at.function(at.define_op("test_probed")(inverse))(np.eye(2))
    seen.clear()
    op = at.define_op("test_declared", shape=lambda a: (a.shape, a.dtype))(inverse)
    assert at.eval_shape(op, np.eye(2)).shape == (2, 2)
    assert seen == []
    assert_same(at.function(op)(2 * np.eye(2)), np.eye(2) / 2)


def test_the_shape_of_an_op_is_checked_at_each_call():
    f = at.function(at.define_op("test_positives")(lambda x: x[x > 0]))
    assert_same(f(abs(X)), abs(X))
    with pytest.raises(at.AutotapeError, match="test_positives"):
        f(X)


def test_an_op_may_call_compiled_functions_and_derivatives():
    op = at.define_op("test_calling")(lambda x: doubled(x) + summed_grad(np.sin)(x))
    f, expected = at.function(lambda x: op(x * 1) + 1), 2 * X + np.cos(X) + 1
    assert_same(f(X), expected)
    with at.GradientTape():
        assert_same(f(X), expected)


@PLACES
def test_an_op_with_no_rule(place):
    op = at.define_op("test_no_rule")(lambda x: x * 2)
    gradient = place(summed_grad, lambda x: op(x) * x)
    with pytest.raises(at.GradientError, match="test_no_rule"):
        gradient(X)
    at.not_differentiable("test_no_rule")
    assert_same(gradient(X), 2 * X)
    at.register_gradient("test_no_rule", replace=True)(lambda g: g * 2)
    assert_same(gradient(X), 4 * X)


@PLACES
def test_replaced_and_overridden_rules_take_effect(place):
    gradient = place(summed_grad, define_cube())
    assert_same(gradient(X), 3 * X**2)
    for factor in (5, 6):
        with at.override_gradient("test_cube", lambda g, factor=factor: g * factor):
            assert_same(gradient(X), np.full(3, float(factor)))
    assert_same(gradient(X), 3 * X**2)
    at.register_gradient("test_cube", replace=True)(lambda g, x: g * x)
    assert_same(gradient(X), X)


def test_a_redefined_op_takes_effect():
    ops = [at.define_op("test_again")(lambda x: x + 1)]
    f = at.function(lambda x: ops[-1](x))
    assert_same(f(X), X + 1)
    ops.append(at.define_op("test_again", replace=True)(lambda x: x + 2))
    assert_same(f(X), X + 2)


@PLACES
def test_an_override_inside_covers_its_block_alone(place):
    def f(x):
        with at.override_gradient("sin", lambda g: g * 10):
            y = np.sin(x)
        return y + np.sin(x)

    assert_same(place(summed_grad, f)(X), 10 + np.cos(X))


def test_an_override_around_the_backward_pass_changes_nothing():
    f = at.function(lambda x: np.sin(x))
    _, pullback = at.vjp(f, X)
    with at.override_gradient("sin", lambda g: g * 10):
        (during,) = pullback(np.ones(3))
    assert_same([during, summed_grad(f)(X)], [np.cos(X)] * 2)


def test_a_tape_keeps_the_rule_that_it_saw():
    _, pullback = at.vjp(at.function(define_cube()), X)
    at.register_gradient("test_cube", replace=True)(lambda g: g)
    assert_same(pullback(np.ones(3))[0], 3 * X**2)


@PLACES
def test_a_rule_that_reads_a_variable(place):
    strength = at.Variable(2.0, trainable=False)
    reverse = at.define_op("test_reverse")(lambda x: x)
    at.register_gradient("test_reverse")(lambda g: -strength * g)
    gradient = place(summed_grad, reverse)
    for value in (2.0, 3.0):
        strength.assign(value)
        assert_same(gradient(X), np.full(3, -value))


@PLACES
def test_custom_gradient_to_second_order(place):
    @at.custom_gradient
    def f(x):
        e = np.exp(x)
        return np.log1p(e), lambda g: g * 2 * e * x

    first, second = place(summed_grad, f), place(lambda f: summed_grad(summed_grad(f)), f)
    for x in (X, 2 * X):
        assert_same([first(x), second(x)], [2 * np.exp(x) * x, 2 * np.exp(x) * (x + 1)])


@PLACES
def test_custom_gradient_that_returns_what_it_closed_over(place):
    @at.custom_gradient
    def f(x, slope):
        return x.sum(), lambda g: (slope, None)

    assert_same(place(at.grad, f)(X, 2 * X), 2 * X)


@PLACES
def test_custom_gradient_that_uses_a_variable(place):
    strength = at.Variable(2.0, trainable=False)

    @at.custom_gradient
    def reverse(x):
        scale = strength.copy()
        return x, lambda g: -scale * g

    gradient = place(summed_grad, reverse)
    for value in (2.0, 3.0):
        strength.assign(value)
        assert_same(gradient(X), np.full(3, -value))


def test_custom_gradient_of_variables_and_recomputed_layers_under_an_outer_tape():
    w, u = at.Variable(X), at.Variable(2 * X)

    @at.custom_gradient
    def scaled(x):
        return x * w, lambda g, variables: (g * w, [g * x * 10])

    def gradients(f):
        with at.GradientTape() as tape:
            y = f(at.tensor(X))
        return tape.gradient(y, [w, u])

    def f(x):
        return scaled(at.recompute_grad(lambda x: np.sin(x * u))(x))

    compiled = at.function(f)
    for _ in range(2):
        assert_same(gradients(compiled), gradients(f))
        w.assign_add(1.0)
        u.assign_add(1.0)


def test_compiled_functions_inside_custom_gradient_and_recompute_grad():
    w = at.Variable(X)
    layer = at.recompute_grad(at.function(lambda x: np.sin(x * w)))
    with at.GradientTape() as tape:
        y = at.custom_gradient(lambda x: (doubled(x), lambda g: doubled(g * x)))(layer(X))
    assert_same(tape.gradient(y, w), 2 * np.sin(X * X) * np.cos(X * X) * X)
