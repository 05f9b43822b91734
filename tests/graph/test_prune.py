"""What no result needs is dropped, also inside loops and branches."""

import numpy as np
from compiler_support import assert_as_eager, numbers, only, op_names

import autotape as at
from autotape.graph.prune import prune

X = numbers(5)


def pruned(f, *arguments):
    return prune(at.function(f).trace(*arguments))


def test_unused_ops_go_and_the_inputs_stay():
    graph = pruned(lambda x, y: [np.exp(np.cos(y)), np.sin(x)][1], X, X)
    assert op_names(graph) == ["sin"]
    assert len(graph.inputs) == 2


def test_only_the_marked_outputs_count():
    graph = prune(pruned(lambda x: (np.sin(x), np.cos(x)), X), [False, True])
    assert op_names(graph) == ["cos"]
    assert len(graph.outputs) == 1


def test_an_assignment_is_a_result():
    total = at.Variable(X)

    def f(x):
        total.assign(np.sin(x))

    assert "sin" in op_names(pruned(f, X))


def test_a_scan_loses_its_unused_carry_rows_and_inputs():
    def f(x, w, rows):
        def step(carry, row):
            return (carry[0] + row[0], np.sin(carry[1]) * w + row[1]), np.cos(carry[0])

        return at.scan(step, (x, x), (rows, rows * 2))[0][0]

    graph = pruned(f, X, X, numbers(3, 5))
    loop = only(graph, "scan")
    assert "multiply" not in op_names(graph)
    assert op_names(loop.attributes["body"]) == ["add"]
    assert (len(loop.inputs), len(loop.outputs)) == (2, 1)
    assert_as_eager(f, X, X, numbers(3, 5))


def test_a_carry_stays_if_it_reaches_a_result_some_steps_later():
    def f(x):
        def step(c, _):
            return (c[1], c[2], c[2] * 2, c[3] + c[0]), None

        return at.scan(step, (x, x + 1, x + 2, x + 3), length=4)[0][0]

    assert only(pruned(f, X), "scan").attributes["carries"] == 3
    assert_as_eager(f, X)


def test_a_while_loop_keeps_what_only_its_condition_needs():
    def f(x, limit):
        return at.while_loop(lambda s: s[0] < limit, lambda s: (s[0] + 1, s[1] * 2, np.sin(s[2])), (0, x, x))[
            1
        ]

    body = only(pruned(f, X, np.array(3)), "while_loop").attributes["body"]
    assert op_names(body) == ["add", "multiply"]
    assert_as_eager(f, X, 3)


def test_a_cond_keeps_the_inputs_that_either_branch_needs():
    def f(p, x, y, z):
        return at.cond(p, lambda: (-x, np.sin(z)), lambda: (y * 2, z))[0]

    branch = only(pruned(f, np.array(True), X, X, X), "cond")
    assert (len(branch.inputs), len(branch.outputs)) == (3, 1)
    for p in (True, False):
        assert_as_eager(f, p, X, X + 1, X + 2)
