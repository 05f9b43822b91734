"""Cheap values are computed again, and dear ones are stored."""

import numpy as np
import pytest
from compiler_support import numbers, optimised

from autotape.compiler.lowering.storing import kind_of, stored_values
from autotape.compiler.passes.merging import split_axes

X, V = numbers(300, 300), numbers(300)


def stored(f, *arguments):
    """The ops whose results are stored, apart from the function's own."""
    graph = optimised(f, *arguments)
    chosen = stored_values(graph, {node: kind_of(node) for node in graph.nodes}) - set(graph.outputs)
    return [node.op.name for node in graph.nodes if node.outputs[0] in chosen]


def used_thrice(y):
    return y.sum(0), y.max(1), y.min()


def test_a_value_with_one_use_is_not_stored():
    assert stored(lambda x: np.exp(np.sin(x)).T[1:].sum(), X) == []


def test_a_cheap_value_is_computed_again_and_a_dear_one_is_stored():
    assert stored(lambda v: used_thrice(v[:, None] - v), V) == []
    assert stored(lambda x: used_thrice(np.tanh(np.sin(x))), X) == ["tanh"]


def test_a_dear_value_is_stored_before_it_is_broadcast():
    assert stored(lambda x, v: x * np.exp(v), X, V) == ["exp"]


@pytest.mark.parametrize(
    "use",
    [lambda y: y @ X, lambda y: y[np.array([3, 1])] + 1, lambda y: y.reshape(-1)[1:]],
    ids=["matmul", "gather", "merged axes"],
)
def test_a_value_that_is_needed_in_memory_is_stored(use):
    assert stored(lambda x: use(-x), X) == ["negative"]


def test_a_returned_view_is_computed_in_its_own_layout():
    assert stored(lambda x: (-x).T, X) == []


def test_a_long_chain_is_cut_now_and_then(unrolled):
    def f(x):
        for _ in range(500):
            x = abs(x - 1)
        return x

    assert 5 <= len(stored(f, V)) <= 200


@pytest.mark.parametrize(
    ("f", "kind"),
    [
        (lambda x: x[:, :3].sum(1, keepdims=True), "fold"),
        (lambda x: x.sum(1, keepdims=True), "reduction"),
        (lambda x: np.concatenate([x, x]), "pieces"),
        (lambda x: x.astype("f2") * 2, "callback"),
        (lambda x: x @ x, "matmul"),
    ],
)
def test_kinds(f, kind):
    assert kind_of(optimised(f, X).nodes[-1]) == kind


def test_a_reshape_either_splits_axes_or_merges_them():
    assert split_axes((6, 1, 4), (2, 3, 2, 2)) == [[0, 1], [], [2, 3]]
    assert split_axes((2, 3), (6,)) is None
    assert split_axes((2, 3), (3, 2)) is None
