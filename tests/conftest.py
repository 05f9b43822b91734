"""Hypothesis runs seeded, so that a failure repeats. AUTOTAPE_TEST_SEED picks another seed."""

import gc
import os

import pytest
from hypothesis import HealthCheck, settings

import autotape as at
from autotape.core.registry import OPS


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="draw fewer examples, and leave out the slow tests")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    examples = 10 if config.option.quick else 40
    lenient = {"deadline": None, "suppress_health_check": [HealthCheck.too_slow]}
    # Where CI is set, the profile to inherit from would otherwise be one that ignores the seed.
    default = settings.get_profile("default")
    settings.register_profile("autotape", default, max_examples=examples, database=None, **lenient)
    settings.load_profile("autotape")
    if config.option.quick and not config.option.markexpr:
        config.option.markexpr = "not slow"
    if config.option.hypothesis_seed is None:
        config.option.hypothesis_seed = os.environ.get("AUTOTAPE_TEST_SEED", "0")


def pytest_collection_finish():
    gc.freeze()  # so that no collection walks the modules and the test items again


def pytest_report_header(config):
    return f"Hypothesis seed: {config.option.hypothesis_seed}"


@pytest.fixture
def unrolled(monkeypatch):
    """Python's loops are copied into the graph, however long."""
    monkeypatch.setattr("autotape.frontend.flow.rolling.UNROLLED_NODES", 10**9)


@pytest.fixture
def define():
    """Defines an op with a rule, and takes it out of the registry afterwards."""
    names = []

    def define(body, rule, **options):
        names.append(f"planted_{len(names)}")
        function = at.define_op(names[-1], **options)(body)
        if rule:
            at.register_gradient(names[-1])(rule)
        return function

    yield define
    for name in names:
        del OPS[name]


@pytest.fixture
def compilations(monkeypatch):
    """A list that gets an item for each program that is compiled."""
    from autotape.compiler.program import Program

    made, original = [], Program.__init__

    def counted(self, *args, **kwargs):
        original(self, *args, **kwargs)
        made.append(self.seconds)

    monkeypatch.setattr(Program, "__init__", counted)
    return made
