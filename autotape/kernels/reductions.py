"""Sums and extrema. Long axes are cut into segments of a fixed length, whose results are reduced in turn.

That bounds the rounding error of float32 sums, and keeps it the same for any number of threads.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autotape.kernels.handwritten import kernel
from autotape.kernels.runtime import chunks_for

Array = NDArray[Any]
_LARGE = 2048
_ROW_SEGMENT, _COLUMN_SEGMENT, _STRIP = 4096, 256, 1024


def reduce(ufunc: np.ufunc, x: Array, axis: tuple[int, ...], keepdims: bool) -> Any:
    """`ufunc.reduce`, for add, maximum and minimum."""
    if x.size < _LARGE or x.dtype.char not in "fd" or not axis:
        return ufunc.reduce(x, axis, keepdims=keepdims)
    if x.flags.c_contiguous:
        result = _reduce_contiguous(ufunc.__name__, x, axis)
    else:
        order = sorted(range(x.ndim), key=lambda i: -abs(x.strides[i]))
        stored = np.ascontiguousarray(x.transpose(order))
        result = _reduce_contiguous(ufunc.__name__, stored, tuple(map(order.index, axis)))
        result = result.transpose([order.index(i) for i in range(x.ndim)])
    return result if keepdims else result.squeeze(axis)


def _reduce_contiguous(kind: str, x: Array, axis: tuple[int, ...]) -> Array:
    shape, start = list(x.shape), 0
    while start < len(shape):
        stop = start
        while stop < len(shape) and (stop in axis or shape[stop] == 1):
            stop += 1
        outer, length, inner = math.prod(shape[:start]), math.prod(shape[start:stop]), math.prod(shape[stop:])
        while length > 1:
            x, length = _reduce_segments(kind, x, outer, length, inner)
        shape[start:stop] = [1] * (stop - start)
        start = stop + 1
    return x.reshape(shape)


def _reduce_segments(kind: str, x: Array, outer: int, length: int, inner: int) -> tuple[Array, int]:
    segment = _ROW_SEGMENT if inner == 1 else _COLUMN_SEGMENT
    segments = -(-length // segment)
    out = np.empty(outer * segments * inner, x.dtype)
    chunks = chunks_for(x.nbytes / 12 + 8 * outer, outer * segments * -(-inner // _STRIP))
    if inner == 1:
        kernel("reductions.rows", x.dtype, kind).launch(chunks, chunks, out, x, outer, length, segment)
    else:
        launch = kernel("reductions.columns", x.dtype, kind).launch
        launch(chunks, chunks, out, x, outer, length, segment, inner, _STRIP)
    return out, segments
