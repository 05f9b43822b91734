"""Integrals of samples, against SciPy."""

import itertools

import numpy as np
import pytest
from filter_support import assert_compiles, assert_same_signatures, check_derivatives, comparer, sample
from scipy import integrate

import autotape as at

compare = comparer("integrate")
RULES = ["trapezoid", "simpson", "cumulative_trapezoid", "cumulative_simpson"]


def test_signatures():
    assert_same_signatures("integrate", [*RULES, "romb"])


@pytest.mark.parametrize("name", RULES)
def test_values(name):
    for count, dtype in itertools.product(range(1, 8), (float, complex, int)):
        y, x = sample(count, 3, dtype=dtype), np.cumsum(0.1 + abs(sample(count, 3)), 0)
        for options in ({}, {"dx": 0.3}, {"dx": 0.0}, {"x": x}, {"x": x[:, 0]}, {"x": list(range(count))}):
            compare(name, y, axis=0, **options)
        compare(name, y[:, 0].tolist(), x=x[:, 1])


@pytest.mark.parametrize("name", [*RULES, "romb"])
def test_single_precision_gives_scipys_dtype(name):
    for shape in [(2,), (5,), (2, 5)] + [(4,), (2, 4)] * (name != "romb"):
        y = sample(*shape, dtype="f")
        for options in [{}] + [{"x": np.arange(shape[-1], dtype="f")}] * (name != "romb"):
            ours, theirs = (getattr(m, name)(y, **options) for m in (at.integrate, integrate))
            assert ours.dtype == theirs.dtype, (shape, options)
            np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_initial_values_and_steps_for_each_line():
    compare("cumulative_trapezoid", sample(2, 4), initial=0)
    compare("cumulative_simpson", sample(2, 4), dx=sample(2, 1), initial=sample(2, 1))
    compare("cumulative_simpson", sample(2, 2), initial=3)
    compare("simpson", sample(2, 4), x=[3, 2, 0.5, 0])


def test_romb():
    for count in (2, 3, 5, 33):
        compare("romb", sample(count, 2), 0.3, 0)
        compare("romb", sample(count, dtype=int))


@pytest.mark.parametrize("x", [[0, 0, 1, 2], [0, 1, 1, 2], [0, 1, 2, 2], [1, 1, 1, 3]])
def test_a_repeated_point_has_scipys_value_and_no_finite_slope(x):
    y, x = sample(4), np.array(x, float)
    compare("simpson", y, x)
    assert np.isfinite(at.grad(at.integrate.simpson)(y, x)).all()
    is_smooth = x[-1] == x[-2]  # the last interval may shrink to nothing
    assert np.isfinite(at.grad(at.integrate.simpson, 1)(y, x)).all() == is_smooth


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda m: m.simpson([1, 2, 3], [1, 2]), ValueError, "3 points"),
        (lambda m: m.cumulative_trapezoid([]), ValueError, "one point"),
        (lambda m: m.cumulative_trapezoid([1, 2], initial=1), ValueError, "None or 0"),
        (lambda m: m.cumulative_simpson([1, 2, 3], x=[1, 1, 2]), ValueError, "increasing"),
        (lambda m: m.cumulative_simpson([1, 2, 3], dx=[1, 2]), ValueError, "dx must"),
        (lambda m: m.romb([1, 2, 3, 4]), ValueError, "samples"),
        (lambda m: m.romb([1, 2, 3], show=True), NotImplementedError, "show"),
    ],
)
def test_errors(call, error, words):
    with pytest.raises(error, match=words):
        call(at.integrate)


@pytest.mark.slow
@pytest.mark.parametrize("name", RULES)
def test_derivatives(name):
    rule = getattr(at.integrate, name)
    check_derivatives(lambda y, x, dx: rule(y, x=x + np.arange(4)) + rule(y, dx=dx), (2, 4), 4, ())


def test_derivatives_of_romb():
    check_derivatives(lambda y, dx: at.integrate.romb(y, dx), 5, ())


def test_compiled():
    def f(y, x, dx):
        totals = integrate.cumulative_simpson(y, x=x) + integrate.cumulative_trapezoid(y, dx=dx)
        return integrate.simpson(y, x) + integrate.romb(totals, dx) + integrate.trapezoid(y, x)

    assert_compiles(f, sample(6), np.arange(6.0) ** 1.5, 0.3)
