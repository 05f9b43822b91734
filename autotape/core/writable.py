"""Memory that a tensor may be written into in place, for as long as nothing else refers to it.

A tensor moves there at its first write. Tapes, copies and NumPy's views all hold the array itself, so the
count of its references tells whether anyone could see a change.
"""

import functools
import itertools
import operator
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.core.tensor import Array, Tensor, wrap
from autotape.kernels.runtime.cores import FREE_THREADED

LEAST_ELEMENTS = 256  # for fewer, a copy costs no more than the bookkeeping
_SLIVERS = 8
_PARTS = operator.attrgetter("_data"), operator.attrgetter("_data.base")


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


def write_unseen(tensor: Tensor, write: Callable[[Array], object]) -> None:
    """The native function `write` changes the tensor's array, or a copy if anything else could see it."""
    if not _written_if_alone(tensor, write):
        # Stored and written with no Python code between, so that no thread and no Ctrl-C can come there.
        copy = writable_copy(tensor._data)
        steps: list[Any] = [functools.partial(setattr, tensor, "_data"), write]
        any(map(operator.call, steps, [copy] * 2))
    tensor._data = renewed(tensor._data)


def _written_if_alone(tensor: Tensor, write: Callable[[Array], object]) -> bool:
    if not (tensor._data.flags.c_contiguous and tensor._data.flags.writeable):
        return False
    if FREE_THREADED and threading.active_count() > 1:  # another could take the array at any time
        return False
    if tensor._data.base is None and sys.getrefcount(tensor._data) == _ALONE[0]:
        tensor._data = tensor._data.view()  # so that a large array need not be copied even once
    if not (
        isinstance(base := tensor._data.base, np.ndarray)
        and base.base is None
        and base.flags.c_contiguous
        and base.shape == tensor.shape
        and base.dtype == tensor.dtype
    ):
        return False
    del base
    # No Python code runs between the counting and the writing, so no other thread can take the array there.
    counts = map(sys.getrefcount, map(operator.call, _PARTS, [tensor] * 2))
    verdicts = map(operator.eq, zip(counts, counts, strict=True), [_ALONE])
    return bool(list(map(write, map(_PARTS[0], itertools.compress([tensor], verdicts)))))


def renewed(array: Array) -> Array:
    """Another object for the same memory. Whatever knew the old one by its identity sees a change."""
    return array.base.view(np.ndarray)  # type: ignore[union-attr]
