"""Where the gradient of one source can go on a tape, and the ops at which it stops."""

from collections.abc import Iterable, Iterator
from typing import Any

from autotape.core.op import ZERO_SLOPE, Op
from autotape.diagnosis.history import History
from autotape.graph.ir import Graph
from autotape.graph.marks import chosen
from autotape.graph.prune import prune
from autotape.tape.record import FLAT, Cut, Entry, Inside, as_ids


class GradientPaths:
    def __init__(self, history: History, source: int) -> None:
        self._history, self._source = history, source
        # For each ID that is reached: the length of the shortest path, its last entry, and the ID before.
        self.reached: dict[int, tuple[int, Any, int]] = {source: (0, None, source)}
        for entry in history.entries:
            known = [i for i in entry.input_ids if i in self.reached]
            if known and type(entry.plan) is not str and not _is_flat_on_reals(entry):
                nearest = min(known, key=lambda i: self.reached[i][0])
                outputs = history.tracked.intersection(self._passed(entry))
                self.reached.update(dict.fromkeys(outputs, (self.reached[nearest][0] + 1, entry, nearest)))

    def _passed(self, entry: Entry) -> list[int]:
        outputs = as_ids(entry.output_ids)
        notes = [(i, cut.detail) for i in outputs if (cut := self._history.record.cuts.get(i))]
        if not notes:
            return list(outputs)
        varying = notes[0][1].varies(self._marks(notes[0][1]))
        return [i for i, inside in notes if varying[inside.position]]

    def _marks(self, inside: Inside) -> list[bool]:
        return [i in self.reached for i in inside.input_ids]

    def path(self, targets: Iterable[int]) -> list[Entry] | None:
        """The shortest chain of entries that carries a gradient."""
        place, path = next((target for target in targets if target in self.reached), None), []
        if place is None:
            return None
        while place != self._source:
            _, entry, place = self.reached[place]
            path.append(entry)
        return path[::-1]

    def stops(self, targets: Iterable[int]) -> list[tuple[Op, Cut]]:
        """Each op that cuts a path to the targets, and its note. Comparisons come last."""
        leading, cuts, found = set(targets), self._history.record.cuts, list[tuple[Op, Cut]]()
        for entry in reversed(self._history.entries):
            outputs = leading.intersection(as_ids(entry.output_ids))
            leading.update(entry.input_ids if outputs else ())
            if not (outputs and entry.op and any(i in self.reached for i in entry.input_ids)):
                continue
            if type(entry.plan) is str:
                found += [(entry.op, cut) for cut in [cuts.get(as_ids(entry.output_ids)[0])] if cut]
            elif _is_flat_on_reals(entry):
                found.append((entry.op, Cut(FLAT, None)))
            else:
                for cut in filter(None, map(cuts.get, outputs - self.reached.keys())):
                    found += [(op, cut) for op in self._cutting_inside(cut.detail)]
        found.reverse()
        return sorted(found, key=lambda pair: pair[1].how == "integer" and pair[1].detail.kind == "b")

    def _cutting_inside(self, inside: Inside) -> Iterator[Op]:
        for whole in inside.graphs:
            graph = prune(whole, [i == inside.position for i in range(len(whole.outputs))])
            yield from _cutting_ops(graph, self._marks(inside)[-len(graph.inputs) :])


def _is_flat_on_reals(entry: Entry) -> bool:
    return bool(entry.op and entry.op.is_flat_on_reals and entry.specs[0][1].kind == "f")


def _cutting_ops(graph: Graph, marks: list[bool]) -> Iterator[Op]:
    reached = set(chosen(graph.inputs, marks) if len(marks) == len(graph.inputs) else graph.inputs)
    for node in graph.nodes:
        if reached.isdisjoint(node.inputs):
            continue
        if node.op.gradient is ZERO_SLOPE or not any(x.dtype.kind in "fc" for x in node.outputs):
            yield node.op
        else:
            reached.update(node.outputs)
