"""Roots and minima that can be differentiated, under SciPy's names."""

from autotape.optimize.fitting import least_squares
from autotape.optimize.roots import (
    bisect,
    brenth,
    brentq,
    fixed_point,
    fsolve,
    newton,
    ridder,
    root,
    root_scalar,
)
from autotape.optimize.signatures import curve_fit, minimize, minimize_scalar

__all__ = [
    "bisect",
    "brenth",
    "brentq",
    "curve_fit",
    "fixed_point",
    "fsolve",
    "least_squares",
    "minimize",
    "minimize_scalar",
    "newton",
    "ridder",
    "root",
    "root_scalar",
]
