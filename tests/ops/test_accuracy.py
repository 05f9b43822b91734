"""First and second derivatives of the elementwise functions against mpmath, at all magnitudes."""

import functools
import itertools

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autotape as at
from autotape.api.registry import find_op
from autotape.core.op import Family
from autotape.core.registry import OPS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
TOLERANCE = {np.float64: 1e-12, np.float32: 1e-5}


LIMIT = mp.mpf(10_000)  # its exponential is far beyond any float, and quick to find


def exp(x):
    return mp.exp(min(max(x, -LIMIT), LIMIT))


@functools.cache
def sigmoid(x):
    return 1 / (1 + exp(-x))


@functools.cache
def bell(x):
    return sigmoid(x) * sigmoid(-x)


def normal(x):
    return exp(-x * x / 2) / mp.sqrt(2 * mp.pi)


def gated(x, u, du, ddu):
    """Of x * sigmoid(u(x))."""
    return sigmoid(u) + x * du * bell(u), bell(u) * (2 * du + x * ddu - x * du**2 * mp.tanh(u / 2))


def gelu_approximate(x):
    scale, cubic = mp.sqrt(8 / mp.pi), mp.mpf("0.044715")
    return gated(x, scale * (x + cubic * x**3), scale * (1 + 3 * cubic * x**2), scale * 6 * cubic * x)


def sinc(x):
    if abs(x) < 1e-15:
        return -(mp.pi**2) * x / 3, -(mp.pi**2) / 3
    first = (mp.cospi(x) - mp.sinpi(x) / (mp.pi * x)) / x
    return first, (-mp.pi * mp.sinpi(x) - 2 * first) / x


def power(x, y):
    if x < 0:  # no derivative in y
        sign = 1 - 2 * (y % 2) if y == mp.floor(y) else mp.nan
        dx, _, dxx, _, _ = power(-x, y)
        return -sign * dx, mp.nan, sign * dxx, mp.nan, mp.nan
    log = mp.log(x)
    out = exp(y * log)
    return y * out / x, out * log, y * (y - 1) * out / x**2, out / x * (1 + y * log), out * log**2


def hypot(x, y):
    r = mp.hypot(x, y)
    return x / r, y / r, y * y / r**3, -x * y / r**3, x * x / r**3


def arctan2(x, y):
    s = x * x + y * y
    return y / s, -x / s, -2 * x * y / s**2, (x * x - y * y) / s**2, 2 * x * y / s**2


def logaddexp(x, y, log_base=1):
    gap = (x - y) * log_base
    curve = bell(gap) * log_base
    return sigmoid(gap), sigmoid(-gap), curve, -curve, curve


def remainder(x, y, whole):
    return 1, -whole(x / y), 0, 0, 0


def larger(x, y):
    return (1 + mp.sign(x - y)) / 2, (1 + mp.sign(y - x)) / 2, 0, 0, 0


# Closed forms of (f', f''). They are complex, NaN or a division by zero outside the domain.
UNARY = {
    "absolute fabs": lambda x: (mp.sign(x), 0),
    "angle sign imag floor ceil trunc rint round": lambda x: (0, 0),
    "positive conjugate real real_if_close nan_to_num copy": lambda x: (1, 0),
    "negative": lambda x: (-1, 0),
    "deg2rad radians": lambda x: (mp.pi / 180, 0),
    "rad2deg degrees": lambda x: (180 / mp.pi, 0),
    "square": lambda x: (2 * x, 2),
    "reciprocal": lambda x: (-(x**-2), 2 * x**-3),
    "sqrt": lambda x: (x**-0.5 / 2, -(x**-1.5) / 4),
    "cbrt": lambda x: (1 / (3 * mp.cbrt(x * x)), -2 / (9 * x * mp.cbrt(x * x))),
    "exp expm1": lambda x: (exp(x), exp(x)),
    "exp2": lambda x: (exp(x * mp.ln2) * mp.ln2, exp(x * mp.ln2) * mp.ln2**2),
    "log": lambda x: (1 / x, -(x**-2)),
    "log2": lambda x: (1 / x / mp.ln2, -(x**-2) / mp.ln2),
    "log10": lambda x: (1 / x / mp.ln10, -(x**-2) / mp.ln10),
    "log1p": lambda x: (1 / (1 + x), -((1 + x) ** -2)),
    "sin": lambda x: (mp.cos(x), -mp.sin(x)),
    "cos": lambda x: (-mp.sin(x), -mp.cos(x)),
    "tan": lambda x: (mp.sec(x) ** 2, 2 * mp.tan(x) * mp.sec(x) ** 2),
    "sinc": sinc,
    "arcsin": lambda x: ((1 - x * x) ** -0.5, x * (1 - x * x) ** -1.5),
    "arccos": lambda x: (-((1 - x * x) ** -0.5), -x * (1 - x * x) ** -1.5),
    "arctan": lambda x: (1 / (1 + x * x), -2 * x / (1 + x * x) ** 2),
    "sinh": lambda x: (mp.cosh(x), mp.sinh(x)),
    "cosh": lambda x: (mp.sinh(x), mp.cosh(x)),
    "tanh": lambda x: (4 * bell(2 * x), -8 * bell(2 * x) * mp.tanh(x)),
    "arcsinh": lambda x: ((1 + x * x) ** -0.5, -x * (1 + x * x) ** -1.5),
    "arccosh": lambda x: ((x - 1) ** -0.5 * (x + 1) ** -0.5, -x * (x - 1) ** -1.5 * (x + 1) ** -1.5),
    "arctanh": lambda x: (1 / (1 - x * x), 2 * x / (1 - x * x) ** 2) if abs(x) < 1 else (mp.nan,) * 2,
    "relu": lambda x: (int(x > 0), 0),
    "sigmoid": lambda x: (bell(x), -bell(x) * mp.tanh(x / 2)),
    "softplus": lambda x: (sigmoid(x), bell(x)),
    "silu": lambda x: gated(x, x, 1, 0),
    "gelu": lambda x: (mp.ncdf(min(max(x, -99), 99)) + x * normal(x), normal(x) * (2 - x * x)),
    "gelu_approximate": gelu_approximate,
}
# Of (f_x, f_y, f_xx, f_xy, f_yy).
BINARY = {
    "add": lambda x, y: (1, 1, 0, 0, 0),
    "subtract": lambda x, y: (1, -1, 0, 0, 0),
    "multiply": lambda x, y: (y, x, 0, 1, 0),
    "divide": lambda x, y: (1 / y, -x / y**2, 0, -(y**-2), 2 * x / y**3),
    "floor_divide": lambda x, y: (0, 0, 0, 0, 0),
    "remainder": lambda x, y: remainder(x, y, mp.floor),
    "fmod": lambda x, y: remainder(x, y, lambda q: mp.sign(q) * mp.floor(abs(q))),
    "power float_power": power,
    "maximum fmax": larger,
    "minimum fmin": lambda x, y: larger(y, x),
    "copysign": lambda x, y: (mp.sign(x) * (-1 if y < 0 else 1), 0, 0, 0, 0),
    "heaviside": lambda x, y: (0, int(x == 0), 0, 0, 0),
    "nextafter": lambda x, y: (1, 0, 0, 0, 0),
    "hypot": hypot,
    "arctan2": arctan2,
    "logaddexp": logaddexp,
    "logaddexp2": lambda x, y: logaddexp(x, y, mp.ln2),
}
EXACT = {name: form for table in (UNARY, BINARY) for names, form in table.items() for name in names.split()}
PIECEWISE = "add subtract floor_divide remainder fmod maximum minimum copysign heaviside nextafter"
PIECEWISE_LINEAR = {EXACT[name] for name in PIECEWISE.split()}


def function_of(name):
    if name == "gelu_approximate":
        return functools.partial(at.nn.gelu, approximate=True)
    return getattr(at, name, None) or getattr(at.nn, name)


def arity(name):
    return 1 if EXACT[name] in UNARY.values() else 2


def derivatives(f, count):
    """A function that gives the first derivatives and then the whole Hessian, for each element."""

    def slope(f, position):
        return at.grad(lambda *inputs: np.sum(f(*inputs)), position)

    firsts = [slope(f, i) for i in range(count)]
    seconds = [slope(first, i) for first in firsts for i in range(count)]
    return lambda *inputs: [derivative(*inputs) for derivative in (*firsts, *seconds)]


@functools.cache
def modes(name):
    eager = derivatives(function_of(name), arity(name))
    return {"eager": eager, "compiled": at.function(eager)}


@functools.cache
def points(dtype, count):
    info = np.finfo(dtype)
    tiny, huge, eps = float(info.smallest_normal), float(info.max), float(info.eps)
    sizes = [tiny, huge, 0.1, 1, 2, 3, 1e-4, 30.3]
    if count == 1:
        sizes += [*np.geomspace(tiny, huge / 3, 81), *np.geomspace(1e-9, 900, 60), *np.arange(0.5, 40, 2.1)]
        sizes += [float(info.smallest_subnormal), tiny / 3, np.log(huge) - 1, -np.log(tiny) - 1]
        sizes += [x * (1 + k * eps) for x in (0.5, 1, 2, 1 / np.pi, np.pi / 2) for k in (-999, -1, 0, 1, 999)]
    else:
        sizes += [0.7 * huge**share for share in (-0.8, -0.52, -0.3, -0.1, 0.1, 0.3, 0.52, 0.8)]
    grid = np.array(list(itertools.product([0.0, *sizes], repeat=count)), dtype)
    if count == 1:
        return np.concatenate([grid, -grid[1:]])
    others = [grid[::5] * [1, -1], grid[1::5] * [-1, 1], -grid[2::5]]
    return np.concatenate([grid, *others], dtype=dtype) + 0  # mpmath has no -0


@functools.cache
def reference(form, dtype, count):
    """The true values, NaN where there are none, and the error that rounding the inputs would cause."""
    shrink, scale, rows = mp.fsub(1, 2.0**-70, exact=True), 2.0**70 * float(np.finfo(dtype).eps), []
    moving = () if form in PIECEWISE_LINEAR else range(count)  # a jump nearby is no excuse
    for point in points(dtype, count).tolist():
        with mp.workprec(256):
            point = list(map(mp.mpf, point))
            try:
                exact = form(*point)
                nudged = [form(*point[:i], point[i] * shrink, *point[i + 1 :]) for i in moving]
            except ZeroDivisionError:
                exact, nudged = [mp.nan] * (3 * count - 1), []
            moved = [float(sum(abs(other[k] - x) for other in nudged) * scale) for k, x in enumerate(exact)]
            rows.append([[np.nan if isinstance(x, mp.mpc) else float(x) for x in exact], moved])
    exact, moved = np.array(rows).transpose(1, 2, 0)[:, [0, 1] if count == 1 else [0, 1, 2, 3, 3, 4]]
    return exact, np.where(np.isnan(moved), 0, moved)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("name", EXACT)
@pytest.mark.slow
def test_derivatives_keep_their_digits(name, dtype):
    count, info = arity(name), np.finfo(dtype)
    inputs, (exact, moved) = points(dtype, count), reference(EXACT[name], dtype, count)
    # Left out: no value, one too large, or a difference of terms that are too large.
    checked = (abs(exact) <= info.max) & (moved <= np.maximum(abs(exact), info.max * info.eps))
    assert checked.sum(1).min() > 50
    allowed = np.maximum(TOLERANCE[dtype] * abs(exact), 2 * moved)
    allowed = allowed + np.where(abs(exact) < info.smallest_normal, info.smallest_normal, 0)
    faults = []
    for mode, run in modes(name).items():
        found = np.array(run(*inputs.T.copy()))
        assert found.dtype == dtype
        wrong = np.argwhere(checked & ~(abs(found - exact) <= allowed))
        faults += [f"{mode} [{k}] at {inputs[i]}: {found[k, i]} for {exact[k, i]}" for k, i in wrong]
    assert not faults, f"{len(faults)} faults\n" + "\n".join(faults[:: len(faults) // 12 + 1])


def test_the_sweep_has_every_differentiable_elementwise_op():
    public = {name for name in at.__all__ + at.nn.__all__ if name in OPS and OPS[name].gradient.rules}
    elementwise = {name for name in public if OPS[name].family is Family.ELEMENTWISE}
    # These only pass the upstream on, or scale it exactly by a power of two.
    assert elementwise - set(EXACT) == {"astype", "ldexp", "where"}


inf = np.inf


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(
    ("name", "point", "expected"),
    [
        *[
            (name, [sign * inf], [0, 0])
            for name in ("arctan", "tanh", "sigmoid", "arcsinh")
            for sign in (1, -1)
        ],
        *[(name, [inf], [0, 0]) for name in ("log", "log1p", "sqrt", "cbrt", "reciprocal", "arccosh")],
        *[(name, [-inf], [0, 0]) for name in ("exp", "expm1", "exp2", "softplus", "relu")],
        ("softplus", [inf], [1, 0]),
        ("log", [0], [inf, -inf]),
        ("sqrt", [0], [inf, -inf]),
        ("hypot", [0, 0], [0] * 6),
        ("hypot", [-inf, 2], [-1, 0, 0, 0, 0, 0]),
        ("arctan2", [0, 0], [0] * 6),
        ("arctan2", [2, inf], [0] * 6),
        ("divide", [2, inf], [0] * 6),
        ("power", [0, 2], [0, 0, 2, 0, 0, 0]),
        ("power", [0, 3], [0] * 6),
        ("logaddexp", [1, -inf], [1, 0, 0, 0, 0, 0]),
        ("logaddexp2", [inf, 1], [1, 0, 0, 0, 0, 0]),
        ("logaddexp", [-inf, -inf], [0.5, 0.5, 0, 0, 0, 0]),
    ],
)
def test_limits_and_conventions(name, point, expected, dtype):
    inputs = [np.full(len(points(dtype, len(point))), x, dtype) for x in point]  # the sweep's compiled code
    for run in modes(name).values():
        assert_array_equal(np.array(run(*inputs))[:, 0], expected)


@pytest.mark.parametrize("order", [3, 4, 7, 12])
def test_high_derivatives_of_sinc(order):
    x, f = np.array([0, 1e-9, 0.05, 0.3, 0.47, 0.65, 1.1, 1.9, 2.2, 30.4]), np.sinc
    for _ in range(min(order, 4)):
        f = at.grad(lambda x, f=f: np.sum(f(x)))
    found = f(x) if order <= 4 else OPS["sinc.derivative"].compute(x, order=order)
    with mp.workprec(120):
        expected = [float(mp.diff(mp.sincpi, value, order)) for value in x]
    assert_allclose(found, expected, rtol=1e-12, atol=1e-25)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("mode", [lambda f: f, at.function])
def test_powers_at_extremes(dtype, mode):
    edge, tiny = 2 / np.finfo(dtype).eps, np.finfo(dtype).tiny ** 0.75
    for y, sign in [(edge - 1, 1), (edge - 2, -1), (-edge, -1), (edge + 2, -1), (4 * edge, -1)]:
        assert mode(at.grad(lambda x, y=y: x**y))(dtype(-1)) == sign * y
    mixed = mode(at.grad(at.grad(np.power, 1)))
    assert_allclose(mixed(tiny, dtype(2)), tiny * (1 + 2 * np.log(tiny)), TOLERANCE[dtype])
    assert mixed(dtype(0), dtype(1)) == -inf


def test_compiled_code_does_not_call_back_for_the_slope_in_an_exponent(monkeypatch):
    op, calls = find_op("power.exponent_slope"), []
    compute = op.compute
    monkeypatch.setattr(op, "compute", lambda x, y: calls.append(x.size) or compute(x, y))
    slope, x = at.function(at.grad(lambda y, x: (x**y).sum())), np.full(5, 2.0)
    assert slope(x, x) == pytest.approx(4 * np.log(x))
    assert x.size not in calls
