"""Compares a function with SciPy's of the same name."""

import importlib
import inspect

import numpy as np
from hypothesis import strategies as st

import autotape as at
from autotape.testing import check_op, tensors


def sample(*shape, dtype=float):
    rng = np.random.default_rng([len(shape), *shape])
    real, imaginary = rng.normal(size=(2, *shape))
    kind = np.dtype(dtype).kind
    values = {"f": real, "c": real + 1j * imaginary, "i": 9 * real, "u": 60 * abs(real), "b": real > 0}[kind]
    return np.asarray(values).astype(dtype)


def assert_same(ours, theirs, note=""):
    if isinstance(theirs, tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair, note)
        return
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), note
    if theirs.dtype.kind in "fc":
        tolerance = 2e-5 if theirs.dtype.char in "fF" else 1e-11
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, err_msg=note)
    else:
        np.testing.assert_array_equal(ours, theirs, err_msg=note)


def comparer(module):
    def compare(name, *args, **options):
        theirs = getattr(importlib.import_module(f"scipy.{module}"), name)(*args, **options)
        ours = getattr(getattr(at, module), name)(*args, **options)
        assert_same(ours, theirs, f"{name} {[getattr(x, 'shape', x) for x in args]} {options}")

    return compare


def assert_same_signatures(module, names):
    def described(function):
        return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]

    for name in names:
        theirs = getattr(importlib.import_module(f"scipy.{module}"), name)
        assert described(getattr(getattr(at, module), name)) == described(theirs), name


def assert_compiles(f, *args):
    """Compiled with SciPy's names, `f` has SciPy's value, and the gradient of SciPy's differences."""

    def loss(*args):
        return np.sum(np.sin(f(*args)))

    value, gradients = at.function(at.value_and_grad(loss, tuple(range(len(args)))))(*args)
    np.testing.assert_allclose(value, loss(*args), rtol=1e-10)
    for i, gradient in enumerate(gradients):
        step = 1e-6 * np.random.default_rng(i).normal(size=np.shape(args[i]))
        up, down = (loss(*args[:i], args[i] + h, *args[i + 1 :]) for h in (step, -step))
        np.testing.assert_allclose(np.sum(gradient * step), (up - down) / 2, rtol=1e-5, atol=1e-13)


def check_derivatives(f, *shapes):
    check_op(f, st.tuples(*[tensors(shape, domain=(0.1, 0.9)) for shape in shapes]), max_examples=2)
