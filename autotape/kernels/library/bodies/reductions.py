"""Sums and extrema over one axis of an (outer, length, inner) array, one result per segment of that axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from autotape.kernels.codegen import formulas
from autotape.kernels.codegen.builder import Cell, Lanes
from autotape.kernels.codegen.emitted import Data, Emitted, Share, along, filled, lanes

_Combine = Callable[[Lanes, Lanes], Lanes]
_KINDS: dict[str, tuple[_Combine, float]] = {
    "add": (Lanes.__add__, 0.0),
    "maximum": (formulas.maximum, -math.inf),
    "minimum": (formulas.minimum, math.inf),
}


def _add_four(combine: _Combine, total: Cell, four: Sequence[Lanes]) -> None:
    total.value = combine(total.value, combine(combine(*four[:2]), combine(*four[2:])))


@Emitted
def rows(share: Share, outer: Lanes, length: Lanes, segment: Lanes, out: Data, x: Data, kind: str) -> None:
    """For inner == 1: along consecutive elements."""
    code, width, (combine, identity) = x.code, lanes(x), _KINDS[kind]
    segments = (length + segment - 1) // segment
    first, last = share.bounds(outer * segments)
    row, start = Cell(first // segments), Cell(first % segments * segment)
    with code.loop(first, last) as task:
        source, count = x + (row.value * length + start.value), segment.at_most(length - start.value)
        # At least four running sums, or each would grow long and lose digits.
        total, *others = totals = [Cell(filled(x, identity)) for _ in range(max(1, 4 // width))]
        step = 4 * width * len(totals)
        with code.loop(0, whole := count // step * step, step) as i:
            vectors = [(source + (i + j)).load(width) for j in range(0, step, width)]
            for j, each in enumerate(totals):
                _add_four(combine, each, vectors[4 * j : 4 * j + 4])
        for other in others:
            total.value = combine(total.value, other.value)
        with along(x, count - whole) as part:
            total.value = combine(total.value, part.load(source + whole, identity))
        out[task] = total.value.fold(combine)
        start.value += segment
        with code.when(start.value >= length):
            row.value, start.value = row.value + 1, 0


@Emitted
def columns(
    share: Share,
    outer: Lanes,
    length: Lanes,
    segment: Lanes,
    inner: Lanes,
    strip: Lanes,
    out: Data,
    x: Data,
    kind: str,
) -> None:
    """For inner > 1: across rows, four at a time, in strips narrow enough for the totals to stay in cache."""
    code, (combine, identity) = x.code, _KINDS[kind]
    segments, strips = (length + segment - 1) // segment, (inner + strip - 1) // strip
    with share.of(outer * segments * strips) as task:
        result, left = task // strips, task % strips * strip
        start = result % segments * segment
        source = x + ((result // segments * length + start) * inner + left)
        totals = out + (result * inner + left)
        count, span = segment.at_most(length - start), strip.at_most(inner - left)
        # Short rows keep their totals in a register all the way down; long ones are read in order.
        stretch = (span <= 2 * lanes(x)).select(count, 8)
        with code.loop(0, count, stretch) as top, along(x, span) as part:
            height, total = stretch.at_most(count - top), Cell(filled(x, identity))
            with code.when(top > 0):
                total.value = part.load(totals)
            with code.loop(top, fours_end := top + (height & -4), 4) as row:
                _add_four(combine, total, [part.load(source + (row + j) * inner) for j in range(4)])
            with code.loop(fours_end, top + height) as row:
                total.value = combine(total.value, part.load(source + row * inner))
            part.store(totals, total.value)
