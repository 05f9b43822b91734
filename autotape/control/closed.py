"""A function that is traced once, for a solver that calls it many times."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from autotape.control.staging import Staged, trace
from autotape.core.convert import operand
from autotape.core.tensor import Shaped, Tensor, TensorLike
from autotape.errors import NotCompilableError
from autotape.graph.evaluate import replay
from autotape.graph.ir import Graph
from autotape.graph.tracer import Tracer


@dataclass(frozen=True, eq=False)
class Closed:
    """The graph takes all that the function took from outside, `shared`, and then its arguments."""

    graph: Graph
    shared: Sequence[Tensor]

    def __call__(self, *arguments: TensorLike) -> Tensor:
        return replay(self.graph, [*self.shared, *map(operand, arguments)])[0]


def closed(f: Callable[..., Tensor], specs: Sequence[Shaped], title: str) -> Closed:
    staged = Staged(trace(lambda *arguments: [f(*arguments)], specs, Tracer(title)))
    if staged.written:
        raise NotCompilableError(f"{title} assigns a Variable or draws random numbers. Do that outside.")
    return Closed(staged.graphs[0], staged.shared())
