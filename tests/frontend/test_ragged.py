"""Slices whose length changes inside a loop."""

import itertools

import numpy as np
import pytest
from compiler_support import op_names, optimised
from stories import assert_alike, assert_as_written, assert_differentiates

import autotape as at

RNG = np.random.default_rng(0)
A, X = RNG.uniform(-1, 1, (9, 9)) + 9 * np.eye(9), RNG.uniform(-1, 1, 40)
SIZES = np.tile(np.arange(1, 9), 40)


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_bounds_mean_what_they_do_in_python(step):
    def f(x, bounds):
        found = np.zeros((len(bounds), 4))
        for k, (a, b) in enumerate(bounds):
            found[k, 0], found[k, 1] = x[a:b:step].sum(), len(x[a:b:step])
            found[k, 2], found[k, 3] = x[a::step].sum(), x[:b:step].sum()
        return found

    assert_as_written(f, (X[:5], np.array(list(itertools.product(range(-7, 8), repeat=2)))))


USES = {
    "dot": lambda a, n: a[0, :n] @ a[:n, 1] + np.dot(a[1, -n:], a[2, :n]),
    "matrix": lambda a, n: (
        (a[:n, :n] @ a[:n, 3]).sum() + (a[:, :n] @ a[:n]).trace() + (a[2, :n] @ a[:n, :n])[-1]
    ),
    "outer": lambda a, n: np.sin(np.outer(a[0, :n], a[1, n:])).sum() + np.outer(a[0], a[1, :n]).mean(),
    "broadcast": lambda a, n: (a[:n, None, 0] * a[1] + a[:n]).sum(0)[3] + (a[:n].T * a[0, :n])[2].sum(),
    "statistics": lambda a, n: (
        a[:n].mean() + a[:, :n].var(0).sum() + np.std(a[:n], ddof=1) + np.prod(a[1, n:])
    ),
    "extremes": lambda a, n: a[n:].max() + np.min(a[:, :n], 1)[0] + max(a[3, :n]) + a[0, np.argmin(a[1, :n])],
    "norm": lambda a, n: np.linalg.norm(a[:n, 2]) + sum(a[4, :n]),
    "logic": lambda a, n: (
        np.where(a[5, :n] > 0, a[0, :n], 2).sum() * (a[:n, 7] < 0).any() + (a[6, :n] > 0).sum()
    ),
    "items": lambda a, n: (2 * a[3, :n])[-1] + a[:n][0, 1] + a[4, :n][::-1][0] * a[:n].size,
    "on the right": lambda a, n: (a[0, n] * a[1, :n] - np.flip(a[2, :n])).sum() + (a[:, n] @ a[:, n:]).sum(),
    "zero norms": lambda a, n: np.linalg.norm(a[:n] - a[n - 1], axis=1).sum() + np.std(a[0, :n]),
    "iteration": lambda a, n: sum_of_squares(a[1, :n]),
    "indices": lambda a, n: (a[0][SIZES[:n]] * a[SIZES[1 : n + 1], 2]).sum(),
}


def sum_of_squares(values):
    total = 0.0
    for value in values:
        total += value * value
    return total


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_reads(use):
    def f(a):
        total = 0.0
        for n in SIZES:
            total += use(a, n) / 300
        return total

    assert len(at.function(f).trace(A).nodes) < 200
    assert_differentiates(f, A)


def cholesky(a):
    a = a @ a.T
    for _ in range(30):
        b = a.copy()
        for i in range(len(a)):
            for j in range(i):
                b[i, j] = (b[i, j] - np.sum(b[i, :j] * b[j, :j])) / b[j, j]
            b[i, i] = np.sqrt(b[i, i] - np.sum(b[i, :i] ** 2))
    return np.tril(b).sum()


def elimination(a):
    a = a.copy()
    for n in SIZES:
        a[n:, n - 1] /= 2 + a[n - 1, n - 1] ** 2
        a[n:, n:] -= np.outer(a[n:, n - 1], np.sin(a[n - 1, n:]))
        a[n:, 0] += 0.5
    return np.sin(a).sum()


def overlapping(a):
    a = a.copy()
    for n in SIZES:
        a[0, 1 : n + 1] = np.sin(a[0, :n]) + a[1, n]
        a[2, :n] += 0.01 * a[2, :n][::-1]
        a[:n, 3:5] = 0.5 * a[1 : n + 1, 4:6]
    return (a * A).sum()


def views_and_copies(a):
    a, total = a.copy(), 0.0
    for n in SIZES:
        view, copy = a[1, :n], a[1, :n] * 1
        a[1, 0] = np.sin(a[1, 0] + a[2, n])
        view *= 0.9
        copy[-1] += a[0, 0]
        total += view @ copy
    return total + a.sum()


def scattered(a):
    y = a[0].copy()
    for n in SIZES:
        y[SIZES[:n] // 2] += 0.01 * np.sin(y[:n])
        np.add.at(y, SIZES[:n] // 3, 0.01 * a[1, :n])
    return y @ y


@pytest.mark.parametrize("f", [cholesky, elimination, overlapping, views_and_copies, scattered])
def test_writes(f):
    assert len(at.function(f).trace(A).nodes) < 200
    assert_differentiates(f, A)


@pytest.mark.parametrize("size", [1024, 1025, 20_000])
def test_a_write_from_its_own_array_at_each_size_of_buffer(size):
    def f(x, lengths):
        x = x.copy()
        for n in lengths:
            x[1 : n + 1] = np.sin(x[:n])
        return x

    assert_as_written(f, (np.linspace(0, 1, size), np.tile([0, 1, 64, 65, 1023, size - 1], 20)))


def test_ties_share_the_gradient_of_a_maximum():
    f = at.function(at.grad(lambda x: x[: (x > 0).sum()].max()))
    assert_alike(f(np.array([2.0, 2, 1, 2, -1])), np.array([1, 1, 0, 1, 0]) / 3)


def test_a_window_that_runs_over_the_end_is_cut_short():
    def f(x):
        total = 0.0
        for i in range(0, len(x), 7):
            total += x[i : i + 7].sum() ** 2
        return total

    x = np.tile(X, 500)
    assert_alike(at.function(at.value_and_grad(f))(x)[0], f(x))


def test_a_length_that_an_argument_gives_is_known_to_the_trace():
    assert "while_loop" not in op_names(optimised(lambda x, n: np.sort(x[:n]), X, 5))


def test_numpy_errors():
    def f(x, n, m):
        return (x[:n] * x[:m]).max() + x[:n][m - 1]

    compiled = at.function(lambda x: f(x, x[0].astype(int), x[1].astype(int)))
    assert compiled(np.array([2.0, 2, 5])) == 6
    for start in ([2.0, 3], [0.0, 0]):
        with pytest.raises(ValueError):
            compiled(np.array([*start, 5]))


@pytest.mark.parametrize("dtype", ["u1", "i4", "f2", "f4"])
def test_narrow_dtypes(dtype):
    def f(x):
        part = x[: (x > 0).sum()]
        return (
            np.linalg.norm(part * (dtype != "f2")),
            part.mean(),
            part.max(),
            sum(part) if dtype[0] != "f" else 0,
        )

    with np.errstate(over="ignore"):
        assert_as_written(f, np.full(40, {"u1": 200, "i4": 80_000}.get(dtype, 8000), dtype))


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.astype(float, copy=False),
        lambda x: x.astype(float),
        np.real,
        np.asarray,
        np.array,
        lambda x: x.conj(),
    ],
)
def test_a_conversion_is_a_view_where_it_is_one_in_numpy(convert):
    def f(x):
        for n in SIZES:
            part = convert(x[:n])
            part *= 0.99
        return x

    assert_as_written(f, X)
