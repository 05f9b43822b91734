"""Saving and restoring while another thread trains."""

import sys
import threading

import numpy as np
import pytest

import autotape as at
from autotape.checkpoint import restore, save


@pytest.fixture(params=["eager", "compiled"])
def variables(request):
    """Each step of the other thread leaves them all equal."""
    variables, done = [at.Variable(np.zeros(5)) for _ in range(20)], threading.Event()
    optimizer, interval = at.optim.SGD(variables, 1.0), sys.getswitchinterval()

    def step():
        optimizer.step([at.ones(5)] * 20)

    def train():
        while not done.wait(1e-4):
            run()

    (run := at.function(step) if request.param == "compiled" else step)()
    sys.setswitchinterval(1e-5)
    (thread := threading.Thread(target=train)).start()
    yield variables
    done.set()
    thread.join()
    sys.setswitchinterval(interval)


def test_a_checkpoint_holds_one_step(variables, tmp_path):
    for _ in range(40):
        save(tmp_path / "a", variables)
        assert np.ptp(restore(tmp_path / "a", [np.zeros(5)] * 20)) == 0
        restore(tmp_path / "a", variables)
