"""NumPy's rules for aliases, small integers and conversions hold in compiled code."""

import cmath
import math

import numba
import numpy as np
import pytest
from stories import assert_alike, assert_as_written, differences

import autotape as at

X = np.array([0.5, 1.5, -2.0, 3.0])
BYTES = np.array([10, 100, 200], np.uint8)


def written_in_the_next_step(x):
    u, history = x.copy(), []
    for _ in range(70):
        u[0] = 0.0  # which changes history[-1] too
        u = u + 0.1 * np.sin(np.roll(u, 1) - u)
        history.append(u)
    return np.array(history)[:, 0].sum()


def written_after_the_loop(x):
    u, history = x.copy(), []
    for _ in range(200):
        u = u + 0.01 * np.sin(u)
        history.append(u)
    u[0] = 7.0
    return history[-1].sum()


def views_of_what_is_written(x):
    table = np.outer(np.arange(400.0), x)
    rows = [table[i] for i in range(400)]
    table *= 2
    return rows[1].sum()


def record_changed_after_the_loop(x):
    history = []
    for k in range(200):
        record = {"p": x[0] * k}
        history.append(record)
    record["p"] = 5 * x[1]
    return history[-1]["p"]


def selection_changed_by_a_helper(x):
    def double(v):
        v *= 2

    y, mask = x.copy(), x > 0
    part = y[mask]
    double(part)
    y[mask] = part
    return y.sum()


def contiguous_copies(x):
    table = np.outer(x, x)
    np.ascontiguousarray(table[:, 0])[:] = 0
    np.asarray(table.T, order="C")[0] = 0
    np.ascontiguousarray(table[1])[:] = 0  # this is no copy
    return table.sum()


def arrays_without_axes(x):
    def advance(t, dt):
        t += dt

    y, number = x * 1, x[0] * 1
    t = np.array(number)
    advance(t, x[1])
    advance(number, x[2])
    advance(y[..., 1], x[3])
    return t * number + (y**2).sum()


def functions_that_return_their_argument(x):
    table = np.outer(x, x)
    np.linalg.matrix_power(table, 1)[0] = 0
    table.conj()[1] = 0
    return table.sum()


def flat(x):
    table = np.outer(x, x)
    table.flat[::5] *= 3
    table.T.flat[1:5] = x[:2]
    return (table**2).sum() + X.flat[1] * sum(x.flat)


@numba.njit
def numba_types(x):
    out = np.zeros(4, numba.float64)
    for i in numba.prange(4):
        out[i] = x[i] * numba.float64(i)
    return out.sum()


def parts_of_numbers(x):
    z = complex(x[0], x[1])
    return (
        math.prod(cmath.polar(z))
        + cmath.phase(z)
        + cmath.rect(x[1], x[2]).real
        + math.modf(x[1])[0]
        + math.remainder(x[3], x[0] + 0.3)
    )


def pivoting(x):
    table, pivot = np.outer(x, x), np.argmax(x)
    table[[0, pivot]] = table[[pivot, 0]]
    return table[0].sum()


def filtered_sum(x):
    return sum(v * i for i, v in enumerate(x) if i != 1 if v > 0)


@pytest.mark.parametrize(
    "f",
    [
        written_in_the_next_step, written_after_the_loop, views_of_what_is_written,
        record_changed_after_the_loop, selection_changed_by_a_helper, contiguous_copies, arrays_without_axes,
        functions_that_return_their_argument, flat, numba_types, parts_of_numbers, pivoting, filtered_sum,
    ],
)  # fmt: skip
def test_value_and_gradient(f):
    assert_alike(at.function(at.value_and_grad(f))(X), (f(X), differences(f, X)), 1e-5)


def test_small_integers_are_compared_with_large_numbers():
    assert_as_written(
        lambda a, t: (a >= t).sum() + np.less(a, t), *[(BYTES, t) for t in (5, 50, 150, 256, -1)]
    )

    def histogram(a):
        counts = np.zeros(512, int)
        for level in range(512):
            counts[level] = (a == level).sum()
        return counts

    assert_as_written(histogram, BYTES)


def test_numba_widens_small_integers():
    @numba.njit
    def total(a):
        s = 0
        for v in a:
            s += v
        return s

    assert at.function(total)(BYTES) == 310


def stored(x, dtype, convert):
    a = np.zeros(1, dtype)
    a[0] = convert(x[0])
    return a


def counted_up(a, steps):
    for i in range(steps):
        s = a[i % 2] + i
    return s


@pytest.mark.parametrize(
    ("f", "fits", "misfit", "error"),
    [
        (lambda x: stored(x, int, abs), [2.5], [np.nan], ValueError),
        (lambda x: stored(x, np.int8, int), [127], [128], OverflowError),
        (lambda x: stored(x, np.int8, int), [-128], [-129], OverflowError),
    ],
)
def test_a_number_that_does_not_fit_raises(f, fits, misfit, error):
    compiled = assert_as_written(f, np.array(fits))
    with pytest.raises(error):
        compiled(np.array(misfit))


def test_a_counter_that_does_not_fit_raises():
    assert_as_written(counted_up, (np.zeros(2, np.uint8), 256))
    with pytest.raises(OverflowError):
        at.function(counted_up)(np.zeros(2, np.uint8), 257)
    with pytest.raises(TypeError):
        at.function(lambda x: stored(x, float, lambda v: complex(v, 1)))(X)


def test_a_large_integer_keeps_its_digits_beside_a_float():
    def largest(a):
        best = -np.inf
        for v in a:
            if v > best:
                best = v
        return best % 10

    compiled = assert_as_written(largest, np.arange(400) + 2**53 - 400)
    with pytest.warns(RuntimeWarning, match="a float cannot hold"):
        assert compiled(np.arange(400) + 2**60) == 5


def test_vectorize_takes_the_dtype_of_its_first_result():
    def f(x):
        return np.vectorize(lambda v: max(v, 0))(x * 1.3)

    with pytest.warns(RuntimeWarning, match="otypes"):
        assert_as_written(f, -X, X)


def test_a_scalar_result_is_a_number():
    f = at.function(lambda x: x.sum())
    first = total = f(X)
    total += f(X)
    assert (first, total) == (3, 6)
    assert type(at.function(lambda x: np.array(x[0]))(X)) is np.ndarray


def test_pythons_sum_keeps_a_small_dtype():
    with np.errstate(over="ignore"):
        assert_as_written(lambda x: sum(x + 1), np.full(30, 100, np.uint8))


def test_an_array_stays_one_after_tensors_are_written_into_it():
    def f(x):
        for _ in range(3):
            if isinstance(x, np.ndarray):
                x[:] = np.asarray(at.scan(lambda c, v: (np.sin(c + v), c), x[0], x)[1])
        return x

    assert_as_written(f, np.linspace(0, 1, 5))


def test_a_tensor_on_the_left_of_a_selection():
    assert_as_written(lambda x: (x[0] * x[x > 0]).sum(), np.linspace(-1, 1, 5))
