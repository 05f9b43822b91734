"""grad, value_and_grad, vjp and stop_gradient."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import autotape as at


def product(x, y, scale=1.0):
    return np.sum(x * x * y) * scale


@pytest.mark.parametrize(
    ("argnums", "expected"), [(0, 120), (1, 40), (-1, 40), ((0,), (120,)), ((1, 0), (40, 120))]
)
def test_argnums_and_keywords(argnums, expected):
    assert at.grad(product, argnums)(2.0, 3.0, scale=10) == expected
    assert at.value_and_grad(product, argnums)(2.0, 3.0, scale=10) == (120, expected)


@pytest.mark.parametrize("argnums", [2, -3, (0, 0), (0, -2)])
def test_argnums_that_do_not_fit(argnums):
    with pytest.raises(ValueError, match="argnums"):
        at.grad(product, argnums)(2.0, 3.0)


def test_aux_comes_back_untouched():
    def f(x):
        return x * x, {"twice": 2 * x, "note": "text"}

    gradient, aux = at.grad(f, has_aux=True)(3.0)
    assert (gradient, aux, type(aux["twice"])) == (6, {"twice": 6, "note": "text"}, np.ndarray)
    assert at.value_and_grad(f, has_aux=True)(3.0) == ((9, aux), 6)
    with pytest.raises(ValueError, match="pair"):
        at.grad(np.sin, has_aux=True)(3.0)


def test_trees_with_unused_leaves():
    found = at.grad(lambda p: p["z"][0] * p["a"])({"z": [2.0, np.ones(2, np.float32)], "a": 3.0, "m": None})
    assert list(found) == ["z", "a", "m"]
    assert at.tree_map(np.ndarray.tolist, found) == {"z": [3, [0, 0]], "a": 2, "m": None}
    assert found["z"][1].dtype == np.float32


@pytest.mark.parametrize(("f", "slope"), [(lambda x: 1.0, 0), (lambda x: at.ones(()), 0), (lambda x: x, 1)])
def test_constants_and_the_identity(f, slope):
    assert at.grad(f)(2.0) == slope
    assert at.grad(at.grad(f))(2.0) == 0


@pytest.mark.parametrize(
    ("f", "x", "complaint"),
    [
        (np.sin, np.ones(2), r"scalar.*shape \(2,\)"),
        (lambda x: (x, x), 1.0, "has_aux"),
        (lambda x: None, 1.0, "NoneType"),
        (lambda x: x * 1j, 1.0, "real scalar"),
        (np.sin, 1, "Pass floats"),
        (np.sin, {"n": np.arange(2)}, r"\['n'\] has dtype int64"),
        (np.sin, {"mode": "fast"}, r"\['mode'\] is a str"),
    ],
)
def test_misuse_is_explained(f, x, complaint):
    with pytest.raises(at.AutotapeError, match=complaint) as caught:
        at.grad(f)(x)
    assert isinstance(caught.value, TypeError)


def test_numpy_in_gives_numpy_out_and_a_tensor_anywhere_gives_tensors():
    x, both = np.ones(2), at.value_and_grad(product)
    assert {type(result) for result in both(x, x)} == {np.ndarray}
    with at.GradientTape():
        inside = both(x, x)
    for results in (inside, both(at.tensor(x), x), both(x, at.Variable(x)), both(x, x, scale=at.ones(()))):
        assert {type(result) for result in results} == {at.Tensor}


def test_numpy_results_are_writable_and_share_nothing():
    x = np.ones(2)
    first, second = at.grad(lambda a, b: np.sum(a + b), (0, 1))(x, x)
    value, pullback = at.vjp(lambda a: a, x)
    for result in (first, value, *pullback(x)):
        result += 1
    assert second.tolist() == x.tolist() == [1, 1]


def test_scipy_takes_it_as_it_is():
    f = at.value_and_grad(lambda x: np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2))
    x = np.array([1.3, 0.7, 0.8])
    assert_allclose(f(x)[1], optimize.rosen_der(x), rtol=1e-13)
    assert_allclose(optimize.minimize(f, x, jac=True, tol=1e-10).x, 1, rtol=1e-8)


@pytest.mark.parametrize("make", [at.tensor, at.Variable])
def test_an_argument_is_not_confused_with_the_same_tensor_elsewhere(make):
    x = make(3.0)
    assert at.grad(lambda y: x * y)(x).item() == 3
    assert [g.item() for g in at.grad(product, (0, 1))(x, x)] == [18, 9]
    assert at.grad(lambda a: a * at.grad(lambda b: a + b)(a))(x).item() == 1
    assert at.grad(lambda a: a * at.grad(lambda b: a * b)(a))(x).item() == 6


def test_grad_composes_with_itself_and_with_tapes():
    assert_allclose(at.grad(at.grad(at.grad(np.sin)))(1.0), -np.cos(1), rtol=1e-15)
    w = at.Variable(2.0)
    with at.GradientTape() as tape:
        value, slope = at.value_and_grad(lambda x: (w * x) ** 2)(3.0)
    assert tape.gradient([value, slope], w).item() == 36 + 24


def test_writing_into_the_argument_raises_and_leaves_it_alone():
    def f(x):
        x[0] = 0
        return x.sum()

    x = np.ones(2)
    with pytest.raises(at.GradientError, match="copy"):
        at.grad(f)(x)
    assert at.grad(lambda x: f(x.copy()))(x).tolist() == [0, 1]
    assert x.tolist() == [1, 1]


def test_work_in_another_thread_raises():
    with ThreadPoolExecutor(1) as pool, pytest.raises(at.GradientError, match="another thread"):
        at.grad(lambda x: pool.submit(np.sin, x).result() + x)(1.0)


@pytest.mark.parametrize("make", [np.array, at.tensor, at.Variable])
def test_a_pullback_can_be_called_again_whatever_happens_to_arguments_and_value(make):
    x = make([1.0, 2.0])
    value, pullback = at.vjp(lambda a, b: {"square": a * a, "sum": a.sum() * b}, x, 3.0)
    assert value["square"].tolist() == [1, 4]
    x[0] = value["square"][0] = 9
    for _ in range(2):
        found = pullback({"square": np.array([1.0, 10.0]), "sum": 2.0})
        assert [g.tolist() for g in found] == [[8, 46], 6]
        assert type(found[0]) is (np.ndarray if make is np.array else at.Tensor)
    with pytest.raises(at.GradientError, match="shape"):
        pullback({"square": np.ones(3), "sum": 1.0})


def test_a_pullback_is_differentiable_in_upstream_and_argument():
    def pulled(x, upstream):
        return at.vjp(lambda a: a**3, x)[1](upstream)[0]

    assert at.grad(pulled, (0, 1))(2.0, 5.0) == (60, 12)
    _, pullback = at.vjp(lambda a: a**3, 2.0)
    assert at.grad(lambda upstream: pullback(upstream)[0])(5.0) == 12


def test_stop_gradient_holds_at_every_order_and_over_trees():
    def f(x):
        return at.stop_gradient({"a": [x * x]})["a"][0] * x * x

    assert (at.grad(f)(3.0), at.grad(at.grad(f))(3.0)) == (54, 18)


def test_writing_into_a_stopped_tensor_leaves_the_original_alone():
    x = at.ones(2)
    at.stop_gradient(x)[0] = 5
    assert x.tolist() == [1, 1]
