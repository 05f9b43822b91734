"""A run that is stopped in mid-epoch and resumed in a new process ends with the same bits."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import autotape as at
from autotape import nn

MODES = list(itertools.product(["eager", "compiled"], ["plain", "prefetch", "inner", "generator"]))


def train(folder, mode, feed, seed=0, stop=None):
    """With "inner" and "generator", the loop runs over a prefetch, and the batches under it are saved."""
    data = tuple(np.random.default_rng(0).normal(size=(2, 20, 3)).astype("f"))
    rng = at.random.Generator(seed)
    model = nn.Sequential(nn.Linear(3, 8, rng), nn.relu, nn.Dropout(0.3, rng), nn.Linear(8, 3, rng))
    optimizer = at.optim.Adam(model, at.optim.cosine_decay(0.05, 20))

    def update(x, y):
        with at.GradientTape() as tape:
            loss = nn.mse_loss(model(x), y)
        optimizer.step(tape.gradient(loss, model.trainable_variables))

    def epoch():
        batches = at.data.batches(data, 4, rng=rng)
        return at.data.prefetch(batches) if feed == "prefetch" else batches

    update = at.function(update) if mode == "compiled" else update
    state = {"model": model, "optimizer": optimizer, "rng": rng, "epoch": 0, "data": epoch()}
    manager = at.checkpoint.Manager(folder)
    step = manager.restore(state) or 0
    while state["epoch"] < 3:
        source = (batch for batch in state["data"]) if feed == "generator" else state["data"]
        for batch in at.data.prefetch(source) if feed in ("inner", "generator") else source:
            update(*batch)
            if (step := step + 1) == stop:
                return manager.save(step, state)
        state["epoch"], state["data"] = state["epoch"] + 1, epoch()
    return manager.save(step, state)


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resumed")
    for mode in MODES:
        train(folder / "-".join(mode), *mode, stop=7)
    environment = {**os.environ, "PYTHONPATH": str(Path(at.__file__).parents[1])}
    subprocess.run([sys.executable, __file__], cwd=folder, env=environment, check=True, timeout=600)
    return folder


@pytest.mark.parametrize("mode", MODES, ids="-".join)
def test_a_resumed_run_ends_with_the_same_bits(resumed, tmp_path, mode):
    train(tmp_path, mode[0], "plain")
    name = "step-00000015.safetensors"
    assert (resumed / "-".join(mode) / name).read_bytes() == (tmp_path / name).read_bytes()


if __name__ == "__main__":
    for mode in MODES:
        train("-".join(mode), *mode, seed=1)  # another seed, so that all must come from the file
