"""Differential equations and integrals, under SciPy's names."""

from autotape.integrate.initial_values import odeint, solve_ivp
from autotape.integrate.quadrature import quad
from autotape.integrate.samples import cumulative_simpson, cumulative_trapezoid, romb, simpson, trapezoid
from autotape.integrate.solutions import OdeSolution

__all__ = [
    "OdeSolution",
    "cumulative_simpson",
    "cumulative_trapezoid",
    "odeint",
    "quad",
    "romb",
    "simpson",
    "solve_ivp",
    "trapezoid",
]
