"""Running a Graph again: as ops on tensors, so that tapes and other links see it, or on plain arrays."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autotape.core.backward import Upstream
from autotape.core.dispatch import Inputs, Interpreter, active, interpreting, run
from autotape.core.doubt import Cotangent
from autotape.core.graph import Graph, Value, chosen, through_carries
from autotape.core.registry import FUNCTIONS, OPS, ZERO_SLOPE, Attributes, Op
from autotape.core.reruns import graph_for_rerun
from autotape.core.rules import cotangent_dtype
from autotape.core.tape import InnerTape
from autotape.core.tensor import Array, Tensor, wrap
from autotape.core.tree import tree_map


def replay(graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
    tensors = dict(zip(graph.inputs, inputs, strict=True))

    def tensor_of(value: Value) -> Tensor:
        return tensors[value] if value.constant is None else wrap(value.constant)

    def translate(tensor: Tensor) -> Tensor:
        if type(tensor._data) is Value and tensor._data in tensors:
            return tensors[tensor._data]
        if tensor._id in graph.captured:
            return tensors[graph.captured[tensor._id]]
        return graph.enclosing(tensor) if graph.enclosing else tensor

    for node in graph.nodes:
        attributes = node.attributes
        if node.op.name == "custom_gradient":
            attributes = {**attributes, "backward": translating(attributes["backward"], translate)}
        elif node.op.runs_graphs:
            attributes = {k: _within(v, translate) if type(v) is Graph else v for k, v in attributes.items()}
        result = run(node.op, tuple(map(tensor_of, node.inputs)), attributes)
        tensors.update(zip(node.outputs, result if node.returns_tuple else (result,), strict=True))
    return list(map(tensor_of, graph.outputs))


def _within(graph: Graph, translate: Callable[[Tensor], Tensor]) -> Graph:
    earlier = graph.enclosing
    return replace(graph, enclosing=(lambda tensor: translate(earlier(tensor))) if earlier else translate)


class _Translator(Interpreter):
    def __init__(self, below: Interpreter, translate: Callable[[Tensor], Tensor]) -> None:
        super().__init__(below)
        self.translate = translate

    def apply(self, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
        return self.below.apply(op, tuple(map(self.translate, inputs)), attributes)


def translating(backward: Callable[..., Any], translate: Callable[[Tensor], Tensor]) -> Callable[..., Any]:
    """A custom gradient closes over the tensors of the trace. Give it those of this run in their place."""

    def translated(upstreams: Any, wanted: Any) -> Any:
        with interpreting(_Translator(active(), translate)):
            return tree_map(translate, list(backward(upstreams, wanted)))

    return standing_for(backward, translated)


def standing_for(backward: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    """`wrapper`, which takes `Cotangent`s if `backward` does."""
    if hasattr(backward, "singularity"):
        wrapper.__dict__["singularity"] = backward.singularity
    return wrapper


def evaluate(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    arrays = dict(zip(graph.inputs, inputs, strict=True))

    def array_of(value: Value) -> Array:
        return arrays[value] if value.constant is None else value.constant

    for node in graph.nodes:
        result = node.op.compute(*map(array_of, node.inputs), **node.attributes)
        arrays.update(
            zip(node.outputs, map(np.asarray, result if node.returns_tuple else (result,)), strict=True)
        )
    return list(map(array_of, graph.outputs))


def pull_back(
    graph: Graph, inputs: Sequence[Tensor], wanted: Sequence[bool], upstreams: Sequence[Upstream | None]
) -> list[Any]:
    """The gradients of the wanted inputs, as `Cotangent`s if the upstreams are. None contributes nothing."""
    aliases = [run(OPS["copy"], (tensor,), {}) for tensor in inputs]
    sources = chosen(aliases, wanted)
    with InnerTape(watch_accessed_variables=False) as tape:
        tape.watch(sources)
        outputs = replay(graph_for_rerun(graph), aliases)
    found = tape.pull_back(outputs, sources, upstreams)
    return [no_gradient(x, upstreams) if g is None else g for x, g in zip(sources, found, strict=True)]


def no_gradient(x: Tensor, upstreams: Sequence[Upstream | None]) -> Upstream:
    """Zeros for `x`, of the kind that the upstreams are."""
    zeros = FUNCTIONS["zeros"](x.shape, cotangent_dtype(x.dtype))
    return Cotangent(zeros, zeros, zeros) if Cotangent in map(type, upstreams) else zeros


def varying(graph: Graph, inputs: Sequence[bool]) -> list[bool]:
    """Which outputs a gradient could reach the marked inputs from."""
    reached = {value for value, marked in zip(graph.inputs, inputs, strict=True) if marked}
    for node in graph.nodes:
        if node.op.gradient is not ZERO_SLOPE and not reached.isdisjoint(node.inputs):
            reached.update(value for value in node.outputs if value.dtype.kind in "fc")
    return [value in reached and value.dtype.kind in "fc" for value in graph.outputs]


def varying_in_loop(body: Graph, inputs: Sequence[bool], shared: int, carries: int) -> list[bool]:
    """The marks of a loop body's inputs, once they have spread through its carries."""
    return through_carries(lambda marks: varying(body, marks), inputs, shared, carries)[0]
