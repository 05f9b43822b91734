"""Windows neither replaces nor deletes a file that is open, and scanners open each new file for a moment."""

import contextlib
import os
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
OPEN_FILES_ARE_HELD = os.name == "nt"
_PAUSES = [0.01 * 2**n for n in range(9)]  # 5 seconds in all


def patiently(act: Callable[[], T]) -> T:
    for pause in _PAUSES if OPEN_FILES_ARE_HELD else ():
        with contextlib.suppress(PermissionError):
            return act()
        time.sleep(pause)
    return act()
