"""What the batching rules of control flow share. They trace their graphs again, with the batch inside."""

from collections.abc import Sequence
from typing import Any

from autotape.control.staging import Tensors, Trace, trace
from autotape.core.tensor import Tensor
from autotape.graph.evaluate import replay
from autotape.graph.ir import Graph
from autotape.graph.tracer import Tracer
from autotape.ops.batching import Batch
from autotape.ops.numpy.elementwise import where


def traced_batch(function: Any, specs: Sequence[Any] = ()) -> Trace:
    return trace(function, specs, Tracer("a batched loop or branch"))


def replay_batch(batch: Batch, graph: Graph, inputs: Tensors, marks: list[bool]) -> list[Tensor]:
    """The outputs, whole where marked. Any that differs between examples gets marked."""
    outputs = batch.call(replay, graph, inputs)
    marks[:] = [marked or batch.holds(output) for marked, output in zip(marks, outputs, strict=True)]
    return batch.wholes(outputs, marks)


def by_example(chosen: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return where(chosen.reshape(chosen.shape + (1,) * (x.ndim - 1)), x, y)


def replay_chosen(batch: Batch, graph: Graph, inputs: Tensors, chosen: Tensor) -> list[Tensor]:
    """The whole outputs, right for the chosen examples, of which there is at least one.

    The others run as copies of a chosen one. On their own inputs they could fail, loop forever or make a NaN.
    """
    model = chosen.argmax() if batch.size else None
    safe = [
        batch.example(by_example(chosen, batch.whole(x), batch.whole(x)[model]))
        if batch.holds(x) and batch.size
        else x
        for x in inputs
    ]
    return replay_batch(batch, graph, safe, [True] * len(graph.outputs))
