"""Fit a damped oscillation to simulated data, with standard errors and a confidence band."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

import autotape as at

Array = NDArray[np.float64]

TRUTH = {"amplitude": 2.0, "damping": 0.3, "frequency": 2.5, "phase": 0.6}
GUESS = {"amplitude": 1.0, "damping": 0.1, "frequency": 2.3, "phase": 0.0}
NOISE = 0.2


def oscillation(t: at.Tensor, p: dict[str, at.Tensor]) -> at.Tensor:
    return p["amplitude"] * np.exp(-p["damping"] * t) * np.cos(p["frequency"] * t + p["phase"])


def curve_error(t: Array, best: dict[str, float], covariance: Array) -> Array:
    """The standard error of the fitted curve, to first order in the errors of the parameters."""
    slopes = np.stack(list(at.jacobian(oscillation, 1)(t, best).values()), axis=1)
    return np.sqrt(np.sum(slopes @ covariance * slopes, axis=1))


def plot(t: Array, y: Array, best: dict[str, float], covariance: Array) -> Figure:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    grid = np.linspace(t[0], t[-1], 400)
    curve, margin = oscillation(grid, best), 1.96 * curve_error(grid, best, covariance)
    axes.errorbar(t, y, NOISE, fmt=".", color="0.4", linewidth=0.6, label="measurements")
    axes.plot(grid, curve, "C0", label="fit")
    axes.fill_between(grid, curve - margin, curve + margin, color="C0", alpha=0.3, label="95% band")
    axes.plot(grid, oscillation(grid, TRUTH), "C1--", linewidth=1, label="truth")
    axes.set(title="A damped oscillation", xlabel="Time", ylabel="Displacement")
    axes.legend()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="for all random draws")
    parser.add_argument("--plot", type=Path, default=Path("nonlinear_fit.png"), help="where to save the plot")
    options = parser.parse_args()

    t = np.linspace(0, 8, 60)
    y = np.random.default_rng(options.seed).normal(oscillation(t, TRUTH), NOISE)
    best, covariance = at.curve_fit(oscillation, t, y, GUESS, sigma=NOISE, absolute_sigma=True)
    for name, error in zip(best, np.sqrt(np.diag(covariance)), strict=True):
        print(f"{name}: {best[name]:.4f} +- {error:.4f} (true value {TRUTH[name]})")

    figure = plot(t, y, best, covariance)
    options.plot.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.plot, dpi=120)
    print(f"Plot: {options.plot.resolve()}")


if __name__ == "__main__":
    main()
