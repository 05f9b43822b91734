"""Entries for ops that run only once the backward pass has begun."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from autotape.core.dispatch import active, interpreting
from autotape.core.interpreter import Interpreter
from autotape.core.op import Attributes, Inputs, Op, Result
from autotape.core.registry import overriding
from autotape.core.tensor import Shape, wrap
from autotape.graph.evaluate import replay
from autotape.graph.ir import composite_graph
from autotape.graph.marks import chosen
from autotape.ops.numpy.elementwise import copy_op
from autotape.tape.paths import reached_from
from autotape.tape.record import Entries, Entry, Record, RulePlan, plan_for

T = TypeVar("T")


class _Noting(Interpreter):
    def __init__(self, below: Interpreter, tracked: set[int]) -> None:
        super().__init__(below)
        self.record = Record(watches_variables=False)
        self.record.tracked = tracked

    def apply(self, op: Op, inputs: Inputs, attributes: Attributes) -> Result:
        result = self.below.apply(op, inputs, attributes)
        self.record.note(op, inputs, attributes, result)
        return result


def recorded(function: Callable[[], T], tracked: set[int]) -> tuple[T, list[Entry]]:
    link = _Noting(active(), tracked)
    with interpreting(link):
        return function(), list(link.record.entries)


def copying(origin: int, result: int, spec: tuple[Shape, np.dtype[Any]]) -> Entry:
    op = copy_op.op
    return Entry(op, (origin,), result, plan_for(op, op.gradient, (True,)), op.gradient, specs=(spec,))


def without_composites(entries: Entries, relevant: set[int] | None) -> Iterator[Entry]:
    """Each composite runs again, op by op. The compiler merges those ops with the forward pass's."""
    for entry in entries:
        graph = (
            composite_graph(entry.op, entry.attributes) if entry.op and type(entry.plan) is RulePlan else None
        )
        if graph is None:
            yield entry
            continue
        inputs = [wrap(data, i or None) for data, i in zip(entry.saved, entry.input_ids, strict=True)][1:]
        tracked = set(chosen(entry.input_ids, entry.plan.wanted))
        with overriding({}):
            results, added = recorded(functools.partial(replay, graph, inputs), tracked)
        for result, output_id in zip(results, entry.output_ids, strict=True):
            if result._id in tracked:
                added.append(copying(result._id, output_id, (result.shape, result.dtype)))
        if relevant is not None:
            relevant.update(reached_from(added, relevant.intersection(entry.input_ids)))
        yield from added
