"""custom_gradient: TensorFlow's idioms, trees, captured tensors and higher orders."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import autotape as at
from autotape.testing import check_gradients

X = np.array([0.3, -0.7, 1.1])


def with_backward(value, backward):
    return at.custom_gradient(lambda *args: (value(*args), backward))


@at.custom_gradient
def log1pexp(x):
    """log(1 + exp(x))"""
    e = np.exp(x)
    return np.log(1 + e), lambda g: g * (1 - 1 / (1 + e))


def test_a_stable_gradient_and_its_derivatives():
    with np.errstate(over="ignore"):
        assert at.grad(log1pexp)(1000.0) == 1
    check_gradients(log1pexp, X, order=3)
    assert (log1pexp.__name__, log1pexp.__doc__) == ("log1pexp", "log(1 + exp(x))")
    assert isinstance(log1pexp(X), at.Tensor)


def test_an_identity_changes_only_the_gradient_that_passes_through_it():
    clipped = with_backward(lambda x: x, lambda g: np.clip(g, -1, 1))
    assert at.grad(lambda x: 10 * clipped(x) + 5 * x)(2.0) == 6


def test_trees_in_and_out_with_zeros_for_unused_results():
    @at.custom_gradient
    def f(p, c):
        a, (b,) = p["a"], p["b"]

        def backward(g):
            return {"b": [g["product"] * a], "a": g["product"] * b + g["sum"]}, g["sum"]

        return {"product": a * b, "sum": a + c}, backward

    arguments = {"a": X, "b": [2 * X]}, -X
    check_gradients(f, *arguments)
    check_gradients(lambda p, c: f(p, c)["product"], *arguments)


@pytest.mark.parametrize(
    "backward", [lambda g: g[0] + 2 * g[1], lambda a, b: a + 2 * b, lambda *g: g[0] + 2 * g[1]]
)
def test_several_upstreams_come_as_a_tuple_or_one_by_one(backward):
    check_gradients(with_backward(lambda x: (x, 2 * x), backward), X)


@pytest.mark.parametrize("pack", [lambda g: g, lambda g: (g, None), lambda g: [g, None, None]])
def test_trailing_options_need_no_gradient(pack):
    f = with_backward(lambda x, c, mode: c * x, lambda g: pack(3 * g))
    assert at.grad(lambda x: f(x, 3.0, "fast"))(1.0) == 3


def test_integer_arguments_and_results():
    @at.custom_gradient
    def pick(x, i):
        return (x[i], i + 1), lambda g, _: (g * (np.arange(3) == i), None)

    assert at.grad(lambda x: pick(x, np.array(1))[0])(X).tolist() == [0, 1, 0]


def test_a_method_returns_no_gradient_for_self():
    class Reverse(at.nn.Module):
        @at.custom_gradient
        def forward(self, x, *, strength=1.0):
            return x, lambda g: -strength * g

    assert at.grad(lambda x: Reverse()(x, strength=2.0))(1.0) == -2


def test_one_tensor_as_two_arguments():
    f = at.custom_gradient(lambda a, b: (a * b, lambda g: (g * b, g * a)))
    check_gradients(lambda x: f(x, x), X, order=3)


def test_backward_may_write_into_its_upstream_and_the_caller_into_the_result():
    @at.custom_gradient
    def exp(x):
        y = np.exp(x)

        def backward(g):
            g *= y
            return g

        return y, backward

    def f(x):
        z = x * 1
        y = exp(z)
        z[0] = y[1] = 0.0
        return y + z + exp(x)

    check_gradients(f, X)


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda g: g, "one gradient for each"),
        (lambda g: (g, g, g), "one gradient for each"),
        (lambda g: (g, g), r"shape \(3,\) for args\[1\], which has shape \(\)"),
        (lambda g: (g.sum(), g.sum()), r"shape \(\) for args\[0\]"),
    ],
)
def test_a_wrong_count_or_shape_raises(backward, message):
    with pytest.raises(at.GradientError, match=message):
        at.grad(lambda x, y: with_backward(np.add, backward)(x, y).sum(), (0, 1))(X, 1.0)


def test_a_missing_backward_function_raises():
    with pytest.raises(TypeError, match=r"\(value, backward\)"):
        at.custom_gradient(np.sin)(X)


# Captured tensors and Variables


@pytest.mark.parametrize("by_keyword", [False, True])
@pytest.mark.parametrize("use", [lambda c: c, np.asarray, at.Tensor.numpy])
def test_a_captured_tensor_raises_only_if_its_gradient_is_wanted(use, by_keyword):
    def f(x, c):
        scaled = at.custom_gradient(lambda x, k=c: (x * use(k), lambda g: g * k))
        return scaled(x, k=c) if by_keyword else scaled(x)

    x, c = at.tensor(2.0), at.tensor(3.0)
    with at.GradientTape(persistent=True) as tape:
        tape.watch((x, c))
        y = f(x, c * 1) + c
    assert tape.gradient(y, x).item() == 3
    with pytest.raises(at.GradientError, match="Pass it as a positional argument"):
        tape.gradient(y, c)


def test_an_argument_that_is_also_captured_raises():
    with pytest.raises(at.GradientError, match="captures"):
        at.grad(lambda x: with_backward(lambda y: x * y, lambda g: g * x)(x))(2.0)


def test_a_captured_tensor_may_be_stopped_or_only_compared():
    def f(x):
        return with_backward(lambda y: y * at.stop_gradient(x) * (x > 0), lambda g: g * x)(x)

    assert at.grad(f)(2.0) == 2


def test_a_captured_variable_needs_the_parameter_variables():
    w = at.Variable(3.0, name="gain")
    with at.GradientTape() as tape:
        y = with_backward(lambda x: x * w, lambda g: g * w)(2.0)
    with pytest.raises(at.GradientError, match=r"'gain'.*`variables`"):
        tape.gradient(y, w)


def test_variables_get_their_gradients_to_second_order_at_the_values_of_the_forward_pass():
    x, w, frozen = at.Variable(2.0), at.Variable(3.0), at.Variable(5.0, trainable=False)

    @at.custom_gradient
    def f(x):
        def backward(g, variables=None):
            assert [variable is w for variable in variables] == [True]
            return g * frozen * w * w, [g * frozen * 2 * x * variables[0]]

        return frozen * x * w * w, backward

    with at.GradientTape() as outer:
        with at.GradientTape() as inner:
            y = f(x)
        for variable in (x, w, frozen):
            variable.assign(0.0)
        first = inner.gradient(y, [x, w])
    assert [g.item() for g in first] == [45, 60]
    assert [g.item() for g in outer.gradient(first[1], [x, w])] == [30, 20]


@pytest.mark.parametrize("pack", [lambda g: (g, None), lambda g: (g, g), lambda g: ((g, g), [])])
def test_the_parameter_variables_is_harmless_when_there_are_none(pack):
    f = with_backward(np.add, lambda g, variables=None: pack(2 * g))
    assert at.grad(f)(1.0, at.tensor(1.0)).item() == 2


def test_a_wrong_gradient_for_a_variable_raises():
    w = at.Variable(X)
    for backward in (lambda g, variables: g, lambda g, variables: (g, [g.sum()])):
        with at.GradientTape() as tape:
            y = with_backward(lambda x: x * w, backward)(X)
        with pytest.raises(at.GradientError, match="Variable"):
            tape.gradient(y, w)


def test_backward_may_update_a_variable():
    total, w = at.Variable(0.0, trainable=False), at.Variable(1.0)

    def backward(g):
        total.assign_add(g)
        return g

    with at.GradientTape() as tape:
        spy = with_backward(lambda x: x, backward)
        y = 2 * spy(3 * spy(w))
    assert (tape.gradient(y, w).item(), total.item()) == (6, 8)


@pytest.mark.parametrize("make", [np.array, at.tensor])
@pytest.mark.parametrize("by_keyword", [False, True])
def test_backward_sees_an_argument_that_was_overwritten_as_it_was(make, by_keyword):
    f = at.custom_gradient(lambda x, c: (x * c, lambda g: (g * c,) if by_keyword else (g * c, None)))
    w, c = at.Variable([1.0]), make([2.0])
    with at.GradientTape() as tape:
        y = f(w, c=c) if by_keyword else f(w, c)
    c[0] = 9.0
    assert tape.gradient(y, w).tolist() == [2]


# Higher orders


def test_the_rule_decides_every_order():
    square = at.custom_gradient(lambda x: (x * x, lambda g: g * x**3))
    assert (at.grad(square)(2.0), at.grad(at.grad(square))(2.0)) == (8, 12)


def test_backward_may_have_a_custom_gradient_itself():
    @at.custom_gradient
    def f(x):
        slope = at.custom_gradient(lambda x: (2 * x, lambda g: 7 * g))
        return x * x, lambda g: g * slope(x)

    assert (at.grad(f)(3.0), at.grad(at.grad(f))(3.0)) == (6, 7)


def test_backward_may_use_a_tape():
    @at.custom_gradient
    def f(x):
        return np.sin(x.numpy()), lambda g: at.vjp(np.sin, x)[1](g)

    check_gradients(f, X, order=3)


def root_of(a):
    """Solves x**3 + a * x = 1, whose derivative is -x / (3 * x**2 + a)."""
    return optimize.brentq(lambda x, a: x**3 + a * x - 1, 0, 1, (a.item(),), xtol=1e-15)


def test_a_result_from_scipy_differentiates_to_any_order():
    @at.custom_gradient
    def root(a):
        x = at.tensor(root_of(a))
        return x, lambda g: -g * x / (3 * x**2 + a)

    check_gradients(root, 2.0, order=3)


def as_a_float(a):
    x = root_of(a)
    return x, lambda g: -g * x / (3 * x**2 + a)


def in_a_partial(a):
    x = root_of(a)
    return x, functools.partial(lambda x, g: -g * x / (3 * x**2 + a), x)


def in_an_attribute(a):
    solution = SimpleNamespace(x=root_of(a))
    return solution.x, lambda g: -g * solution.x / (3 * solution.x**2 + a)


def in_a_helper(a):
    x = root_of(a)

    def slope():
        return -x / (3 * x**2 + a)

    return x, lambda g: g * slope()


def in_a_tensor_computed_beforehand(a):
    x = at.tensor(root_of(a))
    slope = -x / (3 * x**2 + a)
    return x, lambda g: g * slope


def mixed_into_a_tensor(a):
    x = root_of(a)
    slope = -x / (3 * x**2 + a)
    return x, lambda g: g * slope


def leaving_in_backward(a):
    x = at.tensor(root_of(a))
    return x, lambda g: -g * x / (3 * x.item() ** 2 + a)


@pytest.mark.parametrize(
    "f",
    [
        as_a_float,
        in_a_partial,
        in_an_attribute,
        in_a_helper,
        in_a_tensor_computed_beforehand,
        mixed_into_a_tensor,
        leaving_in_backward,
    ],
)
def test_a_backward_function_of_plain_values_refuses_a_second_order(f):
    root, x = at.custom_gradient(f), root_of(np.array(2.0))
    assert_allclose(at.grad(root)(2.0), -x / (3 * x**2 + 2))
    with pytest.raises(at.GradientError, match=f"{f.__name__} cannot be differentiated"):
        at.grad(at.grad(root))(2.0)


def test_a_value_that_is_only_looked_at_does_not_stand_in_the_way():
    @at.custom_gradient
    def cube(x, factor=3.0):
        assert at.stop_gradient(x).item() > 0
        return x**3, lambda g: g * factor * x**2

    check_gradients(cube, 2.0)
