"""A way into an elementwise kernel that needs no plan, so that small arrays of new shapes cost no Python.

It serves arrays that are contiguous and of one shape, or hold a single number, in dtypes that it has met.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.kernels.runtime import pool
from autotape.kernels.runtime.launchers import Table, new_array_address
from autotape.kernels.runtime.native.tables import ShortcutTable

_MOST_RECORDS = 8
_adding = threading.RLock()


class Shortcut:
    def __init__(self) -> None:
        self._table = Table.of([0] * (ShortcutTable.HEADER + _MOST_RECORDS * ShortcutTable.RECORD_SIZE), [])
        self._known: set[Any] = set()

    def around(self, fallback: Callable[..., Any]) -> Callable[..., Any]:
        """A function of arrays that gives a tuple of outputs, or else whatever `fallback` gives."""
        self._table.kept.append(fallback)
        self._table[: ShortcutTable.RECORDS] = id(np.ndarray), new_array_address(), id(fallback)
        return pool.start().function("shortcut", self._table)

    def add(
        self,
        entry: int,
        inputs: Sequence[Any],
        steps: Sequence[int | None],
        outputs: Sequence[Any],
        most: float,
    ) -> None:
        dtypes = [np.dtype(dtype.char) for dtype in (*inputs, *outputs)]
        key = (entry, *[dtype.char for dtype in inputs])
        with _adding:
            count = len(self._known)
            has_room = count < _MOST_RECORDS and len(dtypes) <= ShortcutTable.MOST_ARRAYS
            if None in steps or key in self._known or not has_room:
                return
            uniform = sum(1 << position for position, step in enumerate(steps) if step == 0)
            record = [entry, uniform, int(most), len(inputs), len(outputs), *map(id, dtypes)]
            start = ShortcutTable.HEADER + count * ShortcutTable.RECORD_SIZE
            self._table[start : start + len(record)] = record
            self._table[ShortcutTable.RECORDS] = count + 1
            self._table.kept += dtypes
            self._known.add(key)
