"""A way into an elementwise kernel that needs no plan, so that small arrays of new shapes cost no Python.

It serves arrays that are contiguous and of one shape, or hold a single number, in dtypes that it has met.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.kernels import runtime
from autotape.kernels.prepared import Table, new_array_address

# The table, in 64-bit words: a header, and then one record for each kernel.
ARRAY_TYPE, NEW_ARRAY, FALLBACK, RECORDS, HEADER = range(5)
# A record. UNIFORM has a bit for each input that holds a single number. The arrays' dtypes follow.
ENTRY, UNIFORM, MOST_ELEMENTS, INPUTS, OUTPUTS, DTYPES = range(6)
MOST_ARRAYS, _MOST_RECORDS = 19, 8
RECORD_SIZE = DTYPES + MOST_ARRAYS
_adding = threading.RLock()


class Shortcut:
    def __init__(self) -> None:
        self._table = Table.of([0] * (HEADER + _MOST_RECORDS * RECORD_SIZE), [])
        self._known: set[Any] = set()

    def around(self, fallback: Callable[..., Any]) -> Callable[..., Any]:
        """A function of arrays that gives a tuple of outputs, or else whatever `fallback` gives."""
        self._table.kept.append(fallback)
        self._table[:RECORDS] = id(np.ndarray), new_array_address(), id(fallback)
        return runtime.start().function("shortcut", self._table)

    def add(
        self,
        entry: int,
        inputs: Sequence[Any],
        steps: Sequence[int | None],
        outputs: Sequence[Any],
        most: float,
    ) -> None:
        dtypes, key = (
            [np.dtype(dtype.char) for dtype in (*inputs, *outputs)],
            (entry, *[d.char for d in inputs]),
        )
        with _adding:
            count = len(self._known)
            if None in steps or key in self._known or count == _MOST_RECORDS or len(dtypes) > MOST_ARRAYS:
                return
            uniform = sum(1 << position for position, step in enumerate(steps) if step == 0)
            record = [entry, uniform, int(most), len(inputs), len(outputs), *map(id, dtypes)]
            start = HEADER + count * RECORD_SIZE
            self._table[start : start + len(record)] = record
            self._table[RECORDS] = count + 1
            self._table.kept += dtypes
            self._known.add(key)
