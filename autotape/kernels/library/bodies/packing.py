"""Copies of a product's operands, in the order in which its tiles read them."""

from autotape.kernels.codegen import tiles
from autotape.kernels.codegen.builder import Lanes, Pointer
from autotape.kernels.codegen.emitted import along, filled, lanes, load
from autotape.kernels.codegen.host import DEPTH, ROWS

SLIVERS, SLIVER = 8, DEPTH * ROWS + 16
PANEL_ROWS = DEPTH + 16  # a transposed block may reach past the depth
AHEAD = 8  # rows, for prefetching


def pack_rows(
    panel: Pointer, step: Lanes | int, b: Pointer, b_row: Lanes, depth: Lanes, columns: Lanes
) -> None:
    """From contiguous rows. Like the next two, it fills whole vectors."""
    with b.code.loop(0, depth) as k, along(b, columns) as part:
        (panel + (k * step + part.start)).store(part.load(b + k * b_row))


def pack_columns(
    panel: Pointer, step: Lanes | int, b: Pointer, b_column: Lanes, depth: Lanes, columns: Lanes
) -> None:
    with along(b, columns) as across, along(b, depth) as down:
        corner = b + (across.start * b_column + down.start)
        for i, vector in enumerate(transposed_block(corner, b_column, across.left, down.left)):
            (panel + ((down.start + i) * step + across.start)).store(vector)


def transposed_block(source: Pointer, stride: Lanes | int, rows: Lanes, columns: Lanes) -> list[Lanes]:
    """Rows past the edge repeat the last one, and columns past it are zero."""
    width = lanes(source)
    mask = source.code.first_lanes(columns, width)
    return tiles.transposed(
        [(source + (rows - 1).at_most(i) * stride).load(width, mask) for i in range(width)]
    )


def pack_elements(
    panel: Pointer, step: Lanes, b: Pointer, strides: tuple[Lanes, Lanes], depth: Lanes, columns: Lanes
) -> None:
    with b.code.loop(0, depth) as k:
        (panel + ((k + 1) * step - lanes(b))).store(filled(b, 0))
        with b.code.loop(0, columns) as j:
            panel[k * step + j] = b[k * strides[0] + j * strides[1]]


def pack_slivers(slivers: Pointer, a: Pointer, a_column: Lanes, depth: Lanes, left: Lanes) -> None:
    """Of a transposed left operand, whose long strides would crowd a few cache sets on every pass."""
    code, width = a.code, lanes(a)
    # The group needs no masks if its last vector ends within the rows that are `left`.
    is_whole = left >= (SLIVERS - 1) * ROWS + -(-ROWS // width) * width
    with code.loop(0, depth) as k:
        source, target = a + k * a_column, slivers + k * ROWS
        for i in range(0, SLIVERS * ROWS + 2 * width, 2 * width):
            (source + (AHEAD * a_column + i)).prefetch()
        with code.either(is_whole) as (if_whole, if_edge):
            with if_whole:
                for i in range(SLIVERS):
                    for j in range(0, ROWS, width):
                        (target + (i * SLIVER + j)).store((source + (i * ROWS + j)).load(width))
            with if_edge, code.loop(0, ((left + (ROWS - 1)) // ROWS).at_most(SLIVERS)) as sliver:
                for j in range(0, ROWS, width):
                    start = sliver * ROWS + j
                    (target + (sliver * SLIVER + j)).store(load(source + start, (left - start).at_least(0)))
