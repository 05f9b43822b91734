"""How many cores this process may use, and whether Python's own threads can."""

import contextlib
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

FREE_THREADED = "free-threading" in sys.version
_GROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def count_in(variable: str) -> int | None:
    """Other libraries own these variables, so a value that is no count is theirs to refuse."""
    first = os.environ.get(variable, "").partition(",")[0].strip()  # OpenMP takes one for each level
    return int(first) or None if first.isdecimal() else None


def usable_cores() -> int:
    if given := count_in("PYTHON_CPU_COUNT"):
        return given
    # From Python 3.13 on, cpu_count also follows `-X cpu_count`.
    counts = [os.cpu_count() or 1, *_quotas()]
    return min([*counts, len(os.sched_getaffinity(0))] if hasattr(os, "sched_getaffinity") else counts)


def _quotas() -> Iterator[int]:
    """Those of Linux's control groups, of either version. A container sees its own group as the root."""
    with contextlib.suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            for group in (own := Path(path.lstrip("/")), *own.parents):
                with contextlib.suppress(OSError):
                    words = " ".join((_GROUPS / controllers / group / name).read_text() for name in files)
                    quota, period = words.split()
                    if quota.isdecimal():
                        yield math.ceil(int(quota) / int(period))
