"""A tape's record as diagnosis reads it, before or after the gradient has used the record up."""

import itertools
import operator
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from autotape.core.record import Entry, Record

# An entry without its arrays, and without its attributes, which may hold closures.
_OUTLINE = operator.itemgetter(0, 1, 2, 3, 6)


def outline_of(record: Record) -> tuple[list[Any], set[int]]:
    """Every gradient pays for this, so the list is flat: it adds no object for the garbage collector."""
    return list(itertools.chain.from_iterable(map(_OUTLINE, record.entries))), record.tracked


class History(NamedTuple):
    record: Record
    entries: list[Entry]
    tracked: set[int]
    opened_at: int  # the tensors of the `with` block have IDs between these two
    closed_at: float

    @classmethod
    def of(cls, record: Record, outline: Any, opened_at: int, closed_at: float) -> "History":
        if outline is None:
            return cls(record, record.entries, record.tracked, opened_at, closed_at)
        rows = zip(*[iter(outline[0])] * 5, strict=True)
        entries = [Entry(op, inputs, outputs, plan, specs=specs) for op, inputs, outputs, plan, specs in rows]
        return cls(record, entries, outline[1], opened_at, closed_at)


def kept_bytes(record: Record) -> Counter[str]:
    """The memory that the entries keep alive, by the op that first saved it. Variables do not count."""
    seen = {id(base) for variable in record.variables.values() for base in _bases(variable._data)}
    kept = Counter[str]()
    for entry in record.entries:
        outputs = [part[0] for part in entry.out] if type(entry.out) is list else [entry.out]
        for base in itertools.chain.from_iterable(map(_bases, (*entry.saved, *outputs))):
            if id(base) not in seen and entry.op:
                seen.add(id(base))
                kept[entry.op.name] += base.nbytes
    return kept


def arrays_in(data: Any) -> list[Any]:
    """The arrays behind a tensor: its own, a batch's, those of the replicas, or none if it is traced."""
    if hasattr(data, "whole"):
        return arrays_in(data.whole._data)
    return [data] if type(data) is np.ndarray else list(getattr(data, "parts", ()))


def _bases(data: Any) -> list[Any]:
    return [array.base if type(array.base) is np.ndarray else array for array in arrays_in(data)]
