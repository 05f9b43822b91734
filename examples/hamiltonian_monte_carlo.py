"""Sample a banana-shaped density by Hamiltonian Monte Carlo, with all chains in one compiled call."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

import autotape as at

Array = NDArray[np.float64]

CHAINS, DRAWS, WARM_UP = 16, 1200, 200
LEAPFROG_STEPS, STEP_SIZE = 15, 0.15
BEND, WIDTH = 0.5, 0.5


def energy(q: at.Tensor) -> at.Tensor:
    """Minus the log density: x is standard normal, and y is normal around a parabola in x."""
    x, y = q
    return (x**2 + ((y - BEND * x**2) / WIDTH) ** 2) / 2


def trajectory(q: at.Tensor, p: at.Tensor, size: at.Tensor) -> tuple[at.Tensor, at.Tensor]:
    def leapfrog(state: tuple[at.Tensor, at.Tensor], _: None) -> tuple[tuple[at.Tensor, at.Tensor], None]:
        q, p = state
        halfway = q + size / 2 * p
        p = p - size * at.grad(energy)(halfway)
        return (halfway + size / 2 * p, p), None

    return at.scan(leapfrog, (q, p), length=LEAPFROG_STEPS)[0]


def chain(start: at.Tensor, rng: at.random.Generator) -> tuple[at.Tensor, at.Tensor]:
    """The draws after the warm-up, and whether each was a move. Under vmap each chain has its own noise."""

    def transition(q: at.Tensor, _: None) -> tuple[at.Tensor, tuple[at.Tensor, at.Tensor]]:
        p = rng.normal(size=2)
        new_q, new_p = trajectory(q, p, STEP_SIZE * rng.uniform(0.5, 1.5))  # a fixed length could resonate
        gain = energy(new_q) - energy(q) + (new_p @ new_p - p @ p) / 2
        accepted = np.log(rng.uniform()) < -gain
        q = np.where(accepted, new_q, q)
        return q, (q, accepted)

    draws, accepted = at.scan(transition, start, length=DRAWS)[1]
    return draws[WARM_UP:], accepted[WARM_UP:]


def plot(draws: Array) -> Figure:
    figure = Figure(figsize=(9, 4), layout="constrained")
    cloud, traces = figure.subplots(1, 2)
    grid = np.array(np.meshgrid(np.linspace(-4, 4, 200), np.linspace(-2, 7, 200)))
    cloud.plot(*draws[:, ::4].reshape(-1, 2).T, ".", markersize=2, alpha=0.4)
    cloud.contour(*grid, energy(grid), [0.5, 2, 4.5], colors="k", linewidths=0.7)
    cloud.set(title="Draws and contours of the density", xlabel="x", ylabel="y")
    traces.plot(draws[:3, :100, 0].T, linewidth=0.8)
    traces.set(title="Three of the chains", xlabel="Draw", ylabel="x")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="for all random draws")
    parser.add_argument(
        "--plot", type=Path, default=Path("hamiltonian_monte_carlo.png"), help="where to save the plot"
    )
    options = parser.parse_args()

    rng = at.random.Generator(options.seed)
    sample = at.function(at.vmap(lambda start: chain(start, rng)))
    draws, accepted = at.tree_map(np.asarray, sample(np.zeros((CHAINS, 2))))
    x, y = draws.reshape(-1, 2).T
    print(f"Accepted: {accepted.mean():.1%}")
    print(f"Mean of x: {x.mean():.3f} (exactly 0)")
    print(f"Mean of y: {y.mean():.3f} (exactly {BEND})")
    print(f"Variance of x: {x.var():.3f} (exactly 1)")
    print(f"Variance of y: {y.var():.3f} (exactly {2 * BEND**2 + WIDTH**2})")
    print(f"Correlation of two chains: {np.corrcoef(draws[:2, :, 0])[0, 1]:.3f} (exactly 0)")

    figure = plot(draws)
    options.plot.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.plot, dpi=120)
    print(f"Plot: {options.plot.resolve()}")


if __name__ == "__main__":
    main()
