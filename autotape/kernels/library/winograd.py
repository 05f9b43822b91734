"""Plans a convolution with 3 by 3 filters, and its two gradients, for bodies/winograd.py.

Tiles have 2 by 2 pixels. Larger ones would save more, but a result would get rounding errors from pixels
outside its window, and zeros beside large values would not give zeros.
"""

import functools
import math

import numpy as np

from autotape.kernels import Dtype
from autotape.kernels.codegen.host import cpu
from autotape.kernels.library.convolution import Geometry, evenly
from autotape.kernels.library.handwritten import kernel
from autotape.kernels.runtime.pool import NativeCall, chunks_for

LEAST_CHANNELS, LEAST_TILES = 16, 32  # with fewer, the transforms cost more than they save
_BLOCK_BYTES, _DEPTH = 256, 64
_TILES_OF_A_PART, _TASKS = 96, 8


def _tiles(layer: Geometry) -> int:
    return layer.images[0] * math.prod(-(-size // 2) for size in layer.result[1:3])


def suits(layer: Geometry) -> bool:
    is_plain = (*layer.filters[:2], *layer.stride, *layer.dilation, layer.groups) == (3, 3, 1, 1, 1, 1, 1)
    return is_plain and min(layer.filters[2:]) >= LEAST_CHANNELS and _tiles(layer) >= LEAST_TILES


def partials(layer: Geometry) -> int:
    """Into how many parts the sum for the filters' gradient is cut, so that threads can share it."""
    blocks = math.prod(-(-channels // _DEPTH) for channels in layer.filters[2:])
    return max(1, min(_TASKS // blocks, _tiles(layer) // _TILES_OF_A_PART))


@functools.lru_cache(maxsize=64)
def planned(what: str, layer: Geometry, dtype: Dtype, threads: int) -> NativeCall:
    """Like `convolution.planned`, but for operands with no padding."""
    given, made, front = layer.images, layer.result, [before for before, _ in layer.padding]
    if what == "images":
        given, made, front = made, given, [2 - before for before in front]
    width = cpu().lanes(dtype.itemsize)
    block = evenly(-(-made[3] // width), _BLOCK_BYTES // cpu().vector_bytes)
    vectors = evenly(block, cpu().tile_vectors)
    span = -(-block // vectors) * vectors * width
    depth = 16 * evenly(-(-given[3] // 16), _DEPTH // 16)
    variant = depth, span, vectors, bool(given[3] % width or made[3] % width)
    tasks = -(-made[3] // span)
    if what == "filters":
        found, parts = kernel("winograd.filter_gradient", dtype, *variant), partials(layer)
        tasks *= -(-given[3] // depth)
    else:
        found = kernel("winograd.convolve", dtype, *variant, what == "images")
        parts = max(1, min(-(-4 * threads // tasks), _tiles(layer) // _TILES_OF_A_PART))
    cycles = _tiles(layer) * given[3] * made[3] * dtype.itemsize / 4
    chunks = chunks_for(cycles, tasks * parts)
    plan = np.array([*given[1:], *made[1:], *front, given[0], parts], np.int64)
    return NativeCall(found.address, chunks, (chunks, plan), cycles)
