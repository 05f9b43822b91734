"""Convolutions of signals, against SciPy."""

import itertools

import numpy as np
import pytest
from filter_support import assert_compiles, assert_same_signatures, check_derivatives, comparer, sample
from scipy import signal

import autotape as at
from autotape.ndimage.sliding import MOST_UNROLLED

compare = comparer("signal")
MODES = ["full", "same", "valid"]
PLANES = [((5, 6), (2, 3)), ((2, 3), (5, 6)), ((3, 4), (3, 4)), ((4, 1), (1, 1)), ((1, 2), (4, 4))]


def test_signatures():
    assert_same_signatures("signal", at.signal.__all__)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", [float, complex, int, "f"])
def test_any_rank(mode, dtype):
    for one, other in [((), ()), ((7,), (4,)), ((4,), (7,)), ((3,), (6,)), ((3, 4, 2), (2, 2, 2)), *PLANES]:
        a, b = sample(*one, dtype=dtype), sample(*other, dtype=dtype)
        for name, method in itertools.product(("convolve", "correlate"), ("auto", "direct", "fft")):
            compare(name, a, b, mode, method)
        compare("fftconvolve", a, b, mode)
        compare("oaconvolve", a, b, mode)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("boundary", ["fill", "wrap", "symm"])
def test_planes(mode, boundary):
    for name, (one, other), dtype in itertools.product(("convolve2d", "correlate2d"), PLANES, "dDl"):
        compare(name, sample(*one, dtype=dtype), sample(*other, dtype=dtype), mode, boundary, 2)


@pytest.mark.parametrize("mode", MODES)
def test_axes(mode):
    for other, axes in [((3, 2), 1), ((1, 9), [-1]), ((2, 5), 0), ((2, 1), (1, 0))]:
        compare("fftconvolve", sample(3, 5), sample(*other), mode, axes)
    compare("fftconvolve", sample(1, 5), sample(3, 2), mode, 1)


def test_other_inputs():
    compare("fftconvolve", [], [1.0])
    compare("convolve", [1, 2, 3], [0.5, 1])
    compare("convolve", sample(5, dtype=bool), sample(3, dtype=bool))
    compare("convolve", [[2**60 + 1, 1]], [[1], [3]])
    compare("convolve", sample(4000), sample(3000))
    compare("convolve", [1, np.nan, 2, 3, 4], [1.0, 2.0])
    compare("convolve2d", sample(2, 5), sample(4, 2), "same")
    compare("convolve2d", sample(4, 5, dtype="u1"), sample(2, 2, dtype="u1"))


@pytest.mark.parametrize("size", [MOST_UNROLLED, MOST_UNROLLED + 1])
@pytest.mark.parametrize("dtype", [float, int])
def test_many_weights_or_many_results(size, dtype):
    compare("convolve2d", sample(2, 40, dtype=dtype), sample(1, size, dtype=dtype))
    compare("convolve2d", sample(2, 39 + size, dtype=dtype), sample(2, 40, dtype=dtype), "valid")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda m, x: m.convolve(x, x[0]), "equally many"),
        (lambda m, x: m.convolve(x, x.T, "valid"), "fit inside"),
        (lambda m, x: m.convolve(x, x, "all"), "mode"),
        (lambda m, x: m.convolve(x, x, method="best"), "method"),
        (lambda m, x: m.convolve(x, x[:0]), "empty"),
        (lambda m, x: m.fftconvolve(x, x.T, axes=0), "broadcast"),
        (lambda m, x: m.fftconvolve(x, x, axes=()), "axes"),
        (lambda m, x: m.convolve2d(x[0], x[0]), "two axes"),
        (lambda m, x: m.convolve2d(x, x, boundary="edge"), "boundary"),
        (lambda m, x: m.convolve2d(x, x, fillvalue=[1, 2]), "one number"),
    ],
)
def test_errors(call, words):
    with pytest.raises(ValueError, match=words):
        call(at.signal, sample(2, 3))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["convolve", "correlate", "fftconvolve", "oaconvolve", "convolve2d", "correlate2d"]
)
def test_derivatives(name):
    check_derivatives(lambda a, b: getattr(at.signal, name)(a, b, "same"), (2, 3), (2, 2))


def test_compiled():
    def f(a, b, fill):
        return signal.correlate2d(a, b, fillvalue=fill) + signal.fftconvolve(a, b) * signal.convolve(a, b)

    assert_compiles(f, sample(3, 4), sample(2, 2), 0.3)


@pytest.mark.slow
def test_compiled_with_large_weights():
    assert_compiles(lambda a, b: signal.convolve(a, b, "same", "direct"), sample(4, 5, 4), sample(3, 4, 3))
