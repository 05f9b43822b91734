"""The kinds of cotangent that are not dense. Many small terms are held back, and made dense together."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from autotape.core.convert import cast
from autotape.core.tensor import Array, Shape, Tensor, wrap
from autotape.kernels.runtime.probes import has_finite_factors
from autotape.ops.numpy.indexing import add_slices, scatter_add
from autotape.ops.numpy.products import matmul_op
from autotape.ops.numpy.shapes import broadcast_arrays, concatenate
from autotape.ops.rows import Rows, are_few
from autotape.sizes.shapes import upper_bound
from autotape.sizes.symbolic import estimate
from autotape.tape.rules import Piece

_MOST_ROWS = 1024


class Deferred:
    """Terms of one kind in the cotangent of one tensor."""

    room: int  # below zero, they take more memory than holding them back is worth

    def __init__(self, shape: Shape) -> None:
        raise NotImplementedError

    def append(self, term: Any) -> None:
        raise NotImplementedError

    def dense(self) -> Iterator[Tensor]:
        """Tensors that add up to the terms."""
        raise NotImplementedError


class Pieces(Deferred):
    """The gradients of slices and gathers, until they hold twice as many elements as the tensor."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.room = 2 * estimate(upper_bound(math.prod(shape)))
        self.pieces: list[Piece] = []

    def append(self, piece: Piece) -> None:
        self.pieces.append(piece)
        self.room -= estimate(upper_bound(piece.values.size))

    def dense(self) -> Iterator[Tensor]:
        if sliced := [piece for piece in self.pieces if not piece.indices]:
            places = tuple(piece.slices for piece in sliced)
            yield add_slices(*[piece.values for piece in sliced], shape=self.shape, indices=places)
        for depth in sorted({len(piece.indices) for piece in self.pieces} - {0}):
            values, indices = self._joined([piece for piece in self.pieces if len(piece.indices) == depth])
            yield scatter_add(values, *indices, shape=self.shape)

    def as_rows(self) -> Rows | None:
        """If they are a few rows of a large table."""
        counts = [piece.indices[0].size if len(piece.indices) == 1 else None for piece in self.pieces]
        if None in counts or not are_few(sum(filter(None, counts)), self.shape):
            return None
        values, (indices,) = self._joined(self.pieces)
        return Rows.of(values, indices, self.shape)

    def take_untransposed(self, axes: Shape) -> list[Piece]:
        """Hands over its slices as pieces of the tensor that this one is a transpose of."""
        taken, kept = [], []
        for piece in self.pieces:
            if piece.indices or None in piece.slices:
                kept.append(piece)
                continue
            origins = [axis for axis, item in zip(axes, piece.slices, strict=True) if type(item) is slice]
            values = piece.values.transpose(sorted(range(len(origins)), key=origins.__getitem__))
            taken.append(Piece(values, tuple([piece.slices[axes.index(axis)] for axis in range(len(axes))])))
        self.pieces = kept
        return taken

    def _joined(self, pieces: list[Piece]) -> tuple[Tensor, Iterable[Tensor]]:
        if len(pieces) == 1:
            return pieces[0].values, pieces[0].indices
        rest = self.shape[len(pieces[0].indices) :]
        spread_indices = [
            broadcast_arrays(*[cast(i, np.dtype(np.intp)) for i in piece.indices]) for piece in pieces
        ]
        rows = [p.values.reshape((i[0].size, *rest)) for p, i in zip(pieces, spread_indices, strict=True)]
        return concatenate(rows), [concatenate(axis, None) for axis in zip(*spread_indices, strict=True)]


class Products(Deferred):
    """Terms `x.T @ upstream` of arrays, for a matrix that many small products use, as in a recurrence."""

    def __init__(self, shape: Shape) -> None:
        self.room = _MOST_ROWS - 1
        self._factors: list[tuple[Array, Array]] = []

    @staticmethod
    def suits(specs: Sequence[tuple[Shape, np.dtype[Any]]], upstream: np.dtype[Any]) -> bool:
        """One product of all the rows is faster than many of a few, each with a sum."""
        (left, dtype), (right, right_dtype) = specs
        return (
            len(left) == len(right) == 2
            and left[0] * (right[0] + right[1]) < right[0] * right[1]
            and dtype is right_dtype is upstream
            and dtype.char in "fd"
        )

    def append(self, term: tuple[Array, Array]) -> None:
        self._factors.append(term)
        self.room -= len(term[0])

    def dense(self) -> Iterator[Tensor]:
        x, upstream = map(np.concatenate, zip(*self._factors, strict=True))
        product = matmul_op.op.compute(x.T, upstream)
        yield wrap(product if has_finite_factors(product) else of_used_rows(x, upstream))


def of_used_rows(x: Array, upstream: Array) -> Array:
    """`x.T @ upstream`, without the rows whose upstream is zero."""
    used = upstream.any(1)
    return matmul_op.op.compute(x[used].T, upstream[used])
