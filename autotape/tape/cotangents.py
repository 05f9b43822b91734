"""The running totals of a sweep, by the ID of the tensor that each is the cotangent of."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from autotape.core.convert import operand
from autotape.core.dispatch import is_tracing, run_binary
from autotape.core.placement import is_placed, placement_of
from autotape.core.tensor import Array, Shape, Tensor, wrap
from autotape.kernels.library.strided import transfer
from autotape.kernels.runtime.probes import has_finite_factors
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.creation import zeros
from autotape.ops.numpy.indexing import Slices
from autotape.ops.numpy.products import matmul_op
from autotape.ops.numpy.shapes import broadcast_to, transpose_op
from autotape.ops.numpy.windows import add_window, flat_strides, sliced_window
from autotape.ops.rows import RowTensor
from autotape.sizes.symbolic import estimating
from autotape.tape.deferred import Deferred, Pieces, Products, of_used_rows
from autotape.tape.record import Entry
from autotape.tape.rules import Parts, Piece, cotangent_dtype, fitted

_FEW, _SMALL = 64, 4096
_SLIVERS = 8  # a slice is small if so many of them fit into its array


class Cotangents:
    """Adds with ops, which the chain sees."""

    def __init__(self, sources: Collection[int]) -> None:
        self.sources = sources
        self.totals: dict[int, Any] = {}  # the dense terms
        self.held: dict[int, dict[type[Deferred], Any]] = {}  # and the others, by their kind

    def add(self, tensor_id: int, part: Tensor) -> None:
        earlier = self.totals.get(tensor_id)
        self.totals[tensor_id] = part if earlier is None else run_binary(ew.add.op, earlier, part)

    def take(self, tensor_id: int) -> Tensor | None:
        return self.totals.pop(tensor_id, None)

    def hold(self, tensor_id: int, shape: Shape, kind: type[Deferred], term: object) -> None:
        kinds = self.held.get(tensor_id) or self.held.setdefault(tensor_id, {})
        terms = kinds.get(kind) or kinds.setdefault(kind, kind(shape))
        terms.append(term)
        if terms.room < 0:
            for part in kinds.pop(kind).dense():
                self.add(tensor_id, part)

    def add_parts(self, entry: Entry, parts: Parts) -> None:
        """What the entry's rules gave."""
        for position, part in parts:
            shape, dtype = entry.specs[position]
            if type(part) is Piece:
                self.add_piece(entry.input_ids[position], shape, part)
            else:
                self.add(entry.input_ids[position], fitted(part, shape, dtype))

    def add_piece(self, tensor_id: int, shape: Shape, piece: Piece) -> None:
        """Compiled code adds a window in place. That goes for a small slice too, if there is a total."""
        values, slices, indices, strides = piece
        if not indices and tensor_id in self.totals and is_tracing() and _is_sliver(values, shape):
            start, strides = sliced_window(slices, flat_strides(shape))
            indices = (operand(start),)
        if strides is None:
            return self.hold(tensor_id, shape, Pieces, piece)
        total = self.take(tensor_id)
        total = broadcast_to(zeros((), values.dtype), shape) if total is None else total
        return self.add(tensor_id, add_window(total, values, indices[0], strides))

    def finish(self, tensor_id: int) -> Tensor | None:
        """The whole cotangent, which is kept only if it is a source's."""
        if tensor_id in self.held:
            for terms in self.held.pop(tensor_id).values():
                for part in terms.dense():
                    self.add(tensor_id, part)
        total = self.take(tensor_id)
        if total is not None and tensor_id in self.sources:
            self.add(tensor_id, total)
        return total

    def of_sources(self) -> dict[int, Tensor]:
        for source in self.held.keys() & self.sources if self.held else ():
            self.finish(source)
        return {source: self.totals[source] for source in self.sources if source in self.totals}

    def upstream(self, entry: Entry) -> Any:
        """The cotangent of the entry's result, or None. For several, a tuple with zeros for the unused."""
        op, output_id = entry.op, entry.output_ids
        assert op is not None
        pieces = output_id in self.held and self.held[output_id].get(Pieces)
        if pieces and op.is_(transpose_op) and output_id not in self.sources:
            for piece in pieces.take_untransposed(entry.attributes["axes"]):
                self.hold(entry.input_ids[0], entry.specs[0][0], Pieces, piece)
        if type(output_id) is not tuple:
            return self.finish(output_id)
        found = tuple(map(self.finish, output_id))
        if all(part is None for part in found):
            return None
        if op.holds_graphs:
            return found
        pairs = zip(found, entry.out, strict=True)
        return tuple(
            [zeros(shape, cotangent_dtype(dtype)) if g is None else g for g, (_, shape, dtype) in pairs]
        )


class ArrayCotangents(Cotangents):
    """While nothing observes the sweep, IDs do not matter. The totals are arrays, and grow in place."""

    def __init__(self, sources: Collection[int]) -> None:
        self.sources, self.totals, self.held = sources, {}, {}
        self.own: set[int] = set()  # the IDs whose totals nothing else refers to

    def add(self, tensor_id: int, part: Tensor) -> None:
        self.add_array(tensor_id, part._data)

    def take(self, tensor_id: int) -> Tensor | None:
        self.own.discard(tensor_id)
        total = self.totals.pop(tensor_id, None)
        return None if total is None else wrap(total)

    def of_sources(self) -> dict[int, Tensor]:
        tables = {}
        for source in (self.held.keys() & self.sources) - self.totals.keys() if self.held else ():
            is_variable, kinds = source < 0, self.held[source]
            if is_variable and kinds.keys() == {Pieces} and (rows := kinds[Pieces].as_rows()):
                tables[source] = RowTensor.of(rows)
                del self.held[source]
        return {source: wrap(total) for source, total in super().of_sources().items()} | tables  # type: ignore[arg-type]

    def add_array(self, tensor_id: int, part: Array) -> None:
        earlier = self.totals.get(tensor_id)
        if earlier is None:
            self.totals[tensor_id] = part
        elif tensor_id in self.own and part.size <= _SMALL:
            earlier += part
        elif tensor_id in self.own and earlier.dtype is part.dtype and _are_contiguous(earlier, part):
            transfer(earlier, part, adds=True)
        else:
            self.totals[tensor_id] = np.asarray(ew.add.op.compute(earlier, part))
            self.own.add(tensor_id)

    def add_own(self, tensor_id: int, part: Array) -> None:
        """An array that nothing else refers to."""
        self.add_array(tensor_id, part)
        self.own.add(tensor_id)

    def add_piece(self, tensor_id: int, shape: Shape, piece: Piece) -> None:
        if tensor_id in self.own and piece.indices and piece.strides is None and piece.values.size <= _FEW:
            np.add.at(self.totals[tensor_id], tuple([x._data for x in piece.indices]), piece.values._data)
        else:
            super().add_piece(tensor_id, shape, piece)

    def add_slice(self, tensor_id: int, shape: Shape, index: Slices, g: Array) -> None:
        if tensor_id in self.own:
            transfer(self.totals[tensor_id][(*index, ...)], g, adds=True)
        elif math.prod(shape) <= max(8 * g.size, _SMALL):
            earlier = self.totals.get(tensor_id)
            self.totals[tensor_id] = total = np.zeros(shape, g.dtype) if earlier is None else earlier.copy()
            transfer(total[(*index, ...)], g, adds=earlier is not None)
            self.own.add(tensor_id)
        else:
            self.hold(tensor_id, shape, Pieces, Piece(wrap(g), index))

    def add_product(
        self, input_ids: Sequence[int], shape: Shape, g: Array, x: Array, y: Array | None = None
    ) -> None:
        """The gradients of `x @ y`, where `y` has this shape. It was saved if that of `x` is wanted."""
        if y is not None:
            part = matmul_op.op.compute(g, y.T)
            self.add_array(input_ids[0], part if has_finite_factors(part) else of_used_rows(y.T, g.T).T)
        self.hold(input_ids[1], shape, Products, (x, g))


def _are_contiguous(first: Array, second: Array) -> bool:
    return first.flags.c_contiguous and second.flags.c_contiguous


@estimating()
def _is_sliver(part: Tensor, shape: Shape) -> bool:
    return not (is_placed(part) or placement_of(shape)) and _SLIVERS * max(part.size, 8) <= math.prod(shape)
