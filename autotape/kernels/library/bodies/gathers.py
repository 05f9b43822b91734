"""Moving rows to and from listed places. The places have been checked, and none is negative."""

from __future__ import annotations

from autotape.kernels.codegen.builder import BYTE, FLOAT64, Lanes, Pointer
from autotape.kernels.codegen.numba_vectors import Data, Integers, lanes, lifted, load, share_start, store

_as_doubles = lifted(lambda address: address.view(FLOAT64))
_AHEAD, _FETCHED_BYTES = 12, 512  # rows; and of each, from where on the CPU sees the stream by itself


@lifted
def _fetch_row(row: Pointer, length: Lanes) -> None:
    with row.code.loop(0, (length * row.dtype.itemsize + 63).at_most(_FETCHED_BYTES), 64) as offset:
        (row.view(BYTE) + offset).prefetch()


def gather(chunk: int, chunks: int, out: Data, x: Data, places: Integers, count: int, n: int) -> None:
    first, last = share_start(chunk, chunks, count), share_start(chunk + 1, chunks, count)
    if n == 1:
        for row in range(first, last):
            out[row] = x[places[row]]
        return
    for row in range(first, last):
        source, target = x + places[row] * n, out + row * n
        _fetch_row(x + places[min(row + _AHEAD, last - 1)] * n, n)
        for i in range(0, n, lanes(x)):
            store(target + i, n - i, load(source + i, n - i))


def scatter_add(
    chunk: int, chunks: int, out: Data, values: Data, places: Integers, count: int, n: int, rows: int
) -> None:
    """Each chunk owns some rows of `out`, and adds what belongs there in order. No update can be lost."""
    first, last = share_start(chunk, chunks, rows), share_start(chunk + 1, chunks, rows)
    for item in range(count):
        row = places[item]
        if first <= row < last:
            source, target = values + item * n, out + row * n
            if n <= 4:  # a partial vector store would stall the next load of that row
                for i in range(n):
                    target[i] = target[i] + source[i]
            else:
                for i in range(0, n, lanes(out)):
                    store(target + i, n - i, load(target + i, n - i) + load(source + i, n - i))


def scatter_add_in_double(
    chunk: int, chunks: int, out: Data, values: Data, places: Integers, count: int, n: int, rows: int
) -> None:
    """`scatter_add` into an `out` of float64."""
    first, last = share_start(chunk, chunks, rows), share_start(chunk + 1, chunks, rows)
    for item in range(count):
        row = places[item]
        if first <= row < last:
            source, target = values + item * n, _as_doubles(out) + row * n
            for i in range(n):
                target[i] = target[i] + source[i]


def put(chunk: int, chunks: int, values: Data, places: Integers, count: int, n: int, out: Data) -> None:
    """One chunk. Where places repeat, the last row stays."""
    for row in range(count):
        source, target = values + row * n, out + places[row] * n
        _fetch_row(out + places[min(row + _AHEAD, count - 1)] * n, n)
        for i in range(0, n, lanes(out)):
            store(target + i, n - i, load(source + i, n - i))


def subtract(
    chunk: int, chunks: int, factor: Data, values: Data, places: Integers, left: Integers, n: int, out: Data
) -> None:
    """One chunk. It takes a multiple of `left[0]` rows away and then clears that count, so it runs once."""
    count = left[0]
    for row in range(count):
        source, target = values + row * n, out + places[row] * n
        _fetch_row(out + places[min(row + _AHEAD, count - 1)] * n, n)
        for i in range(0, n, lanes(out)):
            store(target + i, n - i, load(target + i, n - i) - load(source + i, n - i) * factor[0])
    left[0] = 0
