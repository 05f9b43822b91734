"""Differentiate through SciPy's root finder, and fit an orbit to noisy positions.

Kepler's equation, E - e sin E = M, has no closed solution for the angle E. The implicit function theorem
gives its first and second derivatives all the same.
"""

import numpy as np
from scipy import optimize

import autotape as at

ECCENTRICITY, PHASE, NOISE = 0.6, 0.8, 0.01


def solve_kepler(mean_anomaly, eccentricity):
    """The angle E for each mean anomaly M, at one eccentricity below 1."""
    start = mean_anomaly + 0.85 * eccentricity * np.sign(np.sin(mean_anomaly))
    return optimize.newton(
        lambda angle: angle - eccentricity * np.sin(angle) - mean_anomaly, start, tol=1e-12
    )


def positions(parameters, times):
    """Where the body is, on an orbit with a period of 1 and a semi-major axis of 1."""
    eccentricity, phase = parameters
    angle = solve_kepler(2 * np.pi * times + phase, eccentricity)
    return np.stack([np.cos(angle) - eccentricity, np.sqrt(1 - eccentricity**2) * np.sin(angle)])


def main() -> None:
    rng = np.random.default_rng(0)
    times = rng.uniform(size=40)
    observed = rng.normal(positions((ECCENTRICITY, PHASE), times), NOISE)

    def loss(parameters):
        return 0.5 * np.sum(((positions(parameters, times) - observed) / NOISE) ** 2)

    fit = at.minimize(loss, [0.2, 0.0], bounds=[(0, 0.95), (-3, 3)])

    # The inverse of the Hessian at the optimum is the covariance of the estimates.
    errors = np.sqrt(np.diag(np.linalg.inv(at.function(at.hessian(loss))(fit.x))))
    rows = zip(("eccentricity", "phase"), fit.x, errors, (ECCENTRICITY, PHASE), strict=True)
    for name, estimate, error, truth in rows:
        print(f"{name}: {estimate:.4f} +- {error:.4f} (true value {truth})")


if __name__ == "__main__":
    main()
