"""What cannot be compiled, and how a function says so."""

import os
from pathlib import Path

import numpy as np
import pytest
from function_support import X, assert_same, uncompiled

import autotape as at
from autotape.core.dispatch import active
from autotape.graph.tracer import Tracer


def line_of(one_liner):
    return f"{Path(__file__).name}:{one_liner.__code__.co_firstlineno}"


NEEDS_VALUES = {
    "range": lambda x: list(range(x.argmax())),
    "mask": lambda x: np.sort(x[x > 0]),
    "nonzero": lambda x: np.nonzero(x),
    "where": lambda x: np.where(x > 0),
    "slice": lambda x: np.sort(x[: x.argmax()]),
    "zeros": lambda x: np.zeros(x.argmax()),
    "arange": lambda x: at.arange(x.argmax()),
    "reshape": lambda x: x.reshape(x.argmax() + 1),
    "no counterpart": lambda x: np.lexsort([x, x * x]),
    "unknown effect": lambda x: x * bool(os.getcwd()),
}


@pytest.mark.parametrize("name", NEEDS_VALUES)
def test_what_needs_values_runs_uncompiled_after_one_warning_that_names_the_line(name):
    f = NEEDS_VALUES[name]
    compiled = at.function(f)
    with uncompiled(line_of(f)) as caught:
        assert_same([compiled(X), compiled(X + 0.8)], [f(X), f(X + 0.8)])
    assert [warning.filename for warning in caught] == [__file__]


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
    "grad": lambda t: at.grad(np.sum)(t),
}


@pytest.mark.parametrize("name", USES_OF_ESCAPED)
def test_an_escaped_tensor_names_the_line_and_a_remedy(name):
    kept = []
    with Tracer("f").running():
        kept.append(active().new_tensor(X))
    with pytest.raises(at.AutotapeError, match=r"escaped.*Return it") as caught:
        USES_OF_ESCAPED[name](kept[0])
    assert line_of(USES_OF_ESCAPED[name]) in str(caught.value)


def test_a_scan_whose_body_appends_runs_uncompiled():
    def f(xs):
        kept = []
        at.scan(lambda c, x: (c, kept.append(x)), 0.0, xs)
        return kept[1] + 1

    with uncompiled("changes a list from outside the scan"):
        assert_same(at.function(f)(X), X[1] + 1)
