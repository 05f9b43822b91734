"""Looks for one number in an array. For a small array, NumPy would take ten times as long."""

import functools
import math
from collections.abc import Callable

import numpy as np

from autotape.kernels import Array
from autotape.kernels.runtime import pool
from autotape.kernels.runtime.launchers import Table

_LARGE_PRODUCT, _WHOLE = 2**14, 4


@functools.cache
def _native() -> Callable[[Array, float], bool | None]:
    """It gives None unless the array is float32 or float64, and is contiguous or has one axis.

    NaN stands for all that is not finite.
    """
    kept = [np.dtype(np.float32), np.dtype(np.float64), False, True, None]
    return pool.start().function("probe", Table.of(list(map(id, kept)), kept))


def contains(array: Array, number: float) -> bool:
    found = _native()(array, number)
    return bool((array == number).any()) if found is None else found


def is_finite(array: Array) -> bool:
    if (found := _native()(array, math.nan)) is not None:
        return not found
    base = array.base  # a strided view is often a good part of an array that is quick to search
    is_part = type(base) is np.ndarray and base.dtype is array.dtype and base.size <= _WHOLE * array.size
    return (is_part and _native()(base, math.nan) is False) or bool(np.isfinite(array).all())  # type: ignore[arg-type]


def has_finite_factors(product: Array) -> bool:
    """Whether both factors of a matrix product were finite. One bad element spoils a whole row or column."""
    if product.size < _LARGE_PRODUCT or product.ndim != 2:
        return _native()(product, math.nan) is False or is_finite(product)
    return is_finite(product[0]) and is_finite(product[:, 0])
