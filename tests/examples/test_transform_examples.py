"""The examples of transforms, run as a user would run them."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread
from scipy import optimize

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Gives what an example printed and its globals, and checks that it drew in colour."""

    def run(name):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name])
        scope = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        assert np.mean(np.ptp(imread(tmp_path / f"{name}.png")[..., :3], axis=-1) > 0.2) > 0.005
        return capsys.readouterr().out, scope

    return run


def estimates(output):
    return np.array(re.findall(r"\w+: (\S+) \+- (\S+) \(true value (\S+)\)", output), float).T


@pytest.mark.filterwarnings("error")
def test_the_oscillation_has_the_standard_errors_of_finite_differences(run):
    output, _ = run("nonlinear_fit")
    best, errors, truth = estimates(output)

    def model(t, a, b, c, d):
        return a * np.exp(-b * t) * np.cos(c * t + d)

    t = np.linspace(0, 8, 60)
    y = np.random.default_rng(0).normal(model(t, *truth), 0.2)
    expected, covariance = optimize.curve_fit(model, t, y, truth, np.full(60, 0.2), absolute_sigma=True)
    assert best == pytest.approx(expected, abs=1e-4)
    assert errors == pytest.approx(np.sqrt(np.diag(covariance)), abs=1e-4)
    assert (abs(best - truth) < 3 * errors).all()


@pytest.mark.filterwarnings("error")
def test_the_rates_of_the_reaction_are_recovered(run):
    best, errors, truth = estimates(run("stiff_reaction")[0])
    assert len(best) == 3 and (errors < 0.03).all()
    assert (abs(best - truth) < 3 * errors).all()


@pytest.mark.filterwarnings("error")
def test_the_heat_sink_beats_an_even_mixture(run):
    before, after = map(float, re.findall(r"\d+\.\d+", run("topology_optimisation")[0])[:2])
    assert after < before / 3


def test_the_chains_are_independent_and_have_the_right_moments(run):
    output, _ = run("hamiltonian_monte_carlo")
    found = {name: float(x) for name, x in re.findall(r"(.+): (-?[\d.]+)", output)}
    assert 90 < found["Accepted"] < 100
    assert [found["Mean of x"], found["Mean of y"]] == pytest.approx([0, 0.5], abs=0.04)
    assert [found["Variance of x"], found["Variance of y"]] == pytest.approx([1, 0.75], abs=0.1)
    assert abs(found["Correlation of two chains"]) < 0.15


def test_only_clipping_each_example_resists_corrupt_labels(run):
    output, scope = run("per_example_clipping")
    found = {name: float(x) for name, x in re.findall(r"(.+): ([\d.]+) from", output)}
    assert found["Each example clipped"] < 0.1 and min(found["No clipping"], found["Mean clipped"]) > 1

    x, y = np.random.default_rng(0).normal(size=(3, 4)), np.array([0.1, -5, 20])
    each = -y[:, None] * np.c_[x, np.ones(3)]
    each /= np.maximum(np.linalg.norm(each, axis=1, keepdims=True), 1)
    mean = scope["mean_of_clipped"]({"w": np.zeros(4), "b": 0.0}, x, y)
    np.testing.assert_allclose([*mean["w"], mean["b"]], each.mean(axis=0))


@pytest.mark.filterwarnings("error")
def test_the_roughness_of_the_river_is_recovered(run):
    output, _ = run("flood_wave")
    found, truth = np.array(re.findall(r"n = (\S+) \(true value (\S+)\)", output), float).T
    np.testing.assert_allclose(found, truth, rtol=0.02)
    assert len(found) == 3
