"""The trapezoidal rule, which converges geometrically for a smooth integrand that dies away at both ends."""

from collections.abc import Callable

import numpy as np

from autotape.core.tensor import Array

_MOST_NODES = 2**16
_BLOCK = 16  # nodes at a time, which bounds the memory


def node_sum(term: Callable[..., Array], counts: Array, *inputs: Array) -> Array:
    """For each element, the sum of `term(k, *inputs)` over its count of k from 0, or a few more.

    The sum is NaN where the count is NaN or too large.
    """
    pending = np.flatnonzero(counts <= _MOST_NODES)
    total = np.full(len(counts), np.nan)
    total[pending], first = 0, 0
    while len(pending):
        nodes = np.arange(first, first + _BLOCK, dtype=float)
        total[pending] += term(nodes, *[x[pending, None] for x in inputs]).sum(1)
        first += _BLOCK
        pending = pending[counts[pending] > first]
    return total
