"""Copies and sums of strided arrays, on the workers. NumPy uses one thread, and pays much for each row."""

import functools
from collections.abc import Sequence

import numpy as np

from autotape.kernels import Array, Dtype, Shape
from autotape.kernels.library.elementwise import merged_loops
from autotape.kernels.library.handwritten import kernel
from autotape.kernels.runtime.pool import chunks_for

Strided = tuple[tuple[int, Shape], ...]  # positions among some arrays, each with strides in elements
_LARGE = 2**14


def transfer(target: Array, source: Array, adds: bool = False) -> None:
    """`target[...] = source`, or `+=`. The two do not overlap."""
    is_large = source.size >= _LARGE and source.shape == target.shape and source.dtype == target.dtype
    plan = _plan(source.shape, target.strides, source.strides, source.dtype) if is_large else None
    if plan is not None:
        chunks = chunks_for(source.nbytes / 4, source.size)
        kernel("strided.transfer", source.dtype, adds).launch(chunks, chunks, plan, target, source)
    elif adds:
        target += source
    else:
        target[...] = source


def contiguous(x: Array) -> Array:
    """`x` in C order, which may be `x` itself."""
    if x.flags.c_contiguous:
        return x
    transfer(result := np.empty(x.shape, x.dtype), x)
    return result


def with_whole_rows(arrays: Sequence[Array]) -> Strided:
    """The large ones that are not contiguous, but whose rows are. They are better read where they lie."""
    found = []
    for position, x in enumerate(arrays):
        is_strided = x.size >= _LARGE and not x.flags.c_contiguous
        if is_strided and x.strides[-1] == x.itemsize and min(x.strides) >= 0:
            steps = [step // x.itemsize * (size > 1) for size, step in zip(x.shape, x.strides, strict=True)]
            found.append((position, tuple(steps)))
    return tuple(found)


@functools.lru_cache(maxsize=256)
def _plan(shape: Shape, target: Shape, source: Shape, dtype: Dtype) -> Array | None:
    axes = zip(shape, target, source, strict=True)
    loops = merged_loops([(n, [a // dtype.itemsize, b // dtype.itemsize]) for n, a, b in axes if n != 1])
    if dtype.char not in "fd" or len(loops) > 4 or loops[-1][1] != [1, 1]:
        return None
    loops = [(1, [0, 0])] * (4 - len(loops)) + loops
    return np.array([n for n, _ in loops] + [steps[i] for i in (0, 1) for _, steps in loops[:3]], np.int64)
