"""Loops whose steps run side by side, and those that only look as if they could."""

import math

import numba
import numpy as np
import pytest
from compiler_support import op_names, optimised
from kernel_support import run_python
from stories import assert_alike, assert_as_written, assert_differentiates

import autotape as at
from autotape.control import independent

X = np.random.default_rng(0).uniform(-1, 1, 240)


def has_loop(f, *arguments):
    return bool({"scan", "while_loop"} & set(op_names(optimised(f, *arguments))))


def stencil(x):
    old, new = x.reshape(12, 20), np.zeros((12, 20))
    for i in range(1, 11):
        for j in range(1, 19):
            new[i, j] = old[i - 1, j] * old[i + 1, j] + math.sin(old[i, j - 1] - old[i, j + 1])
    return (new**2).sum()


def guarded(x):
    y, total = np.ones(len(x)), 0.0
    for i in numba.prange(len(x)):
        if i + 1 < len(x) and x[i] > 0:
            y[i] = math.log(x[i]) * x[i + 1]
            total += 1 / x[i]
        elif x[i] < -0.5:
            y[i] *= x[i - 1]
        else:
            total -= x[i]
    return total + y @ x


def interleaved(x):
    y = x.copy()
    for i in range(120):
        y[2 * i] = y[2 * i + 1] * y[2 * i]
        y[2 * i + 1] += np.sin(y[2 * i])
    return y @ x


def convolution(x):
    y = np.zeros(200)
    for i in range(200):
        for k in range(40):
            y[i] += np.sin(x[k]) * x[i + k]
    return y @ y


def pairs(x):
    points, energy = x[:120].reshape(40, 3), 0.0
    for i in range(40):
        for j in range(40):
            if i != j:
                energy += 1 / np.sqrt(np.sum((points[i] - points[j]) ** 2))
    return energy / 1000


def collected(x):
    return np.array([np.sin(x[i]) * x[-i] for i in range(200)]) @ x[:200]


@pytest.mark.parametrize("f", [stencil, guarded, interleaved, convolution, pairs, collected])
def test_independent_steps_become_ops_on_arrays(f):
    assert not has_loop(at.grad(f), X)
    assert_differentiates(f, X)


def shifted(x):
    y = x.copy()
    for i in range(1, 240):
        y[i] = y[i - 1] * 0.5 + y[i]
    return y @ x


def mirrored(x):
    y = x.copy()
    for i in range(240):
        y[i] = y[239 - i] * x[i]
    return y @ x


def one_place(x):
    y = x.copy()
    for i in range(240):
        y[i] += y[7] * 0.1
    return y @ x


def on_a_copy(x):
    y, total = x.copy(), 0.0
    for i in range(1, 240):
        z = y.copy()
        z[i] = 0.0
        total += z[i - 1] * x[i]
        y[0] += 0.01
    return total


def running(x):
    total, y = 0.0, np.zeros(240)
    for i in range(240):
        total += x[i]
        y[i] = total
    return y @ x


def undone(x):
    total = 0.0
    for i in range(240):
        before = total
        total = total + x[i] ** 2
        if x[i] > 0:
            total = before
    return total


def last_value(x):
    total, last = 0.0, x[0]
    for i in range(240):
        total += x[i] ** 2
        if x[i] > 0.5:
            last = x[i] * 3
    return total * last


@pytest.mark.parametrize("f", [shifted, mirrored, one_place, on_a_copy, running, undone, last_value])
def test_steps_that_depend_on_others_take_turns(f):
    assert has_loop(f, X)
    assert_differentiates(f, X)


def test_errors_are_raised_only_by_the_steps_that_make_them():
    def f(x, limit):
        total = 0.0
        for i in range(300):
            if i < limit:
                total += math.sqrt(x[i] + 1)
        return total

    compiled = assert_as_written(f, (X, np.array(240)), (X - 5, np.array(0)))
    with pytest.raises(IndexError):
        compiled(X, np.array(241))
    with pytest.raises(ValueError):
        compiled(X - 5, np.array(1))


@pytest.mark.parametrize(("steps", "is_loop"), [(7, True), (8, False)])
def test_the_fewest_steps_that_run_side_by_side(steps, is_loop):
    def f(x):
        total = 0.0
        for i in range(steps):
            term = x[i]
            for _ in range(3):
                for _ in range(3):
                    for _ in range(3):
                        term = np.sin(term) * term + np.cos(term)
            total += term
        return total

    assert has_loop(f, X) == is_loop
    assert_as_written(f, X)


@pytest.mark.parametrize(("extra", "is_loop"), [(0, False), (1, True)])
def test_a_long_loop_runs_in_blocks(extra, is_loop):
    count = independent.MOST_ELEMENTS + extra

    def f(x):
        total = 0.0
        for i in range(count):
            total += np.sin(x[0] * (i / count))
        return total

    t = np.arange(count) / count
    assert has_loop(f, X[:1]) == is_loop
    expected = np.sin(X[0] * t).sum(), np.array([t @ np.cos(X[0] * t)])
    assert_alike(at.function(at.value_and_grad(f))(X[:1]), expected)


@pytest.mark.parametrize("f", [guarded, convolution, pairs, collected])
def test_blocks_give_what_the_whole_does(monkeypatch, f):
    expected = at.function(at.value_and_grad(f))(X)
    monkeypatch.setattr(independent, "_BLOCK_ELEMENTS", 2000 if f is pairs else 50)
    monkeypatch.setattr(independent, "_ROOM_PER_ELEMENT", 0)
    monkeypatch.setattr(independent, "MOST_ELEMENTS", independent._BLOCK_ELEMENTS)
    assert has_loop(f, X)
    assert_alike(at.function(at.value_and_grad(f))(X), expected)


def test_recurrences_of_numbers_run_side_by_side():
    def f(x):
        total = 0.0
        for i in range(len(x)):
            state = x[i]
            for _ in range(300):
                state += 0.01 * np.sin(state)
            total += state
        return total

    (loop,) = [node for node in optimised(f, X).nodes if node.op.name == "scan"]
    assert (240,) in [x.shape for x in loop.outputs]
    assert_alike(at.function(at.grad(f))(X[:20]), at.grad(f)(X[:20]))


@pytest.mark.slow
def test_the_bits_do_not_depend_on_the_threads(tmp_path):
    (tmp_path / "pairs.py").write_text("""
import hashlib, numba, numpy as np, autotape as at
def energy(x):
    total = 0.0
    for i in numba.prange(len(x)):
        for j in range(len(x)):
            total += np.exp(-((x[i] - x[j]) ** 2))
    return total
value, gradient = at.function(at.value_and_grad(energy))(np.random.default_rng(0).random(1500))
print(value, hashlib.sha256(np.asarray(gradient).tobytes()).hexdigest())
""")
    code = f"import runpy; runpy.run_path({str(tmp_path / 'pairs.py')!r})"
    assert len({run_python(code, AUTOTAPE_NUM_THREADS=count) for count in (1, 2, 3)}) == 1
