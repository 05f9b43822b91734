"""Where the entries of a sparse matrix lie. What follows from that is worked out once."""

from __future__ import annotations

import weakref
from collections import deque
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from autotape.core.tensor import Array
from autotape.errors import ArgumentError

MOST_RECENT = 8  # so many patterns outlive their matrices, for loops that build the same ones again


class Compression(NamedTuple):
    """A pattern in order of rows, with no place twice, and the way there from another."""

    pattern: Pattern
    slots: Array  # for each of the other's entries, its number here
    order: Array | None  # the inverse, if no entries were merged


class Pattern:
    """The places of the entries, in any order and perhaps repeated. Make one with `pattern_of`."""

    # A cache that is keyed by an op's attributes would keep it alive.
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, shape: tuple[int, int], rows: Array, columns: Array) -> None:
        self.shape, self.rows, self.columns, self.size = shape, rows, columns, len(rows)
        self.orderings: dict[str, Any] = {}  # see factors.py

    def __str__(self) -> str:
        return f"{self.size} places in {self.shape}"

    def __reduce__(self) -> tuple[Any, ...]:
        return pattern_of, (self.shape, self.rows, self.columns)

    @property
    def keys(self) -> Array:
        """The places in the flattened matrix."""
        return self.rows * self.shape[1] + self.columns

    @cached_property
    def transposed(self) -> Pattern:
        """With the entries in the same order."""
        return _interned(self.shape[::-1], self.columns, self.rows)

    @cached_property
    def is_compressed(self) -> bool:
        return bool((np.diff(self.keys) > 0).all())

    @cached_property
    def compression(self) -> Compression:
        keys, first, slots = np.unique(self.keys, return_index=True, return_inverse=True)
        pattern = _interned(self.shape, self.rows[first], self.columns[first])
        return Compression(pattern, slots, first if len(keys) == self.size else None)

    @cached_property
    def starts(self) -> Array:
        """Of each row's entries, which must lie together and in order, and the end of the last."""
        return np.searchsorted(self.rows, np.arange(self.shape[0] + 1))

    @cached_property
    def diagonals(self) -> tuple[Array, Array]:
        """The offsets of those in use, as they first occur, and for each entry which it lies on."""
        offsets, first, which = np.unique(self.columns - self.rows, return_index=True, return_inverse=True)
        return offsets[order := np.argsort(first)], np.argsort(order)[which]

    def in_scipy(self, data: Array) -> Any:
        """A `csr_array` that shares `data`, and has indices of its own. The rows must be in order."""
        model = self._model
        made = object.__new__(type(model))  # the constructor's checks would take longer than many products
        # Adding zero copies too, and on some AMD processors many times faster than the C library does.
        vars(made).update(vars(model), data=data, indices=model.indices + 0, indptr=model.indptr + 0)
        return made

    @cached_property
    def _model(self) -> Any:
        from scipy import sparse

        dtype = np.int32 if max(*self.shape, self.size) < 2**31 else np.int64
        parts = np.ones(self.size, bool), self.columns.astype(dtype), self.starts.astype(dtype)
        return sparse.csr_array(parts, self.shape)


_known: weakref.WeakValueDictionary[tuple[Any, ...], Pattern] = weakref.WeakValueDictionary()
_recent: deque[Pattern] = deque(maxlen=MOST_RECENT)


def _interned(shape: tuple[int, int], rows: Array, columns: Array) -> Pattern:
    places = [x.astype(np.int64, copy=False).tobytes() for x in (rows, columns)]
    if (found := _known.get(key := (shape, *places))) is None:
        _known[key] = found = Pattern(shape, *[np.frombuffer(x, np.int64) for x in places])
    return found


def pattern_of(shape: tuple[int, int], rows: Array, columns: Array) -> Pattern:
    """Equal places give the same object."""
    for places, size, axis in zip((rows, columns), shape, ("row", "column"), strict=True):
        if places.size and not 0 <= places.min() <= places.max() < size:
            raise ArgumentError(f"a {axis} index lies outside a sparse matrix of shape {shape}")
    found = _interned((int(shape[0]), int(shape[1])), rows, columns)
    if found not in list(_recent):
        _recent.append(found)
    return found


def full_pattern(shape: tuple[int, int]) -> Pattern:
    return pattern_of(shape, *np.indices(shape).reshape(2, -1))
