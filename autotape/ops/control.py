"""Ops that run graphs: loops, branches and calls. The functions here take flat lists of tensors."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.core import placement
from autotape.core.convert import operand
from autotape.core.dispatch import active
from autotape.core.graph import Graph, chosen, spread
from autotape.core.guesses import has_guesses, verified, with_guesses, without_guesses
from autotape.core.linearity import TRANSPOSING, transposing
from autotape.core.prune import prune, used_inputs
from autotape.core.registry import Family, Spec
from autotape.core.replay import evaluate, pull_back, varying, varying_in_loop
from autotape.core.rules import cotangent_dtype
from autotape.core.sizes import is_parallel, like, local
from autotape.core.staging import Staged, Trace, trace
from autotape.core.tensor import BORROWED, HOOKS, Array, Tensor, wrap
from autotape.core.tracing import Outside, Tracer, trace_closed
from autotape.core.tree import Structure, flatten
from autotape.errors import TraceError
from autotape.kernels.strided import with_whole_rows
from autotape.ops.declare import primitive

Tensors = Sequence[Tensor]
_MOST_LAYOUTS = 2  # beyond these, strides are taken to be changing, and inputs are copied
NO_BOUND = wrap(np.array(0), BORROWED)  # for a call whose graph depends on none


def specs_of(items: Sequence[Any]) -> list[Spec]:
    return [Spec(item.shape, item.dtype) for item in items]


def row_specs(xs: Sequence[Any]) -> list[Spec]:
    return [Spec(like(x.shape, x.shape[1:]), x.dtype) for x in xs]


def _scan_specs(
    *inputs: Any, body: Graph, shared: int, carries: int, length: int, reverse: bool
) -> list[Spec]:
    stacked = [Spec((length, *y.shape), y.dtype) for y in body.outputs[carries:]]
    return specs_of(body.outputs[:carries]) + stacked


@primitive("scan", Family.OPAQUE, runs_graphs=True, infer=_scan_specs, placement=placement.of_scan)
def scan_op(*inputs: Array, body: Graph, shared: int, carries: int, length: int, reverse: bool) -> Any:
    """`body` takes the shared inputs, the carries and a row of the others; it gives carries and rows."""
    carry, xs = inputs[shared : shared + carries], inputs[shared + carries :]
    ys = [np.empty((length, *y.shape), y.dtype) for y in body.outputs[carries:]]
    for i in range(length)[:: -1 if reverse else 1]:
        results = evaluate(body, [*inputs[:shared], *carry, *[x[i, ...] for x in xs]])
        carry = tuple(results[:carries])
        for y, row in zip(ys, results[carries:], strict=True):
            y[i] = row
    return (*carry, *ys)


@primitive(
    "cond",
    Family.OPAQUE,
    runs_graphs=True,
    infer=lambda *_, if_true, if_false: specs_of(if_true.outputs),
    placement=placement.of_cond,
)
def cond_op(*inputs: Array, if_true: Graph, if_false: Graph) -> Any:
    """The first input chooses the graph that gets the others."""
    return tuple(evaluate(if_true if inputs[0] else if_false, inputs[1:]))


@primitive(
    "while_loop",
    Family.OPAQUE,
    runs_graphs=True,
    infer=lambda *_, test, body: [*specs_of(body.outputs), Spec((), np.dtype(np.int64))],
    placement=placement.of_while,
)
def while_op(*inputs: Array, test: Graph, body: Graph) -> Any:
    """The last inputs are the carries. The results are the final carries and the number of steps."""
    values, steps = list(inputs), 0
    shared = len(values) - len(body.outputs)
    while evaluate(test, values)[0]:
        values[shared:], steps = evaluate(body, values), steps + 1
    return (*values[shared:], np.int64(steps))


class Callee:
    """A function that is compiled on its own. Its graph may depend on a bound that is known only at run time.

    The gradient of a `while_loop` needs that: it is a scan over at least as many steps as the loop took.
    One that `follows_layout` is compiled for the strides of its inputs too, and so need not copy them.
    """

    def __init__(
        self, name: str, build: Callable[[int], Graph], results: list[Spec], follows_layout: bool = False
    ) -> None:
        self._follows_layout = follows_layout
        self.__name__, self._build, self.results = name, build, results
        self._may_guess = True
        self._replica: int | None = None  # the one whose part of the graph is compiled
        self._graphs: dict[int, Graph] = {}
        self._programs: dict[Any, Any] = {}
        self.derived: dict[Any, Callee] = {}
        self._behind: dict[tuple[bool, ...], list[bool]] = {}
        self.outside = Outside()
        self._versions: dict[int, Callee] = {}
        self._placements: dict[tuple[bool, ...], list[bool]] = {}

    def on_replica(self, replica: int) -> "Callee":
        if replica not in self._versions:
            results = [Spec(local(result.shape, replica), result.dtype) for result in self.results]
            self._versions[replica] = version = Callee(self.__name__, self.graph, results)
            version._may_guess, version._replica = self._may_guess, replica
        return self._versions[replica]

    def parallel_results(self, inputs: tuple[bool, ...]) -> list[bool]:
        if inputs not in self._placements:
            self._placements[inputs] = placement.parallel_outputs(self.graph(0), inputs)
        return self._placements[inputs]

    def further_inputs(self) -> list[Tensor]:
        """What its rules take from closures, once a graph has been built."""
        return [*self.outside.tensors, *map(operand, self.outside.variables)]

    def graph(self, bound: int) -> Graph:
        rounded = _rounded_up(bound)
        if rounded not in self._graphs:
            self._graphs[rounded] = self._build(rounded)
        return self._graphs[rounded]

    def program(self, bound: int, arrays: Sequence[Array] = ()) -> Any:
        key = _rounded_up(bound), with_whole_rows(arrays) if self._follows_layout else ()
        if key not in self._programs and len(self._programs) >= _MOST_LAYOUTS:
            key = key[0], ()
        if key not in self._programs:
            self._programs[key] = self._compiled(self.graph(bound), key[1])
        return self._programs[key]

    def _compiled(self, graph: Graph, strided: Any) -> Any:
        name, replica = self.__name__, self._replica

        def compiled(variant: Graph, exact: Any = None) -> Any:
            with active().preparing(name, "compile"):
                own = variant if replica is None else variant.on_replica(replica)
                return HOOKS["compile"](own, strided, exact)

        if self._may_guess and has_guesses(graph := prune(graph, checks=True)):
            usual = with_guesses(graph)
            if not _follows_doubts(usual) and (replica is None or placement.fails_together(usual)):
                return compiled(usual, functools.cache(lambda: compiled(without_guesses(graph))))
        return compiled(without_guesses(graph))

    @property
    def widest(self) -> int:
        return self.graph(0).widest

    @property
    def has_branches(self) -> bool:
        return self.graph(0).has_branches

    def inputs_behind(self, results: tuple[bool, ...]) -> list[bool]:
        if results not in self._behind:
            self._behind[results] = used_inputs(prune(self.graph(0), results))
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

        The upstreams are a list of this `structure`, with the leaves `given`: tensors, or `Cotangent`s.
        """

        def build(bound: int) -> Graph:
            def backward(*tensors: Tensor) -> Tensors:
                upstreams = spread(structure.unflatten(tensors[len(inputs) :]), used)  # type: ignore[arg-type]
                graph = self.graph(bound)
                with transposing(is_dummy):
                    found = pull_back(graph, tensors[: len(inputs)], wanted, upstreams)
                return list(map(verified, flatten(found)[0]))

            return trace_closed(backward, inputs + given, name, derived.outside)

        name, is_dummy = f"the gradient of {self.__name__}", TRANSPOSING.get()
        key = (wanted, used, is_dummy, *map(is_parallel, inputs + given))
        width = len(given) // sum(used)
        results = [
            Spec(x.shape, cotangent_dtype(x.dtype)) for x in chosen(inputs, wanted) for _ in range(width)
        ]
        derived = self.derived.get(key) or self.derived.setdefault(
            key, Callee(name, build, results, self._follows_layout)
        )
        derived._may_guess = self._may_guess and width == 1  # a guessed reach holds only within its program
        derived.graph(0)  # so that a faulty rule raises now, and not when the program runs
        return derived

    def variant(self, name: str, build: Callable[[int], Graph], results: list[Spec]) -> "Callee":
        """The same function in another form, such as batched."""
        made = Callee(name, build, results)
        made._may_guess = self._may_guess
        return made


def _follows_doubts(graph: Graph) -> bool:
    """Whether it calls a program that has no guesses, and so raises no alarm either."""
    inner = [item for node in graph.nodes for item in node.inner()]
    return any(_follows_doubts(item) if isinstance(item, Graph) else not item._may_guess for item in inner)


def _rounded_up(bound: int) -> int:
    """Few sizes, so that few programs are compiled."""
    return 1 << max(bound - 1, 15).bit_length()


@primitive(
    "call",
    Family.OPAQUE,
    runs_graphs=True,
    infer=lambda *_, callee: callee.results,
    placement=lambda marks, callee: callee.parallel_results(tuple(marks[1:])),
)
def call_op(*inputs: Array, callee: Callee) -> Any:
    """The first input is the bound."""
    return tuple(active().launch(callee, int(inputs[0]), inputs[1:]))


def scan(body: Trace, carry: Tensors, xs: Tensors, length: int, reverse: bool) -> tuple[Tensors, Tensors]:
    staged = Staged(body)
    (graph,), shared, carry = staged.graphs, staged.shared(), [*staged.state(), *carry]
    # Each step also gives the carries that it started from, for the gradient. The compiler drops the unused.
    graph.outputs = [*graph.outputs, *graph.inputs[len(shared) : len(shared) + len(carry)]]
    inputs = [*shared, *carry, *xs]
    results = scan_op(
        *inputs, body=graph, shared=len(shared), carries=len(carry), length=length, reverse=reverse
    )

    def varies(marks: Sequence[bool]) -> list[bool]:
        marks = varying_in_loop(graph, marks, len(shared), len(carry))
        return marks[len(shared) :][: len(carry)] + varying(graph, marks)[len(carry) :]

    results = staged.finish(inputs, results[: len(results) - len(carry)], varies)
    return results[: len(carry) - len(staged.written)], results[len(carry) - len(staged.written) :]


def scan_with(
    step: Callable[..., Tensors], carry: Tensors, xs: Tensors, length: int, reverse: bool = False
) -> tuple[Tensors, Tensors]:
    """`step` takes the carries and the rows, and returns the same."""
    return scan(trace(step, specs_of(carry) + row_specs(xs), Tracer("a loop")), carry, xs, length, reverse)


def cond(pred: Tensor, if_true: Trace, if_false: Trace) -> Tensors:
    staged = Staged(if_true, if_false)
    inputs = [*staged.shared(), *staged.state()]
    results = cond_op(pred, *inputs, if_true=staged.graphs[0], if_false=staged.graphs[1])
    return staged.finish(
        inputs,
        results,
        lambda marks: list(map(any, zip(*[varying(g, marks) for g in staged.graphs], strict=True))),
    )


def cond_with(pred: Tensor, if_true: Callable[[], Tensors], if_false: Callable[[], Tensors]) -> Tensors:
    return cond(pred, *[trace(branch, (), Tracer("a branch")) for branch in (if_true, if_false)])


def while_loop(test: Trace, body: Trace, carry: Tensors) -> Tensors:
    if test.tracer.writes:
        raise TraceError(
            "the condition of a compiled while_loop cannot assign Variables or draw random numbers. "
            "Do that in the body, and carry the outcome."
        )
    staged = Staged(test, body)
    staged.graphs[0].outputs = test.outputs
    shared, carry = staged.shared(), [*staged.state(), *carry]
    *results, _ = while_op(*shared, *carry, test=staged.graphs[0], body=staged.graphs[1])
    return staged.finish(
        [*shared, *carry],
        results,
        lambda marks: varying_in_loop(staged.graphs[1], marks, len(shared), len(carry))[len(shared) :],
    )
