"""Finds the rows of a gradient that is zero elsewhere, so that a step costs nothing for the other rows."""

import math

from autotape.core.dispatch import active, run
from autotape.core.placement import is_placed
from autotape.core.primitives import ASTYPE, STOP_GRADIENT
from autotape.core.tensor import Tensor, wrap
from autotape.graph.guesses import passes_on
from autotape.graph.ir import Node, Value
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.indexing import scatter_add
from autotape.ops.rows import LARGE_TABLE, Rows, RowTensor, are_few, held_rows
from autotape.sizes.symbolic import estimate

_DEEPEST = 32


def rows_of(gradient: Tensor) -> Rows | None:
    """In a trace they are found from the ops that made it, which the compiler drops if they go unused."""
    if type(gradient) is RowTensor:
        return held_rows(gradient)
    value, top = gradient._data, active()
    if type(value) is not Value or estimate(math.prod(value.shape)) < LARGE_TABLE or is_placed(value):
        return None
    *_, tracer = top.chain()
    nodes = value.trace.nodes
    if value.trace is not tracer or any(record.is_recording(gradient) for record in top.records):
        return None
    return _traced(value, {x: node for node in nodes for x in node.outputs}, _DEEPEST)


def _traced(value: Value, producers: dict[Value, Node], depth: int) -> Rows | None:
    if not depth or (node := producers.get(value)) is None:
        return None
    op, given = node.op, [wrap(x if x.constant is None else x.constant) for x in node.inputs]
    if op.is_(scatter_add):
        is_of_rows = len(given) == 2 and are_few(given[1].size, value.shape)
        return Rows.of(given[0], given[1], value.shape) if is_of_rows else None
    tables = [i for i, x in enumerate(given) if x.ndim]
    if len(tables) == 1:
        is_divided = op.is_(ew.divide) and tables == [0]
        keeps_zero = (
            is_divided or passes_on(op) or op.is_(ew.multiply, ew.negative, ew.copy_op, ASTYPE, STOP_GRADIENT)
        )
    else:
        keeps_zero = op.resolves_doubt or op.is_(ew.add, ew.subtract)
    if not keeps_zero or any(given[i].shape != value.shape for i in tables):
        return None
    found = [_traced(node.inputs[i], producers, depth - 1) for i in tables]

    def applied(*parts: Tensor) -> Tensor:
        own = dict(zip(tables, parts, strict=True))
        return run(op, tuple([own.get(i, x) for i, x in enumerate(given)]), node.attributes)

    if found[0] is None or found[-1] is None:
        return None
    return found[0].mapped(applied) if len(found) == 1 else found[0].beside(found[-1], applied)
