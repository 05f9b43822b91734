"""Runs a small function of elementwise ops as one kernel, without leaving eager execution."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.core.op import Family
from autotape.core.tensor import Array, Spec, Tensor
from autotape.graph.inline import inlined
from autotape.graph.ir import Graph, Value
from autotape.graph.tracer import trace_closed
from autotape.kernels.library.elementwise import Instruction, Map, dispatcher, has_formula

Elementwise = Callable[..., Sequence[Tensor]]


def fuse(function: Elementwise) -> Callable[..., Sequence[Array] | None]:
    """`function` on arrays, which broadcast. The result is None where no kernel can compute it."""

    def map_for(dtypes: Sequence[np.dtype[Any]]) -> Map | None:
        real = all(dtype.kind != "c" for dtype in dtypes)
        return (
            _as_map(inlined(trace_closed(function, [Spec((), dtype) for dtype in dtypes], "a fused rule")))
            if real
            else None
        )

    return dispatcher(map_for)


def _as_map(graph: Graph) -> Map | None:
    slots = {value: position for position, value in enumerate(graph.inputs)}
    steps: list[Instruction] = []

    def add(value: Value, step: Instruction) -> int:
        slots[value] = len(graph.inputs) + len(steps)
        steps.append(step)
        return slots[value]

    def slot(value: Value) -> int:
        if value.constant is None:
            return slots[value]
        return add(value, Instruction("constant", (), value.dtype, value.constant.item()))

    for node in graph.nodes:
        (output, *others), dtypes = node.outputs, [value.dtype for value in node.inputs]
        if others or node.op.family is not Family.ELEMENTWISE or node.op.formula is None:
            return None
        if not has_formula(node.op.formula, dtypes, output.dtype):
            return None
        add(output, Instruction(node.op.formula, tuple(map(slot, node.inputs)), output.dtype))
    if not all(has_formula("copy", [value.dtype], value.dtype) for value in (*graph.inputs, *graph.outputs)):
        return None
    outputs = tuple(map(slot, graph.outputs))
    return Map(tuple(value.dtype for value in graph.inputs), tuple(steps), outputs)
