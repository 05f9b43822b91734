"""Lay out a heat sink: place a given amount of conductor so that an evenly heated plate stays coolest.

The finite elements are written for SciPy. The gradient takes one more solve with the same factorisation.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage, optimize, sparse

import autotape as at

SIDE, SHARE, STEPS, LARGEST_MOVE = 60, 0.35, 60, 0.15
NODES = np.arange((SIDE + 1) ** 2).reshape(SIDE + 1, SIDE + 1)
CORNERS = np.stack([NODES[:-1, :-1], NODES[1:, :-1], NODES[1:, 1:], NODES[:-1, 1:]], -1).reshape(-1, 4)
PLACES = np.repeat(CORNERS, 4, 1).ravel(), np.tile(CORNERS, 4).ravel()
ELEMENT = np.array([[4, -1, -2, -1], [-1, 4, -1, -2], [-2, -1, 4, -1], [-1, -2, -1, 4]]) / 6
FREE = np.setdiff1d(NODES, NODES[-1, 2 * SIDE // 5 : 3 * SIDE // 5 + 1])  # the others are held at zero


def densities(design):
    """Blurred, so that no detail is as fine as the grid."""
    return ndimage.gaussian_filter(design, 0.8)


def mean_temperature(design):
    conductivity = 1e-3 + densities(design).ravel() ** 3  # the cube makes a mixture a poor buy
    matrix = sparse.csc_array((np.outer(conductivity, ELEMENT).ravel(), PLACES))
    return np.mean(sparse.linalg.spsolve(matrix[FREE][:, FREE], np.full(len(FREE), 1 / NODES.size)))


def improved(design, slopes):
    """The method of optimality criteria: conductor moves to where it gains more than its price."""
    low, high = np.maximum(design - LARGEST_MOVE, 1e-3), np.minimum(design + LARGEST_MOVE, 1)

    def at_price(log_price):
        return np.clip(design * np.sqrt(np.maximum(-slopes, 0) / np.exp(log_price)), low, high)

    return at_price(optimize.brentq(lambda x: at_price(x).mean() - SHARE, -40, 40))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--plot", type=Path, default=Path("topology_optimisation.png"), help="where to save it"
    )
    options = parser.parse_args()

    step, design, history = at.function(at.value_and_grad(mean_temperature)), np.full((SIDE, SIDE), SHARE), []
    for _ in range(STEPS):
        temperature, slopes = step(design)
        design = improved(design, slopes)
        history.append(temperature)
    print(f"Mean temperature: {history[0]:.3f} with an even mixture, {history[-1]:.3f} at the end")

    figure = Figure(figsize=(8, 4), layout="constrained")
    layout, progress = figure.subplots(1, 2)
    figure.colorbar(layout.imshow(densities(design), "Blues", vmin=0, vmax=1), label="Share of conductor")
    layout.set(title="Cooled at the foot", xticks=[], yticks=[])
    progress.semilogy(history)
    progress.set(xlabel="Step", ylabel="Mean temperature")
    options.plot.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.plot, dpi=120)
    print(f"Plot: {options.plot.resolve()}")


if __name__ == "__main__":
    main()
