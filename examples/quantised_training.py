"""Train a digit classifier whose weights take three values, with a straight-through gradient.

Rounding has a slope of zero, so the true gradient cannot teach the network which level a weight should
take. The straight-through estimator rounds in the forward pass and skips the rounding in the backward pass.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import autotape as at

STEPS, LEARNING_RATE = 300, 0.01
LEVEL = 0.25  # each weight is -LEVEL, 0 or LEVEL


def rounded(w):
    return LEVEL * np.clip(np.round(w / LEVEL), -1, 1)


@at.custom_gradient
def straight_through(w):
    # A weight far beyond the last level gets no gradient, so that it cannot drift without bound.
    return rounded(w), lambda g: np.where(abs(w) <= 2 * LEVEL, g, 0)


def logits(layers, x, quantise):
    hidden, last = layers
    x = at.nn.relu(x @ quantise(hidden.weight) + hidden.bias)
    return x @ quantise(last.weight) + last.bias


def train(images, labels, quantise):
    """The optimiser updates full-precision weights. The network sees them through `quantise`."""
    rng = at.random.Generator(0)
    layers = at.nn.Sequential(at.nn.Linear(64, 64, rng), at.nn.Linear(64, 10, rng))
    variables = layers.trainable_variables
    optimizer = at.optim.Adam(variables, LEARNING_RATE)
    for step in range(STEPS):
        optimizer.learning_rate = LEARNING_RATE * (1 - step / STEPS)
        with at.GradientTape() as tape:
            loss = at.nn.cross_entropy(logits(layers, images, quantise), labels)
        optimizer.step(tape.gradient(loss, variables))
    return layers


def main() -> None:
    images, labels = load_digits(return_X_y=True)
    train_images, test_images, train_labels, test_labels = train_test_split(
        (images / 16).astype(np.float32), labels, test_size=0.25, stratify=labels, random_state=0
    )

    def report(title, layers, quantise):
        predicted = logits(layers, test_images, quantise).argmax(axis=-1)
        print(f"{title}: {np.mean(predicted == test_labels).item():.1%}")

    print("Held-out accuracy")
    full = train(train_images, train_labels, np.positive)
    report("Full precision", full, np.positive)
    report("Rounded after training", full, rounded)
    report("Rounded, true gradient", train(train_images, train_labels, rounded), rounded)
    report("Rounded, straight-through", train(train_images, train_labels, straight_through), rounded)


if __name__ == "__main__":
    main()
