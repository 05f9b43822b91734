"""The messages that the troubleshooting page lists are the package's own."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_listed_messages_exist_and_are_in_order():
    trees = [ast.parse(path.read_bytes()) for path in ROOT.glob("autotape/**/*.py")]
    texts = [node.value for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    page = (ROOT / "docs/troubleshooting.md").read_text(encoding="utf-8").partition("## A gradient")[0]
    listed = re.findall(r"^\| `(.+?)` \|", page, re.M)
    assert len(listed) > 10 and listed == sorted(listed)
    assert [part for part in listed if not any(part in str(text) for text in texts)] == []
