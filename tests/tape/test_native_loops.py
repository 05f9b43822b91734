"""Native code records and sweeps the usual op. It must do just what the Python code does."""

import gc
import sys
import tracemalloc

import numpy as np
import pytest

import autotape as at
from autotape.core.dispatch import active, interpreting
from autotape.core.interpreter import Interpreter
from autotape.kernels.runtime.native.tables import MOST_STEPS, SMALL_SUM
from autotape.tape.tape import _origin


def outcome(f, arrays):
    variable, x = at.Variable(arrays[0]), at.tensor(arrays[1])
    with at.GradientTape() as tape:
        tape.watch(x)
        y = f(variable, x)
    return [t.numpy() for t in (y, *tape.gradient(y, [variable, x]))]


def assert_as_python(f, *arrays):
    with interpreting(Interpreter(active())):  # under any link, a tape takes no short way
        expected = outcome(f, arrays)
    for _ in range(6):  # plans and kernels are made in the first few
        for found, wanted in zip(outcome(f, arrays), expected, strict=True):
            np.testing.assert_allclose(found, wanted, 16 * np.finfo(wanted.dtype).eps, strict=True)


def stale_view(v, x):
    y = x * 1
    part = y[1:]
    first = np.sin(part)
    y[-1] = v[0]
    return first * part


def lent_array(v, x):
    mask = np.ones(x.shape, x.dtype)
    shared = at.asarray(mask)
    y = v * mask + x * shared
    mask[:] = 5
    return y


PROGRAMS = [
    lambda v, x: v * x + x * x + np.tanh(v) / 3 + v,
    lambda v, x: x[::-1] * v + x.sum() * v[:1] + x @ v,
    lambda v, x: x * np.float64(2) + x * True + x.astype(complex).real * v,
    lambda v, x: (
        np.where(x > 1.5, v, x) * at.ones(x.shape, x.dtype).sum() + at.grad(lambda t: (t * t * v).sum())(x)
    ),
    stale_view,
    lent_array,
]


@pytest.mark.parametrize("f", PROGRAMS)
@pytest.mark.parametrize(("size", "dtype"), [(5, "f2"), (19, "f8"), (SMALL_SUM, "f4"), (SMALL_SUM + 1, "f4")])
def test_programs(f, size, dtype):
    assert_as_python(f, *np.random.default_rng(0).uniform(1, 2, (2, size)).astype(dtype))


@pytest.mark.parametrize("number", [-1, 0.1, 2**53, 2**53 + 1, -(2**70), 2.9e38, 3.1e38, np.inf, np.nan])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_python_numbers(number, dtype):
    assert_as_python(lambda v, x: x * number + number * v, *np.full((2, 3), 0.25, dtype))


@pytest.mark.parametrize("length", [MOST_STEPS - 1, MOST_STEPS, MOST_STEPS + 1])
def test_long_chains(length):
    def f(x):
        y = x
        for _ in range(length):
            y = y + x
        return y

    assert at.grad(f)(1.0) == length + 1


def test_an_error_leaves_the_tape_usable():
    x = at.Variable(np.ones(3))
    with at.GradientTape() as tape:
        y = x * x * x
        with pytest.raises(ValueError, match="broadcast"):
            y * y[1:]
    np.testing.assert_array_equal(tape.gradient(y, x), 3)


def test_no_reference_is_lost_or_kept():
    arrays, counted = list(np.ones((2, 7))), [at.multiply.op, at.Tensor]
    if np.lib.NumpyVersion(np.__version__) < "2.5.0":  # later, even np.zeros keeps a reference to it
        counted.append(arrays[0].dtype)

    def held_after(count):
        for f in PROGRAMS * count:
            outcome(f, arrays)
        _origin.cache_clear()
        gc.collect()
        return np.array([*map(sys.getrefcount, counted)])

    before = held_after(6)
    tracemalloc.start()
    try:
        # A fault shows in each of the 200 rounds. What earlier tests left in caches may go meanwhile.
        assert abs(held_after(200) - before).max() < 100
        assert tracemalloc.get_traced_memory()[0] < 200 * 24 * len(PROGRAMS)
    finally:
        tracemalloc.stop()


def test_a_gradient_does_not_share_its_seeds_memory():
    seed = at.asarray(memory := np.ones(3))
    (gradient,) = at.vjp(lambda x: x.T + 1, np.zeros(3))[1](seed)
    memory[:] = 5
    np.testing.assert_array_equal(gradient, 1)
