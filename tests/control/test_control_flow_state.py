"""Variables and random draws in the bodies of loops and branches."""

import numpy as np
import pytest
from control_flow_support import KINDS, PYTHON, in_cond, in_scan
from function_support import X, assert_same, summed_grad, tensors, uncompiled

import autotape as at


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


def test_a_body_that_writes_into_a_tensor_from_outside_runs_uncompiled():
    def f(xs):
        out = xs * 0

        def step(i, x):
            out[i] = x
            return i + 1, None

        at.scan(step, 0, xs)
        return out

    with uncompiled("from outside"):
        assert_same(at.function(f)(X), X)
