"""Rows of a contiguous matrix scaled to a mean square of 1, and the gradient of that."""

from __future__ import annotations

import math
from typing import Any

from autotape.kernels.codegen.numba_vectors import (
    Data,
    filled,
    helper,
    lane_sum,
    lanes,
    lifted,
    load,
    share_start,
    store,
    widened,
    zero_rule,
)

# Below this, squares that underflowed in float32 could have mattered.
_LEAST_VARIANCE = 1e-30
_absolute = lifted(abs)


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
    variance = lane_sum(squares) / n + settings[0]
    if not _LEAST_VARIANCE < variance < math.inf:
        return _rescaled_moments(x, n, settings, mean)
    return centre, filled(x, 1 / math.sqrt(variance))


@helper
def _rescaled_moments(x: Data, n: int, settings: Data, mean: float) -> Any:
    """The same for a row whose squares leave the range: its offsets are first brought near 1."""
    zeros = widened(filled(x, 0))
    error, sizes, squares = zeros, zeros, zeros
    if settings[1] != 0:  # in a row of equal elements, the mean's rounding error would be the deviation
        for i in range(0, n, lanes(x)):
            error = error + (load(x + i, n - i, mean) - filled(x, mean))
        mean += lane_sum(error) / n
    centre = filled(x, mean)
    for i in range(0, n, lanes(x)):
        sizes = sizes + _absolute(load(x + i, n - i, mean) - centre)
    unit = 1 / (lane_sum(sizes) / n + math.sqrt(settings[0]))
    for i in range(0, n, lanes(x)):
        offset = widened(load(x + i, n - i, mean) - centre) * unit
        squares = squares + offset * offset
    return centre, filled(x, unit / math.sqrt(lane_sum(squares) / n + settings[0] * unit * unit))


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
        shift = filled(x, lane_sum(total) / n if settings[1] != 0 else 0)
        slope = filled(x, lane_sum(weighted) / n)
        for i in range(start, stop, lanes(x)):
            upstream, y = load(g + i, stop - i), (load(x + i, stop - i) - centre) * factor
            store(out + i, stop - i, zero_rule((upstream - shift - y * slope) * factor, upstream))
