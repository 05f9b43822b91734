"""Each solver under check_op, with tolerances that leave differences their digits."""

import numpy as np
import pytest
from hypothesis import strategies as st

import autotape as at
from autotape.testing import check_op, tensors

integrate, optimize, linalg = at.integrate, at.optimize, at.sparse.linalg
T, ODE, FIT = np.array([0.0, 0.5, 1.0]), {"rtol": 1e-12, "atol": 1e-13}, {"xtol": 1e-15, "gtol": 1e-15}


def cubic(x, p):
    return x**3 + x - p


def matrix(p):
    return at.sparse.diags_array([0.3, 2 + p, 0.3], offsets=[-1, 0, 1], shape=(3, 3))


SOLVERS = {
    "solve_ivp": lambda p: integrate.solve_ivp(lambda t, y: -p * y, (0, 1), [1], t_eval=T, **ODE).y,
    "odeint": lambda p: integrate.odeint(lambda y, t: -p * y, 1, T, **ODE),
    "quad": lambda p: integrate.quad(lambda t: np.exp(-p * t), 0, p)[0],
    **{
        name: lambda p, name=name: getattr(optimize, name)(cubic, 0, 9, (p,), xtol=1e-15)
        for name in ("bisect", "brenth", "brentq", "ridder")
    },
    "newton": lambda p: optimize.newton(cubic, 1.0, args=(p,), tol=1e-14),
    "root_scalar": lambda p: optimize.root_scalar(cubic, (p,), bracket=(0, 9), xtol=1e-15).root,
    "root": lambda p: optimize.root(cubic, [1.0], (p,), tol=1e-14).x,
    "fsolve": lambda p: optimize.fsolve(cubic, 1.0, (p,), xtol=1e-13),
    "fixed_point": lambda p: optimize.fixed_point(lambda x: p + np.cos(x) / 2, 1.0, xtol=1e-14),
    "least_squares": lambda p: optimize.least_squares(cubic, [1.0], args=(p,), **FIT).x,
    "curve_fit": lambda p: optimize.curve_fit(lambda t, a: a * t, T, np.exp(p * T), **FIT)[0],
    "minimize": lambda p: optimize.minimize(lambda x: (x[0] - np.exp(p)) ** 2, [0.0], method="dogleg").x,
    "minimize_scalar": lambda p: optimize.minimize_scalar(lambda x: np.exp(x) - p * x).fun,
    "spsolve": lambda p: linalg.spsolve(matrix(p), p * T),
    "splu": lambda p: linalg.splu(matrix(p)).solve(T) + linalg.factorized(matrix(p))(p * T),
    **{
        name: lambda p, name=name: getattr(linalg, name)(matrix(p), p * T, rtol=1e-13)[0]
        for name in ("bicgstab", "cg", "gmres")
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SOLVERS)
def test_solver(name):
    check_op(
        lambda p: SOLVERS[name](p.astype(float)), st.tuples(tensors((), domain=(0.5, 2))), max_examples=2
    )
