"""The order of loops, the vector axis, and the chunks that threads share."""

import numpy as np
import pytest
from compiler_support import assert_as_eager, kernels, numbers

import autotape as at
from autotape.compiler.cpu import chunks
from autotape.kernels.codegen.host import cpu


def largest_loops(f, *arguments):
    return max((kernel.loops for kernel in kernels(f, *arguments)), key=lambda loops: loops.cycles)


@pytest.fixture
def set_threads():
    before = at.get_num_threads()
    yield at.set_num_threads
    at.set_num_threads(before)


def test_contiguous_axes_merge_into_one_loop_of_full_vectors():
    loops = largest_loops(lambda x: x * 2, numbers(7, 5, 3, dtype="f4"))
    assert loops.extents[loops.vector] == 105
    assert loops.width == cpu().lanes(4)


def test_axes_do_not_merge_across_a_broadcast_or_a_gap():
    x = numbers(9, 6, 11)
    assert_as_eager(lambda x: (x + x[0], x + x[:, :1], x[:, 1:] * 2, x[..., :-1] * 2, x[::-1, ::-1] * 2), x)
    assert largest_loops(lambda x: x + x[0], x).extents == (9, 1, 66)


def test_the_vector_axis_is_a_long_one_when_the_last_is_short():
    def f(x):
        return np.exp(x[:, None] - x).sum(1)

    x = numbers(100, 2, dtype="f4")
    loops = largest_loops(f, x)
    assert loops.extents[loops.vector] >= 100
    assert loops.width == cpu().lanes(4)
    assert_as_eager(f, x, rtol=1e-5)


def test_a_sum_over_rows_reads_along_the_rows():
    assert largest_loops(lambda x: x.sum(0), numbers(500, 400)).vector == 1


def test_only_large_work_is_cut():
    assert largest_loops(np.exp, numbers(100)).chunks == 1
    assert largest_loops(np.exp, numbers(500_000)).chunks > 1


@pytest.mark.parametrize("shape", [(1031,), (67, 35), (3, 259), (259, 3), (9, 7, 13)])
def test_chunks_cover_each_position_once(shape, monkeypatch):
    monkeypatch.setattr(chunks, "_GRAIN", 10)

    def f(x, rows):
        sums = [x.sum(axis) for axis in range(x.ndim)]
        scattered = x + at.grad(lambda t: (t[rows] ** 2).sum())(x)
        return x + 1, x.sum(), (-abs(x) - 1).max(0), (x < 9).all(-1), scattered, *sums

    arguments = numbers(*shape), np.arange(2000) ** 2 % 3
    assert sum(kernel.loops.chunks > 1 for kernel in kernels(f, *arguments)) >= 2
    assert_as_eager(f, *arguments)


def test_the_last_of_many_writes_to_one_place_wins(set_threads):
    def f(x, places, values):
        y = x.copy()
        y[places] = values
        return y

    set_threads(3)
    assert_as_eager(f, numbers(50), np.arange(200_000) % 49, np.arange(200_000.0))


def test_results_are_the_same_to_the_bit_for_any_number_of_threads(set_threads):
    def f(x, rows):
        y = np.tanh(x)
        scattered = at.grad(lambda t: (t[rows] * x).sum())(x[:7])
        return y.sum(), y.sum(0), y.sum(1), scattered, y @ x[:301, :20], y.T @ x

    x, rows = np.random.default_rng(0).standard_normal((1201, 301), np.float32), np.arange(1201) % 7
    assert largest_loops(f, x, rows).chunks > 1
    outcomes = set()
    for count in (1, 2, 5):
        set_threads(count)
        outcomes.add(b"".join(result.tobytes() for result in at.function(f)(x, rows)))
    assert len(outcomes) == 1


@pytest.mark.parametrize(("shape", "axis"), [((2**23,), 0), ((2**20, 8), 0), ((3, 2**21), 1)])
def test_a_long_float32_sum_is_accurate(shape, axis):
    tenth = np.float32(0.1)
    total = at.function(lambda x: x.sum(axis))(np.full(shape, tenth))
    assert total.dtype == np.float32
    np.testing.assert_allclose(total, float(tenth) * shape[axis], rtol=1e-6)
