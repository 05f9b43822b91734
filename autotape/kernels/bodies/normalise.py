"""Rows of a contiguous matrix scaled to a mean square of 1, and the gradient of that."""

from __future__ import annotations

import math
from typing import Any

from autotape.kernels.bodies.vectors import (
    Data,
    filled,
    helper,
    lane_sum,
    lanes,
    load,
    share_start,
    store,
    widened,
    zero_rule,
)


@helper
def _moments(x: Data, n: int, settings: Data) -> Any:
    """The row's centre, and the factor that scales it. `settings` holds epsilon and whether to centre."""
    total, squares = widened(filled(x, 0)), widened(filled(x, 0))
    if settings[1] != 0:
        for i in range(0, n, lanes(x)):
            total = total + load(x + i, n - i)
    mean = lane_sum(total) / n
    centre = filled(x, mean)
    for i in range(0, n, lanes(x)):
        offset = load(x + i, n - i, mean) - centre
        squares = squares + offset * offset
    return centre, filled(x, 1 / math.sqrt(lane_sum(squares) / n + settings[0]))


def forward(chunk: int, chunks: int, rows: int, n: int, out: Data, x: Data, settings: Data) -> None:
    for row in range(share_start(chunk, chunks, rows), share_start(chunk + 1, chunks, rows)):
        start, stop = row * n, (row + 1) * n
        centre, factor = _moments(x + start, n, settings)
        for i in range(start, stop, lanes(x)):
            store(out + i, stop - i, (load(x + i, stop - i) - centre) * factor)


def gradient(chunk: int, chunks: int, rows: int, n: int, out: Data, g: Data, x: Data, settings: Data) -> None:
    for row in range(share_start(chunk, chunks, rows), share_start(chunk + 1, chunks, rows)):
        start, stop = row * n, (row + 1) * n
        centre, factor = _moments(x + start, n, settings)
        total, weighted = widened(filled(x, 0)), widened(filled(x, 0))
        for i in range(start, stop, lanes(x)):
            upstream, y = load(g + i, stop - i), (load(x + i, stop - i) - centre) * factor
            total, weighted = total + upstream, weighted + zero_rule(upstream * y, upstream)
        shift, slope = (
            filled(x, lane_sum(total) / n if settings[1] != 0 else 0),
            filled(x, lane_sum(weighted) / n),
        )
        for i in range(start, stop, lanes(x)):
            upstream, y = load(g + i, stop - i), (load(x + i, stop - i) - centre) * factor
            store(out + i, stop - i, zero_rule((upstream - shift - y * slope) * factor, upstream))
