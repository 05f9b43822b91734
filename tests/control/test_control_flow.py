"""scan, cond and while_loop, eager and compiled, against Python's own `for`, `if` and `while`."""

import numpy as np
import pytest
from control_flow_support import MODES, PYTHON, in_cond, in_scan, in_while
from function_support import PLACES, X32, X, assert_compiles, assert_same, summed_grad, uncompiled

import autotape as at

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
    assert short.count(" = ") == long.count(" = ")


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
def test_branches_that_disagree_run_uncompiled(other):
    with uncompiled("branch"):
        assert_same(at.function(lambda x: at.cond(x[0] > 0, lambda y: y, other, x))(X), X)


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


def test_a_condition_that_assigns_runs_uncompiled():
    rng = at.random.Generator(0)
    with uncompiled("in the body"):
        at.function(lambda: at.while_loop(lambda n: rng.random() < 0.5, lambda n: n + 1, 0))()


def test_eval_shape_runs_no_loop():
    def f(x):
        _, rows = at.scan(lambda c, _: (c, c), x, length=10**12)
        return at.while_loop(lambda c: True, lambda c: c, x), rows

    assert at.eval_shape(f, X32) == (((3,), np.float32), ((10**12, 3), np.float32))
