"""Train a small network on scikit-learn's 8 x 8 handwritten digits, and plot its loss."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import autotape as at

EPOCHS, BATCH_SIZE, LEARNING_RATE = 40, 64, 0.005
PIXEL_NOISE = 0.15


def train(
    model: at.nn.Module, images: NDArray[np.float32], labels: NDArray[np.int64], rng: at.random.Generator
) -> NDArray[np.float64]:
    """Fit the model, and return the loss of each batch, with a row for each epoch."""
    variables = model.trainable_variables
    optimizer = at.optim.Adam(variables, LEARNING_RATE)

    @at.function  # noise, forward, backward and update become one native program
    def step(x: at.Tensor, y: at.Tensor) -> at.Tensor:
        noisy = rng.normal(x, PIXEL_NOISE)  # keeps the network from memorising so few images
        with at.GradientTape() as tape:
            loss = at.nn.cross_entropy(model(noisy), y)
        optimizer.step(tape.gradient(loss, variables))
        return loss

    losses = []
    progress = trange(EPOCHS, desc="Training", unit="epoch")
    for epoch in progress:
        optimizer.learning_rate = LEARNING_RATE * (1 - epoch / EPOCHS)
        batches = at.data.batches((images, labels), BATCH_SIZE, drop_last=True, rng=rng)
        losses.append([step(x, y).item() for x, y in batches])
        progress.set_postfix(loss=f"{np.mean(losses[-1]):.3f}", refresh=False)
    return np.array(losses)


def plot(losses: NDArray[np.float64], path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    epochs, per_epoch = losses.shape
    axes.plot(
        np.arange(losses.size) / per_epoch, losses.ravel(), "C0", alpha=0.3, linewidth=0.7, label="batch"
    )
    axes.plot(np.arange(epochs) + 0.5, losses.mean(axis=1), "C0", linewidth=2, label="mean of the epoch")
    axes.set(
        title="Training loss on handwritten digits", xlabel="Epoch", ylabel="Cross-entropy", yscale="log"
    )
    axes.legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="for the split, the weights and the noise")
    parser.add_argument("--plot", type=Path, default=Path("digits_loss.png"), help="where to save the plot")
    options = parser.parse_args()

    images, labels = load_digits(return_X_y=True)
    train_images, test_images, train_labels, test_labels = train_test_split(
        (images / 16).astype(np.float32), labels, test_size=0.25, stratify=labels, random_state=options.seed
    )
    rng = at.random.Generator(options.seed)
    model = at.nn.Sequential(
        at.nn.Linear(64, 128, rng),
        at.nn.relu,
        at.nn.Linear(128, 128, rng),
        at.nn.relu,
        at.nn.Linear(128, 10, rng),
    )
    print(model)
    losses = train(model, train_images, train_labels, rng)

    correct = (model.eval()(test_images).argmax(axis=-1) == test_labels).sum().item()
    print(f"Held-out accuracy: {correct / len(test_labels):.1%} ({correct} of {len(test_labels)} images)")
    plot(losses, options.plot)
    print(f"Loss plot: {options.plot.resolve()}")


if __name__ == "__main__":
    main()
