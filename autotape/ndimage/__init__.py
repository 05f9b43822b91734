"""Filters and resampling of n-dimensional images, under SciPy's names."""

from autotape.ndimage.correlation import convolve, convolve1d, correlate, correlate1d
from autotape.ndimage.filters import (
    gaussian_filter,
    gaussian_filter1d,
    laplace,
    prewitt,
    sobel,
    uniform_filter,
    uniform_filter1d,
)
from autotape.ndimage.geometry import affine_transform, map_coordinates, shift, zoom
from autotape.ndimage.splines import spline_filter, spline_filter1d

__all__ = [
    "affine_transform",
    "convolve",
    "convolve1d",
    "correlate",
    "correlate1d",
    "gaussian_filter",
    "gaussian_filter1d",
    "laplace",
    "map_coordinates",
    "prewitt",
    "shift",
    "sobel",
    "spline_filter",
    "spline_filter1d",
    "uniform_filter",
    "uniform_filter1d",
    "zoom",
]
