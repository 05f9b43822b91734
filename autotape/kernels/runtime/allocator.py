"""Keeps the C allocator from handing a training step's arrays back to the system after every step."""

import numpy as np


def keep_freed_memory() -> None:
    """Spare large temporaries their page faults, which otherwise cost more than the arithmetic.

    glibc raises its thresholds for mapping and trimming to the largest block freed so far, up to
    32 MiB. Freeing one such block, whose pages were never touched, gets it there at once.
    """
    np.empty(2**25 - 2**16, np.uint8)
