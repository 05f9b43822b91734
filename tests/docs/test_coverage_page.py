"""docs/coverage.md says what the code does."""

import runpy
from pathlib import Path

import pytest

import autotape as at
from autotape.ops.declare import FUNCTIONS

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "coverage_page.py"))


@pytest.mark.slow
def test_the_page_is_current():
    assert SCRIPT["PAGE"].read_text(encoding="utf-8") == SCRIPT["page"](), "run python tools/coverage_page.py"


def test_every_public_function_is_listed():
    listed = dict(SCRIPT["public_functions"]())
    assert {name for name in FUNCTIONS if name in at.__all__} - {"define_op"} <= set(listed)
    assert {"linalg.solve", "fft.rfft", "special.erf", "stats.norm.logpdf"} <= set(listed)


@pytest.mark.parametrize(
    ("name", "gradient", "fused"),
    [
        ("exp", "yes", ["fused"] * 4),
        ("floor", "no", ["fused", "fused", "", "fused"]),
        ("log", "yes", ["fused", "fused", "native", "fused"]),
        ("imag", "complex input", ["constant", "constant", "fused", "constant"]),
        ("nonzero", "no", ["not traceable"] * 4),
        ("fft.fft", "yes", ["native"] * 4),
        ("linalg.expm", "yes", ["Python"] * 4),
    ],
)
def test_known_entries(name, gradient, fused):
    sample = SCRIPT["sample_call"](name, dict(SCRIPT["public_functions"]())[name])
    assert (SCRIPT["gradient_entry"](*sample), SCRIPT["fusion_entries"](*sample)) == (gradient, fused)
