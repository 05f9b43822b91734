"""One step of each method: the new state, its estimated error, and a polynomial for the times between."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.polynomial import Polynomial
from scipy import integrate

from autotape.core.tensor import Array, Tensor
from autotape.forward.link import pushforward
from autotape.forward.sweep import finished
from autotape.forward.tangents import Tangent
from autotape.linalg import inv
from autotape.ops.numpy.creation import ones_like
from autotape.ops.numpy.elementwise import maximum, sqrt, where
from autotape.ops.numpy.shapes import concatenate, stack
from autotape.optimize.implicit import linear_solver
from autotape.sparse.construction import eye_array
from autotape.transforms.boundary import fresh
from autotape.transforms.jacobian import value_and_slopes

Rates = Callable[[Tensor, Tensor], Tensor]


class Step(NamedTuple):
    y: Tensor
    rate: Tensor  # at its end
    coefficients: Tensor  # see `interpolated`
    errors: list[Tensor]


class Method(Protocol):
    order: int  # of the error's estimate
    evaluations: int  # in one step
    degree: int  # of its polynomial
    is_implicit: bool

    def attempt(self, f: Rates, t: Tensor, y: Tensor, rate: Tensor, h: Tensor) -> Step: ...

    def size_of(self, errors: Sequence[Tensor]) -> Tensor:
        """Of errors that have been divided by their tolerances. A step is accepted if it is below 1."""


def interpolated(y: Tensor, coefficients: Tensor, h: Tensor, offset: Tensor) -> Tensor:
    """The state at this offset from the start of a step. The coefficients are rates, so that `h` may be 0."""
    share, total = offset / where(h == 0, 1.0, h), coefficients[-1]
    for i in range(len(coefficients) - 2, -1, -1):
        total = total * share + coefficients[i]
    return y + offset * total


def mean_square(x: Tensor) -> Tensor:
    return (x * x if x.dtype.kind != "c" else x.real**2 + x.imag**2).sum() / max(x.size, 1)


def _combined(weights: Sequence[float] | Array, stages: Sequence[Tensor]) -> Tensor:
    return functools.reduce(operator.add, [float(w) * k for w, k in zip(weights, stages, strict=False) if w])


class RungeKutta:
    """An explicit pair, with the tableau of SciPy's class."""

    def __init__(self, tableau: type[integrate.RK45]) -> None:
        self._tableau, self.order, self.evaluations = tableau, tableau.error_estimator_order, tableau.n_stages
        self._polynomial = _eighth_order_polynomial() if tableau is integrate.DOP853 else tableau.P.T
        self.degree, self.is_implicit = len(self._polynomial), False

    def attempt(self, f: Rates, t: Tensor, y: Tensor, rate: Tensor, h: Tensor) -> Step:
        table, stages = self._tableau, [rate]

        def extend(rows: Array, nodes: Array) -> None:
            for row, node in zip(rows, nodes, strict=True):
                stages.append(f(t + float(node) * h, y + h * _combined(row, stages)))

        extend(table.A[1:], table.C[1:])
        end = y + h * _combined(table.B, stages)
        stages.append(final := f(t + h, end))
        is_eighth = table is integrate.DOP853
        errors = [h * _combined(row, stages) for row in ((table.E5, table.E3) if is_eighth else (table.E,))]
        if is_eighth:
            extend(table.A_EXTRA, table.C_EXTRA)
        return Step(end, final, stack([_combined(row, stages) for row in self._polynomial]), errors)

    def size_of(self, errors: Sequence[Tensor]) -> Tensor:
        fine, *coarse = map(mean_square, errors)
        return sqrt(fine) if not coarse else where(fine == 0, 0.0, fine / sqrt(fine + 0.01 * coarse[0]))


def _eighth_order_polynomial() -> Array:
    """Hairer's interpolant multiplies its terms by x and by 1 - x in turn. Here they are by powers of x."""
    table = integrate.DOP853
    mean, first, last = np.pad(table.B, (0, 4)), *np.eye(16)[[0, table.n_stages]]
    terms, x = np.vstack([mean, first - mean, 2 * mean - first - last, table.D]), Polynomial([0, 1])
    factors = [(x ** (i // 2) * (1 - x) ** ((i + 1) // 2)).coef for i in range(len(terms))]
    return np.array([np.pad(each, (0, len(terms) - len(each))) for each in factors]).T @ terms


class Rosenbrock:
    """RODAS, from Hairer and Wanner's "Solving Ordinary Differential Equations II". It is L-stable and of
    fourth order, and solves six linear systems with one matrix in place of any Newton iteration."""

    order, evaluations, degree, is_implicit = 3, 8, 3, True
    _GAMMA, _NODES = 0.25, (0.386, 0.21, 0.63, 1.0, 1.0)
    _DRIFTS = 0.25, -0.1043, 0.1035, -0.0362, 0.0, 0.0
    _LAST = 1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895
    _STATES = (
        (1.544,),
        (0.9466785280815826, 0.2557011698983284),
        (3.314825187068521, 2.896124015972201, 0.9986419139977817),
        _LAST,
        (*_LAST, 1.0),
    )
    _COUPLINGS = (
        (-5.6688,),
        (-2.430093356833875, -0.2063599157091915),
        (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
        (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.7089089320616),
        (8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136, -6.058818238834054),
    )
    _BENDS = (
        (10.12623508344586, -7.487995877610167, -34.80091861555747, -7.992771707568823, 1.025137723295662),
        (-0.6762803392801253, 6.087714651680015, 16.43084320892478, 24.76722511418386, -6.594389125716872),
    )

    def attempt(self, f: Rates, t: Tensor, y: Tensor, rate: Tensor, h: Tensor) -> Step:
        solve, now = _implicit_part(lambda y: f(t, y), y, h, self._GAMMA), fresh(t)
        (same,), (moved,) = pushforward(lambda: [f(now, y)], [now], [Tangent(ones_like(now))])
        drift = h * _finite(finished(moved, same))
        stages = [solve(rate + self._DRIFTS[0] * drift)]
        for node, state, coupling, weight in zip(
            self._NODES, self._STATES, self._COUPLINGS, self._DRIFTS[1:], strict=True
        ):
            side = f(t + node * h, y + h * _combined(state, stages)) + _combined(coupling, stages)
            stages.append(solve(side + weight * drift if weight else side))
        mean, (square, cube) = (
            _combined((*self._LAST, 1, 1), stages),
            [_combined(x, stages) for x in self._BENDS],
        )
        end, coefficients = y + h * mean, stack([mean + square, cube - square, -cube])
        errors = [h * stages[-1]]
        # A stiff solution can be right at the ends of a long step and wrong between, which its defect shows.
        for x in (0.25, 0.75):
            inside, slope = (
                _combined(w, list(coefficients)) for w in ((x, x * x, x**3), (1, 2 * x, 3 * x * x))
            )
            errors.append(h * solve(f(t + x * h, y + h * inside) - slope))
        return Step(end, f(t + h, end), coefficients, errors)

    def size_of(self, errors: Sequence[Tensor]) -> Tensor:
        return sqrt(functools.reduce(maximum, map(mean_square, errors)))


def _finite(x: Tensor) -> Tensor:
    """A slope may be infinite where the rate is not, as that of a root at 0. Error control copes."""
    return where(np.isfinite(x), x, 0)


def _implicit_part(
    f: Callable[[Tensor], Tensor], y: Tensor, h: Tensor, gamma: float
) -> Callable[[Tensor], Tensor]:
    """Solves with `I / gamma - h J`, where `J` is the Jacobian of `f`."""
    if y.dtype.kind == "c":
        n = len(y)
        real = _implicit_part(lambda x: _parts(f(x[:n] + 1j * x[n:])), _parts(y), h, gamma)
        return lambda b: (x := real(_parts(b)))[:n] + 1j * x[n:]
    slopes = value_and_slopes(f, y)[1]
    if not isinstance(slopes, Tensor):
        return linear_solver(eye_array(len(y)) / gamma - slopes._mapped(_finite) * h)
    inverse = inv(np.eye(len(y)) / gamma - h * _finite(slopes))
    return lambda b: inverse @ b


def _parts(z: Tensor) -> Tensor:
    return concatenate([z.real, z.imag])


METHODS: dict[str, Method] = {
    **{name: RungeKutta(getattr(integrate, name)) for name in ("RK23", "RK45", "DOP853")},
    **dict.fromkeys(["Radau", "BDF", "LSODA"], Rosenbrock()),
}
