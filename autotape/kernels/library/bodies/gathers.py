"""Moving rows to and from listed places. The places have been checked, and none is negative."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from autotape.kernels.codegen.builder import BYTE, FLOAT64, Lanes, Pointer
from autotape.kernels.codegen.emitted import Data, Emitted, Integers, Share, along

_AHEAD, _FETCHED_BYTES = 12, 512  # rows; and of each, from where on the CPU sees the stream by itself


@contextmanager
def _listed_rows(
    table: Pointer, places: Pointer, n: Lanes, first: Lanes | int, last: Lanes
) -> Iterator[tuple[Lanes, Pointer]]:
    """A loop over the items, each with its row of the table."""
    code = table.code
    with code.loop(first, last) as item:
        ahead = (table + places[(item + _AHEAD).at_most(last - 1)] * n).view(BYTE)
        with code.loop(0, (n * table.dtype.itemsize + 63).at_most(_FETCHED_BYTES), 64) as offset:
            (ahead + offset).prefetch()
        yield item, table + places[item] * n


@Emitted
def gather(share: Share, out: Data, x: Data, places: Integers, count: Lanes, n: Lanes) -> None:
    with n.code.either(n == 1) as (if_numbers, if_rows):
        with if_numbers, share.of(count) as item:
            out[item] = x[places[item]]
        with if_rows, _listed_rows(x, places, n, *share.bounds(count)) as (item, row), along(x, n) as part:
            part.store(out + item * n, part.load(row))


@Emitted
def scatter_add(
    share: Share, out: Data, values: Data, places: Integers, count: Lanes, n: Lanes, rows: Lanes, widens: bool
) -> None:
    """Each chunk owns some rows of `out`, and adds what belongs there in order. No update can be lost."""
    code, (first, last), totals = n.code, share.bounds(rows), out.view(FLOAT64) if widens else out
    with code.loop(0, count) as item, code.when((places[item] >= first) & (places[item] < last)):
        source, target = values + item * n, totals + places[item] * n
        # A partial vector store would stall the next load of that row.
        with code.either((n <= 4) | widens) as (if_numbers, if_vectors):
            with if_numbers, code.loop(0, n) as i:
                target[i] += source[i].astype(totals.dtype)
            with if_vectors, along(out, n) as part:
                part.store(target.view(out.dtype), part.load(target.view(out.dtype)) + part.load(source))


@Emitted
def put(share: Share, values: Data, places: Integers, count: Lanes, n: Lanes, out: Data) -> None:
    """One chunk. Where places repeat, the last row stays."""
    with _listed_rows(out, places, n, 0, count) as (item, row), along(out, n) as part:
        part.store(row, part.load(values + item * n))


@Emitted
def subtract(
    share: Share, factor: Data, values: Data, places: Integers, left: Integers, n: Lanes, out: Data
) -> None:
    """One chunk. It takes a multiple of `left[0]` rows away and then clears that count, so it runs once."""
    with _listed_rows(out, places, n, 0, left[0]) as (item, row), along(out, n) as part:
        part.store(row, part.load(row) - part.load(values + item * n) * factor[0])
    left[0] = 0
