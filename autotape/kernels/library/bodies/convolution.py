"""A matrix product whose left operand is read through tables of offsets: convolution with no im2col copy.

`c[row.c + j] = sum(a[row.a + segment.a + k * a_step] * b[segment.b + k * b_row + j * b_column])`,
over the segments and over each one's length.
"""

from __future__ import annotations

from autotape.kernels.codegen import tiles
from autotape.kernels.codegen.builder import Cell, Lanes, Pointer
from autotape.kernels.codegen.host import DEPTH, ROWS, cpu
from autotape.kernels.codegen.numba_vectors import Data, Integers, helper, lanes, lifted, share_start
from autotape.kernels.codegen.workspace import give_back, take
from autotape.kernels.library.bodies.matmul import PANELS, VECTORS, pack_panel, panels_size


@lifted
def _tile(
    c: Pointer,
    a: Pointer,
    a_step: Lanes,
    panel: Pointer,
    rows: Pointer,
    height: Lanes,
    segments: Pointer,
    count: Lanes,
    columns: Lanes,
    add: Lanes,
) -> None:
    code, width = c.code, cpu().lanes(c.dtype.itemsize)
    # Rows past the edge repeat the last one, and are not stored.
    left = [a + rows[2 * (height - 1).at_most(i)] for i in range(ROWS)]
    for vectors in range(1, VECTORS + 1):
        with code.when((columns + (width - 1)) // width == vectors):
            mask = code.first_lanes(columns - (vectors - 1) * width, width)
            tile = tiles.Tile(code.constant(0, c.dtype, width), ROWS, vectors, mask)
            done = Cell(code.integer(0))
            with code.loop(0, count) as number:
                start, length, step = segments[3 * number], segments[3 * number + 2], vectors * width
                starts = [row + start for row in left]
                tile.accumulate(starts, a_step, panel + done.value * step, step, length, padded=True)
                done.value += length
            tile.store(lambda i: c + rows[2 * i + 1], height, columns, add)


@helper
def _task(c: Data, a: Data, b: Data, plan: Integers, task: Integers, panels: Data) -> None:
    n, a_step, b_row, b_column = plan[0], plan[1], plan[2], plan[3]
    rows, m, segments, count = plan + task[0], task[1], plan + task[2], task[3]
    width = lanes(c)
    span, panel_size = VECTORS * width, (DEPTH + 16) * VECTORS * width
    for left in range(0, n, PANELS * span):
        right, first = min(left + PANELS * span, n), 0
        while first < count:
            last, depth = first, 0
            while last < count and depth + segments[3 * last + 2] <= DEPTH:
                length = segments[3 * last + 2]
                for j in range(left, right, span):
                    columns = min(span, right - j)
                    step = (columns + width - 1) // width * width
                    panel = panels + ((j - left) // span * panel_size + depth * step)
                    source = b + (segments[3 * last + 1] + j * b_column)
                    pack_panel(panel, step, source, b_row, b_column, length, columns)
                last, depth = last + 1, depth + length
            for i in range(0, m, ROWS):
                for j in range(left, right, span):
                    panel, height = panels + (j - left) // span * panel_size, min(ROWS, m - i)
                    some, columns = segments + 3 * first, min(span, right - j)
                    _tile(
                        c + j, a, a_step, panel, rows + 2 * i, height, some, last - first, columns, first > 0
                    )
            first = last


def multiply(chunk: int, chunks: int, plan: Integers, c: Data, a: Data, b: Data) -> None:
    """The plan starts with n, a_step, b_row, b_column and the number of tasks, which follow.

    A task has the place and count of its rows, the same for its segments, and offsets into a, b and c.
    """
    panels = take(c, panels_size(c))
    for number in range(share_start(chunk, chunks, plan[4]), share_start(chunk + 1, chunks, plan[4])):
        task = plan + (5 + 7 * number)
        _task(c + task[6], a + task[4], b + task[5], plan, task, panels)
    give_back(panels)
