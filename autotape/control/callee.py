"""A function that is compiled on its own, with its programs and its gradients."""

import functools
import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from autotape.control.pullback import pull_back
from autotape.control.staging import Tensors
from autotape.control.timing import TimingLink, preparing
from autotape.core.convert import operand
from autotape.core.interpreter import Interpreter
from autotape.core.placement import is_placed
from autotape.core.tensor import Array, Spec, Tensor
from autotape.core.tree import Structure, flatten
from autotape.graph.guesses import has_guesses, verified, with_guesses, without_guesses
from autotape.graph.inline import inlined
from autotape.graph.ir import Graph, Subgraph, specs_of
from autotape.graph.marks import chosen, placed_outputs, spread
from autotape.graph.prune import prune, used_inputs
from autotape.graph.tracer import Outside, trace_closed
from autotape.kernels.library.strided import Strided, with_whole_rows
from autotape.kernels.runtime.building import BUILDING
from autotape.tape.rules import cotangent_dtype

if TYPE_CHECKING:
    from autotape.compiler.program import Program

_MOST_LAYOUTS = 2  # beyond these, strides are taken to be changing, and inputs are copied


class Callee(Subgraph):
    """A function that is compiled on its own.

    One that `follows_layout` is compiled for the strides of its inputs too, and so need not copy them.
    """

    source: "functools.partial[Any] | None" = None  # of a composite: its function, with its options

    def __init__(
        self, name: str, build: Callable[[], Graph], results: list[Spec], follows_layout: bool = False
    ) -> None:
        self._follows_layout = follows_layout
        self.__name__, self._build, self.results = name, build, results
        self._may_guess = True
        self._graph: Graph | None = None
        self._programs: dict[Strided, Program] = {}
        self.derived: dict[Any, Callee] = {}
        self.pushforwards: dict[Any, Any] = {}  # see call.py
        self._behind: dict[tuple[bool, ...], list[bool]] = {}
        self.outside = Outside()
        self._placements: dict[tuple[bool, ...], list[bool]] = {}

    def placed_results(self, inputs: tuple[bool, ...]) -> list[bool]:
        if inputs not in self._placements:
            self._placements[inputs] = placed_outputs(self.graph(), inputs)
        return self._placements[inputs]

    def further_inputs(self) -> list[Tensor]:
        """What its rules take from closures, once a graph has been built."""
        return [*self.outside.tensors, *map(operand, self.outside.variables)]

    def graph(self) -> Graph:
        if self._graph is None:
            self._graph = self._build()
        return self._graph

    def with_graph(self, graph: Graph, may_guess: bool = True) -> "Callee":
        made = Callee(self.__name__, lambda: graph, specs_of(graph.outputs), self._follows_layout)
        made.is_inline, made._may_guess = self.is_inline, self._may_guess and may_guess
        made.source = self.source
        return made

    def program(self, arrays: Sequence[Array] = ()) -> "Program":
        key = with_whole_rows(arrays) if self._follows_layout else ()
        if key not in self._programs and len(self._programs) >= _MOST_LAYOUTS:
            key = ()
        if (program := self._programs.get(key)) is None:
            program = self._programs[key] = self.compiled(key)
        return program

    def launch(self, top: Interpreter, arrays: Sequence[Array]) -> list[Array]:
        program, link = self.program(arrays), top.find(TimingLink)
        return link.launch(self.__name__, program, arrays) if link else program.run(arrays)

    def compiled(self, strided: Strided) -> "Program":
        name, specialised = self.__name__, self._specialised

        def compiled(variant: Graph, exact: "Callable[[], Program] | None" = None) -> "Program":
            with preparing(name, "compile"), BUILDING, _without_collections():
                from autotape.compiler.program import Program  # late, since it loads LLVM

                return Program(specialised(variant), strided, exact)

        graph = prune(inlined(self.graph()), checks=True)
        if self._may_guess and has_guesses(graph) and self._can_guess(usual := with_guesses(graph)):
            return compiled(usual, functools.cache(lambda: compiled(without_guesses(graph))))
        return compiled(without_guesses(graph))

    # The part of a graph that is compiled. As a method, it would keep the callee alive in its programs.
    _specialised: Callable[[Graph], Graph] = staticmethod(lambda graph: graph)

    def _can_guess(self, usual: Graph) -> bool:
        return not _follows_doubts(usual)

    def inputs_behind(self, results: tuple[bool, ...]) -> list[bool]:
        if results not in self._behind:
            self._behind[results] = used_inputs(prune(self.graph(), results))
        return self._behind[results]

    def gradient(
        self,
        inputs: list[Spec],
        given: list[Spec],
        structure: Structure,
        wanted: tuple[bool, ...],
        used: tuple[bool, ...],
    ) -> "Callee":
        """From the inputs and the upstreams of the used results to the wanted gradients.

        The upstreams are a list of this `structure`, whose leaves are `given`.
        """

        def build() -> Graph:
            def backward(*tensors: Tensor) -> Tensors:
                upstreams = spread(structure.unflatten(tensors[len(inputs) :]), used)  # type: ignore[arg-type]
                found = pull_back(self.graph(), tensors[: len(inputs)], wanted, upstreams)
                return list(map(verified, flatten(found)[0]))

            return trace_closed(backward, inputs + given, name, derived.outside)

        name = f"the gradient of {self.__name__}"
        key = (wanted, used, *map(is_placed, inputs + given))
        width = len(given) // sum(used)
        results = [
            Spec(x.shape, cotangent_dtype(x.dtype)) for x in chosen(inputs, wanted) for _ in range(width)
        ]
        derived = self.derived.get(key) or self.derived.setdefault(
            key, Callee(name, build, results, self._follows_layout)
        )
        derived._may_guess = self._may_guess and width == 1  # a guessed reach holds only within its program
        derived.graph()  # so that a faulty rule raises now, and not when the program runs
        return derived

    def variant(self, name: str, build: Callable[[], Graph], results: list[Spec]) -> "Callee":
        """The same function in another form, such as batched."""
        made = Callee(name, build, results)
        made._may_guess = self._may_guess
        return made


@contextmanager
def _without_collections() -> Iterator[None]:
    """Nearly all that the compiler makes stays alive, and walking it would take a quarter of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _follows_doubts(graph: Graph) -> bool:
    """Whether it calls a program that has no guesses, and so raises no alarm either."""
    inner = [item for node in graph.nodes for item in node.inner()]
    return any(
        not item._may_guess if isinstance(item, Callee) else _follows_doubts(item.graph()) for item in inner
    )
