"""Each kind of op becomes stages or steps that give what the op gives."""

import numpy as np
import pytest
from compiler_support import assert_as_eager, kernels, numbers, planned, steps_of

import autotape as at
from autotape.compiler.lowering.steps import Callback, Kernel, Native

X = numbers(37, 21)


def test_views_and_broadcasts_cost_no_step():
    def f(x):
        return (x + 1).T[::-2, 1:].reshape(11, 6, 6)[..., None] * x[0, :2]

    assert len(planned(f, X).steps) == 1
    assert_as_eager(f, X)


def test_a_long_chain_of_views_of_a_computed_value_compiles():
    def f(x):
        y = x * 2
        for _ in range(600):
            y = y[1:]
        return y + 1

    assert_as_eager(f, numbers(700))


def test_a_product_reads_a_transposed_operand_where_it_lies():
    assert [type(step) for step in planned(lambda x: x.T @ x, X).steps] == [Native]


def test_an_op_without_a_native_form_runs_between_kernels():
    def f(x):
        return np.partition((x + 1).T[::-1], 1) * 2

    steps = planned(f, X).steps
    assert [type(steps[0]), type(steps[1]), type(steps[-1])] == [Kernel, Callback, Kernel]
    assert_as_eager(f, X)


def test_the_gradient_of_a_stencil_is_not_scattered():
    f = at.grad(lambda x: ((x[2:] - 2 * x[1:-1] + x[:-2]) * x[-2:0:-1]).sum())
    assert not any(stage.combine for kernel in kernels(f, X) for stage in kernel.stages)
    assert_as_eager(f, X)


def test_pieces_that_overlap_are_added_and_gaps_are_zero():
    assert_as_eager(at.grad(lambda x: (x[:9] * x[3:12]).sum() + (x[::5, 2] ** 2).sum()), X)


def test_writes_keep_their_order_and_spare_earlier_readers():
    def f(x, rows):
        y = x * 2
        before = y + 1
        y[::-1] = y + x
        y[3:30] = y[2:29] * 2
        between = y.sum(0)
        y[rows] = x[:4]
        y[:, 4] = 7
        return before, between, y * 3

    assert_as_eager(f, X, [5, -1, 5, 0])


@pytest.mark.parametrize("dtype", ["i1", "u1", "i8", "u8"])
def test_gathers_and_their_gradients_with_broadcast_indices(dtype):
    def f(x, i, j):
        return x[::-1][i[:, None], j], at.grad(lambda t: (t[i[:, None], j][1:] ** 2).sum())(x)

    assert_as_eager(f, X, np.array([36, 0, 7, 7, 2], dtype), [-21, 20, 3])


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2"])
def test_every_kind_of_step_in_other_dtypes(dtype):
    def f(x, rows):
        y = x.copy()
        y[rows] = x[:3]
        reductions = [x.sum(), x[:3].prod(0), x.max(1), x.min(0), x.all(1)]
        last = at.scan(lambda c, row: (c + row, None), x[0], x)[0]
        return [y, x[rows], np.stack([x, y], -1), x[:9] @ x.T, last, *reductions]

    assert_as_eager(f, abs(X).astype(dtype), [4, -2, 4])


def test_results_that_are_inputs_constants_or_twins_are_arrays_of_their_own():
    def f(x):
        y = x + 1
        return x, x, y, y, y[2], at.ones(3), x[:0]

    assert_as_eager(f, X)
    arrays = [X, *at.function(f)(X)]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])


@pytest.mark.slow
def test_a_graph_of_thousands_of_ops():
    def f(x):
        x = x.copy()
        for i in range(1, len(x)):
            x[i] = x[i] - x[i - 1]
        return x

    assert len(steps_of(planned(f, numbers(600)), Callback)) == 0
    assert_as_eager(f, numbers(600))
