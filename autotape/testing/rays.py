"""Lines of inputs that run from tiny to huge, or towards an end of the domain."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autotape.core.tensor import Array, Tensor, wrap
from autotape.testing.cases import Example
from autotape.testing.domains import Domain


@dataclass(frozen=True)
class Ray:
    """At a scale, each moving input is its anchor plus that multiple of its pattern."""

    start: Example
    lines: Mapping[int, tuple[Any, Array]]  # the anchor and the pattern, by the position of the input
    domains: Sequence[Domain]
    is_shift: bool = False  # it moves all elements by the same amount

    def at(self, scale: float) -> Example | None:
        """None outside the domain, and where the move is lost to rounding."""
        inputs = list(self.start.inputs)
        for position, (anchor, pattern) in self.lines.items():
            values = np.asarray(anchor + scale * pattern)
            low, high = _ends(self.domains[position])
            if not ((low < values) & (values < high) & (scale > 1e-15 * np.abs(anchor * pattern))).all():
                return None
            inputs[position] = wrap(values)
        return Example(tuple(inputs), self.start.attributes)


def _ends(domain: Domain) -> tuple[float, float]:
    return (-np.inf, np.inf) if domain is None or isinstance(domain, range) else domain


def rays_through(example: Example, domains: Sequence[Domain], rng: np.random.Generator) -> Iterator[Ray]:
    """All inputs together in each way, and then each input by itself."""
    ways = {
        position: _ways(x._data, *_ends(domains[position]), rng)
        for position, x in enumerate(example.inputs)
        if isinstance(x, Tensor) and x.dtype.kind == "f" and x.size
    }
    groups = [list(ways), *[[position] for position in ways if len(ways) > 1]]
    for group, way in itertools.product(groups, ("up", "down", "both", "one", "shift", "low", "high")):
        lines = {position: ways[position][way] for position in group if way in ways[position]}
        if len(lines) >= min(len(group), 2) and lines:
            yield Ray(example, lines, domains, way == "shift")


def _ways(x: Array, low: float, high: float, rng: np.random.Generator) -> dict[str, tuple[Any, Array]]:
    sizes = np.asarray(rng.uniform(0.55, 1, x.shape)).round(2)
    ways: dict[str, tuple[Any, Array]] = {}
    if low <= 0 < high:
        ways["up"] = 0.0, sizes
    if low < 0 <= high:
        ways["down"] = 0.0, -sizes
    if low < 0 < high and x.size > 1:
        ways["both"] = 0.0, sizes * np.resize([1, -1], x.shape)
    if x.size > 1:  # the others stay, so that ratios grow too
        is_first = np.arange(x.size).reshape(x.shape) == 0
        ways["one"] = (
            np.where(is_first, min(max(0, low), high), x.round(2)),
            is_first * (sizes if high > 0 else -sizes),
        )
    if high == np.inf and x.size > 1:
        ways["shift"] = x.round(2), np.ones(x.shape)
    if np.isfinite(low) and low:
        ways["low"] = low, sizes
    if np.isfinite(high) and high:
        ways["high"] = high, -sizes
    return ways
