"""Recover the rates of a predator-prey model from noisy counts, by differentiating the integrator."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

import autotape as at

Array = NDArray[np.float64]

TRUTH = {"birth": 1.0, "predation": 0.1, "death": 1.5, "growth": 0.075, "prey": 10.0, "predators": 5.0}
GUESS = {"birth": 0.8, "predation": 0.08, "death": 1.8, "growth": 0.1, "prey": 12.0, "predators": 4.0}
STEP, STEPS, STEPS_PER_COUNT = 0.05, 300, 10
NOISE = 0.1  # of a count's logarithm


def populations(p: dict[str, at.Tensor]) -> at.Tensor:
    """Prey and predators at the start of each step of the classical Runge-Kutta method."""

    def rates(state: at.Tensor) -> at.Tensor:
        prey, predators = state
        return state * at.array([p["birth"] - p["predation"] * predators, p["growth"] * prey - p["death"]])

    def step(state: at.Tensor, _: None) -> tuple[at.Tensor, at.Tensor]:
        a = rates(state)
        b = rates(state + STEP / 2 * a)
        c = rates(state + STEP / 2 * b)
        d = rates(state + STEP * c)
        return state + STEP / 6 * (a + 2 * b + 2 * c + d), state

    return at.scan(step, at.array([p["prey"], p["predators"]]), length=STEPS)[1]


def log_counts(_: None, p: dict[str, at.Tensor]) -> at.Tensor:
    return np.log(populations(p)[::STEPS_PER_COUNT])


def plot(counts: Array, guessed: Array, fitted: Array) -> Figure:
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    t = STEP * np.arange(STEPS)
    for i, name in enumerate(["prey", "predators"]):
        axes.plot(t[::STEPS_PER_COUNT], counts[:, i], f"C{i}o", markersize=4, label=f"{name}, counted")
        axes.plot(t, guessed[:, i], f"C{i}:", linewidth=1, label="first guess")
        axes.plot(t, fitted[:, i], f"C{i}", label="fit")
    axes.set(title="Lotka-Volterra equations fitted to counts", xlabel="Time", ylabel="Population")
    figure.legend(loc="outside right upper")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="for all random draws")
    parser.add_argument("--plot", type=Path, default=Path("ode_fit.png"), help="where to save the plot")
    options = parser.parse_args()

    simulate = at.function(populations)
    observed = np.random.default_rng(options.seed).normal(np.log(simulate(TRUTH)[::STEPS_PER_COUNT]), NOISE)
    best, covariance = at.curve_fit(log_counts, None, observed, GUESS, bounds=(0, np.inf))
    for name, error in zip(best, np.sqrt(np.diag(covariance)), strict=True):
        print(f"{name}: {best[name]:.4f} +- {error:.4f} (true value {TRUTH[name]})")

    figure = plot(np.exp(observed), simulate(GUESS), simulate(best))
    options.plot.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.plot, dpi=120)
    print(f"Plot: {options.plot.resolve()}")


if __name__ == "__main__":
    main()
