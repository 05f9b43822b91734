"""The test kit's own tests: it catches planted faults, and raises no false alarms."""

import contextlib
import itertools
import subprocess
import sys
import tracemalloc
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st
from scipy import optimize

import autotape as at
from autotape.core.dispatch import is_tracing
from autotape.core.registry import OPS
from autotape.testing import (
    axes,
    broadcastable_shapes,
    check_gradients,
    check_op,
    growth,
    indices,
    matrices,
    shapes,
    tensors,
)
from autotape.testing.cases import Cases
from autotape.testing.large import LARGE_PROPERTIES
from autotape.testing.report import Skipped
from autotape.testing.subject import subject_of
from autotape.testing.trial import Trial


def sine(x):
    return np.sin(x)


def product(x, y):
    return x * np.sin(y)


def mutating(x):
    x *= 2
    return x


def soft_clip(x, *, limit=1.0):
    return limit * np.tanh(x / limit)


def summed_to(g, x):
    g = g.sum(tuple(range(g.ndim - x.ndim)))
    return g.sum(tuple(i for i in range(x.ndim) if x.shape[i] == 1), keepdims=True)


def averaged_to(g, x):
    return summed_to(g, x) * (x.size / g.size if g.size else 1)


def slightly_off_in_one_place(g, x):
    return g * np.cos(x) * np.where(np.arange(x.size) == 5, 1.0005, 1).reshape(x.shape)


FIRST, SECOND = "derivative of order 1", "derivative of order 2"
FAULTS = {
    "0.05% off": (sine, lambda g, x: g * np.cos(x) * 1.0005, FIRST),
    "0.05% off in one element": (sine, slightly_off_in_one_place, FIRST),
    "0.05% off beside a large offset": (
        lambda x: 1e6 + np.sin(x),
        lambda g, x: g * np.cos(x) * 1.0005,
        FIRST,
    ),
    "wrong for negative inputs": (lambda x: x * abs(x), lambda g, x: g * 2 * x, FIRST),
    "wrong far from zero": (sine, lambda g, x: g * np.cos(np.clip(x, -15, 15)), FIRST),
    "NaN at exactly zero": (lambda x: x**3, lambda g, x, out: g * 3 * out / x, "gives +nan"),
    "wrong at rank 0": (sine, lambda g, x: g * np.cos(x) * (1 if x.ndim else 2), FIRST),
    "wrong at rank 3": (sine, lambda g, x: g * np.cos(x) * (2 if x.ndim == 3 else 1), FIRST),
    "wrong under broadcasting": (
        product,
        lambda g, x, y: (summed_to(g * np.sin(y), x), averaged_to(g * x * np.cos(y), y)),
        f"{FIRST} with respect to y",
    ),
    "ignores broadcasting": (product, lambda g, x, y: (g * np.sin(y), g * x * np.cos(y)), "returned shape"),
    "wrong at second order": (sine, lambda g, x: g * at.stop_gradient(np.cos(x)), SECOND),
    "detaches the upstream": (sine, lambda g, x: at.stop_gradient(g) * np.cos(x), f"{SECOND}.* upstream"),
    "ignores the upstream": (sine, lambda g, x: np.cos(x), FIRST),
    "permutes the upstream": (sine, lambda g, x: g.ravel()[::-1].reshape(g.shape) * np.cos(x), FIRST),
    "clips the upstream": (sine, lambda g, x: np.clip(g, -50, 50) * np.cos(x), "linear"),
    "swaps the gradients": (lambda x, y: x - y, lambda g, x, y: (summed_to(-g, x), summed_to(g, y)), FIRST),
    "drops a gradient": (product, lambda g, x, y: (summed_to(g * np.sin(y), x), None), f"{FIRST}.* y"),
    "forgets an output": (lambda x: (np.sin(x), np.cos(x)), lambda g, x: g[0] * np.cos(x), FIRST),
    "forgets an attribute": (soft_clip, lambda g, out: g * (1 - out**2), "attributes={'limit': "),
    "raises on empty inputs": (lambda x: x.sum(), lambda g, x: at.full(x.shape, g) + 0 // x.size, "ZeroDiv"),
    "has no rule": (sine, None, "no gradient"),
    "mutates its input": (mutating, lambda g: 2 * g, "mutates its input x"),
    "loses its digits in float32": (lambda x: (x + 1e6) - 1e6, lambda g: g, "float32"),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.slow
def test_planted_fault_is_caught(define, fault):
    body, rule, message = FAULTS[fault]
    with pytest.raises(AssertionError, match=message):
        check_op(define(body, rule))


def test_faults_of_functions_are_caught():
    def writes(x):
        x[...] = 7.0
        return x

    calls = itertools.count()
    with pytest.raises(AssertionError, match="mutates its input x"):
        check_op(writes)
    with pytest.raises(AssertionError, match="one call and the next"):
        check_op(lambda x: x + next(calls))
    with pytest.raises(AssertionError, match="strided"):
        check_op(lambda x: x * (1 if np.asarray(at.stop_gradient(x)).flags.forc else 2))


def test_a_built_in_op_must_give_numpys_result(monkeypatch):
    monkeypatch.setattr(OPS["floor"], "compute", np.trunc)
    with pytest.raises(AssertionError, match="between the op and NumPy"):
        check_op("floor")


def test_a_wrong_shape_function_is_caught(define):
    with pytest.raises(AssertionError, match="shape function"):
        check_op(define(sine, lambda g, x: g * np.cos(x), shape=lambda x: (x.shape[::-1], x.dtype)))


def test_a_fault_in_scalar_code_is_caught(define):
    with pytest.raises(AssertionError, match=f"{FIRST} with respect to y"):
        check_op(define(product, lambda g, x, y: (g * np.sin(y), g * np.cos(y)), elementwise=True))


def test_only_the_orders_asked_for_are_checked(define):
    op = define(sine, lambda g, x: g * at.stop_gradient(np.cos(x)))
    check_op(op, order=1)
    check_gradients(op, 0.7, order=1)


def cube_root_by_search(x):
    roots = [optimize.brentq(lambda r, v=v: r**3 + r - v, -9, 9, xtol=1e-9) for v in x.flat]
    return np.reshape(roots, x.shape).astype(x.dtype)


def two_dimensional(a, b):
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError("matrices only")
    return a @ b


SOUND = {
    "soft_clip": (soft_clip, lambda g, out, limit: g * (1 - (out / limit) ** 2), {}),
    "scalar code": (product, lambda g, x, y: (g * np.sin(y), g * x * np.cos(y)), {"elementwise": True}),
    "domain": (lambda x: np.log(x), lambda g, x: g / x, {"domain": (0, np.inf)}),
    "undeclared domain": (lambda x: np.sqrt(x), lambda g, out: g / (2 * out), {}),
    "matrices": (two_dimensional, lambda g, a, b: (g @ b.T, a.T @ g), {}),
    "two outputs": (lambda x: (np.sin(x), np.cos(x)), lambda g, out: g[0] * out[1] - g[1] * out[0], {}),
    "integer input": (
        lambda x, n: x * n,
        lambda g, x, n: (summed_to(g * n, x), None),
        {"domain": (None, range(5))},
    ),
    "root finder": (cube_root_by_search, lambda g, out: g / (3 * out**2 + 1), {}),
    "steep": (lambda x: np.tanh(1e4 * x), lambda g, out: g * 1e4 * (1 - out**2), {}),
    "large offset": (lambda x: 1e9 + np.sin(x), lambda g, x: g * np.cos(x), {}),
    "kinks": (lambda x: np.clip(x, -1, 1), lambda g, x: g * (abs(x) < 1), {}),
}


@pytest.mark.parametrize("name", SOUND)
@pytest.mark.slow
def test_sound_op_passes(define, name):
    body, rule, options = SOUND[name]
    check_op(define(body, rule, **options))


@pytest.mark.slow
def test_functions_and_names_need_no_strategy():
    check_op(lambda x, w, b, scale=2.0: np.tanh(x @ w + b) * scale)
    check_op(at.std)
    check_op("var")
    check_op(at.sin, tensors(3), order=3)


def detached_when_large(g, x):
    return g * np.cos(x) * (x.size <= 2**18)


def wrong_at_the_end_when_large(g, x):
    return g * np.cos(x) * (np.arange(x.size) != 2**18).reshape(x.shape)


def raises_when_large(g, x):
    return g * np.cos(x) + 0 // (x.size <= 2**16)


def wrong_when_compiled_and_large(g, x):
    return g * np.cos(x) * (1 + (is_tracing() and x.size > 2**18))


@pytest.fixture
def unhurried(monkeypatch):
    """How far the inputs grow must not depend on how busy the machine is."""
    monkeypatch.setattr(growth, "_MOST_SECONDS", 1e9)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (detached_when_large, r"(?s)along a random line.*input shapes +\(2, 131073\)"),
        (lambda g, x: g * np.cos(x) * (1.0005 if x.size > 2**18 else 1), "along a random line"),
        (wrong_at_the_end_when_large, "along a random line"),
        (raises_when_large, "ZeroDivisionError"),
        (wrong_when_compiled_and_large, "gradient of x differs between the op and the compiled op"),
    ],
)
def test_a_fault_that_needs_large_inputs_is_caught(define, unhurried, rule, message):
    with pytest.raises(AssertionError, match=message):
        check_op(define(sine, rule), order=1, max_examples=1)


LARGE_AND_SOUND = {
    "jumps": lambda x: np.floor(1000 * x) + x * x,
    "a sum over kinks": lambda x: abs(np.sin(50 * x)).sum(),
    "poles": lambda x: np.tan(x) / x,
    "overflow": lambda x: np.prod(2 * x),
    "underflow": lambda x: np.cumprod(x / 4),
    "a long sum that cancels": lambda x: np.cumsum(x - x.mean()),
    "ties nearby": lambda x: np.sort(x, axis=None),
    "rounding inside": lambda x: through_float32(x),
    "results in float32": lambda x: np.sin(x).astype(np.float32).sum(),
    "not finite in places": lambda x, y: np.log(x) * y,
}


@pytest.mark.parametrize("name", LARGE_AND_SOUND)
@pytest.mark.slow
def test_large_inputs_raise_no_false_alarm(unhurried, name):
    cases = Cases(subject_of(LARGE_AND_SOUND[name]), {})
    with np.errstate(all="ignore"):
        (example,) = growth.grown_examples(cases, 1)
        assert example.inputs[0].size > growth.LAST_THRESHOLD
        for check in LARGE_PROPERTIES:
            with contextlib.suppress(Skipped):
                check(Trial(cases.subject, example, 1, True, example.inputs[0].size))


@pytest.mark.parametrize(
    ("seconds", "least", "most"),
    [(lambda n: 1e-4 * n, 500, 2500), (lambda n: 1e-7 * n**3, 30, 140), (lambda n: 1e-6 * 1.2**n, 40, 72)],
)
def test_inputs_stop_growing_before_an_op_is_slow(define, monkeypatch, seconds, least, most):
    sizes = []

    def body(x):
        sizes.append(x.size)
        return np.sin(x)

    clock = SimpleNamespace(perf_counter=lambda: sum(map(seconds, sizes)))
    monkeypatch.setattr(growth, "time", clock)
    check_op(define(body, lambda g, x: g * np.cos(x)), order=1, max_examples=1)
    assert least <= max(sizes) <= most


def test_inputs_stop_growing_before_an_op_takes_much_memory(define, unhurried):
    sizes = []

    def body(x):
        sizes.append(x.size)
        assert x.size < 20_000
        return np.sin(x) + np.zeros((x.size, x.size), x.dtype)[:1, :1].sum()

    check_op(define(body, lambda g, x: g * np.cos(x)), order=1, max_examples=1)
    assert 2**24 < 8 * max(sizes) ** 2 <= 2**28 and not tracemalloc.is_tracing()


def test_an_op_may_refuse_large_inputs(define, unhurried):
    def body(x):
        if x.size > 1000:
            raise ValueError("too many")
        return np.sin(x)

    check_op(define(body, lambda g, x: g * np.cos(x)), order=1, max_examples=1)
    with pytest.raises(AssertionError, match="along a random line"):
        check_op(define(body, lambda g, x: g * np.cos(x) * (x.size < 400)), order=1, max_examples=1)


@pytest.mark.slow
def test_a_loop_over_the_elements_is_not_compiled_at_length():
    check_op(lambda x: sum(np.sin(v) for v in x.ravel()) + x.sum(), order=1, max_examples=1)


def test_it_asks_for_a_strategy_or_a_domain(define):
    with pytest.raises(AssertionError, match="pass strategy="):
        check_op(define(lambda x: x.reshape(7, 5), lambda g, x: g.reshape(x.shape)))
    with pytest.raises(AssertionError, match="Declare domain="):
        check_op(define(lambda x: np.log(-1 - x * x), lambda g, x: g))


def test_a_strategy_and_attributes_are_used(define):
    op = define(lambda x, *, rows: x.reshape(rows, -1), lambda g, x: g.T.reshape(x.shape))
    with pytest.raises(AssertionError, match=FIRST):
        check_op(op, st.tuples(tensors(35)), attributes={"rows": 7})


def test_a_report_holds_a_small_case_that_fails_alike(define):
    op = define(lambda x: x * abs(x), lambda g, x: g * 2 * (x if x.ndim == 2 else abs(x)))
    with pytest.raises(AssertionError) as first:
        check_op(op)
    report, case = str(first.value).split("To reproduce:\n")
    assert report.startswith("planted_0: the derivative of order 1 with respect to x is wrong")
    assert all(part in report for part in ("worst element", "x[", "tape gives", "finite differences give"))
    scope = {"at": at, "np": np, "st": st, "check_op": check_op}
    with pytest.raises(AssertionError) as second:
        exec(case.replace("    ", ""), scope)
    assert str(second.value) == str(first.value)
    assert np.count_nonzero(scope["inputs"][0].numpy()) == 1


def test_the_worst_element_of_a_large_tree_is_named():
    slips = np.zeros((30, 40))
    slips[3, 7], slips[21, 5] = 1e-3, 5e-2

    def f(tree):
        return np.sum(np.sin(tree["w"]) + at.stop_gradient(slips * tree["w"])) * tree["b"]

    with pytest.raises(AssertionError, match=r"worst element +tree\['w'\]\[21, 5\]"):
        check_gradients(f, {"b": 1.0, "w": np.linspace(0, 1, 1200).reshape(30, 40)})


def through_float32(x):
    return np.sin(x.astype(np.float32)).astype(float)


# Functions that fixed steps get wrong, and a point for each.
AWKWARD = {
    "steep": (lambda x: np.tanh(1e6 * x), [3e-7, -1e-6, 0.0]),
    "fast oscillation": (lambda x: np.sin(1e5 * x), [0.3, 1.7]),
    "narrow bump": (lambda x: np.exp(-((x / 1e-5) ** 2)), [1e-5, -4e-6]),
    "small steep step on a slope": (lambda x: x + 1e-6 * np.tanh(1e6 * x), [4e-7]),
    "near a pole": (lambda x: 1 / x, [1e-7, -3e-5]),
    "near the edge of the domain": (np.sqrt, [1e-8, 2.0]),
    "tiny inputs": (np.log, [1e-23, 3e-20]),
    "tiny results": (lambda x: 1e-30 * np.sin(x), [0.4, 2.0]),
    "huge results": (np.exp, [300.0, 1.0, -20.0]),
    "large offset in the result": (lambda x: 1e7 + np.sin(x), [0.4, 2.0]),
    "large offset in the input": (np.sin, [1e6, -3e5]),
    "large offset inside": (lambda x: (np.sin(x) + 1e5) - 1e5, [0.4, 2.0]),
    "near a kink": (lambda x: abs(x) * np.exp(x), [1e-6, -1e-4]),
    "between two kinks": (lambda x: np.clip(x, -1e-5, 1e-5) * np.exp(x), [3e-6]),
    "near a jump": (lambda x: np.floor(x) + x * x, [1 - 1e-6, 2 + 1e-5]),
    "beside a kink": (lambda x: at.nn.relu(x) ** 3 + abs(x), [0.0, 1.0]),
    "beside an infinity": (at.nn.log_softmax, [-np.inf, 1.0, 2.0]),
}


@pytest.mark.filterwarnings("error:nothing was checked")
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_point_passes_and_a_fault_there_does_not(name):
    f, x = AWKWARD[name]
    check_gradients(f, np.array(x))

    def slightly_off(x):
        return 0.9995 * f(x) + 0.0005 * at.stop_gradient(f(x))

    with pytest.raises(AssertionError, match=FIRST):
        check_gradients(slightly_off, np.array(x))


@pytest.mark.filterwarnings("ignore:nothing was checked")
@given(tensors(3), st.integers(-14, 14))
@pytest.mark.slow
def test_no_false_alarm_at_any_scale(x, exponent):
    scale = 10.0**exponent
    check_gradients(lambda x: np.tanh(scale * x), x / scale)
    check_gradients(lambda x: np.sin(x + scale), x)
    check_gradients(lambda x: (np.sin(x) + scale) - scale, x)
    check_gradients(lambda x: abs(x) * np.cos(x), x * scale)
    check_gradients(lambda x: np.log(1 + np.exp(x * exponent)), x)
    check_gradients(through_float32, x)


@pytest.mark.filterwarnings("error:nothing was checked")
def test_a_network_with_many_kinks_passes():
    rng = np.random.default_rng(0)
    x, w, v = rng.normal(size=(64, 20)), rng.normal(size=(20, 100)), rng.normal(size=(100, 5)) / 30
    check_gradients(lambda w, v, y: at.nn.cross_entropy(at.nn.relu(x @ w) @ v, y), w, v, np.arange(64) % 5)


def test_a_point_with_no_derivative_warns():
    with pytest.warns(RuntimeWarning, match="nothing was checked"):
        check_gradients(at.abs, 0.0)
    with pytest.warns(RuntimeWarning, match="nothing was checked"):
        check_gradients(lambda x: x.sum() - x.max() - x.min(), np.ones(3))


def test_a_check_that_could_not_fail_is_refused():
    with pytest.raises(AssertionError, match="nothing to differentiate"):
        check_gradients(np.sin, 1)
    with pytest.raises(AssertionError, match="no result is finite"):
        check_gradients(np.log, -1.0)


@dataclass
class Layer:
    weights: object
    repeats: int


def test_trees_integers_and_other_leaves():
    def f(layer, x, mode):
        assert type(layer.repeats) is int and mode == "tanh"
        for _ in range(layer.repeats):
            x = np.tanh(x @ layer.weights)
        return {"x": x, "top": x.argmax(), "parts": [x[0], 2.0]}

    check_gradients(f, Layer(at.Variable([[0.5, 1.0], [-1.0, 0.3]]), 2), np.float32([0.3, 0.1]), "tanh")


def test_complex_gradients_point_uphill(define):
    z = np.array([1 + 2j, -0.5j])
    check_gradients(define(lambda z: abs(z) ** 2, lambda g, z: 2 * g * z), z)
    with pytest.raises(AssertionError, match=r"z\[0\]\.imag"):
        check_gradients(define(lambda z: abs(z) ** 2, lambda g, z: 2 * g * z.conj()), z)


@given(st.data(), shapes())
def test_strategies_draw_what_numpy_accepts(data, shape):
    x = data.draw(tensors(shape, np.float32, domain=(-1, 0)))
    assert (x.shape, x.dtype) == (shape, np.float32) and ((x > -1) & (x < 0)).all()
    np.zeros(shape).sum(data.draw(axes(len(shape))))
    np.zeros(shape)[data.draw(indices(shape))]
    np.broadcast_shapes(*data.draw(broadcastable_shapes(3)))
    assert (data.draw(tensors(domain="arccosh")) > 1).all()


PATIENT = settings(max_examples=2000, phases=[Phase.generate])


def test_strategies_reach_the_corners():
    find(shapes(), lambda shape: 0 in shape, settings=PATIENT)
    find(broadcastable_shapes(2), lambda pair: np.broadcast_shapes(*pair) not in pair, settings=PATIENT)
    find(tensors(3), lambda x: bool(x[0] == x[1] != 0), settings=PATIENT)


@given(matrices(3, 2), matrices(positive_definite=True))
def test_matrices_are_well_conditioned(wide, definite):
    assert wide.shape == (3, 2) and np.linalg.cond(wide.numpy()) < 4
    assert (definite == definite.T).all() and np.linalg.eigvalsh(definite.numpy()).min() > 0.99


def test_importing_autotape_does_not_import_hypothesis():
    code = "import sys, autotape as at; assert 'hypothesis' not in sys.modules; at.testing.check_op"
    subprocess.run([sys.executable, "-c", code], check=True)
