"""Interpolators, under SciPy's names. Gradients reach the values, the knots and the query points."""

from autotape.interpolate.bsplines import BSpline, make_interp_spline
from autotape.interpolate.cubic import (
    Akima1DInterpolator,
    CubicHermiteSpline,
    CubicSpline,
    PchipInterpolator,
    pchip_interpolate,
)
from autotape.interpolate.grids import RegularGridInterpolator, interpn
from autotape.interpolate.piecewise import PPoly
from autotape.interpolate.tables import interp1d

__all__ = [
    "Akima1DInterpolator",
    "BSpline",
    "CubicHermiteSpline",
    "CubicSpline",
    "PPoly",
    "PchipInterpolator",
    "RegularGridInterpolator",
    "interp1d",
    "interpn",
    "make_interp_spline",
    "pchip_interpolate",
]
