"""Compiled methods and modules."""

import copy
import dataclasses
import functools
import inspect
import pickle

import numpy as np
import pytest
from function_support import (
    X,
    assert_same,
    counted,
    doubled,
)

import autotape as at


class Scaler:
    def __init__(self, factor):
        self.factor = at.Variable(factor)

    @at.function
    def apply(self, x):
        """Scale x."""
        return x * self.factor

    @classmethod
    @at.function
    def named(cls, x):
        return x * len(cls.__name__)

    @staticmethod
    @at.function
    def halved(x):
        return x / 2


class Shifted(at.nn.Module):
    def forward(self, x):
        return x + 1 if self.training else x


def test_methods_belong_to_their_instance():
    for factor in (2.0, 3.0, 4.0):
        assert_same(Scaler(factor).apply(X), X * factor)
    assert_same([Scaler.apply(Scaler(5.0), X), Scaler.named(X), Scaler(1.0).halved(X)], [X * 5, X * 6, X / 2])
    assert "multiply" in str(Scaler(1.0).apply.trace(X))


def test_keeps_name_docstring_and_signature():
    assert (doubled.__name__, doubled.__doc__, str(inspect.signature(doubled))) == (
        "doubled",
        "Twice x.",
        "(x)",
    )


def test_a_method_keeps_name_and_docstring():
    method = Scaler(1.0).apply
    assert (method.__name__, method.__doc__) == ("apply", "Scale x.")


def test_pickles_and_copies():
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    assert_same(pickle.loads(pickle.dumps(at.function(functools.partial(np.add, 1))))(X), X + 1)
    layer = at.nn.Linear(3, 2, rng=0)
    layer.compiled = at.function(layer.__call__)
    before, twin = layer.compiled(X), copy.deepcopy(layer)
    twin.variables[0].assign(0.0)
    assert_same([layer.compiled(X), twin.compiled(X)], [before, twin(X)])


@pytest.mark.parametrize("passed", [False, True])
def test_training_mode_is_part_of_the_signature(passed):
    model = at.nn.Sequential(Shifted())
    inner = at.function(model)
    f, runs = counted(lambda x, given: (given or inner)(x))
    for mode in (True, False, True, False):
        model.train(mode)
        assert_same(f(X, model if passed else None), X + mode)
    assert len(runs) == 2


def test_a_function_that_sets_the_mode_and_puts_it_back_is_not_traced_on_every_call():
    model = Shifted()

    def evaluate(x):
        y = model.eval()(x)
        model.train()
        return y

    f, runs = counted(evaluate)
    for _ in range(4):
        assert_same(f(X), X)
    assert len(runs) <= 2


def test_a_module_that_is_a_dataclass_keeps_its_mode():
    @dataclasses.dataclass(eq=False)
    class Layer(at.nn.Module):
        shift: float

        @at.function
        def forward(self, x):
            return x + self.shift if self.training else x

    layer = Layer(1.0)
    assert_same([layer(X), layer.eval()(X)], [X + 1, X])


def test_a_module_that_is_a_dataclass_keeps_what_post_init_made():
    @dataclasses.dataclass(eq=False)
    class Layer(at.nn.Module):
        size: int

        def __post_init__(self):
            self.weight = at.Variable(np.full(self.size, 2.0))

    assert_same(at.function(lambda layer, x: layer.weight * x)(Layer(3), X), 2 * X)


def test_a_model_finds_the_variables_of_a_compiled_layer():
    model = at.nn.Sequential(at.function(at.nn.Linear(3, 2, rng=0)), at.nn.Linear(2, 1, rng=1))
    assert len(model.trainable_variables) == 4
