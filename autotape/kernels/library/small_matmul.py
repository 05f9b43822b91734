"""Matrix products compiled for their shapes, whose right operand stays in cache without packing."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from autotape.kernels import Dtype, Shape
from autotape.kernels.codegen import tiles
from autotape.kernels.codegen.builder import INT64, Code, Lanes, Pointer, new_module
from autotape.kernels.codegen.host import cpu
from autotape.kernels.library.matmul import Matrices, as_matrices
from autotape.kernels.runtime import pool

_CACHED_BYTES, _DEEPEST, _MOST_CHUNKS = 2**17, 2048, 32
VARIES = -(2**40)  # in the place of a size or a stride that the code must read
Operands = tuple[tuple[Shape, Shape], ...]  # the shape and the strides of each, in elements


def suits(k: int, n: int, dtype: Dtype) -> bool:
    return k * n * dtype.itemsize <= _CACHED_BYTES and k <= _DEEPEST


def specialised(operands: Operands, fixed: Operands, dtype: Dtype) -> pool.NativeCall:
    """Its code serves all operands that agree with `fixed`. The rows of the right one are contiguous."""
    a, b, _ = as_matrices(*operands[0], *operands[1])
    left, right = (Matrices(shape[:-2], steps[:-2], *shape[-2:], *steps[-2:]) for shape, steps in fixed)
    if len(a.batch) < len(left.batch):  # its matrices lie as one tall one
        is_fixed = VARIES not in fixed[0][0][:-1]
        step = a.row_stride if a.row_stride in fixed[0][1] else VARIES
        left = left._replace(batch=(), batch_strides=(), rows=a.rows if is_fixed else VARIES, row_stride=step)
    width, batch = cpu().lanes(dtype.itemsize), np.broadcast_shapes(a.batch, b.batch)
    rows, vectors = _tile_size(left.rows, right.columns, width)
    needed = -(-b.columns // width)
    tasks, work = (
        math.prod(batch) * -(-a.rows // rows) * -(-needed // vectors),
        math.prod(batch) * a.rows * a.columns,
    )
    chunks = max(1, min(tasks, _MOST_CHUNKS, int(work * needed / 16_000) // 2 * 2))
    source = functools.partial(_source, left, right, dtype, VARIES if fixed != operands else chunks)
    kernel = pool.load(f"small product {source.args}", source)
    leading = chunks, np.array([*_numbers(a), *_numbers(b)], np.int64)
    return pool.NativeCall(
        kernel.address, chunks, leading, work * b.columns * dtype.itemsize / 64, owner=kernel
    )


def _numbers(matrices: Matrices) -> Shape:
    return (*matrices.batch, *matrices.batch_strides, *matrices[2:])


def _tile_size(m: int, n: int, width: int) -> tuple[int, int]:
    """Rows and vectors, which divide the product evenly where its sizes are fixed."""
    needed = cpu().tile_vectors if n == VARIES else -(-n // width)
    vectors = -(-needed // -(-needed // cpu().tile_vectors))
    rows = min(12, (cpu().registers - 1 - vectors) // vectors)
    if not cpu().masks_are_free and (n == VARIES or n % width):
        rows -= 1  # the mask takes a register
    return rows if m == VARIES else -(-m // -(-m // rows)), vectors


def _read(matrices: Matrices, numbers: Iterator[Lanes]) -> Matrices:
    """With generated values for what varies."""
    found: Any = [x if own == VARIES else own for own, x in zip(_numbers(matrices), numbers, strict=False)]
    rank = len(matrices.batch)
    return Matrices(found[:rank], found[rank : 2 * rank], *found[2 * rank :])


def _source(a: Matrices, b: Matrices, dtype: Dtype, chunks: Any) -> list[str]:
    code, block, chunk = Code.entry(module := new_module(), "entry")
    width = cpu().lanes(dtype.itemsize)
    rows, vectors = _tile_size(a.rows, b.columns, width)
    typical_m, typical_k, typical_n = (64 if x == VARIES else x for x in (a.rows, b.rows, b.columns))
    # Rows go outermost if the whole right operand fits L1, and a chunk then writes whole rows.
    by_rows = typical_k * typical_n * dtype.itemsize <= 2**14 or typical_m >= 4 * typical_n
    rank = max(len(a.batch), len(b.batch))
    is_left = [size != 1 for size in (1,) * (rank - len(a.batch)) + a.batch]
    plan = code.pointer(block[1], INT64)
    numbers = (plan[i] for i in range(len(_numbers(a)) + len(_numbers(b))))
    a, b, chunks = _read(a, numbers), _read(b, numbers), block[0] if chunks == VARIES else chunks
    sizes = [[1] * (rank - len(x.batch)) + list(x.batch) for x in (a, b)]
    batch = [sizes[not own][axis] for axis, own in enumerate(is_left)]
    c, left, right = (code.pointer(block[i], dtype) for i in range(2, 5))
    span, m, n = vectors * width, a.rows, b.columns
    down, across = (m + (rows - 1)) // rows, (n + (span - 1)) // span
    tasks = math.prod(batch) * down * across

    def tile(
        top: Lanes, first: Lanes, height: int, count: int, last: Any, places: tuple[Pointer, ...]
    ) -> None:
        """`count` vectors wide, of which the last has `last` columns."""
        c, left, right = places
        mask = code.first_lanes(last, width) if isinstance(last, Lanes) or last < width else None
        sums = tiles.Tile(code.constant(0, dtype, width), height, count, mask)
        # Beyond the end of rows that vary, a tile repeats the last.
        own = [(top + i).at_most(m - 1) if isinstance(m, Lanes) else top + i for i in range(height)]
        starts = (
            [left + row * a.row_stride for row in own]
            if isinstance(m, Lanes)
            else [left + top * a.row_stride + i * a.row_stride for i in range(height)]
        )
        sums.accumulate(starts, a.column_stride, right + first, b.row_stride, a.columns)
        for i, row in enumerate(own):
            sums.store_row(i, c + (row * n + first))

    with code.loop(chunk * tasks // chunks, (chunk + 1) * tasks // chunks) as task:
        product, part = task // (down * across), task % (down * across)
        i, j = (part // across, part % across) if by_rows else (part % down, part // down)
        places = c + product * (m * n), left + _offset(product, batch, a), right + _offset(product, batch, b)
        height, columns = (m - i * rows).at_most(rows), (n - j * span).at_most(span)
        for tall, fits in _heights(height, m, rows):
            for count, last, has_room in _widths(columns, n, width, vectors):
                with code.when(fits & has_room):
                    tile(i * rows, j * span, tall, count, last, places)
    code.finish()
    return [str(module)]


def _heights(height: Lanes, m: Any, rows: int) -> list[tuple[int, Lanes]]:
    """Those that get code, each with the condition under which it serves a tile of `height` rows."""
    if isinstance(m, Lanes):
        return [(rows, height > rows // 2), (rows // 2, height <= rows // 2)]
    return [(own, height == own) for own in {rows, (m - 1) % rows + 1}]


def _widths(columns: Lanes, n: Any, width: int, vectors: int) -> list[tuple[int, Any, Lanes]]:
    """Likewise: the vectors, the columns of the last, and the condition."""
    if isinstance(n, Lanes):
        lasts = [columns - i * width for i in range(vectors)]
        return [(i, last, (last > 0) & (last <= width)) for i, last in enumerate(lasts, 1)]
    span = vectors * width
    return [
        (-(-own // width), (own - 1) % width + 1, columns == own)
        for own in {min(span, n), (n - 1) % span + 1}
    ]


def _offset(product: Lanes, batch: list[Any], matrices: Matrices) -> Lanes:
    offset = product.full(0)
    for extent, stride in zip(batch[::-1], matrices.batch_strides[::-1], strict=False):
        offset, product = offset + product % extent * stride, product // extent
    return offset
