"""The gradients of slices and gathers, held back so that many small reads do not each cost a dense array."""

import math
from collections.abc import Iterable

import numpy as np

from autotape.core.convert import cast
from autotape.core.dispatch import run
from autotape.core.registry import FUNCTIONS, OPS, Shape
from autotape.core.rules import Piece
from autotape.core.sizes import largest
from autotape.core.tensor import Tensor


class Pieces:
    """Those of one tensor. They are added up once they hold twice as many elements as it does."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.room = 2 * largest(math.prod(shape))
        self.pieces: list[Piece] = []

    def add_to(self, total: Tensor | None) -> Tensor:
        parts = [] if total is None else [total]
        if sliced := [piece for piece in self.pieces if not piece.indices]:
            attributes = {"shape": self.shape, "indices": tuple(piece.slices for piece in sliced)}
            parts.append(run(OPS["add_slices"], tuple(piece.values for piece in sliced), attributes))
        for depth in sorted({len(piece.indices) for piece in self.pieces} - {0}):
            values, indices = self._joined([piece for piece in self.pieces if len(piece.indices) == depth])
            parts.append(run(OPS["scatter_add"], (values, *indices), {"shape": self.shape}))
        return sum(parts[1:], parts[0])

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
        join, spread = FUNCTIONS["concatenate"], FUNCTIONS["broadcast_arrays"]
        rest = self.shape[len(pieces[0].indices) :]
        spread_indices = [spread(*[cast(i, np.dtype(np.intp)) for i in piece.indices]) for piece in pieces]
        rows = [p.values.reshape((i[0].size, *rest)) for p, i in zip(pieces, spread_indices, strict=True)]
        return join(rows), [join(axis, None) for axis in zip(*spread_indices, strict=True)]
