"""Buffers are reused, copies vanish, and carries are updated in place where that is safe."""

import numpy as np
import pytest
from compiler_support import assert_as_eager, loop_body, numbers, planned, steps_of

import autotape as at
from autotape.compiler.lowering.expressions import Buffer
from autotape.compiler.lowering.memory import ALIGNMENT, plan_memory
from autotape.compiler.lowering.steps import Copy, Plan, Step

X = numbers(40, 40)


def repeated(step):
    return lambda x: at.scan(lambda carry, _: (step(carry), None), x, length=3)[0]


def test_the_arena_of_a_deep_chain_stays_small():
    def f(x):
        for _ in range(60):
            x = abs(x @ X / 64 - 1)
        return x

    assert X.nbytes <= planned(f, X).nbytes <= 3 * X.nbytes


@pytest.mark.parametrize("seed", range(5))
def test_buffers_that_live_at_once_do_not_overlap(seed):
    random = np.random.default_rng(seed)
    buffers = [Buffer(int(size), np.dtype("f4")) for size in random.integers(1, 500, 80)]
    ends = [min(i + int(random.integers(1, 12)), len(buffers)) for i in range(len(buffers))]
    steps = [
        Step([b for b, end in zip(buffers, ends, strict=True) if end == i], buffers[i : i + 1])
        for i in range(len(buffers) + 1)
    ]
    plan_memory(plan := Plan([], steps, []))
    ranges = [(plan.offsets[b], plan.offsets[b] + b.nbytes) for b in buffers]
    for i, (start, stop) in enumerate(ranges):
        assert start % ALIGNMENT == 0 and stop <= plan.nbytes
        assert all(high <= start or stop <= low for low, high in ranges[i + 1 : ends[i] + 1])
    assert plan.nbytes < sum(b.nbytes for b in buffers) / 3


def test_a_result_is_computed_in_its_own_array():
    def f(x):
        y = x @ x
        y[0], y[:, 3] = 1, 2
        return y

    plan = planned(f, X)
    assert (steps_of(plan, Copy), plan.nbytes) == ([], 0)
    assert_as_eager(f, X)


def test_a_write_spares_an_input_and_a_value_that_is_still_needed():
    def f(x):
        y = x @ x
        a, b = x.copy(), y.copy()
        a[0], b[0] = 1, 2
        return a, b, y.sum(0)

    given = X.copy()
    assert_as_eager(f, given)
    np.testing.assert_array_equal(given, X)


def test_a_carry_is_updated_in_place():
    f = repeated(lambda c: c * 2 + 1)
    assert loop_body(f, X).nbytes == 0
    assert_as_eager(f, X)


def test_a_write_to_one_row_of_a_carry_does_not_copy_the_others():
    def step(table, i):
        table = table.copy()
        table[i] = table[i - 1] * 2
        return table, None

    def f(x):
        return at.scan(step, x, np.arange(1, 9))[0]

    assert loop_body(f, X).nbytes < X.nbytes / 4
    assert_as_eager(f, X)


def test_a_carry_that_never_changes_is_not_copied():
    def f(x):
        return at.scan(lambda c, i: ((c[0], c[1] + c[0][i]), None), (x, x[0]), np.arange(9))[0][1]

    assert_as_eager(f, X)
    assert loop_body(f, X).nbytes < X.nbytes


@pytest.mark.parametrize(
    "step",
    [
        lambda c: c.T + 1,
        lambda c: c[::-1] + c,
        lambda c: c - c[0] + 1,
        lambda c: c - c.sum(0),
        lambda c: c @ c,
        lambda c: c[np.arange(40) // 2] + 1,
        lambda c: np.concatenate([c[-1:], c[:-1]]),
        lambda c: np.concatenate([c[:20] + 1, c[:20] * 2]),
    ],
    ids=["transposed", "reversed", "row", "sum", "product", "gather", "rolled", "halves"],
)
def test_a_carry_is_not_overwritten_while_it_is_needed(step):
    assert_as_eager(repeated(step), X // 3)


def test_carries_that_change_places():
    def f(x):
        (a, b, c), rows = at.scan(lambda s, _: ((s[1], s[0], s[0] + s[2]), s[2]), (x, x + 1, -x), length=3)
        return a, b, c, rows

    assert_as_eager(f, X)
