"""Entries for ops that run only once the backward pass has begun."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from autotape.core.dispatch import active, interpreting
from autotape.core.interpreter import Interpreter
from autotape.core.op import Attributes, Inputs, Op, Result
from autotape.core.tensor import Shape
from autotape.ops.numpy.elementwise import copy_op
from autotape.tape.record import Entry, Record, plan_for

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
