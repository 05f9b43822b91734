"""scan, cond and while_loop, eager and compiled, against Python's own `for`, `if` and `while`."""

import types

import numpy as np
import pytest
from function_support import (
    PLACES,
    X,
    assert_compiles,
    assert_same,
    registry_restored,  # noqa: F401
    summed_grad,
    tensors,
)

import autotape as at

X32 = X.astype(np.float32)
MODES = pytest.mark.parametrize(
    "wrap", [lambda f: lambda *args: f(*tensors(args)), at.function], ids=["eager", "compiled"]
)


def python_scan(f, carry, xs=None, length=None, reverse=False):
    order, ys = -1 if reverse else 1, []
    for x in ([None] * length if xs is None else list(xs))[::order]:
        carry, y = f(carry, x)
        ys.append(y)
    return carry, None if ys[0] is None else at.stack(ys[::order])


def python_while(keep_going, body, carry):
    while keep_going(carry):
        carry = body(carry)
    return carry


PYTHON = types.SimpleNamespace(
    scan=python_scan, while_loop=python_while, cond=lambda pred, a, b, *args: (a if pred else b)(*args)
)


def in_scan(flow, step, x):
    return flow.scan(lambda c, _: (step(c), None), x, length=2)[0]


def in_while(flow, step, x):
    return flow.while_loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, step(c[1])), (0, x))[1]


def in_cond(flow, step, x):
    return flow.cond(abs(x).sum() < 100, step, lambda y: y, x)


KINDS = pytest.mark.parametrize("inside", [in_scan, in_while, in_cond])


# scan


@MODES
@pytest.mark.parametrize("reverse", [False, True])
def test_scan_over_trees(wrap, reverse):
    def step(carry, x):
        total = carry["total"] + x[0] * x[1]
        return {"total": total, "count": carry["count"] + 1}, [total, None, carry["count"]]

    grid, order = np.arange(6.0).reshape(3, 2), -1 if reverse else 1
    found = wrap(lambda *xs: at.scan(step, {"count": 0, "total": np.zeros(2)}, xs, reverse=reverse))(X, grid)
    sums = np.cumsum((X[:, None] * grid)[::order], 0)
    assert_same(found, ({"count": 3, "total": sums[-1]}, [sums[::order], None, np.arange(3)[::order]]))


@MODES
def test_scan_of_no_steps_and_with_no_carry(wrap):
    def f(xs):
        return at.scan(lambda c, x: (c + x, x.sum() > 0), X, xs), at.scan(lambda _, x: (None, 2 * x), None, X)

    assert_same(wrap(f)(np.zeros((0, 3))), ((X, np.zeros(0, bool)), (None, 2 * X)))


@PLACES
def test_gradient_of_a_scan_of_no_steps(place):
    gradient = place(summed_grad, lambda x: at.scan(lambda c, _: (c * x, c), 2 * x, length=0)[0])
    assert_same(gradient(X), np.full(3, 2.0))


@MODES
def test_carries_that_swap_and_shift(wrap):
    def step(c, _):
        return (c[1], c[0], c[2][::-1] + c[0], c[3].T), c[2]

    def f(flow, x):
        return flow.scan(step, (x, 2 * x, 3 * x, x[:, None] * x**2), length=3)

    assert_same(wrap(lambda x: f(at, x))(X), f(PYTHON, X))


@MODES
def test_a_body_may_write_into_its_carry(wrap):
    def step(c, i):
        c[i] += c[i - 1]
        return c, c

    def f(x):
        return at.scan(step, x, np.array([1, 2])), x

    sums = np.cumsum(X)
    assert_same(wrap(f)(X), ((sums, np.array([[*sums[:2], X[2]], sums])), X))


@MODES
def test_a_python_float_carry_takes_the_dtype_of_the_body(wrap):
    found = wrap(lambda xs, start: at.scan(lambda c, x: (c + x, c), start, xs))(X32, 0.0)
    assert_same(found, (X32.sum(), np.cumsum(X32) - X32))


@MODES
def test_a_python_integer_carry_may_become_a_float(wrap):
    assert_same(wrap(lambda xs: at.scan(lambda c, x: (c + x, None), 0, xs)[0])(X), X.sum())


@MODES
def test_a_float_clock_leaves_float32_state_alone(wrap):
    def f(flow, x, dt):
        return flow.while_loop(lambda c: c[0] < 1, lambda c: (c[0] + dt, c[1] + dt * c[0] * c[1]), (0.0, x))

    assert_same(wrap(lambda *args: f(at, *args))(X32, 0.25), f(PYTHON, X32, 0.25))


@MODES
@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda x: at.scan(lambda c, r: (c, r), 0.0, (x, x[:2])), "length"),
        (lambda x: at.scan(lambda c, r: (c, r), 0.0, x, length=2), "length"),
        (lambda x: at.scan(lambda c, r: (c, r), 0.0), "length"),
        (lambda x: at.scan(lambda c, r: c + r, 0.0, x), "pair"),
        (lambda x: at.scan(lambda c, r: (c[:2], r), x, x), "shape"),
        (lambda x: at.scan(lambda c, r: (c + r, r), X32, x), "float32"),
        (lambda x: at.scan(lambda c, r: ((c, c), r), [x], x), "structure"),
        (lambda x: at.while_loop(lambda c: c < 1, lambda c: c + 1, x), "any or all"),
        (lambda x: at.cond(x > 0, lambda: x, lambda: -x), r"at\.where"),
        (lambda x: at.cond(x[0] > 0, x, -x), r"at\.where"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_misuse_is_explained(wrap, f, words):
    with pytest.raises(at.AutotapeError, match=words):
        wrap(f)(X)


def test_a_loop_is_never_unrolled():
    f = at.function(at.grad(lambda x, n: at.scan(lambda c, _: (np.sin(c) * x, None), x, length=n)[0]))
    short, long = (str(f.trace(1.0, n)) for n in (10, 10**6))
    assert "scan" in long
    assert short.count("\n") == long.count("\n")


def test_a_million_steps():
    total = at.function(lambda xs: at.scan(lambda c, x: (c + x, None), 0, xs)[0])(np.arange(10**6))
    assert total == 10**6 * (10**6 - 1) // 2


def test_control_flow_gives_tensors():
    assert {type(inside(at, lambda y: y, X)) for inside in (in_scan, in_while, in_cond)} == {at.Tensor}


# cond


@MODES
def test_cond_chooses_at_each_call(wrap):
    def negated(t, n):
        return {"n": t["a"].argmin(), "y": -t["a"] * n}

    f = wrap(lambda x: at.cond(x[0] > 0, lambda t, n: {"n": n, "y": t["a"]}, negated, {"a": x}, 2))
    for x, expected in [(X, [2, X]), (-X, [np.int64(2), 2 * X]), (X[::-1] - 2, [1, 4 - 2 * X[::-1]])]:
        assert_same(list(f(x).values()), expected)


def test_branches_are_matched_by_key():
    f = at.function(lambda p, x: at.cond(p, lambda: {"a": x, "b": 2 * x}, lambda: {"b": x, "a": 3 * x}))
    assert_same(f(np.False_, X), {"a": 3 * X, "b": X})


@MODES
def test_a_python_float_from_a_branch_stays_weak(wrap):
    f = wrap(lambda x: x * at.cond(x[0] > 0, lambda: x.sum(), lambda: 0.5))
    assert_same([f(X32), f(-X32)], [X32 * X32.sum(), -X32 * 0.5])


@pytest.mark.parametrize(
    "other",
    [lambda x: x[:2], lambda x: x.astype(np.float32), lambda x: (x, x), lambda x: [x], lambda x: None],
)
def test_branches_that_disagree_raise(other):
    with pytest.raises(at.AutotapeError, match="branch"):
        at.function(lambda x: at.cond(x[0] > 0, lambda y: y, other, x))(X)


@PLACES
def test_the_other_branch_adds_no_nan(place):
    f = place(at.grad, lambda x: at.cond(x[0] > 0, lambda: np.sqrt(x) @ np.log(x), lambda: x @ x))
    assert_same(f(-abs(X)), -2 * abs(X))


def test_code_that_is_not_reached_raises_nothing():
    def f(x, i):
        guarded = at.scan(lambda c, _: (at.cond(i < 3, lambda: c + x[i], lambda: c), None), 0.0, length=2)
        return guarded[0], at.while_loop(lambda c: c > 0, lambda c: c - x[i], 0.0)

    assert_compiles(f, X, np.array(7))


# while_loop


def square_root(flow, a):
    return flow.while_loop(lambda r: abs(r * r - a) > 1e-14 * a, lambda r: (r + a / r) / 2, a)


@PLACES
def test_the_number_of_steps_may_differ_at_each_call(place):
    def power(x, n):
        return at.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, c[1] * x), (0, 1.0))[1]

    f = place(at.value_and_grad, power)
    for n in (3, 0, 16, 17, 1, 100, 3):
        assert_same(f(1.01, np.array(n)), (1.01**n, n * 1.01 ** (n - 1)))


@PLACES
def test_newton_iteration(place):
    f = place(lambda f: at.value_and_grad(at.grad(f)), lambda a: square_root(at, a))
    for a in (2.0, 30.0):
        assert_same(f(a), at.value_and_grad(at.grad(lambda a: square_root(PYTHON, a)))(a))


@PLACES
def test_no_step_runs_past_the_end(place):
    def f(x):
        return at.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] * x[c[0]]), (0, 1.0))[1]

    assert_same(place(at.grad, f)(X), X.prod() / X)


def test_a_compiled_condition_cannot_assign():
    rng = at.random.Generator(0)
    with pytest.raises(at.AutotapeError, match="in the body"):
        at.function(lambda: at.while_loop(lambda n: rng.random() < 0.5, lambda n: n + 1, 0))()


# Derivatives


def nth(count):
    def transform(f):
        for _ in range(count):
            f = at.grad(lambda x, f=f: np.sum(f(x) * np.array([1.0, 0.5, -0.25])))
        return f

    return transform


def recurrence(flow, x):
    def step(c, row):
        return np.sin(c * row) + x[0] * c, c * row

    carry, ys = flow.scan(step, x[1] * x[2], x, reverse=True)
    return carry * x + ys


PROGRAMS = {
    "scan": recurrence,
    "cond": lambda flow, x: flow.cond(x[0] > 0, lambda y: np.sin(y * x), lambda y: y**4, x[::-1]),
    "while_loop": lambda flow, x: flow.while_loop(lambda c: c @ c < 4, lambda c: c * 1.3 + x**2 * c / 4, x),
}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("order", [1, 2, 3])
def test_derivatives(name, order):
    def f(x):
        return PROGRAMS[name](at, x)

    forms = nth(order)(f), at.function(nth(order)(f)), nth(order)(at.function(f))
    for x in (X, -X):
        expected = nth(order)(lambda x: PROGRAMS[name](PYTHON, x))(x)
        assert_same([form(x) for form in forms], [expected] * 3)


@pytest.mark.parametrize(
    ("outer", "inner", "order"),
    [(a, b, 2) for a in (in_scan, in_while, in_cond) for b in (in_scan, in_while, in_cond)]
    + [(in_scan, in_cond, 3), (in_cond, in_while, 3)],
)
def test_derivatives_of_nested_control_flow(outer, inner, order):
    def f(flow, x):
        return outer(flow, lambda y: inner(flow, lambda z: np.sin(z * y) + x, y), x)

    assert_same(at.function(nth(order)(lambda x: f(at, x)))(X), nth(order)(lambda x: f(PYTHON, x))(X))


@PLACES
def test_a_gradient_that_reaches_a_carry_only_after_some_steps(place):
    def f(flow, x):
        start = at.ones(3), at.ones(3), at.ones(3)
        return flow.scan(lambda c, _: ((c[1] * c[0], c[2] * 2, c[2] * x), None), start, length=4)[0][0]

    assert_same(place(summed_grad, lambda x: f(at, x))(X), summed_grad(lambda x: f(PYTHON, x))(X))


@KINDS
@pytest.mark.parametrize("monitor", ["infinite", "without a rule"])
def test_a_carry_that_the_target_does_not_use_leaves_the_gradient_alone(inside, monitor):
    op = at.define_op("test_monitor")(lambda y: y * 2)
    update = {"infinite": lambda y: y @ np.full((3, 3), np.inf), "without a rule": op}[monitor]

    def f(x):
        def step(c):
            return c[0] * x, update(c[1] * x)

        if inside is in_cond:
            return at.cond(x[0] > 0, step, lambda c: c, step((x, x)))[0]
        return inside(at, step, (x, x))[0]

    assert_same(at.function(summed_grad(f))(X), 3 * X**2)


@KINDS
@PLACES
def test_a_derivative_inside_the_body(place, inside):
    def f(flow, x):
        return inside(flow, lambda y: y - 0.1 * summed_grad(lambda z: np.sin(z * x))(y), x)

    assert_same(place(summed_grad, lambda x: f(at, x))(X), summed_grad(lambda x: f(PYTHON, x))(X))


@KINDS
@pytest.mark.parametrize("dtype", [np.float16, np.complex64])
def test_complex_and_half_precision(inside, dtype):
    x = (X + 0.5j * X[::-1] if dtype is np.complex64 else X).astype(dtype)

    def f(flow, x):
        return np.sum(abs(inside(flow, lambda y: y * x * 0.5 + x, x)))

    expected = at.value_and_grad(lambda x: f(PYTHON, x))(x)
    assert_same(at.function(at.value_and_grad(lambda x: f(at, x)))(x), expected)


def test_eval_shape_runs_no_loop():
    def f(x):
        return at.while_loop(lambda c: True, lambda c: c, x), at.scan(lambda c, _: (c, c), x, length=10**12)[
            1
        ]

    assert at.eval_shape(f, X32) == (((3,), np.float32), ((10**12, 3), np.float32))


# Users' ops and rules in bodies


def opaque_op(x):
    op = at.define_op("test_sine", replace=True)(lambda y: np.sin(y))
    at.register_gradient("test_sine", replace=True)(lambda g, y: 2 * g * np.cos(y))
    return lambda y: op(y * x)


def custom_over_its_own_values(x):
    @at.custom_gradient
    def f(y):
        e = np.exp(y / 4)
        return e, lambda g: g * e * y

    return lambda y: f(y * x)


def custom_over_a_value_from_outside_the_body(x):
    scale = at.stop_gradient(x * 2)
    return at.custom_gradient(lambda y: (np.sin(y), lambda g: g * scale * y))


def recomputed(x):
    return at.recompute_grad(lambda y: np.sin(y * x))


def overridden(x):
    def f(y):
        with at.override_gradient("sin", lambda g, out: g * out):
            return np.sin(y * x)

    return f


@pytest.mark.parametrize(
    "make",
    [
        opaque_op,
        custom_over_its_own_values,
        custom_over_a_value_from_outside_the_body,
        recomputed,
        overridden,
    ],
)
@KINDS
@PLACES
def test_rules_in_bodies(place, inside, make):
    found = place(nth(1), lambda x: inside(at, make(x), x))
    expected = nth(1)(lambda x: inside(PYTHON, make(x), x))
    assert_same([found(X), found(2 * X)], [expected(X), expected(2 * X)])


@pytest.mark.parametrize("make", [custom_over_its_own_values, recomputed])
@PLACES
def test_second_derivatives_of_rules_in_nested_bodies(place, make):
    def f(flow, x):
        return in_scan(flow, lambda y: in_cond(flow, make(x), y), x)

    assert_same(place(nth(2), lambda x: f(at, x))(X), nth(2)(lambda x: f(PYTHON, x))(X))


def test_an_override_around_the_backward_pass_leaves_a_loop_alone():
    def f(flow, x):
        y, pullback = at.vjp(lambda x: in_scan(flow, np.sin, x), x)
        with at.override_gradient("sin", lambda g: g * 10):
            return pullback(y)

    assert_same(at.function(lambda x: f(at, x))(X), f(PYTHON, X))


@PLACES
def test_recompute_grad_around_a_loop(place):
    f = at.recompute_grad(lambda x: recurrence(at, x))
    assert_same(place(nth(1), f)(X), nth(1)(lambda x: recurrence(PYTHON, x))(X))


# Variables and random draws in bodies


def with_state(program):
    """The results of `program(flow, wrap)` agree between Python's control flow and the compiled one."""
    assert_same(program(at, at.function), program(PYTHON, lambda f: lambda *args: f(*tensors(args))))


def taped(f, sources):
    def call(*args):
        with at.GradientTape() as tape:
            y = f(*args)
        return y, tape.gradient(y, sources)

    return call


@KINDS
@pytest.mark.parametrize("tape_inside", [True, False])
def test_variables_and_noise_in_a_differentiated_body(inside, tape_inside):
    def program(flow, wrap):
        w, mean, rng = at.Variable(X), at.Variable(X, trainable=False), at.random.Generator(0)

        def step(y):
            mean.assign(0.9 * mean + 0.1 * at.stop_gradient(y))
            return np.sin(y * w - mean) * rng.normal(size=3)

        def f(x):
            return inside(flow, step, x * w) * mean

        call = wrap(taped(f, w)) if tape_inside else taped(wrap(f), w)
        return call(X), call(2 * X), mean, rng.random()

    with_state(program)


def test_running_statistics_in_a_branch_in_a_differentiated_loop():
    def program(flow, wrap):
        w, total = at.Variable(X), at.Variable(X, trainable=False)

        def step(y):
            total.assign_add(at.stop_gradient(y))
            return np.sin(y * w)

        return wrap(taped(lambda x: in_scan(flow, lambda y: in_cond(flow, step, y), x), w))(X), total

    with_state(program)


@KINDS
def test_a_trainable_variable_assigned_in_a_differentiated_body(inside):
    def program(flow, wrap):
        w = at.Variable(X)

        def step(y):
            y = y * w
            w.assign_add(0.5)
            return y * w

        return wrap(taped(lambda x: inside(flow, step, x) * w, w))(X), w

    with_state(program)


@KINDS
def test_assigning_a_recorded_value_in_a_body_raises(inside):
    v = at.Variable(X, trainable=False)
    with pytest.raises(at.GradientError, match="stop_gradient"):
        at.function(summed_grad(lambda x: inside(at, lambda y: v.assign(y * 2) * y, x)))(X)


def test_a_carry_that_depends_on_no_source_may_be_assigned():
    def program(flow, wrap):
        w, clock = at.Variable(X), at.Variable(0.0, trainable=False)

        def f(x):
            y, time = in_scan(flow, lambda c: (c[0] * w, c[1] + 0.5), (x, clock + 0))
            clock.assign(time)
            return y

        return wrap(taped(f, w))(X), clock

    with_state(program)


def test_only_the_chosen_branch_assigns_and_draws():
    def program(flow, wrap):
        hits, misses, rng = at.Variable(0), at.Variable(0.0), at.random.Generator(0)

        def hit():
            hits.assign_add(1)

        def miss():
            misses.assign_add(rng.random())

        f = wrap(lambda xs: flow.scan(lambda c, x: (flow.cond(x > 0, hit, miss), hits + misses), None, xs))
        return f(X), f(-X), hits, misses, rng.random()

    with_state(program)


def test_a_condition_sees_what_the_body_assigns():
    def program(flow, wrap):
        total, rng = at.Variable(0.0), at.random.Generator(0)

        def body(steps):
            total.assign_add(rng.random())
            return steps + 1

        f = wrap(lambda limit: flow.while_loop(lambda _: total < limit, body, 0))
        return f(3.0), f(1.0), f(9.0), total

    with_state(program)


def test_a_whole_training_loop_with_skipped_steps():
    def program(flow, wrap):
        w = at.Variable(X)
        optimizer = at.optim.Adam([w], 0.1)

        def step(_, x):
            with at.GradientTape() as tape:
                loss = np.sum((w * x - 1) ** 2)
            flow.cond(x > 0, lambda: optimizer.step(tape.gradient(loss, [w])), lambda: None)
            return None, loss

        epoch = wrap(lambda xs: flow.scan(step, None, xs)[1])
        return epoch(X), epoch(-X), w

    with_state(program)


def test_training_mode_read_inside_a_body():
    class Shift(at.nn.Module):
        def forward(self, x):
            return x + self.training

    layer = Shift()
    f = at.function(lambda x: in_scan(at, layer, x))
    assert_same([f(X), (layer.eval(), f(X))[1]], [X + 2, X])


def test_a_compiled_body_cannot_write_into_a_tensor_from_outside():
    def f(xs):
        out = xs * 0

        def step(i, x):
            out[i] = x
            return i + 1, None

        at.scan(step, 0, xs)
        return out

    with pytest.raises(at.AutotapeError, match="from outside"):
        at.function(f)(X)
