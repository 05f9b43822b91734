"""What the processes of one job do together. Alone, as here, that is nothing; MPI replaces `current`."""

from collections.abc import Callable

import numpy as np

from autotape.core.tensor import Tensor


class Job:
    def adopt(self, variable: Tensor) -> None:
        """Give a new Variable the same value in all processes."""

    def entropy(self) -> np.random.SeedSequence | None:
        """The seed for a generator that was given none."""
        return None

    def write_once(self, path: str, write: Callable[[], None]) -> None:
        """Have one process write what all of them would, and the others wait for it."""
        write()

    def agree(self, what: str) -> None:
        """Raise unless all processes are at the point that this describes."""


current = Job()
