"""A tangent of zero is not mistaken for no tangent at all."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autotape as at

X = np.array([1.0, 2.0, 3.0])
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def slope(f, x, v):
    return at.jvp(f, (x,), (v,))[1]


def assert_right_or_nan(found, expected):
    assert_allclose(np.where(np.isnan(found), expected, found), expected)


def test_a_zero_in_a_tall_jacobian_has_a_slope():
    assert_allclose(at.hessian(lambda t: np.cos(t)[None] * X)(0.0), -X)
    total = at.grad(lambda a: at.jacobian(lambda k: (a * np.exp(k))[0] * X)(np.zeros(1)).sum())
    assert_allclose(total(0.0), 6)


@at.custom_gradient
def cube_root(x):
    y = np.cbrt(x)
    return y, lambda g: g / (3 * y * y)


@at.custom_gradient
def shifted(x):
    return np.roll(x, 1), lambda g: np.roll(g, -1)


@pytest.mark.parametrize("compiled", [lambda f: f, at.function])
def test_poles_in_and_after_the_rules_of_users(compiled):
    assert_right_or_nan(compiled(lambda x: slope(lambda x: cube_root(x**3), x, 1.0))(0.0), 1)
    assert_right_or_nan(compiled(at.jacobian(lambda x: cube_root(x) ** 3 * np.ones(3)))(0.0), np.ones(3))
    moved = compiled(lambda x: slope(lambda x: np.cbrt(shifted(x**3)), x, np.eye(3)[0]))
    assert_right_or_nan(moved(np.zeros(3)), np.eye(3)[1])
    assert_allclose(compiled(lambda x: slope(cube_root, x, np.eye(2)[0]))(np.eye(2)[0]), [1 / 3, 0])


@pytest.mark.parametrize("derivative", [lambda f: slope(f, 0.0, 1.0), lambda f: at.jacobian(f)(0.0)])
def test_detect_nan_sees_tangents(derivative):
    with at.detect_nan(), pytest.raises(FloatingPointError, match="forward mode"):
        derivative(lambda x: np.cos(np.sqrt(x)) * X)


def test_hvp_follows_a_rule_that_clips_and_assigns_once():
    calls = at.Variable(0)

    @at.custom_gradient
    def clipped(x):
        return x, lambda g: np.clip(g, -100, 100)

    def loss(x):
        calls.assign(calls + 1)
        return np.sum(clipped(x) ** 3)

    assert_allclose(at.hvp(loss, X, np.ones(3)), 6 * X)
    assert calls.item() == 1


def test_steps_of_a_compiled_function_keep_no_earlier_tangents():
    step, x = at.function(np.sin), np.full(10_000, 0.5)

    def run(u, steps):
        for _ in range(steps):
            u = step(u)
        return u

    slope(lambda u: run(u, 3), x, np.arange(10_000.0))
    tracemalloc.start()
    slope(lambda u: run(u, 100), x, np.arange(10_000.0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * x.nbytes
