"""State that lies in caches, registries, libraries' objects and iterators."""

import argparse
import collections
import contextlib
import copy
import csv
import enum
import functools
import io
import logging
import random
import threading
import time
import types
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from stories import assert_alike, same

import autotape as at
from autotape import nn

x = np.array([1.0, 2.0])


@same
def test_a_function_chosen_at_random(compiled):
    choices, rng = [lambda x: x * 2, lambda x: x + 1], random.Random(0)
    f = compiled(at.grad(lambda x: rng.choice(choices)(x).sum()))
    yield [f(x) for _ in range(12)]


@same
def test_a_library_function_that_is_replaced(compiled):
    model = SimpleNamespace()
    f = compiled(lambda x: model.activation(x))
    for model.activation in (np.sort, np.flip, np.cumsum, np.gradient):
        yield f(x)


@same
def test_containers_are_shown_as_they_are_then(compiled):
    file, row, state = io.StringIO(), [0], SimpleNamespace(n=0)
    writer = csv.writer(file)

    @compiled
    def step(x):
        row[0] = float(x.sum())
        state.n += 1
        writer.writerow(row)
        print({"row": row}, state, file=file)

    for k in range(5):
        step(k * x)
    yield file.getvalue()


@same
def test_state_by_the_id_of_an_argument(compiled):
    parameters, velocity = [np.zeros(2)], {}

    @compiled
    def step(parameters, g):
        for p in parameters:
            v = velocity[id(p)] = 0.9 * velocity.get(id(p), 0) + g
            p -= v

    for _ in range(3):
        step(parameters, x)
    yield parameters, len(velocity)


class Local(threading.local):
    scale = 2.0


@same
def test_attributes_that_appear_later(compiled):
    for config in (types.ModuleType("config"), threading.local(), Local()):
        f = compiled(lambda x: x * getattr(config, "scale", 1.0))  # noqa: B023
        yield f(x)
        config.scale = 10.0
        yield f(x)


@same
def test_caches_registries_and_constants_with_state(compiled):
    class Preset(enum.Enum):
        A = {"k": 1.0}  # noqa: RUF012

    config, records = SimpleNamespace(k=1.0), np.ones(1, [("v", "f8")])
    table, row = functools.lru_cache(lambda n: config.k * n), records[0]
    apply = functools.singledispatch(lambda kind, x: x * config.k)
    functions = [
        compiled(lambda x: x * table(3)),
        compiled(lambda x: x * Preset.A.value["k"]),
        compiled(lambda x: x * row["v"]),
        compiled(lambda x: apply("a", x) + apply(1, x)),
    ]
    yield [f(x) for f in functions]
    Preset.A.value["k"] = records["v"] = config.k = 5.0
    table.cache_clear()
    apply.register(str, lambda kind, x: 7 * x)
    yield [f(x) for f in functions]


@same
def test_the_end_of_a_growing_list(compiled):
    history, window = [0.0, 0.0, 0.0], collections.deque(maxlen=2)

    @compiled
    def f(x):
        history.append(x.sum())
        return history[-1] - history[-2] + np.mean(history[-3:])

    @compiled
    def g(x):
        window.append(x.sum())
        return np.mean(window)

    yield [(f(x * i), g(x * i)) for i in range(20)]


@same
def test_a_draw_sees_what_the_function_has_changed(compiled):
    rng, p = np.random.default_rng(0), [1.0, 0.0]

    @compiled
    def f():
        p[0], p[1] = p[1], p[0]
        return rng.choice(2, p=p)

    yield [f() for _ in range(4)]


@same
def test_an_object_as_an_index(compiled):
    class Position:
        def __index__(self):
            return self.n % 2

    position, f = Position(), compiled(lambda x, position: x[position])
    for position.n in range(5):
        yield f(x, position)


def copied_module(compiled):
    model = nn.Linear(2, 1, 0)
    return compiled(lambda: copy.deepcopy(model))() is model


def draw_into_a_buffer(compiled):
    rng, noise = np.random.default_rng(0), np.zeros(2)

    def f(x):
        rng.random(out=noise)
        first = x * noise
        rng.random(out=noise)
        return first

    return compiled(f)(x)


def restored_generator(compiled):
    rng = np.random.default_rng(0)

    def f():
        state, first = rng.bit_generator.state, rng.random()
        rng.bit_generator.state = state
        return first - rng.random()

    return compiled(f)()


def written_table(compiled):
    table = pd.DataFrame({"n": [0.0]})

    def f():
        table.at[0, "n"] += 1

    compiled(f)()
    return table.to_numpy()


def written_record(compiled):
    records = np.zeros(1, [("n", "i8")])

    def f():
        records[0]["n"] += 1

    compiled(f)()
    return records["n"]


def redirected_print(compiled):
    file = io.StringIO()

    def f(x):
        with contextlib.redirect_stdout(file), np.printoptions(precision=2):
            print(x / 3)

    compiled(f)(x)
    return file.getvalue()


def measured_time(compiled):
    def f():
        start = time.perf_counter()
        time.sleep(0.01)
        return time.perf_counter() - start >= 0.01

    return compiled(f)()


def in_a_namespace(compiled):
    options = argparse.Namespace(rate=1)
    return compiled(lambda x: x * ("rate" in options))(x)


def own_globals(compiled):
    return compiled(lambda x: x * globals().get("SCALE", 2.0))(x)


@pytest.mark.parametrize(
    "story",
    [
        copied_module, draw_into_a_buffer, restored_generator, written_table, written_record,
        redirected_print, measured_time, in_a_namespace, own_globals,
    ],
)  # fmt: skip
def test_it_is_right_uncompiled(story):
    with pytest.warns(RuntimeWarning, match="runs uncompiled"):
        found = story(at.function)
    assert_alike(found, story(lambda f: f))


def test_a_log_record_names_the_users_line(caplog):
    def step(x):
        logging.getLogger("run").warning("loss %s", x.sum())

    step(x)
    at.function(step)(x)
    plain, compiled = [(r.pathname, r.lineno, r.funcName, r.getMessage()) for r in caplog.records]
    assert compiled == plain


def test_an_iterator_that_changes_what_was_used_raises():
    def loader(copies):
        buffer = np.zeros(2)
        while True:
            buffer += 1
            yield buffer.copy() if copies else buffer

    @at.function
    def two(x, batches):
        return x * next(batches), x * next(batches)

    assert_alike(two(x, loader(True)), (x, 2 * x))
    with pytest.raises(at.errors.TraceError, match="yield copies"):
        at.function(two.py_func)(x, loader(False))


def test_a_function_keeps_its_attributes():
    def f(x):
        return x

    f.units = "m"
    assert at.function(f).units == "m"
