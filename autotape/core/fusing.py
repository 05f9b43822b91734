"""Runs a small function of elementwise ops as one kernel, without leaving eager execution."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.core.convert import operand
from autotape.core.dispatch import active
from autotape.core.graph import Graph, Value
from autotape.core.registry import Family, Spec
from autotape.core.tensor import Array, Tensor, TensorLike, wrap
from autotape.core.tracing import trace_closed
from autotape.kernels.maps import Map, Step, dispatcher, has_formula

Tensors = Callable[..., Sequence[Tensor]]


def fuse(function: Tensors) -> Callable[..., Sequence[Array] | None]:
    """`function` on arrays, which broadcast. The result is None where no kernel can compute it."""

    def map_for(dtypes: Sequence[np.dtype[Any]]) -> Map | None:
        real = all(dtype.kind != "c" for dtype in dtypes)
        return (
            _as_map(trace_closed(function, [Spec((), dtype) for dtype in dtypes], "a fused rule"))
            if real
            else None
        )

    return dispatcher(map_for)


def fused(function: Tensors) -> Tensors:
    """Decorates a pure function of elementwise ops, whose results all have the broadcast shape."""
    kernel = functools.cache(lambda: fuse(function))  # which starts the runtime

    name = function.__name__.strip("_")

    def run(*arrays: Array) -> Sequence[Array] | None:
        return kernel()(*arrays)

    @functools.wraps(function)
    def call(*inputs: TensorLike) -> Sequence[Tensor]:
        tensors = list(map(operand, inputs))
        arrays = active().shortcut(name, run, [tensor._data for tensor in tensors])
        return function(*tensors) if arrays is None else list(map(wrap, arrays))

    return call


def _as_map(graph: Graph) -> Map | None:
    slots = {value: position for position, value in enumerate(graph.inputs)}
    steps: list[Step] = []

    def add(value: Value, step: Step) -> int:
        slots[value] = len(graph.inputs) + len(steps)
        steps.append(step)
        return slots[value]

    def slot(value: Value) -> int:
        if value.constant is None:
            return slots[value]
        return add(value, Step("constant", (), value.dtype, value.constant.item()))

    for node in graph.nodes:
        (output, *others), dtypes = node.outputs, [value.dtype for value in node.inputs]
        if others or node.op.family is not Family.ELEMENTWISE or node.op.body:
            return None
        if not has_formula(node.op.name, dtypes, output.dtype):
            return None
        add(output, Step(node.op.name, tuple(map(slot, node.inputs)), output.dtype))
    if not all(has_formula("copy", [value.dtype], value.dtype) for value in (*graph.inputs, *graph.outputs)):
        return None
    outputs = tuple(map(slot, graph.outputs))
    return Map(tuple(value.dtype for value in graph.inputs), tuple(steps), outputs)
