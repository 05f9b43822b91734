"""Matrix products compiled for one shape and layout, whose right operand stays in cache without packing."""

import functools
import math

import numpy as np

from autotape.kernels import Dtype
from autotape.kernels.codegen import tiles
from autotape.kernels.codegen.builder import Code, Lanes, Pointer, new_module
from autotape.kernels.codegen.host import cpu
from autotape.kernels.library.matmul import Matrices
from autotape.kernels.runtime import pool

_CACHED_BYTES, _DEEPEST, _MOST_CHUNKS = 2**17, 2048, 32


def suits(k: int, n: int, dtype: Dtype) -> bool:
    return k * n * dtype.itemsize <= _CACHED_BYTES and k <= _DEEPEST


def specialised(a: Matrices, b: Matrices, dtype: Dtype) -> tuple[pool.Loaded, int]:
    """A kernel that takes the result and the operands, and its number of chunks.

    The rows of `b` are contiguous.
    """
    width = cpu().lanes(dtype.itemsize)
    needed = -(-b.columns // width)
    vectors = -(-needed // -(-needed // tiles.most_vectors()))
    rows = min(12, (cpu().registers - 1 - vectors) // vectors)
    if not cpu().masks_are_free and b.columns % width:
        rows -= 1  # the mask takes a register
    rows = -(-a.rows // -(-a.rows // rows))
    batch = np.broadcast_shapes(a.batch, b.batch)
    tasks = math.prod(batch) * -(-a.rows // rows) * -(-needed // vectors)
    chunks = max(
        1, min(tasks, _MOST_CHUNKS, int(math.prod(batch) * a.rows * a.columns * needed / 16_000) // 2 * 2)
    )
    source = functools.partial(_source, a, b, dtype, rows, vectors, chunks)
    return pool.load(f"small product {source.args}", source), chunks


def _source(a: Matrices, b: Matrices, dtype: Dtype, rows: int, vectors: int, chunks: int) -> list[str]:
    code, block, chunk = Code.entry(module := new_module(), "entry")
    c, left, right = (code.pointer(block[i], dtype) for i in range(3))
    width, m, n = cpu().lanes(dtype.itemsize), a.rows, b.columns
    span, batch = vectors * width, np.broadcast_shapes(a.batch, b.batch)
    down, across = -(-m // rows), -(-n // span)
    tasks = math.prod(batch) * down * across
    # Rows go outermost if the whole right operand fits L1, and a chunk then writes whole rows.
    by_rows = b.rows * n * dtype.itemsize <= 2**14 or m >= 4 * n

    def tile(
        top: Lanes, first: Lanes, height: int, columns: int, c: Pointer, left: Pointer, right: Pointer
    ) -> None:
        mask = code.first_lanes(columns % width, width) if columns % width else None
        sums = tiles.Tile(code.constant(0, dtype, width), height, -(-columns // width), mask)
        corner = left + top * a.row_stride
        starts = [corner + i * a.row_stride for i in range(height)]
        sums.accumulate(starts, a.column_stride, right + first, b.row_stride, a.columns)
        for i in range(height):
            sums.store_row(i, c + ((top + i) * n + first))

    with code.loop(chunk * tasks // chunks, (chunk + 1) * tasks // chunks) as task:
        product, part = task // (down * across), task % (down * across)
        i, j = (part // across, part % across) if by_rows else (part % down, part // down)
        places = c + product * (m * n), left + _offset(product, batch, a), right + _offset(product, batch, b)
        for height in {rows, m - (down - 1) * rows}:
            for columns in {min(span, n), n - (across - 1) * span}:
                with code.when(
                    ((m - i * rows).at_most(rows) == height) & ((n - j * span).at_most(span) == columns)
                ):
                    tile(i * rows, j * span, height, columns, *places)
    code.finish()
    return [str(module)]


def _offset(product: Lanes, batch: tuple[int, ...], matrices: Matrices) -> Lanes:
    offset = product.full(0)
    for extent, size, stride in zip(
        batch[::-1], matrices.batch[::-1], matrices.batch_strides[::-1], strict=False
    ):
        offset, product = offset + product % extent * (stride if size > 1 else 0), product // extent
    return offset
