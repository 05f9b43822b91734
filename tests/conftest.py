"""Hypothesis runs seeded, so that a failure repeats. AUTOTAPE_TEST_SEED picks another seed."""

import gc
import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "autotape", max_examples=40, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("autotape")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    if config.option.hypothesis_seed is None:
        config.option.hypothesis_seed = os.environ.get("AUTOTAPE_TEST_SEED", "0")


def pytest_collection_finish():
    gc.freeze()  # so that no collection walks the modules and the test items again


def pytest_report_header(config):
    return f"Hypothesis seed: {config.option.hypothesis_seed}"
