"""Users' ops and rules: define_op, register_gradient, not_differentiable and override_gradient."""

import functools
import math
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, special

import autotape as at
from autotape.core.registry import OPS
from autotape.testing import check_gradients, check_op

X = np.array([0.3, -0.7, 1.1])


@pytest.fixture(autouse=True)
def restored_registry():
    before = {name: (op, op.gradient) for name, op in OPS.items()}
    yield
    for name in OPS.keys() - before.keys():
        del OPS[name]
    for name, (op, gradient) in before.items():
        OPS[name], op.gradient = op, gradient


def define(body, rule=None, name="mine", **options):
    op = at.define_op(name, **options)(body)
    if rule:
        at.register_gradient(name)(rule)
    return op


def add(x, y):
    return x + y


def slope(f, *args, argnums=0):
    return at.grad(lambda *args: np.sum(f(*args)), argnums)(*args)


def test_soft_clip_to_third_order_and_through_check_op():
    @at.define_op("soft_clip")
    def soft_clip(x, *, limit=1.0):
        return limit * np.tanh(x / limit)

    @at.register_gradient("soft_clip")
    def soft_clip_gradient(g, out, limit):
        return g * (1 - (out / limit) ** 2)

    t, f = math.tanh(0.35), functools.partial(soft_clip, limit=2.0)
    for expected in (1 - t**2, -t * (1 - t**2), (3 * t**2 - 1) * (1 - t**2) / 2):
        f = at.grad(f)
        assert_allclose(f(0.7), expected, rtol=1e-13)
    check_op(soft_clip, order=3, max_examples=5)
    check_op("soft_clip")
    assert soft_clip.__name__ == "soft_clip"


# Bodies


@pytest.mark.parametrize(
    "body",
    [
        special.erf,
        lambda x: special.erf(x),
        np.vectorize(lambda x: math.erf(x)),
        numba.njit(lambda x: np.array([math.erf(item) for item in x])),
        numba.vectorize(lambda x: math.erf(x)),
    ],
    ids=["ufunc", "scipy", "np.vectorize", "njit", "numba.vectorize"],
)
def test_kinds_of_body(body):
    erf = define(body, lambda g, x: g * 2 / math.sqrt(math.pi) * np.exp(-x * x))
    assert_allclose(erf(X), special.erf(X))
    check_gradients(erf, X)


def test_a_numba_ufunc_keeps_the_names_of_its_parameters():
    op = define(numba.vectorize(lambda y, x: y - x * x), lambda g, x: (g, -2 * g * x))
    check_gradients(op, X, X[::-1])


def test_a_rule_may_call_its_own_op():
    def rule(g, a, out):
        back = solve(a.T, g)
        return -back[:, None] * out, back

    solve = define(lambda a, b: linalg.solve(a, b), rule)
    check_gradients(solve, 2 * np.eye(3) + X, X, order=3)


def test_several_outputs_come_as_tuples_with_zeros_for_the_unused():
    seen = []

    def rule(g, out):
        seen.append((g, out))
        return g[0] * out[1] - g[1] * out[0]

    op = define(lambda x: (np.sin(x), np.cos(x), np.argmax(x)), rule)
    assert_allclose(slope(lambda x: op(x)[1], X), -np.sin(X))
    ((g, out),) = seen
    assert (type(g), type(out), out[2].item()) == (tuple, tuple, 2)
    assert [part.tolist() for part in g] == [[0, 0, 0], [1, 1, 1], 0]
    check_gradients(lambda x: op(x)[:2], X, order=3)


def test_integer_inputs_keywords_and_attributes():
    def rule(g, x, n, reverse):
        return (g[::-1] if reverse else g) * n * x ** (n - 1), None

    op = define(lambda x, n, *, reverse=False: (x**n)[:: -1 if reverse else 1], rule)
    check_gradients(lambda x: op(n=np.array([2, 3, 4]), x=x, reverse=True), X)
    assert_allclose(slope(op, X, 3), 3 * X**2)


def test_any_number_of_inputs():
    op = define(
        lambda w, *xs: w * sum(xs), lambda g, w, xs: (np.sum(g * sum(xs)), *[g * w for _ in range(len(xs))])
    )
    check_gradients(op, 2.0, X, 2 * X, -X)


def test_python_floats_are_weak_and_gradients_have_the_dtype_of_their_input():
    op = define(lambda x, y: x * y, lambda g, y: (g * y * np.ones(3), None))
    x = X.astype(np.float32)
    assert op(x, 2.0).dtype == slope(op, x, 2.0).dtype == np.float32


def test_a_complex_rule_is_used_as_written():
    check_gradients(define(lambda z: z * z, lambda g, z: g * np.conj(2 * z)), X + 1j)


def test_a_body_cannot_corrupt_the_tape():
    buffer = np.empty(3)

    def body(x):
        np.exp(x, out=buffer)
        x[:] = 0
        return buffer

    op, x = define(body, lambda g, out: g * out), X.copy()
    assert_allclose(slope(lambda x: x * x + op(x) + op(2 * x), x), 2 * X + np.exp(X) + 2 * np.exp(2 * X))
    op(x)
    assert_array_equal(x, X)


def test_a_rule_sees_inputs_and_attributes_as_they_were():
    op = define(lambda x, y, *, c: x * y * c, lambda g, y, c: (g * y * c, None))
    w, y, c = at.Variable(X), np.full(3, 2.0), np.full(3, 3.0)
    with at.GradientTape() as tape:
        out = op(w, y, c=c)
    y[:] = c[:] = 0
    assert tape.gradient(out, w).tolist() == [6, 6, 6]


def test_a_rule_may_write_into_its_arguments():
    def rule(g, out):
        g *= out
        out[:] = 0
        return g

    op = define(lambda x: np.exp(x), rule)
    check_gradients(lambda x: op(x) + x + op(x) ** 2, X)


@pytest.mark.parametrize("use", [lambda x, w: x * w, lambda x, w: x * np.asarray(w)])
def test_a_body_that_captures_a_recorded_variable_is_refused(use):
    w = at.Variable(X)
    op = define(lambda x: use(x, w), lambda g: g * w)
    with at.GradientTape(), pytest.raises(at.GradientError):
        op(w)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda op: op(), "'mine', which takes"),
        (lambda op: op(X, 2.0), "'mine', which takes"),
        (lambda op: op("text"), "'mine' is no array"),
        (lambda op: op(X, c=at.tensor(2.0)), "positional input"),
        (lambda op: op(X, c=None), "'mine' returned a NoneType"),
        (lambda op: at.define_op(op), "name of the op first"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(TypeError, match=message) as caught:
        call(define(lambda x, *, c=1.0: c))
    assert isinstance(caught.value, at.AutotapeError)


# Scalar code


def test_scalar_code_broadcasts_and_its_gradients_are_summed_back():
    def leaky(x, a, *, shift=0.5):
        if x > 0:
            return x * x + shift
        return a * math.sin(x)

    def rule(g, x, a):
        return g * np.where(x > 0, 2 * x, a * np.cos(x)), g * np.where(x > 0, 0, np.sin(x))

    op, a = define(leaky, rule, elementwise=True), np.array([[0.1], [0.2]])
    assert_allclose(op(X, a, shift=2.0), np.where(X > 0, X * X + 2, a * np.sin(X)))
    assert op(X.astype(np.float32), 0.1).dtype == np.float32
    assert op(np.empty((0, 1)), X).shape == (0, 3)
    check_gradients(op, X, a)
    check_gradients(op, -0.5, a)


def test_scalar_code_with_several_outputs():
    op = define(lambda x, y: (x * y, x > y), lambda g, x, y: (g[0] * y, g[0] * x), elementwise=True)
    assert op(X, 0.0)[1].tolist() == [True, False, True]
    check_gradients(lambda x, y: op(x, y)[0], X, 2.0)


def test_scalar_code_with_an_array_as_an_attribute():
    op = define(lambda x, *, c: c[0] + c[1] * x, lambda g, c: g * c[1], elementwise=True)
    assert slope(lambda x: op(x, c=np.array([1.0, 2.0])), X).tolist() == [2, 2, 2]


def test_a_zero_upstream_masks_the_nan_of_scalar_code():
    root = define(lambda x: math.sqrt(x), lambda g, out: g / (2 * out), elementwise=True)
    assert slope(lambda x: np.where(x > 0, root(x), 0), np.array([-1.0, 0.0, 4.0])).tolist() == [0, 0, 0.25]


def test_code_that_numba_cannot_compile_is_named():
    with pytest.raises(TypeError, match=r"'mine'.*drop elementwise=True"):
        define(lambda x: linalg.norm(x), elementwise=True)(X)


# Rules


def test_a_rule_for_one_input_runs_only_when_that_gradient_is_wanted():
    op, calls = define(lambda x, y: x * y), []
    at.register_gradient("mine", wrt="x")(lambda g, y: calls.append("x") or g * y)
    assert at.grad(op)(2.0, 3.0) == 3
    with pytest.raises(at.GradientError, match="'mine' has no gradient for its input 'y'"):
        at.grad(op, 1)(2.0, 3.0)
    at.register_gradient("mine", wrt="y")(lambda g, *, x: calls.append("y") or g * x)
    assert at.grad(op, 1)(2.0, 3.0) == 2
    assert calls == ["x", "y"]
    check_gradients(op, X, X[::-1])


@pytest.mark.parametrize(
    ("rule", "saved"), [(lambda g: g, ""), (lambda g, x: g, "x"), (lambda g, out: g, "y")]
)
def test_only_what_the_rule_names_is_saved(rule, saved):
    op, w = define(lambda x: x + 1, rule), at.Variable(X)
    with at.GradientTape() as tape:
        x = w + 1
        y = op(x)
        z = y + 1
    memory = {name: weakref.ref(np.asarray(t).base) for name, t in {"x": x, "y": y}.items()}
    del x, y
    assert "".join(name for name, reference in memory.items() if reference() is not None) == saved
    assert tape.gradient(z, w).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("rule", "wrt", "message"),
    [
        (lambda g, z: g, None, "names 'z'.*x, c, out"),
        (lambda g, shapes: g, None, "names 'shapes'"),
        (lambda op, grad: grad, None, "names 'grad'"),
        (lambda *args: args, None, "without \\*args"),
        (lambda: 0, None, "upstream"),
        (lambda g: g, "c", "no input 'c'"),
    ],
)
def test_a_rule_that_does_not_fit_is_refused_when_it_is_registered(rule, wrt, message):
    define(lambda x, *, c=1: x)
    with pytest.raises(ValueError, match=message):
        at.register_gradient("mine", wrt=wrt)(rule)


@pytest.mark.parametrize("elementwise", [False, True])
@pytest.mark.parametrize(
    "rule",
    [lambda g: g, lambda g: (g, g, g), lambda g: (g.sum(), g), lambda g: (g[None], g), lambda g: ("g", g)],
)
def test_a_wrong_count_or_shape_names_the_op(rule, elementwise):
    with pytest.raises(at.GradientError, match="rule for 'mine' returned"):
        slope(define(add, rule, elementwise=elementwise), X, X)


def test_an_op_that_broadcasts_must_sum_its_gradient():
    with pytest.raises(at.GradientError, match="sum over the broadcast axes"):
        slope(define(add, lambda g: (g, g)), 1.0, X)


@pytest.mark.parametrize("leave", [np.asarray, at.Tensor.numpy, at.Tensor.item, float])
def test_a_rule_on_plain_values_is_right_once_and_refuses_a_second_order(leave):
    op = define(lambda x: special.j0(x), lambda g, x: -g * special.j1(leave(x)))
    assert_allclose(at.grad(op)(2.0), -special.j1(2.0))
    with pytest.raises(at.GradientError, match="'mine' cannot be differentiated"):
        at.grad(at.grad(lambda x: x * op(x)))(2.0)
    # Only the upstream depends on `a`, and it stayed on the tape.
    assert_allclose(at.grad(lambda a: at.grad(lambda x: a * op(x))(2.0))(1.0), -special.j1(2.0))


def test_an_op_without_a_rule_raises_only_on_the_path_until_it_is_declared_flat():
    op = define(lambda x: np.floor(x))
    assert at.grad(lambda x: (op(x), x * op(2.5))[1])(1.5) == 2
    with pytest.raises(at.GradientError, match=r"'mine'.*register_gradient.*not_differentiable"):
        at.grad(lambda x: x * op(x))(1.5)
    at.not_differentiable("mine")
    at.not_differentiable("mine")
    assert at.grad(lambda x: x * op(x))(1.5) == 1
    with pytest.raises(ValueError, match="replace=True"):
        at.register_gradient("mine")(lambda g: g)


# Registering again


def test_a_second_registration_needs_replace():
    op = define(lambda x: 2 * x, lambda g: 2 * g)
    for again in (
        lambda: define(lambda x: 3 * x),
        lambda: define(lambda x: x, name="exp"),
        lambda: at.register_gradient("mine")(lambda g: 3 * g),
        lambda: at.register_gradient("mine", wrt="x")(lambda g: 3 * g),
        lambda: at.register_gradient("exp")(lambda g: g),
        lambda: at.not_differentiable("mine"),
    ):
        with pytest.raises(ValueError, match="replace=True"):
            again()
    w = at.Variable(1.0)
    with at.GradientTape() as tape:
        y = op(w)
    at.register_gradient("mine", replace=True)(lambda g: 5 * g)
    assert (tape.gradient(y, w).item(), at.grad(op)(1.0)) == (2, 5)


def test_a_built_in_rule_can_be_replaced_for_one_input():
    at.register_gradient("multiply", wrt="x", replace=True)(lambda g: 7 * g)
    assert at.grad(np.multiply, (0, 1))(2.0, 3.0) == (7, 2)


def test_another_body_does_not_inherit_the_rule():
    define(lambda x: 2 * x, lambda g: 2 * g)
    op = define(lambda x: 3 * x, replace=True)
    with pytest.raises(at.GradientError, match="no gradient"):
        at.grad(op)(1.0)
    at.register_gradient("mine")(lambda g: 3 * g)
    assert at.grad(op)(1.0) == 3


def test_notebook_cells_can_run_again():
    body = "@at.define_op('mine')\ndef mine(x):\n    return {} * x\n"
    rule = "@at.register_gradient('mine')\ndef mine_gradient(g):\n    return {} * g\n"
    notebook = {"at": at, "__name__": "__main__"}
    for cell, factor in [(body + rule, 2), (body + rule, 2), (body + rule, 3), (body, 3), (rule, 3)]:
        exec(cell.format(factor, factor), notebook)
        assert at.value_and_grad(notebook["mine"])(1.0) == (factor, factor)


def test_registered_ops():
    before = at.registered_ops()
    assert {"add", "exp", "matmul", "sum", "tanh"} <= set(before)
    define(add)
    assert at.registered_ops() == sorted([*before, "mine"])


# Overrides


@pytest.mark.parametrize("name", ["round", "rint", "floor", "sign", "exp", "absolute"])
def test_an_override_applies_to_what_is_recorded_inside(name):
    f, w = getattr(np, name), at.Variable(X)
    with at.GradientTape(persistent=True) as tape:
        before = f(w)
        with at.override_gradient(name, lambda g: 5 * g):
            inside = f(w)
            usual = tape.gradient(before, w)
        after = f(w)
    assert tape.gradient(inside, w).tolist() == [5, 5, 5]
    assert_array_equal(usual, slope(f, X))
    assert_array_equal(tape.gradient(after, w), usual)


def test_overrides_nest_end_on_an_error_and_stay_in_their_thread():
    op = define(lambda x: x + 0)
    gradient = at.grad(lambda x: op(np.sin(x)))
    with at.override_gradient("mine", lambda g: 2 * g), ThreadPoolExecutor(1) as pool:
        with pytest.raises(ZeroDivisionError), at.override_gradient("mine", lambda g: 3 * g):
            with at.override_gradient("sin", lambda g: 5 * g):
                assert gradient(0.0) == 15
                assert pool.submit(at.grad(np.sin), 0.0).result() == 1
            raise ZeroDivisionError
        assert gradient(0.0) == 2
    with pytest.raises(at.GradientError, match="no gradient"):
        gradient(0.0)


@pytest.mark.parametrize("size", [3, 10_000])
def test_guided_backpropagation(size):
    x, upstream = np.random.default_rng(0).normal(size=(2, size))
    with at.override_gradient("relu", lambda g, out: g * (g > 0) * (out > 0)):
        found = slope(lambda x: at.nn.relu(x) * upstream, x)
    assert_array_equal(found, np.where((x > 0) & (upstream > 0), upstream, 0))


def test_an_override_of_a_broadcasting_op_to_second_order():
    with at.override_gradient("hypot", lambda g, x, y, out: (g * x / out, g * y / out)):
        check_gradients(np.hypot, X, X[:, None])


@pytest.mark.parametrize(("name", "message"), [("tanhh", "Did you mean 'tanh'"), ("std", "composite")])
def test_an_unknown_name_or_a_composite_is_refused(name, message):
    with pytest.raises(at.AutotapeError, match=message), at.override_gradient(name, lambda g: g):
        pass
    for register in (at.register_gradient, at.not_differentiable):
        with pytest.raises(at.AutotapeError, match=message):
            register(name)


def test_loading_a_submodule_outdates_no_compiled_code():
    code = (
        "import autotape as at; from autotape.core.registry import changes; at.grad(at.sin)(1.0); "
        "before = changes['registry']; at.linalg, at.fft, at.special, at.nn, at.sparse; "
        "assert changes['registry'] == before"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
