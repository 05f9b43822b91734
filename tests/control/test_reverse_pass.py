"""The reverse pass of loops: what it keeps, that it works in place, and its checkpoints."""

import math
import tracemalloc

import numpy as np
import pytest
from compiler_support import op_names, optimised, source
from kernel_support import run_python
from stories import assert_alike, assert_differentiates, differences

import autotape as at
from autotape.compiler.passes.checkpoints import Checkpoints
from autotape.graph import stack
from autotape.graph.stack import PUSH, stack_nodes

RNG = np.random.default_rng(0)
X, GRID = RNG.uniform(0.1, 0.9, 100), RNG.uniform(0.1, 0.25, (12, 40))


def kept(f, *arguments):
    """The shapes of the residuals."""
    nodes = stack_nodes(optimised(at.value_and_grad(f), *arguments).nodes)
    return [node.inputs[0].shape for node in nodes if node.op.is_(PUSH)]


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def relaxation(c, sweeps=12):
    u = np.zeros(c.shape)
    u[0] = 1.0
    for _ in range(sweeps):
        for i in range(1, len(c) - 1):
            for j in range(1, c.shape[1] - 1):
                u[i, j] = c[i, j] * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
    return np.sum(u**2)


def newton(x):
    total = 0.0
    for target in x:
        root = 1.0
        while abs(root * root - target) > 1e-14:
            root = (root + target / root) / 2
        total += root
    return total


def diffusion(c, steps=60):
    u = np.sin(c * 30)
    for _ in range(steps):
        u[1:-1] += c[1:-1] * (u[2:] + u[:-2] - 2 * u[1:-1])
    return np.sum(u**2)


def adaptive(c):
    u, t = np.sin(c * 30), 0.0
    while t < 2:
        step = 0.05 / (1 + abs(u).mean())
        u, t = u + step * c * np.cos(u), t + step
    return np.sum(u**2)


def shots(c):
    total = 0.0
    for shot in range(12):
        total += diffusion(c * (1 + shot / 50), 100)
    return total


def test_a_loop_that_writes_elements_keeps_one_number_for_each():
    assert kept(relaxation, GRID) == [()]
    assert_differentiates(relaxation, GRID)


@pytest.mark.parametrize("write", ["column", "nested", "transposed", "add.at"])
def test_a_write_through_views_touches_one_element(write):
    def f(a):
        a = a.copy()
        for i in range(1, 1000):
            if write == "column":
                a[i % 12, 3] = np.sin(a[(i - 1) % 12, 3])
            elif write == "nested":
                a[i % 12][i % 40] *= a[3][i % 40] + 1
            elif write == "transposed":
                a.T[i % 40, i % 12] = np.sin(a.T[(i - 1) % 40][3])
            else:
                np.add.at(a, (i % 12, i % 40), 0.01 * a[0, 0])
        return (a * GRID).sum()

    loops = [node for node in optimised(at.grad(f), GRID).nodes if node.op.name == "scan"]
    arrays = {x.op.name for loop in loops for x in loop.attributes["body"].nodes if x.outputs[0].shape}
    assert loops and arrays <= {"with_window", "add_window"}
    assert_differentiates(f, GRID / 10)


def test_a_linear_loop_keeps_nothing():
    def f(x):
        y = x.copy()
        for i in range(1, len(y)):
            y[i] += 0.5 * y[i - 1]
        return y.sum()

    assert kept(f, X) == []
    assert_differentiates(f, X)


def test_the_slope_of_a_sine_is_the_cosine_that_the_loop_has():
    def f(x):
        s = 0.0
        for each in x:
            angle = s + each
            s = math.sin(angle) * math.cos(angle)
        return s

    bodies = [node.attributes["body"] for node in optimised(at.grad(f), X).nodes if node.op.name == "scan"]
    assert [op_names(body).count("cos") for body in bodies] == [1, 0]
    assert_differentiates(f, X)


def test_the_loop_runs_once_for_its_value_and_its_gradient():
    assert op_names(optimised(at.value_and_grad(diffusion), GRID)).count("scan") == 2


def test_nested_while_loops_neither_call_python_nor_depend_on_their_steps():
    assert "PyObject_CallOneArg" not in source(at.grad(newton), X)
    compiled = at.function(at.grad(newton))
    for x in (X, X * 1e-6, X + 3):
        assert_alike(compiled(x), 0.5 / np.sqrt(x), 1e-6)


@pytest.mark.parametrize("f", [relaxation, diffusion, adaptive])
def test_second_derivatives_tangents_and_batches(f):
    direction, gradient = np.cos(GRID * 100), at.function(at.grad(f))
    expected = (gradient(GRID + 1e-6 * direction) - gradient(GRID - 1e-6 * direction)) / 2e-6
    assert_alike(at.function(at.grad(lambda c: (at.grad(f)(c) * direction).sum()))(GRID), expected, 1e-5)
    slope = at.function(lambda c: at.jvp(f, (c,), (direction,))[1])(GRID)
    assert_alike(slope, (gradient(GRID) * direction).sum())
    grids = np.stack([GRID, GRID * 0.7])
    assert_alike(at.function(at.vmap(at.grad(f)))(grids), np.stack(list(map(gradient, grids))))


def test_a_pole_in_a_loop_that_writes_follows_the_zero_rule():
    def f(x):
        y = x.copy()
        for i in range(1, len(x)):
            root = np.sqrt(x[i])
            if root > 0:
                y[i] = root * y[i - 1]
        return y.sum()

    x = np.where(np.arange(100) % 7 == 3, 0, X)
    assert_alike(at.function(at.grad(f))(x), at.grad(f)(x))


def has_checkpoints(f, x):
    def attributes(graph):
        for node in graph.nodes:
            yield from node.attributes.values()

    return any(isinstance(item, Checkpoints) for item in attributes(optimised(at.grad(f), x)))


@pytest.mark.parametrize(("spare", "is_needed"), [(0, False), (-1, True)])
def test_a_loop_of_known_length_has_checkpoints_only_past_the_budget(monkeypatch, spare, is_needed):
    monkeypatch.setattr(stack, "BUDGET", 12 * 10 * 38 * 8 + spare)
    assert has_checkpoints(relaxation, GRID) == is_needed


@pytest.mark.parametrize("budget", [1, 20_000, 100_000])
@pytest.mark.parametrize("f", [relaxation, diffusion, adaptive, shots])
def test_checkpoints_change_no_bit(monkeypatch, f, budget):
    expected = at.function(at.value_and_grad(f))(GRID)
    monkeypatch.setattr(stack, "BUDGET", budget)
    assert_alike(at.function(at.value_and_grad(f))(GRID), expected, 0)


def test_a_reversed_scan_with_rows_has_checkpoints(monkeypatch):
    def f(x):
        end, rows = at.scan(lambda c, row: (np.sin(c * row) + row, c * c), x[0], x, reverse=True)
        return end.sum() + (rows * x).sum()

    monkeypatch.setattr(stack, "BUDGET", 500)
    assert has_checkpoints(f, GRID)
    assert_alike(at.function(at.grad(f))(GRID), differences(lambda x: float(f(x)), GRID), 1e-6)


@pytest.mark.parametrize(
    "steps", [lambda c: 4000, lambda c: int(4000 + 0 * c[0, 0])], ids=["known", "traced"]
)
def test_memory_stays_near_the_budget(monkeypatch, steps):
    grid = np.tile(GRID, (4, 1))

    def peak(budget):
        monkeypatch.setattr(stack, "BUDGET", budget)
        compiled = at.function(at.grad(lambda c: diffusion(c, steps(c))))
        return peak_bytes(lambda: compiled(grid))

    assert peak(2**21) < 20e6 < 50e6 < peak(2**30)


@pytest.mark.slow
def test_running_out_of_memory_raises_and_changes_nothing():
    code = """
import resource, numpy as np, autotape as at
w = at.Variable(np.full(2**14, 0.5))
@at.function
def step(n):
    with at.GradientTape() as tape:
        loss = at.while_loop(lambda s: s[1] < n, lambda s: (np.sin(s[0]) * w, s[1] + 1), (w * 1, 0))[0].sum()
    w.assign_sub(0.1 * tape.gradient(loss, w))
step(np.array(3))
before, used = w.numpy().copy(), int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**27,) * 2)
try:
    step(np.array(5000))
except MemoryError:
    print("raised", np.array_equal(w.numpy(), before))
step(np.array(3))
print(np.array_equal(w.numpy(), before))
"""
    assert run_python(code).split() == ["raised", "True", "False"]


@pytest.mark.parametrize("bad", [100, -101])
def test_a_bad_index_in_a_loop_raises(bad):
    def f(x, places):
        total = 1.0
        for place in places:
            total = total * x[place]
        return total

    compiled, places = at.function(at.grad(f)), np.arange(-100, 100)
    with pytest.raises(IndexError, match=str(bad)):
        compiled(X, np.where(places == 50, bad, places))
    assert_alike(compiled(X + 0.5, places), 2 * np.prod(X + 0.5) ** 2 / (X + 0.5))


@pytest.mark.parametrize("size", [4, 16, 17, 64, 65])
@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
def test_arrays_in_registers_and_in_memory(size, dtype):
    def f(x):
        a, b = x.copy(), x[::-1].copy()
        for i in range(70):
            a[i % size] += 0.1 * b[(i * 3) % size]
            a, b = np.sin(b) + 0.1 * a[::-1], a
            if a[0].real > 0.5:
                a[: size // 2] *= 0.5
        return abs(a * b).sum()

    x = X[:size].astype(dtype)
    assert_alike(at.function(at.value_and_grad(f))(x), at.value_and_grad(f)(x))


@pytest.mark.parametrize("n", [3, 4, 5])
def test_products_of_tiny_matrices(n):
    def f(m):
        state = m
        for _ in range(200):
            state = np.tanh(state @ m.T + m)
        return state.sum()

    assert_differentiates(f, GRID[:n, :n])


@pytest.mark.parametrize("count", [3, 10, 11, 40])
def test_the_last_of_repeated_writes_gets_the_gradient(count):
    places = RNG.integers(0, 6, (60, count))

    def f(x):
        y = x.copy()
        for row in places:
            y[row] = np.sin(y[:count] + x[-count:])
        return (y * x).sum()

    assert_differentiates(f, X)
