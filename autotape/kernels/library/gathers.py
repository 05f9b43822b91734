"""Gather and scatter with integer indices on the leading axes. Indices are checked first."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.errors import OutOfRangeError
from autotape.kernels import Array
from autotape.kernels.library.handwritten import kernel
from autotape.kernels.library.reductions import LONG_SUM, accumulator
from autotape.kernels.library.strided import contiguous
from autotape.kernels.runtime.pool import chunks_for, get_num_threads

_LARGE_GATHER, _LARGE_SCATTER = 16384, 512


def index_error(index: int, size: int) -> OutOfRangeError:
    return OutOfRangeError(f"index {index} is out of bounds for an axis with size {size}")


def all_below(indices: Array, size: int) -> bool:
    """Whether these 64-bit integers all lie from 0 to `size - 1`. For few, `argmax` is faster than `max`."""
    unsigned = indices.view(np.uint64)
    return not indices.size or unsigned.item(unsigned.argmax()) < size


def flat_places(indices: Sequence[Array], shape: tuple[int, ...]) -> Array:
    """The row that the indices name, if the indexed axes were flattened into one."""
    places: Any = None
    for index, size in zip(indices, shape, strict=False):
        wide = index.astype(np.int64, copy=False)
        if not all_below(wide, size):
            for extreme in (int(index.min()), int(index.max())):
                if not -size <= extreme < size:
                    raise index_error(extreme, size)
            wide = wide % size
        places = wide if places is None else places * size + wide
    return np.asarray(places, order="C")


def gather(x: Array, indices: Sequence[Array]) -> Array:
    places, rest = flat_places(indices, x.shape), x.shape[len(indices) :]
    length = math.prod(rest)
    if places.size * length < _LARGE_GATHER or x.dtype.char not in "fd" or not x.flags.c_contiguous:
        return np.asarray(x[tuple(indices)])
    out = np.empty(places.shape + rest, x.dtype)
    chunks = chunks_for(out.nbytes / 6 + 4 * places.size, places.size)
    kernel("gathers.gather", x.dtype).launch(chunks, chunks, out, x, places, places.size, length)
    return out


def _most_terms(places: Array, values: Array, shape: tuple[int, ...]) -> int:
    """A bound on how many values meet in one place. It is close only where a wide result would be costly."""
    if places.size <= LONG_SUM or values.dtype.char not in "fF" or 4 * math.prod(shape) <= values.size:
        return places.size
    return int(np.bincount(places.ravel()).max())


def scatter_add(values: Array, indices: Sequence[Array], shape: tuple[int, ...]) -> Array:
    if values.dtype.char == "e":
        return scatter_add(values.astype(np.float32), indices, shape).astype(values.dtype)
    places = flat_places(indices, shape)
    out = np.zeros(shape, accumulator(values.dtype, _most_terms(places, values, shape)))
    if values.size < _LARGE_SCATTER or values.dtype.char not in "fd":
        np.add.at(out, tuple(indices), values.astype(out.dtype, copy=False))
        return out.astype(values.dtype, copy=False)
    length = values.size // places.size
    # Every chunk reads all the places, which pays only if the rows are long.
    chunks = chunks_for(values.nbytes / 4, get_num_threads() if length >= 16 else 1)
    launch = kernel("gathers.scatter_add", values.dtype, out.dtype != values.dtype).launch
    launch(chunks, chunks, out, np.ascontiguousarray(values), places, places.size, length, out.size // length)
    return out.astype(values.dtype, copy=False)


def scatter(x: Array, values: Array, indices: Sequence[Array], out: Array | None = None) -> Array:
    """`out` may be `x` itself, if that is contiguous."""
    places, rest = flat_places(indices, x.shape), x.shape[len(indices) :]
    out = x.copy() if out is None else out
    # Flat, forward-running indices make NumPy write in order, whatever the layout of the given ones.
    rows = out.reshape((math.prod(x.shape[: len(indices)]), *rest))
    rows[places.ravel()] = np.ascontiguousarray(values).reshape((places.size, *rest))
    return out


def putting(values: Array, places: Array) -> Callable[[Array], object]:
    """A native function that writes these rows into a contiguous table. It keeps the GIL while it does."""
    launch, rows, kept = kernel("gathers.put", values.dtype).launch, contiguous(values), contiguous(places)
    return functools.partial(launch, 0, 1, rows, kept, places.size, values.size // places.size)


def subtracting(factor: Array, values: Array, places: Array) -> Callable[[Array], object]:
    """The same for `table[places] -= factor * values`. Only its first call has an effect."""
    launch, rows, kept = (
        kernel("gathers.subtract", values.dtype).launch,
        contiguous(values),
        contiguous(places),
    )
    return functools.partial(
        launch, 0, 1, factor, rows, kept, np.array([places.size]), values.size // places.size
    )
