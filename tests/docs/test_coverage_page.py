"""docs/coverage.md says what the code does."""

import runpy
from pathlib import Path

import pytest

import autotape as at
from autotape.ops.declare import FUNCTIONS

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "coverage_page.py"))


def test_the_page_is_current():
    assert SCRIPT["PAGE"].read_text(encoding="utf-8") == SCRIPT["page"](), "run python tools/coverage_page.py"


def test_every_public_function_is_listed():
    listed = dict(SCRIPT["public_functions"]())
    assert {name for name in FUNCTIONS if name in at.__all__} - {"define_op"} <= set(listed)
    assert {"linalg.solve", "fft.rfft", "special.erf", "stats.norm.logpdf"} <= set(listed)


@pytest.mark.parametrize(
    ("name", "gradient", "fused"),
    [
        ("exp", "yes", "yes"),
        ("floor", "no", "yes"),
        ("imag", "complex input", "no"),
        ("zeros", "no", "constant"),
        ("nonzero", "no", "not traceable"),
        ("linalg.cholesky", "yes", "native"),
        ("fft.fft", "yes", "no"),
    ],
)
def test_known_entries(name, gradient, fused):
    sample = SCRIPT["sample_call"](name, dict(SCRIPT["public_functions"]())[name])
    assert (SCRIPT["gradient_entry"](*sample), SCRIPT["fusion_entry"](*sample)) == (gradient, fused)
