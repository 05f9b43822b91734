"""Filters of images, against SciPy."""

import itertools

import numpy as np
import pytest
from filter_support import (
    assert_compiles,
    assert_same,
    assert_same_signatures,
    check_derivatives,
    comparer,
    sample,
)
from scipy import ndimage

import autotape as at
from autotape.ndimage.sliding import MOST_UNROLLED

compare = comparer("ndimage")
MODES = ["reflect", "constant", "nearest", "mirror", "wrap", "grid-mirror", "grid-constant", "grid-wrap"]


def test_signatures():
    assert_same_signatures("ndimage", at.ndimage.__all__)


@pytest.mark.parametrize("mode", MODES)
def test_modes_and_origins(mode):
    x, options = sample(4, 5), {"mode": mode, "cval": 0.7}
    for name, origin in itertools.product(("convolve", "correlate"), (-1, 0, 1)):
        compare(name, x, sample(3, 4), origin=(0, origin), **options)
        for size, taps in itertools.product((1, 2, 5), (3, 4, 13)):
            compare(name + "1d", sample(size, 2), sample(taps), 0, origin=origin, **options)
    compare("gaussian_filter", x, (0.8, 1.7), (0, 1), **options)
    compare("uniform_filter", x, (7, 4), origin=(2, -2), **options)
    for name in ("laplace", "sobel", "prewitt"):
        compare(name, x, **options)


@pytest.mark.parametrize("dtype", ["f", "F", "D", "u1", "i8"])
def test_dtypes(dtype):
    x = sample(4, 5, dtype=dtype)
    for name, weights in itertools.product(("convolve", "correlate"), (float, complex, int)):
        compare(name, x, sample(2, 3, dtype=weights), mode="constant", cval=2)
        compare(name + "1d", x, sample(4, dtype=weights))
    for name, *args in [("gaussian_filter", 1.1), ("uniform_filter", 3), ("laplace",), ("sobel", 0)]:
        compare(name, x, *args)
        compare(name, np.full_like(x, 100), *args, output=complex if x.dtype.kind == "c" else float)
        compare(name, np.full_like(x, 100), *args)
        compare(name, x[:0], *args)


def test_axes_and_options_for_each():
    x = sample(3, 4, 5)
    for axes in [(0, 2), (2, 0), (-1, 1)]:
        compare("convolve", x, sample(3, 4), origin=(1, 0), axes=axes)
        compare("gaussian_filter", x, (1, 0.5), (2, 3), mode=("wrap", "mirror"), radius=(2, None), axes=axes)
        compare("uniform_filter", x, (2, 3), axes=axes)
        compare("laplace", x, mode=("wrap", "mirror"), axes=axes)
    compare("gaussian_filter", x.tolist(), np.array([0, 1e-15, 2e-15]), truncate=2.5)
    compare("gaussian_filter", x, 1.0, axes=())
    compare("gaussian_filter1d", x, 2, 1, 4, truncate=1.3)
    compare("uniform_filter", x, 1)
    compare("correlate", x[:0], sample(2, 2, 2))


@pytest.mark.parametrize("taps", [MOST_UNROLLED, MOST_UNROLLED + 1])
def test_long_weights(taps):
    compare("correlate1d", sample(40, 2), sample(taps), 0)
    compare("correlate1d", sample(taps), sample(50))
    x, weights = sample(50, 2), sample(taps, 1)
    compare("correlate", x, weights)
    x[7, 0], x[40, 1], weights[3::2] = np.nan, np.inf, 0
    compare("correlate", x, weights, mode="constant")


def test_large_weights_in_three_dimensions():
    compare("convolve", sample(5, 6, 4), sample(4, 3, 4, dtype=complex))


def test_a_weight_of_zero_has_a_gradient():
    x = sample(6)
    slopes = at.grad(lambda w: at.ndimage.correlate(x, w, mode="wrap").sum())(np.zeros(3))
    np.testing.assert_allclose(slopes, [x.sum()] * 3)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda m, x: m.convolve(x, [1, 2]), RuntimeError, "2 axes"),
        (lambda m, x: m.convolve1d(x, [1, 2], origin=1), ValueError, "origin"),
        (lambda m, x: m.laplace(x, mode="edge"), RuntimeError, "mode must"),
        (lambda m, x: m.sobel(x, output=x), NotImplementedError, "output"),
        (lambda m, x: m.gaussian_filter(x, (1, 2, 3)), RuntimeError, "sigma"),
        (lambda m, x: m.gaussian_filter(x, 1, radius=1.5), ValueError, "radius"),
        (lambda m, x: m.gaussian_filter(x, 1, -1), ValueError, "order"),
        (lambda m, x: m.gaussian_filter1d(x, 0), ValueError, "zero"),
        (lambda m, x: m.uniform_filter1d(x, 0), RuntimeError, "size"),
    ],
)
def test_errors(call, error, words):
    with pytest.raises(error, match=words):
        call(at.ndimage, sample(3, 3))


CALLS = {
    "convolve": (lambda x, w, c: at.ndimage.convolve(x, w, mode="constant", cval=c), (2, 3), (2, 2), ()),
    "correlate": (lambda x, w: at.ndimage.correlate(x, w), (6, 6), (6, 6)),
    "convolve1d": (lambda x, w: at.ndimage.convolve1d(x, w, mode="wrap"), (2, 3), 4),
    "correlate1d": (lambda x, w: at.ndimage.correlate1d(x, w, 0, mode="mirror"), (3, 2), 2),
    "gaussian_filter": (lambda x, s: at.ndimage.gaussian_filter(x, s + 0.5, (0, 1), radius=1), (2, 3), 2),
    "gaussian_filter1d": (lambda x, s: at.ndimage.gaussian_filter1d(x, s + 0.5, order=2, radius=2), 3, ()),
    "uniform_filter": (lambda x: at.ndimage.uniform_filter(x, (2, 5)), (2, 3)),
    "stencils": (lambda x: at.ndimage.laplace(x) + at.ndimage.sobel(x) * at.ndimage.prewitt(x), (2, 3)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_derivatives(name):
    check_derivatives(*CALLS[name])


def test_compiled():
    def f(x, w, sigma):
        return ndimage.gaussian_filter(ndimage.convolve(x, w), sigma, radius=2) + ndimage.uniform_filter(x)

    assert_compiles(f, sample(4, 5), sample(2, 2), 0.9)


def test_compiled_integers():
    x = sample(4, 5, dtype="u1")
    assert_same(at.function(lambda x: ndimage.gaussian_filter(x, 1.0))(x), ndimage.gaussian_filter(x, 1.0))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_radius_follows_a_traced_sigma():
    x = sample(9)

    def loss(sigma):
        return np.sum(ndimage.gaussian_filter(x, sigma) ** 2)

    compiled = at.function(at.value_and_grad(loss))
    for sigma in (0.5, 1.3, np.array(0.7), np.array(2.1)):
        slope = (loss(sigma + 1e-6) - loss(sigma - 1e-6)) / 2e-6
        np.testing.assert_allclose(compiled(sigma), (loss(sigma), slope), rtol=1e-6)
