"""The convolutional network and the transformer learn, even in a short run."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        printed, progress = capsys.readouterr()
        assert "100%" in progress
        assert Path(re.search(r"^Plot: (.+)", printed, re.MULTILINE)[1]).read_bytes().startswith(b"\x89PNG")
        return printed

    return run


@pytest.mark.slow
def test_the_cnn_reads_digits(run):
    printed = run("mnist_cnn.py", "--epochs", "2")
    assert float(re.search(r"Held-out accuracy: ([\d.]+)%", printed)[1]) >= 92


@pytest.mark.slow
def test_the_transformer_beats_a_bigram_model(run):
    printed = run("char_transformer.py", "--steps", "300")
    loss, bigram = map(float, re.search(r"Held-out loss: ([\d.]+) .* ([\d.]+)\)", printed).groups())
    assert 1 < loss < bigram  # far lower, and it would be seeing the character that it predicts
    assert len(re.findall(r"--- Sample \d ---\n.{200}\n", printed, re.DOTALL)) == 3


def test_the_bigram_model_knows_only_the_last_character():
    bigram_loss = runpy.run_path(str(EXAMPLES / "char_transformer.py"))["bigram_loss"]
    codes = np.tile([0, 1, 0, 2], 1000)  # every other character is a toss of a coin
    assert bigram_loss(codes, codes[None, :9], 3) == pytest.approx(np.log(2) / 2, abs=1e-3)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "Cannot read"),
        ("é".encode() * 649, "too short: it has 649 characters"),
        ("café ".encode("latin-1") * 200, "not UTF-8: .* at byte 3"),
    ],
    ids=["missing", "short", "Latin-1"],
)
def test_an_unusable_text_is_refused_with_the_cause(run, tmp_path, content, cause):
    if content:
        (tmp_path / "text.txt").write_bytes(content)
    with pytest.raises(SystemExit, match=cause):
        run("char_transformer.py", "text.txt")
