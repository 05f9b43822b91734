"""Fit a Gaussian process by its marginal likelihood. The model is plain NumPy."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

import autotape as at

Array = NDArray[np.float64]
Parameters = dict[str, float]

NOISE = 0.2
# The optimiser works on logarithms, which keeps the parameters positive.
GUESS = {"amplitude": 0.0, "length scale": 0.0, "noise": 0.0}


def truth(x: Array) -> Array:
    return np.sin(x) + 0.5 * np.cos(2.3 * x)


def kernel(logs: Parameters, x: Array, y: Array) -> Array:
    distances = (x[:, None] - y) / np.exp(logs["length scale"])
    return np.exp(2 * logs["amplitude"] - 0.5 * distances**2)


def covariance_factor(logs: Parameters, x: Array) -> Array:
    return np.linalg.cholesky(kernel(logs, x, x) + np.exp(2 * logs["noise"]) * np.eye(len(x)))


def negative_log_likelihood(logs: Parameters, x: Array, y: Array) -> float:
    factor = covariance_factor(logs, x)
    whitened = np.linalg.solve(factor, y)
    return 0.5 * whitened @ whitened + np.sum(np.log(np.diag(factor))) + 0.5 * len(x) * np.log(2 * np.pi)


def predict(logs: Parameters, x: Array, y: Array, grid: Array) -> tuple[Array, Array]:
    """The posterior mean and standard deviation of the function."""
    factor = covariance_factor(logs, x)
    weights = np.linalg.solve(factor, kernel(logs, x, grid))
    variance = np.exp(2 * logs["amplitude"]) - np.sum(weights**2, axis=0)
    return np.linalg.solve(factor, y) @ weights, np.sqrt(variance)


def plot(logs: Parameters, x: Array, y: Array) -> Figure:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    grid = np.linspace(-1, 11, 400)
    mean, deviation = predict(logs, x, y, grid)
    margin = 1.96 * deviation
    axes.plot(x, y, ".", color="0.4", label="measurements")
    axes.plot(grid, mean, "C0", label="posterior mean")
    axes.fill_between(grid, mean - margin, mean + margin, color="C0", alpha=0.3, label="95% band")
    axes.plot(grid, truth(grid), "C1--", linewidth=1, label="truth")
    axes.set(title="A Gaussian process", xlabel="x", ylabel="y")
    figure.legend(loc="outside lower center", ncols=4)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="for all random draws")
    parser.add_argument(
        "--plot", type=Path, default=Path("gaussian_process.png"), help="where to save the plot"
    )
    options = parser.parse_args()

    rng = np.random.default_rng(options.seed)
    x = rng.uniform(0, 10, 60)
    y = rng.normal(truth(x), NOISE)
    result = at.minimize(
        negative_log_likelihood, GUESS, "L-BFGS-B", args=(x, y), bounds=dict.fromkeys(GUESS, (-5, 5))
    )
    for name, log in result.x.items():
        print(f"{name}: {np.exp(log):.4f}")
    print(f"log marginal likelihood: {-result.fun:.4f}")

    figure = plot(result.x, x, y)
    options.plot.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.plot, dpi=120)
    print(f"Plot: {options.plot.resolve()}")


if __name__ == "__main__":
    main()
