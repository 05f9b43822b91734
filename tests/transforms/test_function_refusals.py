"""What a compiled function refuses, and how it says so."""

import math
import types
from pathlib import Path

import numpy as np
import pytest
from function_support import X, assert_same

import autotape as at


def line_of(one_liner):
    return f"{Path(__file__).name}:{one_liner.__code__.co_firstlineno}"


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
