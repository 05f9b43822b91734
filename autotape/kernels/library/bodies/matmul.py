"""Matrix products for operands of any strides.

A block of the right operand is packed into panels that stay in the L2 cache; rows of the left one
are read where they lie, six at a time. Each element of the result sums its terms in one fixed order,
so the way in which the work is shared out changes no bit.

A plan holds m, n, the four strides, the size of a part of one product, and the number of products.
Then come, for each product, the offsets of its operands and its k.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from autotape.kernels.codegen import tiles
from autotape.kernels.codegen.builder import Cell, Lanes, Pointer
from autotape.kernels.codegen.emitted import Data, Emitted, Integers, Share, Sum, along, filled, lanes
from autotape.kernels.codegen.host import DEPTH, ROWS, cpu
from autotape.kernels.codegen.workspace import workspace
from autotape.kernels.library.bodies import packing
from autotape.kernels.library.bodies.packing import AHEAD, PANEL_ROWS, SLIVER, SLIVERS

VECTORS = cpu().tile_vectors
PANELS = (1024 if cpu().vector_bytes == 64 else 512) // (VECTORS * cpu().vector_bytes)
_STREAMS = 8  # the rows of the right operand that a thin product reads at a time


class _Matrix(NamedTuple):
    start: Pointer
    row: Lanes
    column: Lanes

    def at(self, i: Lanes | int, j: Lanes | int) -> Pointer:
        return self.start + (self.row * i + self.column * j)

    def moved(self, i: Lanes | int, j: Lanes | int) -> _Matrix:
        return self._replace(start=self.at(i, j))


@contextmanager
def _parts(
    share: Share, plan: Pointer, c: Pointer, a: Pointer, b: Pointer
) -> Iterator[tuple[_Matrix, _Matrix, _Matrix, Lanes, Lanes, Lanes]]:
    """A loop over the chunk's parts: the result, the operands, m, n and k."""
    m, n, a_row, a_column, b_row, b_column, rows, columns, products = (plan[i] for i in range(9))
    across = (n + columns - 1) // columns
    parts = (m + rows - 1) // rows * across
    with share.of(products * parts) as task:
        product, part = task // parts, task % parts
        i, j, listed = part // across * rows, part % across * columns, plan + (9 + 3 * product)
        result = _Matrix(c + product * m * n, n, n.full(1)).moved(i, j)
        left = _Matrix(a + listed[0], a_row, a_column).moved(i, 0)
        right = _Matrix(b + listed[1], b_row, b_column).moved(0, j)
        yield result, left, right, rows.at_most(m - i), columns.at_most(n - j), listed[2]


def _multiply_tile(
    c: _Matrix, a: _Matrix, b: Pointer, b_step: Lanes, rows: Lanes, columns: Lanes, depth: Lanes, add: Lanes
) -> None:
    code, width = b.code, lanes(b)
    # Rows past the edge repeat the last one, and are not stored.
    left = [a.at((rows - 1).at_most(i), 0) for i in range(ROWS)]
    for vectors in range(1, VECTORS + 1):
        with code.when((columns + (width - 1)) // width == vectors):
            tile = tiles.Tile(
                filled(b, 0), ROWS, vectors, code.first_lanes(columns - (vectors - 1) * width, width)
            )
            for i in range(ROWS):
                for j in range(0, vectors * width, 64 // b.dtype.itemsize):
                    c.at(i, j).prefetch()
            tile.accumulate(left, a.column, b, b_step, depth, padded=not cpu().masks_are_free)
            tile.store(lambda i: c.at(i, 0), rows, columns, add)


def _pack_panels(panels: Pointer, b: _Matrix, depth: Lanes, columns: Lanes) -> None:
    code, width = panels.code, lanes(panels)
    span = VECTORS * width
    # Whole panels of contiguous rows are filled together, so that memory is read in order.
    together = (b.column == 1).select(columns // span, 0)
    with code.when(together > 0), code.loop(0, depth) as k, code.loop(0, together) as panel:
        source, target = b.start + (k * b.row + panel * span), panels + (panel * PANEL_ROWS + k) * span
        for j in range(0, span, width):
            (source + (AHEAD * b.row + j)).prefetch()
            (target + j).store((source + j).load(width))
    with code.loop(together * span, columns, span) as first:
        some, target, source = (columns - first).at_most(span), panels + first * PANEL_ROWS, b.at(0, first)
        step = (some + (width - 1)) & -width
        with code.when(b.column == 1):
            packing.pack_rows(target, step, source, b.row, depth, some)
        with code.when((b.column != 1) & (b.row == 1)):
            packing.pack_columns(target, step, source, b.column, depth, some)
        with code.when((b.column != 1) & (b.row != 1)):
            packing.pack_elements(target, step, source, (b.row, b.column), depth, some)


def _multiply_block(
    c: _Matrix, a: _Matrix, b: _Matrix, m: Lanes, n: Lanes, k: Lanes, panels: Pointer, slivers: Pointer
) -> None:
    code, width = m.code, lanes(panels)
    span, passes = VECTORS * width, ((k + (DEPTH - 1)) // DEPTH).at_least(1)
    stride = ((k + passes - 1) // passes).at_least(1)
    is_near = (b.column == 1) & ((m <= 3 * ROWS) | (stride * abs(b.row) <= 512 * width))
    packs = ~(is_near & cpu().masks_are_free)
    with code.loop(0, n, PANELS * span) as left, code.loop(0, k, stride) as start:
        right, depth = n.at_most(left + PANELS * span), stride.at_most(k - start)
        packs_left = (a.row == 1) & (a.column != 1) & (right - left > span)
        with code.when(packs):
            _pack_panels(panels, b.moved(start, left), depth, right - left)
        with code.loop(0, m, ROWS) as i:
            sliver = i // ROWS % SLIVERS
            with code.when(packs_left & (sliver == 0)):
                packing.pack_slivers(slivers, a.at(i, start), a.column, depth, m - i)
            rows = (slivers + sliver * SLIVER).only_if(packs_left, a.at(i, start))
            own = _Matrix(rows, a.row, packs_left.select(ROWS, a.column))
            with code.loop(left, right, span) as j:
                columns = (right - j).at_most(span)
                panel = (panels + (j - left) * PANEL_ROWS).only_if(packs, b.at(start, j))
                step = packs.select((columns + (width - 1)) & -width, b.row)
                _multiply_tile(
                    c.moved(i, j), own, panel, step, (m - i).at_most(ROWS), columns, depth, start > 0
                )


@Emitted
def multiply(share: Share, plan: Integers, c: Data, a: Data, b: Data) -> None:
    size = PANELS * PANEL_ROWS * VECTORS * lanes(c)
    with workspace(c, size + SLIVERS * SLIVER) as panels, _parts(share, plan, c, a, b) as part:
        _multiply_block(*part, panels, panels + size)


@Emitted
def thin(share: Share, plan: Integers, c: Data, a: Data, b: Data, rows: int, span: int) -> None:
    """For a few `rows`, and a right operand with contiguous rows, which is read once and in order.

    A part has at most `span` columns. Its sums are its own until the end, or threads would share cache lines.
    """
    code, width = c.code, lanes(c)
    with workspace(c, rows * span) as sums, _parts(share, plan, c, a, b) as (result, left, right, _, n, k):
        with code.loop(0, rows) as i, code.loop(0, n, width) as j:
            (sums + (i * span + j)).store(filled(c, 0))
        factors = code.scratch(c.dtype, rows * _STREAMS)

        def add_terms(start: Lanes, count: int) -> None:
            with code.loop(0, rows) as i, code.loop(0, count) as j:
                factors[i * count + j] = left.at(i, start + j)[0]
            streams = [right.at(start + j, 0) for j in range(count)]

            def step(column: Lanes, mask: Lanes | None) -> None:
                vectors = [(stream + column).load(width, mask) for stream in streams]
                for i in range(rows):
                    total = vectors[0] * factors[i * count]
                    for j in range(1, count):
                        total = vectors[j].times_plus(factors[i * count + j], total)
                    place = sums + (column + i * span)
                    place.store(place.load(width) + total)

            code.vector_loop(0, n, width, step)

        with code.loop(0, whole := k - k % _STREAMS, _STREAMS) as start:
            add_terms(start, _STREAMS)
        with code.loop(whole, k) as start:
            add_terms(start, 1)
        with code.loop(0, rows) as i:
            code.copy(result.at(i, 0), sums + i * span, n * c.dtype.itemsize)


@Emitted
def thin_transposed(share: Share, plan: Integers, c: Data, a: Data, b: Data, rows: int) -> None:
    """For few rows, `rows` at a time, and operands that are contiguous along k. Nothing is packed."""
    code, width, columns = c.code, lanes(c), VECTORS
    with (
        _parts(share, plan, c, a, b) as (result, left, right, m, n, k),
        code.loop(0, n, columns) as first,
        code.loop(0, m, rows) as top,
    ):
        # Past an edge, the last row or column is done again.
        down = [(top + i).at_most(m - 1) for i in range(rows)]
        across = [(first + j).at_most(n - 1) for j in range(columns)]
        starts = [left.at(i, 0) for i in down], [right.at(0, j) for j in across]
        sums = [[Cell(filled(c, 0)) for _ in across] for _ in down]

        def step(place: Lanes, mask: Lanes | None) -> None:
            vectors = [(column + place).load(width, mask) for column in starts[1]]
            for column in starts[1]:
                (column + (place + right.column * columns)).prefetch()
            for row, totals in zip(starts[0], sums, strict=True):
                factors = (row + place).load(width, mask)
                for vector, total in zip(vectors, totals, strict=True):
                    total.value = factors.times_plus(vector, total.value)

        code.vector_loop(0, k, width, step)
        for i, totals in zip(down, sums, strict=True):
            for j, total in zip(across, totals, strict=True):
                result.at(i, j).store(total.value.fold(Lanes.__add__))


@Emitted
def dots(share: Share, plan: Integers, c: Data, a: Data, b: Data) -> None:
    """For n == 1 and operands that are contiguous along k."""
    code, m, a_row, width, product = c.code, plan[0], plan[2], lanes(c), Cell(c.code.integer(0))
    with share.of(plan[8] * m) as task:
        with code.when(plan[8] > 1):
            product.value = task // m
        listed = plan + (9 + 3 * product.value)
        row, vector, k = a + (listed[0] + (task - product.value * m) * a_row), b + listed[1], listed[2]
        total, whole = Sum(c), k // (4 * width) * (4 * width)
        with code.loop(0, whole, 256 * width) as start:
            even, odd = Cell(filled(c, 0)), Cell(filled(c, 0))
            with code.loop(start, whole.at_most(start + 256 * width), 2 * width) as i:
                for sums, place in ((even, i), (odd, i + width)):
                    (row + place).fetch_ahead()
                    sums.value = (
                        (row + place).load(width).times_plus((vector + place).load(width), sums.value)
                    )
            total.add(even.value + odd.value)
        rest = Cell(filled(c, 0))
        with along(c, k - whole) as part:
            rest.value = part.load(row + whole).times_plus(part.load(vector + whole), rest.value)
        total.add(rest.value)
        c[task] = total.result()
