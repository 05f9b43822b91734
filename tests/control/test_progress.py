"""A long compile shows progress on a terminal, and nowhere else."""

import io
import sys
import threading

import pytest

from autotape.control import progress


class Screen(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty, self.has_text = lambda: is_terminal, threading.Event()

    def flush(self):
        self.has_text.set()


@pytest.mark.parametrize(
    ("is_terminal", "quiet", "shows"), [(True, 0, True), (False, 0, False), (True, 60, False)]
)
def test_progress(monkeypatch, is_terminal, quiet, shows):
    monkeypatch.setattr(sys, "stderr", screen := Screen(is_terminal))
    monkeypatch.setattr(progress, "_QUIET_SECONDS", quiet)
    with progress.showing_progress("compiling f"), progress.showing_progress("tracing g"):
        assert screen.has_text.wait(30 if shows else 0.1) == shows
    text = screen.getvalue()
    assert ("compiling f" in text, "tracing g" in text, text.endswith(" \r")) == (shows, False, shows)
