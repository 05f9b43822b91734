"""Jacobians and Hessians, of functions and from tapes."""

import tracemalloc

import mpmath
import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.optimize
from function_support import X, assert_same, registry_restored  # noqa: F401
from transform_support import MODES, WRAPPED, WRAPPERS, by_rows, cases, normal, with_rule

import autotape as at

# Each has ordinary parameters, and parameters ten orders of magnitude apart.
MODELS = {
    "exponential": (
        lambda m, p, t: p[0] * m.exp(-p[1] * t) + p[2],
        [[2.5, 0.7, 0.3], [3e5, 2e-5, 1.0]],
    ),
    "rational": (
        lambda m, p, t: (p[0] + p[1] * t) / (1 + p[2] * t**2),
        [[1.5, 0.4, 0.2], [4e6, 3.0, 4e-4]],
    ),
    "power": (
        lambda m, p, t: p[0] * (p[1] + t) ** (-1 / p[2]),
        [[2.0, 1.5, 0.9], [7e-6, 7e4, 1.3]],
    ),
    "trigonometric": (
        lambda m, p, t: p[0] * m.sin(p[1] * t + p[2]),
        [[1.2, 2.1, 0.4], [5e7, 5e-3, 0.2]],
    ),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("points", [2, 9], ids=["wide", "tall"])
@MODES
def test_regression_models_agree_with_mpmath_to_twelve_digits(name, points, mode):
    (model, parameters), times = MODELS[name], np.linspace(0.3, 4, points)
    jacobian = mode(at.jacobian(lambda p: model(np, p, times)))
    for p in parameters:
        with mpmath.workdps(50):
            exact = [
                [
                    float(mpmath.diff(lambda *q, t=t: model(mpmath, q, mpmath.mpf(t)), p, order))
                    for order in np.eye(3, dtype=int).tolist()
                ]
                for t in times.tolist()
            ]
        np.testing.assert_allclose(jacobian(np.array(p)), exact, rtol=1e-12, atol=0)


@MODES
@pytest.mark.parametrize(
    "inner, outer", [((), ()), ((), (2, 3)), ((2, 3), ()), ((1,), (2, 1)), ((2, 3), (2,)), ((2,), (3, 2))]
)
def test_output_axes_come_first(mode, inner, outer):
    weights, x = normal(*outer, *inner), normal(*inner, seed=1)
    found = mode(at.jacobian(lambda x: np.sum(weights * np.sin(x), tuple(range(-len(inner), 0)))))(x)
    assert_same(found, weights * np.cos(x))


@MODES
def test_empty_arguments_and_results(mode):
    assert mode(at.jacobian(lambda x: x[:0]))(X).shape == (0, 3)
    assert mode(at.jacobian(lambda x: x.sum() + X))(X[:0]).shape == (3, 0)
    assert mode(at.hessian(lambda x: x @ x))(X[:0]).shape == (0, 0)
    assert mode(at.vmap(at.jacobian(np.sin)))(np.zeros((0, 3))).shape == (0, 3, 3)


@pytest.mark.parametrize("copies", [1, 4], ids=["wide", "tall"])
def test_trees_argnums_and_aux(copies):
    def f(p, label, s, *, shift):
        y = p["w"] * s + shift
        return {"y": np.stack([y] * copies), "n": y.argmax()}, label

    found, aux = at.jacobian(f, (2, 0), has_aux=True)({"w": X, "unused": X[:2]}, "label", 2.0, shift=1)
    of_y = (
        np.stack([X] * copies),
        {"w": np.stack([2 * np.eye(3)] * copies), "unused": np.zeros((copies, 3, 2))},
    )
    assert_same(found, {"y": of_y, "n": (0.0, {"w": np.zeros(3), "unused": np.zeros(2)})})
    assert (list(found), list(found["y"][1]), aux) == (["y", "n"], ["w", "unused"], "label")


@MODES
def test_hessians(mode):
    assert_same(mode(at.hessian(lambda x: np.sum(np.log(x) ** 2)))(np.ones(4)), 2 * np.eye(4))
    assert_same(mode(at.hessian(np.sum))(X), np.zeros((3, 3)))
    assert_same(
        mode(at.hessian(np.prod))(np.array([0.0, 0, 3])), np.array([[0.0, 3, 0], [3, 0, 0], [0, 0, 0]])
    )
    blocks = mode(at.hessian(lambda x, s: s**2 * x @ x, (0, 1)))(X, np.float64(3))
    assert_same(blocks, ((18 * np.eye(3), 12 * X), (12 * X, 2 * X @ X)))
    rosenbrock = at.hessian(lambda x: np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2))
    assert_same(mode(rosenbrock)(normal(40)), scipy.optimize.rosen_hess(normal(40)))


@WRAPPED
def test_jacobians_and_hessians_through_other_transforms(wrap):
    @at.custom_gradient
    def cube(x):
        return x**3, lambda g: 3 * x**2 * g

    inner = wrap(lambda x: cube(np.sin(x)) * x[::-1])

    def tall(x):
        return inner(x) @ normal(3, 4)

    assert_same(at.jacobian(inner)(X), by_rows(inner)(X))
    assert_same(at.hessian(tall)(X), by_rows(by_rows(tall))(X))


@MODES
@pytest.mark.parametrize("copies", [1, 2], ids=["wide", "tall"])
def test_an_infinite_slope_stays_in_its_own_entry(mode, copies):
    found = mode(at.jacobian(lambda x: np.concatenate([np.sqrt(x)] * copies)))(np.array([0.0, 4.0]))
    assert_same(found, np.array([[np.inf, 0], [0, 0.25]] * copies))


@MODES
@cases(
    "model",
    {
        "masked by a product": lambda p, t: (t > 0) * np.sqrt(p[0] + t - 1) * p[1],
        "masked by where": lambda p, t: np.where(t > 0, np.log(p[0] * t), p[1]),
        "power of zero": lambda p, t: p[0] * t ** p[1],
        "saturated": lambda p, t: p[1] * np.tanh(np.sqrt(p[0] + t - 1) + 1000 * (t == 0)),
    },
)
def test_more_residuals_do_not_turn_a_finite_jacobian_into_nan(mode, model):
    def f(p):
        with np.errstate(all="ignore"):
            return model(p, np.arange(4.0))

    p = np.array([1.0, 2.0])
    expected = by_rows(f)(p)
    assert np.isfinite(expected).all()
    assert_same(mode(at.jacobian(f))(p), expected)


@pytest.mark.parametrize("copies", [1, 3], ids=["wide", "tall"])
def test_complex_values(copies):
    wave = at.jacobian(lambda x: np.stack([np.exp(1j * x)] * copies))(X)
    assert_same(wave, np.stack([np.diag(1j * np.exp(1j * X))] * copies))
    power = at.jacobian(lambda z: np.stack([abs(z) ** 2] * copies))(X + 1j)
    assert_same(power, np.stack([np.diag(2 * (X + 1j))] * copies))
    with pytest.raises(at.GradientError, match="holomorphic"):
        at.jacobian(np.conj)(X + 1j)


def test_a_jacobian_has_the_dtype_of_its_argument():
    for rows in (2, 5):
        found = at.jacobian(lambda x, rows=rows: normal(rows, 3) @ x)(X.astype(np.float32))
        assert_same(found, normal(rows, 3).astype(np.float32))


def test_every_row_sees_the_same_draws():
    rng = at.random.Generator(0)
    for f in (lambda x: x * rng.random((2, 3)), at.recompute_grad(lambda x: x * rng.random(3))):
        jacobian, y = at.jacobian(lambda x, f=f: (f(x),) * 2, has_aux=True)(X)
        assert_same(jacobian @ X, y)


def test_scipy_takes_the_functions_as_they_are():
    times = np.linspace(0, 2, 20)

    def residuals(p, data):
        return p[0] * np.exp(-p[1] * times) - data

    def rate(t, y):
        return -np.array([1.0, 1000.0]) * y

    fit = scipy.optimize.least_squares(
        residuals, [1, 1], at.jacobian(residuals), args=(3 * np.exp(-2 * times),)
    )
    np.testing.assert_allclose(fit.x, [3, 2], rtol=1e-8)
    solution = scipy.integrate.solve_ivp(rate, (0, 1), [1, 1], "Radau", jac=at.jacobian(rate, 1), rtol=1e-8)
    assert solution.njev > 0
    np.testing.assert_allclose(solution.y[:, -1], [np.exp(-1), 0], atol=1e-6)
    assert type(at.hessian(np.sum)(X)) is np.ndarray
    assert isinstance(at.jacobian(np.sin)(at.Variable(X)), at.Tensor)


def traced_peak(f, x):
    f(x)  # compiling a kernel under tracemalloc takes ten times as long
    tracemalloc.start()
    try:
        return f(x), tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


@MODES
@pytest.mark.slow
def test_a_long_fit_builds_no_square_basis(mode):
    powers = np.linspace(0, 1, 100_000)[:, None] ** np.arange(5)
    tall, peak = traced_peak(mode(at.jacobian(lambda p: np.sin(powers @ p))), np.zeros(5))
    assert_same(tall, powers)
    assert peak < 64
    wide, peak = traced_peak(mode(at.jacobian(lambda x: np.sin(x) @ powers)), np.zeros(100_000))
    assert_same(wide, powers.T)
    assert peak < 64


@pytest.mark.parametrize("wrap", ["plain", "function", "recompute_grad", "cond", "scan"])
@pytest.mark.slow
def test_chunks_bound_the_memory_of_wide_intermediates(wrap):
    """All 301 rows at once would take 208 MiB for each intermediate."""
    a, x = normal(301, 301) / 301, normal(301)
    f = WRAPPERS[wrap](lambda x: np.sum(np.sin(a * x) @ a, axis=1))
    found, peak = traced_peak(at.jacobian(f), x)
    assert_same(found, np.cos(a * x) * a * a.sum(1))
    assert peak < 128


def test_a_jacobian_in_chunks_can_be_differentiated_and_batched(monkeypatch):
    monkeypatch.setattr("autotape.transforms.basis._CHUNK_ELEMENTS", 12)
    solved = with_rule(lambda g: scipy.linalg.solve(np.tri(5), g))

    def f(x):
        return np.sin(x * x[::-1])

    x = normal(5)
    assert_same(at.hessian(f)(x), by_rows(by_rows(f))(x))
    assert_same(at.vmap(at.jacobian(f))(x[None]), by_rows(f)(x)[None])
    assert_same(at.jacobian(solved)(x), np.linalg.inv(np.tri(5)).T)


@MODES
@pytest.mark.parametrize("columns", [1, 7], ids=["wide", "tall"])
def test_a_tape_gives_jacobians_by_variables_and_intermediates(mode, columns):
    w, unused, a = at.Variable(X), at.Variable(1.0), normal(3, columns)

    def jacobians():
        with at.GradientTape() as tape:
            hidden = np.sin(w)
            y = hidden @ a
        return tape.jacobian({"y": y}, [w, hidden, unused])

    with at.GradientTape() as tape:
        y = w @ a
    assert_same(mode(jacobians)(), {"y": [a.T * np.cos(X), a.T, np.zeros(columns)]})
    assert_same(tape.jacobian(y, w), a.T)
    with pytest.raises(at.GradientError, match="persistent"):
        tape.jacobian(y, w)


def test_nested_tapes_give_a_hessian_and_its_gradient():
    x = at.Variable(X)
    with at.GradientTape() as third:
        with at.GradientTape() as second:
            with at.GradientTape() as first:
                y = np.sum(x**4)
            g = first.gradient(y, x)
        hessian = second.jacobian(g, x)
    assert_same((hessian, third.gradient(hessian, x)), (np.diag(12 * X**2), 24 * X))


@pytest.mark.parametrize("method", ["jacobian", "batch_jacobian"])
def test_unconnected_sources(method):
    x, unused, unwatched = at.Variable(normal(2, 3)), at.Variable(normal(2, 3)), at.ones((2, 3))
    with at.GradientTape(persistent=True) as tape:
        y = x * unwatched
    ask = getattr(tape, method)
    with pytest.raises(at.GradientError, match="never watched"):
        ask(y, unwatched)
    with pytest.raises(at.GradientError, match="does not depend"):
        ask(y, unused)
    assert ask(y, unused, "none") is None
    assert_same(ask(y, unwatched, "zero"), 0 * ask(y, x))


def batch_jacobian(f):
    def of(x):
        x = at.array(x)
        with at.GradientTape() as tape:
            tape.watch(x)
            y = f(x)
        return tape.batch_jacobian(y, x)

    return of


@MODES
@cases(
    "f",
    {
        "scalars": lambda x: np.sum(x**3, -1),
        "wide": lambda x: np.tanh(x @ normal(3, 2)),
        "tall": lambda x: np.sin(x[..., None] * x[..., None, :]),
    },
)
def test_batch_jacobian_is_the_jacobian_of_each_example(mode, f):
    for size in (4, 1, 0):
        x = normal(size, 3)
        assert_same(mode(batch_jacobian(f))(x), at.vmap(by_rows(f))(x))


@cases(
    "f",
    {
        "centred": lambda x: x - x.mean(0),
        "reversed": lambda x: x[::-1],
        **{f"first reads {i}": lambda x, i=i: np.concatenate([x[:1] + x[i], x[1:]]) for i in (1, 2, 3)},
    },
)
@MODES
def test_batch_jacobian_of_mixed_examples_is_right_or_refused(f, mode):
    x = normal(4, 3)
    try:
        found = mode(batch_jacobian(f))(x)
    except at.GradientError as error:
        assert "tape.jacobian" in str(error)
    else:
        assert_same(found, by_rows(f)(x)[np.arange(4), :, np.arange(4)])


def test_batch_jacobian_names_mismatched_batches():
    with pytest.raises(ValueError, match=r"target has shape \(3, 4\) and the source \(4, 3\)"):
        batch_jacobian(np.transpose)(normal(4, 3))
