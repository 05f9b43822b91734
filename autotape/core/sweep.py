"""The backward sweep: one loop over a tape's entries, last to first."""

from collections.abc import Collection, Iterable
from typing import Any

from autotape.core.dispatch import run
from autotape.core.pieces import Pieces
from autotape.core.record import Entries, Entry, Plan, as_entry, plan_for
from autotape.core.registry import FUNCTIONS, OPS, Shape
from autotape.core.rules import Piece, Rules, cotangent_dtype, fitted
from autotape.core.sizes import largest
from autotape.core.tensor import Tensor


class Sweep:
    """Adds up gradients with ops, which the chain sees.

    `relevant` holds the IDs that depend on a source, or is None if all tracked ones do.
    """

    def __init__(self, sources: Collection[int], relevant: set[int] | None, rules: Rules) -> None:
        self.sources, self.relevant, self.rules = sources, relevant, rules
        self.totals: dict[int, Any] = {}
        self.held: dict[int, Pieces] = {}

    def run(self, entries: Entries, seeds: Iterable[tuple[int, Tensor]]) -> dict[int, Tensor]:
        """The gradients of those sources that get one. Empties `entries`, to free what they saved."""
        for target, seed in seeds:
            self.add(target, seed)
        self.consume(entries)
        return {source: total for source in self.sources if (total := self.finish(source)) is not None}

    def consume(self, entries: Entries) -> None:
        for entry in map(as_entry, entries.drain()):
            if type(entry.plan) is not str:
                self.step(entry, entry.plan if self.relevant is None else self.narrowed(entry))

    def narrowed(self, entry: Entry) -> Plan:
        relevant: Any = self.relevant
        wanted = [was and i in relevant for was, i in zip(entry.plan.wanted, entry.input_ids, strict=False)]
        return plan_for(entry.op, entry.gradient, tuple(wanted))  # type: ignore[arg-type]

    def step(self, entry: Entry, plan: Plan) -> None:
        if (g := self.upstream(entry)) is not None:
            self.pass_on(entry, plan, g)

    def upstream(self, entry: Any) -> Any:
        """The gradient of the entry's output, a tuple for several, or None."""
        output_id = entry.output_ids
        if output_id in self.held and entry.op.name == "transpose" and output_id not in self.sources:
            for piece in self.held[output_id].take_untransposed(entry.attributes["axes"]):
                self.hold(entry.input_ids[0], entry.specs[0][0], piece)
        if type(output_id) is not tuple:
            return self.finish(output_id)
        return _upstreams(entry, map(self.finish, output_id))

    def pass_on(self, entry: Entry, plan: Plan, g: Any) -> None:
        for position, part in self.rules(entry, plan, g):
            shape, dtype = entry.specs[position]
            if type(part) is Piece:
                self.hold(entry.input_ids[position], shape, part)
            else:
                self.add(entry.input_ids[position], fitted(part, shape, dtype))

    def add(self, tensor_id: int, part: Tensor) -> None:
        earlier = self.totals.get(tensor_id)
        self.totals[tensor_id] = part if earlier is None else run(OPS["add"], (earlier, part), {})

    def take(self, tensor_id: int) -> Tensor | None:
        return self.totals.pop(tensor_id, None)

    def hold(self, tensor_id: int, shape: Shape, piece: Piece) -> None:
        pieces = self.held.get(tensor_id) or self.held.setdefault(tensor_id, Pieces(shape))
        pieces.pieces.append(piece)
        pieces.room -= largest(piece.values.size)
        if pieces.room < 0:
            self.held[tensor_id] = Pieces(shape)
            self.add(tensor_id, pieces.add_to(self.take(tensor_id)))

    def finish(self, tensor_id: int) -> Tensor | None:
        """The whole gradient, which is kept only if it is a source's."""
        total, pieces = self.take(tensor_id), self.held.pop(tensor_id, None)
        if pieces and pieces.pieces:
            total = pieces.add_to(total)
        if total is not None and tensor_id in self.sources:
            self.add(tensor_id, total)
        return total


def _upstreams(entry: Entry, parts: Iterable[Tensor | None]) -> Any:
    """The upstream of an op with several outputs, with zeros for the unused ones."""
    found = list(parts)
    if all(part is None for part in found):
        return None
    if entry.op and entry.op.runs_graphs:
        return tuple(found)
    zeros = FUNCTIONS["zeros"]
    return tuple(
        zeros(shape, cotangent_dtype(dtype)) if g is None else g
        for g, (_, shape, dtype) in zip(found, entry.out, strict=True)
    )
