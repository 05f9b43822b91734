"""Clip each example's gradient before averaging, so that a few corrupt labels cannot steer a fit."""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

import autotape as at

Array = NDArray[np.float64]
Parameters = dict[str, at.Tensor]

TRUTH = np.array([2.0, -1.0, 0.5, 1.5])
EXAMPLES, CORRUPT = 400, 20
STEPS, LEARNING_RATE, LIMIT = 150, 0.1, 1.0


def loss(p: Parameters, x: at.Tensor, y: at.Tensor) -> at.Tensor:
    """Of one example."""
    return (x @ p["w"] + p["b"] - y) ** 2 / 2


def clip(gradient: Parameters) -> Parameters:
    norm = np.sqrt(sum(np.sum(part**2) for part in gradient.values()))
    return at.tree_map(lambda part: part * LIMIT / np.maximum(norm, LIMIT), gradient)


def mean_gradient(p: Parameters, x: at.Tensor, y: at.Tensor) -> Parameters:
    return at.grad(lambda p: np.mean(loss(p, x, y)))(p)


def clipped_mean(p: Parameters, x: at.Tensor, y: at.Tensor) -> Parameters:
    return clip(mean_gradient(p, x, y))


def mean_of_clipped(p: Parameters, x: at.Tensor, y: at.Tensor) -> Parameters:
    each = at.vmap(lambda x, y: clip(at.grad(loss)(p, x, y)))(x, y)
    return at.tree_map(lambda part: part.mean(axis=0), each)


def train(direction: Callable[..., Parameters], x: Array, y: Array) -> list[float]:
    """The distance from the true parameters after each step. The true bias is 0."""
    compiled, p, distances = at.function(direction), {"w": np.zeros(len(TRUTH)), "b": np.float64(0)}, []
    for _ in range(STEPS):
        p = at.tree_map(lambda value, slope: value - LEARNING_RATE * slope, p, compiled(p, x, y))
        distances.append(float(np.linalg.norm([*(p["w"] - TRUTH), p["b"]])))
    return distances


def plot(runs: dict[str, list[float]]) -> Figure:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for name, distances in runs.items():
        axes.semilogy(distances, label=name)
    axes.set(
        title=f"Linear regression with {CORRUPT} of {EXAMPLES} labels corrupt",
        xlabel="Step",
        ylabel="Distance from the true parameters",
    )
    axes.legend()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="for all random draws")
    parser.add_argument(
        "--plot", type=Path, default=Path("per_example_clipping.png"), help="where to save the plot"
    )
    options = parser.parse_args()

    rng = np.random.default_rng(options.seed)
    x = rng.normal(size=(EXAMPLES, len(TRUTH)))
    y = rng.normal(x @ TRUTH, 0.1)
    y[:CORRUPT] += 30
    runs = {
        "No clipping": train(mean_gradient, x, y),
        "Mean clipped": train(clipped_mean, x, y),
        "Each example clipped": train(mean_of_clipped, x, y),
    }
    for name, distances in runs.items():
        print(f"{name}: {distances[-1]:.3f} from the true parameters")

    figure = plot(runs)
    options.plot.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.plot, dpi=120)
    print(f"Plot: {options.plot.resolve()}")


if __name__ == "__main__":
    main()
