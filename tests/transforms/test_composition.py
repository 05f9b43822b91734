"""Random stacks of transforms agree with loops of reverse-mode gradients."""

import itertools

import numpy as np
import pytest
from function_support import assert_same, registry_restored  # noqa: F401
from hypothesis import given, settings
from hypothesis import strategies as st
from transform_support import by_rows, looped, normal, tangent, tangent_by_rows

import autotape as at

A = np.array([[0.5, -0.3], [0.2, 0.8]])


def total(f):
    return lambda x: np.sum(np.sin(f(x)))


def examples(x):
    return np.stack([x, -0.5 * x[::-1]])


def taped(f, method):
    def derivative(x):
        x = at.array(x)
        with at.GradientTape() as tape:
            tape.watch(x)
            y = f(x)
        return getattr(tape, method)(y, x, unconnected_gradients="zero")

    return derivative


# Each takes a function of a pair of numbers to another: by the transform, and by plain loops.
TRANSFORMS = {
    "grad": (lambda f: at.grad(total(f)), lambda f: by_rows(total(f))),
    "jvp": (
        lambda f: lambda x: tangent(f, x, np.cos(x)),
        lambda f: lambda x: tangent_by_rows(f, x, np.cos(x)),
    ),
    "jacobian": (at.jacobian, by_rows),
    "hessian": (lambda f: at.hessian(total(f)), lambda f: by_rows(by_rows(total(f)))),
    "hvp": (
        lambda f: lambda x: at.hvp(total(f), x, np.cos(x)),
        lambda f: lambda x: by_rows(by_rows(total(f)))(x) @ np.cos(x),
    ),
    "vmap": (
        lambda f: lambda x: at.vmap(f, 1)(examples(x).T),
        lambda f: lambda x: looped(f)(examples(x)),
    ),
    "function": (at.function, lambda f: f),
    "recompute_grad": (at.recompute_grad, lambda f: f),
    "tape.gradient": (lambda f: taped(total(f), "gradient"), lambda f: by_rows(total(f))),
    "tape.jacobian": (lambda f: taped(f, "jacobian"), by_rows),
    "tape.batch_jacobian": (
        lambda f: lambda x: taped(at.vmap(f), "batch_jacobian")(examples(x)),
        lambda f: lambda x: looped(by_rows(f))(examples(x)),
    ),
}
ORDERS = {"vmap": 0, "function": 0, "recompute_grad": 0, "hessian": 2, "hvp": 2}


def assigned(x):
    y = np.sin(x)
    y[x.argmax()] *= x[x.argmin()]
    return y


@at.custom_gradient
def softened(x):
    return np.log1p(np.exp(x)), lambda g: g / (1 + np.exp(-x))


def user_op():
    op = at.define_op("product_and_sum", replace=True)(lambda x: np.array([x.prod(), x.sum()]))
    at.register_gradient("product_and_sum", replace=True)(lambda g, x: g[0] * x[::-1] + g[1])
    return op


def python_loop(x):
    while x @ x < 1:
        x = x + np.sin(x)
    return x


# The function, and where it has control flow the same in Python.
FUNCTIONS = {
    "dense": lambda: [lambda x: np.tanh(A @ x) * x],
    "assignment": lambda: [assigned],
    "custom_gradient": lambda: [lambda x: softened(A @ x), lambda x: np.log1p(np.exp(A @ x))],
    "user op": lambda: [user_op(), lambda x: np.stack([x[0] * x[1], x[0] + x[1]])],
    "cond": lambda: [
        lambda x: at.cond(x[0] > 0, lambda: np.sqrt(x[0]) * x, lambda: np.sin(x)),
        lambda x: np.sqrt(x[0]) * x if x[0] > 0 else np.sin(x),
    ],
    "scan": lambda: [
        lambda x: at.scan(lambda c, a: (np.sin(c * a), c * a), x[1], x)[1],
        lambda x: np.stack([x[1] * x[0], np.sin(x[1] * x[0]) * x[1]]),
    ],
    "while_loop": lambda: [
        lambda x: at.while_loop(lambda x: x @ x < 1, lambda x: x + np.sin(x), x),
        python_loop,
    ],
}


def assert_composes(name, stack, x):
    versions = FUNCTIONS[name]()
    fast, slow = versions[0], versions[-1]
    for transform in stack:
        fast, slow = TRANSFORMS[transform][0](fast), TRANSFORMS[transform][1](slow)
    assert_same(fast(at.tensor(x)), slow(at.tensor(x)))


@settings(max_examples=settings().max_examples * 5 // 4)
@given(
    st.sampled_from(list(FUNCTIONS)),
    st.lists(st.sampled_from(list(TRANSFORMS)), min_size=2, max_size=3).filter(
        lambda stack: sum(ORDERS.get(name, 1) for name in stack) <= 3
    ),
    st.sampled_from([(0.9, 0.3), (0.6, 1.1), (-0.8, 0.5)]),
)
def test_random_transforms_compose(name, stack, x):
    assert_composes(name, stack, np.array(x))


@pytest.mark.parametrize("name", ["custom_gradient", "user op"])
@pytest.mark.parametrize("inner", ["grad", "jvp", "jacobian", "vmap", "function", "recompute_grad"])
def test_users_rules_under_each_pair_of_transforms(name, inner):
    for outer in ("grad", "jvp", "jacobian", "vmap", "function"):
        assert_composes(name, [inner, outer], np.array([0.9, 0.3]))


@pytest.mark.parametrize("stack", list(itertools.permutations(["vmap", "jvp", "function"])), ids="-".join)
def test_a_variable_gets_its_gradient_through_any_order(stack):
    w, gradients = at.Variable(A), []
    for side in (0, 1):

        def f(x):
            return np.tanh(w @ x)

        for transform in stack:
            f = TRANSFORMS[transform][side](f)
        with at.GradientTape() as tape:
            y = f(at.tensor(normal(2)))
        gradients.append(tape.gradient(y, w))
    assert_same(*gradients)
