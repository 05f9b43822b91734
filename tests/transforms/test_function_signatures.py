"""What a compiled function takes and returns, and which calls share a trace."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from function_support import (
    X32,
    X,
    assert_compiles,
    assert_same,
    counted,
    doubled,
)
from scipy import optimize

import autotape as at


class Pair(NamedTuple):
    left: object
    right: object


@dataclasses.dataclass
class Box:
    value: object
    label: str = "box"


def test_traces_once_per_shape_and_dtype():
    f, runs = counted(lambda x: x + x)
    for x in (X, X + 1, at.tensor(X), X32, X[:2], X, X32):
        assert_same(f(x), x + x)
    assert len(runs) == 3


def test_floats_are_inputs_and_other_values_are_signature():
    f, runs = counted(lambda x, scale, power, negate=False: (-1 if negate else 1) * scale * x**power)
    assert_same([f(X, 2.0, 2), f(X, 3.0, 2)], [2 * X**2, 3 * X**2])
    assert len(runs) == 1
    assert_same([f(X, 2.0, 3), f(X, 2.0, 3, negate=True)], [2 * X**3, -2 * X**3])
    assert len(runs) == 3


def test_equal_values_of_different_types_are_different_signatures():
    f = at.function(lambda x, y: x + y)
    flags = np.array([True, False])
    for y in (1, True, 1.0, np.float32(1)):
        assert_same(f(flags, y), flags + y)


def test_functions_as_arguments():
    f = at.function(lambda g, x: g(x))
    for k in range(4):  # each lambda may get the address of the one before
        assert_same(f(lambda x, k=k: x + k, X), X + k)


def test_trees_keep_their_structure_and_key_order():
    f = at.function(lambda tree: {"z": Box(tree["b"].left * 2, "out"), "a": [None, 3, tree["a"].value + 1]})
    result = f({"b": Pair(X, None), "a": Box(X32)})
    assert list(result) == ["z", "a"]
    assert (result["z"].label, result["a"][:2]) == ("out", [None, 3])
    assert_same([result["z"].value, result["a"][2]], [X * 2, X32 + 1])


def test_keywords_in_any_order():
    f = at.function(lambda a, b: a - b)
    assert_same([f(a=X, b=2 * X), f(b=X, a=2 * X), f(X, b=2 * X)], [-X, X, -X])


def test_no_arguments_and_no_results():
    assert at.function(lambda: None)() is None
    assert_same(at.function(lambda: at.arange(3.0))(), np.arange(3.0))


def test_any_layout_of_input():
    f, grid = at.function(lambda x: x * np.arange(1, 4)), np.arange(9.0).reshape(3, 3)
    views = [grid.T, grid[::-1], np.broadcast_to(X, (3, 3)), grid.astype(">f8"), pd.DataFrame(grid)]
    for x in [*views, at.tensor(grid).T]:
        assert_same(f(x), np.asarray(x) * np.arange(1, 4))


def test_numpy_in_numpy_out():
    v = at.Variable(X)
    assert type(doubled(X)) is np.ndarray
    assert type(doubled(at.tensor(X))) is at.Tensor
    assert type(at.function(lambda x: x * v)(X)) is at.Tensor
    with at.GradientTape():
        assert type(doubled(X)) is at.Tensor


def test_serves_scipy():
    f = at.function(at.value_and_grad(lambda x: np.sum((x - X) ** 2)))
    np.testing.assert_allclose(optimize.minimize(f, np.zeros(3), jac=True).x, X, atol=1e-7)


def written(x, w):
    x = x.copy()
    x[0] = w
    x[1:] *= w
    return x


WEAK_USES = {
    "arithmetic": lambda x, w: x * w + (1 - w) ** 2 / -w,
    "where": lambda x, w: np.where(x > 0, w, x),
    "clip": lambda x, w: np.clip(x, -w, w),
    "comparison": lambda x, w: x == w,
    "power": lambda x, w: abs(x) ** w,
    "full_like": lambda x, w: np.full_like(x, w),
    "writes": written,
    "nested": lambda x, w: at.function(lambda y, u: y * u)(x, w / 2),
    "gradient": lambda x, w: at.grad(lambda y, u: np.sum(y * y * u))(x, w),
    "imaginary": lambda x, w: x * (1j * w),
}


@pytest.mark.parametrize("name", WEAK_USES)
def test_floats_stay_weak(name):
    assert_compiles(WEAK_USES[name], X32, 0.3)


def test_numpy_scalars_are_not_weak():
    f = at.function(lambda x, w: x * w)
    assert [f(X32, w).dtype for w in (0.5, np.float64(0.5), 0.5)] == [np.float32, np.float64, np.float32]
