"""at.minimize and at.curve_fit against SciPy with closed-form derivatives, and Jacobians for SciPy."""

import dataclasses
import math
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize

import autotape as at

pytestmark = pytest.mark.filterwarnings("error")

INF = np.inf
TARGET = np.array([1.0, -2.0, 3.0])
Line = namedtuple("Line", "slope offset")


@dataclasses.dataclass
class Layer:
    w: object
    b: object


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def bowl(x):
    return np.sum((x - TARGET) ** 2)


def tree_bowl(p):
    return bowl(p["w"]) + (p["inner"]["b"] - 5) ** 2


TREE = {"w": np.zeros(3), "inner": {"b": 0.0}}
GRADIENT = {"jac": optimize.rosen_der}
METHODS = {
    **{name: {} for name in ["Nelder-Mead", "Powell", "COBYLA", "COBYQA"]},
    **dict.fromkeys([None, "CG", "BFGS", "L-BFGS-B", "TNC", "SLSQP"], GRADIENT),
    **{name: {**GRADIENT, "hess": optimize.rosen_hess} for name in ["dogleg", "trust-exact"]},
    **{
        name: {**GRADIENT, "hessp": optimize.rosen_hess_prod}
        for name in ["Newton-CG", "trust-ncg", "trust-krylov", "trust-constr"]
    },
}


@pytest.mark.parametrize("method", METHODS)
def test_each_method_takes_the_steps_of_scipy_with_exact_derivatives(method):
    start, ours, theirs = np.array([1.3, 0.7, 0.8]), [], []
    options = {"maxiter": 30} if method in ("COBYLA", "COBYQA") else {}
    found = at.minimize(rosenbrock, start, method, callback=lambda x, *_: ours.append(x), **options)
    expected = optimize.minimize(
        optimize.rosen,
        start,
        method=method,
        callback=lambda x, *_: theirs.append(x.copy()),
        options=options,
        **METHODS[method],
    )
    assert isinstance(found, optimize.OptimizeResult) and set(found) == set(expected)
    assert found.success == expected.success
    assert_allclose(ours[:3], theirs[:3], rtol=1e-6)
    assert_allclose(found.x, expected.x, rtol=1e-4)
    assert start.tolist() == [1.3, 0.7, 0.8]


@pytest.mark.parametrize("method", METHODS)
def test_each_method_gives_trees_to_the_callback_and_the_caller(method):
    seen = []
    found = at.minimize(
        tree_bowl,
        TREE,
        method,
        tol=1e-8,
        callback=lambda intermediate_result: seen.append(intermediate_result),
    )
    assert_allclose([*found.x["w"], found.x["inner"]["b"]], [*TARGET, 5], atol=1e-3)
    last = seen[-1] if method == "TNC" else seen[-1].x  # SciPy's TNC passes the point alone
    assert list(last) == list(found.x) == ["w", "inner"]
    if METHODS[method]:
        assert found["grad" if method == "trust-constr" else "jac"]["w"].shape == (3,)


def test_the_solution_has_the_structure_and_kinds_of_the_start():
    start = Layer(np.zeros((2, 2), np.float32), Line(at.Variable(0.0), 0))
    found = at.minimize(
        lambda p: np.sum((p.w - 0.5) ** 2) + (p.b.slope - 2) ** 2 + (p.b.offset - 1.5) ** 2, start
    )
    assert (found.x.w.dtype, type(found.x.b), type(found.x.b.slope)) == (np.float32, Line, at.Tensor)
    assert isinstance(found.x.b.offset, float)
    assert_allclose([*found.x.w.ravel(), *found.x.b], [0.5] * 4 + [2, 1.5], atol=1e-5)
    assert start.b.slope == 0


@pytest.mark.parametrize("start", [[0, 0], np.zeros(2, int), np.zeros(2, bool), pd.Series([0, 0]), 0])
def test_integer_starts_give_floats(start):
    found = at.minimize(lambda x: np.sum((x - 0.25) ** 2), start)
    assert np.shape(found.x) == np.shape(start)
    assert_allclose(found.x, 0.25, atol=1e-6)


PAIRS = [(None, 0.5), (-1, None), (0, 2)]


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        (lambda: PAIRS, [0.5, -1, 2]),
        (lambda: zip([-INF, -1, 0], [0.5, INF, 2], strict=True), [0.5, -1, 2]),
        (lambda: np.array([[-INF, 0.5], [-1, INF], [0, 2]]), [0.5, -1, 2]),
        (lambda: optimize.Bounds([-INF, -1, 0], [0.5, INF, 2]), [0.5, -1, 2]),
        (lambda: [None, (0, 0), None], [1, 0, 3]),
        (lambda: (0, 2), [1, 0, 2]),
        (lambda: [(0, None)], [1, 0, 3]),
    ],
)
def test_bounds_of_an_array(bounds, expected):
    assert_allclose(at.minimize(bowl, np.zeros(3), bounds=bounds()).x, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ({"inner": {"b": (None, 4)}, "w": (0, 2)}, [1, 0, 2, 4]),
        ({"w": (np.array([-9, -1, 0]), None)}, [1, -1, 3, 5]),
        ({"w": None, "inner": {}}, [1, -2, 3, 5]),
        ((0, 2), [1, 0, 2, 2]),
        ([*PAIRS, (0, 1)], [0.5, -1, 2, 1]),
    ],
)
def test_bounds_of_a_tree(bounds, expected):
    found = at.minimize(tree_bowl, TREE, bounds=bounds).x
    assert_allclose([*found["w"], found["inner"]["b"]], expected, atol=1e-5)


@pytest.mark.parametrize(
    "method", ["Nelder-Mead", "Powell", "TNC", "SLSQP", "trust-constr", "COBYLA", "COBYQA"]
)
def test_each_bounded_method_stops_at_the_bound(method):
    found = at.minimize(lambda p: (p["a"] - 3) ** 2, {"a": 0.5}, method, bounds={"a": (0, 1)}, tol=1e-10)
    assert found.x["a"] == pytest.approx(1, abs=1e-3)


def test_bounds_may_fix_every_parameter():
    assert at.minimize(lambda p: p["a"] ** 2, {"a": 2.0}, bounds={"a": (2, 2)}).x == {"a": 2}


def room(p, radius=1.0):
    return radius**2 - p["x"] ** 2 - p["y"] ** 2


@pytest.mark.parametrize("method", [None, "trust-constr", "COBYLA", "COBYQA"])
@pytest.mark.parametrize(
    "constraints",
    [
        {"type": "ineq", "fun": room},
        [{"type": "ineq", "fun": lambda p, r: [room(p, r), p["x"] + 5], "args": (1,)}],
        {"type": "eq", "fun": room},
        optimize.NonlinearConstraint(room, 0, INF),
        optimize.LinearConstraint([[3, 4]], -INF, 5),
    ],
)
def test_constraints(method, constraints):
    found = at.minimize(
        lambda p: (p["x"] - 3) ** 2 + (p["y"] - 4) ** 2, {"x": 0.5, "y": 0.5}, method, constraints=constraints
    )
    assert_allclose([found.x["x"], found.x["y"]], [0.6, 0.8], atol=1e-3)


@pytest.mark.parametrize(
    ("f", "args"),
    [
        (lambda x, target: np.sum((x - target) ** 2), TARGET),
        (lambda x, target, power, key: np.sum((x - target[key]) ** power), ({"t": TARGET}, 2, "t")),
        (lambda x, target: np.sum((target - x) ** 2), (pd.Series(TARGET),)),
        (lambda x, table: np.sum((table["t"] - x) ** 2), (pd.DataFrame({"t": TARGET, "n": list("abc")}),)),
        (lambda x, names: bowl(x) * (names == "a").sum(), (np.array(["a", "b"]),)),
    ],
)
def test_args(f, args):
    assert_allclose(at.minimize(f, np.zeros(3), args=args).x, TARGET, atol=1e-6)


def test_scipy_takes_value_and_grad_and_functions_that_return_lists():
    def equations(x):
        return [x[0] ** 2 - 4, x[0] * x[1] - 6]

    found = optimize.minimize(at.value_and_grad(bowl), [0, 0, 0], jac=True)
    assert_allclose(found.x, TARGET, atol=1e-6)
    assert_allclose(optimize.least_squares(equations, [1, 1], at.jacobian(equations)).x, [2, 3])
    assert_allclose(optimize.root(equations, [1.0, 1.0], jac=at.jacobian(equations)).x, [2, 3])


def test_options_and_stopping():
    def stop(x):
        raise StopIteration

    start = np.array([-1.2, 1.0])
    assert at.minimize(rosenbrock, start, maxiter=2).nit == 2
    assert at.minimize(rosenbrock, start, options={"maxiter": 3}).nit == 3
    assert at.minimize(rosenbrock, start, callback=stop).nit == 1
    assert at.minimize(tree_bowl, TREE, return_all=True).allvecs[0]["inner"] == {"b": 0}
    with pytest.warns(optimize.OptimizeWarning, match="maxitre"):
        at.minimize(bowl, np.zeros(3), maxitre=2)


def test_the_objective_is_traced_once_and_has_its_effects_on_each_call():
    calls = []
    with at.profile() as profile:
        found = at.minimize(lambda x: calls.append(1) or rosenbrock(x), [-1.2, 1.0])
    assert len(calls) == found.nfev > 20
    assert [event.phase for event in profile.events].count("trace") == 1


def branching(x):
    return bowl(x) if x[0] < 10 else 2 * bowl(x)


def filling(x):
    plain = np.zeros(3)
    for i in range(3):
        plain[i] = x[i]
    return bowl(plain)


@pytest.mark.parametrize(
    ("f", "method"),
    [
        (branching, "BFGS"),
        (branching, "trust-exact"),
        (branching, "Newton-CG"),
        (lambda x: bowl(x) + np.sum(x[x > 10]), "BFGS"),
        (lambda x: math.fsum((x - TARGET) ** 2), "Powell"),
        (lambda x: np.median([bowl(x)] * 3), "Powell"),
        (filling, "Powell"),
    ],
)
def test_an_objective_is_compiled_as_it_is_written(f, method):
    assert_allclose(at.minimize(f, np.zeros(3), method).x, TARGET, atol=1e-5)


def test_an_untraceable_objective_runs_uncompiled_with_one_warning_at_the_call():
    with pytest.warns(RuntimeWarning, match="runs uncompiled") as caught:
        found = at.minimize(lambda x: filling(x) + math.fsum(np.sort(x[x > 10])), np.zeros(3))
    assert [warning.filename for warning in caught] == [__file__]
    assert_allclose(found.x, TARGET, atol=1e-5)


def test_an_objective_that_loses_its_gradient_raises():
    with pytest.raises(at.GradientError):
        at.minimize(lambda x: np.spacing(x).sum(), [1.0, 2.0])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x0": []}, ValueError, "x0 is empty"),
        ({"x0": np.ones(3, complex)}, TypeError, "real numbers"),
        ({"x0": {"a": "1"}}, TypeError, r"x0\['a'\]"),
        ({"f": lambda x: x}, ValueError, "one number"),
        ({"f": lambda x: None}, TypeError, "returned None"),
        ({"f": lambda x: x[0] * 1j}, TypeError, "complex"),
        ({"jac": True}, ValueError, "Leave out jac"),
        ({"method": (TARGET,)}, TypeError, "args="),
        ({"bounds": PAIRS[:2]}, ValueError, "each of the 3"),
        ({"bounds": (np.zeros(3), np.ones(3))}, ValueError, "Bounds"),
        ({"x0": TREE, "bounds": {"v": (0, 1)}}, ValueError, "structure"),
        ({"x0": TREE, "bounds": {"w": 1}}, ValueError, r"bounds\['w'\]"),
        ({"x0": TREE, "bounds": {"w": (np.zeros(2), 1)}}, ValueError, r"shape \(3,\)"),
        ({"x0": TREE, "bounds": {"w": ([0, None, 0], 1)}}, ValueError, "np.inf"),
        ({"x0": {"w": np.zeros(2)}, "bounds": {"w": [(0, 1), (2, 3)]}}, ValueError, "two ranges"),
    ],
)
def test_minimize_names_bad_input(change, error, message):
    with pytest.raises(error, match=message) as caught:
        at.minimize(**{"f": bowl, "x0": np.zeros(3), **change})
    assert isinstance(caught.value, at.AutotapeError)


def decay(t, a, k):
    return a * np.exp(-k * t)


def decay_slopes(t, a, k):
    return np.stack([np.exp(-k * t), -a * t * np.exp(-k * t)], -1)


T = np.linspace(0, 4, 12)
Y = decay(T, 2.5, 1.3) + np.random.default_rng(0).normal(0, 0.02, 12)
SIGMA = np.linspace(0.01, 0.05, 12)
COVARIANCE = np.diag(SIGMA**2) + 1e-4


def assert_fits_as_scipy(found, t=T, y=Y, **options):
    best, covariance = optimize.curve_fit(decay, t, y, [1.0, 1.0], jac=decay_slopes, **options)
    assert_allclose(list(found[0].values()) if isinstance(found[0], dict) else found[0], best, rtol=1e-9)
    assert_allclose(found[1], covariance, rtol=1e-7)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "trf", "loss": "soft_l1"},
        {"method": "dogbox"},
        {"sigma": SIGMA},
        {"sigma": list(SIGMA), "absolute_sigma": True},
        {"sigma": COVARIANCE},
        {"bounds": (0, 2)},
        {"bounds": ([0, 0], [9, 1.1])},
        {"bounds": np.array([[0, 0], [9, 1.1]])},
        {"bounds": optimize.Bounds([0, 0], [9, 1.1])},
    ],
)
@pytest.mark.parametrize("p0", [[1, 1], {"a": 1, "k": 1}])
def test_curve_fit_agrees_with_scipy(p0, options):
    assert_fits_as_scipy(at.curve_fit(decay, T, Y, p0, **options), **options)


def test_a_scalar_sigma_and_a_tree_of_bounds():
    found = at.curve_fit(
        decay, T, Y, {"a": 1, "k": 1}, sigma=0.1, absolute_sigma=True, bounds=(None, {"k": 1.1})
    )
    assert_fits_as_scipy(found, sigma=np.full(12, 0.1), absolute_sigma=True, bounds=(-INF, [INF, 1.1]))


@pytest.mark.parametrize(
    ("f", "p0", "kind"),
    [
        (decay, (1, 1), np.ndarray),
        (at.function(decay), np.ones(2, int), np.ndarray),
        (lambda t, *p: decay(t, *p), [1, 1], np.ndarray),
        (lambda t, p: decay(t, p[0], p[1]), [1, 1], np.ndarray),
        (lambda t, p: decay(t, **p), {"a": 1, "k": 1}, dict),
        (lambda t, k, a: decay(t, a, k), {"a": 1, "k": 1}, dict),
        (decay, Line(1, 1), Line),
    ],
)
def test_ways_to_take_parameters(f, p0, kind):
    found = at.curve_fit(f, T, Y, p0)
    assert type(found[0]) is kind
    assert_fits_as_scipy(found)


TABLE = pd.DataFrame({"t": T, "y": Y, "sigma": SIGMA, "site": "a"}, index=np.arange(12)[::-1])


@pytest.mark.parametrize(
    ("f", "x", "y"),
    [
        (decay, list(T), list(Y)),
        (decay, at.tensor(T), at.tensor(Y)),
        (decay, TABLE.t, TABLE.y.astype("Float64")),
        (lambda table, a, k: decay(table.t, a, k), TABLE, TABLE.y),
        (lambda x, a, k: decay(x["t"], a, k), {"t": T}, Y),
        (lambda x, a, k: decay(x.dt.days * 4 / 11, a, k), pd.Series(pd.to_timedelta(range(12), "D")), Y),
        (lambda x, a, k: decay(x[0] + x[1], a, k), (T / 2, T / 2), Y),
    ],
)
@pytest.mark.parametrize("gaps", [False, True])
def test_kinds_of_data(f, x, y, gaps):
    kept = np.arange(12) % 5 != (2 if gaps else -1)
    y = y + np.where(kept, 0, np.nan) if gaps else y
    found = at.curve_fit(f, x, y, [1, 1], sigma=TABLE.sigma, nan_policy="omit" if gaps else None)
    assert_fits_as_scipy(found, T[kept], Y[kept], sigma=SIGMA[kept])


@pytest.mark.parametrize(("shape", "sigma"), [((12,), COVARIANCE), ((3, 4), SIGMA.reshape(3, 4))])
def test_points_with_nan_are_left_out_on_request(shape, sigma):
    t, y = T.copy(), Y.copy()
    t[1] = y[7] = np.nan
    found = at.curve_fit(decay, t.reshape(shape), y.reshape(shape), [1, 1], sigma=sigma, nan_policy="omit")
    assert_fits_as_scipy(found, t, y, sigma=sigma if len(shape) == 1 else SIGMA, nan_policy="omit")


@pytest.mark.parametrize("policy", [None, "raise", "propagate"])
@pytest.mark.parametrize("place", [0, 1])
def test_nan_is_otherwise_refused(policy, place):
    data = np.stack([T, Y])
    data[place, 3] = np.nan
    with pytest.raises(ValueError, match=r"(?i)nan"):
        at.curve_fit(decay, *data, [1, 1], nan_policy=policy)


def test_a_constant_model_gives_the_mean_and_its_standard_error():
    best, covariance, info, _, _ = at.curve_fit(lambda t, c: c, T, Y, 0, full_output=True)
    assert_allclose([best, covariance[0, 0]], [Y.mean(), Y.var(ddof=1) / 12])
    assert_allclose(info["fvec"], Y.mean() - Y)


def test_a_model_with_a_branch():
    assert_fits_as_scipy(at.curve_fit(lambda t, a, k: decay(t, a, k if k > 0 else -k), T, Y, [1, 1]))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"p0": None}, ValueError, "p0 is empty"),
        ({"p0": [1, 1, 1]}, TypeError, "p0 does not fit"),
        ({"p0": {"a": 1, "rate": 1}}, TypeError, "p0 does not fit"),
        ({"p0": [1, np.nan]}, ValueError, "not finite at p0"),
        ({"y": Y[:5]}, ValueError, r"y of shape \(5,\)"),
        ({"x": T[:, None]}, ValueError, r"shape \(12, 1\)"),
        ({"y": Y + 1j}, TypeError, "real numbers"),
        ({"y": np.ma.masked_less(Y, 1)}, TypeError, "masked"),
        ({"sigma": SIGMA[:5]}, ValueError, "sigma has shape"),
        ({"bounds": [(0, 1)] * 3}, ValueError, "lows, highs"),
        ({"bounds": ([0, 0, 0], 5)}, ValueError, "does not fit"),
        ({"jac": decay_slopes}, ValueError, "Leave out jac"),
    ],
)
def test_curve_fit_names_bad_input(change, error, message):
    with pytest.raises(error, match=message) as caught:
        at.curve_fit(**{"f": decay, "x": T, "y": Y, "p0": [1, 1], **change})
    assert isinstance(caught.value, at.AutotapeError)


@pytest.mark.parametrize(
    "through",
    [
        lambda t: at.curve_fit(decay, t, Y, [1, 1])[0][0],
        lambda t: at.curve_fit(decay, (t,), Y[None], [1, 1])[0][0],
        lambda t: at.curve_fit(lambda x, a, k: decay(x["t"], a, k), {"t": t}, Y, [1, 1])[0][0],
        lambda y: at.curve_fit(decay, T, y, [1, 1])[0][0],
        lambda t: at.minimize(lambda x, t: np.sum((x - t) ** 2), 0.0, args=(t,)).x,
        lambda t: at.minimize(lambda x: np.sum((x - t) ** 2), 0.0).x,
    ],
)
def test_differentiating_through_an_optimiser(through):
    point, v = Y + 0.1 if through.__code__.co_varnames == ("y",) else T, np.cos(np.arange(len(T))) + 1
    expected = (through(point + 1e-2 * v) - through(point - 1e-2 * v)) / 2e-2
    assert np.isclose(at.grad(through)(point) @ v, expected, rtol=1e-3)


@pytest.mark.parametrize("method", ["trf", "dogbox", "lm"])
@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
def test_least_squares_takes_a_jacobian_as_it_is(method, wrap):
    def residuals(p, t, *, y):
        return decay(t, *p) - y

    found = optimize.least_squares(
        residuals, [1, 1], wrap(at.jacobian(residuals)), method=method, args=(T,), kwargs={"y": Y}
    )
    assert_allclose(found.x, optimize.curve_fit(decay, T, Y)[0], rtol=1e-6)
    assert_allclose(found.jac, decay_slopes(T, *found.x), rtol=1e-12)


@pytest.mark.parametrize("method", ["Radau", "BDF", "LSODA"])
@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
def test_solve_ivp_takes_a_jacobian_as_it_is(method, wrap):
    def stiff(t, y, rate):
        return at.array([-y[0], rate * (y[0] ** 2 - y[1])])

    found = integrate.solve_ivp(
        wrap(stiff),
        (0, 1),
        [1, 0],
        method,
        args=(1000,),
        jac=wrap(at.jacobian(stiff, 1)),
        rtol=1e-7,
        atol=1e-9,
    )
    assert found.njev > 0
    assert_allclose(found.y[:, -1], [np.exp(-1), np.exp(-2) * 1000 / 998], rtol=1e-5)
