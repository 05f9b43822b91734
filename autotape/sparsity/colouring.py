"""Groups the columns of a pattern that share no row, so that one pass gives a whole group. Rows likewise."""

from typing import NamedTuple

import numpy as np

from autotape.core.tensor import Array
from autotape.kernels.library.handwritten import kernel
from autotape.ops.numpy.sparse.pattern import Pattern


class Passes(NamedTuple):
    """A line that takes part in no pass has the colour -1."""

    columns: Array  # the colours of forward passes
    rows: Array  # and of reverse passes
    # For each entry, its place among the results of the forward passes, and then those of the reverse ones.
    places: Array

    @property
    def counts(self) -> tuple[int, int]:
        return int(self.columns.max(initial=-1)) + 1, int(self.rows.max(initial=-1)) + 1


def _colours(rows: Array, columns: Array, shape: tuple[int, int]) -> Array:
    """Of the columns."""
    from scipy import sparse

    by_rows = sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape)
    by_columns, (taken, colours) = by_rows.tocsc(), np.zeros((2, shape[1] + 1), np.int64)
    arrays = [np.array(x, np.int64) for each in (by_rows, by_columns) for x in (each.indptr, each.indices)]
    kernel("sparse.colour", np.dtype(np.float64)).launch(1, *arrays, shape[1], taken, colours)
    return np.where(np.diff(by_columns.indptr) > 0, colours[:-1], -1)


def _reversed_rows(pattern: Pattern) -> Array:
    """Which rows reverse mode takes: none, all, or the few longest, as that of a sum."""
    lengths = np.diff(pattern.starts)
    order = np.argsort(-lengths, kind="stable")
    fewest = np.arange(len(lengths)) + lengths[order]  # the passes, at best, if so many rows are reversed
    count = int(fewest.argmin())
    is_reversed = np.zeros(len(lengths), bool)
    is_reversed[order[: count if np.bincount(pattern.columns).max() >= fewest[count] else None]] = True
    return is_reversed


def passes_for(pattern: Pattern) -> Passes:
    (m, n), rows, columns = pattern.shape, pattern.rows, pattern.columns
    if not pattern.size:
        return Passes(np.full(n, -1), np.full(m, -1), rows)
    backward = _reversed_rows(pattern)[rows]
    of_columns = np.full(n, -1) if backward.all() else _colours(rows[~backward], columns[~backward], (m, n))
    of_rows = _colours(columns[backward], rows[backward], (n, m)) if backward.any() else np.full(m, -1)
    after = (of_columns.max() + 1) * m
    places = np.where(backward, after + of_rows[rows] * n + columns, of_columns[columns] * m + rows)
    return Passes(of_columns, of_rows, places)
