import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_digits_learns_and_plots(tmp_path):
    command = [sys.executable, ROOT / "examples" / "digits.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert float(re.search(r"Held-out accuracy: ([\d.]+)%", result.stdout)[1]) >= 96
    assert "40/40" in result.stderr
    plot = Path(re.search(r"Loss plot: (.+)", result.stdout)[1])
    assert plot.read_bytes().startswith(b"\x89PNG")
