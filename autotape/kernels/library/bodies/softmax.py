"""Softmax and its relatives, forward and backward, over the rows of a contiguous matrix."""

from __future__ import annotations

from math import inf

from autotape.kernels.codegen.builder import Cell, Lanes, Pointer
from autotape.kernels.codegen.emitted import Data, Emitted, Integers, Share, Sum, along, filled
from autotape.kernels.codegen.formulas import FORMULAS, maximum
from autotape.kernels.codegen.vector_math import exp, log

zero_rule = FORMULAS["zero_rule"].emit


def _shift(x: Pointer, n: Lanes) -> Lanes:
    tops = Cell(filled(x, -inf))
    with along(x, n) as part:
        tops.value = maximum(tops.value, part.load(x, -inf))
    top = tops.value.fold(maximum)
    return (abs(top) < inf).select(top, 0.0)


def _log_sum(x: Pointer, n: Lanes, shift: Lanes) -> Lanes:
    total = Sum(x)
    with along(x, n) as part:
        total.add(exp(part.load(x, -inf) - shift))
    return log(total.result().astype(x.dtype))


def _weights(out: Pointer, x: Pointer, n: Lanes) -> Lanes:
    """Writes softmax before its division, and gives the factor that completes it."""
    shift, total = _shift(x, n), Sum(x)
    with along(x, n) as part:
        part.store(out, weight := exp(part.load(x, -inf) - shift))
        total.add(weight)
    return filled(x, 1 / total.result())


@Emitted
def logsumexp(share: Share, rows: Lanes, n: Lanes, out: Data, x: Data) -> None:
    with share.of(rows) as row:
        shift = _shift(x + row * n, n)
        out[row] = _log_sum(x + row * n, n, shift) + shift


@Emitted
def logsumexp_gradient(share: Share, rows: Lanes, n: Lanes, out: Data, x: Data, g: Data) -> None:
    with share.of(rows) as row:
        result, upstream = out + row * n, filled(g, g[row])
        factor = _weights(result, x + row * n, n)
        with along(x, n) as part:
            part.store(result, zero_rule(part.load(result) * factor * upstream, upstream))


@Emitted
def softmax(share: Share, rows: Lanes, n: Lanes, out: Data, x: Data) -> None:
    with share.of(rows) as row:
        factor = _weights(result := out + row * n, x + row * n, n)
        with along(x, n) as part:
            part.store(result, part.load(result) * factor)


@Emitted
def softmax_gradient(share: Share, rows: Lanes, n: Lanes, out: Data, g: Data, y: Data) -> None:
    with share.of(rows) as row:
        start, total = row * n, Sum(g)
        with along(g, n) as part:
            weight = part.load(y + start)
            total.add(zero_rule(part.load(g + start) * weight, weight))
        mean = filled(g, total.result())
        with along(g, n) as part:
            weight, upstream = part.load(y + start), part.load(g + start)
            part.store(out + start, zero_rule(zero_rule(upstream * weight, weight) - weight * mean, upstream))


@Emitted
def log_softmax(share: Share, rows: Lanes, n: Lanes, out: Data, x: Data) -> None:
    with share.of(rows) as row:
        shift = _shift(own := x + row * n, n)
        log_sum = _log_sum(own, n, shift)
        with along(x, n) as part:
            part.store(out + row * n, part.load(own) - shift - log_sum)


@Emitted
def log_softmax_gradient(share: Share, rows: Lanes, n: Lanes, out: Data, g: Data, y: Data) -> None:
    with share.of(rows) as row:
        start, total = row * n, Sum(g)
        with along(g, n) as part:
            total.add(part.load(g + start))
        whole = filled(g, total.result())
        with along(g, n) as part:
            upstream = part.load(g + start)
            part.store(out + start, zero_rule(upstream - exp(part.load(y + start)) * whole, upstream))


@Emitted
def cross_entropy(share: Share, rows: Lanes, n: Lanes, out: Data, x: Data, labels: Integers) -> None:
    with share.of(rows) as row:
        shift = _shift(own := x + row * n, n)
        out[row] = _log_sum(own, n, shift) - (own[labels[row]] - shift)


@Emitted
def cross_entropy_gradient(
    share: Share, rows: Lanes, n: Lanes, out: Data, x: Data, labels: Integers, g: Data
) -> None:
    with share.of(rows) as row:
        result, upstream, label = out + row * n, filled(g, g[row]), labels[row]
        factor = _weights(result, x + row * n, n)
        with along(x, n) as part:
            is_label = x.code.ramp(factor.width) == label - part.start
            slope = part.load(result) * factor - is_label.astype(x.dtype)
            part.store(result, zero_rule(upstream * slope, upstream))
