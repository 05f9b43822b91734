import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_digits_learns_and_plots(tmp_path):
    command = [sys.executable, ROOT / "examples" / "digits.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert float(re.search(r"Held-out accuracy: ([\d.]+)%", result.stdout)[1]) >= 96
    assert "40/40" in result.stderr
    plot = Path(re.search(r"Loss plot: (.+)", result.stdout)[1])
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_fewer_bits_give_a_higher_loss(tmp_path):
    command = [sys.executable, ROOT / "examples" / "low_precision.py"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=300)
    full, _, _, three_bits = map(float, re.findall(r"loss (\S+)", output))
    assert full < 0.01 and three_bits > 10 * full
