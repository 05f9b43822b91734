"""Python's branches and loops on traced values."""

import itertools
import math

import numpy as np
import pytest
from function_support import X, uncompiled
from stories import assert_alike, assert_as_written, assert_differentiates, differences

import autotape as at

POINTS = [2.0, 1.0, 0.4], [-1.0, 2.2, 0.3], [0.5, -0.2, 3.1]
SERIES = np.sin(np.arange(300.0))


def branches(x):
    if x[0] > 1 and not x[1] < 0:
        return x[0] * x[1]
    elif -2 < x[0] <= 0 or x[2] > 5:
        y = x[1] ** 3
    else:
        y = math.sin(x[0]) if x[2] > 1 else 0
    return y + max(x[0], x[1], key=abs) * (x[2] or 1.0)


def newton(x):
    root = 1.0
    for _ in range(1_000_000):
        step = (root**3 + x[2] * root - x[1]) / (3 * root**2 + x[2])
        root -= step
        if abs(step) < 1e-14:
            break
    else:
        root = np.nan
    return root


def halving(x):
    y, steps = (x**2).sum(), 0
    while y > 0.3:
        y, steps = y / 2 + 0.01 * x[0], steps + 1
    return y * steps


def search(x):
    for i, row in enumerate(np.outer(SERIES[:40], x)):
        for j in range(3):
            if row[j] > 1.95:
                return row.sum() * (i + j)
            if row[j] < -1.99:
                break
    return x.prod()


def skipping(x):
    total = 0
    for value, weight in zip(SERIES, reversed(SERIES), strict=True):
        if value * x[0] < 0:
            continue
        total += np.tanh(value * x[1] + weight * x[2])
    return total


def triangular(x):
    total = 0.0
    for i in range(40):
        for j in range(i + 1, 40, 2):
            total += np.cos(x[i % 3] * SERIES[j])
    return total


def trajectory(x):
    states, times = [x], [0.0]
    for _ in range(200):
        states.append(states[-1] + 0.01 * np.sin(states[-1][::-1]))
        times.append(times[-1] + 0.01)
    return (
        (np.array(states)[:, 0] * np.array(times)).sum()
        + np.stack(states, 1)[1, 50]
        + states[7][2]
        + len(states)
    )


def swapping(x):
    old, new = np.zeros(5), np.zeros(5)
    old[1:4] = x
    for t in range(100):
        new[1:-1] = old[1:-1] + 0.2 * (old[2:] + old[:-2] - 2 * old[1:-1]) + 0.01 * np.sin(t * x)
        old, new = new, old
    return (old**2).sum()


def rows_and_windows(x):
    table = np.outer(SERIES[:90], x)
    for row in table:
        row *= row.sum()
    for i in range(88):
        table[i + 1][1] += table[i : i + 3, 0].mean()
        table[i, :] += table[i + 1, ::-1] * 0.1
    return np.sin(table).sum() + sum(table[i * 3 : (i + 1) * 3].max() for i in range(30))


def unrolled_layers(x):
    weights, names = [np.eye(3) * k + 0.1 for k in (1, 2, 3, 4)], {f"b{i}": 0.1 * i for i in range(4)}
    for i in range(4):
        x = np.tanh(weights[i] @ x + names[f"b{i}"])
    return x.sum()


def comprehensions(x):
    pairs = [(t * x[0], np.cos(t * x[1])) for t in SERIES]
    squares = {i: v**2 for i, v in enumerate(x)}
    total = sum(x[i] * x[j] for i, j in itertools.product(range(3), repeat=2) if i != j)
    return np.array(pairs).prod(1).sum() + sum(squares.values()) + total + any(v > 2.1 for v in x)


def closures(x):
    def make():
        total = 0.0

        def add(value):
            nonlocal total
            total += value if value > 0 else value**2
            return total

        return add

    add = make()
    for value in SERIES:
        last = add(value * x[0] + x[1]) + make()(x[2])
    return last


def recursion(x, depth=4):
    return x.sum() if depth == 0 or x[0] > 1.9 else recursion(np.sin(x) + x, depth - 1)


PROGRAMS = [branches, newton, halving, search, skipping, triangular, trajectory, swapping, rows_and_windows]
PROGRAMS += [unrolled_layers, comprehensions, closures, recursion]


@pytest.mark.parametrize("f", PROGRAMS)
def test_values_and_gradients(f):
    assert "1 trace" in repr(assert_differentiates(f, *POINTS))


@pytest.mark.parametrize(
    "f", [branches, halving, *[pytest.param(f, marks=pytest.mark.slow) for f in (newton, search, swapping)]]
)
def test_second_derivatives_and_vmap(f):
    points, gradient = np.array(POINTS), at.function(at.grad(f))
    assert_alike(at.function(at.vmap(f))(points), np.array([f(x) for x in points]))
    assert_alike(at.vmap(at.function(f))(points), np.array([f(x) for x in points]))
    assert_alike(at.function(at.vmap(at.grad(f)))(points), np.array([gradient(x) for x in points]))
    expected = np.array([differences(lambda x, i=i: gradient(x)[i], points[1]) for i in range(3)])
    assert_alike(at.function(at.hessian(f))(points[1]), expected, 1e-5)


def runge_kutta(y, steps):
    def slope(y):
        return np.array([y[1], -math.sin(y[0])])

    for _ in range(steps):
        k1 = slope(y)
        k2 = slope(y + 0.005 * k1)
        k3 = slope(y + 0.005 * k2)
        y = y + 0.01 / 6 * (k1 + 2 * k2 + 2 * k3 + slope(y + 0.01 * k3))
    return y


def ops(f, *args):
    return [node.op.name for node in at.function(f).trace(*args).nodes]


def test_a_long_loop_has_the_graph_of_a_shorter_one():
    assert ops(runge_kutta, X[:2], 100) == ops(runge_kutta, X[:2], 100_000)
    assert_as_written(runge_kutta, (X[:2], 100))


def repeated_sine(x, steps):
    for _ in range(steps):
        x = np.sin(x)
    return x


@pytest.mark.parametrize(("steps", "is_rolled"), [(2, False), (100, False), (700, True)])
def test_a_short_loop_is_unrolled(steps, is_rolled):
    assert ("scan" in ops(repeated_sine, X, steps)) == is_rolled
    assert_as_written(repeated_sine, (X, steps))


@pytest.mark.parametrize(("steps", "is_rolled"), [(10_000, False), (10_001, True)])
def test_a_loop_on_constants_runs_in_python_unless_it_is_long(steps, is_rolled):
    def f(x):
        total = 0.0
        for i in range(steps):
            total = total / 2 + i / 7
        return x * total

    assert ("scan" in ops(f, X)) == is_rolled
    assert_as_written(f, X)


@pytest.mark.parametrize(("end", "is_rolled"), [(17, False), (18, True)])
def test_a_while_on_a_known_counter(end, is_rolled):
    def f(x):
        i = 0
        while i < end:
            x, i = np.sin(x), i + 1
        return x, i

    assert ("scan" in ops(f, X)) == is_rolled
    assert_as_written(f, X)


@pytest.mark.parametrize(("count", "is_selected"), [(10, True), (14, False)])
def test_branches_of_few_ops_on_numbers_both_run(count, is_selected):
    def g(y):
        if y > 0:
            for _ in range(count):
                y = np.sin(y)
        return y

    assert ("cond" not in ops(g, np.array(1.0))) == is_selected
    assert_as_written(g, np.array(1.0), np.array(-1.0))


@pytest.mark.parametrize(("count", "is_rolled"), [(64, False), (65, True)])
def test_a_loop_over_a_list_of_arrays(count, is_rolled):
    rows = [X * i for i in range(count)]

    def f(x):
        for row in rows:
            x = repeated_sine(repeated_sine(x + row, 2) * np.cos(x) * np.tanh(x) - np.exp(-x * x), 2)
        return x

    assert ("scan" in ops(f, X)) == is_rolled
    assert_as_written(f, X)


@pytest.mark.parametrize("count", [5000, 5001])
def test_the_items_of_a_long_list_one_by_one(count):
    def f(x):
        return tuple([x[0] * i for i in range(count)])[-1]

    if count == 5000:
        assert at.eval_shape(f, X).shape == ()
    else:
        assert "scan" not in ops(f, X)


def test_a_loop_that_is_too_long_to_unroll_runs_uncompiled():
    def f(x):
        for i in range(30_000):
            x = x * 0.999 + len(str(i))
        return x

    with uncompiled("too long to unroll"):
        assert_as_written(f, X)


def test_a_last_window_that_runs_over_the_end():
    def f(x):
        return sum(np.sin(x[i : i + 7] * np.cos(x[0]) + 1).sum() for i in range(0, len(x), 7)) + sum(
            np.sin(x[i : i + 2]).sum() for i in range(len(x))
        )

    assert_as_written(f, SERIES, SERIES + 1, SERIES + 2)


def test_integers_beyond_64_bits():
    def f(x):
        a, b = 0, 1
        for _ in range(300):
            a, b, x = b, a + b, np.sin(x)
        return x * (a % 1000)

    assert_as_written(f, X, X + 1)


def test_a_loop_whose_length_follows_from_floats_may_append():
    def f(x, end, dt):
        path = []
        for _ in range(int(end / dt)):
            path.append(x := x - dt * x**3)
        return np.array(path)

    assert_as_written(f, (X, 2.0, 0.01), (X, 1.0, 0.01))


def test_a_name_that_one_branch_leaves_unassigned():
    def f(x):
        if x[0] > 0:
            y = x * 2
        return y

    compiled = assert_as_written(f, X)
    with pytest.raises(UnboundLocalError):
        compiled(-X)


def different_shapes(x):
    return (x if x[0] > 0 else x[:2]).sum()


def maybe_shared(x):
    a, b = x * 1, x * 2
    chosen = a if x[0] > 0 else b
    chosen[0] = 9
    return a + b


def appended_and_written(x):
    u, frames = x * 1, []
    for _ in range(400):
        u += 1
        frames.append(u)
    return np.array(frames)


def growing(x):
    work = [x[0]]
    for item in work:
        if len(work) < 4:
            work.append(item * 2)
    return sum(work)


@pytest.mark.filterwarnings("ignore:.*runs uncompiled")
@pytest.mark.parametrize("f", [different_shapes, maybe_shared, appended_and_written, growing])
def test_what_a_graph_cannot_express_is_still_right(f):
    assert_as_written(f, X, -X)


def test_a_tape_is_asked_about_the_steps_of_a_loop():
    def f(x):
        with at.GradientTape(persistent=True) as tape:
            tape.watch(y := at.tensor(x))
            states = []
            for _ in range(350):
                y = np.sin(y) * 1.01
                states.append(y)
            loss = y.sum()
        return tape.gradient(loss, states[340])

    assert_as_written(f, X)


def test_a_loop_does_not_hide_its_carry_from_a_tape():
    def f(x):
        with at.GradientTape(persistent=True) as tape:
            tape.watch(x := at.tensor(x))
            a, b = np.sin(x).sum(), np.exp(x).sum()
        total = 0
        for _ in range(4):
            total, a, b = total + tape.gradient(a, x, unconnected_gradients="zero"), b, a
        return total

    assert_alike(at.function(f)(X), 2 * np.cos(X) + 2 * np.exp(X))


def test_one_branch_rebinds_a_name_and_the_other_writes_into_its_array():
    def f(x):
        y = x.copy()
        if x[0] > 0:
            y = 2 * x
        else:
            y *= 3
        return y

    assert_as_written(f, X, -X)


def simulate(x, end, every):
    t, step, times, frames = 0.0, 0, [], []
    while t < end:
        x, t, step = x + 0.001 * np.sin(x), t + 0.001, step + 1
        times.append(t)
        if step % every == 0:
            frames.append((t, x.copy()))
    return np.array(times), np.array([frame for _, frame in frames]), frames[-1][0], len(frames)


def test_a_loop_appends_in_the_steps_that_constants_choose():
    compiled = assert_as_written(simulate, (X, 20.0, 1000), (X + 1, 20.0, 1000), (X, 10.0, 300))
    assert len(compiled.trace(X, 20.0, 1000).nodes) < 400


@pytest.mark.parametrize("size", [2**16, 2**16 + 500])
def test_the_memory_that_steps_without_an_append_may_take(size):
    def f(x):
        frames = []
        for i in range(1023):
            x = np.sin(x)
            if i % 500 == 0:
                frames.append(x)
        return frames[0]

    assert ("scan" in ops(f, np.ones(size + 63))) == (size == 2**16)


def test_a_list_whose_length_depends_on_data_is_returned():
    def f(x):
        found = []
        for i in range(3):
            if x[i] > 0:
                found.append((i, x[i]))
        return found

    assert_as_written(f, X, -X)


@pytest.mark.parametrize(("steps", "is_rolled"), [(24, False), (25, True)])
def test_a_short_loop_inside_another(steps, is_rolled):
    def f(x):
        for _ in range(1000):
            for _ in range(steps):
                x = np.sin(x)
        return x

    assert repr(at.function(f).trace(X)).count("scan") == 1 + is_rolled


def test_a_range_whose_step_changes():
    def f(x):
        for step in range(1, 2000):
            for i in range(step % 3, len(x), step):
                x[i] += 1
            for i in range(len(x) - 1, 2, -step):
                x[i] *= 0.9
        return x

    assert len(assert_as_written(f, np.ones(50)).trace(np.ones(50)).nodes) < 20
