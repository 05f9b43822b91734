"""Special functions at removable singularities, in their tails and on both sides of a change of method."""

import itertools
import pickle

import mpmath as mp
import numpy as np
import pytest
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special

import autotape as at
from autotape.errors import ArgumentError
from autotape.testing import check_gradients, check_op, tensors


def faddeeva(z):
    return mp.exp(-z * z) * mp.erfc(-1j * z)


def voigt(x, sigma, gamma):
    if abs(sigma) < 1e-9:  # two terms of the series in sigma, where mpmath's erfc would fail
        z = x + 1j * gamma
        return (1j / mp.pi * (1 / z + sigma**2 / z**3)).real
    return faddeeva((x + 1j * gamma) / (sigma * mp.sqrt(2))).real / (sigma * mp.sqrt(2 * mp.pi))


def boxcox(log, power):
    return log if power == 0 else mp.expm1(power * log) / power


def log_inv_boxcox(y, power):
    return y if power == 0 else mp.log1p(power * y) / power


EXACT = {
    "kv": (mp.besselk, [(0.3, 1e-5), (-2.4, 3), (30.3, 0.5)]),
    "kve": (lambda v, x: mp.besselk(v, x) * mp.exp(x), [(0.3, 1e-30), (1.2, 1e8), (40.3, 900)]),
    "ellipk": (mp.ellipk, [0, 1e-9, 0.5, 1 - 1e-12, -1e9]),
    "ellipe": (mp.ellipe, [0, -1e-9, 0.5, 1 - 1e-12, -1e9]),
    "ellipkm1": (lambda p: mp.ellipk(1 - p), [1e-20, 1, 7]),
    "ellipkinc": (mp.ellipf, [(0.7, 0), (np.pi / 2, 0.5), (-5, 0.9), (1e-4, -3), (3 * np.pi / 2, 0.2)]),
    "ellipeinc": (mp.ellipe, [(0.7, 1e-9), (2, 0.49), (2, 0.5), (-8, -30)]),
    "dawsn": (lambda x: mp.sqrt(mp.pi) / 2 * faddeeva(x).imag, [0, 1, 6.29, 6.31, -1e6]),
    "voigt_profile": (
        voigt,
        [
            (0, 1, 1),
            (8.9, 1, 0.1),
            (8.92, 1, 0.1),
            (25, 1, 0),
            (12, 1, 0.14),
            (12, 1, 0.15),
            (1e5, 1, 2),
            (1, 0, 2),
        ],
    ),
    "exprel": (lambda x: mp.hyp1f1(1, 2, x), [0, 1e-9, 1.99, 2.01, -1.99, -2.01, -1e4, 300]),
    "boxcox": (lambda x, p: boxcox(mp.log(x), p), [(2, 0), (0.1, 1e-9), (1, 0.5), (1e9, -2)]),
    "boxcox1p": (
        lambda x, p: boxcox(mp.log1p(x), p),
        [(0, 0), (1e-12, 0.3), (4, -1e-12), (0.49, 2), (0.51, 2)],
    ),
    "inv_boxcox": (lambda y, p: mp.exp(log_inv_boxcox(y, p)), [(2, 0), (0, 0), (-30, 1e-9), (3, -0.3)]),
    "inv_boxcox1p": (lambda y, p: mp.expm1(log_inv_boxcox(y, p)), [(1e-9, 0.5), (2, 0)]),
    "binom": (mp.binomial, [(5, 2), (2, 3), (2, -1), (0, 0), (1e9, 3), (-2.5, 2), (2.51, 3), (2.49, 3)]),
    "poch": (mp.rf, [(0, 1.5), (-2, 4.5), (-2.3, 2), (0.49, 2), (0.51, 2), (1e9, 0.5), (3, 0), (-2.3, 0.4)]),
    "pseudo_huber": (lambda d, r: d * (mp.hypot(d, r) - d), [(1, 0), (1, 1e7), (1, -0.99), (1, -1.01)]),
    "kl_div": (lambda x, y: x * mp.log(x / y) - x + y, [(1, 1), (1e-9, 5)]),
}


def derivative(function, positions):
    for position in positions:
        function = at.grad(function, position)
    return function


@pytest.mark.parametrize("name", EXACT)
def test_two_derivatives_against_mpmath(name):
    exact, points = EXACT[name]
    points = np.array(points, float).reshape(len(points), -1)
    arguments = range(points.shape[1])
    rtol = 1e-8 if name == "voigt_profile" else 1e-10  # its docstring gives that limit
    for positions in [*itertools.product(arguments), *itertools.combinations_with_replacement(arguments, 2)]:
        function = getattr(special, name)
        for position in positions:
            function = at.grad(lambda *args, f=function: np.sum(f(*args)), position)
        orders = [positions.count(i) for i in arguments]
        with mp.workdps(45):
            want = [float(mp.diff(exact, list(map(mp.mpf, point)), orders)) for point in points]
        slack = (
            1e-15 if name in ("binom", "poch", "ellipkinc") else 1e-45
        )  # at zeros that come from rounded pi
        assert_allclose(function(*points.T.copy()), want, rtol=rtol, atol=slack, err_msg=str(positions))


def test_high_orders_at_zero():
    for n in range(1, 6):
        assert derivative(special.exprel, [0] * n)(0.0) == pytest.approx(1 / (n + 1))
    assert derivative(special.boxcox, [1] * 3)(2.0, 0.0) == pytest.approx(np.log(2) ** 4 / 4)


@pytest.mark.parametrize("z", [6.2 + 0.5j, 6.3 + 0.5j, 8 + 0.09j, 8 - 0.11j, 5 - 6j, -5 + 6j, 1e5 + 3j])
def test_complex_slopes_on_all_sides(z):
    for function, exact in [
        (special.wofz, faddeeva),
        (special.dawsn, lambda z: mp.sqrt(mp.pi) / 2j * (faddeeva(z) - mp.exp(-z * z))),
    ]:
        with mp.workdps(40):
            want = complex(mp.diff(exact, mp.mpc(z)))
        assert_allclose(at.jvp(function, (np.array(z),), (np.array(1 + 0j),))[1], want, rtol=1e-10)


def test_edges_of_domains():
    assert at.grad(special.poch)(-3.0, 2) == pytest.approx(-5)
    assert at.grad(special.boxcox, (0, 1))(0.0, 2.0) == (0, 0.25)
    assert at.grad(lambda x: special.sici(x)[0])(0.0) == 1
    assert at.grad(special.kl_div, 1)(0.0, 0.0) == 1
    assert at.grad(special.ellipkinc, 1)(0.5, 1.0) == pytest.approx(
        at.grad(special.ellipkinc, 1)(0.5, 1 - 1e-9)
    )
    assert at.grad(special.gammaincinv)(3.0, 0.0) == at.grad(special.betaincinv)(3.0, 2.0, 1.0) == 0
    with np.errstate(all="ignore"):
        slopes = [
            derivative(special.poch, [0, 1])(-3.0, 2.0),
            derivative(special.gammaincinv, [0, 1])(3.0, 0.0),
            derivative(special.boxcox, [1, 0])(0.0, 0.5),
            at.grad(special.ellipe)(1.0),
            at.grad(special.ellipk)(1.5),
            at.grad(special.k0e)(0.0),
            *at.grad(special.kve, (0, 1))(1.0, -1.0),
            *at.grad(special.ellipkinc, (0, 1))(0.1, 1.5),
            *at.grad(special.boxcox, (0, 1))(-1.0, 2.0),
            *at.grad(special.huber, (0, 1))(-1.0, 2.0),
            *at.grad(special.gammaincinv, (0, 1))(2.0, 1.5),
            *at.grad(special.betaincinv, (0, 1, 2))(2.0, -1.0, 0.5),
        ]
    assert not np.isfinite(slopes).any()


@pytest.mark.parametrize(
    ("inverse", "function", "point"),
    [
        (special.gammaincinv, special.gammainc, (0.01, 0.1)),
        (special.gammainccinv, special.gammaincc, (3.0, 1e-100)),
        (special.betaincinv, special.betainc, (0.02, 3.0, 0.1)),
        (special.betaincinv, special.betainc, (2.0, 2.0, 0.499)),
        (special.betainccinv, special.betaincc, (2.0, 2.0, 0.499)),
    ],
)
def test_inverses_undo_their_functions_to_second_order(inverse, function, point):
    def round_trip(v):
        return function(*v[:-1], inverse(*v)) / point[-1]

    v = np.array(point)
    assert_allclose(at.grad(round_trip)(v) * v, np.eye(len(v))[-1], atol=1e-10)
    assert_allclose(at.hessian(round_trip)(v) * np.outer(v, v), 0, atol=1e-7)


def test_inverse_beta_keeps_its_slopes_where_it_rounds_to_one():
    in_a, in_b, in_p = at.grad(special.betaincinv, (0, 1, 2))(2.0, 0.02, 0.75)
    assert_allclose([-in_b, -in_a, in_p], at.grad(special.betaincinv, (0, 1, 2))(0.02, 2.0, 0.25), rtol=1e-11)
    assert in_p > 0


def test_orders_without_a_slope_raise():
    for call in [
        lambda v: special.kn(v, 1.0),
        lambda v: special.expn(v, 1.0),
        lambda v: special.kv(v, np.array(1j)).real,
    ]:
        with pytest.raises(at.GradientError, match="order"):
            at.grad(call)(2.0)


def test_several_results_and_other_signatures():
    x = at.tensor([0.5, 2.0])
    want, other = special.sici(x.numpy()), at.zeros(2)
    assert special.sici(x, out=(x, other))[1] is other
    assert_allclose([x, other], want)
    with pytest.raises(ArgumentError, match="4 results"):
        at.special.airy(x, out=other)
    for x in ([1, -2], np.float32([0.5, -0.2]), np.zeros(0)):
        for name in ("softplus", "sinc", "lambertw", "log1p", "exp10"):
            assert_allclose(
                getattr(at.special, name)(x).numpy(), getattr(special, name)(x), 1e-6, strict=True
            )
    check_gradients(lambda z: at.special.lambertw(z, -1), np.array([0.3 + 1j, -2 - 1j]))
    check_gradients(at.special.lambertw, np.array([0.0, -0.2, 5.0]))
    assert pickle.loads(pickle.dumps(at.special.betaincinv)) is at.special.betaincinv


def model(x):
    first = (
        special.kv(x[0], x) + special.kn(2, x) + special.ellipe(x) + special.expn(0, x) + special.airy(x)[1]
    )
    second = special.softplus(x) + special.sinc(x) + special.lambertw(x).real + special.boxcox(x, x[1])
    return np.sum(first * second + special.betaincinv(2, x[0], x) + special.log1p(x) + special.wofz(x).imag)


def test_compiled_under_scipys_names():
    x = np.array([0.3, 0.6])
    value, slope = at.function(at.value_and_grad(model))(x)
    assert value == pytest.approx(model(x))
    assert_allclose(slope, [(model(x + h) - model(x - h)) / 2e-6 for h in 1e-6 * np.eye(2)], rtol=1e-7)


@pytest.mark.parametrize("name", ["softplus", "sinc", "sici", "airy"])
def test_every_property_of_the_composites(name):
    check_op(getattr(at.special, name), st.tuples(tensors(2, domain=(0.1, 3))), max_examples=1)


@pytest.mark.parametrize(
    "name",
    [
        "k0",
        "k1",
        "k0e",
        "k1e",
        "exp1",
        "expi",
        "erfi",
        "wofz",
        "sici",
        "airy",
        "log1p",
        "expm1",
        "exp2",
        "exp10",
        "cbrt",
        "cosm1",
    ],
)
def test_two_derivatives_by_differences(name):
    check_gradients(getattr(special, name), np.array([0.3, 0.99, 1.01, 2.5]))


def test_two_derivatives_of_the_rest():
    x = np.array([0.3, 2.5])
    check_gradients(lambda x: [special.kn(2, x), special.expn([[0], [1], [3]], x), special.ndtri_exp(-x)], x)
    check_gradients(special.huber, 1.0, np.array([-1.1, -0.9, 0.0, 3.0]))
