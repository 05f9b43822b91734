"""Values inside a domain: None, an open interval `(low, high)`, or a range of integers."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st

from autotape.core.op import Attributes, domain_of
from autotape.core.tensor import Array, Tensor, wrap
from autotape.errors import ArgumentError

Domain = tuple[float, float] | range | None
# How far values go from zero, or from the end of the domain that is nearest to it.
NEAR, FAR = 3.0, 30.0


def per_input(domain: Any, count: int) -> list[Domain]:
    """An op's domain for each of `count` inputs."""
    return [domain_of(domain, position) for position in range(count)]


def elements(domain: Domain) -> st.SearchStrategy[Any]:
    """Short decimals. Many are whole, so that zeros and ties turn up and failures shrink to round numbers."""
    if isinstance(domain, range):
        return st.sampled_from(domain)
    low, high = _bounds(domain, NEAR)
    digits = 2 - math.floor(math.log10(high - low))
    decimals = st.integers(math.ceil(low * 10**digits), math.floor(high * 10**digits))
    fractions = decimals.map(lambda count: count / 10**digits)
    if math.ceil(low) > high:
        return fractions
    return st.integers(math.ceil(low), math.floor(high)).map(float) | fractions


def spread_over(domain: Domain, shares: Array, reach: float) -> Array:
    """Shares between 0 and 1, mapped onto the domain."""
    if isinstance(domain, range):
        return np.asarray(domain.start + domain.step * (shares * len(domain)).astype(np.int64))
    low, high = _bounds(domain, reach)
    return np.asarray(low + shares * (high - low))


def _bounds(domain: tuple[float, float] | None, reach: float) -> tuple[float, float]:
    low, high = (-math.inf, math.inf) if domain is None else domain
    if not low < high:
        raise ArgumentError(f"a domain is (low, high) with low < high, or a range, but this is {domain!r}")
    margin = min(0.1, 0.02 * (high - low))  # the ends are often poles
    if reach == FAR and math.isfinite(high - low):
        return low + margin, high - margin
    centre = min(max(0.0, low), high)
    return max(low + margin, centre - reach), min(high - margin, centre + reach)


def within(domain: Domain, most: float) -> Domain:
    """The part of the domain that is no further than `most` from zero, if it has such a part."""
    if isinstance(domain, range) or most >= FAR:
        return domain
    low, high = (-math.inf, math.inf) if domain is None else domain
    return (max(low, -most), min(high, most)) if low < most and -most < high else domain


def coinciding(
    inputs: Sequence[Any], domains: Sequence[Domain], attributes: Attributes, rng: np.random.Generator
) -> Iterator[tuple[Any, ...]]:
    """The inputs, changed to have zeros, ties and the values of attributes, where kinks tend to lie."""
    moving = [i for i, x in enumerate(inputs) if isinstance(x, Tensor) and x.dtype.kind == "f"]
    levels = [side * value for value in attributes.values() if type(value) is float for side in (1, -1)]
    changes: list[Callable[[int, Array], Any]] = [
        *[lambda i, x, level=level: level for level in dict.fromkeys([0.0, 1.0, -1.0, *levels[:4]])],
        *[lambda i, x, only=only: x * (i != only) for only in moving if len(moving) > 1],
        lambda i, x: np.resize(inputs[moving[0]]._data, x.shape),
        lambda i, x: np.minimum(x, np.median(x)),
        lambda i, x: np.maximum(x, np.median(x)),
        lambda i, x: x * (rng.random(x.shape) < 0.5),
        # One input differs from the first by such a level, as a prediction does from its target.
        *[
            lambda i, x, level=level: level * (i == moving[0])
            for level in (1.0, *levels[:2])
            if len(moving) > 1
        ],
    ]
    for change in changes:
        changed = list(inputs)
        for i in moving:
            x, (low, high) = inputs[i]._data, domains[i] or (-math.inf, math.inf)
            values = np.broadcast_to(change(i, x), x.shape) + 0.0
            changed[i] = wrap(np.where((low < values) & (values < high), values, x))
        if any((changed[i]._data != inputs[i]._data).any() for i in moving):
            yield tuple(changed)
