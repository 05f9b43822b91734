"""Resampling of images, against SciPy."""

import itertools

import numpy as np
import pytest
from filter_support import assert_compiles, check_derivatives, comparer, sample
from scipy import ndimage

import autotape as at

compare = comparer("ndimage")
MODES = ["reflect", "constant", "nearest", "mirror", "wrap", "grid-mirror", "grid-constant", "grid-wrap"]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("order", range(6))
def test_map_coordinates(mode, order):
    options = {"order": order, "mode": mode, "cval": 0.7}
    for size, prefilter in itertools.product((1, 2, 5, 60), (True, False)):
        line = np.arange(-30, 90, 0.25)[None]
        compare("map_coordinates", sample(size), line, prefilter=prefilter, **options)
    compare("map_coordinates", sample(4, 3, 5), 2 + 2 * sample(3, 4, 6), **options)


@pytest.mark.filterwarnings("ignore:It is recommended")
@pytest.mark.parametrize("mode", MODES)
def test_grids(mode):
    x, matrix = sample(4, 5), np.eye(2) + sample(2, 2) / 3
    for order in (0, 1, 3):
        options = {"order": order, "mode": mode, "cval": 0.7}
        compare("shift", x, (0.5, -1.3), **options)
        compare("zoom", x, (1.7, 0.6), **options)
        compare("zoom", x, (0.25, 2), grid_mode=True, **options)
        compare("affine_transform", x, matrix, (0.3, -1), (3, 6), **options)
    compare("spline_filter", x, 4, mode=mode)
    compare("spline_filter1d", x, 3, 0, mode=mode)


@pytest.mark.filterwarnings("ignore:The behavior of affine_transform")
def test_forms_of_arguments():
    x, matrix = sample(4, 5), np.array([[0.9, 0.1, 0.3], [-0.2, 1.1, 0.4], [0, 0, 1]])
    for given in (matrix, matrix[:2], [0.7, 1.2]):
        compare("affine_transform", x, given, 0.2)
    compare("zoom", x, 1)
    compare("zoom", x, 1, prefilter=False)
    compare("shift", x.tolist(), 1)
    compare("map_coordinates", x, [[1, 2], [3, 0]])
    compare("map_coordinates", x, np.zeros((2, 0)))
    compare("map_coordinates", x, [[np.nan, np.inf, 1, 1e30], [1, 1, 1.5, 1]], order=1, cval=np.nan)
    compare("shift", x[:0], 0.5, mode="reflect")


@pytest.mark.parametrize("mode", MODES)
def test_nan_in_the_image_or_the_coordinates(mode):
    x = np.array([1, 3, np.nan, 2, 5, 4])
    for order in (0, 1, 3):
        compare("map_coordinates", x, np.arange(-9, 15, 0.5)[None], order=order, mode=mode)
    for order in (1, 3):
        compare("map_coordinates", sample(6), [[np.nan, 1]], order=order, mode=mode, cval=3)


@pytest.mark.parametrize("dtype", ["f", "F", "u1", "i2", "i8"])
def test_dtypes(dtype):
    x = sample(6, 5, dtype=dtype)
    compare("map_coordinates", x, 2 + sample(2, 30), cval=-3)
    compare("zoom", x, 1.9, mode="mirror")
    compare("shift", x, 0.5, complex if dtype == "F" else float, order=1)


def test_the_slope_at_the_edges_is_that_inside():
    x = np.array([1.0, 4.0, 9.0])
    slopes = at.grad(lambda c: at.ndimage.map_coordinates(x, c, order=1, cval=np.nan)[:2].sum())
    np.testing.assert_array_equal(slopes(np.array([[0.0, 2.0, 7.0]])), [[3, 5, 0]])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda m, x: m.map_coordinates(x, [1, 2]), RuntimeError, "coordinates"),
        (lambda m, x: m.map_coordinates(x, x[:2] * 1j), TypeError, "real"),
        (lambda m, x: m.map_coordinates(x[:0], x[:2], mode="wrap"), RuntimeError, "empty"),
        (lambda m, x: m.shift(x, 1, order=6), RuntimeError, "order"),
        (lambda m, x: m.shift(x, 1, cval=1j), TypeError, "complex"),
        (lambda m, x: m.affine_transform(x, x), ValueError, "last row"),
        (lambda m, x: m.affine_transform(x, x[:1]), RuntimeError, "matrix"),
    ],
)
def test_errors(call, error, words):
    with pytest.raises(error, match=words):
        call(at.ndimage, sample(3, 3))


CALLS = {
    "linear": (lambda x, c: at.ndimage.map_coordinates(x, c - 2, order=1, mode="reflect"), (2, 3), (2, 2)),
    "cubic": (lambda x, c: at.ndimage.map_coordinates(x, c), (2, 3), (2, 2)),
    "shift": (lambda x, s, c: at.ndimage.shift(x, s, mode="grid-constant", cval=c), 3, (), ()),
    "zoom": (lambda x: at.ndimage.zoom(x, 1.5, order=2, mode="grid-wrap"), 4),
    "affine": (lambda x, m: at.ndimage.affine_transform(x, m, order=4, mode="mirror"), (2, 2), (2, 3)),
    "spline_filter": (lambda x: at.ndimage.spline_filter(x, 5, mode="reflect"), 3),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_derivatives(name):
    check_derivatives(*CALLS[name])


def test_compiled():
    assert_compiles(lambda x, c: ndimage.map_coordinates(x, c, mode="mirror"), sample(4, 5), 5 * sample(2, 6))


@pytest.mark.slow
def test_compiled_grids():
    def f(x, step, matrix):
        moved = ndimage.shift(ndimage.zoom(x, 1.5), step, order=1, mode="nearest")
        return ndimage.affine_transform(moved, matrix, 0.1, mode="grid-wrap")

    assert_compiles(f, sample(4, 5), 0.4, sample(2, 2))
