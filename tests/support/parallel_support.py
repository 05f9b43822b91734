"""One training loop, for a single process, for replicas on threads, and for MPI ranks."""

import numpy as np

import autotape as at
from autotape import nn

DECAY = 0.01


def network(seed=0):
    rng = at.random.Generator(seed)
    return nn.Sequential(
        nn.Conv2d(1, 3, 3, rng=rng, dtype=np.float64),
        nn.BatchNorm(3, dtype=np.float64),
        nn.relu,
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.25, rng=rng),
        nn.Linear(27, 4, rng, dtype=np.float64),
    )


def batch(number, rows):
    rng = np.random.default_rng(number)
    return rng.normal(size=(rows, 8, 8, 1)), rng.integers(4, size=rows)


def step_for(model, optimizer, device, compiled):
    variables = model.trainable_variables

    def step(x, y):
        with at.GradientTape() as tape:
            loss = nn.cross_entropy(model(x), y)
            if device:
                loss = device.mean(loss, weights=x.shape[0])
            loss = loss + DECAY * sum((v * v).sum() for v in variables)
        optimizer.step(tape.gradient(loss, variables))
        return loss

    run = at.function(step) if compiled else step
    return lambda *data: run(*(device.shard(data, uneven=True) if device else data))


def trained(device=None, compiled=False, rows=12, seed=0):
    """All of the model's Variables after a few steps, as one vector."""
    model = network(seed)
    step = step_for(model, at.optim.SGD(model.trainable_variables, 0.1, momentum=0.9), device, compiled)
    for number in range(4):
        step(*batch(number, rows))
    return np.concatenate([v.numpy().ravel() for v in model.variables if v.dtype.kind == "f"])
