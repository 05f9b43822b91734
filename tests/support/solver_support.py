"""Compares programs that call solvers with SciPy's values, and with differences of those."""

import warnings

import numpy as np
from numpy.testing import assert_allclose

import autotape as at


def differences(f, x, step=1e-5):
    return np.array([(f(x + h) - f(x - h)) / (2 * step) for h in step * np.eye(len(x))])


def scalar(f):
    return lambda x: np.sum(np.sin(np.real(f(x)) + 0.3))


def compiled(f):
    """It fails if `f` would run uncompiled."""
    function = at.function(f)

    def call(*args):
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*runs uncompiled")
            return function(*args)

    return call


def assert_like_scipy(f, x, rtol=1e-5, step=1e-5):
    """`f` is written with SciPy's names."""
    loss = scalar(f)
    value, gradient = compiled(at.value_and_grad(loss))(x)
    assert_allclose(value, loss(x), rtol=rtol)
    expected = differences(loss, x, step)
    assert_allclose(gradient, expected, rtol=10 * rtol, atol=10 * rtol * abs(expected).max())


def assert_all_modes(f, x, rtol=1e-4):
    """`f` is written with our names. Second derivatives are compared with differences of the first."""
    loss, v = scalar(f), np.cos(np.arange(len(x)))
    slope = at.grad(loss)
    gradient, hessian = slope(x), differences(slope, x, 1e-4)

    def close(found, expected):
        assert_allclose(found, expected, rtol=rtol, atol=rtol * np.abs(expected).max())

    close(gradient, differences(lambda x: float(loss(x)), x, 1e-4))
    close(at.jvp(loss, (x,), (v,))[1], gradient @ v)
    close(at.hessian(loss)(x), hessian)
    close(at.grad(lambda x: slope(x) @ v)(x), hessian @ v)
    close(compiled(lambda x: at.hvp(loss, x, v))(x), hessian @ v)
    close(at.grad(at.function(loss))(x), gradient)
    close(compiled(at.vmap(slope))(np.stack([x, 1.1 * x])), [gradient, slope(1.1 * x)])
    close(at.vmap(slope)(x[None])[0], gradient)
