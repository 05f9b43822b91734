"""Differentiate through SciPy's root finder, and fit an orbit to noisy positions.

Kepler's equation, E - e sin E = M, has no closed solution for the angle E. The implicit function theorem
gives its derivatives all the same: where F(E, M, e) = 0, dE/dp = -(dF/dp) / (dF/dE).
"""

import numpy as np
from scipy import optimize

import autotape as at

ECCENTRICITY, PHASE, NOISE = 0.6, 0.8, 0.01


@at.define_op("solve_kepler")
def solve_kepler(mean_anomaly, eccentricity):
    """The angle E for each mean anomaly M, at one eccentricity below 1."""

    def residual(angle, m, e):
        return angle - e * np.sin(angle) - m

    def solve(m, e):
        return optimize.brentq(residual, m - 1, m + 1, args=(m, e), xtol=1e-15)

    dtype = np.result_type(mean_anomaly, eccentricity, 0.0)
    return np.vectorize(solve, otypes=[dtype])(mean_anomaly, eccentricity)


@at.register_gradient("solve_kepler")
def solve_kepler_gradient(g, eccentricity, out):
    # The solver's iterations play no part. The rule is made of ops, so it has derivatives of its own.
    step = g / (1 - eccentricity * np.cos(out))
    return step, np.sum(step * np.sin(out))  # one eccentricity serves all the angles


def positions(parameters, times):
    """Where the body is, on an orbit with a period of 1 and a semi-major axis of 1."""
    eccentricity, phase = parameters
    angle = solve_kepler(2 * np.pi * times + phase, eccentricity)
    return np.stack([np.cos(angle) - eccentricity, np.sqrt(1 - eccentricity**2) * np.sin(angle)])


def main() -> None:
    rng = np.random.default_rng(0)
    times = rng.uniform(size=40)
    observed = rng.normal(positions((ECCENTRICITY, PHASE), times).numpy(), NOISE)

    def loss(parameters):
        return 0.5 * np.sum(((positions(parameters, times) - observed) / NOISE) ** 2)

    fit = optimize.minimize(at.value_and_grad(loss), [0.2, 0.0], jac=True, bounds=[(0, 0.95), (-3, 3)])

    # The inverse of the Hessian at the optimum is the covariance of the estimates.
    _, pullback = at.vjp(at.grad(loss), fit.x)
    hessian = np.array([pullback(row)[0] for row in np.eye(2)])
    errors = np.sqrt(np.diag(np.linalg.inv(hessian)))
    rows = zip(("eccentricity", "phase"), fit.x, errors, (ECCENTRICITY, PHASE), strict=True)
    for name, estimate, error, truth in rows:
        print(f"{name}: {estimate:.4f} +- {error:.4f} (true value {truth})")


if __name__ == "__main__":
    main()
