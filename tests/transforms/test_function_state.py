"""Variables, optimisers and generators in a compiled function."""

import functools

import numpy as np
import pytest
from function_support import PLACES, X, assert_same, summed_grad, uncompiled

import autotape as at


def test_assignments_keep_program_order():
    def run(wrap):
        a, b = at.Variable(X), at.Variable(2 * X)

        @wrap
        def f(x):
            before = a.copy()
            a.assign(b)
            b.assign(before)
            a.assign_add(x)
            b[1:] = a[:2]
            middle = a * b
            a[0] *= 2
            return before, middle, a + 0

        results = [f(X), f(X)]
        a.assign(5.0)
        return results, f(X), a, b

    assert_same(run(at.function), run(lambda f: f))


def test_variables_as_arguments():
    @at.function
    def f(target, source):
        target.assign_add(1.0)
        return source * 1

    a, b = at.Variable(1.0), at.Variable(10.0)
    assert [f(a, b).item(), f(b, a).item(), f(a, a).item(), b.item()] == [10, 2, 3, 11]


@PLACES
def test_gradient_of_a_variable_that_is_assigned_between_reads(place):
    w = at.Variable(X)

    def f():
        first = np.sum(w**2)
        w.assign(at.stop_gradient(w) * 3)
        return first + np.sum(w**3)

    def with_tape(f):
        def gradient():
            with at.GradientTape() as tape:
                y = f()
            return tape.gradient(y, w)

        return gradient

    assert_same([place(with_tape, f)(), w], [2 * X + 27 * X**2, 3 * X])


@PLACES
def test_assigning_a_recorded_value_raises(place):
    v = at.Variable(X, trainable=False)
    with pytest.raises(at.GradientError, match="stop_gradient"):
        place(summed_grad, lambda x: v.assign(x * 2) * x)(X)


@pytest.mark.parametrize("optimizer", [at.optim.Adam, functools.partial(at.optim.SGD, momentum=0.9)])
def test_twenty_noisy_steps_end_at_the_same_weights(optimizer):
    def train(wrap):
        rng, data = at.random.Generator(1), np.random.default_rng(2)
        model = at.nn.Sequential(at.nn.Linear(3, 5, rng), np.tanh, at.nn.Linear(5, 2, rng))
        opt = optimizer(model, 0.05)

        @wrap
        def step(x, labels, noise):
            with at.GradientTape() as tape:
                loss = at.nn.cross_entropy(model(rng.normal(x, noise)), labels)
            opt.step(tape.gradient(loss, model.trainable_variables))
            return loss

        losses = []
        for i in range(20):
            opt.learning_rate = 0.05 * 0.9**i
            x = data.normal(size=(7, 3)).astype(np.float32)
            losses.append(step(x, data.integers(2, size=7), 0.3 / (i + 1)))
        return losses, model.variables, rng.random()

    assert_same(train(at.function), train(lambda f: f))


def test_a_schedule_inside_the_step_and_a_tape_around_it():
    def train(wrap):
        w = at.Variable(X)
        opt = at.optim.Adam([w], 0.1)

        @wrap
        def step(rate):
            opt.learning_rate = rate
            with at.GradientTape() as tape:
                loss = np.sum(w**4)
            opt.step(tape.gradient(loss, [w]))
            return loss

        step(0.3)
        with at.GradientTape() as outer:
            loss = step(0.2)
        return outer.gradient(loss, w), w, opt.learning_rate

    assert_same(train(at.function), train(lambda f: f))


def test_generators_give_their_eager_stream():
    def draws(rng):
        chosen = rng.choice(5, 2, replace=False), rng.choice(3, 4, p=[0.2, 0.3, 0.5]), rng.permutation(4)
        return rng.normal(size=3), rng.integers(10, size=2), rng.random(2, np.float32), chosen

    compiled, first, second = at.function(draws), at.random.Generator(3), at.random.Generator(3)
    assert_same([compiled(first), draws(first), compiled(first)], [draws(second) for _ in range(3)])


@PLACES
@pytest.mark.parametrize("wrap", [lambda f: f, at.recompute_grad], ids=["stored", "recomputed"])
def test_backward_sees_the_noise_that_forward_drew(place, wrap):
    def run(place):
        rng = at.random.Generator(0)
        f = place(at.value_and_grad, wrap(lambda x: np.sum(np.sin(x * rng.normal(size=3)))))
        return f(X), f(X), rng.random()

    assert_same(run(place), run(lambda transform, f: transform(f)))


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
def test_a_variable_on_every_call_runs_uncompiled(f):
    compiled = at.function(f)
    compiled(X), compiled(X)  # a model and its optimiser may still be in the making
    with uncompiled("Variable"):
        assert compiled(X).shape == f(X).shape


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
