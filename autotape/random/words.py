"""From random words to numbers."""

import math

import numpy as np

from autotape.control.composite import composite
from autotape.core.tensor import Tensor, wrap
from autotape.kernels import Dtype
from autotape.ops.numpy.elementwise import cos, log, minimum, sign, sqrt, where
from autotape.ops.numpy.indexing import gather
from autotape.ops.numpy.shapes import concatenate
from autotape.ops.random_bits import random_bits

FLOAT32, FLOAT64, WORD = np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.uint64)


@composite(elementwise=True)
def hashed(seed: Tensor, start: Tensor, offsets: Tensor) -> tuple[Tensor]:
    return (random_bits(seed, start + offsets),)


def _top(bits: Tensor, count: int, dtype: Dtype) -> Tensor:
    """The highest bits, as a float. CPUs convert signed integers faster."""
    return (bits >> (64 - count)).astype(np.int64).astype(dtype)


def inside_unit(bits: Tensor) -> Tensor:
    """Uniform, and never 0 or 1, so that logarithms are finite."""
    return (_top(bits, 52, FLOAT64) + 0.5) * 2.0**-52


@composite(elementwise=True)
def unit32(bits: Tensor) -> tuple[Tensor]:
    return (_top(bits, 24, FLOAT32) * 2.0**-24,)


@composite(elementwise=True)
def unit64(bits: Tensor) -> tuple[Tensor]:
    return (_top(bits, 53, FLOAT64) * 2.0**-53,)


def _box_muller(height: Tensor, turn: Tensor) -> Tensor:
    return sqrt(-2 * log(height)) * cos(math.tau * turn)


@composite(elementwise=True)
def normal32(bits: Tensor) -> tuple[Tensor]:
    # One word is enough: 40 bits for the radius reach 7.5 standard deviations.
    height = (_top(bits, 40, FLOAT32) + 0.5) * 2.0**-40
    return (_box_muller(height, _top(bits << 40, 24, FLOAT32) * 2.0**-24),)


@composite(elementwise=True)
def normal64(bits: Tensor, more: Tensor) -> tuple[Tensor]:
    return (_box_muller(inside_unit(bits), inside_unit(more)),)


@composite(elementwise=True)
def exponential(bits: Tensor) -> tuple[Tensor]:
    return (-log(inside_unit(bits)),)


@composite(elementwise=True)
def laplace(bits: Tensor) -> tuple[Tensor]:
    u = inside_unit(bits)
    return (sign(0.5 - u) * log(2 * minimum(u, 1 - u)),)


def _high_word(x: Tensor, y: Tensor) -> Tensor:
    """`(x * y) >> 64`, from products of halves."""
    half = 2**32 - 1
    x_low, x_high, y_low, y_high = x & half, x >> 32, y & half, y >> 32
    middle = x_high * y_low + ((x_low * y_low) >> 32)
    return x_high * y_high + (middle >> 32) + ((x_low * y_high + (middle & half)) >> 32)


@composite(elementwise=True)
def within(bits: Tensor, more: Tensor, low: Tensor, span: Tensor) -> tuple[Tensor]:
    """`low` plus a 128-bit fraction of `span`. The bias is under 2**-64, with no loop of rejections."""
    spill = _high_word(more, span)
    carry = (bits * span + spill < spill).astype(WORD)
    return (low + where(span == 0, bits, _high_word(bits, span) + carry),)  # a span of 2**64 wraps to 0


def search(weights: Tensor, fractions: Tensor) -> Tensor:
    """The item at each fraction of the total weight, found by descending a tree of partial sums."""
    levels = []
    while weights.size > 1:
        if weights.size % 2:
            weights = concatenate([weights, np.zeros(1)])
        levels.append((weights[::2], weights[1::2]))
        weights = weights[::2] + weights[1::2]
    rest, node = fractions * weights[0], wrap(np.zeros(fractions.shape, np.int64))
    for lefts, rights in reversed(levels):
        left = gather(lefts, node)
        # Rounding must not lead into a branch without weight.
        goes_right = (rest >= left) & (gather(rights, node) > 0)
        rest, node = where(goes_right, rest - left, rest), 2 * node + goes_right
    return node
