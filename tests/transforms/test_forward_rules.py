"""Forward mode keeps nothing, runs users' ops seldom, and takes their forward and batching rules."""

import tracemalloc

import numpy as np
import pytest
import scipy.linalg
from function_support import X, assert_same, registry_restored  # noqa: F401
from hypothesis import strategies as st
from transform_support import MODES, by_rows, normal, tangent, tangent_by_rows

import autotape as at
from autotape.testing import check_op

V = np.array([3.0, -2.0, 0.5])
A = normal(3, 3) + 3 * np.eye(3)


def peak_of(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("depth", [1, 2])
def test_an_eager_loop_keeps_no_tangent_of_earlier_steps(depth):
    def relax(u):
        for _ in range(100):
            u = u + 0.1 * np.sqrt(np.sin(u) ** 2 + 0 * u)
        return u

    u = np.linspace(0, 1, 20_000)
    f = relax if depth == 1 else lambda u: tangent(relax, u, np.ones_like(u))
    tangent(f, u[:2], u[:2])
    assert peak_of(lambda: tangent(f, u, u)) < 30 * 3**depth * u.nbytes


@pytest.mark.parametrize("size", [8, 300])
def test_writes_leave_the_tangents_of_earlier_copies_alone(size):
    def fill(x):
        y, seen = at.zeros(size), []
        for i in range(size):
            y[i] = np.sqrt(x[i % 3] ** 2 + y[i - 1])
            seen += [y.copy(), at.jvp(lambda a: a, (y,), (y,))[0]] if i in (3, 6) else []
        return y + sum(seen)

    assert_same(tangent(fill, X, V), tangent_by_rows(fill, X, V))


def test_a_tape_around_jvp_may_be_swept_inside_it():
    w = at.Variable(2.0)
    with at.GradientTape() as tape:
        found = tangent(lambda x: tape.gradient(np.sum(np.sin(w * (x + 1) ** 2)), w), X, V)
    s = (X + 1) ** 2
    assert_same(found, np.sum((np.cos(2 * s) - 2 * s * np.sin(2 * s)) * 2 * (X + 1) * V))


@pytest.mark.parametrize("wrap", [lambda f: f, at.function, at.recompute_grad, at.vmap])
def test_an_op_without_a_rule_matters_only_if_a_result_needs_it(wrap):
    logged = at.define_op("logged")(lambda x: 2 * x)
    both = wrap(lambda x: (np.sin(x), logged(x)))
    assert_same(tangent(lambda x: both(x)[0], X, V), np.cos(X) * V)
    with pytest.raises(at.GradientError, match="logged"):
        tangent(lambda x: both(x)[1], X, V)


def test_a_failure_follows_the_carries_of_a_loop():
    logged = at.define_op("logged")(lambda x: 2 * x)

    def loop(x):
        return at.scan(lambda c, _: ((np.sin(c[0]), logged(c[0]), c[1]), None), (x, x, x), length=2)[0]

    assert_same(tangent(lambda x: loop(x)[0], X, V), np.cos(np.sin(X)) * np.cos(X) * V)
    with pytest.raises(at.GradientError, match="logged"):
        tangent(lambda x: loop(x)[2], X, V)


@MODES
@pytest.mark.parametrize("outer", [at.grad, lambda f: lambda x: tangent(f, x, 1.0)])
def test_the_derivative_of_a_tangent_at_a_kink_is_true_or_unknown(mode, outer):
    def second(f):
        return mode(outer(lambda x: tangent(f, x, 1.0)))(0.0)

    assert np.isnan(second(lambda x: np.cos(abs(x))))
    assert np.isnan(second(lambda x: np.cos(np.sqrt(x * x))))
    assert second(lambda x: abs(x) ** 2) == 2


@MODES
def test_a_zero_tangent_at_a_pole_is_zero_only_if_the_direction_passes_by(mode):
    def slope(f):
        with np.errstate(all="ignore"):
            return mode(lambda x: tangent(f, x, np.array([1.0, 0])))(np.zeros(2))

    assert_same(slope(lambda x: np.sqrt(x**1.5)), np.array([np.nan, 0]))
    assert_same(slope(lambda x: (x * x) ** 0.25), np.array([np.nan, 0]))
    assert_same(slope(lambda x: np.sqrt(abs(x))), np.array([np.nan, 0]))
    assert_same(slope(lambda x: np.sqrt(at.function(np.sqrt)(x))), np.array([np.inf, 0]))


@MODES
def test_a_phase_that_lapack_leaves_open_does_not_spoil_what_ignores_it(mode):
    def projector(x):
        h = np.diag([5.0, 0, 1]) + x[0] * np.array([[0, 0, 0], [0, 0, 1j], [0, -1j, 0]])
        v = np.linalg.eigh(h)[1][:, 0]
        return np.outer(v, v.conj()).imag

    assert_same(mode(lambda x: tangent(projector, x, V))(X), tangent_by_rows(projector, X, V))


def solver(calls):
    @at.define_op("solved", shape=lambda a, b: b)
    def solved(a, b):
        calls.append("op")
        return scipy.linalg.solve(a, b)

    @at.register_gradient("solved")
    def solved_gradient(g, a, out):
        u = solved(a.T, g)
        return -u[:, None] * out, u

    return solved


def with_forward_rule(solved, factor=1):
    @at.register_jvp("solved")
    def solved_tangent(tangents, a, out):
        return solved(a, tangents[1] - factor * tangents[0] @ out)


def with_batching_rule(calls, factor=1):
    @at.register_batching("solved")
    def solved_batch(batched, a, b):
        calls.append(batched)
        return factor * np.linalg.solve(a, b[..., None])[..., 0]


def test_how_often_a_solver_runs():
    solved, expected = solver(calls := []), np.linalg.solve(A, V)
    assert_same(tangent(lambda b: solved(A, b), X, V), expected)
    assert len(calls) == 3
    with_forward_rule(solved)
    assert_same(tangent(lambda b: solved(A, b), X, V), expected)
    assert len(calls) == 3 + 2
    calls.clear()
    with_batching_rule(calls)
    assert_same(at.jacobian(lambda b: np.tile(solved(A, b), 2))(X)[:3], np.linalg.inv(A))
    assert calls == ["op", (False, True)]


@MODES
@pytest.mark.parametrize("in_axes", [(0, 0), (None, 0), (0, None)])
def test_a_batching_rule_keeps_the_derivatives(mode, in_axes):
    solved = solver(calls := [])
    with_forward_rule(solved)
    with_batching_rule(calls)
    a, b = (x if axis is None else np.stack([x, x + 1]) for x, axis in zip((A, X), in_axes, strict=True))

    def derivatives(solve):
        def f(scale):
            return at.vmap(solve, in_axes)(a * scale[0], b + scale[1]) ** 2

        return mode(lambda s: (tangent(f, s, V), at.grad(lambda s: f(s).sum())(s)))(X)

    assert_same(derivatives(solved), derivatives(at.linalg.solve))
    assert "op" not in calls


def test_a_batched_rule_that_needs_values_takes_the_examples_in_turn():
    doubled = at.define_op("doubled")(lambda x: 2 * x)
    at.register_gradient("doubled")(lambda g: 2 * np.asarray(g))
    at.register_batching("doubled")(lambda batched, x: 2 * x)
    assert_same(at.grad(lambda x: np.sum(at.vmap(doubled)(x) * A))(A), 2 * A)


def test_a_forward_rule_serves_an_op_whose_backward_rule_is_not_linear():
    squared = at.define_op("squared")(lambda x: x * x)
    at.register_gradient("squared")(lambda g, x: np.clip(2 * x * g, -9, 9))
    at.register_jvp("squared")(lambda t, x: 2 * x * t)
    assert_same(tangent(squared, X, V), 2 * X * V)
    assert_same(at.grad(lambda x: tangent(squared, x, V).sum())(X), 2 * V)
    at.register_gradient("squared", replace=True)(lambda g: g)
    assert_same(by_rows(squared)(X) @ V, tangent(squared, X, V))


@pytest.mark.parametrize(
    "add, message",
    [
        (lambda solved: with_forward_rule(solved, 2), "forward mode disagrees"),
        (lambda solved: with_batching_rule([], 2), "under vmap"),
    ],
)
def test_check_op_compares_the_rules(add, message):
    solved = solver([])
    with_forward_rule(solved)
    with_batching_rule([])
    check_op("solved", st.just((A, X)))
    add(solved)
    with pytest.raises(AssertionError, match=message):
        check_op("solved", st.just((A, X)))


def test_faulty_rules_are_named():
    doubled = at.define_op("doubled")(lambda x: 2 * x)
    at.register_jvp("doubled")(lambda t: t[:2])
    at.register_batching("doubled")(lambda batched, x: 2 * x[0, :2])
    with pytest.raises(at.GradientError, match=r"forward rule for 'doubled' returned shape \(2,\)"):
        tangent(doubled, X, V)
    with pytest.raises(ValueError, match="batching rule for 'doubled'"):
        at.vmap(doubled)(A)
    with pytest.raises(ValueError, match="replace=True"):
        at.register_jvp("doubled")(lambda t: t)
    with pytest.raises(ValueError, match="replace=True"):
        at.register_batching("doubled")(lambda batched, x: x)
    with pytest.raises(ValueError, match="built in"):
        at.register_batching("sin")


def test_a_tape_inside_forward_mode_keeps_only_the_tangents_of_what_it_saves():
    def shifted(u):
        for _ in range(100):
            u = 1 - u[::-1]
        return np.sum(np.sin(u))

    u = np.linspace(0, 1, 20_000)
    assert_same(at.hvp(shifted, u, u), -np.sin(u) * u)
    assert peak_of(lambda: at.hvp(shifted, u, u)) < 20 * u.nbytes


@pytest.mark.parametrize(
    ("count", "is_mixed", "stretch", "is_written_out"),
    [(6, False, 0, True), (6, True, 0, False), (80, False, 20, True), (80, False, 200, False)],
)
def test_a_jacobian_whose_ops_reach_few_columns_is_written_out(count, is_mixed, stretch, is_written_out):
    t, mixing = np.linspace(0, 1, 90), normal(count, count)

    def model(p):
        p, total = p @ mixing if is_mixed else p, 0
        for i in iter(range(count)):
            total = total + np.sin(p[i] * t)
            for _ in iter(range(stretch if i == 30 else 0)):  # which many columns pass
                total = np.tanh(total)
        return total

    p, compiled = normal(count), at.function(at.jacobian(model))
    assert_same(compiled(p), at.jacobian(model)(p))
    assert (f"[{count},90]" not in str(compiled.trace(p)).partition("stack")[0]) == is_written_out
