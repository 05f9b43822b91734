"""Sums and extrema. Long axes are cut into segments of a fixed length, whose results are reduced in turn.

That bounds the rounding error of float32 sums, and keeps it the same for any number of threads.
"""

import functools
import math
from typing import Any

import numpy as np

from autotape.kernels import Array, Dtype
from autotape.kernels.library.handwritten import kernel
from autotape.kernels.library.strided import contiguous
from autotape.kernels.runtime.launchers import ByLayout, Function, Output, launcher
from autotape.kernels.runtime.pool import chunks_for

_LARGE = 2048
_ROW_SEGMENT, _COLUMN_SEGMENT, _STRIP = 4096, 256, 1024
# With more terms than this, one after another, a sum in single precision is formed in double.
LONG_SUM = 4096


def accumulator(dtype: Dtype, terms: int) -> Dtype:
    """The dtype in which to add up this many terms, one after another."""
    if dtype.char not in "efF":
        return dtype
    return np.promote_types(dtype, np.float64 if terms > LONG_SUM else np.float32)


def reduce(ufunc: np.ufunc, x: Array, axis: tuple[int, ...], keepdims: bool) -> Any:
    """`ufunc.reduce`, for add, maximum and minimum."""
    if x.dtype.char == "e" and ufunc is np.add:  # a float16 sum of ones stalls at 2048
        return reduce(ufunc, x.astype(np.float32), axis, keepdims).astype(x.dtype)
    if x.size < _LARGE:
        return ufunc.reduce(x, axis, keepdims=keepdims)
    return _reductions.call(ufunc, x, axis, keepdims)


@ByLayout
def _reductions(ufunc: np.ufunc, x: Array, axis: tuple[int, ...], keepdims: bool) -> Function:
    if x.dtype.kind == "c" and ufunc is np.add:
        wide = accumulator(x.dtype, math.prod([x.shape[i] for i in axis]))
        return lambda _, x, *__: x.sum(axis, wide, keepdims=keepdims).astype(x.dtype, copy=False)
    if x.dtype.char not in "fd" or all(x.shape[i] == 1 for i in axis):
        return lambda _, x, *__: ufunc.reduce(x, axis, keepdims=keepdims)
    if repeated := [i for i, n in enumerate(x.shape) if n > 1 and not x.strides[i]]:
        return functools.partial(_of_broadcast, repeated=repeated)
    if not x.flags.c_contiguous:
        return _in_stored_order
    passes = _passes(ufunc, x.shape, x.dtype, axis, keepdims)
    if len(passes) == 1:
        return passes[0]

    def in_passes(_: np.ufunc, x: Array, *__: Any) -> Array:
        for shorten in passes:
            x = shorten(ufunc, x)
        return x

    return in_passes


def _in_stored_order(ufunc: np.ufunc, x: Array, axis: tuple[int, ...], keepdims: bool) -> Array:
    order = sorted(range(x.ndim), key=lambda i: -abs(x.strides[i]))
    stored = contiguous(x.transpose(order))
    result = reduce(ufunc, stored, tuple(map(order.index, axis)), True).transpose(np.argsort(order))
    return result if keepdims else result.squeeze(axis)


def _of_broadcast(
    ufunc: np.ufunc, x: Array, axis: tuple[int, ...], keepdims: bool, repeated: list[int]
) -> Array:
    """The gradient of a sum is a broadcast. Each of its values is read once."""
    result = reduce(ufunc, x[tuple([slice(1 if i in repeated else None) for i in range(x.ndim)])], axis, True)
    times = math.prod([x.shape[i] for i in repeated if i in axis]) if ufunc is np.add else 1
    result = np.broadcast_to(result, [1 if i in axis else size for i, size in enumerate(x.shape)]) * times
    return result if keepdims else result.squeeze(axis)


def _passes(
    ufunc: np.ufunc, given: tuple[int, ...], dtype: Dtype, axis: tuple[int, ...], keepdims: bool
) -> list[Function]:
    """Each pass shortens one run of neighbouring axes, of its second argument."""
    shape, start, passes = list(given), 0, []
    while start < len(shape):
        stop = start
        while stop < len(shape) and (stop in axis or shape[stop] == 1):
            stop += 1
        outer, length, inner = math.prod(shape[:start]), math.prod(shape[start:stop]), math.prod(shape[stop:])
        segment = _ROW_SEGMENT if inner == 1 else _COLUMN_SEGMENT
        while length > 1:
            segments = -(-length // segment)
            cycles = outer * (length * inner * dtype.itemsize / 12 + 8)
            name, more = ("rows", ()) if inner == 1 else ("columns", (inner, _STRIP))
            address = kernel(f"reductions.{name}", dtype, ufunc.__name__).address
            chunks = chunks_for(cycles, outer * segments * -(-inner // _STRIP))
            sizes = [chunks, outer, length, segment, *more]
            passes.append((address, chunks, sizes, [outer * segments * inner]))
            length = segments
        shape[start:stop] = [1] * (stop - start)
        start = stop + 1
    passes[-1][-1][:] = [size for i, size in enumerate(shape) if keepdims or i not in axis]
    return [
        launcher(entry, chunks, sizes, Output(result, dtype), [1]) for entry, chunks, sizes, result in passes
    ]
