"""Ties, kinks, the zero rule and complex gradients."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autotape as at

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def slope(f):
    return at.grad(lambda x: np.sum(f(x)))


@pytest.fixture(params=["small", "large", "nested"])
def slope_at(request):
    """The first derivative by each route: NumPy, the kernels, and the rules as an outer tape sees them."""

    def evaluate(f, x):
        if request.param == "nested":
            return at.vjp(slope(f), np.array(x, float))[0]
        copies = 5000 if request.param == "large" else 1
        return slope(f)(np.tile(np.array(x, float), copies))[-len(x) :]

    return evaluate


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (np.max, [3, 1, 3, 3, 3], [0.25, 0, 0.25, 0.25, 0.25]),
        (np.min, [0.0, -0.0, 1], [0.5, 0.5, 0]),
        (np.max, [np.inf, np.inf, 1], [0.5, 0.5, 0]),
        (lambda x: x.max(1), [[1, 1], [1, 2]], [[0.5, 0.5], [0, 1]]),
        (lambda x: x.min(0, keepdims=True), [[1, 1], [1, 2]], [[0.5, 1], [0.5, 0]]),
        (lambda x: x.max(where=[True, False, True], initial=0), [2, 2, 2], [0.5, 0, 0.5]),
        (lambda x: np.maximum(x[0], x[1]), [2, 2], [0.5, 0.5]),
        (lambda x: np.minimum(x, x), [2], [1]),
        (np.std, [2, 2, 2], [0, 0, 0]),
        (np.std, [0.1, 0.1, 0.1], [0, 0, 0]),
        (lambda x: x.std(1), [[2, 2], [0, 2]], [[0, 0], [-0.5, 0.5]]),
        (lambda x: np.hypot(x[0], x[1]), [0, 0], [0, 0]),
        (np.prod, [0, 2, 3], [6, 0, 0]),
        (np.prod, [0, 0, 3], [0, 0, 0]),
    ],
)
def test_ties_and_kinks_of_reductions(f, x, expected):
    assert slope(f)(np.array(x, float)).tolist() == expected


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (np.abs, [-1, 0, 1]),
        (at.nn.relu, [0, 0, 1]),
        (lambda x: np.maximum(x, 0), [0, 0.5, 1]),
        (lambda x: np.minimum(0, x), [1, 0.5, 0]),
        (lambda x: x**0, [0, 0, 0]),
        (lambda x: x**1, [1, 1, 1]),
        (lambda x: x**3, [3, 0, 3]),
        (lambda x: np.abs(x * 1j), [-1, 0, 1]),
    ],
)
def test_elementwise_slopes_around_zero(slope_at, f, expected):
    assert slope_at(f, [-1, 0, 1]).tolist() == expected


GUARDED = {
    "sqrt": (np.sqrt, 1 / 4, -1 / 32),
    "log": (np.log, 1 / 4, -1 / 16),
    "divide": (lambda x: 1 / x, -1 / 16, 1 / 32),
    "power": (lambda x: x**1.5, 3, 3 / 8),
    "x log x": (lambda x: x * np.log(x), np.log(4) + 1, 1 / 4),
    "chain": (lambda x: np.exp(np.log(x) * 2), 8, 2),
}
each_guarded = pytest.mark.parametrize(("f", "first", "second"), GUARDED.values(), ids=GUARDED)
AWKWARD = [4, 0, -1, -np.inf, np.nan]


@each_guarded
def test_the_branch_not_taken_contributes_zero(slope_at, f, first, second):
    found = slope_at(lambda x: np.where(x > 0, f(x), 0), AWKWARD)
    assert_allclose(found, [first, 0, 0, 0, 0], rtol=1e-15)


@each_guarded
def test_the_branch_not_taken_contributes_zero_at_second_order(slope_at, f, first, second):
    found = slope_at(slope(lambda x: np.where(x > 0, f(x), 0)), AWKWARD)
    assert_allclose(found, [second, 0, 0, 0, 0], rtol=1e-14)


def test_a_zero_upstream_still_has_its_own_derivative(slope_at):
    assert slope_at(slope(lambda x: np.log(x) ** 2), [1]).tolist() == [2]
    assert slope_at(slope(lambda x: np.sin(x) ** 2), [0]).tolist() == [2]


def test_the_square_of_a_root_has_its_true_slope(slope_at):
    assert slope_at(lambda x: np.sqrt(x) ** 2, [0, 4]).tolist() == [1, 1]


def test_a_nonzero_upstream_hides_nothing(slope_at):
    assert_array_equal(slope_at(np.sqrt, [0, -1, np.nan]), [np.inf, np.nan, np.nan])


def test_a_broadcast_parameter_is_not_spoiled_by_masked_data():
    data = np.array([2.0, np.nan, np.inf])
    assert at.grad(lambda w: np.sum((w * data)[np.isfinite(data)] ** 2))(3.0) == 24


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("reduce", [at.sum, at.mean, at.prod, at.max, at.min, at.var, at.std, at.logsumexp])
def test_an_unused_row_of_a_reduction_contributes_zero(reduce, order, bad):
    def derivative(x):
        first = at.grad(lambda t: reduce(t, 1)[0])
        return first(x) if order == 1 else at.grad(lambda t: first(t)[0, 0])(x)

    x = np.array([[1.0, 2.0, 4.0], [bad, bad, bad]])
    found = derivative(x)
    assert found[1].tolist() == [0, 0, 0]
    assert_allclose(found[:1], derivative(x[:1]), rtol=1e-15)


def test_matrix_products_mask_nan_rows():
    data = np.array([[1.0, 2.0], [np.nan, 3.0]])
    assert_array_equal(at.grad(lambda w: (data @ w)[0])(np.ones(2)), [1, 2])


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda z: abs(z) ** 2, lambda z: 2 * z),
        (lambda z: (z * z.conj()).real, lambda z: 2 * z),
        (np.real, lambda z: 1 + 0 * z),
        (np.imag, lambda z: 1j + 0 * z),
        (lambda z: (z * z).real, lambda z: 2 * z.conj()),
        (lambda z: np.exp(z).imag, lambda z: 1j * np.exp(z).conj()),
        (lambda z: abs(z @ z), lambda z: 2 * z.conj() * (z @ z) / abs(z @ z)),
        (np.var, lambda z: z - z.mean()),
    ],
)
def test_complex_gradients_point_uphill(f, expected):
    z = np.array([1 + 2j, -0.5 + 0.25j])
    assert_allclose(slope(f)(z), expected(z), rtol=1e-14)


def test_a_real_source_gets_a_real_gradient_through_complex_values():
    x = np.array([0.5, 1.0])
    assert_allclose(slope(lambda t: np.exp(1j * t).real)(x), -np.sin(x), rtol=1e-15, strict=True)
