"""Sums and extrema over one axis of an (outer, length, inner) array, one result per segment of that axis."""

from __future__ import annotations

import math
import operator
from typing import Any

from autotape.kernels.codegen import formulas
from autotape.kernels.codegen.numba_vectors import Data, filled, lanes, lifted, load, share_start, store

_KINDS: dict[str, tuple[Any, float]] = {
    "add": (operator.add, 0.0),
    "maximum": (formulas.maximum, -math.inf),
    "minimum": (formulas.minimum, math.inf),
}


def rows(kind: str) -> Any:
    """For inner == 1: along consecutive elements."""
    formula, identity = _KINDS[kind]
    combine, fold = lifted(formula), lifted(lambda vector: vector.fold(formula))

    def kernel(chunk: int, chunks: int, outer: int, length: int, segment: int, out: Data, x: Data) -> None:
        width, segments = lanes(x), (length + segment - 1) // segment
        first = share_start(chunk, chunks, outer * segments)
        row, start = first // segments, first % segments * segment
        for task in range(first, share_start(chunk + 1, chunks, outer * segments)):
            source, count = x + (row * length + start), min(segment, length - start)
            total, whole = filled(x, identity), count // (4 * width) * (4 * width)
            for i in range(0, whole, 4 * width):
                near = combine(load(source + i, width), load(source + (i + width), width))
                far = combine(load(source + (i + 2 * width), width), load(source + (i + 3 * width), width))
                total = combine(total, combine(near, far))
            for i in range(whole, count, width):
                total = combine(total, load(source + i, count - i, identity))
            out[task] = fold(total)
            start += segment
            if start >= length:
                row, start = row + 1, 0

    return kernel


def columns(kind: str) -> Any:
    """For inner > 1: across rows, four at a time, in strips narrow enough for the totals to stay in cache."""
    formula, identity = _KINDS[kind]
    combine = lifted(formula)

    def kernel(
        chunk: int,
        chunks: int,
        outer: int,
        length: int,
        segment: int,
        inner: int,
        strip: int,
        out: Data,
        x: Data,
    ) -> None:
        width, segments, strips = lanes(x), (length + segment - 1) // segment, (inner + strip - 1) // strip
        tasks = outer * segments * strips
        for task in range(share_start(chunk, chunks, tasks), share_start(chunk + 1, chunks, tasks)):
            result, left = task // strips, task % strips * strip
            start = result % segments * segment
            source = x + ((result // segments * length + start) * inner + left)
            totals = out + (result * inner + left)
            count, span = min(segment, length - start), min(strip, inner - left)
            # Short rows keep their totals in a register all the way down; long ones are read in order.
            stretch = max(count, 1) if span <= 2 * width else 8
            for top in range(0, count, stretch):
                bottom = min(top + stretch, count)
                for i in range(0, span, width):
                    total, row = load(totals + i, span - i) if top else filled(x, identity), top
                    while row + 4 <= bottom:
                        at = source + (row * inner + i)
                        near = combine(load(at, span - i), load(at + inner, span - i))
                        far = combine(load(at + 2 * inner, span - i), load(at + 3 * inner, span - i))
                        total, row = combine(total, combine(near, far)), row + 4
                    while row < bottom:
                        total, row = combine(total, load(source + (row * inner + i), span - i)), row + 1
                    store(totals + i, span - i, total)

    return kernel
