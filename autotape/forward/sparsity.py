"""Which columns of a Jacobian each op takes part in. In the fit of a formula, most take part in few."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape.core.op import Family
from autotape.core.tensor import Array, Tensor
from autotape.tape.record import Entry, as_ids

MOST_GROWTH = 8  # of the number of ops to compile


def is_worth_writing_out(entries: Sequence[Entry], sources: Sequence[Tensor]) -> bool:
    """Whether one pass for each column, through only the ops that it reaches, halves the work of a batch."""
    total = sum(x.size for x in sources)
    if total > len(entries) or any(entry.op is None or entry.op.holds_graphs for entry in entries):
        return False
    numbers = np.split(np.arange(total), np.cumsum([x.size for x in sources])[:-1])
    views: dict[int, Array] = {x._id: own.reshape(x.shape) for x, own in zip(sources, numbers, strict=True)}
    columns = {i: _bits(own) for i, own in views.items()}
    ops = work = batched_work = 0
    for entry in entries:
        op: Any = entry.op
        if op.family is Family.VIEW and entry.input_ids[0] in views:
            views[entry.output_ids] = np.asarray(op.compute(views[entry.input_ids[0]], **entry.attributes))
            columns[entry.output_ids] = _bits(views[entry.output_ids])
            continue
        reached = functools.reduce(operator.or_, [columns.get(i, 0) for i in entry.input_ids])
        columns.update(dict.fromkeys(as_ids(entry.output_ids), reached))
        if reached and not (op.selects and op.family is Family.ELEMENTWISE):  # a sum passes a lone tangent on
            size = max(math.prod(shape) for shape, _ in entry.specs)
            ops += reached.bit_count()
            work, batched_work = work + size * reached.bit_count(), batched_work + size * total
    return ops <= MOST_GROWTH * len(entries) and 0 < 2 * work <= batched_work


def _bits(numbers: Array) -> int:
    own = numbers[tuple([slice(None) if step else slice(1) for step in numbers.strides])]  # of a broadcast
    return sum(1 << number for number in np.unique(own).tolist())
