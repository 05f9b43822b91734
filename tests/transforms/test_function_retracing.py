"""When a compiled function is traced again, and what its traces keep alive."""

import gc
import types
import warnings
import weakref

import numpy as np
import pytest
from function_support import X, assert_same, counted, uncompiled

import autotape as at


def test_frequent_retracing_warns_once_names_the_argument_and_points_to_the_caller():
    f = at.function(lambda x, steps: x * sum([1] * len(steps["rows"])))
    with pytest.warns(RuntimeWarning, match=r"retraced.*steps\['rows'\]") as caught:
        for i in range(20):
            f.trace(X, {"rows": np.ones(i + 1)})
    assert [warning.filename for warning in caught] == [__file__]


def test_an_integer_becomes_an_input_at_its_third_value():
    f, traces = counted(lambda x, n: x * n)
    for n, count in enumerate([1, 2, 3, 3, 3, 3]):
        assert_same(f(X, n), X * n)
        assert len(traces) == count


def test_an_integer_that_python_needs_ends_the_tracing_if_it_keeps_changing():
    f, traces = counted(lambda x, n: x[0] * np.ones(n))
    for n in range(6):
        f(X, n)
    with uncompiled("n changed on most calls") as caught:
        for n in range(6, 40):
            assert_same(f(X, n), np.full(n, X[0]))
    assert [warning.filename for warning in caught] == [__file__] and len(traces) == 6
    for _ in range(100):  # once it has settled, it is compiled again
        f(X, 50)
    assert len(traces) == 7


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
    for n in map(str, range(300)):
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
