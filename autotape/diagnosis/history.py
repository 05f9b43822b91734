"""A tape's record as diagnosis reads it, before or after the gradient has used the record up."""

import itertools
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from autotape.core.tensor import arrays_in
from autotape.tape.record import Entries, Record


class History(NamedTuple):
    record: Record
    entries: Entries
    tracked: set[int]
    opened_at: int  # the tensors of the `with` block have IDs between these two
    closed_at: float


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


def _bases(data: Any) -> list[Any]:
    return [array.base if type(array.base) is np.ndarray else array for array in arrays_in(data)]
