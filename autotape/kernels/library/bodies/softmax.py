"""Softmax and its relatives, forward and backward, over the rows of a contiguous matrix."""

from __future__ import annotations

from math import inf
from typing import Any

from autotape.kernels.codegen import formulas
from autotape.kernels.codegen.builder import Lanes
from autotape.kernels.codegen.numba_vectors import (
    Data,
    Integers,
    exp,
    filled,
    helper,
    lane_sum,
    lanes,
    lifted,
    load,
    log,
    share_start,
    store,
    widened,
    zero_rule,
)

_maximum = lifted(formulas.maximum)


@lifted
def _finite_maximum(vector: Lanes) -> Lanes:
    top = vector.fold(formulas.maximum)
    return (abs(top) < inf).select(top, 0.0).spread(vector.width)


@helper
def _shift(x: Data, n: int) -> Any:
    top = filled(x, -inf)
    for i in range(0, n, lanes(x)):
        top = _maximum(top, load(x + i, n - i, -inf))
    return _finite_maximum(top)


@helper
def _log_sum(x: Data, n: int, shift: Any) -> Any:
    total = widened(filled(x, 0))
    for i in range(0, n, lanes(x)):
        total = total + exp(load(x + i, n - i, -inf) - shift)
    return log(filled(x, lane_sum(total)))


@helper
def _weights(out: Data, x: Data, n: int) -> Any:
    """Writes softmax before its division, and gives the factor that completes it."""
    shift, total = _shift(x, n), widened(filled(x, 0))
    for i in range(0, n, lanes(x)):
        weight = exp(load(x + i, n - i, -inf) - shift)
        store(out + i, n - i, weight)
        total = total + weight
    return filled(x, 1 / lane_sum(total))


def logsumexp(chunk: int, chunks: int, rows: int, n: int, out: Data, x: Data) -> None:
    for row in range(share_start(chunk, chunks, rows), share_start(chunk + 1, chunks, rows)):
        shift = _shift(x + row * n, n)
        store(out + row, 1, _log_sum(x + row * n, n, shift) + shift)


def logsumexp_gradient(chunk: int, chunks: int, rows: int, n: int, out: Data, x: Data, g: Data) -> None:
    for row in range(share_start(chunk, chunks, rows), share_start(chunk + 1, chunks, rows)):
        result, upstream = out + row * n, filled(g, g[row])
        factor = _weights(result, x + row * n, n)
        for i in range(0, n, lanes(x)):
            store(result + i, n - i, zero_rule(load(result + i, n - i) * factor * upstream, upstream))


def softmax(chunk: int, chunks: int, rows: int, n: int, out: Data, x: Data) -> None:
    for row in range(share_start(chunk, chunks, rows), share_start(chunk + 1, chunks, rows)):
        result = out + row * n
        factor = _weights(result, x + row * n, n)
        for i in range(0, n, lanes(x)):
            store(result + i, n - i, load(result + i, n - i) * factor)


def softmax_gradient(chunk: int, chunks: int, rows: int, n: int, out: Data, g: Data, y: Data) -> None:
    for row in range(share_start(chunk, chunks, rows), share_start(chunk + 1, chunks, rows)):
        start, stop, total = row * n, (row + 1) * n, widened(filled(g, 0))
        for i in range(start, stop, lanes(g)):
            weight = load(y + i, stop - i)
            total = total + zero_rule(load(g + i, stop - i) * weight, weight)
        for i in range(start, stop, lanes(g)):
            weight, upstream = load(y + i, stop - i), load(g + i, stop - i)
            slope = zero_rule(upstream * weight, weight) - weight * lane_sum(total)
            store(out + i, stop - i, zero_rule(slope, upstream))


def log_softmax(chunk: int, chunks: int, rows: int, n: int, out: Data, x: Data) -> None:
    for row in range(share_start(chunk, chunks, rows), share_start(chunk + 1, chunks, rows)):
        start, stop, shift = row * n, (row + 1) * n, _shift(x + row * n, n)
        log_sum = _log_sum(x + start, n, shift)
        for i in range(start, stop, lanes(x)):
            store(out + i, stop - i, load(x + i, stop - i) - shift - log_sum)


def log_softmax_gradient(chunk: int, chunks: int, rows: int, n: int, out: Data, g: Data, y: Data) -> None:
    for row in range(share_start(chunk, chunks, rows), share_start(chunk + 1, chunks, rows)):
        start, stop, total = row * n, (row + 1) * n, widened(filled(g, 0))
        for i in range(start, stop, lanes(g)):
            total = total + load(g + i, stop - i)
        for i in range(start, stop, lanes(g)):
            upstream = load(g + i, stop - i)
            slope = upstream - exp(load(y + i, stop - i)) * lane_sum(total)
            store(out + i, stop - i, zero_rule(slope, upstream))


def cross_entropy(chunk: int, chunks: int, rows: int, n: int, out: Data, x: Data, labels: Integers) -> None:
    for row in range(share_start(chunk, chunks, rows), share_start(chunk + 1, chunks, rows)):
        shift = _shift(x + row * n, n)
        store(out + row, 1, _log_sum(x + row * n, n, shift) - (x[row * n + labels[row]] - shift))


@lifted
def _indicator(model: Lanes, position: Lanes) -> Lanes:
    return (model.code.ramp(model.width) == position).astype(model.dtype)


def cross_entropy_gradient(
    chunk: int, chunks: int, rows: int, n: int, out: Data, x: Data, labels: Integers, g: Data
) -> None:
    for row in range(share_start(chunk, chunks, rows), share_start(chunk + 1, chunks, rows)):
        result, upstream = out + row * n, filled(g, g[row])
        factor = _weights(result, x + row * n, n)
        for i in range(0, n, lanes(x)):
            slope = load(result + i, n - i) * factor - _indicator(factor, labels[row] - i)
            store(result + i, n - i, zero_rule(upstream * slope, upstream))
