"""Compares a call of ours with the same call of SciPy's."""

import numpy as np
from hypothesis import strategies as st

import autotape as at
from autotape.testing import check_op


def assert_same(ours, theirs, tolerance=1e-10):
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    if theirs.dtype.char in "fF":
        tolerance = 1e-4
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, strict=True)


def check_at(function, *inputs):
    """`check_op` at second order, at one point."""
    check_op(function, st.just(tuple(map(at.tensor, inputs))), max_examples=1)


def assert_compiles(function, x):
    """Compiled, a function written for SciPy keeps its value, and has the slope of its differences."""

    def loss(x):
        return np.sum(np.sin(function(x)))

    value, gradient = at.function(at.value_and_grad(loss))(x)
    step = 1e-6 * np.random.default_rng(0).normal(size=x.shape)
    np.testing.assert_allclose(value, loss(x), rtol=1e-9)
    np.testing.assert_allclose(np.sum(gradient * step), (loss(x + step) - loss(x - step)) / 2, rtol=1e-5)
