"""A rule that needs real arrays runs as one op in compiled and batched code."""

from types import SimpleNamespace

import numba
import numpy as np
import pytest
from scipy import special

import autotape as at
from autotape.testing import check_op

X = np.array([[0.5, -1.0, 2.0], [1.5, 0.25, -0.75]])


@numba.njit
def times_cosine(g, x):
    return g * np.cos(x)


def in_a_loop(g, x):
    result = np.zeros(x.shape)
    for i in np.ndindex(x.shape):
        result[i] = g[i] * np.cos(x[i])
    return result


RULES = {
    "SciPy": lambda g, x: g * special.cosdg(np.degrees(np.asarray(x))),
    "numba on arrays": lambda g, x: times_cosine(g.numpy(), x.numpy()),
    "numba on its arguments": lambda g, x: times_cosine(g, x),
    "a branch": lambda g, x: g * np.cos(x) if x.max() < 100 else None,
    "a loop": in_a_loop,
}
MODES = {
    "eager": lambda f: at.grad(f),
    "compiled": lambda f: at.function(at.grad(f)),
    "outside a compiled call": lambda f: at.grad(at.function(f)),
    "batched": lambda f: at.vmap(at.grad(f)),
    "batched and compiled": lambda f: at.function(at.vmap(at.grad(f))),
    "in a scan": lambda f: at.function(
        at.grad(lambda x: at.scan(lambda c, row: (c + f(row), None), 0.0, x)[0])
    ),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("rule", RULES)
def test_the_gradient_is_right(define, rule, mode):
    sine = define(lambda x: np.sin(x), RULES[rule])
    np.testing.assert_allclose(MODES[mode](lambda x: (sine(x) ** 2).sum())(X), np.sin(2 * X))


@pytest.mark.parametrize("rule", ["SciPy", "numba on its arguments"])
@pytest.mark.parametrize("mode", [lambda f: f, at.function])
def test_with_a_batching_rule(define, rule, mode):
    sine = define(lambda x: np.sin(x), RULES[rule])
    at.register_batching(sine._op.name)(lambda batched, x: np.sin(x))
    np.testing.assert_allclose(mode(at.grad(lambda x: at.vmap(sine)(x).sum()))(X), np.cos(X))


@pytest.mark.filterwarnings("error")
def test_check_op_finds_nothing_to_refuse(define):
    report = check_op(define(lambda x: np.sin(x), RULES["SciPy"]), magnitudes=(1e-9, 10), max_examples=1)
    assert {"compiling changes nothing", "batching changes nothing"} <= report.checked.keys()


@pytest.mark.parametrize("sums", [False, True])
def test_an_elementwise_rule_may_sum_or_not(define, sums):
    def rule(g, x, y):
        part = g.numpy() * x.numpy()
        return g * y, part.sum(0) if sums else part

    product = define(lambda x, y: x * y, rule, elementwise=True)
    found = at.function(at.grad(lambda y: (product(X, y) * X).sum()))(np.ones(3, np.float32))
    np.testing.assert_allclose(found, (X * X).sum(0), 1e-6)


def test_higher_derivatives_are_as_they_are_eagerly(define):
    def second(rule):
        sine = define(lambda x: np.sin(x), RULES[rule])
        return at.function(at.grad(lambda x: at.grad(lambda x: sine(x).sum())(x).sum()))(X)

    np.testing.assert_allclose(second("a branch"), -np.sin(X))
    with pytest.raises(at.GradientError, match="left the tape"):
        second("SciPy")


def test_forward_mode(define):
    sine = define(lambda x: np.sin(x), RULES["SciPy"])
    tangent = at.function(lambda x: at.jvp(sine, (x,), (x,))[1])
    np.testing.assert_allclose(tangent(X), X * np.cos(X))
    at.register_jvp(sine._op.name)(lambda t, x: 2 * times_cosine(t, x))
    np.testing.assert_allclose(tangent(X), 2 * X * np.cos(X))


def test_a_rule_that_reads_a_variable_sees_its_present_value(define):
    gain = at.Variable(1.0, trainable=False)
    same = define(lambda x: x, lambda g: g.numpy() * gain.numpy())

    @at.function
    def step(x):
        gain.assign_add(1.0)
        return at.grad(lambda x: same(x) ** 2)(x)

    with pytest.warns(RuntimeWarning, match="runs uncompiled"):
        assert [float(step(1.0)) for _ in range(2)] == [4, 6]


def test_a_faulty_rule_raises_as_it_does_eagerly(define):
    for rule, error in ((lambda g: g.numpy()[:1], at.GradientError), (lambda g: g.missing, AttributeError)):
        op = define(lambda x: x, rule)
        for mode in MODES.values():
            with pytest.raises(error):
                mode(lambda x, op=op: (op(x) ** 2).sum())(X)


@pytest.mark.parametrize("kind", ["attribute", "cell", "array", "list", "Variable"])
def test_a_body_sees_what_the_compiled_function_has_changed(define, kind):
    state, number, array, items, variable = SimpleNamespace(k=1.0), 1.0, np.ones(1), [1.0], at.Variable(1.0)
    op = define(
        lambda x: x * state.k * number * array[0] * items[-1] * variable.item(), None, shape=lambda x: x
    )

    @at.function
    def f(x):
        nonlocal number
        if kind == "attribute":
            state.k = 2.0
        elif kind == "cell":
            number = 2.0
        elif kind == "array":
            array[0] = 2.0
        elif kind == "list":
            items.append(2.0)
        else:
            variable.assign(2.0)
        return op(x)

    with pytest.warns(RuntimeWarning, match="changes something that"):
        assert f(3.0) == 6
