"""Seeded samples, and a comparison of one call on tensors with the same call on arrays."""

import warnings

import numpy as np
import pytest
from hypothesis import strategies as st

import autotape as at
from autotape.testing import check_op

DTYPES = ["float64", "float32", "int16", "complex128"]


def sample(shape, dtype="float64", seed=0, missing=0.0):
    """Multiples of a half, so that ties and zeros are common."""
    rng = np.random.default_rng(seed)
    real, imaginary = rng.integers(-6, 7, (2, *shape)) / 2
    x = np.array(real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)
    if x.dtype.kind in "fc":
        x[rng.random(shape) < missing] = np.nan
    return x


def distinct(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def same_as_numpy(function, *args, **options):
    """Values, shapes and dtypes, or else the class of the error."""
    tensors = [at.tensor(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            expected = function(*args, **options)
        except Exception as error:
            with pytest.raises(next(c for c in type(error).__mro__ if c.__module__ == "builtins")):
                function(*tensors, **options)
            return
        found = function(*tensors, **options)
    assert isinstance(found, tuple) == isinstance(expected, tuple)
    for ours, theirs in zip(*[r if isinstance(r, tuple) else (r,) for r in (found, expected)], strict=True):
        assert isinstance(ours, at.Tensor)
        tolerance = 50 * np.finfo(ours.dtype).eps if ours.dtype.kind in "fc" else 0
        np.testing.assert_allclose(
            ours.numpy(), theirs, tolerance, tolerance, err_msg=f"{function} {args} {options}", strict=True
        )


def check_at(function, *points):
    check_op(function, st.just(tuple(map(at.tensor, points))), max_examples=1)
