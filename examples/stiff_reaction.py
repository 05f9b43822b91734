"""Recover the rates of Robertson's reaction, which span nine orders of magnitude, from noisy concentrations.

The model is written for SciPy. `at.curve_fit` compiles it, and differentiates the stiff solver.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import integrate

import autotape as at

TRUTH = {"decay": np.log10(0.04), "reversal": 4.0, "pairing": np.log10(3e7)}  # logarithms of the rates
GUESS = {"decay": -0.7, "reversal": 3.0, "pairing": 8.0}
TIMES, NOISE = np.geomspace(1e-4, 1e4, 25), 0.05  # the noise is that of a concentration's logarithm


def reactions(t, concentrations, decay, reversal, pairing):
    a, b, c = concentrations
    formed, returned, paired = decay * a, reversal * b * c, pairing * b**2
    return [returned - formed, formed - returned - paired, paired]


def log_concentrations(times, decay, reversal, pairing):
    rates = 10**decay, 10**reversal, 10**pairing
    solution = integrate.solve_ivp(
        reactions, (0, times[-1]), [1, 0, 0], "Radau", times, args=rates, rtol=1e-7, atol=1e-14
    )
    return np.log(solution.y)


def plot(observed, best):
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes, times = figure.subplots(), np.geomspace(TIMES[0], TIMES[-1], 200)
    guessed, fitted = (np.exp(log_concentrations(times, **rates)) for rates in (GUESS, best))
    for i, name in enumerate("ABC"):
        axes.loglog(TIMES, np.exp(observed[i]), f"C{i}o", markersize=4, label=f"{name}, measured")
        axes.loglog(times, guessed[i], f"C{i}:", linewidth=1, label="first guess")
        axes.loglog(times, fitted[i], f"C{i}", label="fit")
    axes.set(title="Robertson's reaction fitted to concentrations", xlabel="Time", ylabel="Concentration")
    figure.legend(loc="outside right upper")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="for the noise")
    parser.add_argument("--plot", type=Path, default=Path("stiff_reaction.png"), help="where to save it")
    options = parser.parse_args()

    observed = np.random.default_rng(options.seed).normal(log_concentrations(TIMES, **TRUTH), NOISE)
    best, covariance = at.curve_fit(log_concentrations, TIMES, observed, GUESS)
    for name, error in zip(best, np.sqrt(np.diag(covariance)), strict=True):
        print(f"{name}: {best[name]:.4f} +- {error:.4f} (true value {TRUTH[name]:.4f})")

    options.plot.parent.mkdir(parents=True, exist_ok=True)
    plot(observed, best).savefig(options.plot, dpi=120)
    print(f"Plot: {options.plot.resolve()}")


if __name__ == "__main__":
    main()
