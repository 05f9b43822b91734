"""Sums up a call's arguments natively. In Python, that takes longer than a small compiled step."""

from typing import Any

import numpy as np

from autotape.kernels.runtime import pool
from autotape.kernels.runtime.launchers import Function, Table, new_array_address


def summariser(holder: type) -> Function:
    """A function of nested tuples, lists and dicts, which gives `(key, arrays, others)`.

    The arrays are the aligned ndarrays, Python's floats as 0-d arrays, and the `_data` of each `holder` whose
    `_view` is None and whose `_id` is a plain int. The key has the nesting, each array's shape, dtype and
    kind, the values of integers and strings, and the id() of the others. It does not keep those alive.

    Arguments that need more than `MOST_WORDS` to describe give None.
    """
    kept: list[Any] = [np.ndarray, holder, "_data", "_view", "_id", np.dtype(float), None]
    kept += [tuple, list, dict, float, int, bool, str]
    return pool.start().function("summarise", Table.of([new_array_address(), *map(id, kept)], kept))
