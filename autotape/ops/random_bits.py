"""The one source of randomness: a hash of a seed and a position."""

from typing import Any

import numpy as np

from autotape.core.tensor import Array
from autotape.ops.numpy.ufuncs import binary


def _mix(z: Any) -> Any:
    """The output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB
    return z ^ (z >> 31)


def _random_bits(seed: Array, position: Array) -> Any:
    seed, position = seed.astype(np.uint64), position.astype(np.uint64)
    # The second round keeps the streams of two seeds from being shifted copies of each other.
    with np.errstate(over="ignore"):
        return _mix(_mix(position * 0x9E3779B97F4A7C15 + seed) ^ seed)


random_bits = binary(
    "random_bits",
    _random_bits,
    kernel_from=2,
    differentiable=False,
    domain=range(1000),
    doc="64 random bits for each pair of an integer seed and an integer position.",
)
