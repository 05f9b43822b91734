"""The memory that programs run in. They share it, so that it follows the largest and not their sum."""

import numpy as np

from autotape.compiler.cpu.function import TABLE_WORD
from autotape.compiler.cpu.stacks import StackMemory
from autotape.compiler.lowering.memory import ALIGNMENT


class Workspace:
    """For one run at a time: an arena, and stacks of residuals."""

    __slots__ = ("arena", "count", "nbytes", "stacks")

    def __init__(self, nbytes: int, count: int) -> None:
        self.nbytes, self.count, self.stacks = nbytes, count, StackMemory(count)
        arena = np.empty(nbytes + ALIGNMENT, np.uint8)
        self.arena = arena[-arena.ctypes.data % ALIGNMENT :]
        self.arena[:ALIGNMENT].view(np.int64)[TABLE_WORD] = self.stacks.address


IDLE: list[Workspace] = []


def drop_workspaces(nbytes: float, has_stacks: bool) -> None:
    """When a program goes, so does the memory that may have been kept for its sake."""
    if has_stacks or any(workspace.nbytes <= nbytes for workspace in IDLE.copy()):
        IDLE.clear()
