"""Find a river's roughness from three gauges, by differentiating a numba simulation as it is."""

import argparse
import math
from pathlib import Path

import numba
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

import autotape as at

Array = NDArray[np.float64]

CELLS, CELL_LENGTH, SLOPE = 60, 200.0, 0.002  # lengths are in metres
GAUGES, READINGS, SECONDS_PER_READING = (19, 39, 59), 72, 300.0
TRUTH = np.array([0.030, 0.055, 0.038])  # Manning's n, for the reach above each gauge
NOISE = 0.01


@numba.njit
def inflow(seconds: float) -> float:
    """Per metre of width."""
    return 0.5 + 4.0 * math.exp(-(((seconds - 5400.0) / 1800.0) ** 2))


@numba.njit
def simulate(roughness: Array) -> Array:
    """The kinematic wave, with upwind fluxes and a time step that follows the fastest wave."""
    depth, flux = np.full(CELLS, 0.5), np.zeros(CELLS + 1)
    readings, now = np.zeros((READINGS, len(GAUGES))), 0.0
    for reading in range(READINGS):
        due = (reading + 1) * SECONDS_PER_READING
        while now < due - 1e-9:
            flux[0], fastest = inflow(now), 0.0
            for cell in range(CELLS):
                speed = depth[cell] ** (2 / 3) * math.sqrt(SLOPE) / roughness[cell * len(roughness) // CELLS]
                flux[cell + 1] = speed * depth[cell]
                fastest = max(fastest, 5 / 3 * speed)
            step = min(0.5 * CELL_LENGTH / fastest, due - now)
            for cell in range(CELLS):
                depth[cell] += step / CELL_LENGTH * (flux[cell] - flux[cell + 1])
            now += step
        for number, cell in enumerate(GAUGES):
            readings[reading, number] = depth[cell]
    return readings


def plot(observed: Array, guessed: Array, fitted: Array) -> Figure:
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    hours = np.arange(1, READINGS + 1) * SECONDS_PER_READING / 3600
    for i, cell in enumerate(GAUGES):
        axes.plot(
            hours, observed[:, i], f"C{i}o", markersize=3, label=f"{(cell + 1) * CELL_LENGTH / 1000:g} km"
        )
        axes.plot(hours, guessed[:, i], f"C{i}:", linewidth=1)
        axes.plot(hours, fitted[:, i], f"C{i}")
    axes.set(
        title="A flood at three gauges: first guess (dotted) and fit", xlabel="Hours", ylabel="Depth (m)"
    )
    axes.legend()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="for the gauges' noise")
    parser.add_argument("--plot", type=Path, default=Path("flood_wave.png"), help="where to save the plot")
    options = parser.parse_args()

    observed, guess = np.random.default_rng(options.seed).normal(simulate(TRUTH), NOISE), np.full(3, 0.02)

    def misfit(log_roughness: Array) -> float:
        return float(np.mean((simulate(np.exp(log_roughness)) - observed) ** 2))

    best = np.exp(np.asarray(at.minimize(misfit, np.log(guess)).x))
    for reach, (found, true) in enumerate(zip(best, TRUTH, strict=True), 1):
        print(f"Reach {reach}: n = {found:.4f} (true value {true})")

    options.plot.parent.mkdir(parents=True, exist_ok=True)
    plot(observed, simulate(guess), simulate(best)).savefig(options.plot, dpi=120)
    print(f"Plot: {options.plot.resolve()}")


if __name__ == "__main__":
    main()
