"""Gradients of the running sums and products."""

import numpy as np

from autotape.core.tensor import Tensor
from autotape.gradients.declare import gradient_of
from autotape.ops.numpy.creation import ones
from autotape.ops.numpy.cumulative import cumsum_op
from autotape.ops.numpy.elementwise import zero_rule
from autotape.ops.numpy.shapes import along, concatenate, moveaxis, stack


@gradient_of("cumsum")
def cumsum_gradient(g: Tensor, axis: int) -> Tensor:
    backwards = slice(None, None, -1)
    return along(cumsum_op(along(g, axis, backwards), axis=axis), axis, backwards).copy()


@gradient_of("cumprod")
def cumprod_gradient(g: Tensor, x: Tensor, out: Tensor, axis: int) -> Tensor:
    """The product before each factor, times `s[i] = g[i] + x[i + 1] * s[i + 1]`. Nothing is divided."""
    if x.shape[axis] < 2:
        return g
    g, x, out = (moveaxis(part, axis, 0) for part in (g, x, out))
    one = ones((1, *x.shape[1:]), x.dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        after = _recurrence(concatenate([one, x[:0:-1]]), g[::-1])[::-1]
        return moveaxis(_times(concatenate([one, out[:-1]]), after), 0, axis).copy()


def _times(a: Tensor, b: Tensor) -> Tensor:
    """Zero wins, be it an upstream against a NaN that is not used, or a factor against an overflow."""
    return zero_rule(zero_rule(a * b, b), a)


def _recurrence(a: Tensor, b: Tensor) -> Tensor:
    """`y[i] = a[i] * y[i - 1] + b[i]`, from `y[0] = b[0]`. Pairing the steps keeps the graph shallow."""
    if len(b) < 2:
        return b
    half = len(b) // 2
    odd = _recurrence(_times(a[1::2], a[:-1:2]), _times(a[1::2], b[:-1:2]) + b[1::2])
    even = concatenate([b[:1], _times(a[2::2], odd[: (len(b) - 1) // 2]) + b[2::2]])
    return concatenate([stack([even[:half], odd], 1).reshape((2 * half, *b.shape[1:])), even[half:]])
