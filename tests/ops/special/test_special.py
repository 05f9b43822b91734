"""at.special against SciPy. Its primitives are also under check_op, in test_ops.py."""

import numpy as np
import pytest
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import autotape as at
from autotape.testing import check_gradients, check_op, tensors

UFUNCS = [name for name in at.special.__all__ if isinstance(getattr(special, name), np.ufunc)]
COMPLEX = [name for name in UFUNCS if any("D" in types for types in getattr(special, name).types)]


def assert_same(got, want, rtol=1e-13):
    if isinstance(want, tuple):
        assert isinstance(got, tuple)
        got, want = at.stack(got), np.stack(want)
    assert isinstance(got, at.Tensor)
    assert_allclose(got.numpy(), want, rtol=rtol, strict=True)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", UFUNCS)
def test_ufunc_dispatches_and_matches(name, dtype):
    ufunc, rng = getattr(special, name), np.random.default_rng(0)
    last = np.concatenate([rng.uniform(size=4), rng.normal(size=4) * 3, [0, 1, -1]]).astype(dtype)
    inputs = [*rng.integers(1, 4, (ufunc.nin - 1, 2, 1)).astype(dtype), last]
    want, rtol = ufunc(*inputs), 8 * np.finfo(dtype).eps
    assert_same(ufunc(*inputs[:-1], at.tensor(last)), want, rtol)
    assert_same(getattr(at.special, name)(*inputs), want, rtol)


@pytest.mark.parametrize("name", COMPLEX)
def test_complex_gradient(name):
    ufunc, z = getattr(special, name), np.array([0.7 + 0.4j, -1.3 - 0.8j, 4.5 + 1j])
    if ufunc.nin == 1:
        check_gradients(ufunc, z)
    elif name.startswith("xlog"):
        check_gradients(ufunc, z[::-1], z)
    else:
        check_gradients(lambda z: ufunc(1.5, z), z)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_fused_formulas_agree_with_scipy(dtype):
    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 61), [0, 0.3, 2.7, 5.2, 8.9, 25.25, np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(dtype)

    def several(x):
        one = [f(x) for f in (special.erf, special.erfc, special.gammaln, special.psi, special.log_expit)]
        return [*one, special.xlogy(x[::-1], x), special.xlog1py(x[::-1], x)]

    info = np.finfo(dtype)
    for got, want in zip(at.function(several)(x), several(x), strict=True):
        assert_allclose(got, want, rtol=64 * info.eps, atol=info.tiny, strict=True)


def test_ufunc_options_and_weak_scalars():
    x = at.tensor([0.25, 0.5], np.float32)
    assert special.betainc(2, 3.0, x).dtype == special.xlogy(2, x).dtype == np.float32
    out = at.zeros(2)
    special.betainc(2, 3, x, out=out, where=np.array([True, False]))
    assert_allclose(out.numpy(), [special.betainc(2, 3, 0.25), 0], rtol=1e-6)


def test_bessel_functions_of_tiny_arguments():
    x = np.array([1e-200, -1e-200, 0.0])
    assert_allclose(at.special.iv(-1, x).numpy(), x / 2, rtol=1e-15)
    assert_allclose(at.special.jv(-1, x).numpy(), -x / 2, rtol=1e-15)


def test_polygamma():
    n, x = np.arange(5)[:, None], np.array([0.01, 1.5, 80, -0.3, -7.2, 0, -2, np.inf, np.nan])
    assert_same(at.special.polygamma(n, x), special.polygamma(n, x))
    assert at.special.polygamma(1, np.float32(2)).dtype == np.float32
    assert at.special.polygamma(1, -1e15 + 0.5).item() == pytest.approx(np.pi**2)


def test_multigammaln():
    for a, d in [(np.array([[2.5, 40.0]]), 4), (np.arange(2, 5), 3), (0.3, 1)]:
        assert_same(at.special.multigammaln(a, d), special.multigammaln(a, d))
    assert np.isnan(at.value_and_grad(at.special.multigammaln)(0.7, 3)).all()
    with pytest.raises(ValueError, match="whole number"):
        at.special.multigammaln(3.0, 1.5)


@pytest.mark.parametrize("axis", [None, 0, -1, (0, 1)])
@pytest.mark.parametrize("keepdims", [False, True])
def test_logsumexp(axis, keepdims):
    rng = np.random.default_rng(0)
    a, options = rng.normal(size=(2, 3)) + 800, {"axis": axis, "keepdims": keepdims}
    for b in (None, 2, rng.normal(size=3), rng.normal(size=(2, 2, 3)), np.array([[0, 1, 2], [1, 0, 3]])):
        assert_same(at.special.logsumexp(a, b=b, **options), special.logsumexp(a, b=b, **options))
        got, want = [
            f(a, b=b, return_sign=True, **options) for f in (at.special.logsumexp, special.logsumexp)
        ]
        assert_same(got[0], want[0])
        assert_same(got[1], want[1])


@pytest.mark.parametrize("a", [2.0, [1, 2], [], [-np.inf, -np.inf], [np.inf, 1], [1 + 2j, 0.5j]], ids=str)
def test_logsumexp_of_odd_inputs(a):
    assert_same(at.special.logsumexp(a, keepdims=True), special.logsumexp(a, keepdims=True))
    assert_same(at.special.logsumexp(a, b=0.5), special.logsumexp(a, b=0.5))


def test_logsumexp_with_weights_of_zero():
    a, b = np.array([0.0, 1.0, 1e4, np.nan]), np.array([2.0, 0, 0, 0])
    value, (in_a, in_b) = at.value_and_grad(lambda a, b: at.special.logsumexp(a, b=b), (0, 1))(a, b)
    assert value == pytest.approx(np.log(2))
    assert_array_equal(in_a, [1, 0, 0, 0])
    assert_allclose(in_b[:2], [0.5, np.e / 2])


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax_is_over_all_axes_by_default(name):
    x = np.random.default_rng(0).normal(size=(2, 3))
    for options in ({}, {"axis": 0}):
        assert_same(getattr(at.special, name)(x, **options), getattr(special, name)(x, **options))


COMPOSITES = {
    "logsumexp": (lambda a, b: at.special.logsumexp(a, 1, b), tensors((2, 3)), tensors(3, domain=(0, 3))),
    "multigammaln": (lambda a: at.special.multigammaln(a, 3), tensors(2, domain=(1, 9))),
    "polygamma": (lambda x: at.special.polygamma([0, 2], x), tensors(2, domain=(-2, -1))),
    "softmax": (lambda x: (at.special.softmax(x), at.special.log_softmax(x)), tensors((2, 2))),
}


@pytest.mark.parametrize("name", COMPOSITES)
def test_composite(name):
    function, *inputs = COMPOSITES[name]
    check_op(function, st.tuples(*inputs), max_examples=3)


def test_third_derivatives():
    check_gradients(special.betainc, 2.5, 1.5, 0.4, order=3)
    check_gradients(special.gammainc, 2.5, 4.0, order=3)
    for f in (special.log_ndtr, special.i1e, special.rgamma):
        check_gradients(f, np.array([-25.0, -2.0, 0.7]), order=3)


@pytest.mark.parametrize("name", ["jv", "yv", "yn", "iv", "ive", "polygamma"])
def test_order_is_not_differentiable(name):
    with pytest.raises(at.GradientError, match=f"{name} cannot be differentiated with respect to its order"):
        at.grad(getattr(at.special, name))(2.0, 1.5)


def test_shape_outside_the_domain_has_no_slope():
    assert np.isnan(at.grad(special.gammainc)(-1.5, 1.0))
    assert np.isnan(at.grad(special.betainc)(1.0, 2.0, 1.5))


def test_shape_too_large_to_converge_raises(monkeypatch):
    monkeypatch.setattr("autotape.ops.special.incomplete._DEPTHS", [16, 32])
    with pytest.raises(at.GradientError, match="does not converge"):
        at.grad(special.gammainc)(1e6, 1e6)
