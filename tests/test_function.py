"""A compiled function gives what the same code gives eagerly."""

import copy
import dataclasses
import functools
import inspect
import pickle
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from function_support import (
    PLACES,
    X,
    assert_compiles,
    assert_same,
    counted,
    registry_restored,  # noqa: F401
    summed_grad,
)
from scipy import optimize

import autotape as at

X32 = X.astype(np.float32)


class Pair(NamedTuple):
    left: object
    right: object


@dataclasses.dataclass
class Box:
    value: object
    label: str = "box"


@at.function
def doubled(x):
    """Twice x."""
    return 2 * x


# Signatures


def test_traces_once_per_shape_and_dtype():
    f, runs = counted(lambda x: x + x)
    for x in (X, X + 1, at.tensor(X), X32, X[:2], X, X32):
        assert_same(f(x), x + x)
    assert len(runs) == 3


def test_floats_are_inputs_and_other_values_are_signature():
    f, runs = counted(lambda x, scale, power, negate=False: (-1 if negate else 1) * scale * x**power)
    assert_same([f(X, 2.0, 2), f(X, 3.0, 2)], [2 * X**2, 3 * X**2])
    assert len(runs) == 1
    assert_same([f(X, 2.0, 3), f(X, 2.0, 3, negate=True)], [2 * X**3, -2 * X**3])
    assert len(runs) == 3


def test_equal_values_of_different_types_are_different_signatures():
    f = at.function(lambda x, y: x + y)
    flags = np.array([True, False])
    for y in (1, True, 1.0, np.float32(1)):
        assert_same(f(flags, y), flags + y)


def test_functions_as_arguments():
    f = at.function(lambda g, x: g(x))
    for k in range(4):  # each lambda may get the address of the one before
        assert_same(f(lambda x, k=k: x + k, X), X + k)


def test_trees_keep_their_structure_and_key_order():
    f = at.function(lambda tree: {"z": Box(tree["b"].left * 2, "out"), "a": [None, 3, tree["a"].value + 1]})
    result = f({"b": Pair(X, None), "a": Box(X32)})
    assert list(result) == ["z", "a"]
    assert (result["z"].label, result["a"][:2]) == ("out", [None, 3])
    assert_same([result["z"].value, result["a"][2]], [X * 2, X32 + 1])


def test_keywords_in_any_order():
    f = at.function(lambda a, b: a - b)
    assert_same([f(a=X, b=2 * X), f(b=X, a=2 * X), f(X, b=2 * X)], [-X, X, -X])


def test_no_arguments_and_no_results():
    assert at.function(lambda: None)() is None
    assert_same(at.function(lambda: at.arange(3.0))(), np.arange(3.0))


def test_any_layout_of_input():
    f, grid = at.function(lambda x: x * np.arange(1, 4)), np.arange(9.0).reshape(3, 3)
    views = [grid.T, grid[::-1], np.broadcast_to(X, (3, 3)), grid.astype(">f8"), pd.DataFrame(grid)]
    for x in [*views, at.tensor(grid).T]:
        assert_same(f(x), np.asarray(x) * np.arange(1, 4))


def test_numpy_in_numpy_out():
    v = at.Variable(X)
    assert type(doubled(X)) is np.ndarray
    assert type(doubled(at.tensor(X))) is at.Tensor
    assert type(at.function(lambda x: x * v)(X)) is at.Tensor
    with at.GradientTape():
        assert type(doubled(X)) is at.Tensor


def test_serves_scipy():
    f = at.function(at.value_and_grad(lambda x: np.sum((x - X) ** 2)))
    np.testing.assert_allclose(optimize.minimize(f, np.zeros(3), jac=True).x, X, atol=1e-7)


def written(x, w):
    x = x.copy()
    x[0] = w
    x[1:] *= w
    return x


WEAK_USES = {
    "arithmetic": lambda x, w: x * w + (1 - w) ** 2 / -w,
    "where": lambda x, w: np.where(x > 0, w, x),
    "clip": lambda x, w: np.clip(x, -w, w),
    "comparison": lambda x, w: x == w,
    "power": lambda x, w: abs(x) ** w,
    "full_like": lambda x, w: np.full_like(x, w),
    "writes": written,
    "nested": lambda x, w: at.function(lambda y, u: y * u)(x, w / 2),
    "gradient": lambda x, w: at.grad(lambda y, u: np.sum(y * y * u))(x, w),
    "imaginary": lambda x, w: x * (1j * w),
}


@pytest.mark.parametrize("name", WEAK_USES)
def test_floats_stay_weak(name):
    assert_compiles(WEAK_USES[name], X32, 0.3)


def test_numpy_scalars_are_not_weak():
    f = at.function(lambda x, w: x * w)
    assert [f(X32, w).dtype for w in (0.5, np.float64(0.5), 0.5)] == [np.float32, np.float64, np.float32]


@pytest.mark.parametrize("dtype", [np.float16, np.complex64, np.complex128])
@PLACES
def test_complex_and_half_precision(place, dtype):
    x = (X + 0.5j * X[::-1] if np.dtype(dtype).kind == "c" else X).astype(dtype)

    def f(x):
        return np.sum(abs(np.exp(x) * x[::-1] * 0.5) ** 2)

    assert_same(place(at.value_and_grad, f)(x), at.value_and_grad(f)(x))


def test_writes_into_local_tensors():
    def f(x, i):
        y = at.zeros((2, 3))
        y[i] = x
        y[0, 1:] += x[:2]
        y *= x
        return y

    assert_compiles(f, X, np.array(1))


def test_a_number_can_be_written_through_a_mask():
    def f(x):
        y = x * 2
        y[y < 0] = 0.0
        return y

    assert_compiles(f, X)


# Methods and modules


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


# Nesting, graphs and shapes


def test_nests_and_recurses():
    @at.function
    def power(x, n):
        return x if n == 1 else doubled(x) * power(x, n - 1)

    assert_same([power(X, 3), summed_grad(lambda x: power(x, 3))(X)], [4 * X**3, 12 * X**2])


def test_the_graph_prints_the_ops_that_are_needed_and_runs_nothing():
    calls = at.Variable(0)

    @at.function
    def f(x):
        calls.assign_add(1)
        np.cos(x)
        return np.tanh(x).sum()

    text = str(f.trace(X32))
    assert all(word in text for word in ("tanh", "sum", "float32[3]"))
    assert "cos" not in text
    assert calls.item() == 0


def test_eval_shape_gives_a_tree_and_assigns_nothing():
    v, rng = at.Variable(X), at.random.Generator(0)

    def f(x, scale, axis):
        v.assign_add(rng.normal(size=3))
        return {"sum": (x * scale).sum(axis), "best": [x.argmax()]}

    found = at.eval_shape(f, np.ones((4, 5), np.float32), 2.0, 1)
    assert found == {"sum": ((4,), np.float32), "best": [((), np.int64)]}
    assert at.eval_shape(lambda x: x[:, None] > 0, found["sum"]).shape == (4, 1)
    assert_same([v, rng.normal()], [X, at.random.Generator(0).normal()])


def test_eval_shape_computes_nothing():
    size = 2**24  # no machine holds a square matrix of this size
    huge = np.broadcast_to(np.float32(1), (size, size))

    def f(x):
        y = at.nn.softmax(np.tanh(x @ x.T)) + x.max(0) + x[::-1].reshape(-1, size)
        return np.concatenate([y, np.stack([y, x])[0]]).mean() + at.logsumexp(y[np.array([0, 2])])

    assert at.eval_shape(f, huge) == ((), np.float32)


def test_eval_shape_of_a_gradient_computes_nothing():
    huge = np.broadcast_to(np.float32(1), (2**24, 2**24))
    assert at.eval_shape(at.grad(lambda x: np.mean(2 * np.tanh(x))), huge) == (huge.shape, np.float32)


# Tapes


@PLACES
def test_gradients_of_trees_with_unused_and_integer_leaves(place):
    def f(p, index):
        return np.sum(p["a"][index] * np.sin(p["b"])), {"best": p["a"].argmax()}

    arguments = {"a": X, "b": 0.4, "unused": X32}, np.array([0, 0, 2])
    transform = functools.partial(at.grad, has_aux=True)
    assert_same(place(transform, f)(*arguments), transform(f)(*arguments))


def test_third_derivative_across_the_boundary():
    f, d = at.function(lambda x: np.sin(2 * x)), summed_grad
    for third in (d(d(d(f))), d(at.function(d(d(f)))), d(d(at.function(d(f))))):
        assert_same(third(X), -8 * np.cos(2 * X))


def test_one_tensor_in_two_places():
    f = at.function(lambda a, b: a * b**2)
    assert_same(summed_grad(lambda x: f(x, x))(X), 3 * X**2)
    assert_same(f(X, 2 * X), 4 * X**3)


def test_jacobian_of_a_compiled_function():
    x = at.tensor(X)
    with at.GradientTape() as tape:
        tape.watch(x)
        y = at.function(lambda x: x * x.sum())(x)
    assert_same(tape.jacobian(y, x), X[:, None] + np.eye(3) * X.sum())


def test_backward_sees_what_forward_saw():
    w, data = at.Variable(X), 2 * X
    f = at.function(lambda data: np.sum(w**2 * data))
    with at.GradientTape() as tape:
        loss = f(data)
    assert [v is w for v in tape.watched_variables()] == [True]
    w.assign(0.0)
    data[:] = 0
    assert_same(tape.gradient(loss, w), 4 * X**2)


def test_an_unused_argument_is_unconnected():
    a, b = at.Variable(X), at.Variable(X)
    with at.GradientTape(persistent=True) as tape:
        y = at.function(lambda x, unused: x * 2)(a * 1, b * 1)
    assert tape.gradient(y, [a, b], unconnected_gradients="none")[1] is None
    with pytest.raises(at.GradientError):
        tape.gradient(y, b)


def test_a_stopped_result_may_leave_the_tape():
    w = at.Variable(X)
    with at.GradientTape() as tape:
        loss, report = at.function(lambda: (np.sum(w * w), at.stop_gradient(w.sum())))()
        assert float(report) == pytest.approx(X.sum())
    assert_same(tape.gradient(loss, w), 2 * X)


def test_a_tape_inside_watches_constants_closures_and_intermediates():
    outside = at.tensor(X)

    def f(x):
        ones = at.ones(3)
        with at.GradientTape() as tape:
            tape.watch([ones, outside])
            middle = ones * outside * x
            y = np.sin(middle)
        return tape.gradient(y, [ones, outside, middle])

    assert_compiles(f, X)


def test_freezing_a_variable_takes_effect():
    layer = at.nn.Linear(3, 1, rng=0)

    def f(x):
        with at.GradientTape() as tape:
            y = layer(x)
        return tape.gradient(y, layer.trainable_variables)

    compiled = at.function(f)
    for trainable in (True, False, True):
        layer.variables[0].trainable = trainable
        assert_same(compiled(X32), f(X32))


# Closures


def test_captured_arrays_are_constants():
    array = X.copy()
    f = at.function(lambda x: x * array + at.reshape(array, (1, 3)))
    before = f(X)
    array[:] = 0
    assert_same(f(X), before)


def test_a_captured_tensor_gets_its_gradient_though_traced_with_no_tape():
    c = at.tensor(X)
    f = at.function(lambda x: np.sum(x * c**2))
    f(X)
    with at.GradientTape() as tape:
        tape.watch(c)
        y = f(X)
    assert_same(tape.gradient(y, c), 2 * X**2)


def gradient_or_refusal(compute, expected):
    try:
        found = compute()
    except at.AutotapeError:
        return
    assert_same(found, expected)


@pytest.mark.parametrize("first", [at.tensor(X), X, 1.0], ids=["tensor", "array", "float"])
def test_a_closure_that_comes_to_hold_a_watched_tensor(first):
    held = [first]
    f = at.function(lambda x: np.sum(x * held[0] ** 2))
    f(X)

    def loss(c):
        held[0] = c
        return f(X)

    for c in (2 * X, 3 * X):
        gradient_or_refusal(lambda c=c: at.grad(loss)(c), 2 * X * c)


def test_a_watched_tensor_that_is_both_argument_and_closure():
    held = [None]
    f = at.function(lambda x: np.sum(x * held[0]))

    def loss(c):
        held[0] = c
        return f(c)

    for c in (X, 3 * X):
        gradient_or_refusal(lambda c=c: at.grad(loss)(c), 2 * c)


def test_a_closure_over_what_each_step_computes_from_a_variable():
    w, held = at.Variable(X), [None]
    f = at.function(lambda x: np.sum(x * held[0]))
    for scale in (1, 2, 3):
        w.assign(scale * X)
        with at.GradientTape() as tape:
            held[0] = w**2
            y = f(X)
        assert_same(tape.gradient(y, w), 2 * scale * X**2)


def test_a_function_made_inside_a_derivative():
    def f(c):
        return at.function(lambda x: x * c**3)(X)

    assert_same(summed_grad(summed_grad(f))(X), 6 * X**2)


# Variables, optimisers and generators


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


# Users' ops and rules


def define_cube(**options):
    @at.define_op("test_cube", **options)
    def cube(x, *, scale=1.0):
        return scale * x * x * x

    at.register_gradient("test_cube")(lambda g, x, scale: g * 3 * scale * x * x)
    return cube


@pytest.mark.parametrize(
    "options",
    [{}, {"elementwise": True}, {"shape": lambda x: (x.shape, x.dtype)}],
    ids=["opaque", "elementwise", "shape"],
)
@PLACES
def test_user_ops(place, options):
    cube = define_cube(**options)

    def second(f):
        return summed_grad(summed_grad(f))

    assert_same(place(second, lambda x: cube(x + 1, scale=2.0) + cube(x + 1))(X), 18 * (X + 1))


@PLACES
def test_an_elementwise_op_broadcasts_and_takes_weak_floats(place):
    @at.define_op("test_blend", elementwise=True)
    def blend(a, b, share):
        return a * share if a > b else b

    @at.register_gradient("test_blend")
    def _(g, a, b, share):
        return g * (a > b) * share, g * (a <= b), g * (a > b) * a

    def f(x, share):
        return blend(x[:, None], x[:2] * 0.5, share).sum()

    assert_same(place(at.value_and_grad, f)(X32, 0.25), at.value_and_grad(f)(X32, 0.25))


@PLACES
def test_an_op_with_several_outputs_and_one_unused(place):
    @at.define_op("test_sorted")
    def sort(x):
        return np.sort(x), np.argsort(np.argsort(x)), np.cumsum(x)

    at.register_gradient("test_sorted")(lambda g, out: g[0][out[1]] + g[2] @ np.tri(3))
    assert_same(place(summed_grad, lambda x: sort(x)[0] * np.array([1.0, 2, 3]))(X), np.array([2.0, 1, 3]))


def test_shape_is_honoured_and_asked_for():
    seen = []

    def inverse(a):
        seen.append(a)
        return np.linalg.inv(a)

    with pytest.raises(at.AutotapeError, match="shape="):
        at.function(at.define_op("test_probed")(inverse))(np.eye(2))
    seen.clear()
    op = at.define_op("test_declared", shape=lambda a: (a.shape, a.dtype))(inverse)
    assert at.eval_shape(op, np.eye(2)).shape == (2, 2)
    assert seen == []
    assert_same(at.function(op)(2 * np.eye(2)), np.eye(2) / 2)


def test_the_shape_of_an_op_is_checked_at_each_call():
    f = at.function(at.define_op("test_positives")(lambda x: x[x > 0]))
    assert_same(f(abs(X)), abs(X))
    with pytest.raises(at.AutotapeError, match="test_positives"):
        f(X)


def test_an_op_may_call_compiled_functions_and_derivatives():
    op = at.define_op("test_calling")(lambda x: doubled(x) + summed_grad(np.sin)(x))
    f, expected = at.function(lambda x: op(x * 1) + 1), 2 * X + np.cos(X) + 1
    assert_same(f(X), expected)
    with at.GradientTape():
        assert_same(f(X), expected)


@PLACES
def test_an_op_with_no_rule(place):
    op = at.define_op("test_no_rule")(lambda x: x * 2)
    gradient = place(summed_grad, lambda x: op(x) * x)
    with pytest.raises(at.GradientError, match="test_no_rule"):
        gradient(X)
    at.not_differentiable("test_no_rule")
    assert_same(gradient(X), 2 * X)
    at.register_gradient("test_no_rule", replace=True)(lambda g: g * 2)
    assert_same(gradient(X), 4 * X)


@PLACES
def test_replaced_and_overridden_rules_take_effect(place):
    gradient = place(summed_grad, define_cube())
    assert_same(gradient(X), 3 * X**2)
    for factor in (5, 6):
        with at.override_gradient("test_cube", lambda g, factor=factor: g * factor):
            assert_same(gradient(X), np.full(3, float(factor)))
    assert_same(gradient(X), 3 * X**2)
    at.register_gradient("test_cube", replace=True)(lambda g, x: g * x)
    assert_same(gradient(X), X)


def test_a_redefined_op_takes_effect():
    ops = [at.define_op("test_again")(lambda x: x + 1)]
    f = at.function(lambda x: ops[-1](x))
    assert_same(f(X), X + 1)
    ops.append(at.define_op("test_again", replace=True)(lambda x: x + 2))
    assert_same(f(X), X + 2)


@PLACES
def test_an_override_inside_covers_its_block_alone(place):
    def f(x):
        with at.override_gradient("sin", lambda g: g * 10):
            y = np.sin(x)
        return y + np.sin(x)

    assert_same(place(summed_grad, f)(X), 10 + np.cos(X))


def test_an_override_around_the_backward_pass_changes_nothing():
    f = at.function(lambda x: np.sin(x))
    _, pullback = at.vjp(f, X)
    with at.override_gradient("sin", lambda g: g * 10):
        (during,) = pullback(np.ones(3))
    assert_same([during, summed_grad(f)(X)], [np.cos(X)] * 2)


def test_a_tape_keeps_the_rule_that_it_saw():
    _, pullback = at.vjp(at.function(define_cube()), X)
    at.register_gradient("test_cube", replace=True)(lambda g: g)
    assert_same(pullback(np.ones(3))[0], 3 * X**2)


@PLACES
def test_a_rule_that_reads_a_variable(place):
    strength = at.Variable(2.0, trainable=False)
    reverse = at.define_op("test_reverse")(lambda x: x)
    at.register_gradient("test_reverse")(lambda g: -strength * g)
    gradient = place(summed_grad, reverse)
    for value in (2.0, 3.0):
        strength.assign(value)
        assert_same(gradient(X), np.full(3, -value))


@PLACES
def test_custom_gradient_to_second_order(place):
    @at.custom_gradient
    def f(x):
        e = np.exp(x)
        return np.log1p(e), lambda g: g * 2 * e * x

    first, second = place(summed_grad, f), place(lambda f: summed_grad(summed_grad(f)), f)
    for x in (X, 2 * X):
        assert_same([first(x), second(x)], [2 * np.exp(x) * x, 2 * np.exp(x) * (x + 1)])


@PLACES
def test_custom_gradient_that_returns_what_it_closed_over(place):
    @at.custom_gradient
    def f(x, slope):
        return x.sum(), lambda g: (slope, None)

    assert_same(place(at.grad, f)(X, 2 * X), 2 * X)


@PLACES
def test_custom_gradient_that_uses_a_variable(place):
    strength = at.Variable(2.0, trainable=False)

    @at.custom_gradient
    def reverse(x):
        scale = strength.copy()
        return x, lambda g: -scale * g

    gradient = place(summed_grad, reverse)
    for value in (2.0, 3.0):
        strength.assign(value)
        assert_same(gradient(X), np.full(3, -value))


def test_custom_gradient_of_variables_and_recomputed_layers_under_an_outer_tape():
    w, u = at.Variable(X), at.Variable(2 * X)

    @at.custom_gradient
    def scaled(x):
        return x * w, lambda g, variables: (g * w, [g * x * 10])

    def gradients(f):
        with at.GradientTape() as tape:
            y = f(at.tensor(X))
        return tape.gradient(y, [w, u])

    def f(x):
        return scaled(at.recompute_grad(lambda x: np.sin(x * u))(x))

    compiled = at.function(f)
    for _ in range(2):
        assert_same(gradients(compiled), gradients(f))
        w.assign_add(1.0)
        u.assign_add(1.0)


def test_compiled_functions_inside_custom_gradient_and_recompute_grad():
    w = at.Variable(X)
    layer = at.recompute_grad(at.function(lambda x: np.sin(x * w)))
    with at.GradientTape() as tape:
        y = at.custom_gradient(lambda x: (doubled(x), lambda g: doubled(g * x)))(layer(X))
    assert_same(tape.gradient(y, w), 2 * np.sin(X * X) * np.cos(X * X) * X)
