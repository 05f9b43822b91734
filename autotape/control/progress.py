"""Shows on a terminal that a long trace or compile is going on."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_QUIET_SECONDS, _INTERVAL = 3.0, 0.5
_LINE = threading.Lock()  # the outermost work has the line


@contextmanager
def showing_progress(what: str) -> Iterator[None]:
    """The line is erased afterwards."""
    stream, done, start = sys.stderr, threading.Event(), time.monotonic()
    if not (getattr(stream, "isatty", bool)() and _LINE.acquire(blocking=False)):
        yield
        return

    def show() -> None:
        line = ""
        while not done.wait(_INTERVAL if line else _QUIET_SECONDS):
            line = f"autotape: {what}, {time.monotonic() - start:.0f} s"
            print(f"\r{line}", end="", file=stream, flush=True)
        if line:
            print(f"\r{' ' * len(line)}\r", end="", file=stream, flush=True)

    thread = threading.Thread(target=show, name="autotape-progress", daemon=True)
    try:
        thread.start()
        yield
    finally:
        done.set()
        _LINE.release()
        thread.join()
