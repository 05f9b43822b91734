"""What a compiled function refuses, and what holds when calls fail, overlap or are interrupted."""

import gc
import math
import os
import signal
import subprocess
import sys
import threading
import time
import types
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from function_support import (
    PLACES,
    X,
    assert_same,
    counted,
    registry_restored,  # noqa: F401
    summed_grad,
)

import autotape as at


def line_of(one_liner):
    return f"{Path(__file__).name}:{one_liner.__code__.co_firstlineno}"


# Values that a trace does not have

NEEDS_VALUES = {
    "if": lambda x: x if x.sum() > 0 else -x,
    "and": lambda x: x[0] > 0 and x[1] > 0,
    "float": lambda x: math.exp(x[0]),
    "item": lambda x: x[0].item(),
    "numpy": lambda x: x.numpy(),
    "asarray": lambda x: np.asarray(x),
    "range": lambda x: range(x.argmax()),
    "mask": lambda x: x[x > 0],
    "nonzero": lambda x: np.nonzero(x),
    "where": lambda x: np.where(x > 0),
    "slice": lambda x: x[: x.argmax()],
    "zeros": lambda x: at.zeros(x.argmax()),
    "arange": lambda x: at.arange(x.argmax()),
    "reshape": lambda x: x.reshape(x.argmax()),
    "no counterpart": lambda x: np.histogram(x),
    "in a loop": lambda x: at.scan(lambda c, row: (c if row > 0 else -c, None), 0.0, x),
}


@pytest.mark.parametrize("name", NEEDS_VALUES)
def test_asking_for_values_names_the_line_and_a_remedy(name):
    with pytest.raises(at.AutotapeError, match=r"at\.(cond|where|define_op)") as caught:
        at.function(NEEDS_VALUES[name])(X)
    assert isinstance(caught.value, TypeError)
    assert line_of(NEEDS_VALUES[name]) in str(caught.value)


def test_indexing_an_array_by_a_traced_tensor_names_a_remedy_that_fits():
    assert at.function(lambda i: at.take(X, i))(np.array(1)) == X[1]
    with pytest.raises(at.AutotapeError, match=r"at\.(take|asarray|tensor)"):
        at.function(lambda i: X[i])(np.array(1))


def test_branching_on_a_variable_or_a_float_raises():
    flag = at.Variable(True)
    with pytest.raises(at.AutotapeError, match=r"at\.cond"):
        at.function(lambda x: x if flag else -x)(X)
    with pytest.raises(at.AutotapeError, match=r"at\.cond"):
        at.function(lambda x, rate: x if rate > 0 else -x)(X, 0.5)


def test_shapes_and_printing_work_in_a_trace():
    seen = []
    at.function(lambda x: seen.extend([len(x), x.size, x.dtype, repr(x), f"{x[0]:.3f}", len(list(x))]))(X)
    assert seen[:3] + seen[5:] == [3, 3, np.float64, 3]
    assert "traced" in seen[3] and "traced" in seen[4]


def test_numpy_errors_keep_their_class():
    with pytest.raises(ValueError, match="broadcast"):
        at.function(lambda x: x + x[:2])(X)
    with pytest.raises(ValueError):
        at.function(lambda x: x @ x[:2])(X)
    with pytest.raises(ValueError):
        at.function(lambda x: x[:0].max())(X)


USES_OF_ESCAPED = {
    "op": lambda t: t + 1,
    "numpy": lambda t: t.numpy(),
    "assign": lambda t: at.Variable(X).assign(t),
    "argument": lambda t: at.function(lambda x: x + 1)(t),
    "closure": lambda t: at.function(lambda x: x + t)(X),
    "result": lambda t: at.function(lambda: t)(),
    "grad": lambda t: at.grad(np.sum)(t),
}


@pytest.mark.parametrize("name", USES_OF_ESCAPED)
def test_an_escaped_tensor_names_the_line_and_a_remedy(name):
    kept = []
    at.function(lambda x: kept.append(x * 2))(X)
    with pytest.raises(at.AutotapeError, match=r"escaped.*Return it") as caught:
        USES_OF_ESCAPED[name](kept[0])
    assert line_of(USES_OF_ESCAPED[name]) in str(caught.value)


def test_a_tensor_that_escapes_from_a_loop_into_its_function():
    def f(xs):
        kept = []
        at.scan(lambda c, x: (c, kept.append(x)), 0.0, xs)
        return kept[0] + 1

    with pytest.raises(at.AutotapeError, match="escaped"):
        at.function(f)(X)


def test_a_traced_tensor_inside_a_returned_object_has_escaped():
    result = at.function(lambda x: types.SimpleNamespace(y=x * 2))(X)
    with pytest.raises(at.AutotapeError, match="escaped"):
        result.y.numpy()


@pytest.mark.parametrize("target", ["argument", "view of the argument", "closure"])
def test_writing_into_a_tensor_from_outside_raises(target):
    given, captured = at.tensor(X), at.tensor(X)

    def f(x):
        y = {"argument": x, "view of the argument": x[1:], "closure": captured}[target]
        y += 1

    with pytest.raises(at.AutotapeError, match="copy"):
        at.function(f)(given)
    assert_same([given, captured], [X, X])


# Variables that are made inside


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x * at.Variable(2.0),
        lambda x: at.Variable(x) * 2,
        lambda x: at.nn.Linear(3, 2, rng=0)(x),
        lambda x: x + at.random.Generator().normal(),
    ],
    ids=["constant", "from the argument", "layer", "generator"],
)
def test_a_variable_on_every_call_raises(f):
    with pytest.raises(at.AutotapeError, match="Variable"):
        at.function(f)(X)


def test_a_variable_and_an_optimiser_made_on_the_first_call():
    def run(wrap):
        state = {}

        @wrap
        def step(x):
            if not state:
                state["w"] = at.Variable(np.ones(x.shape))
                state["w"].assign_add(x)
                state["opt"] = at.optim.Adam([state["w"]], 0.1)
            state["opt"].step([state["w"] * x])
            return state["w"] + 0

        return [step(X) for _ in range(3)]

    assert_same(run(at.function), run(lambda f: f))


def test_a_layer_made_on_the_first_call():
    layers = []

    @at.function
    def f(x):
        if not layers:
            layers.append(at.nn.Linear(x.shape[-1], 2, rng=0))
        return layers[0](x)

    assert_same([f(X), f(X)], [at.nn.Linear(3, 2, rng=0)(X)] * 2)


# Retracing


@pytest.mark.parametrize(
    ("argument", "name"),
    [(lambda i: i, "steps"), (lambda i: {"rows": np.ones(i + 1)}, r"steps\['rows'\]")],
    ids=["integer", "shape"],
)
def test_frequent_retracing_warns_once_and_names_the_argument(argument, name):
    f = at.function(lambda x, steps: x)
    with pytest.warns(RuntimeWarning, match=name) as caught:
        for i in range(20):
            f.trace(X, argument(i))
    assert len(caught) == 1


def test_the_warning_points_to_the_caller():
    f = at.function(lambda x, steps: x)
    with pytest.warns(RuntimeWarning) as caught:
        for i in range(10):
            f(X, i)
    assert caught[0].filename == __file__


def test_occasional_retracing_does_not_warn():
    f = at.function(lambda x, epoch: x)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for epoch in range(10):
            for _ in range(20):
                f(X, epoch)


@pytest.mark.filterwarnings("ignore:.*retraced")
def test_the_traces_kept_are_bounded():
    held, references = {}, []
    f = at.function(lambda x, n: held[n] * x)
    for n in range(300):
        held[n] = at.Variable(float(n))
        f.trace(X, n)
        references.append(weakref.ref(held.pop(n)._data))
    gc.collect()
    assert 0 < sum(reference() is not None for reference in references) <= 100


def test_a_method_does_not_keep_its_instance_alive():
    class Model(at.nn.Module):
        def __init__(self):
            self.w = at.Variable(X)

        @at.function
        def forward(self, x):
            return x * self.w

    model = Model()
    model(X)
    references = weakref.ref(model), weakref.ref(model.w._data)
    del model
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_a_trace_does_not_keep_its_first_arguments_alive():
    f, x = at.function(lambda x: x + 1), X.copy()
    f(x)
    reference = weakref.ref(x)
    del x
    gc.collect()
    assert reference() is None


def test_an_unhashable_argument_that_changes():
    f, options = at.function(lambda x, options: x * options.scale), types.SimpleNamespace(scale=2)
    assert_same(f(X, options), 2 * X)
    options.scale = 3
    assert_same(f(X, options), 3 * X)


def test_an_unhashable_argument_whose_array_is_replaced():
    f, batch = at.function(lambda batch: at.sum(batch.x)), types.SimpleNamespace(x=np.array([1.0]))
    assert f(batch) == 1
    batch.x = np.array([1 + 1e-10])  # prints as before
    assert f(batch) == 1 + 1e-10


# Memory


def test_results_share_memory_with_nothing():
    constant, v = X.copy(), at.Variable(X)
    f = at.function(lambda x: (x, x[1:], x * 2, x * 2, constant, at.zeros(3)))
    x = X.copy()
    first, second = f(x), f(x + 1)
    arrays = [x, constant, *first, *second]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])
    expected = (X, X[1:], X * 2, X * 2, X, np.zeros(3))
    assert_same(first, expected)
    for result in first:
        result[:] = 9
    assert_same(f(x), expected)

    result = at.function(lambda x: v.assign(x))(x)
    x[:] = 0
    result[0] = 9
    assert_same(v, X)


def test_tensors_read_from_a_variable_keep_their_values():
    v = at.Variable(X)
    step = at.function(lambda: v.assign_add(1.0))
    earlier = [np.asarray(v), step(), v[:], step(), step()]
    assert_same(earlier, [X, X + 1, X + 1, X + 2, X + 3])


# Calls that fail


def store(x, i):
    y = x * 1
    y[i] = 0.0
    return y


INDEXING = {
    "scalar": lambda x, i: x[i],
    "array": lambda x, i: x[np.stack([i, i * 0])],
    "take_along_axis": lambda x, i: np.take_along_axis(x, i[None], 0),
    "write": store,
    "gradient": lambda x, i: at.grad(lambda x: x[i])(x),
    "label": lambda x, i: at.nn.cross_entropy(x[None], i[None]),
    "loop": lambda x, i: at.scan(lambda c, k: (c + x[k], None), 0.0, np.stack([i * 0, i]))[0],
    "branch": lambda x, i: at.cond(x[0] > 0, lambda: x[i], lambda: x[0]),
}


@pytest.mark.parametrize("name", INDEXING)
def test_an_index_out_of_range_raises_and_changes_no_variable(name):
    calls, rng = at.Variable(0), at.random.Generator(0)

    @at.function
    def f(x, i):
        calls.assign_add(1)
        return rng.random(), INDEXING[name](x, i)

    for i in (3, -4, 2**40):
        with pytest.raises(IndexError):
            f(X, np.array(i))
    assert calls.item() == 0
    expected = at.random.Generator(0).random(), INDEXING[name](at.tensor(X), at.tensor(2))
    assert_same(f(X, np.array(2)), expected)


def test_indexing_axes_of_one_and_of_no_elements():
    f = at.function(lambda x, i: x[i])
    assert_same(f(X[:1], np.array([0, -1])), X[[0, 0]])
    assert_same(f(X[:0], np.zeros(0, int)), X[:0])
    with pytest.raises(IndexError):
        f(X[:0], np.array([0]))


@pytest.mark.parametrize("taped", [False, True])
def test_an_error_in_an_op_reaches_the_caller_and_changes_no_variable(taped):
    @at.define_op("test_picky")
    def picky(x):
        if x.min() < 0:
            raise ZeroDivisionError("negative")
        return x

    v = at.Variable(0.0)
    f = at.function(lambda x: v.assign_add(1.0) * picky(x))
    call = summed_grad(lambda y: y * f(X)) if taped else f
    with pytest.raises(ZeroDivisionError, match="negative"):
        call(X)
    assert v.item() == 0
    assert_same(f(abs(X)), abs(X))


def test_an_error_while_tracing_changes_nothing():
    v, broken = at.Variable(0.0), [True]

    @at.function
    def f(x):
        v.assign_add(x)
        if broken:
            raise KeyError("not yet")

    with pytest.raises(KeyError):
        f(1.0)
    assert (v + 1).item() == 1
    broken.clear()
    f(2.0)
    assert v.item() == 2


def test_a_refused_assignment_changes_no_other_variable():
    calls, last = at.Variable(0), at.Variable(X, trainable=False)

    @at.function
    def f(x):
        calls.assign_add(1)
        last.assign(x * 2)
        return x

    with pytest.raises(at.GradientError):
        summed_grad(f)(X)
    assert calls.item() == 0


def test_a_failed_call_with_a_watched_closure_changes_no_variable():
    calls, c = at.Variable(0), at.tensor(X)
    f = at.function(lambda i: calls.assign_add(1) * c[i])
    with at.GradientTape() as tape, pytest.raises(IndexError):
        tape.watch(c)
        f(np.array(3))
    assert calls.item() == 0


@PLACES
def test_conventions_at_kinks_and_infinities(place):
    def f(x):
        return np.where(x > 0, np.sqrt(x), 0).sum() + abs(x).sum() + at.nn.relu(x).sum() + x.max()

    assert_same(place(at.grad, f)(np.array([0.0, -1, 4, 4])), np.array([0, -1, 2.75, 2.75]))


# Threads and signals


def together(work, count=4):
    barrier = threading.Barrier(count)

    def start(i):
        barrier.wait()
        return work(i)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(start, range(count)))


def test_threads_share_one_trace_and_keep_their_results_apart():
    grid = np.random.default_rng(0).normal(size=(96, 96))
    f, runs = counted(lambda x: np.tanh(x @ x.T / 96).sum(0))
    found = together(lambda i: [f(grid + i) for _ in range(30)])
    assert_same(found, [[np.tanh((grid + i) @ (grid + i).T / 96).sum(0)] * 30 for i in range(4)])
    assert len(runs) == 1


def test_threads_with_their_own_tapes_over_one_variable():
    w = at.Variable(X)
    f = at.function(lambda n: at.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, c[1] * w), (0, w))[1])

    def work(i):
        with at.GradientTape() as tape:
            y = f(np.array(i))
        return tape.gradient(y, w)

    assert_same(together(work), [(i + 1) * X**i for i in range(4)])


def test_a_trace_in_one_thread_leaves_the_others_eager():
    v, seen = at.Variable(1.0), []

    def f(x):
        seen.extend(together(lambda _: (v * 2).item(), 1))
        return x * v

    assert_same(at.function(f)(X), X)
    assert seen == [2]


ENDLESS = """
import signal
import numpy as np
import autotape as at

signal.signal(signal.SIGINT, signal.default_int_handler)
calls = at.Variable(0)

@at.function
def spin(n, x):
    calls.assign_add(1)
    return {loop}

def count(n, x):
    return at.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, np.cos(c[1])), (0, x))[1]

def repeat(length, step, x):
    return at.scan(lambda c, _: (step(c), None), x, length=length)[0]

spin(np.array(0), np.ones(3))
try:
    print("running", flush=True)
    spin(np.array(2**62), np.ones(3))
except KeyboardInterrupt:
    print("stopped", calls.item(), spin(np.array(0), np.ones(3)).tolist())
"""


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
@pytest.mark.parametrize(
    "loop",
    [
        "count(n, x)",
        "at.cond(n > 0, lambda: repeat(10**7, lambda y: repeat(10**7, np.cos, y), x), lambda: x)",
    ],
    ids=["while_loop", "nested scans"],
)
def test_ctrl_c_stops_a_loop_and_changes_no_variable(loop):
    command = [sys.executable, "-c", ENDLESS.format(loop=loop)]
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "running\n"
            time.sleep(0.3)  # lets it get into native code
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[0] == "stopped 1 [1.0, 1.0, 1.0]\n"
        finally:
            child.kill()
