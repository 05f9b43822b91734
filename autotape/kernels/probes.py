"""Looks for one number in an array. For a small array, NumPy would take ten times as long."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autotape.kernels import runtime
from autotape.kernels.prepared import Table

Array = NDArray[Any]
# The table, in 64-bit words. All are addresses of Python objects.
FLOAT32, FLOAT64, NO, YES, UNKNOWN = range(5)
_LARGE_PRODUCT = 4096


@functools.cache
def _native() -> Callable[[Array, float], bool | None]:
    """It gives None unless the array is float32 or float64, and is contiguous or has one axis."""
    kept = [np.dtype(np.float32), np.dtype(np.float64), False, True, None]
    return runtime.start().function("probe", Table.of(list(map(id, kept)), kept))


def contains(array: Array, number: float) -> bool:
    """Whether an element equals `number`. NaN stands for all that is not finite."""
    found = _native()(array, number)
    if found is None:
        return bool((array == number).any() if number == number else not np.isfinite(array).all())
    return found


def is_finite(array: Array) -> bool:
    return not contains(array, math.nan)


def has_finite_factors(product: Array) -> bool:
    """Of a matrix product. An element that is not finite in either factor spoils a whole row or column."""
    if product.size < _LARGE_PRODUCT or product.ndim != 2:
        return not contains(product, math.nan)
    return is_finite(product[0]) and is_finite(product[:, 0])
