"""Memory that a tensor may be written into in place, for as long as nothing else refers to it.

A tensor moves there at its first write. Tapes, copies and NumPy's views all hold the array itself, so the
count of its references tells whether anyone could see a change.
"""

import sys
from typing import Any

import numpy as np

from autotape.core.tensor import Array, Tensor, wrap

LEAST_ELEMENTS = 256  # for fewer, a copy costs no more than the bookkeeping
_SLIVERS = 8


class _Owner(np.ndarray[Any, Any]):
    """NumPy's views refer to the plain array above this one, and never past it."""


def writable_copy(array: Array) -> Array:
    copy = _Owner(array.shape, array.dtype).view(np.ndarray)
    copy[...] = array
    return copy


def detached(part: Array, whole: Array) -> Array:
    """A small slice of writable memory is a copy, so that keeping it does not stop the next write."""
    return part.copy("K") if type(whole.base) is _Owner and _SLIVERS * part.size <= whole.size else part


def _references(tensor: Tensor) -> tuple[int, int]:
    return sys.getrefcount(tensor._data), sys.getrefcount(tensor._data.base)


_ALONE = _references(wrap(writable_copy(np.empty(1))))


def is_alone(tensor: Tensor) -> bool:
    return type(tensor._data.base) is _Owner and _references(tensor) == _ALONE


def renewed(array: Array) -> Array:
    """Another object for the same memory. Whatever knew the old one by its identity sees a change."""
    return array.base.view(np.ndarray)  # type: ignore[union-attr]
