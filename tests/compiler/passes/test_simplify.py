"""Common subexpressions, constants, the rewrites, and hoisting out of loops."""

import itertools

import numpy as np
import pytest
from compiler_support import assert_as_eager, numbers, only, op_names, optimised

import autotape as at
from autotape.core.registry import OPS
from autotape.ops.declare import FUNCTIONS

X = numbers(4, 6)


def awkward(dtype):
    info = np.finfo(dtype)
    return np.array([0, -0.0, 1.5, -3, info.tiny, info.max, -info.max, np.inf, -np.inf, np.nan], dtype)


@pytest.fixture
def tick():
    """An op that adds one more each time that it runs."""
    calls = itertools.count()
    yield at.define_op("tick", shape=lambda x: (x.shape, x.dtype))(lambda x: x + next(calls))
    del OPS["tick"]
    FUNCTIONS.pop("tick", None)


def test_equal_ops_are_merged():
    assert op_names(optimised(lambda x: np.sin(x + 1) * np.sin(x + 1), X)) == ["add", "sin", "multiply"]


def test_ops_that_differ_in_an_attribute_or_a_constant_stay_apart():
    def f(x):
        constants = [np.float32(0), np.int32(0), np.zeros((1, 1, 1)), np.arange(6), np.arange(6)[::-1]]
        slices = [x[1:], x[:-1], x[::-1], x[1], x[1:2]]
        return [x.sum(0), x.sum(1), 1 / (x * 0.0), 1 / (x * -0.0), *slices, *[x + c for c in constants]]

    assert_as_eager(f, X.astype("f4"))


def test_an_opaque_op_is_not_merged_with_its_twin(tick):
    assert at.function(lambda x: tick(x) - tick(x))(0.0) == -1


def test_an_opaque_op_of_constants_runs_on_every_call(tick):
    f = at.function(lambda x: x + tick(np.zeros(())))
    assert f(0.0) - f(0.0) == -1


def test_constants_are_folded_inside_a_loop():
    def f(x):
        return at.scan(lambda c, row: (c * np.exp(row), None), x, np.full(3, 0.5))[0]

    assert op_names(only(optimised(f, X), "scan").attributes["body"]) == ["multiply"]
    assert_as_eager(f, X, rtol=1e-15)


def test_a_bad_constant_index_is_no_error_in_code_that_does_not_run():
    def f(x, wanted):
        return at.cond(wanted, lambda: x[np.array([1, 99])], lambda: x[:2])

    assert_as_eager(f, X, False)
    with pytest.raises(IndexError, match="99"):
        at.function(f)(X, np.array(True))


@pytest.mark.parametrize(
    ("f", "left"),
    [
        (lambda x: np.negative(-x) * 1, []),
        (lambda x: at.stop_gradient(x.copy()), []),
        (lambda x: x.T.T.reshape(24).reshape(4, 6), []),
        (lambda x: np.where(True, x, np.sin(x)), []),
        (lambda x: x**3, ["multiply", "multiply"]),
        (lambda x: x / 4, ["multiply"]),
        (lambda x: x / 3, ["divide"]),
        (lambda x: x * 0, ["multiply"]),
        (lambda x: x + 0, ["add"]),
        (lambda x: x - x, ["subtract"]),
        (lambda x: abs(np.broadcast_to(x, (9, 4, 6))), ["absolute", "broadcast_to"]),
    ],
)
def test_what_the_rewrites_leave(f, left):
    assert op_names(optimised(f, X)) == left
    assert_as_eager(f, X)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_rewrites_keep_nan_and_infinity(dtype):
    def f(x):
        powers = [x**exponent for exponent in (-16, -3, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 16)]
        slope = at.grad(lambda t: np.where(t > 0, np.log(t), 0).sum())(x)
        return [x * 0, 1 / (x + 0), x - x, x / x, x / 0.25, np.round(x, 2), slope, *powers]

    assert_as_eager(f, awkward(dtype), rtol=16 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_inverse_root_of_a_subnormal_is_finite(dtype):
    info = np.finfo(dtype)
    assert_as_eager(lambda x: x**-0.5, np.array([info.tiny / 8], dtype), rtol=4 * info.eps)


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f4"])
def test_rewrites_keep_the_dtype(dtype):
    def f(x):
        products = [x * 1, x * np.float64(1), x * np.ones((2, 1, 1), x.dtype), x[:2] @ x.T]
        return [*products, x**2, x / 2, x.conj(), x[:1].sum(0), x.any(1), np.where(True, x, 1.0)]

    assert_as_eager(f, abs(X).astype(dtype))


def test_a_gradient_of_a_sparse_gather_is_added_to_its_total_directly():
    def f(table, rows):
        return table + at.grad(lambda t: (t[rows] ** 2).sum())(table)

    table = np.tile(X, (3, 1))
    graph = optimised(f, table, np.array([1, 3, 1]))
    assert only(graph, "add_window").inputs[0] is graph.inputs[0]
    assert op_names(graph).count("checked_index") == 1
    assert_as_eager(f, table, [1, 3, 1])


def test_many_scattered_terms_are_summed_before_they_meet_a_large_total():
    def f(total, rows):
        return total + at.grad(lambda t: t[rows].sum())(total)

    assert at.function(f)(np.float32([2**24]), np.zeros(1000, int)).tolist() == [2**24 + 1000]


def test_what_is_the_same_in_every_step_leaves_the_loop():
    def f(x, w):
        return at.scan(lambda c, row: (c * abs(w + 1) - row, None), x[0], x)[0]

    graph = optimised(f, X, X[0])
    assert op_names(only(graph, "scan").attributes["body"]) == ["multiply", "subtract"]
    assert_as_eager(f, X, X[0])


def test_nothing_leaves_a_loop_of_no_steps():
    assert_as_eager(lambda x, i: at.scan(lambda c, _: (c + x[i], None), x[0], length=0)[0], X, 99)


@pytest.mark.parametrize(
    "around",
    [
        lambda op, x: op(x),
        lambda op, x: at.cond(x == 0, op, lambda y: y, x),
        lambda op, x: at.scan(lambda c, _: (op(c), None), x, length=1)[0],
    ],
    ids=["nothing", "cond", "scan"],
)
def test_an_opaque_op_runs_in_every_step(tick, around):
    f = at.function(lambda x: at.scan(lambda c, _: (c, around(tick, x)), 0, length=3)[1])
    assert f(np.zeros(())).tolist() == [0, 1, 2]
