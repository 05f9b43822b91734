"""`at.jvp` and `at.hvp` agree with reverse mode, or refuse."""

import numpy as np
import pytest
import scipy.linalg
import scipy.signal
import scipy.special
from function_support import X, assert_same, registry_restored  # noqa: F401
from transform_support import MODES, WRAPPED, by_rows, cases, normal, tangent, tangent_by_rows, with_rule

import autotape as at

V = np.array([3.0, -2.0, 0.5])
A = normal(3, 3) + 3 * np.eye(3)


def overwritten(x):
    y = at.zeros(3)
    y[[0, 2]] = x[1:]
    y[1] += x[0]
    return y


@cases(
    "f",
    {
        "elementwise": lambda x: np.exp(x) / (1 + x**2) + np.arctan2(x, x[0]) + abs(x) ** x,
        "reductions": lambda x: x.prod() * x.max() + x.std() + at.logsumexp(x),
        "softmax": lambda x: at.nn.softmax(x) * at.nn.log_softmax(x),
        "cross entropy": lambda x: at.nn.cross_entropy(x * A, np.array([0, 2, 2])),
        "products": lambda x: (A * x) @ x @ A,
        "indexing": lambda x: np.concatenate([x[[2, 2, 0]], x[::-2]]) * overwritten(x)[2],
        "kinks": lambda x: abs(x - X) + at.nn.relu(x - X) + np.maximum(x, X) + (x - X).max(),
        "flat ops": lambda x: np.floor(x) * x + at.stop_gradient(x) * x,
        "identity": lambda x: x,
        "constant": lambda x: np.ones(2),
        "scan": lambda x: at.scan(lambda c, a: (np.sin(c * a), c), x[0], x)[1],
        "while_loop": lambda x: at.while_loop(lambda x: x @ x < 9, lambda x: x + np.sin(x), x),
    },
)
@MODES
def test_tangents_agree_with_reverse_mode(f, mode):
    found = mode(lambda x, v: at.jvp(f, (x,), (v,)))(X, V)
    assert_same(found, (f(at.tensor(X)), tangent_by_rows(f, X, V)))


def test_trees_with_unused_repeated_and_integer_leaves():
    def f(p, scale):
        y = p["b"] * scale
        return {"z": (y, y), "count": np.sum(y > 0), "a": p["b"]}

    value, found = at.jvp(f, ({"b": X, "a": 1.0}, 2.0), ({"a": 5.0, "b": V}, 1.0))
    assert_same(value, {"z": (2 * X, 2 * X), "count": 2, "a": X})
    assert_same(found, {"z": (2 * V + X, 2 * V + X), "count": 0, "a": V})
    assert list(found) == ["z", "count", "a"]


def test_one_tensor_as_two_arguments_and_in_the_closure():
    x = at.Variable(X)
    assert_same(at.jvp(lambda a, b: a * b**2 * x, (x, x), (V, 2 * V))[1], 5 * X**3 * V)


def test_dtypes_and_kinds_of_results():
    value, found = at.jvp(lambda x: (x * 2.0, x.astype(np.float64)), (X.astype(np.float32),), (V,))
    assert_same(found, (2 * V.astype(np.float32), V))
    assert type(value[0]) is type(found[0]) is type(at.hvp(lambda x: x @ x, X, V)) is np.ndarray
    assert isinstance(tangent(np.sin, X, at.tensor(V)), at.Tensor)
    assert tangent(np.sin, np.zeros((0, 2)), np.zeros((0, 2))).shape == (0, 2)


@WRAPPED
def test_complex_tangents(wrap):
    z, w = X + 1j * V, V - 2j * X

    def scalar(z):
        return z * z.conj() * 1j + np.exp(z) + z.imag

    expected = 2j * (z.conj() * w).real + np.exp(z) * w + w.imag
    f = wrap(lambda pair: at.stack([(y := scalar(pair[0] + 1j * pair[1])).real, y.imag]))
    assert_same(tangent(scalar, z, w), expected)
    found = tangent(f, np.stack([z.real, z.imag]), np.stack([w.real, w.imag]))
    assert_same(found[0] + 1j * found[1], expected)


@WRAPPED
def test_an_infinite_slope_that_is_not_used_does_no_harm(wrap):
    f = wrap(lambda x: np.where(x > 0, np.sqrt(abs(x)), 0.0) + np.sqrt(x + 1))
    x = np.array([0.0, -1.0, 3.0])
    assert_same(tangent(f, x, np.array([1.0, 0, 0])), np.array([0.5, 0, 0]))
    assert_same(at.grad(lambda x: f(x)[0])(x), np.array([0.5, 0, 0]))


@MODES
def test_derivatives_of_derivatives_are_not_confused(mode):
    def forward(f):
        return lambda x: tangent(f, x, 1.0)

    for outer in (at.grad, at.jacobian, forward):
        for inner in (at.grad, at.jacobian, forward):
            assert mode(outer(lambda x, inner=inner: x * inner(lambda y: x + y)(x)))(1.0) == 1
            assert mode(outer(lambda x, inner=inner: x * inner(lambda y: x * y)(x)))(1.0) == 2
            assert mode(outer(inner(lambda x: np.log(x) ** 2)))(1.0) == 2


def test_a_tape_differentiates_a_tangent_by_variables_and_directions():
    w, v = at.Variable(2.0), at.Variable(V)
    with at.GradientTape() as tape:
        y = tangent(lambda x: np.sin(w * x), X, v)
    expected = [np.sum(V * (np.cos(2 * X) - 2 * X * np.sin(2 * X))), 2 * np.cos(2 * X)]
    assert_same(tape.gradient(y, [w, v]), expected)


def test_a_derivative_by_a_direction_of_zero():
    assert_same(at.grad(lambda v: tangent(np.sin, X, v).sum())(np.zeros(3)), np.cos(X))


def test_the_function_runs_once():
    calls = at.Variable(0)

    def f(x):
        calls.assign_add(1)
        return np.sum(x**3) if x[0] > 0 else x[0]

    assert_same(tangent(f, X, V), 3 * X**2 @ V)
    assert_same(at.hvp(f, X, V), 6 * X * V)
    assert_same(at.hessian(f)(X), np.diag(6 * X))
    assert calls == 3


def test_compiled_the_dummy_pass_leaves_nothing_behind():
    graph = str(at.function(lambda x, v: tangent(lambda x: np.tanh(A @ x), x, v)).trace(X, V))
    assert graph.count("matmul") == 2


def as_op(rule):
    op = at.define_op("marked")(lambda x: x)
    at.register_gradient("marked")(rule)
    return op


def shifted(g):
    op = at.define_op("shifted", replace=True)(lambda x: x + 1)
    at.register_gradient("shifted", replace=True)(lambda g: g)
    return op(g)


KINDS = pytest.mark.parametrize("kind", [with_rule, as_op])
LINEAR = {
    "scaled": lambda g: -(g * 2) / 3 + g[::-1],
    "matrix": lambda g: A @ g - g.mean() + np.dot(g, A),
    "masked": lambda g: np.where(X > 0, g, 0),
    "padded": lambda g: np.concatenate([np.zeros(1), g[1:]]),
    "written": overwritten,
    "summed from zero": lambda g: sum(g[i] * A[i] for i in range(3)),
    "listed": lambda g: at.array([g[1], 0.0, -g[0]]),
    "zeros": np.zeros_like,
    "ones like the upstream": lambda g: g.sum() * np.ones_like(g),
    "none": lambda g: None,
    "compiled": at.function(lambda g: A @ g),
    "scan": lambda g: at.scan(lambda c, a: (c + a, c + a), 0.0, g, reverse=True)[1],
    "cond": lambda g: at.cond(at.tensor(True), lambda: 2 * g, lambda: g),
}
NOT_LINEAR = {
    "clipped": lambda g: np.clip(g, -1.5, 1.5),
    "normalised": lambda g: g / np.sqrt(g @ g),
    "positive part": lambda g: np.where(g > 0, g, 0),
    "sign": np.sign,
    "squared": lambda g: g * g,
    "shifted": lambda g: g + 1,
    "maximum": lambda g: g.max() * X,
    "constant": lambda g: X,
    "stopped": lambda g: g + at.stop_gradient(g),
    "sorted": lambda g: g[np.argsort(g)],
    "branching": lambda g: g if g.max() < 2 else g / 2,
    "compiled": at.function(lambda g: np.clip(g, -1.5, 1.5)),
    "compiled and shifted": at.function(lambda g: g + 1),
    "compiled and stopped": at.function(lambda g: g + at.stop_gradient(g)),
    "shifted in a cond": lambda g: at.cond(at.tensor(True), lambda: g + 1, lambda: g),
    "shifted by an op": shifted,
    "scipy": lambda g: scipy.linalg.solve(A, g),
    "partly scipy": lambda g: g + scipy.signal.lfilter([1], [1, 0.5], g),
    "through item": lambda g: g * g[0].item(),
}


@pytest.mark.filterwarnings("ignore:.*retraced")  # the cases share compiled rules, and each registers an op
@KINDS
@cases("rule", LINEAR)
@MODES
def test_one_linear_rule_serves_both_modes(kind, rule, mode):
    op = kind(lambda g: rule(g))

    def f(x):
        return np.sin(op(x**2))

    assert_same(mode(lambda x, v: tangent(f, x, v))(X, V), tangent_by_rows(f, X, V))


@KINDS
@cases("rule", NOT_LINEAR)
def test_any_other_rule_is_refused_and_jacobians_run_backwards(kind, rule):
    op = kind(lambda g: rule(g))

    def tall(x):
        return op(x) @ normal(3, 5) * 3

    with pytest.raises(at.GradientError, match=r"forward mode.*at\.vjp"):
        tangent(op, X, V)
    assert_same(at.jacobian(tall)(X), by_rows(tall)(X))


@WRAPPED
@KINDS
@MODES
def test_clipping_is_noticed_wherever_it_is_and_whatever_ran_before(wrap, kind, mode):
    op = kind(lambda g: np.clip(g, -1.5, 1.5))
    f = wrap(lambda x: op(x) * 2)

    def tall(x):
        return f(x) @ normal(3, 5)

    expected = by_rows(tall)(X)
    with pytest.raises(at.GradientError, match="forward mode"):
        mode(lambda x, v: tangent(f, x, v))(X, V)
    assert_same(mode(at.jacobian(tall))(X), expected)


@WRAPPED
@KINDS
def test_a_linear_rule_is_followed_wherever_it_is(wrap, kind):
    op = kind(lambda g: A @ g)
    assert_same(tangent(wrap(lambda x: np.sin(op(x))), X, V), np.cos(X) * (V @ A))


def test_a_rule_may_use_scipy_on_its_inputs():
    log_gamma = at.define_op("log_gamma")(lambda x: scipy.special.gammaln(x))
    at.register_gradient("log_gamma")(lambda g, x: g * scipy.special.polygamma(0, np.asarray(x)))
    assert_same(tangent(log_gamma, X, V), scipy.special.digamma(X) * V)
    with pytest.raises(at.GradientError, match="log_gamma"):
        at.hessian(lambda x: log_gamma(x).sum())(X)


@MODES
def test_a_rule_may_pass_its_upstream_to_a_linear_op(mode):
    solved = at.define_op("solved", shape=lambda a, b: b)(lambda a, b: scipy.linalg.solve(a, b))

    @at.register_gradient("solved")
    def solved_gradient(g, a, out):
        u = solved(a.T, g)
        return -u[:, None] * out, u

    found = mode(lambda a, b: at.jvp(solved, (a, b), (A.T, V))[1])(A, X)
    assert_same(found, np.linalg.solve(A, V - A.T @ np.linalg.solve(A, X)))


@KINDS
@cases("inner", {"clipped": lambda g: np.clip(g, -1, 1), "reversed": lambda g: -g})
def test_a_rule_that_uses_a_surrogate_gradient_gives_no_wrong_tangent(kind, inner):
    surrogate = with_rule(inner)
    op = kind(lambda g: 2 * surrogate(g))
    try:
        found = tangent(op, X, V)
    except at.GradientError as error:
        assert "forward mode" in str(error)
    else:
        assert_same(found, 2 * V)


def test_a_rule_that_rounds_with_a_straight_through_op_is_not_linear():
    rounded = at.define_op("rounded")(lambda x: np.round(x))
    at.register_gradient("rounded")(lambda g: g)
    op = with_rule(lambda g: rounded(g))

    def tall(x):
        return op(x) @ normal(3, 5)

    assert_same(at.jacobian(tall)(X), by_rows(tall)(X))


def test_an_overridden_rule_applies_to_the_function_and_not_to_its_transpose():
    def tall(x):
        return np.sin(x * x) @ normal(3, 5)

    with at.override_gradient("multiply", lambda g: (g, g)):
        assert_same(tangent(tall, X, V), tangent_by_rows(tall, X, V))
        assert_same(at.jacobian(tall)(X), by_rows(tall)(X))


@WRAPPED
def test_hvp_is_the_hessian_times_the_vector(wrap):
    inner = wrap(lambda x: np.sin(x) * x[::-1])

    def f(x):
        return np.sum(inner(x) ** 2)

    assert_same(at.hvp(f, X, V), by_rows(at.grad(f))(X) @ V)


def test_hvp_of_trees_and_of_linear_functions():
    found = at.hvp(lambda p: p["s"] * p["x"] @ p["x"], {"x": X, "s": 2.0}, {"s": 1.0, "x": V})
    assert_same(found, {"x": 4 * V + 2 * X, "s": 2 * X @ V})
    assert_same(at.hvp(np.sum, X, V), np.zeros(3))
    assert_same(at.hvp(lambda z: np.sum(abs(z) ** 2), X + 1j, 1j * V), 2j * V)


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: at.jvp(np.add, (X, X), (V, V[:1])), ValueError, r"tangents\[1\].*\(1,\).*\(3,\)"),
        (lambda: at.jvp(np.add, (X, X), (V,)), ValueError, "tangents"),
        (lambda: tangent(dict, {"w": X}, {"w": 1.0}), ValueError, r"tangents\[0\].*w"),
        (lambda: tangent(dict, {"w": X}, {"b": X}), ValueError, "tangents"),
        (lambda: tangent(np.sin, X, 1j * V), TypeError, r"tangents\[0\].*complex"),
        (lambda: tangent(np.sin, 1, 1), TypeError, "argument 0"),
        (lambda: at.jvp(np.sin, X, V), TypeError, "tuples"),
        (lambda: at.hvp(np.sum, X, V[:2]), ValueError, r"v has shape \(2,\)"),
    ],
)
def test_a_mismatch_names_the_argument(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, at.AutotapeError)
