"""Plans and launches matrix products."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from autotape.kernels import Array, Dtype, Shape
from autotape.kernels.codegen.host import ROWS
from autotape.kernels.library.handwritten import Kernel, kernel
from autotape.kernels.library.reductions import reduce
from autotape.kernels.runtime.launchers import ByLayout, Function, Output, launcher
from autotape.kernels.runtime.pool import chunks_for, get_num_threads

# Below these sizes NumPy measures faster, and its BLAS starts no threads to compete with ours.
_LARGE_PRODUCT, _LARGE_WITH_VECTOR = 2**17, 2**16
_SEGMENT = 4096
# Up to so many rows, a right operand beyond _CACHED bytes is better streamed than packed. If transposed,
# its columns must also be _DEEP. A thin product's sums stay in _THIN_BYTES of the L1 cache.
THIN, THIN_TRANSPOSED = 3, 2 * ROWS
_CACHED, _DEEP, _THIN_BYTES = 2**17, 256, 2**14


class Product(NamedTuple):
    """Launch as `kernel.launch(chunks, chunks, plan, out, *operands)`, the operands `swapped` or not."""

    kernel: Kernel
    chunks: int
    plan: Array
    swapped: bool
    shape: Shape
    segments: int  # if more than one, `out` has this leading axis, which is still to be summed


def matmul(x: Array, y: Array) -> Any:
    """Shapes that do not fit raise NumPy's ValueError."""
    m, n = x.size, y.size
    if m * n >= _LARGE_WITH_VECTOR:
        return _products.call(x, y)
    # `dot` is faster, but means another product for stacks, and lets a lone zero hide a NaN.
    return x.dot(y) if m > 1 and n > 1 and x.ndim < 3 and y.ndim < 3 else np.matmul(x, y)


@ByLayout
def _products(x: Array, y: Array) -> Function:
    dtype = np.result_type(x, y)
    if dtype == np.float16:  # which has no kernel, and no BLAS in NumPy
        return lambda x, y: matmul(x.astype(np.float32), y.astype(np.float32)).astype(dtype)
    if x.dtype != y.dtype:
        return lambda x, y: matmul(x.astype(dtype, copy=False), y.astype(dtype, copy=False))
    if not x.ndim or not y.ndim or x.shape[-1] != y.shape[-min(2, y.ndim)] or dtype.char not in "fd":
        return np.matmul
    if min(x.ndim, y.ndim) < 2:
        is_small = max(x.size, y.size) < _LARGE_WITH_VECTOR
    else:
        is_small = max(x.size * y.shape[-1], y.size * x.shape[-2]) < _LARGE_PRODUCT
    if is_small:
        return np.matmul
    found, chunks, plan, swapped, shape, segments = plan_product(
        x.shape, x.strides, y.shape, y.strides, dtype, get_num_threads()
    )
    out = Output(shape if segments == 1 else (segments, *shape), dtype)
    run = launcher(found.address, chunks, [chunks, plan], out, (1, 0) if swapped else (0, 1))
    return run if segments == 1 else lambda x, y: reduce(np.add, run(x, y), (0,), False)


class Matrices(NamedTuple):
    """A stack of matrices, with strides in elements."""

    batch: Shape
    batch_strides: Shape
    rows: int
    columns: int
    row_stride: int
    column_stride: int

    def transposed(self) -> "Matrices":
        return Matrices(
            self.batch, self.batch_strides, self.columns, self.rows, self.column_stride, self.row_stride
        )

    def offsets(self, batch: Shape) -> Array:
        grids = np.indices(self.batch, sparse=True)
        total = sum(
            (grid * stride for grid, stride in zip(grids, self.batch_strides, strict=True)), np.int64(0)
        )
        return np.broadcast_to(total, batch).ravel()

    def stacked(self) -> "Matrices":
        """One tall matrix, if the rows of all of them are evenly spaced; otherwise the same stack."""
        axes = zip((*self.batch, self.rows), (*self.batch_strides, self.row_stride), strict=True)
        loops = [(size, stride) for size, stride in axes if size > 1]
        if not loops or any(outer[1] != inner[0] * inner[1] for outer, inner in itertools.pairwise(loops)):
            return self
        return Matrices(
            (), (), math.prod(self.batch) * self.rows, self.columns, loops[-1][1], self.column_stride
        )


def as_matrices(
    x_shape: Shape, x_steps: Shape, y_shape: Shape, y_steps: Shape
) -> tuple[Matrices, Matrices, Shape]:
    """The operands of `x @ y` as stacks of matrices, and the shape of the result."""

    def stack(shape: Shape, steps: Shape) -> Matrices:
        if len(shape) == 1:
            return Matrices((), (), 1, shape[0], 0, steps[0])
        return Matrices(shape[:-2], steps[:-2], shape[-2], shape[-1], steps[-2], steps[-1])

    a, b = stack(x_shape, x_steps), stack(y_shape, y_steps)
    shape = (
        np.broadcast_shapes(a.batch, b.batch) + x_shape[-2:-1] + (y_shape[-1:] if len(y_shape) > 1 else ())
    )
    return a if math.prod(b.batch) > 1 else a.stacked(), b if len(y_shape) > 1 else b.transposed(), shape


def plan_product(
    x_shape: Shape, x_strides: Shape, y_shape: Shape, y_strides: Shape, dtype: Dtype, threads: int
) -> Product:
    x_steps, y_steps = (tuple(s // dtype.itemsize for s in strides) for strides in (x_strides, y_strides))
    a, b, shape = as_matrices(x_shape, x_steps, y_shape, y_steps)
    # With a vector, the transposed product has the same layout, and may suit the strides better.
    as_dots = a.column_stride == 1 and b.row_stride == 1 and 1 in (a.rows, b.columns)
    swapped = b.columns > 1 if as_dots else b.columns == 1 and a.row_stride == 1
    if swapped:
        a, b = b.transposed(), a.transposed()
    m, k, n, batch = a.rows, a.columns, b.columns, np.broadcast_shapes(a.batch, b.batch)
    listed = np.stack([a.offsets(batch), b.offsets(batch), np.full(math.prod(batch), k)], axis=1)
    segments = 1
    if k >= 2 * _SEGMENT and m * n * len(listed) <= 2**14 and not (as_dots and m >= 16):
        # A long sum with a small result can only be shared out along k.
        starts = np.arange(0, k, _SEGMENT * -(-k // (256 * _SEGMENT)))
        steps = np.stack(
            [starts * a.column_stride, starts * b.row_stride, np.diff(starts, append=k) - k], axis=1
        )
        listed, segments = (steps[:, None] + listed).reshape(-1, 3), len(starts)

    cycles = math.prod(batch) * k * dtype.itemsize * (m / 12 if as_dots else max(m, 6) * (n + 8) / 128)
    parts = max(chunks_for(cycles, threads), 1) if len(listed) < 2 * threads else 1
    panel, is_large = 256 // dtype.itemsize, k * n * dtype.itemsize > _CACHED
    part_rows, part_columns = _part_size(m, n, parts, panel)
    if as_dots:
        found = kernel("matmul.dots", dtype)
    elif is_large and m <= THIN and b.column_stride == 1:
        span = _THIN_BYTES // (m * 256) * panel
        found, part_rows = kernel("matmul.thin", dtype, m, span), m
        part_columns = -(-n // (max(parts, -(-n // span)) * panel)) * panel
    elif is_large and m <= THIN_TRANSPOSED and a.column_stride == b.row_stride == 1 and k >= _DEEP:
        found = kernel("matmul.thin_transposed", dtype, m if m <= ROWS else -(-m // 2))
        part_rows, part_columns = m, -(-n // parts)
    else:
        found = kernel("matmul.multiply", dtype)
    tasks = len(listed) * (m if as_dots else -(-m // part_rows) * -(-n // part_columns))
    header = [m, n, a.row_stride, a.column_stride, b.row_stride, b.column_stride, part_rows, part_columns]
    plan = np.concatenate([header, [len(listed)], listed.ravel()], dtype=np.int64)
    return Product(found, chunks_for(cycles, tasks), plan, swapped, shape, segments)


def _part_size(m: int, n: int, parts: int, panel: int) -> tuple[int, int]:
    """The cut of an m by n result into about `parts` that leaves least to do for the largest part."""

    def size(across: int) -> tuple[int, int]:
        return -(-m // (parts // across * ROWS)) * ROWS, min(n, -(-n // (across * panel)) * panel)

    # Packing a column costs about as much as twelve rows of arithmetic.
    rows, columns = min(map(size, range(1, parts + 1)), key=lambda part: (part[0] + 12) * part[1])
    # Large parts are cut again, so that a thread that is held up does not hold up the product.
    # Cutting between groups of packed panels costs nothing.
    columns = min(columns, 4 * panel) if parts > 1 and columns % (4 * panel) == 0 else columns
    return (rows if rows < 1024 or parts == 1 else -(-rows // (rows // 512 * ROWS)) * ROWS), columns
