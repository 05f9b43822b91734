"""What the forward rules of control flow share. They trace their graphs again, with the tangents inside.

A rule takes the inputs, their tangents, whether the op has run before, and the attributes. It gives the
results and their tangents.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

from autotape.control.staging import Tensors
from autotape.core.tensor import Shaped, Tensor
from autotape.forward.link import pushforward
from autotape.forward.tangents import Carried, Tangent, reach_of, zero_tangent
from autotape.graph.evaluate import replay
from autotape.graph.ir import Graph
from autotape.graph.reruns import graph_for_rerun

T = TypeVar("T")
Pushed = tuple[Tensors, Sequence[Carried]]


def push_through(graph: Graph, inputs: Tensors, tangents: Sequence[Carried], is_rerun: bool) -> Pushed:
    graph = graph_for_rerun(graph) if is_rerun else graph
    return pushforward(lambda: replay(graph, inputs), inputs, tangents)


def moving(tangents: Sequence[Carried]) -> list[bool]:
    return [tangent is not None for tangent in tangents]


class Slots:
    """Lays out the tangents of some values as further tensors: a value and a reach for each that is marked.

    A slot that has once been given an error holds that from then on, and takes no tensors.
    """

    def __init__(self, marks: Sequence[bool]) -> None:
        self._kinds: list[bool | Exception] = list(marks)

    def __len__(self) -> int:
        return 2 * self._kinds.count(True)

    def pack(self, values: Sequence[Shaped], tangents: Sequence[Carried]) -> list[Tensor]:
        tensors = []
        for i, (value, tangent) in enumerate(zip(values, tangents, strict=True)):
            if isinstance(tangent, Exception) and not isinstance(self._kinds[i], Exception):
                self._kinds[i] = tangent
            if self._kinds[i] is True:
                present = tangent if isinstance(tangent, Tangent) else zero_tangent(value)
                tensors += [present.value, reach_of(present)]
        return tensors

    def unpack(self, tensors: Tensors) -> list[Carried]:
        given = iter(tensors)
        return [Tangent(next(given), next(given)) if kind is True else kind or None for kind in self._kinds]

    def settled(self, trace: Callable[[], T]) -> T:
        """Traces again for as long as that finds more errors."""
        while True:
            before, traced = len(self), trace()
            if len(self) == before:
                return traced
