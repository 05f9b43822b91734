"""The manual's Python examples run, its links lead somewhere, and its reference is complete."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
every_page = pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)


def script_of(page):
    """The page with all but its Python blocks blanked, so that a traceback gives the page's line numbers."""
    lines, language = [], None
    for line in page.read_text(encoding="utf-8").splitlines():
        if line.startswith("```"):
            language, line = line[3:].strip() if language is None else None, ""
        lines.append(line if language == "python" else "")
    assert language is None, "a block is never closed"
    return "\n".join(lines)


@every_page
@pytest.mark.slow
def test_examples_run(page, tmp_path):
    """Each page has a process of its own, since examples register ops."""
    script = tmp_path / f"{page.stem}_examples.py"
    script.write_text(script_of(page), encoding="utf-8")
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr


@every_page
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_reference_has_every_public_name():
    pages = runpy.run_path(str(ROOT / "tools" / "manual_hooks.py"))["reference"]()
    text = "".join(pages.values())
    pinned = (ROOT / "tests" / "fixtures" / "public_names.txt").read_text(encoding="utf-8").splitlines()
    shown = set(re.findall(r"(?:# |`)(at\.[\w.]+)", text))
    members = set(re.findall(r"`\.(\w+)", text))
    names = {re.sub(r"\(.*", "", line.replace("().trace()", "").replace("()", "")) for line in pinned}
    parts = [name.rpartition(".") for name in names - shown]
    missing = [f"{owner}.{key}" for owner, _, key in parts if owner not in shown or key not in members]
    assert missing == []
