"""Where zero meets infinity, a derivative is the true one or is not finite, in every mode."""

import numpy as np
import pytest
from scipy import special

import autotape as at

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
A = np.array([[1.0, 2.0], [0.0, 3.0]])


def forward(f):
    def gradient(x):
        return np.stack([at.jvp(f, (x,), (unit,))[1] for unit in np.eye(x.size).reshape(-1, *x.shape)])

    return lambda x: gradient(x).reshape(x.shape)


def in_scan(f):
    return lambda x: at.scan(lambda total, _: (total + f(x) / 2, None), 0.0, length=2)[0]


def in_while(f):
    return lambda x: at.while_loop(lambda s: s[0] < 1, lambda s: (s[0] + 1, s[1] + f(x)), (0, 0.0))[1]


def on_replicas(f):
    device = at.ParallelDevice(2)
    return lambda x: device.mean(f(x * device.pack([1.0, 1.0])))


FIRST_ORDER = {
    "eager": at.grad,
    "compiled": lambda f: at.function(at.grad(f)),
    "vmap": lambda f: lambda x: at.vmap(at.grad(f))(np.stack([x, x]))[1],
    "forward": forward,
    "compiled forward": lambda f: at.function(forward(f)),
    "compiled call": lambda f: at.grad(at.function(f)),
    "scan": lambda f: at.function(at.grad(in_scan(f))),
    "while": lambda f: at.function(at.grad(in_while(f))),
    "recomputed": lambda f: at.grad(at.recompute_grad(f)),
    "replicas": lambda f: at.grad(on_replicas(f)),
    "compiled replicas": lambda f: at.function(at.grad(on_replicas(f))),
}
SECOND_ORDER = {
    "eager": at.hessian,
    "compiled": lambda f: at.function(at.hessian(f)),
    "forward over reverse": lambda f: lambda x: at.jacobian(lambda y: np.tile(at.grad(f)(y), 2))(x)[: x.size],
    "compiled gradient": lambda f: at.jacobian(at.function(at.grad(f))),
    "scan": lambda f: at.function(at.hessian(in_scan(f))),
}
QUICK = ("eager", "compiled", "forward")


def modes(table):
    return [pytest.param(table[n], id=n, marks=[] if n in QUICK else pytest.mark.slow) for n in table]


def matern(distances):
    return np.sum((1 + distances) * np.exp(-distances))


def expanded_distances(x):
    squares = x * x
    return np.sqrt(np.maximum(squares[:, None] - 2 * x[:, None] @ x[None] + squares, 0))


def overwritten(x):
    y = np.sqrt(x)
    y[0] = 1
    return np.sum(y)


user_root = at.define_op("test_poles.root", elementwise=True)(lambda x: x**0.5)
at.register_gradient("test_poles.root")(lambda g, out: g / (2 * out))

shifted_root = at.define_op("test_poles.shifted_root", elementwise=True, domain=(3, 5))(
    lambda x: (x - 2) ** 0.5
)
at.register_gradient("test_poles.shifted_root")(lambda g, out: g / (2 * out))

# The function, the point and the true gradient.
UNKNOWN = {
    "an undeclared pole": (lambda x: np.sum(np.cos(shifted_root(x))), [2.0, 2 + np.pi**2], [-0.5, 0]),
    "logaddexp of log": (lambda x: np.sum(np.logaddexp(np.log(x), 0.0)), [0.0, 1.0], [1, 0.5]),
    "logsumexp of log": (lambda x: at.logsumexp(np.log(x)), [0.0, 1.0], [1, 1]),
    "softmax of log": (lambda x: at.nn.softmax(np.log(x))[0], [0.0, 1.0], [1, 0]),
    "arccos squared": (lambda x: np.sum(np.arccos(x) ** 2), [1.0, 0.0], [-2, -np.pi]),
    "cos of root": (lambda x: np.sum(np.cos(np.sqrt(x))), [0.0, np.pi**2], [-0.5, 0]),
    "cos of a user's root": (lambda x: np.sum(np.cos(user_root(x))), [0.0, np.pi**2], [-0.5, 0]),
    "cancelling terms": (lambda x: matern(np.sqrt(x)), [0.0, 0.0], [-0.5, -0.5]),
    "square of a sum": (lambda x: np.sum(np.sqrt(x)) ** 2, [0.0, 0.0], [1, 1]),
    "cumprod": (lambda x: np.cumprod(np.sqrt(x) * np.ones(2))[1], [0.0], [1]),
    "dot product": (lambda x: np.sqrt(x) @ np.sqrt(x), [0.0, 1.0], [1, 1]),
    "through a product": (lambda x: np.sum((A @ np.sqrt(x)) ** 2), [0.0, 0.0], [1, 13]),
    "two roots": (lambda x: np.sum(np.sqrt(x) * np.sqrt(4 * x)), [0.0, 1.0], [2, 2]),
    "cube of cbrt": (lambda x: np.sum(np.cbrt(x) ** 3), [0.0, 1.0], [1, 1]),
    "power of power": (lambda x: np.sum((x**0.25) ** 4), [0.0, 1.0], [1, 1]),
    "two reciprocals": (lambda x: np.sum(1 / (1 + 1 / x)), [0.0, 1.0], [1, 0.25]),
    "expit of logit": (lambda x: np.sum(special.expit(special.logit(x))), [0.0, 1.0], [1, 1]),
    "erf of erfinv": (lambda x: np.sum(special.erf(special.erfinv(x))), [-1.0, 1.0], [1, 1]),
    "opposite poles": (lambda x: np.sum(np.arccos(x) ** 2 + np.cos(np.sqrt(1 - x))), [1.0], [-1.5]),
    "differences": (lambda x: np.sum(np.cos(np.sqrt(np.diff(x)))), [0.0] * 3, [0.5, 0, -0.5]),
}
TRUE = {
    "square of a root": (lambda x: np.sum(np.sqrt(x) ** 2), [0.0, 2.0], [1, 1]),
    "root times root": (lambda x: np.sum(0.5 * np.sqrt(x) * np.sqrt(x)), [0.0, 2.0], [0.5, 0.5]),
    "scaled root": (lambda x: np.sum((np.sqrt(x)[:, None] / A[0]) ** 2), [0.0, 2.0], [1.25, 1.25]),
    "cube of a root": (lambda x: np.sum(np.sqrt(x) ** 3), [0.0, 4.0], [0, 3]),
    "where": (lambda x: np.sum(np.where(x > 0, 1 / np.sqrt(x), 0)), [0.0, 1.0], [0, -0.5]),
    "slice": (lambda x: np.sum(np.log(x)[1:]), [0.0, 1.0], [0, 1]),
    "gather": (lambda x: np.sum(np.log(x)[np.array([1, 1])]), [0.0, 1.0], [0, 2]),
    "overwritten": (overwritten, [0.0, 1.0], [0, 0.5]),
    "max": (lambda x: np.max(np.sqrt(x)), [0.0, 1.0], [0, 0.5]),
    "sort": (lambda x: np.sort(np.sqrt(x))[-1], [0.0, 1.0], [0, 0.5]),
    "clip": (lambda x: np.sum(np.clip(np.log(x), -5, 5)), [0.0, 1.0], [0, 1]),
    "cumsum": (lambda x: np.cumsum(np.sqrt(x))[0], [1.0, 0.0], [0.5, 0]),
    "constant zero": (lambda x: np.sum(np.array([0.0, 1.0]) * np.sqrt(x)), [0.0, 4.0], [0, 0.25]),
    "zero in a product": (lambda x: (A @ np.sqrt(x))[1], [0.0, 1.0], [0, 1.5]),
    "smooth zero": (lambda x: np.sum(x * np.sqrt(x)), [0.0, 4.0], [0, 3]),
    "smooth quotient": (lambda x: np.sum(x / (1 + x) * np.sqrt(x)), [0.0, 1.0], [0, 0.5]),
    "smooth numerator": (lambda x: np.sum(x / (1 + np.sqrt(x))), [0.0, 1.0], [1, 0.375]),
    "no pole for this exponent": (lambda x: np.sum((x ** np.array([1.0, 2.0])) ** 2), [0.0, 0.0], [0, 0]),
    "overflow": (lambda x: np.sum(1 / (1 + np.exp(-x))), [-900.0, 0.0], [0, 0.25]),
    "a user's root masked": (lambda x: np.sum(np.where(x > 2, shifted_root(x), 0)), [2.0, 3.0], [0, 0.5]),
    "zero time": (
        lambda x: np.sum(np.exp(-x[0] / (x[1] * np.arange(2.0)))),
        [1.0, 1.0],
        [-1 / np.e, 1 / np.e],
    ),
    "hill": (lambda x: np.sum(1 / (1 + np.arange(2.0) ** -x)), [1.0, 1.0], [0, 0]),
    "underflow": (lambda x: np.sum(np.logaddexp(np.log(np.exp(x)), 0)), [-900.0, 0.0], [0, 0.5]),
    "distances": (lambda x: matern(np.sqrt((x[:, None] - x) ** 2)), [0.0, 1.0], [2 / np.e, -2 / np.e]),
    "expanded distances": (lambda x: matern(expanded_distances(x)), [0.5, 1.5], [2 / np.e, -2 / np.e]),
}


def check(derivative, point, truth, may_be_unknown):
    found = np.asarray(derivative(np.array(point)))
    is_known = np.isfinite(found) | (not may_be_unknown)
    np.testing.assert_allclose(np.where(is_known, found, truth), truth, atol=1e-12)


@pytest.mark.parametrize("mode", modes(FIRST_ORDER))
@pytest.mark.parametrize("name", UNKNOWN)
def test_an_indeterminate_gradient_is_true_or_not_finite(name, mode):
    f, point, truth = UNKNOWN[name]
    check(mode(f), point, truth, may_be_unknown=True)


@pytest.mark.parametrize("mode", modes(FIRST_ORDER))
@pytest.mark.parametrize("name", TRUE)
def test_a_gradient_at_a_harmless_pole_is_true(name, mode):
    f, point, truth = TRUE[name]
    check(mode(f), point, truth, may_be_unknown=False)


BOUNDARIES = {
    "call": at.function,
    "recompute": at.recompute_grad,
    "cond": lambda f: lambda x: at.cond(x[1] > -1, f, lambda x: x, x),
    "scan": lambda f: lambda x: at.scan(lambda _, row: (None, f(row)), None, x)[1],
    "carry": lambda f: lambda x: at.scan(lambda c, _: (f(c), None), x, length=1)[0],
    "while": lambda f: lambda x: at.while_loop(lambda s: s[0] < 1, lambda s: (s[0] + 1, f(s[1])), (0, x))[1],
    "vmap": at.vmap,
}


@pytest.mark.parametrize("mode", modes({name: FIRST_ORDER[name] for name in (*QUICK, "compiled forward")}))
@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_the_kind_of_a_zero_crosses_loops_branches_and_calls(boundary, mode):
    inside, point = BOUNDARIES[boundary], [0.0, np.pi**2]
    check(mode(lambda x: np.sum(np.cos(inside(np.sqrt)(x)))), point, [-0.5, 0], may_be_unknown=True)
    check(mode(lambda x: np.sum(inside(np.cos)(np.sqrt(x)))), point, [-0.5, 0], may_be_unknown=True)
    check(mode(lambda x: inside(np.sqrt)(x)[1]), [0.0, 1.0], [0, 0.5], may_be_unknown=False)
    check(mode(lambda x: inside(np.exp)(np.sqrt(x))[1]), [0.0, 1.0], [0, np.e / 2], may_be_unknown=False)
    check(mode(lambda x: np.sum(np.cos(inside(np.sqrt)(x * x)))), [0.0, np.pi], [0, 0], may_be_unknown=False)


def residual(w):
    return A @ w - A @ np.ones(2)


TRUE_HESSIANS = {
    "norm": (lambda w: np.linalg.norm(residual(w)) ** 2, [1.0, 1.0], 2 * A.T @ A),
    "scaled norm": (lambda x: np.exp(-((np.linalg.norm(x) / 2) ** 2)), [0.0, 0.0], -0.5 * np.eye(2)),
    "norm times norm": (lambda x: 0.5 * np.linalg.norm(x) * np.linalg.norm(x), [0.0, 0.0], np.eye(2)),
    "root": (lambda x: np.sqrt(np.sum(x * x)) ** 2, [0.0, 0.0], 2 * np.eye(2)),
    "abs": (lambda x: np.sum(abs(x) ** 2), [0.0, 1.0], 2 * np.eye(2)),
    "power of abs": (lambda x: np.sum(np.power(abs(x), 2.0)), [0.0, 1.0], 2 * np.eye(2)),
    "cube of abs": (lambda x: np.sum(abs(x) ** 3), [0.0, 1.0], np.diag([0, 6])),
    "spectrum": (lambda x: np.sum(abs(np.fft.fft(x)) ** 2), [1.0, 1.0], 4 * np.eye(2)),
    "hypot": (lambda x: np.hypot(x[0], x[1]) ** 2, [0.0, 0.0], 2 * np.eye(2)),
    "std": (lambda x: np.std(x) ** 2, [1.0, 1.0], [[0.5, -0.5], [-0.5, 0.5]]),
    "huber": (
        lambda x: np.sum(np.where(abs(x) < 1, abs(x) ** 2 / 2, abs(x) - 0.5)),
        [0, 2.0],
        np.diag([1, 0]),
    ),
    "true kink": (lambda x: np.sum(abs(x) + x * abs(x)), [0.0, 1.0], np.diag([0, 2])),
    "masked root": (lambda x: np.sum(np.where(x > 0, np.sqrt(x), 0)), [0.0, 1.0], np.diag([0, -0.25])),
    "distances": (
        lambda x: matern(np.sqrt((x[:, None] - x) ** 2)),
        [0.0, 2.0],
        np.array([[2, -2], [-2, 2]]) / np.e**2,
    ),
}
UNKNOWN_HESSIANS = {
    "cos of abs": (lambda x: np.sum(np.cos(abs(x))), [0.0, np.pi], np.diag([-1, 1])),
    "matern": (lambda x: (1 + np.linalg.norm(x)) * np.exp(-np.linalg.norm(x)), [0.0, 0.0], -np.eye(2)),
    "cos of norm": (lambda x: np.cos(np.linalg.norm(x)), [0.0, 0.0], -np.eye(2)),
    "cos of root": (lambda x: np.cos(np.sqrt(x @ x)), [0.0, 0.0], -np.eye(2)),
    "cos of std": (lambda x: np.cos(np.std(x)), [1.0, 1.0], [[-0.25, 0.25], [0.25, -0.25]]),
    "unknown gradient": (lambda x: np.sum(np.cos(np.sqrt(x))), [0.0, 0.0], np.eye(2) / 12),
    "two norms": (
        lambda w: np.linalg.norm(residual(w)) * np.linalg.norm(residual(w)),
        [1.0, 1.0],
        2 * A.T @ A,
    ),
}


@pytest.mark.parametrize("mode", modes(SECOND_ORDER))
@pytest.mark.parametrize("name", [*TRUE_HESSIANS, *UNKNOWN_HESSIANS])
def test_a_hessian_at_a_kink(name, mode):
    f, point, truth = (TRUE_HESSIANS | UNKNOWN_HESSIANS)[name]
    check(mode(f), point, truth, may_be_unknown=name in UNKNOWN_HESSIANS)


def test_only_the_elements_in_doubt_are_lost():
    for wrap in (lambda f: f, at.function):
        found = wrap(at.grad(lambda x: np.sum(np.cos(np.sqrt(x)))))(np.array([0.0, 1.0]))
        np.testing.assert_allclose(found, [np.nan, -np.sin(1) / 2])


def test_a_root_that_is_a_source_keeps_its_own_gradient():
    x = at.Variable([0.0, 4.0])
    with at.GradientTape() as tape:
        root = np.sqrt(x)
        y = np.sum(root**2)
    assert tape.gradient(y, root).tolist() == [0, 4]


def test_one_compiled_function_serves_points_on_and_off_the_pole():
    slope = at.function(at.grad(lambda x: matern(np.sqrt((x[0] - x[1]) ** 2))))
    for distance in (1.0, 0.0, 1.0):
        np.testing.assert_allclose(slope(np.array([distance, 0])), np.array([-1, 1]) * distance / np.e)


def test_detect_nan_names_an_unknown_gradient_and_accepts_a_harmless_one():
    with at.detect_nan():
        at.grad(TRUE["distances"][0])(np.array([0.0, 1.0]))
        with pytest.raises(FloatingPointError, match="a slope of zero met an infinite one"):
            at.grad(lambda x: np.cos(np.sqrt(x)))(0.0)


def test_a_nan_elsewhere_leaves_an_infinite_input_its_gradient():
    gradient = at.function(at.grad(lambda x: np.sqrt(abs(x[0])) + np.exp(-abs(x[1]))))
    np.testing.assert_array_equal(gradient(np.array([np.inf, np.nan])), [0, np.nan])


@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
def test_angles_between_normalised_rows(wrap):
    def angles(p, mask):
        q = p / np.linalg.norm(p, axis=1, keepdims=True)
        return np.sum(mask * np.arccos(np.clip(q @ q.T, -1, 1)) ** 2)

    p, gradient = np.array([[1.0, 0.0], [3.0, 4.0]]), wrap(at.grad(angles))
    np.testing.assert_allclose(gradient(p, np.ones((2, 2))), gradient(p, 1 - np.eye(2)))


@pytest.mark.parametrize("mode", QUICK)
def test_a_slope_that_underflows_hides_a_pole(mode):
    check(FIRST_ORDER[mode](lambda x: np.sum(np.tanh(np.sqrt(x) + 1000))), [0.0, 1.0], [0, 0], False)
