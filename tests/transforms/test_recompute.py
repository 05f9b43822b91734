"""recompute_grad gives the gradients of the plain function, or refuses, in less memory."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autotape as at
from autotape.testing import check_gradients

X = np.array([0.3, -0.7, 1.1])


def gradient_of(f, *sources, then=lambda: None):
    """The gradients of `f()`, asked for after `then` has run."""
    with at.GradientTape() as tape:
        tape.watch(sources)
        y = f()
    then()
    return tape.gradient(y, sources)


def block(x, w):
    return np.tanh(x * w) + x


def test_derivatives_to_third_order():
    check_gradients(at.recompute_grad(block), X, X[::-1], order=3)


def test_nested_and_with_captured_tensors_to_third_order():
    def f(x, w):
        square = w * w
        inner = at.recompute_grad(lambda y: np.sin(y * w) * square * x)
        return at.recompute_grad(lambda y: inner(inner(y)) * w)(x)

    check_gradients(f, X, X[::-1], order=3)


def test_trees_keywords_and_other_leaves():
    @at.recompute_grad
    def f(p, rows, *, scale, mode):
        y = np.exp(p["a"][rows]) * p["b"][0] * scale
        return {"y": y, "same": y, "input": p["a"], "best": np.argmax(y), "mode": mode, "nothing": None}

    def results(p, scale):
        found = f(p, np.array([2, 0, 0]), scale=scale, mode="fast")
        assert list(found) == ["y", "same", "input", "best", "mode", "nothing"]
        assert (found.pop("mode"), found.pop("nothing"), found.pop("best").dtype) == ("fast", None, np.int64)
        return found

    check_gradients(results, {"a": X, "b": [2.0, 3.0]}, 0.5)


def test_one_tensor_as_two_arguments_and_in_the_closure():
    assert at.grad(lambda x: at.recompute_grad(lambda a, b: a * b * x)(x, x))(2.0) == 12


def test_as_a_method_with_a_module_in_float32():
    class Model(at.nn.Module):
        def __init__(self):
            self.net = at.nn.Sequential(at.nn.Linear(3, 4, 0), at.nn.gelu, at.nn.Linear(4, 1, 1))

        @at.recompute_grad
        def forward(self, x):
            return self.net(x)

    model, found = Model(), []
    for f in (model, model.net):
        with at.GradientTape() as tape:
            y = f(X)
        assert len(tape.watched_variables()) == 4
        found.append(tape.gradient(y, model.trainable_variables))
    for recomputed, stored in zip(*found, strict=True):
        assert recomputed.dtype == np.float32
        assert_array_equal(recomputed, stored)


def test_second_derivative_of_a_variable_that_was_assigned_since():
    w = at.Variable(2.0)
    with at.GradientTape() as outer:
        with at.GradientTape() as inner:
            y = at.recompute_grad(lambda: w**4)()
        w.assign(10.0)
        slope = inner.gradient(y, w)
    assert (slope.item(), outer.gradient(slope, w).item(), w.item()) == (32, 48, 10)


def test_the_same_draws_and_the_stream_advances_once():
    def run(wrap):
        rng, x = at.random.Generator(0), at.tensor(np.ones(50))
        drop = wrap(lambda x: x * x * (rng.random(50) < 0.7) + x * rng.normal(size=50))
        return gradient_of(lambda: drop(drop(x)), x, then=rng.random)[0], rng.random(3)

    for recomputed, stored in zip(run(at.recompute_grad), run(lambda f: f), strict=True):
        assert_allclose(recomputed, stored, rtol=1e-14)


def test_a_generator_seeded_inside():
    def noise():
        return at.random.Generator(1).normal(size=3)

    assert_array_equal(at.grad(at.recompute_grad(lambda x: x @ noise()))(X), noise())


def test_assignments_apply_once_and_are_seen_by_the_rest_of_the_function():
    calls, x = at.Variable(0.0, trainable=False), at.tensor(1.0)

    @at.recompute_grad
    def f(x):
        calls.assign_add(1.0)
        return x * (calls + 1)

    with at.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = f(f(f(x)))
    assert [tape.gradient(y, x).item() for _ in range(2)] == [24, 24]
    assert calls.item() == 3


def test_a_variable_passed_as_an_argument_can_be_assigned():
    @at.recompute_grad
    def f(w, total):
        total.assign_add(at.stop_gradient(w))
        return w * w

    w, total = at.Variable(3.0), at.Variable(0.0, trainable=False)
    assert gradient_of(lambda: f(w, total), w, then=lambda: w.assign(0.0))[0].item() == 6
    assert total.item() == 3


def test_state_that_the_first_run_creates():
    made = {}

    @at.recompute_grad
    def f(x):
        if not made:
            made.update(w=at.Variable(X), table=np.cos(at.arange(3.0)))
        return x * made["w"] * made["table"]

    with at.GradientTape() as tape:
        y = f(2.0)
    assert_allclose(tape.gradient(y, made["w"]), 2 * np.cos([0, 1, 2]))


def test_arguments_and_results_may_be_written_into():
    @at.recompute_grad
    def f(x, data):
        x *= data
        return x * x

    def loss():
        y = f(x, data)
        y[0] = 0.0
        return y

    x, data = at.tensor(X), np.full(3, 2.0)
    assert_allclose(gradient_of(loss, x, then=lambda: data.fill(0))[0], [0, *8 * X[1:]])


def test_an_override_is_that_of_the_forward_pass():
    x, f = at.tensor(X), at.recompute_grad(lambda x: np.floor(x) + np.sin(x))
    with at.GradientTape(persistent=True) as tape:
        tape.watch(x)
        plain = f(x)
        with at.override_gradient("floor", lambda g: g):
            straight = f(x)
    assert_allclose(tape.gradient(straight, x), 1 + np.cos(X))
    with at.override_gradient("sin", lambda g: g):
        assert_allclose(tape.gradient(plain, x), np.cos(X))


def test_with_a_custom_gradient_or_a_derivative_inside():
    halved = at.custom_gradient(lambda x: (x, lambda g: g / 2))
    assert at.grad(at.recompute_grad(lambda x: halved(x) ** 2))(3.0) == 3
    assert at.grad(at.grad(at.recompute_grad(at.grad(lambda x: x**4))))(3.0) == 72


def test_numpy_randomness_is_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(at.GradientError, match=r"at\.random\.Generator"):
        at.grad(at.recompute_grad(lambda x: x * rng.random()))(1.0)


@pytest.mark.parametrize("start", [0.0, 1.0], ids=["same result", "another result"])
@pytest.mark.parametrize("make", [np.array, at.tensor])
def test_a_captured_value_that_was_overwritten_is_refused(make, start):
    x, data = at.tensor(start), make([2.0])
    with pytest.raises(at.GradientError, match="as arguments"):
        gradient_of(lambda: at.recompute_grad(lambda x: x * data)(x), x, then=lambda: data.__setitem__(0, 5))


def test_a_loop_variable_in_the_closure_is_refused_even_if_the_weights_are_equal():
    weights = [at.Variable(1.0), at.Variable(1.0)]

    def chain(x=2.0):
        for w in weights:
            x = at.recompute_grad(lambda x: x * w)(x)  # noqa: B023
        return x

    with pytest.raises(at.GradientError, match="loop"):
        gradient_of(chain, *weights)


def test_a_cached_function_of_a_variable_is_refused():
    w, cache = at.Variable(3.0), []

    @at.recompute_grad
    def f():
        if not cache:
            cache.append(w * w)
        return 2 * cache[0]

    with pytest.raises(at.GradientError, match="ran it again"):
        gradient_of(f, w)


@pytest.mark.parametrize("keep", [lambda x: x, np.sin], ids=["argument", "intermediate"])
def test_a_tensor_that_leaves_by_the_side_is_refused_only_if_it_is_used(keep):
    kept, x = [], at.tensor(2.0)

    @at.recompute_grad
    def f(x):
        kept.append(keep(x))
        return x * x

    assert gradient_of(lambda: f(x) + at.stop_gradient(kept[-1]), x)[0].item() == 4
    with pytest.raises(at.GradientError, match="did not return"):
        gradient_of(lambda: f(x) + kept[-1], x)


@pytest.mark.parametrize("leave", [float, np.asarray])
def test_leaving_the_tape_by_accident_raises_in_the_forward_pass(leave):
    w = at.Variable(2.0)
    with at.GradientTape():
        with pytest.raises(at.GradientError, match="would lose the gradient"):
            at.recompute_grad(lambda x: leave(2 * x))(w * 1)
        with pytest.raises(at.GradientError, match="would lose the gradient"):
            at.recompute_grad(lambda: leave(2 * w))()


def test_values_that_carry_no_gradient_may_be_logged():
    log = []

    @at.recompute_grad
    def f(x, data):
        log.append((x.sum().item(), float(np.mean(x > 0)), float(data.sum())))
        return x @ data

    assert_array_equal(at.grad(f)(X, 2 * X), 2 * X)
    assert len(log) == 2


def test_stop_recording_inside_is_refused_only_if_the_result_depends_on_it():
    @at.recompute_grad
    def f(x, use):
        with tape.stop_recording():
            scale = x * 1
        return x * (scale if use else 2)

    w = at.Variable(3.0)
    with at.GradientTape() as tape:
        y = f(w, False)
        with pytest.raises(at.GradientError, match="stop_gradient"):
            f(w, True)
    assert tape.gradient(y, w).item() == 2


def test_a_deep_chain_needs_a_third_of_the_memory_or_less():
    w = at.Variable(np.random.default_rng(0).uniform(0.9, 1.1, 50_000))

    def segment(x):
        for _ in range(10):
            x = np.sin(x * w)
        return x

    def measured(segment):
        tracemalloc.start()
        try:
            with at.GradientTape() as tape:
                x = w
                for _ in range(10):
                    x = segment(x)
            return tape.gradient(x, w), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    gradient_of(lambda: segment(w), w)  # loads the kernels
    (stored, before), (recomputed, after) = measured(segment), measured(at.recompute_grad(segment))
    print(f"peak: {before / 1e6:.1f} MB stored, {after / 1e6:.1f} MB recomputed, {before / after:.1f} times")
    assert before >= 3 * after
    assert_allclose(recomputed, stored, rtol=1e-12)
