"""What a compiled function does to the world, it does on each call and in order."""

import collections
import contextlib
import dataclasses
import functools
import io
import logging
import random
import traceback
import types
import warnings

import numpy as np
import pytest
from function_support import X, counted, uncompiled
from stories import assert_alike, assert_as_written, same

import autotape as at

CALLS = 0


@same
def test_attributes_items_globals_and_closures(compiled):
    global CALLS
    state, totals, CALLS, last = types.SimpleNamespace(h=np.zeros(3), calls=0), {"sum": 0.0}, 0, None

    @compiled
    def step(x):
        global CALLS
        nonlocal last
        state.calls += 1
        CALLS += 2
        if state.calls % 2 == 0:
            state.h = state.h + x
        totals["sum"] += float(x.sum())
        last = x.max()
        return state.h

    for i in range(12):
        yield step(X * i), state.calls, state.h, totals["sum"], CALLS, last
        yield [type(x).__name__ for x in (state.calls, state.h, totals["sum"], last)]


def test_a_counter_and_a_state_are_inputs():
    class Cell(at.nn.Module):
        def __init__(self):
            self.h, self.steps = at.zeros(()), 0

        def forward(self, x):
            self.h, self.steps = self.h + x, self.steps + 1
            return self.h

    f, traces = counted(cell := Cell())
    assert [f(1.0).item() for _ in range(20)] == list(range(1, 21))
    assert len(traces) == 3 and cell.steps == 20 and isinstance(cell.h, at.Tensor)


@same
def test_appends_and_reads_of_what_was_appended(compiled):
    history, recent, best = [0.0], collections.deque(maxlen=2), {}

    @compiled
    def f(x):
        history.append(history[-1] + x.sum())
        recent.append(x * 2)
        if x[0] > 1:
            best["x"] = x
        return history[-1] / len(history)

    for i in range(10):
        yield f(X + i % 3), list(history), list(recent), dict(best)


@same
def test_appends_under_a_condition_and_in_a_long_loop(compiled):
    events = []

    @compiled
    def f(x):
        y = x[0]
        for i in range(400):
            y = np.sin(3 * y) * 0.3 + x[1]
            if i % 100 == 0 and y > 0:
                events.append((i, float(y), f"step {i}: {y:.3f}"))
        return y

    yield f(X), f(-X), events


@same
def test_the_methods_of_containers(compiled):
    queue, counts, cache = [3.0, 1.0, 2.0], collections.defaultdict(int), {"old": 1}

    @compiled
    def f(x):
        queue.insert(0, queue.pop() + 1)
        counts["calls"] += 1
        cache.pop("old", None)
        cache.setdefault("first", x + 1)
        return x * queue[0]

    for i in range(4):
        yield f(X + i), list(queue), dict(counts), dict(cache)


@same
def test_print_shows_real_values(compiled):
    class Point:
        def __init__(self, x):
            self.x = x

        def __repr__(self):
            return f"Point({self.x:.2f})"

    @compiled
    def f(x, rate):
        y = x.copy()
        print("before", y, rate, sep="|")
        y[0] = 5
        print(f"{y.sum():.3f} {rate!r}", "%d of %s" % (y[0], y), "{:.1f}".format(rate), Point(y[1]))  # noqa: UP031, UP032
        if rate > 1:
            print("large " + str(rate))
        return y

    with contextlib.redirect_stdout(io.StringIO()) as out:
        f(X, 0.5), f(X + 1, 2.5)
    yield out.getvalue()


def test_logging_and_warnings(caplog):
    @at.function
    def f(x):
        logging.getLogger("model").warning("sum %.1f", x.sum())
        if x.min() < 0:
            warnings.warn("negative", stacklevel=1)

    f(X + 1)
    with pytest.warns(UserWarning, match="negative") as caught:
        f(X)
    assert caplog.messages == ["sum 3.7", "sum 0.7"] and caught[0].filename == __file__


@same
def test_generators(compiled):
    rng = np.random.default_rng(0)
    np.random.seed(1), random.seed(2)

    @compiled
    def f(x, own):
        rows = rng.integers(0, 3, size=4)
        noise = rng.normal(x, abs(x[0])) + own.uniform(size=3) + np.random.randn(3) + random.random()
        return (
            noise,
            x[rows],
            x[rng.permutation(3)],
            np.random.default_rng(5).normal(size=2),
            X[rng.integers(3)],
        )

    for i in range(8):
        yield f(X + i, np.random.default_rng(i))
    yield rng.random()


@same
def test_draws_in_a_long_loop_keep_their_order(compiled):
    rng = np.random.default_rng(0)

    @compiled
    def walk(x):
        position = x * rng.random()
        for _ in range(300):
            position = 0.9 * position + rng.normal(size=3)
            if rng.random() < 0.3:
                position = -position
        return position * rng.random()

    yield walk(X), walk(X), rng.random()


@same
def test_a_draw_is_made_once_though_the_call_is_traced_again_or_fails(compiled):
    rng, config = np.random.default_rng(0), {"kind": "a"}

    @compiled
    def f(x):
        y = x + rng.normal()
        if x[0] < 0:
            raise ValueError("negative")
        return y if config["kind"] == "a" else -y

    yield f(X), f(X)
    config["kind"] = "b"
    yield f(X)
    with pytest.raises(ValueError, match="negative"):
        f(-X)
    yield f(X), rng.random()


@same
def test_next_on_an_iterator(compiled):
    batches = ((np.full(3, i / 2), i) for i in range(9))

    @compiled
    def f(w):
        x, label = next(batches)
        return w * x + label

    yield [f(X) for _ in range(9)]
    with pytest.raises(StopIteration):
        f(X)


def test_writes_reach_arguments():
    def f(u, table, rows):
        u[1:] += u[:-1].copy()
        table["w"] -= 0.1 * u
        table["n"] = 2
        rows.append(u.sum())

    assert_as_written(f, *[(X * i, {"w": X + i}, [1.0]) for i in range(3)])


@same
def test_writes_reach_outside_arrays_tensors_and_views(compiled):
    buffer, tensor, state = np.zeros((4, 3)), at.zeros(3), types.SimpleNamespace(position=0)
    top = buffer[0]

    @compiled
    def push(x):
        buffer[state.position % 4] = x
        state.position += 1
        tensor[1:] += x[1:]
        np.multiply(buffer, 0.5, out=buffer)
        return buffer.sum(0)

    for i in range(9):
        yield push(X + i), buffer, top, tensor


def test_arguments_that_share_memory_run_uncompiled():
    def shift(source, target):
        for i in range(1, 3):
            target[i] = source[i - 1]

    f, x = at.function(shift), X.copy()
    f(X, x.copy())
    with uncompiled("shares memory"):
        f(x, x)
    assert x.tolist() == [X[0]] * 3


def test_a_recorded_value_is_not_written_into_an_array_in_silence():
    f, w = at.function(lambda out, w: out.__setitem__(..., w * 2)), at.Variable(X)
    with at.GradientTape(), pytest.raises(at.GradientError, match="lose the gradient"):
        f(np.zeros(3), w)


def test_a_stored_tensor_keeps_its_gradient():
    state, w = types.SimpleNamespace(), at.Variable(X)
    f = at.function(lambda: setattr(state, "penalty", (w**2).sum()))
    with at.GradientTape() as tape:
        f()
    assert_alike(tape.gradient(state.penalty, w), 2 * X)


def test_a_failure_has_the_effects_before_it_changes_no_variable_and_shows_the_line():
    seen, w = [], at.Variable(0.0)

    @at.function
    def f(x):
        seen.append("before")
        w.assign_add(1)
        assert x.min() > 0, f"least {x.min():.1f}"
        seen.append("after")

    f(X + 1)
    with pytest.raises(AssertionError, match=r"least -0\.7") as caught:
        f(X)
    assert (seen, w.item()) == (["before", "after", "before"], 1)
    frames = traceback.extract_tb(caught.tb)
    assert frames[-1].line.startswith("assert x.min()") and frames[-1].name == "f"


def test_errors_that_the_function_catches():
    def f(x, i):
        try:
            return x[i] / {"a": 2}["b"]
        except KeyError:
            return x[i]
        except IndexError:
            return -1.0

    assert_as_written(f, (X, np.array(1)), (X, np.array(7)))


def test_an_error_of_tracing_is_not_swallowed():
    def f(x):
        with contextlib.suppress(Exception):
            return np.unique(x).sum()
        return 0.0

    with uncompiled():
        assert_as_written(f, X)


@same
def test_objects_that_the_function_makes(compiled):
    @dataclasses.dataclass
    class State:
        position: np.ndarray
        log: list = dataclasses.field(default_factory=list)

        def __post_init__(self):
            self.speed = np.zeros_like(self.position)

        def __add__(self, other):
            return dataclasses.replace(self, position=self.position + other)

        @functools.cached_property
        def norm(self):
            return np.linalg.norm(self.position)

    @contextlib.contextmanager
    def doubled(state):
        state.position = state.position * 2
        yield
        state.log.append("done")

    @compiled
    def f(x):
        state = State(x) + 1
        with doubled(state):
            state.speed[0] = state.norm
        return state

    for x in (X, X + 1):
        yield vars(f(x))


def test_a_draw_under_vmap_raises():
    rng = np.random.default_rng(0)
    with pytest.raises(at.AutotapeError, match="same numbers"):
        at.function(at.vmap(lambda x: x + rng.normal()))(X)
