"""SciPy's LU factorisations, which ops pass to each other as numbered tickets."""

import contextlib
import itertools
import threading
import weakref
from collections import OrderedDict
from typing import Any, NamedTuple

import numpy as np

from autotape.core.tensor import Array
from autotape.ops.numpy.sparse.pattern import Pattern

# Compiled code cannot say when it has done with a ticket, so the latest factors are kept, up to these.
MOST_KEPT, MOST_BYTES, FEWEST_KEPT = 64, 2**27, 2
FULLEST = 0.25  # a matrix with a larger share of entries goes to LAPACK


class _Ordering(NamedTuple):
    """A pattern with its rows and its columns in an order that gives little fill, in compressed columns."""

    old: Array  # the former number of each
    entries: Array  # and of each entry
    indices: Array
    starts: Array


class Factors:
    """Of a square matrix with a compressed pattern. If that is singular, all solutions are NaN."""

    def __init__(self, data: Array, pattern: Pattern, **options: Any) -> None:
        from scipy.linalg import get_lapack_funcs

        self._lu: Any = None
        self._pivots = self._old = None
        self.nbytes, n = 0, pattern.shape[0]
        if not n or not np.isfinite(data).all():
            return
        if pattern.size > FULLEST * n * n:
            dense = pattern.in_scipy(data).toarray("F")
            factorise, self._substitute = get_lapack_funcs(("getrf", "getrs"), [dense])
            lu, self._pivots, zero_pivot = factorise(dense, overwrite_a=True)
            self._lu, self.nbytes = None if zero_pivot else lu, lu.nbytes
            return
        with contextlib.suppress(RuntimeError):  # exactly singular
            self._lu = self._super_lu(data, pattern, **options)
            self.nbytes = self._lu.nnz * (data.itemsize + 4)

    def _super_lu(self, data: Array, pattern: Pattern, permc_spec: str = "COLAMD", **options: Any) -> Any:
        from scipy.sparse import csc_array
        from scipy.sparse.linalg import splu

        if (known := pattern.orderings.get(permc_spec)) is not None:
            self._old = known.old
            matrix = csc_array((data[known.entries], known.indices, known.starts), pattern.shape)
            return splu(matrix, "NATURAL", **options)
        lu = splu(pattern.in_scipy(data).tocsc(), permc_spec, **options)
        old = np.argsort(lu.perm_c)
        moved = pattern.in_scipy(np.arange(pattern.size))[old][:, old].tocsc()
        pattern.orderings[permc_spec] = _Ordering(old, moved.data, moved.indices, moved.indptr)
        return lu

    @property
    def is_singular(self) -> bool:
        return self._lu is None

    def solve(self, b: Array, transposed: bool) -> Array:
        if self._lu is None or not b.size:
            return np.full_like(b, np.nan)
        if self._pivots is not None:
            return self._substitute(self._lu, self._pivots, b, int(transposed))[0]
        if self._old is None:
            return self._lu.solve(b, "NT"[transposed])
        x = np.empty_like(b)
        x[self._old] = self._lu.solve(b[self._old], "NT"[transposed])
        return x


_numbers, _lock = itertools.count(1), threading.Lock()
_alive: weakref.WeakValueDictionary[int, Factors] = weakref.WeakValueDictionary()
_latest: OrderedDict[int, Factors] = OrderedDict()


def _keep(number: int, factors: Factors) -> None:
    with _lock:
        _alive[number] = _latest[number] = factors
        _latest.move_to_end(number)
        while len(_latest) > FEWEST_KEPT and (
            len(_latest) > MOST_KEPT or sum(x.nbytes for x in _latest.values()) > MOST_BYTES
        ):
            _latest.popitem(last=False)


def ticket_for(factors: Factors) -> Array:
    """The factors live at least as long as this array."""
    ticket = np.array(next(_numbers))
    _keep(int(ticket), factors)
    weakref.finalize(ticket, id, factors)
    return ticket


def redeemed(ticket: int, data: Array, pattern: Pattern) -> Factors:
    """They are computed again if they are gone, or if the ticket is 0."""
    factors = _alive.get(ticket) or Factors(data, pattern)
    if ticket:
        _keep(ticket, factors)
    return factors
