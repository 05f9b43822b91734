"""Plans a convolution and its two gradients as products over tables of offsets: see bodies/convolution.py.

Images are (batch, height, width, channels), already padded, and filters (height, width, in, out).
"""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from autotape.kernels import Array, Dtype, Shape
from autotape.kernels.codegen.host import DEPTH, ROWS, cpu
from autotape.kernels.library.handwritten import kernel
from autotape.kernels.runtime.pool import NativeCall, chunks_for

_TASK_ROWS, _TASKS, _MOST_PARTIALS = 128 * ROWS, 16, 16


class Geometry(NamedTuple):
    """All sizes of a convolution."""

    images: Shape  # before padding
    filters: Shape
    stride: Shape
    padding: tuple[Shape, Shape]  # before and after, for the height and the width
    dilation: Shape
    groups: int

    @property
    def padded(self) -> Shape:
        sides = [size + sum(pair) for size, pair in zip(self.images[1:3], self.padding, strict=True)]
        return (self.images[0], *sides, self.images[3])

    @property
    def result(self) -> Shape:
        parts = zip(self.padded[1:3], self.filters, self.dilation, self.stride, strict=False)
        sides = [(size - (taps - 1) * gap - 1) // step + 1 for size, taps, gap, step in parts]
        return (self.images[0], *sides, self.filters[3])

    @property
    def upstream_padding(self) -> tuple[Shape, ...]:
        """What the result's gradient needs around it, so that every tap of every input pixel has a place."""
        pairs = []
        for axis, (step, gap, before) in enumerate(self.axes):
            last = (self.images[1 + axis] - 1 + before) // step
            front = (self.filters[axis] - 1) * gap // step - before // step
            pairs.append((max(front, 0), max(last + 1 - self.result[1 + axis], 0)))
        return tuple(pairs)

    @property
    def axes(self) -> list[tuple[int, int, int]]:
        """For the height and the width: the stride, the dilation and the padding in front."""
        return list(zip(self.stride, self.dilation, [before for before, _ in self.padding], strict=True))


def partials(layer: Geometry) -> int:
    """Into how many parts the sum for the filters' gradient is cut, so that threads can share it."""
    rows, terms = layer.images[0] * layer.result[1], math.prod(layer.result[:3])
    return max(1, min(_MOST_PARTIALS, rows, terms // (2 * DEPTH), 2**19 // math.prod(layer.filters)))


class _ConvolutionProduct(NamedTuple):
    rows: Array  # offsets into a and c
    segments: Array  # offsets into a and b, and lengths
    offset: int = 0  # into c


def _grid(*axes: tuple[Any, int]) -> Array:
    """The flat offsets of a grid, from each axis's count, or its positions, and its step."""
    parts = [(np.arange(n) if isinstance(n, int) else np.asarray(n, np.int64)) * step for n, step in axes]
    return functools.reduce(np.add.outer, parts).ravel()


def evenly(count: int, most: int) -> int:
    """The size of the fewest equal pieces."""
    return -(-count // -(-count // most))


def _segments(a: Array, b: Array, length: int, a_step: int, b_row: int) -> Array:
    """Runs that are too long for one packed panel are cut evenly. With no runs, an empty one writes zeros."""
    if not a.size:
        return np.zeros((1, 3), np.int64)
    starts = np.arange(0, length, evenly(length, DEPTH))
    cuts = np.stack([starts * a_step, starts * b_row, np.diff(starts, append=length)], axis=1)
    return (np.stack([a, b, 0 * a], axis=1)[:, None] + cuts).reshape(-1, 3)


def _forward(layer: Geometry) -> tuple[Shape, list[_ConvolutionProduct], Shape]:
    (_, height, width, channels), (batch, down, across, outputs) = layer.padded, layer.result
    (tall, wide, inputs, _), line = layer.filters, width * channels
    pixels = _grid(
        (batch, height * line), (down, layer.stride[0] * line), (across, layer.stride[1] * channels)
    )
    run = wide if layer.dilation[1] == 1 == layer.groups else 1  # so many taps lie side by side
    taps = _grid((tall, layer.dilation[0] * line), (wide // run, layer.dilation[1] * channels))
    segments = _segments(taps, np.arange(taps.size) * (run * inputs * outputs), run * inputs, 1, outputs)
    share = outputs // layer.groups
    rows = np.stack([pixels, np.arange(pixels.size) * outputs], 1)
    return (share, 1, outputs, 1), [_ConvolutionProduct(rows, segments)], (inputs, share, share)


def _of_images(layer: Geometry) -> tuple[Shape, list[_ConvolutionProduct], Shape]:
    """Pixels at the same place within a stride are reached by the same taps, and form one product."""
    (batch, height, width, channels), (_, wide, inputs, outputs) = layer.images, layer.filters
    down, across = (
        size + sum(pair) for size, pair in zip(layer.result[1:3], layer.upstream_padding, strict=True)
    )
    share, line, phases = outputs // layer.groups, across * outputs, []
    for axis, (step, gap, before) in enumerate(layer.axes):
        pixels, taps, own = np.arange(layer.images[1 + axis]), np.arange(layer.filters[axis]), []
        for phase in np.unique((pixels + before) % step):
            some, reaching = pixels[(pixels + before) % step == phase], taps[taps * gap % step == phase]
            upstream = (some + before) // step + layer.upstream_padding[axis][0]
            own.append((some, upstream, reaching, -(reaching * gap // step)))
        phases.append(own)
    products = []
    for y, x in itertools.product(*phases):
        sources = _grid((batch, down * line), (y[1], line), (x[1], outputs))
        targets = _grid((batch, height * width * channels), (y[0], width * channels), (x[0], channels))
        weights = _grid((y[2], wide * inputs * outputs), (x[2], inputs * outputs))
        segments = _segments(_grid((y[3], line), (x[3], outputs)), weights, share, 1, 1)
        products.append(_ConvolutionProduct(np.stack([sources, targets], 1), segments))
    return (inputs, 1, 1, outputs), products, (share, share, inputs)


def _of_filters(layer: Geometry) -> tuple[Shape, list[_ConvolutionProduct], Shape]:
    (_, height, width, channels), (batch, down, across, outputs) = layer.padded, layer.result
    (tall, wide, inputs, _), line, step = layer.filters, width * channels, layer.stride[1] * channels
    taps = _grid((tall, layer.dilation[0] * line), (wide, layer.dilation[1] * channels), (inputs, 1))
    rows = np.stack([taps, np.arange(taps.size) * outputs], 1)
    lines, products = _grid((batch, height * line), (down, layer.stride[0] * line)), []
    for number, some in enumerate(np.array_split(np.arange(lines.size), partials(layer))):
        segments = _segments(lines[some], some * (across * outputs), across, step, outputs)
        products.append(_ConvolutionProduct(rows, segments, number * taps.size * outputs))
    share = outputs // layer.groups
    return (share, step, outputs, 1), products, (inputs, share, share)


_PLANNERS = {"result": _forward, "images": _of_images, "filters": _of_filters}


@functools.lru_cache(maxsize=64)
def planned(what: str, layer: Geometry, dtype: Dtype, threads: int) -> NativeCall:
    """The call takes the output, and the other two of images, filters and upstream, with filters second."""
    header, products, group_steps = _PLANNERS[what](layer)
    tables, tasks, place = [], [], 0
    for rows, segments, offset in products:
        for_threads = min(_TASKS // (len(products) * layer.groups), len(rows) // (16 * ROWS))
        parts = max(-(-len(rows) // _TASK_ROWS), for_threads, 1)
        size = -(-len(rows) // (parts * ROWS)) * ROWS
        for group, first in itertools.product(range(layer.groups), range(0, len(rows), size)):
            a, b, c = (group * step for step in group_steps)
            count = min(size, len(rows) - first)
            tasks.append([place + 2 * first, count, place + rows.size, len(segments), a, b, c + offset])
        tables += [rows.ravel(), segments.ravel()]
        place += rows.size + segments.size
    listed = np.array(tasks) + np.array([1, 0, 1, 0, 0, 0, 0]) * (5 + 7 * len(tasks))
    plan = np.concatenate([header, [len(tasks)], listed.ravel(), *tables], dtype=np.int64)
    cycles = math.prod(layer.result) * (math.prod(layer.filters[:3]) + 16) * dtype.itemsize / 64
    chunks = chunks_for(cycles, len(tasks))
    vectors, most = -(-header[0] // cpu().lanes(dtype.itemsize)), cpu().tile_vectors
    widths = tuple({min(vectors, most), (vectors - 1) % most + 1})
    found = kernel("convolution.multiply", dtype, widths, what == "images")
    return NativeCall(found.address, chunks, (chunks, plan), cycles)
