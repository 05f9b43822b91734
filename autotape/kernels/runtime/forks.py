"""Hooks that run when the process forks. Windows has no fork."""

import os
from collections.abc import Callable


def at_fork(**hooks: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)
