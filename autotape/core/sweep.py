"""The backward sweep: one loop over a tape's entries, last to first."""

import math
import operator
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from autotape.core.array_rules import rules_on_arrays
from autotape.core.convert import cast
from autotape.core.dispatch import run, unobserved
from autotape.core.record import Entry, plan_for
from autotape.core.registry import FUNCTIONS, OPS, Shape
from autotape.core.rules import Piece, Rules, apply_rules, fitted, stretched_axes
from autotape.core.sizes import largest
from autotape.core.tensor import Tensor, wrap

_NO_ATTRIBUTES: dict[str, Any] = {}
_array_of: Any = operator.attrgetter("_data")


class _Pieces:
    """A gradient's pieces, held back so that many small reads do not each cost a dense array."""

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


def sweep(
    entries: list[Entry],
    seeds: Iterable[tuple[int, Tensor]],
    sources: Collection[int],
    relevant: set[int] | None,
    rules: Rules,
) -> dict[int, Tensor]:
    """The gradients of those sources that get one. Empties `entries` as it goes, to free what they saved.

    `relevant` holds the IDs that depend on a source, or is None if all tracked ones do.
    """
    # While nothing observes the pass, IDs do not matter, and the totals are plain arrays.
    plain, add, total_of = rules is apply_rules and unobserved(), OPS["add"], OPS["sum"].compute
    box, unbox = (wrap, _array_of) if plain else (_same, _same)
    plus: Any = add.compute if plain else lambda x, y: run(add, (x, y), _NO_ATTRIBUTES)
    totals: dict[int, Any] = {}
    held: dict[int, _Pieces] = {}
    for target, seed in seeds:
        totals[target] = unbox(box(totals[target]) + seed if target in totals else seed)

    def finish(tensor_id: int) -> Tensor | None:
        if tensor_id in held and (pieces := held.pop(tensor_id)).pieces:
            total = totals.get(tensor_id)
            totals[tensor_id] = unbox(pieces.add_to(None if total is None else box(total)))
        total = totals.get(tensor_id) if tensor_id in sources else totals.pop(tensor_id, None)
        return None if total is None else box(total)

    def hold(tensor_id: int, shape: Shape, piece: Piece) -> None:
        pieces = held.get(tensor_id) or held.setdefault(tensor_id, _Pieces(shape))
        pieces.pieces.append(piece)
        pieces.room -= largest(piece.values.size)
        if pieces.room < 0:
            totals[tensor_id] = unbox(finish(tensor_id))

    while entries:
        entry: Any = entries.pop()
        op, input_ids, output_id, plan, gradient, _, specs, saved, out = entry
        if type(plan) is str:
            continue
        if relevant is not None:
            plan = plan_for(
                op,
                gradient,
                tuple([was and i in relevant for was, i in zip(plan.wanted, input_ids, strict=False)]),
            )
        parts: Any = None
        if output_id in held and op.name == "transpose" and output_id not in sources:
            for piece in held[output_id].take_untransposed(entry.attributes["axes"]):
                hold(input_ids[0], specs[0][0], piece)
        if type(output_id) is not int:
            g = _upstreams(entry, map(finish, output_id))
        elif plain and plan.on_arrays is not False and output_id not in held:
            g = totals.get(output_id) if output_id in sources else totals.pop(output_id, None)
            if g is not None:
                kernel = (plan is entry.plan and plan.on_arrays) or rules_on_arrays(entry, plan, g)
                parts = kernel and (kernel(g, *saved) if out is None else kernel(g, *saved, out))
                g = g if parts else wrap(g)
        else:
            g = finish(output_id)
        if g is None:
            continue
        if parts:
            found: Any = zip(plan.positions, parts)  # noqa: B905
        else:
            found = [(i, part if type(part) is Piece else unbox(part)) for i, part in rules(entry, plan, g)]
        for position, part in found:
            input_id = input_ids[position]
            shape, dtype = specs[position]
            if type(part) is Piece:
                hold(input_id, shape, part)
                continue
            if part.shape != shape and plain:
                part = total_of(part, axis=stretched_axes(part.shape, shape), keepdims=True).reshape(shape)
            if part.dtype is not dtype or not plain:
                part = unbox(fitted(box(part), shape, dtype))
            earlier = totals.get(input_id)
            if earlier is not None:
                part = plus(earlier, part) if shape or not plain else np.asarray(earlier + part)
            totals[input_id] = part
        g = part = parts = found = earlier = None
    return {source: total for source in sources if (total := finish(source)) is not None}


def _same(item: Any) -> Any:
    return item


def _upstreams(entry: Entry, parts: Iterable[Tensor | None]) -> Any:
    """The upstream of an op with several outputs, with zeros for the unused ones."""
    found = list(parts)
    if all(part is None for part in found):
        return None
    if entry.op and entry.op.runs_graphs:
        return tuple(found)
    zeros = FUNCTIONS["zeros"]
    return tuple(zeros(*out[1:]) if g is None else g for g, out in zip(found, entry.out, strict=True))
