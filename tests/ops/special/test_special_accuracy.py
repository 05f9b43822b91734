"""First and second derivatives of the special functions against mpmath, over the whole range of floats."""

import functools
import itertools
import math

import mpmath as mp
import numpy as np
import pytest
from scipy import special as scipy_special

import autotape as at
from autotape import special

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the sweep overflows on purpose

TOLERANCE = {np.float64: 1e-12, np.float32: 1e-5}
TINY = [1e-307, 1e-200, 1e-150, 1e-100, 1e-37, 1e-30, 1e-18, 1e-8, 1e-3]
MIDDLE = [0.1, 0.5, 1, 1.5, 2, 2.2, 2.9, 3.1, 5, 9, 12.5, 19.9, 20.1, 26, 33.3, 37, 85, 160.5, 700]
HUGE = [1e4, 1e8, 1e18, 1e37, 1e100, 1e150, 1e300]
POSITIVE = TINY + MIDDLE + HUGE
UNIT = [*TINY, 0.1, 0.3, 0.5, 0.7, 0.999, 1 - 1e-7, 1 - 1e-15]
MODERATE = [*TINY, *MIDDLE, 1e4, 1e8]  # beyond these, the phase of a wave is lost in the argument's rounding


def both_signs(points):
    return [0, *points, *[-x for x in points]]


def off_poles(points):
    return [x for x in points if x > 0 or np.float32(x) % 1 or -1e-30 < x < 0]


def erfcx(x):
    if x < 1e4:
        return mp.exp(x * x) * mp.erfc(x) if x > -1e4 else mp.inf
    return sum(mp.rf(0.5, k) * (-x * x) ** -k for k in range(12)) / (x * mp.sqrt(mp.pi))


def erfcinv(p):
    if p > 1:
        return -erfcinv(2 - p)
    x = mp.mpf(scipy_special.erfcinv(float(p)))
    with mp.workdps(70):
        for _ in range(3):
            x += (mp.erfc(x) - p) * mp.exp(x * x) * mp.sqrt(mp.pi) / 2
    return x


def with_digits(digits, function):
    """For references that do not cancel, and that mpmath is slow to give to hundreds of digits."""
    return mp.workdps(digits)(function)


psi, bessely = with_digits(70, mp.psi), with_digits(55, mp.bessely)


def rgamma_slope(x):
    if x <= 0 and x == int(x):
        return (-1) ** int(x) * mp.factorial(-x)
    return -mp.rgamma(x) * mp.digamma(x)


def bessel_slope(function, v, sign=-1):
    v = mp.mpf(v)
    whole = function is mp.besseli and v == int(v)  # mpmath is slow to find that I(-n) is I(n)
    return lambda x: (function(abs(v - 1) if whole else v - 1, x) + sign * function(v + 1, x)) / 2


def scaled_slope(v):
    return lambda x: (bessel_slope(mp.besseli, v, 1)(x) - mp.sign(x) * mp.besseli(v, x)) * mp.exp(-abs(x))


def gaussian(x):
    return 2 / mp.sqrt(mp.pi) * mp.exp(-x * x) if abs(x) < 100 else 0  # far below any float


def gamma_density(a):
    scale = with_digits(30, mp.rgamma)(a)
    return lambda x: x ** (mp.mpf(a) - 1) * mp.exp(-x) * scale


def beta_density(a, b):
    scale = with_digits(30, mp.beta)(a, b)
    return lambda x: x ** (mp.mpf(a) - 1) * (1 - x) ** (mp.mpf(b) - 1) / scale


def increment(h):
    return with_digits(170, lambda x: mp.digamma(x) - mp.digamma(x + h))


def case(name, slope, points, before=(), after=()):
    function = getattr(special, name)
    label = "-".join(map(str, [name, *before, "x", *after]))
    return pytest.param(lambda x: function(*before, x, *after), slope, points, id=label)


ALL = both_signs(POSITIVE)
GAMMA = off_poles(POSITIVE + both_signs(TINY + MIDDLE))
FEW = [1e-150, 1e-18, 1e-3, 0.5, 3.1, 12.5, 700, 1e4]
CASES = [
    case("erf", gaussian, ALL),
    case("erfc", lambda x: -gaussian(x), ALL),
    case("erfcx", lambda x: 2 * x * erfcx(x) - 2 / mp.sqrt(mp.pi), ALL),
    case("erfinv", lambda x: 1 / gaussian(mp.erfinv(x)), both_signs(UNIT[3:])),
    case("erfcinv", lambda x: -1 / gaussian(erfcinv(x)), [*UNIT, 1.5, 2 - 1e-6]),
    case("ndtr", lambda x: gaussian(x / mp.sqrt(2)) / mp.sqrt(8), ALL),
    case("ndtri", lambda x: 1 / mp.npdf(mp.sqrt(2) * erfcinv(2 * x)), UNIT),
    case("log_ndtr", lambda x: mp.sqrt(2 / mp.pi) / erfcx(-x / mp.sqrt(2)), ALL),
    case("expit", lambda x: mp.sech(x / 2) ** 2 / 4, ALL),
    case("log_expit", lambda x: 1 / (1 + mp.exp(x)), [x for x in ALL if -50 < x < 1e5]),
    case("logit", lambda x: 1 / (x * (1 - x)), UNIT),
    case("entr", lambda x: -1 - mp.log(x), POSITIVE),
    case("rel_entr", lambda x: 1 + mp.log(x * 2**60), POSITIVE, after=[2.0**-60]),
    case("rel_entr", lambda y: -3 / y, POSITIVE, [3]),
    case("xlogy", lambda y: 3 / y, POSITIVE, [3]),
    case("xlogy", lambda y: 0, [0, 1e-300, 1], [0]),
    case("xlogy", lambda x: mp.log(3), ALL, after=[3]),
    case("xlog1py", lambda y: 3 / (1 + y), POSITIVE + [-x for x in UNIT], [3]),
    case("xlog1py", lambda x: mp.log1p(2.0**-70), ALL, after=[2.0**-70]),
    case("gamma", with_digits(70, lambda x: mp.gamma(x) * psi(0, x)), GAMMA),
    case("rgamma", with_digits(130, rgamma_slope), both_signs(TINY[4:] + MIDDLE)),
    case("gammaln", lambda x: psi(0, x), GAMMA),
    case("digamma", lambda x: psi(1, x), GAMMA),
    case("polygamma", lambda x: psi(3, x), GAMMA, [2]),
    case("multigammaln", lambda x: psi(0, x) + psi(0, x - 0.5), [0.51, *MIDDLE[2:], *HUGE], after=[2]),
    *[case("betaln", increment(h), FEW + HUGE[:5], after=[h]) for h in (2.0**-40, 2.5, 2.0**40)],
    case("beta", with_digits(70, lambda x: mp.beta(x, 2.5) * increment(2.5)(x)), TINY + MIDDLE[:-1], [2.5]),
    case("j0", lambda x: -mp.besselj(1, x), both_signs(MODERATE)),
    case("j1", bessel_slope(mp.besselj, 1), both_signs(MODERATE)),
    case("y0", lambda x: -bessely(1, x), FEW),
    case("y1", bessel_slope(bessely, 1), FEW),
    case("yn", bessel_slope(bessely, 3), FEW, [3]),
    case("yv", bessel_slope(bessely, 1.25), MODERATE, [1.25]),
    case("i0", lambda x: mp.besseli(1, x), both_signs(MODERATE)),
    case("i1", bessel_slope(mp.besseli, 1, 1), both_signs(MODERATE)),
    case("i0e", scaled_slope(0), [x for x in ALL if 0 < abs(x) < 1e200]),
    case("i1e", scaled_slope(1), [x for x in ALL if abs(x) < 1e200]),
    *[
        case(name, slope, both_signs(points), [v])
        if v == 2
        else case(name, with_digits(130, slope), [x for x in points if x < 1e38], [v])
        for v in (2, 0.25, 7.5, 40.5)
        for name, slope, points in [
            ("jv", bessel_slope(mp.besselj, v), MODERATE),
            ("iv", bessel_slope(mp.besseli, v, 1), MODERATE),
            ("ive", scaled_slope(v), POSITIVE[:-1]),
        ]
    ],
    *[case("gammainc", gamma_density(a), POSITIVE, [a]) for a in (2.0**-70, 0.5, 1, 3, 30.5)],
    case("gammaincc", lambda x: -gamma_density(1e5)(x), [9.9e4, 1e5, 1.001e5, 1.05e5], [1e5]),
    *[case("betainc", beta_density(*ab), UNIT, ab) for ab in [(0.5, 0.5), (1, 3), (3, 2), (2.5, 1e5)]],
    case("betaincc", lambda x: -beta_density(3e4, 7e4)(x), [0.29, 0.3, 0.301], [3e4, 7e4]),
]


def exact(slope, x, order):
    """The slope, or its own by a central difference, with enough digits for any cancellation."""
    with mp.workdps(55 + 2 * int(abs(mp.log10(abs(x))) if x else 0)):
        step = mp.mpf(2) ** -70 * (abs(x) or 1)
        value = slope(x) if order == 1 else (slope(x + step) - slope(x - step)) / (2 * step)
        return mp.re(value)


def survives_rounding(x):
    """Whether `x` has a neighbour in float32 that is not a pole or an end of the domain."""
    return 1e-37 <= abs(x) <= 1e37 and (float(np.float32(x)) % 1 or not x % 1 or abs(x) < 1e-3)


def elementwise_grad(f):
    return at.grad(lambda x: f(x).sum())


@pytest.mark.parametrize(("f", "slope", "points"), CASES)
@pytest.mark.slow
def test_derivatives_match_mpmath(f, slope, points):
    reference, wrong, checked = functools.cache(functools.partial(exact, slope)), [], 0
    for (dtype, tolerance), order in itertools.product(TOLERANCE.items(), (1, 2)):
        info = np.finfo(dtype)
        low, high, eps = float(info.tiny), float(info.max), float(info.eps)
        # Where it can, a point serves both precisions, which halves the work of mpmath.
        shared = [float(np.float32(x)) if survives_rounding(x) else x for x in points]
        xs = np.array([x for x in shared if not x or low <= abs(x) <= high], dtype)
        xs = xs[[float(x) in shared for x in xs]]
        results = (elementwise_grad(f) if order == 1 else elementwise_grad(elementwise_grad(f)))(xs)
        assert results.dtype == dtype
        for x, got in zip(map(mp.mpf, xs.tolist()), results.tolist(), strict=True):
            want = reference(x, order)
            if not abs(want) <= high:
                continue
            checked += 1
            if abs(got - want) <= tolerance * abs(want) + low:
                continue
            # At an ill-conditioned point, the error may be that of a few roundings of the argument.
            with mp.workprec(200):
                moved = x * (1 + 4 * mp.mpf(eps))
            if not abs(got - want) <= abs(reference(moved, order) - want):
                wrong.append((dtype.__name__, order, float(x), got, float(want)))
    assert checked >= len(points)
    assert not wrong, "\n".join(map(str, wrong))


def assert_partials(f, reference, point):
    """All first and second derivatives in the shapes, and those mixed with the argument."""
    gradient, hessian = [d(lambda p: f(*p))(np.array(point, float)) for d in (at.grad, at.hessian)]
    units = np.eye(len(point), dtype=int)
    reference = functools.cache(reference)
    with mp.workdps(20):
        for i in range(len(point) - 1):
            want = mp.diff(reference, point, units[i].tolist())
            assert gradient[i] == pytest.approx(float(want), rel=1e-12, abs=0)
            for j in range(i, len(point)):
                want = mp.diff(reference, point, (units[i] + units[j]).tolist())
                assert (hessian[i, j], hessian[j, i]) == pytest.approx((float(want),) * 2, rel=1e-12, abs=0)


@pytest.mark.parametrize(
    "point",
    [(1e-9, 0.01), (1e-9, 1.5), (0.5, 1e-8), (1, 2), (3, 3.9), (2.5, 300), (40, 0.5), (90, 99), (2e3, 1.9e3)],
    ids=str,
)
def test_incomplete_gamma_in_its_shape(point):
    if point[1] < point[0]:
        assert_partials(special.gammainc, lambda a, x: mp.gammainc(a, 0, x, regularized=True), point)
    else:
        assert_partials(special.gammaincc, lambda a, x: mp.gammainc(a, x, regularized=True), point)


@pytest.mark.parametrize(
    "point",
    [(0.01, 0.5, 0.2), (0.5, 0.01, 0.3), (1, 2, 0.7), (2, 3, 1e-8), (4, 2.5, 0.999), (300, 1e3, 0.21)],
    ids=str,
)
def test_incomplete_beta_in_its_shapes(point):
    assert_partials(special.betainc, lambda a, b, x: mp.betainc(a, b, 0, x, regularized=True), point)


@pytest.mark.parametrize(
    ("f", "x", "first", "second"),
    [
        (special.i0e, 0, 0, 1.5),
        (special.log_ndtr, -math.inf, math.inf, -1),
        (special.log_ndtr, math.inf, 0, 0),
        (special.erf, math.inf, 0, 0),
        (special.y1, 0, math.inf, None),
        (lambda x: special.yn(2, x), 0, math.inf, None),
        (lambda x: special.xlog1py(0, x), -1, 0, 0),
        (lambda x: special.rel_entr(0, x), 0, 0, 0),
        (lambda x: special.gammainc(1, x), 0, 1, -1),
        (lambda x: special.gammainc(2, x), 0, 0, 1),
        (lambda x: special.gammainc(0.5, x), 0, math.inf, -math.inf),
        (lambda x: special.gammaincc(2, x), math.inf, 0, 0),
        (lambda a: special.gammainc(a, 0), 0.5, 0, 0),
        (lambda a: special.gammainc(a, math.inf), 2, 0, 0),
        (lambda x: special.betainc(1, 3, x), 0, 3, -6),
        (lambda x: special.betainc(2, 2, x), 1, 0, -6),
        (lambda x: special.betainc(3, 1, x), 1, 3, 6),
        (lambda a: special.betainc(a, a, 0), 2, 0, 0),
        (lambda a: special.betainc(a, a, 1), 20, 0, 0),
    ],
)
def test_ends_of_the_domain(f, x, first, second):
    assert at.grad(f)(float(x)) == pytest.approx(first, rel=1e-14, abs=0)
    if second is not None:
        assert at.grad(at.grad(f))(float(x)) == pytest.approx(second, rel=1e-14, abs=0)


def assert_two_derivatives(f, reference, x, rel=1e-12):
    with mp.workdps(90):
        for order in (1, 2):
            f, want = at.grad(f), mp.diff(reference, x, order, h=mp.mpf(x) * 1e-20)
            assert f(float(x)) == pytest.approx(float(want), rel=rel, abs=0)


def scaled_bessel(v, x):
    return mp.besseli(v, x, maxterms=10**6) * mp.exp(-x)


@pytest.mark.parametrize("v", [1e-17, -1e-17, 1e-10, 0.49, 0.51, 1 - 2**-53, 1 + 2**-52, -1 + 2**-53, -2.5])
@pytest.mark.parametrize("x", [1e-10, 1.9, 2.1])
def test_bessel_orders_near_whole_numbers(v, x):
    pairs = [(special.jv, mp.besselj), (special.iv, mp.besseli), (special.ive, scaled_bessel)]
    for f, reference in pairs:
        assert_two_derivatives(functools.partial(f, v), functools.partial(reference, mp.mpf(v)), x)


def test_a_tiny_order_that_is_traced_or_batched():
    def slopes(v, x):
        return at.grad(lambda x: special.jv(v, x).sum())(x)

    v, x = np.array([1e-17, 1e-17, 1, 0]), np.array([1e-10, 3, 0, 0])
    expected = [1e-7 - 5e-11, -scipy_special.j1(3), 0.5, 0]
    for f in (slopes, at.function(slopes), at.vmap(slopes)):
        assert f(v, x) == pytest.approx(expected, rel=1e-12, abs=0)


@pytest.mark.parametrize(
    ("v", "x"),
    [(1000, 1e5), (51, 101.9), (51, 102.1), (-40.5, 99), (-40.5, 101), (1e4, 1e7), (60, 599), (60, 601)],
)
def test_scaled_bessel_of_a_large_order(v, x):
    assert_two_derivatives(functools.partial(special.ive, v), functools.partial(scaled_bessel, v), x)


@pytest.mark.parametrize(
    ("a", "b", "x"),
    [
        (2, 1e-18, 0.9),
        (2, 1e-18, 0.3),
        (1e-18, 2, 0.1),
        (1e-18, 1e-12, 0.3),
        (0.12, 3, 0.2),
        (0.13, 3, 0.2),
        (0.1, 1e-3, 0.52),
        (1e-5, 1e12, 1e-13),
        (2, 1e6, 4e-6),
        (2.5, 1e18, 3e-17),
        (30, 2, 0.74),
        (30, 2, 0.76),
    ],
)
def test_incomplete_beta_with_a_tiny_or_huge_shape(a, b, x):
    reference = functools.partial(mp.betainc, x1=0, x2=x, regularized=True)
    assert_two_derivatives(lambda t: special.betainc(t, b, x), lambda t: reference(t, b), a)
    assert_two_derivatives(lambda t: special.betainc(a, t, x), lambda t: reference(a, t), b)
