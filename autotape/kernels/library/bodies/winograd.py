"""Convolution with 3 by 3 filters, by Winograd's F(2x2, 3x3): 16 products for a tile of 4 pixels, not 36.

Patches and filters are transformed, multiplied as matrices over the channels at each of the 16 positions,
and transformed back. A task does all that for a block of channels, within the L2 cache.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from autotape.kernels.codegen import tiles
from autotape.kernels.codegen.builder import Lanes, Pointer
from autotape.kernels.codegen.emitted import Data, Emitted, Integers, Share, filled, lanes
from autotape.kernels.codegen.host import cpu
from autotape.kernels.codegen.workspace import workspace
from autotape.kernels.library.bodies.packing import transposed_block

_Transform = Callable[..., Sequence[Lanes]]
_GROUP, _GRADIENT_GROUP = 12, 32  # tiles at a time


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
        return Share(part, self.parts).bounds(self._tiles)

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

    def places(self, start: Pointer, row: Lanes) -> list[Pointer]:
        first = start + row * self.columns
        return [first + position * self.apart for position in range(16)]


def _transform(
    transform: _Transform,
    sources: Sequence[Pointer],
    targets: Sequence[Pointer],
    count: Lanes,
    masked: str,
    adds: Lanes | None = None,
) -> None:
    """For `count` channels. `masked` names the side, if any, whose rows may end within a vector."""
    code, width = count.code, lanes(sources[0])
    with code.loop(0, count, width) as i:
        mask = code.first_lanes(count - i, width)
        reading, writing = (mask if masked == side else None for side in ("sources", "targets"))
        values = _both_ways(transform, [(source + i).load(width, reading) for source in sources])
        if adds is not None:
            with code.either(adds) as (if_adds, if_first):
                with if_adds:
                    for target, value in zip(targets, values, strict=True):
                        (target + i).store((target + i).load(width, writing) + value, writing)
                with if_first:
                    for target, value in zip(targets, values, strict=True):
                        (target + i).store(value, writing)
        else:
            for target, value in zip(targets, values, strict=True):
                (target + i).store(value, writing)


class _Operand(NamedTuple):
    start: Pointer
    stack: _Stack


def _multiply(
    operands: Sequence[_Operand],
    m: Lanes,
    depth: Lanes,
    tile: tuple[int, int],
    is_gradient: bool,
) -> None:
    """`c = a @ b` at each position; for the gradient, `c += a.T @ b`."""
    (c, a, b), code, (rows, vectors) = operands, m.code, tile
    a_row, a_step = (1, a.stack.columns) if is_gradient else (a.stack.columns, 1)
    span = b.stack.columns
    with (
        code.loop(0, 16) as position,
        code.loop(0, span, vectors * lanes(c.start)) as j,
        code.loop(0, m, rows) as i,
    ):
        result, left, right = (x.start + position * x.stack.apart for x in operands)
        sums = tiles.Tile(filled(c.start, 0), rows, vectors, None)
        sums.accumulate(
            [left + i * a_row + row * a_row for row in range(rows)], a_step, right + j, span, depth
        )
        for row in range(rows):
            sums.store_row(row, result + (i * span + j) + row * span, is_gradient)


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
    sources, targets = ("sources", "targets") if is_ragged else ("", "")
    size = 16 * sum(stack.apart for stack in stacks)

    def transform_filters(weights: _Operand, k: Lanes, some: Lanes, c: Lanes, count: Lanes) -> None:
        if not is_flipped:
            with code.loop(0, count) as i:
                taps = [filters + ((inputs * tap + c + i) * outputs + k) for tap in range(9)]
                _transform(_of_taps, taps, weights.stack.places(weights.start, i), some, sources)
            return
        turned = code.scratch(out.dtype, 9 * width * width)
        with code.loop(0, some, width) as j, code.loop(0, count, width) as first:
            with code.loop(0, 9) as tap:
                corner = filters + (((8 - tap) * outputs + k + j) * inputs + c + first)
                for row, vector in enumerate(transposed_block(corner, inputs, some - j, count - first)):
                    (turned + (tap + 9 * row) * width).store(vector)
            with code.loop(0, width) as i:
                taps = [turned + (9 * i + tap) * width for tap in range(9)]
                _transform(_of_taps, taps, weights.stack.places(weights.start + j, first + i), j.full(1), "")

    blocks = (outputs + (span - 1)) // span
    with workspace(out, size + depth + span) as space, share.of(layer.parts * blocks) as task:
        weights, patches, products = _carved(space, stacks)
        zeros, unused = _cleared(space + size, depth), space + (size + depth)
        k, (first, last) = task % blocks * span, layer.tiles(task // blocks)
        some = (outputs - k).at_most(span)
        with code.loop(0, inputs, depth) as c:
            transform_filters(weights, k, some, c, count := (inputs - c).at_most(depth))
            with code.loop(first, last, _GROUP) as start:
                with code.loop(0, m := (last - start).at_most(_GROUP)) as i:
                    places = patches.stack.places(patches.start, i)
                    _transform(_of_patch, layer.patch(start + i, c, zeros), places, count, sources)
                _multiply((products, patches, weights), m, count, tile, False)
                with code.loop(0, m) as i:
                    places = products.stack.places(products.start, i)
                    _transform(_to_pixels, places, layer.pixels(start + i, k, unused), some, targets, c > 0)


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
    sources, targets = ("sources", "targets") if is_ragged else ("", "")
    size = 16 * sum(stack.apart for stack in stacks)
    down, across = (inputs + (depth - 1)) // depth, (outputs + (span - 1)) // span
    with workspace(out, size + depth + span) as space, share.of(layer.parts * down * across) as task:
        sums, patches, upstreams = _carved(space, stacks)
        zeros, _ = _cleared(space + size, depth + span), _cleared(sums.start, 16 * sums.stack.apart)
        part, c, k = task // (down * across), task // across % down * depth, task % across * span
        (first, last), count, some = (
            layer.tiles(part),
            (inputs - c).at_most(depth),
            (outputs - k).at_most(span),
        )
        with code.loop(first, last, _GRADIENT_GROUP) as start:
            with code.loop(0, m := (last - start).at_most(_GRADIENT_GROUP)) as i:
                places = [x.stack.places(x.start, i) for x in (patches, upstreams)]
                _transform(_of_patch, layer.patch(start + i, c, zeros), places[0], count, sources)
                _transform(_of_upstream, layer.pixels(start + i, k, zeros), places[1], some, sources)
            _multiply((sums, patches, upstreams), count, m, tile, True)
        with code.loop(0, count) as i:
            taps = [out + (((part * 9 + tap) * inputs + c + i) * outputs + k) for tap in range(9)]
            _transform(_to_taps, sums.stack.places(sums.start, i), taps, some, targets)
