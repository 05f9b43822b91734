"""Programs written against a release keep working: no public name or parameter changes unnoticed."""

import runpy
from pathlib import Path

TOOL = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "public_names.py"))


def test_names_and_signatures_are_the_pinned_ones():
    pinned, found = set(TOOL["PINNED"].read_text(encoding="utf-8").splitlines()), set(TOOL["public_lines"]())
    assert sorted(pinned - found) == [], "these are promised; only add optional parameters, at the end"
    assert sorted(found - pinned) == [], "to promise these too, run python tools/public_names.py"
