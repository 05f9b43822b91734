"""A matrix product whose left operand is read through tables of offsets: convolution with no im2col copy.

`c[row.c + j] = sum(a[row.a + segment.a + k * a_step] * b[segment.b + k * b_row + j * b_column])`,
over the segments and over each one's length.
"""

from __future__ import annotations

from autotape.kernels.codegen import tiles
from autotape.kernels.codegen.builder import Cell, Lanes, Pointer
from autotape.kernels.codegen.emitted import Data, Emitted, Integers, Share, filled, lanes
from autotape.kernels.codegen.host import DEPTH, ROWS
from autotape.kernels.codegen.workspace import workspace
from autotape.kernels.library.bodies.matmul import PANELS, VECTORS
from autotape.kernels.library.bodies.packing import PANEL_ROWS, pack_columns, pack_rows


def _summed(
    left: list[Pointer], a_step: Lanes, panel: Pointer, segments: Pointer, count: Lanes, tile: tiles.Tile
) -> None:
    code, step = panel.code, len(tile.masks) * tile.width
    done = Cell(code.integer(0))
    with code.loop(0, count) as number:
        start, length = segments[3 * number], segments[3 * number + 2]
        tile.accumulate([row + start for row in left], a_step, panel + done.value * step, step, length, True)
        done.value += length


@Emitted
def multiply(
    share: Share, plan: Integers, c: Data, a: Data, b: Data, widths: tuple[int, ...], is_transposed: bool
) -> None:
    """The plan starts with n, a_step, b_row, b_column and the number of tasks, which follow.

    A task has the place and count of its rows, the same for its segments, and offsets into a, b and c.
    `widths` are those of the tiles that occur, in vectors.
    """
    code, width, (n, a_step, b_row, b_column) = c.code, lanes(c), (plan[i] for i in range(4))
    span = VECTORS * width

    def pack(panels: Pointer, source: Pointer, columns: Lanes, depth: Lanes, length: Lanes) -> None:
        with code.loop(0, columns, span) as j:
            some = (columns - j).at_most(span)
            step = (some + (width - 1)) & -width
            panel = panels + (j * PANEL_ROWS + depth * step)
            if is_transposed:
                pack_columns(panel, step, source + j * b_column, b_column, length, some)
            else:
                pack_rows(panel, step, source + j, b_row, length, some)

    with workspace(c, PANELS * PANEL_ROWS * span) as panels, share.of(plan[4]) as number:
        task = plan + (5 + 7 * number)
        rows, m, segments, count = plan + task[0], task[1], plan + task[2], task[3]
        with code.loop(0, n, PANELS * span) as left:
            columns, last = (n - left).at_most(PANELS * span), Cell(code.integer(0))
            with code.repeat(lambda: last.value < count):
                first, depth = last.value, Cell(code.integer(0))

                def length() -> Lanes:
                    return segments[3 * last.value.at_most(count - 1) + 2]

                with code.repeat(lambda: (last.value < count) & (depth.value + length() <= DEPTH)):
                    source = b + (task[5] + segments[3 * last.value + 1] + left * b_column)
                    pack(panels, source, columns, depth.value, length())
                    depth.value += length()
                    last.value += 1
                with code.loop(0, m, ROWS) as i, code.loop(0, columns, span) as j:
                    # Rows past the edge repeat the last one, and are not stored.
                    own = [rows + 2 * (i + row).at_most(m - 1) for row in range(ROWS)]
                    sources = [a + (task[4] + row[0]) for row in own]
                    targets, some = (
                        [c + (task[6] + left + j + row[1]) for row in own],
                        (columns - j).at_most(span),
                    )
                    for vectors in widths:
                        with code.when((some + (width - 1)) // width == vectors):
                            mask = code.first_lanes(some - (vectors - 1) * width, width)
                            tile = tiles.Tile(filled(c, 0), ROWS, vectors, mask)
                            panel = panels + j * PANEL_ROWS
                            _summed(sources, a_step, panel, segments + 3 * first, last.value - first, tile)
                            tile.store(targets.__getitem__, (m - i).at_most(ROWS), some, first > 0)
