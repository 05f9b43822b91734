"""When a compiled function is traced again, and what its traces keep alive."""

import gc
import types
import warnings
import weakref

import numpy as np
import pytest
from function_support import X, assert_same

import autotape as at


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
