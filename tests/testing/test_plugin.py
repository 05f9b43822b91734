"""The pytest plugin, in a project of its own."""

import subprocess
import sys

import pytest

import autotape as at

OPS = """
import numpy as np
import autotape as at

at.define_op("right")(lambda x: np.sin(x))
at.register_gradient("right")(lambda g, x: g * np.cos(x))
at.define_op("wrong")(lambda x: np.sin(x.reshape(7, 5)))
at.register_gradient("wrong")(lambda g, x: g.reshape(x.shape))
"""
OPTIONS = """
def pytest_autotape_options(op):
    from autotape.testing import tensors

    return {"strategy": tensors(35)} if op == "wrong" else None
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "mine").mkdir()
    for name, text in {
        "mine/__init__.py": "",
        "mine/ops.py": OPS,
        "mine/__main__.py": "1 / 0",
        "conftest.py": OPTIONS,
    }.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "test_light.py").write_text(
        "import sys\ndef test_light():\n    "
        "assert 'pytest_autotape' in sys.modules and 'autotape' not in sys.modules"
    )

    def run(*options):
        command = [sys.executable, "-m", "pytest", "-q", "-rfs", *options]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    return run


def test_it_does_nothing_unless_asked(run):
    assert "1 passed in" in run()


def test_the_package_is_imported_as_it_is():
    assert all(name.isidentifier() for name in vars(at))


@pytest.mark.slow
def test_it_makes_a_test_of_each_op_and_property(run):
    shown = run(
        "--autotape-ops=mine", "--autotape-seed=3", "--autotape-depth=2", "-k", "derivatives or expansion"
    )
    assert "FAILED mine::wrong[derivatives_match_finite_differences]" in shown and "To reproduce" in shown
    assert "1 failed, 1 passed, 2 skipped" in shown and "only some built-in ops" in shown


def test_a_package_without_ops_is_an_error(run):
    assert "json defines no op" in run("-o", "autotape_ops=json.decoder json")
