"""Matrix products for operands of any strides.

A block of the right operand is packed into panels that stay in the L2 cache; rows of the left one
are read where they lie, six at a time. Each element of the result sums its terms in one fixed order,
so the way in which the work is shared out changes no bit.
"""

from __future__ import annotations

from autotape.kernels.codegen import tiles
from autotape.kernels.codegen.builder import Lanes, Pointer
from autotape.kernels.codegen.host import DEPTH, ROWS, cpu
from autotape.kernels.codegen.numba_vectors import (
    Data,
    Integers,
    fetch_ahead,
    filled,
    helper,
    lane_sum,
    lanes,
    lifted,
    load,
    share_start,
    store,
    times_plus,
    widened,
)
from autotape.kernels.codegen.workspace import give_back, take

VECTORS = tiles.most_vectors()
_PANEL_BYTES = VECTORS * cpu().vector_bytes
PANELS = (1024 if cpu().vector_bytes == 64 else 512) // _PANEL_BYTES
_SLIVERS, _SLIVER = 8, DEPTH * ROWS + 16
_AHEAD = 8  # rows, for prefetching
_MAY_SKIP_PACKING = cpu().masks_are_free
_prefetch = lifted(Pointer.prefetch)


@helper
def panels_size(model: Data) -> int:
    return PANELS * (DEPTH + 16) * VECTORS * lanes(model)


@lifted
def _multiply_tile(
    c: Pointer,
    c_row: Lanes,
    a: Pointer,
    a_row: Lanes,
    a_step: Lanes,
    b: Pointer,
    b_step: Lanes,
    rows: Lanes,
    columns: Lanes,
    depth: Lanes,
    add: Lanes,
) -> None:
    code, width = c.code, cpu().lanes(c.dtype.itemsize)
    # Rows past the edge repeat the last one, and are not stored.
    left = [a + (rows - 1).at_most(i) * a_row for i in range(ROWS)]
    for vectors in range(1, VECTORS + 1):
        with code.when((columns + (width - 1)) // width == vectors):
            mask = code.first_lanes(columns - (vectors - 1) * width, width)
            tile = tiles.Tile(code.constant(0, c.dtype, width), ROWS, vectors, mask)
            for i in range(ROWS):
                for j in range(0, vectors * width, 64 // c.dtype.itemsize):
                    (c + (c_row * i + j)).prefetch()
            tile.accumulate(left, a_step, b, b_step, depth, padded=not _MAY_SKIP_PACKING)
            tile.store(lambda i: c + c_row * i, rows, columns, add)


@lifted
def _transpose_block(
    target: Pointer, target_row: Lanes, source: Pointer, source_row: Lanes, rows: Lanes, columns: Lanes
) -> None:
    width = cpu().lanes(source.dtype.itemsize)
    mask = source.code.first_lanes(columns, width)
    block = [(source + (rows - 1).at_most(i) * source_row).load(width, mask) for i in range(width)]
    for i, vector in enumerate(tiles.transposed(block)):
        (target + target_row * i).store(vector)


@helper
def pack_panel(panel: Data, step: int, b: Data, b_row: int, b_column: int, depth: int, columns: int) -> None:
    width = lanes(b)
    if b_column == 1:
        for k in range(depth):
            for j in range(0, columns, width):
                store(panel + (k * step + j), width, load(b + (k * b_row + j), columns - j))
    elif b_row == 1:
        for j in range(0, columns, width):
            for k in range(0, depth, width):
                _transpose_block(
                    panel + (k * step + j), step, b + (j * b_column + k), b_column, columns - j, depth - k
                )
    else:
        for k in range(depth):
            store(panel + (k * step + step - width), width, filled(b, 0))
            for j in range(columns):
                panel[k * step + j] = b[k * b_row + j * b_column]


@helper
def _pack_panels(panels: Data, b: Data, b_row: int, b_column: int, depth: int, columns: int) -> None:
    width = lanes(b)
    span, size = VECTORS * width, (DEPTH + 16) * VECTORS * width
    # Whole panels of contiguous rows are filled together, so that memory is read in order.
    together = columns // span if b_column == 1 else 0
    for k in range(depth if together else 0):
        for panel in range(together):
            source, target = b + (k * b_row + panel * span), panels + (panel * size + k * span)
            for j in range(VECTORS):
                _prefetch(source + (_AHEAD * b_row + j * width))
                store(target + j * width, width, load(source + j * width, width))
    for j in range(together * span, columns, span):
        some = min(span, columns - j)
        step = (some + width - 1) // width * width
        pack_panel(panels + j // span * size, step, b + j * b_column, b_row, b_column, depth, some)


@helper
def _pack_slivers(slivers: Data, a: Data, a_column: int, depth: int, left: int) -> None:
    """A transposed operand's long strides would crowd a few cache sets on every pass."""
    width = lanes(a)
    # The group needs no masks if its last vector ends within the rows that are `left`.
    is_whole = (_SLIVERS - 1) * ROWS + (ROWS + width - 1) // width * width <= left
    for k in range(depth):
        source, target = a + k * a_column, slivers + k * ROWS
        for i in range(0, _SLIVERS * ROWS + 2 * width, 2 * width):
            _prefetch(source + (_AHEAD * a_column + i))
        if is_whole:
            for i in range(_SLIVERS):
                for j in range(0, ROWS, width):
                    store(target + (i * _SLIVER + j), width, load(source + (i * ROWS + j), width))
        else:
            for i in range(min(_SLIVERS, (left + ROWS - 1) // ROWS)):
                for j in range(0, ROWS, width):
                    count = max(left - i * ROWS - j, 0)
                    store(target + (i * _SLIVER + j), width, load(source + (i * ROWS + j), count))


@helper
def _multiply_block(
    c: Data, a: Data, b: Data, m: int, n: int, k: int, plan: Integers, panels: Data, slivers: Data
) -> None:
    c_row, a_row, a_column, b_row, b_column = plan[1], plan[2], plan[3], plan[4], plan[5]
    width = lanes(c)
    span, panel_size = VECTORS * width, (DEPTH + 16) * VECTORS * width
    passes = (k + DEPTH - 1) // DEPTH
    stride = max((k + passes - 1) // passes, 1)
    packs = not (
        _MAY_SKIP_PACKING and b_column == 1 and (m <= 3 * ROWS or stride * abs(b_row) <= 512 * width)
    )
    for left in range(0, n, PANELS * span):
        right = min(left + PANELS * span, n)
        packs_left = a_row == 1 and a_column != 1 and right - left > span
        for start in range(0, k, stride):
            depth, b_block = min(stride, k - start), b + start * b_row
            if packs:
                _pack_panels(panels, b_block + left * b_column, b_row, b_column, depth, right - left)
            for i in range(0, m, ROWS):
                a_tile, tile_row, tile_step = a + (i * a_row + start * a_column), a_row, a_column
                if packs_left:
                    sliver = i // ROWS % _SLIVERS
                    if not sliver:
                        _pack_slivers(slivers, a_tile, a_column, depth, m - i)
                    a_tile, tile_row, tile_step = slivers + sliver * _SLIVER, 1, ROWS
                for j in range(left, right, span):
                    columns, panel, step = min(span, right - j), b_block + j, b_row
                    if packs:
                        panel = panels + (j - left) // span * panel_size
                        step = (columns + width - 1) // width * width
                    target, rows, add = c + (i * c_row + j), min(ROWS, m - i), start > 0
                    _multiply_tile(
                        target, c_row, a_tile, tile_row, tile_step, panel, step, rows, columns, depth, add
                    )


def multiply(chunk: int, chunks: int, plan: Integers, c: Data, a: Data, b: Data) -> None:
    """The plan holds m, n, the four strides, the size of a part of one product, and the number of products.

    Then come, for each product, the offsets of its operands and its k.
    """
    m, n, part_rows, part_columns = plan[0], plan[1], plan[6], plan[7]
    across = (n + part_columns - 1) // part_columns
    parts = (m + part_rows - 1) // part_rows * across
    panels = take(c, panels_size(c) + _SLIVERS * _SLIVER)
    sliver = panels + panels_size(c)
    for task in range(
        share_start(chunk, chunks, plan[8] * parts), share_start(chunk + 1, chunks, plan[8] * parts)
    ):
        product, part = task // parts, task % parts
        i, j, listed = part // across * part_rows, part % across * part_columns, plan + (9 + 3 * product)
        left, right = a + (listed[0] + i * plan[2]), b + (listed[1] + j * plan[5])
        rows, columns = min(part_rows, m - i), min(part_columns, n - j)
        _multiply_block(
            c + ((product * m + i) * n + j), left, right, rows, columns, listed[2], plan, panels, sliver
        )
    give_back(panels)


def dots(chunk: int, chunks: int, plan: Integers, c: Data, a: Data, b: Data) -> None:
    """For n == 1 and operands that are contiguous along k. The plan is that of `multiply`."""
    m, a_row, width = plan[0], plan[2], lanes(c)
    for task in range(share_start(chunk, chunks, plan[8] * m), share_start(chunk + 1, chunks, plan[8] * m)):
        product = task // m if plan[8] > 1 else 0
        listed = plan + (9 + 3 * product)
        row, vector, k = a + (listed[0] + (task - product * m) * a_row), b + listed[1], listed[2]
        total, whole = widened(filled(c, 0)), k // (4 * width) * (4 * width)
        for start in range(0, whole, 256 * width):
            even = odd = filled(c, 0)
            for i in range(start, min(start + 256 * width, whole), 2 * width):
                fetch_ahead(row + i)
                fetch_ahead(row + (i + width))
                even = times_plus(load(row + i, width), load(vector + i, width), even)
                odd = times_plus(load(row + (i + width), width), load(vector + (i + width), width), odd)
            total = total + (even + odd)
        rest = filled(c, 0)
        for i in range(whole, k, width):
            rest = times_plus(load(row + i, k - i), load(vector + i, k - i), rest)
        c[task] = lane_sum(total + rest)
