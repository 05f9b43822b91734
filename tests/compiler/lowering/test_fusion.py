"""Stages over one domain share a kernel, unless one needs all that another writes."""

import numpy as np
import pytest
from compiler_support import assert_as_eager, kernels, numbers, planned

import autotape as at

X = numbers(40, 50)


def test_an_elementwise_chain_with_its_gradient_is_one_kernel():
    def f(x):
        with at.GradientTape() as tape:
            tape.watch(x)
            y = np.tanh(np.exp(x / 4) * x) + x**2
        return y, tape.gradient(y, x, x)

    plan = planned(f, X)
    assert len(plan.steps) == 1
    assert plan.nbytes == 0
    assert_as_eager(f, X, rtol=1e-13)


def test_reductions_of_one_value_share_its_kernel():
    def f(x):
        y = abs(x) + 1
        return y, y.sum(0), y.max(1)

    assert len(kernels(f, X[:20, :20])) == 1
    assert_as_eager(f, X)


@pytest.mark.parametrize(
    "use",
    [lambda y: y[::-1], lambda y: y.T, lambda y: y[0], lambda y: y.sum(0), lambda y: y[np.arange(40) // 2]],
    ids=["reversed", "transposed", "row", "sum", "gather"],
)
def test_a_stage_that_reads_other_positions_waits_for_them(use):
    def f(x):
        y = x * 2
        return y, y + use(y)

    assert len(kernels(f, X[:, :40])) > 1
    assert_as_eager(f, X[:, :40])


@pytest.mark.parametrize("size", [6, 600])
def test_a_value_is_not_handed_on_past_a_write_to_its_buffer(size):
    def f(x):
        y = x * 2
        y[2:4] = 9
        return y + x

    assert_as_eager(f, numbers(size))


def test_small_work_does_not_part_two_large_stages():
    def f(x, rate):
        y = x * 2
        return y, y * (rate * rate).sum()

    assert [kernel.domain for kernel in kernels(f, X, numbers(9))] == [(9,), X.shape]


def test_large_stages_with_nothing_in_common_stay_apart():
    assert len(kernels(lambda x, y: (x + 1, y + 1), X, X)) == 2


def test_the_size_of_a_kernel_does_not_grow_with_the_program(unrolled):
    def largest(length):
        def f(x):
            for i in range(length):
                x = abs(x - i)
            return x

        return max(len(kernel.nodes) for kernel in kernels(f, X))

    assert largest(1500) < 1.5 * largest(300)
