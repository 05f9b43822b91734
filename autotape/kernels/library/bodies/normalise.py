"""Rows of a contiguous matrix scaled to a mean square of 1, and the gradient of that."""

from __future__ import annotations

import math
from collections.abc import Callable

from autotape.kernels.codegen.builder import FLOAT64, Cell, Lanes, Pointer
from autotape.kernels.codegen.emitted import Data, Emitted, Share, Sum, along, filled
from autotape.kernels.codegen.formulas import FORMULAS

zero_rule = FORMULAS["zero_rule"].emit
# Below this, squares that underflowed in float32 could have mattered.
_LEAST_VARIANCE = 1e-30


def _mean(x: Pointer, n: Lanes, centre: Lanes, term: Callable[[Lanes], Lanes]) -> Lanes:
    """Of `term` of the offsets from the centre, in float64."""
    total = Sum(x)
    with along(x, n) as part:
        total.add(term(part.load(x, centre) - filled(x, centre)))
    return total.result() / n.astype(FLOAT64)


def _moments(x: Pointer, n: Lanes, settings: Pointer) -> tuple[Lanes, Lanes]:
    """The row's centre, and the factor that scales it. `settings` holds epsilon and whether to centre."""
    code, epsilon = x.code, settings[0].astype(FLOAT64)
    mean = Cell(code.constant(0, FLOAT64))
    with code.when(settings[1] != 0):
        mean.value = _mean(x, n, mean.value, lambda offset: offset)
    variance = _mean(x, n, mean.value, lambda offset: offset * offset) + epsilon
    factor = Cell(1 / variance.intrinsic("sqrt"))
    # If the squares leave the range, the offsets are first brought near 1.
    with code.when(~((variance > _LEAST_VARIANCE) & (variance < math.inf)), likely=False):
        with code.when(settings[1] != 0):  # or in a row of equal elements, rounding would be the deviation
            mean.value += _mean(x, n, mean.value, lambda offset: offset)
        unit = 1 / (_mean(x, n, mean.value, abs) + epsilon.intrinsic("sqrt"))
        scaled = _mean(x, n, mean.value, lambda offset: (near := offset.astype(FLOAT64) * unit) * near)
        factor.value = unit / (scaled + epsilon * unit * unit).intrinsic("sqrt")
    return filled(x, mean.value), filled(x, factor.value)


@Emitted
def forward(share: Share, rows: Lanes, n: Lanes, out: Data, x: Data, settings: Data) -> None:
    with share.of(rows) as row:
        centre, factor = _moments(own := x + row * n, n, settings)
        with along(x, n) as part:
            part.store(out + row * n, (part.load(own) - centre) * factor)


@Emitted
def gradient(share: Share, rows: Lanes, n: Lanes, out: Data, g: Data, x: Data, settings: Data) -> None:
    with share.of(rows) as row:
        start, total, weighted, count = row * n, Sum(x), Sum(x), n.astype(FLOAT64)
        centre, factor = _moments(x + start, n, settings)
        with along(x, n) as part:
            upstream, y = part.load(g + start), (part.load(x + start) - centre) * factor
            total.add(upstream)
            weighted.add(zero_rule(upstream * y, upstream))
        shift = filled(x, (settings[1] != 0).select(total.result() / count, 0.0))
        slope = filled(x, weighted.result() / count)
        with along(x, n) as part:
            upstream, y = part.load(g + start), (part.load(x + start) - centre) * factor
            part.store(out + start, zero_rule((upstream - shift - y * slope) * factor, upstream))
