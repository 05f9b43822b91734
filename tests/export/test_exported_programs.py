"""Loops, branches, writes and NumPy's functions, at other sizes than those that were traced."""

import math

import numpy as np
import pytest
from export_support import Exported, normal

import autotape as at

WEIGHT = at.Variable(normal(3, 3) / 2)


def scanned(x):
    return at.scan(lambda h, row: (np.tanh(h @ WEIGHT + row), h * 2), at.zeros(3, np.float32), x)


def scanned_backwards(x):
    return at.scan(lambda total, row: (total / 2 + row, total), x[0], x, reverse=True)


def halved(x):
    steps = 0
    while abs(x).sum() > 0.5:
        x, steps = x / 2, steps + 1
    return x, steps


def branching(x):
    if x.sum() > 0:
        return x @ WEIGHT
    return -x


def nested(x):
    def step(total, row):
        while total.max() > 1:
            total = total / 3
        return total + (row if row[0] > 0 else 2 * row), total.sum()

    return at.scan(step, x[0] * 5, x)


def recurrence(x):
    y = x.copy()
    for i in range(1, len(y)):
        y[i] += y[i - 1] / 2
    return y


def filling(x):
    y = np.zeros_like(x)
    for i in range(len(x)):
        y[i] = x[i] * i
    return y


@pytest.mark.parametrize(
    ("f", "kind"),
    [(scanned, "Loop"), (scanned_backwards, "Loop"), (halved, "Loop"), (branching, "If"), (nested, "Loop"),
     (recurrence, "Loop"), (filling, "Loop")],
)  # fmt: skip
def test_control_flow(f, kind):
    exported = Exported(f, normal(4, 3), dynamic_axes=[{0: "n"}])
    assert kind in exported.kinds
    for n in (2, 4, 9) if f is recurrence else (1, 2, 4, 9):
        for factor in (1, -1, 0.01):
            exported.agrees(normal(n, 3) * factor)


def test_a_long_python_loop_stays_a_loop():
    def smoothed(x):
        y = x.copy()
        for i in range(1, 2000):
            y[i] = (y[i - 1] + y[i]) / 2
        return y

    exported = Exported(smoothed, normal(2000))
    assert len(exported.model.graph.node) < 50
    exported.agrees(-normal(2000))


def test_a_raise_in_a_branch_of_a_loop_fails_only_when_it_is_reached():
    def total(x):
        def step(so_far, item):
            if item < 0:
                raise ValueError("an item is negative")
            return so_far + item, None

        return at.scan(step, np.float32(0), x)[0]

    exported = Exported(total, np.float32([1, 2]), dynamic_axes=[{0: "n"}])
    exported.agrees(np.float32([1, 2, 3]))
    exported.fails(np.float32([1, -2, 3]), match="negative")


def written(x, rows):
    y = x.copy()
    y[rows, 1:] = 7
    return y


@pytest.mark.parametrize("f", [lambda x, i: x[i], lambda x, i: x[i, i], lambda x, i: x[0, i], written])
def test_indices_count_from_the_end_and_are_checked(f):
    exported = Exported(f, normal(3, 3), np.array([0, 1]))
    exported.agrees(normal(3, 3), np.array([-3, 2]))
    for wrong in (3, -4):
        exported.fails(normal(3, 3), np.array([0, wrong]), match="bounds")


def test_repeated_indices():
    def f(x, i):
        last, total = np.zeros_like(x), np.zeros_like(x)
        last[i] = x
        np.add.at(total, i, x)
        return last, total

    Exported(f, normal(4), np.arange(4)).agrees(normal(4), np.array([1, 1, -3, 0]))


FUNCTIONS = {
    "mean": lambda x: (x.mean(), x.sum(0) / len(x), x.std(1), x.max(0), x.argmin(1)),
    "sizes": lambda x: x / math.sqrt(x.shape[1]) + x.size // 3 + len(x) % 2 + x.shape[1] ** -0.5,
    "slices": lambda x: (x[-1], x[::-1, ::2], x[None, :, -1], x[:1]),
    "shift": lambda x: np.concatenate([x[:, 1:], x[:, :1]], 1) - x,
    "diff": lambda x: np.diff(x),
    "reshape": lambda x: (x.T.reshape(-1), x.reshape(x.shape[1], -1), x[..., None].squeeze(-1)),
    "einsum": lambda x: (np.einsum("ij,kj->ik", x, x), x[0] @ x.T, x.T @ x[:, 0]),
    "sort": lambda x: (np.sort(x, 0), np.take_along_axis(x, np.argsort(x), 1)),
    "running": lambda x: (np.cumsum(x, 0), np.cumprod(x, 1)),
    "tril": lambda x: np.tril(x) + np.arange(x.shape[1]),
    "pad": lambda x: np.pad(x, ((1, 0), (2, 1))),
    "stack": lambda x: (np.stack([x, x], 1), np.tile(x, 2), np.flip(x), np.ones_like(x)),
    "norm": lambda x: (np.linalg.norm(x, axis=1), at.logsumexp(x, 0), np.clip(x, -0.5, 0.5)),
    "trace": lambda x: np.trace(x @ x.T),
    "vmap": lambda x: at.vmap(lambda row: row @ row)(x),
    "grad": at.grad(lambda x: (np.tanh(x[:, ::2]) * x.mean(0)[::2]).sum()),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_of_any_shape(name):
    exported = Exported(FUNCTIONS[name], normal(4, 5), dynamic_axes=[{0: "rows", -1: "columns"}])
    for shape in (4, 5), (1, 1), (1, 6), (7, 2), (3, 3):
        exported.agrees(normal(*shape))


def test_a_question_of_the_users_becomes_a_check():
    def f(x):
        return x * 2 if len(x) > 4 else x

    exported = Exported(f, normal(6), dynamic_axes=[{0: "n"}])
    exported.agrees(normal(5))
    exported.fails(normal(4), match=f"'n' does not suit.*programs.py:{f.__code__.co_firstlineno + 1}")


@pytest.mark.parametrize(
    "f",
    [lambda x: x[:2].sum() / len(x[:2]), lambda x: x[-2:], lambda x: x.squeeze(), lambda x: x[1], recurrence],
)
def test_what_would_differ_at_size_one_fails_there(f):
    exported = Exported(f, normal(4), dynamic_axes=[{0: "n"}])
    exported.agrees(normal(3))
    exported.fails(normal(1), match="does not suit|bounds")


def test_a_size_that_must_divide():
    exported = Exported(lambda x: x.reshape(-1, 3).sum(0), normal(6), dynamic_axes=[{0: "n"}])
    exported.agrees(normal(3))
    exported.fails(normal(7), match="does not suit|Reshape")


def test_axes_with_one_name_have_one_size():
    exported = Exported(lambda x, y: x + y, normal(3), normal(3), dynamic_axes=[{0: "n"}] * 2)
    exported.agrees(normal(1), normal(1))
    exported.fails(normal(3), normal(1), match="the axes 'n' differ in size")


def test_the_covariance_of_one_variable_has_another_rank_and_fails():
    exported = Exported(lambda x: np.cov(x), normal(3, 5), dynamic_axes=[{0: "n"}])
    exported.agrees(normal(2, 5))
    exported.fails(normal(1, 5), match="does not suit")


@pytest.mark.parametrize(
    ("f", "good", "bad", "message"),
    [
        (lambda x: x * 2 ** (8 - len(x)), 8, 9, "does not suit"),
        (lambda x: x / 2 ** len(x), 52, 64, "too large"),
        (lambda x: x / len(x) ** 5, 4000, 8000, "too large"),
        (lambda x: x * (1 / (300 - len(x))), 301, 300, "divides by zero"),
    ],
)
def test_a_formula_of_sizes_fails_where_it_would_be_wrong(f, good, bad, message):
    exported = Exported(f, np.ones(5), dynamic_axes=[{0: "n"}])
    exported.agrees(np.ones(good), atol=0)
    exported.fails(np.ones(bad), match=message)


@pytest.mark.parametrize("width", [7, 8, 10])
@pytest.mark.parametrize(
    "cut",
    [lambda y: np.ascontiguousarray(y[:, :8]), lambda y: y[:, ::2].reshape(-1), lambda y: y[:, :8].ravel()],
)
def test_a_write_that_shows_a_view_for_some_sizes_only_is_refused(cut, width):
    def f(x, copies):
        y = x.copy()
        z = cut(y).copy() if copies else cut(y)
        z[...] = 5
        return y, z

    axes = [{1: "width"}]
    with pytest.raises(at.AutotapeError, match=r"\.copy\(\)|as a Python number"):
        Exported(lambda x: f(x, False), normal(3, width), dynamic_axes=axes)
    Exported(lambda x: f(x, True), normal(3, width), dynamic_axes=axes).agrees(normal(3, width))
