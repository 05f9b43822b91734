"""Products, diagonals and transposes, with the narrower signatures that they have in `numpy.linalg`."""

import functools
from collections.abc import Sequence
from typing import Any

from numpy.linalg import LinAlgError

from autotape.core.convert import operand
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.ops.declare import deliver
from autotape.ops.numpy import contractions, matrices, products
from autotape.ops.numpy.shapes import swapaxes


def matmul(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The matrix product."""
    return products.matmul(x1, x2)


def tensordot(x1: TensorLike, x2: TensorLike, /, *, axes: Any = 2) -> Tensor:
    """The sum of products over paired axes."""
    return contractions.tensordot(x1, x2, axes)


def vecdot(x1: TensorLike, x2: TensorLike, /, *, axis: int = -1) -> Tensor:
    """The inner product along an axis, in which the first argument is conjugated."""
    return contractions.vecdot(x1, x2, axis=axis)


def outer(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The outer product of two vectors."""
    x1, x2 = operand(x1), operand(x2)
    if x1.ndim != 1 or x2.ndim != 1:
        raise ArgumentError(f"linalg.outer takes two vectors, but got shapes {x1.shape} and {x2.shape}")
    return contractions.outer(x1, x2)


def cross(x1: TensorLike, x2: TensorLike, /, *, axis: int = -1) -> Tensor:
    """The cross product of vectors of 3 components."""
    x1, x2 = operand(x1), operand(x2)
    if x1.shape[axis] != 3 or x2.shape[axis] != 3:
        raise ArgumentError(
            f"linalg.cross needs 3 components along axis {axis}, but got {x1.shape} and {x2.shape}"
        )
    return contractions.cross(x1, x2, axis=axis)


def diagonal(x: TensorLike, /, *, offset: int = 0) -> Tensor:
    """A view of the diagonals over the last two axes."""
    return matrices.diagonal(x, offset, -2, -1)


def trace(x: TensorLike, /, *, offset: int = 0, dtype: Any = None) -> Tensor:
    """The sums along the diagonals over the last two axes."""
    return matrices.trace(x, offset, -2, -1, dtype)


def matrix_transpose(x: TensorLike, /) -> Tensor:
    """A view with the last two axes exchanged."""
    return swapaxes(x, -2, -1)


def multi_dot(arrays: Sequence[TensorLike], *, out: Any = None) -> Tensor:
    """The product of a chain of matrices, in the cheapest order. The first and last may be vectors."""
    chain = list(map(operand, arrays))
    if len(chain) < 2:
        raise ArgumentError(f"multi_dot needs at least two arrays, but got {len(chain)}")
    if len(chain) == 2:
        return products.dot(chain[0], chain[1], out)
    first, *inner, last = chain
    if first.ndim not in (1, 2) or last.ndim not in (1, 2) or any(x.ndim != 2 for x in inner):
        raise LinAlgError(f"multi_dot takes matrices, but got shapes {[x.shape for x in chain]}")
    rows, columns = len(first) if first.ndim == 2 else 1, last.shape[1] if last.ndim == 2 else 1
    sizes = [rows, *map(len, chain[1:]), columns]

    @functools.cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The cost of `chain[start:stop]`, and where to split it."""
        costs = (
            (cheapest(start, cut)[0] + cheapest(cut, stop)[0] + sizes[start] * sizes[cut] * sizes[stop], cut)
            for cut in range(start + 1, stop)
        )
        return min(costs, default=(0, start))

    def product(start: int, stop: int) -> Tensor:
        cut = cheapest(start, stop)[1]
        return chain[start] if cut == start else product(start, cut) @ product(cut, stop)

    return deliver(product(0, len(chain)), out)
