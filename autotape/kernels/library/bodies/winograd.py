"""Convolution with 3 by 3 filters, by Winograd's F(2x2, 3x3): 16 products for a tile of 4 pixels, not 36.

Patches and filters are transformed, multiplied as matrices over the channels at each of the 16 positions,
and transformed back. A task does all that for a block of channels, within the L2 cache.

The transforms add terms that later cancel. That would turn an infinity into NaN, let pixels through taps of
zero, and drown a small gradient beside a huge one. Where any of this may happen, a task works *directly*: it
leaves its operands as they are, and does all 36 products.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from autotape.kernels.codegen import tiles
from autotape.kernels.codegen.builder import BOOL, INT64, Cell, Lanes, Pointer
from autotape.kernels.codegen.emitted import Data, Emitted, Integers, Share, filled, lanes
from autotape.kernels.codegen.host import cpu
from autotape.kernels.codegen.workspace import workspace
from autotape.kernels.library.bodies.packing import transposed_block

_Transform = Callable[..., Sequence[Lanes]]
_GROUP, _GRADIENT_GROUP = 12, 32  # tiles at a time
# Shares: of the largest tap of a filter, and of its gradient; and of the largest float, for a sum of squares.
_LEAST_TAP, _LEAST_GRADIENT, _HEADROOM = 2.0**-24, 2.0**-10, 2.0**-12


def _of_patch(a: Lanes, b: Lanes, c: Lanes, d: Lanes) -> list[Lanes]:
    return [a - c, b + c, c - b, b - d]


def _of_taps(a: Lanes, b: Lanes, c: Lanes) -> list[Lanes]:
    ends, middle = (a + c) * 0.5, b * 0.5
    return [a, ends + middle, ends - middle, c]


def _to_pixels(a: Lanes, b: Lanes, c: Lanes, d: Lanes) -> list[Lanes]:
    return [a + b + c, b - c - d]


def _of_upstream(a: Lanes, b: Lanes) -> list[Lanes]:
    """The transpose of `_to_pixels`."""
    return [a, a + b, a - b, -b]


def _to_taps(a: Lanes, b: Lanes, c: Lanes, d: Lanes) -> list[Lanes]:
    """The transpose of `_of_taps`."""
    middle = (b + c) * 0.5
    return [a + middle, (b - c) * 0.5, middle + d]


def _both_ways(transform: _Transform, square: Sequence[Lanes]) -> list[Lanes]:
    """Along the rows and the columns of a square that is listed row by row."""
    side = round(len(square) ** 0.5)
    rows = [transform(*square[i : i + side]) for i in range(0, len(square), side)]
    columns = [transform(*column) for column in zip(*rows, strict=True)]
    return [value for row in zip(*columns, strict=True) for value in row]


class _Images(NamedTuple):
    start: Pointer
    height: Lanes
    width: Lanes
    channels: Lanes

    def square(self, image: Lanes, top: Lanes, left: Lanes, side: int, outside: Pointer) -> list[Pointer]:
        """Its pixels. `outside` stands for those beyond the edges."""
        corner = self.start + ((image * self.height + top) * self.width + left) * self.channels
        rows, columns = (
            [(first + i).view("uint64") < size.view("uint64") for i in range(side)]
            for first, size in ((top, self.height), (left, self.width))
        )
        return [
            (corner + (self.width * i + j) * self.channels).only_if(rows[i] & columns[j], outside)
            for i, j in itertools.product(range(side), repeat=2)
        ]

    def from_channel(self, first: Lanes) -> _Images:
        return self._replace(start=self.start + first)


class _Layer:
    """Reads the plan: the sizes of the inputs and of the outputs, the padding, the batch, and the parts."""

    def __init__(self, plan: Pointer, inputs: Pointer, outputs: Pointer) -> None:
        self.inputs = _Images(inputs, plan[0], plan[1], plan[2])
        self.outputs = _Images(outputs, plan[3], plan[4], plan[5])
        self.top, self.left, self.parts = plan[6], plan[7], plan[9]
        self._down, self._across = (plan[3] + 1) // 2, (plan[4] + 1) // 2
        self._tiles = plan[8] * self._down * self._across

    def tiles(self, part: Lanes) -> tuple[Lanes, Lanes]:
        """In whole groups, since a tile's group decides how it is rounded."""
        first, last = Share(part, self.parts).bounds((self._tiles + (_GROUP - 1)) // _GROUP)
        return first * _GROUP, (last * _GROUP).at_most(self._tiles)

    def corner(self, tile: Lanes) -> tuple[Lanes, Lanes, Lanes]:
        """Its image, row and column among the outputs."""
        line = tile // self._across
        return line // self._down, line % self._down * 2, tile % self._across * 2

    def patch(self, tile: Lanes, channel: Lanes, zeros: Pointer) -> list[Pointer]:
        image, top, left = self.corner(tile)
        return self.inputs.from_channel(channel).square(image, top - self.top, left - self.left, 4, zeros)

    def pixels(self, tile: Lanes, channel: Lanes, outside: Pointer) -> list[Pointer]:
        return self.outputs.from_channel(channel).square(*self.corner(tile), 2, outside)


class _Stack(NamedTuple):
    """A matrix for each of the 16 positions, in the workspace."""

    rows: int
    columns: int

    @property
    def apart(self) -> int:
        return self.rows * self.columns + 16  # or all 16 would fall into one set of the cache


class _Rows(NamedTuple):
    """Those of a square of pixels, taps or positions."""

    starts: Sequence[Pointer]
    channels: Lanes
    is_ragged: bool = False  # they may end within a vector

    def mask(self, first: Lanes) -> Lanes | None:
        return (
            first.code.first_lanes(self.channels - first, lanes(self.starts[0])) if self.is_ragged else None
        )


def _moved(
    sources: _Rows, targets: _Rows, change: Callable[[list[Lanes]], list[Lanes]], adds: Lanes | None = None
) -> None:
    code, width = sources.channels.code, lanes(sources.starts[0])
    with code.loop(0, sources.channels, width) as i:
        reading, writing = sources.mask(i), targets.mask(i)
        loaded = [(source + i).load(width, reading) for source in sources.starts]
        # Lanes past the end repeat the first, and so raise no doubts of their own.
        values = change(loaded if reading is None else [reading.select(x, x.lane(0)) for x in loaded])
        places = [target + i for target in targets.starts[: len(values)]]
        if adds is not None:
            totals = list(map(Cell, values))
            with code.when(adds):
                for place, total in zip(places, totals, strict=False):
                    total.value += place.load(width, writing)
            values = [total.value for total in totals]
        for place, value in zip(places, values, strict=False):
            place.store(value, writing)


class _Doubts:
    """Whether the transforms are unsafe for the values that they have met."""

    def __init__(self, model: Pointer) -> None:
        self._squares, self._is_uneven = Cell(filled(model, 0)), Cell(model.code.constant(False, BOOL))

    def of_size(self, values: Sequence[Lanes]) -> None:
        total = values[0] * values[0]
        for value in values[1:]:
            total = value.times_plus(value, total)
        self._squares.value += total

    def of_taps(self, taps: Sequence[Lanes]) -> None:
        self.of_size(taps)
        sizes = list(map(abs, taps))
        least, most = functools.reduce(Lanes.at_most, sizes), functools.reduce(Lanes.at_least, sizes)
        self._is_uneven.value |= (least <= most * _LEAST_TAP).any()

    def of_gradients(self, taps: Sequence[Lanes]) -> None:
        """A tap that is tiny for a whole vector of outputs is not so by chance."""
        self.of_size(taps)
        floor = functools.reduce(Lanes.at_least, map(abs, taps)) * _LEAST_GRADIENT
        are_all_met = functools.reduce(Lanes.__and__, [(abs(tap) > floor).any() for tap in taps])
        self._is_uneven.value |= ~are_all_met & (floor > 0).any()

    @property
    def exist(self) -> Lanes:
        limit = float(np.finfo(self._squares.value.dtype).max) * _HEADROOM
        return self._is_uneven.value | (~(self._squares.value < limit)).any()


def _transformed(
    transform: _Transform,
    is_direct: Lanes,
    sources: _Rows,
    targets: _Rows,
    check: Callable[[Sequence[Lanes]], None] | None = None,
    adds: Lanes | None = None,
) -> None:
    """`check` sees the values on the side that is not in the workspace."""

    def change(values: list[Lanes]) -> list[Lanes]:
        changed = _both_ways(transform, values)
        if check:
            check(changed if transform is _to_taps else values)
        return changed

    with is_direct.code.either(is_direct, likely=False) as (if_direct, if_winograd):
        with if_direct:
            _moved(sources._replace(starts=sources.starts[: len(targets.starts)]), targets, list, adds)
        with if_winograd:
            _moved(sources, targets, change, adds)


class _Operand(NamedTuple):
    start: Pointer
    stack: _Stack

    def row(self, number: Lanes, count: Lanes, column: Lanes | int = 0) -> _Rows:
        first = self.start + number * self.stack.columns + column
        return _Rows([first + position * self.stack.apart for position in range(16)], count)


def _multiply(
    operands: Sequence[_Operand],
    m: Lanes,
    depth: Lanes,
    tile: tuple[int, int],
    is_direct: Lanes,
    is_gradient: bool,
) -> None:
    """`c = a @ b` at each position. For the gradient, `c += a.T @ b`."""
    (c, a, b), code, (rows, vectors) = operands, m.code, tile
    a_row, a_step = (1, a.stack.columns) if is_gradient else (a.stack.columns, 1)
    span = b.stack.columns
    with code.loop(0, is_direct.select(code.integer(36), 16)) as number:
        pixel, tap = number // 9, number % 9
        seen = (pixel // 2 + tap // 3) * 4 + pixel % 2 + tap % 3
        direct = (tap, seen, pixel) if is_gradient else (pixel, seen, tap)
        result, left, right = (
            x.start + is_direct.select(position, number) * x.stack.apart
            for x, position in zip(operands, direct, strict=True)
        )
        with code.loop(0, span, vectors * lanes(c.start)) as j, code.loop(0, m, rows) as i:
            sums = tiles.Tile(filled(c.start, 0), rows, vectors, None)
            sums.accumulate(
                [left + i * a_row + row * a_row for row in range(rows)], a_step, right + j, span, depth
            )
            with code.either((is_direct & (tap > 0)) | is_gradient) as ways:
                for way, adds in zip(ways, (True, False), strict=True):
                    with way:
                        for row in range(rows):
                            sums.store_row(row, result + (i * span + j) + row * span, adds)


def _carved(space: Pointer, stacks: Sequence[_Stack]) -> list[_Operand]:
    starts = itertools.accumulate([16 * stack.apart for stack in stacks], initial=0)
    return [_Operand(space + start, stack) for start, stack in zip(starts, stacks, strict=False)]


def _cleared(start: Pointer, size: int) -> Pointer:
    with start.code.loop(0, size, lanes(start)) as i:
        (start + i).store(filled(start, 0))
    return start


@Emitted
def convolve(
    share: Share,
    plan: Integers,
    out: Data,
    images: Data,
    filters: Data,
    depth: int,
    span: int,
    vectors: int,
    is_ragged: bool,
    is_flipped: bool,
) -> None:
    """For `depth` inputs and `span` outputs at a time. Flipped filters give the gradient of the images."""
    code, width, layer = plan.code, lanes(out), _Layer(plan, images, out)
    inputs, outputs = layer.inputs.channels, layer.outputs.channels
    stacks = _Stack(depth, span), _Stack(_GROUP, depth), _Stack(_GROUP, span)
    tile = 12 if 13 * vectors < cpu().registers else 6, vectors
    size, blocks = 16 * sum(stack.apart for stack in stacks), (outputs + (span - 1)) // span

    def read_filters(is_direct: Lanes) -> Lanes:
        """Tells whether they must be used directly."""
        doubts = _Doubts(out)
        if is_flipped:
            turned = code.scratch(out.dtype, 9 * width * width)
            with code.loop(0, some, width) as j, code.loop(0, count, width) as first:
                with code.loop(0, 9) as tap:
                    corner = filters + (((8 - tap) * outputs + k + j) * inputs + c + first)
                    for row, vector in enumerate(transposed_block(corner, inputs, some - j, count - first)):
                        (turned + (tap + 9 * row) * width).store(vector)
                with code.loop(0, (count - first).at_most(width)) as i:
                    taps = _Rows([turned + (9 * i + tap) * width for tap in range(9)], j.full(1))
                    _transformed(
                        _of_taps, is_direct, taps, weights.row(first + i, taps.channels, j), doubts.of_taps
                    )
        else:
            with code.loop(0, count) as i:
                taps = _Rows(
                    [filters + ((inputs * tap + c + i) * outputs + k) for tap in range(9)], some, is_ragged
                )
                _transformed(_of_taps, is_direct, taps, weights.row(i, some), doubts.of_taps)
        return doubts.exist

    def read_patches(is_direct: Lanes) -> Lanes:
        doubts = _Doubts(out)
        with code.loop(0, m) as i:
            patch = _Rows(layer.patch(start + i, c, zeros), count, is_ragged)
            _transformed(_of_patch, is_direct, patch, patches.row(i, count), doubts.of_size)
        return doubts.exist

    with workspace(out, size + depth + span) as space, share.of(layer.parts * blocks) as task:
        weights, patches, products = _carved(space, stacks)
        zeros, unused = _cleared(space + size, depth), space + (size + depth)
        k, (first, last) = task % blocks * span, layer.tiles(task // blocks)
        some = (outputs - k).at_most(span)
        with code.loop(0, inputs, depth) as c:
            count, are_masked = (inputs - c).at_most(depth), Cell(code.constant(False, BOOL))
            form_of_weights = Cell(code.integer(-1))  # 1 if direct, and -1 before they are read
            with code.loop(first, last, _GROUP) as start:
                m = (last - start).at_most(_GROUP)
                with _attempts(are_masked.value) as (is_direct, is_doubted):
                    with code.when(form_of_weights.value != is_direct.astype(INT64), likely=False):
                        are_masked.value |= read_filters(is_direct)
                        form_of_weights.value = is_direct.astype(INT64)
                    is_doubted.value = read_patches(is_direct) | are_masked.value
                is_direct = form_of_weights.value == 1
                _multiply((products, patches, weights), m, count, tile, is_direct, False)
                with code.loop(0, m) as i:
                    pixels = _Rows(layer.pixels(start + i, k, unused), some, is_ragged)
                    _transformed(_to_pixels, is_direct, products.row(i, some), pixels, adds=c > 0)


@contextmanager
def _attempts(starts_direct: Lanes) -> Iterator[tuple[Lanes, Cell]]:
    """Runs the block once more, directly, if it has set the cell."""
    code, number = starts_direct.code, Cell(starts_direct.astype(INT64))
    with code.repeat(lambda: number.value < 2):
        yield number.value == 1, (is_doubted := Cell(code.constant(False, BOOL)))
        number.value = is_doubted.value.select(number.value + 1, 2)


@Emitted
def filter_gradient(
    share: Share,
    plan: Integers,
    out: Data,
    images: Data,
    upstream: Data,
    depth: int,
    span: int,
    vectors: int,
    is_ragged: bool,
) -> None:
    """`out` gets a sum for each part of the tiles."""
    code, layer = plan.code, _Layer(plan, images, upstream)
    inputs, outputs = layer.inputs.channels, layer.outputs.channels
    stacks = _Stack(depth, span), _Stack(_GRADIENT_GROUP, depth), _Stack(_GRADIENT_GROUP, span)
    tile = 8 if 9 * vectors < cpu().registers else 4, vectors
    size = 16 * sum(stack.apart for stack in stacks)
    down, across = (inputs + (depth - 1)) // depth, (outputs + (span - 1)) // span
    with (
        workspace(out, size + depth + span) as space,
        share.of(layer.parts * down * across) as task,
        _attempts(code.constant(False, BOOL)) as (is_direct, is_doubted),
    ):
        (sums, patches, upstreams), doubts = _carved(space, stacks), _Doubts(out)
        zeros, _ = _cleared(space + size, depth + span), _cleared(sums.start, 16 * sums.stack.apart)
        part, c, k = task // (down * across), task // across % down * depth, task % across * span
        (first, last), count, some = (
            layer.tiles(part),
            (inputs - c).at_most(depth),
            (outputs - k).at_most(span),
        )
        with code.loop(first, last, _GRADIENT_GROUP) as start:
            with code.loop(0, m := (last - start).at_most(_GRADIENT_GROUP)) as i:
                patch = _Rows(layer.patch(start + i, c, zeros), count, is_ragged)
                _transformed(_of_patch, is_direct, patch, patches.row(i, count))
                pixels = _Rows(layer.pixels(start + i, k, zeros), some, is_ragged)
                _transformed(_of_upstream, is_direct, pixels, upstreams.row(i, some))
            _multiply((sums, patches, upstreams), count, m, tile, is_direct, True)
        with code.loop(0, count) as i:
            taps = [out + (((part * 9 + tap) * inputs + c + i) * outputs + k) for tap in range(9)]
            _transformed(
                _to_taps, is_direct, sums.row(i, some), _Rows(taps, some, is_ragged), doubts.of_gradients
            )
        is_doubted.value = doubts.exist
