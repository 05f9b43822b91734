"""The examples of custom gradients. Each runs in a process of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def output_of(*arguments):
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=ROOT / "examples",
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_orbit_is_recovered_within_its_error_bars():
    rows = re.findall(r"(\w+): (\S+) \+- (\S+) \(true value (\S+)\)", output_of("implicit_root.py"))
    assert [row[0] for row in rows] == ["eccentricity", "phase"]
    for _, estimate, error, truth in rows:
        assert 0.0005 < float(error) < 0.005  # 40 points with a noise of 0.01 give about 0.0016
        assert float(estimate) == pytest.approx(float(truth), abs=3 * float(error))


@pytest.mark.slow
def test_the_straight_through_gradient_beats_the_other_ways_to_three_levels():
    found = {name: float(x) for name, x in re.findall(r"(.+): ([\d.]+)%", output_of("quantised_training.py"))}
    straight = found["Rounded, straight-through"]
    assert straight >= max(94, found["Full precision"] - 3)
    assert straight > found["Rounded after training"] + 2
    assert straight > found["Rounded, true gradient"] + 30
