"""Interpolators against SciPy's."""

import itertools

import numpy as np
import pytest
from scipy import interpolate as theirs
from scipy_comparison_support import assert_same, check_at

import autotape as at
from autotape import interpolate as ours

rng = np.random.default_rng(0)
X = np.array([0.0, 0.7, 1.1, 2.0, 2.4, 3.5, 4.0])
Y, GRID = rng.normal(size=(2, 7, 3)), (X, np.array([3.0, 2.2, 1.5, 1.0, 0.4, 0.0]))
VALUES = rng.normal(size=(7, 6, 2))
Q = np.array([[-0.6, 0.0, 0.35, 0.7], [1.7, 4.0, 5.3, np.nan]])


def assert_same_curve(make):
    a, b = make(ours), make(theirs)
    assert_same(a.c, b.c)
    assert_same(a(0.3), b(0.3))
    assert_same(a([]), b([]))
    for nu, extrapolate in [(0, None), (1, False), (2, "periodic"), (3, True)]:
        q = (Q if nu < 2 else np.nan_to_num(Q)) + 0.01 * (extrapolate == "periodic")
        assert_same(a(q, nu, extrapolate), b(q, nu, extrapolate), 1e-9)
    assert_same(a(Q[0], 6), b(Q[0], 6))
    for nu in (-2, 0, *[1] * bool(getattr(b, "k", 1))):
        assert_same(a.derivative(nu)(Q), b.derivative(nu)(Q), 1e-9)
    if not np.iscomplexobj(b.c):
        for limits in [(0.1, 0.6), (3.1, 0.2), (-1, 9.3), (-1, 2, False), (7.7, -5.1, "periodic")]:
            assert_same(a.integrate(*limits), b.integrate(*limits), 1e-9)


@pytest.mark.parametrize("n", [2, 3, 4, 7])
@pytest.mark.parametrize(
    "ends",
    [
        "not-a-knot",
        "natural",
        "clamped",
        "periodic",
        ((2, Y[:, 0]), "not-a-knot"),
        ((1, Y[:, 1]), (2, Y[:, 2])),
    ],
)
def test_cubic_spline(n, ends):
    y = Y[:, [*range(n - 1), 0 if ends == "periodic" else n - 1]]
    assert_same_curve(lambda m: m.CubicSpline(X[:n], y, 1, ends))


@pytest.mark.parametrize(
    "make",
    [
        lambda m: m.CubicSpline([0, 1, 3, 4], [1, 5, 2, 2], extrapolate=False),
        lambda m: m.CubicSpline(X.astype("f"), Y[0] + 1j * Y[1]),
        lambda m: m.CubicHermiteSpline(X, Y, Y**2, axis=-2),
        lambda m: m.PchipInterpolator(X, Y, 1),
        lambda m: m.PchipInterpolator(X, [0, 0, 1, 5, 5, 4, 4.1]),
        lambda m: m.PchipInterpolator(X[:2], Y[0, :2]),
        lambda m: m.Akima1DInterpolator(X, Y, 1),
        lambda m: m.Akima1DInterpolator(X, Y[0], method="makima", extrapolate=True),
        lambda m: m.Akima1DInterpolator(np.arange(7), [0, 0, 0, 0, 1, 2, 3]),
        lambda m: m.Akima1DInterpolator(np.arange(7), [0, 1e-11, 0, 0, 1, 2, 3]),
        lambda m: m.Akima1DInterpolator(np.arange(7), [0, 1e-7, 0, 0, 1, 2, 3]),
        lambda m: m.PPoly(Y.transpose(0, 2, 1)[..., :6], X, axis=1),
        lambda m: m.PPoly([[1, 2]], [0, 1, 4]),
        *[lambda m, k=k: m.make_interp_spline(X, Y, k, axis=1) for k in range(1, 6)],
        lambda m: m.make_interp_spline(X, Y[0] + 1j, bc_type="natural"),
        lambda m: m.make_interp_spline(X, Y[0, :, 0], 2, bc_type=(None, [(1, 0.5)])),
        lambda m: m.make_interp_spline(X, Y[0], t=[0, 0, 0, 0, 1, 2, 3, 4, 4, 4, 4]),
        lambda m: m.BSpline(X, Y[0, :4], 2),
    ],
)
def test_curves(make):
    assert_same_curve(make)


def test_falling_breakpoints():
    a, b = (m.PPoly(Y[0, :6].T, X[::-1]) for m in (ours, theirs))
    assert_same(a(Q, 1, False), b(Q, 1, False))
    assert_same(a.antiderivative()(Q), b.antiderivative()(Q))
    assert_same(a.integrate(-1, 3), b.integrate(-1, 3))


def test_pchip_interpolate():
    for der in (0, [1, 2]):
        assert_same(ours.pchip_interpolate(X, Y[0], Q, der), theirs.pchip_interpolate(X, Y[0], Q, der))


@pytest.mark.parametrize(
    "kind",
    ["linear", "nearest", "nearest-up", "previous", "next", "zero", "slinear", "quadratic", "cubic", 5],
)
def test_interp1d(kind):
    order = rng.permutation(7)
    tables = [
        (X[order], Y[:, order], 1),
        (X, Y[0, :, 0], 0),
        (X.astype("f"), Y[0].astype("f"), 0),
        (range(7), range(7), -1),
    ]
    for (x, y, axis), fill in itertools.product(tables, [np.nan, "extrapolate", (1, [2.0])]):
        a, b = (m.interp1d(x, y, kind, axis, bounds_error=False, fill_value=fill) for m in (ours, theirs))
        for q in (Q, 1, Q[0].astype("f"), []):
            assert_same(a(q), b(q), 1e-5 if getattr(x, "dtype", 0) == "f" else 1e-9)


def test_interp1d_with_steps_and_gaps():
    for x, y in [([0, 1, 1, 2, 3, 3], [0, 1, 5, 6, 7, 8]), ([0, 1, 2, 3], [1, 2, np.nan, 4]), ([1], [2])]:
        a, b = (m.interp1d(x, y, bounds_error=False) for m in (ours, theirs))
        assert_same(a(np.arange(0, 4, 0.5)), b(np.arange(0, 4, 0.5)))


@pytest.mark.parametrize("method", ["linear", "nearest", "slinear", "cubic", "quintic"])
@pytest.mark.parametrize("fill", [np.nan, None, 2])
def test_grids(method, fill):
    from scipy.sparse.linalg import spsolve

    is_spline = method not in ("linear", "nearest")
    for values in (
        VALUES,
        VALUES[..., 0],
        *[VALUES.astype("f"), VALUES * 1j] * (not is_spline),
    ):
        a = ours.RegularGridInterpolator(GRID, values, method, False, fill)
        b = theirs.RegularGridInterpolator(
            GRID, values, method, False, fill, solver=spsolve if is_spline else None
        )
        for xi in [Q.reshape(2, 2, 2), [1, 2], (1, 2), (X[:, None], X[:3]), np.zeros((0, 2))]:
            assert_same(a(xi), b(xi), 1e-8)
        assert_same(a(Q.T, "nearest"), b(Q.T, "nearest"))
    if is_spline:
        assert_same(a(Q.T[:3], nu=(1, 0)), b(Q.T[:3], nu=(1, 0)), 1e-8)


def test_interpn():
    for arguments in [
        (GRID, VALUES, [1, 2]),
        ((X,), Y[0], X[1:] - 0.1),
        (([1], X, X[:3]), Y[:1], (1, X, 0.5)),
    ]:
        assert_same(ours.interpn(*arguments), theirs.interpn(*arguments))
    labels = ((X,), np.arange(7), Q[0], "nearest", False)
    assert_same(ours.interpn(*labels), theirs.interpn(*labels))


def test_akima_on_a_straight_line_weights_both_sides_alike():
    gradient = at.grad(lambda y: ours.Akima1DInterpolator(np.arange(7), y)(3, 1))(np.arange(7.0))
    assert_same(gradient, [0, 0, -0.5, 0, 0.5, 0, 0])


@pytest.mark.parametrize(
    "call",
    [
        lambda m: m.CubicSpline(X[::-1], X),
        lambda m: m.CubicSpline(X, X * np.nan),
        lambda m: m.CubicSpline(X, X[1:]),
        lambda m: m.CubicSpline([1], [1]),
        lambda m: m.CubicSpline([0, 1, 2], [0, 1, 1e-14], bc_type="periodic"),
        lambda m: m.CubicSpline(X, X, bc_type=("periodic", "natural")),
        lambda m: m.CubicSpline(X, X, bc_type=((3, 0), "natural")),
        lambda m: m.CubicSpline(X, X)(1, -1),
        lambda m: m.PchipInterpolator(X, X * 1j),
        lambda m: m.PPoly(Y[0], X),
        lambda m: m.make_interp_spline(X[:3], X[:3]),
        lambda m: m.interp1d(X, X)(4.01),
        lambda m: m.interp1d(X, X, bounds_error=True, fill_value="extrapolate"),
        lambda m: m.interpn(GRID, VALUES, [1, 3.01]),
        lambda m: m.interpn(GRID, VALUES, [[1, 1, 1]]),
        lambda m: m.RegularGridInterpolator(([0, 2, 1],), [1, 2, 3]),
        lambda m: m.RegularGridInterpolator((X[:3],), X[:3], "cubic"),
    ],
)
def test_errors(call):
    for module, error in [(theirs, ValueError), (ours, at.errors.ArgumentError)]:
        with pytest.raises(error):
            call(module)


def test_periodic_ends_may_differ_by_rounding():
    assert_same_curve(lambda m: m.CubicSpline([0, 1, 4], [0, 1, 1e-16], bc_type="periodic"))


def test_what_is_not_supported():
    for call in [
        lambda: ours.make_interp_spline(X, X, bc_type="periodic"),
        lambda: ours.interpn(GRID, VALUES, [1, 1], "pchip"),
        lambda: ours.RegularGridInterpolator(GRID, VALUES, "cubic", solver=print),
    ]:
        with pytest.raises(at.errors.UnsupportedError):
            call()


def test_the_slope_in_the_query_at_knots_and_ends():
    for curve in (ours.CubicSpline(X, Y[0, :, 0]), ours.make_interp_spline(X, Y[0, :, 0])):
        assert_same(at.grad(lambda q, f=curve: f(q).sum())(X), curve(X, 1))
    for line in (ours.interp1d(X, 3 * X), ours.RegularGridInterpolator((X,), 3 * X)):
        assert_same(at.grad(lambda q, f=line: f(q).sum())(X), np.full(7, 3.0))


CURVES = {
    "spline": lambda x, y, q: ours.CubicSpline(x, y, bc_type=((2, y[0]), "not-a-knot"))(q),
    "periodic": lambda x, y, q: ours.CubicSpline(x, y[[0, 1, 2, 3, 0]], bc_type="periodic").integrate(
        q[0], q[1] + 5
    ),
    "hermite": lambda x, y, q: ours.CubicHermiteSpline(x, y, y * y).antiderivative()(q),
    "pchip": lambda x, y, q: ours.pchip_interpolate(x, y, q),
    "akima": lambda x, y, q: ours.Akima1DInterpolator(x, y)(q),
    "ppoly": lambda x, y, q: ours.PPoly(at.stack([y[1:], y[:-1]]), x)(q),
    "bspline": lambda x, y, q: ours.make_interp_spline(x, y).integrate(q[0], q[1]),
    "interp1d": lambda x, y, q: ours.interp1d(x, y, bounds_error=False, fill_value=y[0])(2 * q),
    "grid": lambda x, y, q: ours.interpn((x, x[::-1]), at.outer(y, y), q),
    "cubic grid": lambda x, y, q: ours.interpn((x, x), at.outer(y, y), q, "cubic"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CURVES)
def test_derivatives(name):
    check_at(CURVES[name], X[:5], np.array([0.1, 0.5, 1.4, 0.8, -0.3]), np.array([0.3, 1.6]))
