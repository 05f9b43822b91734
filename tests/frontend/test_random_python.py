"""Random Python gives, compiled, the values, effects and slopes of plain Python."""

import copy
import os
import warnings

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from python_programs import loaded, sources
from stories import assert_alike

import autotape as at

OUTSIDE = ("state", "settings", "GAIN", "log", "rng")
POINTS = np.random.default_rng(1).uniform(-1, 1, (3, 4))
COUNT = int(os.environ.get("AUTOTAPE_TEST_PROGRAMS", settings().max_examples))


def outside(scope):
    return {name: scope[name] for name in OUTSIDE}


def change(scope, call):
    scope["GAIN"] -= 0.11
    scope["state"].table[call] += 0.25
    scope["state"].flag = call != 1
    scope["settings"]["bias"] += 0.3 * call


def value_at(scope, before, x):
    scope.update(copy.deepcopy(before))
    return scope["f"](x)


def check(source, differentiates):
    """Says whether all calls were compiled."""
    ours, plain, probe = loaded(source), loaded(source), loaded(source)
    compiled = at.function(at.value_and_grad(ours["f"]) if differentiates else ours["f"])
    for call, x in enumerate(POINTS):
        before = copy.deepcopy(outside(plain))
        expected = plain["f"](x.copy())
        left, right = (
            np.array([value_at(probe, before, x + h) for h in step * np.eye(4)]) for step in (-1e-6, 1e-6)
        )
        if abs(right + left - 2 * expected).max() > 1e-9:  # a jump, a kink or chaos, where rounding decides
            break
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            found = compiled(x.copy())
        assert_alike(found, (expected, (right - left) / 2e-6) if differentiates else expected, 1e-6)
        assert_alike([ours["state"], ours["log"]], [plain["state"], plain["log"]], 1e-6)
        assert ours["rng"].bit_generator.state == plain["rng"].bit_generator.state
        if caught:
            return False
        change(ours, call), change(plain, call)
    return True


@pytest.mark.parametrize("differentiates", [False, True], ids=["value", "gradient"])
def test_random_programs(differentiates):
    compiled = []

    @seed(int(os.environ.get("AUTOTAPE_TEST_SEED", 0)) * 2 + differentiates)
    @settings(
        max_examples=COUNT,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
    )
    @given(sources())
    def run(source):
        compiled.append(check(source, differentiates))

    run()
    assert np.mean(compiled) > 0.6  # or else this would test little but the uncompiled path
