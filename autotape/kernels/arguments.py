"""Sums up a call's arguments natively. In Python, that takes longer than a small compiled step."""

from typing import Any

import numpy as np

from autotape.kernels import runtime
from autotape.kernels.prepared import Function, Table, new_array_address

# The table, in 64-bit words. All but the first are addresses of Python objects.
NEW_ARRAY, ARRAY, HOLDER, DATA_NAME, VIEW_NAME, ID_NAME, FLOAT64, NONE = range(8)
TUPLE, LIST, DICT, FLOAT, INT, BOOL, STR = range(8, 15)
MOST_WORDS = 4096


def summariser(holder: type) -> Function:
    """A function of nested tuples, lists and dicts, which gives `(key, arrays, others)`.

    The arrays are the aligned ndarrays, Python's floats as 0-d arrays, and the `_data` of each `holder` whose
    `_view` is None and whose `_id` is a plain int. The key has the nesting, each array's shape, dtype and
    kind, the values of integers and strings, and the id() of the others. It does not keep those alive.

    Arguments that need more than `MOST_WORDS` to describe give None.
    """
    kept: list[Any] = [np.ndarray, holder, "_data", "_view", "_id", np.dtype(float), None]
    kept += [tuple, list, dict, float, int, bool, str]
    return runtime.start().function("summarise", Table.of([new_array_address(), *map(id, kept)], kept))
