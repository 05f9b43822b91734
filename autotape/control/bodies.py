"""Differentiates a body of a loop or a branch, into a graph that pushes residuals and one that pops them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from autotape.context import local
from autotape.control.pullback import Upstreams, no_gradient
from autotape.control.staging import Tensors, Trace
from autotape.core.convert import cast
from autotape.core.dispatch import IN_BACKWARD, run
from autotape.core.op import Attributes, Inputs, Op
from autotape.core.placement import placed_shape, placement_of
from autotape.core.tensor import Shaped, Spec, Tensor, wrap
from autotape.core.tree import Structure, flatten
from autotape.graph.evaluate import replay
from autotape.graph.guesses import with_guesses
from autotape.graph.indexing import with_windows
from autotape.graph.ir import Graph, Node, Value
from autotape.graph.marks import Marks, chosen
from autotape.graph.prune import used_inputs
from autotape.graph.reruns import graph_for_rerun
from autotape.graph.residuals import Residuals, is_cheap, nbytes
from autotape.graph.stack import LINK, Frame, Site, pop, push
from autotape.graph.tracer import Tracer
from autotape.ops.numpy.elementwise import copy_op, where
from autotape.ops.numpy.windows import CHECKED_INDEX
from autotape.tape.tape import InnerTape
from autotape.tape.zeros.doubt import DoubtedCotangent

# From the upstreams of the outputs, and the running totals of the wanted inputs, to their new totals.
Pullback = Callable[[Upstreams, Upstreams], list[Any]]


class Source(NamedTuple):
    """One input of a body. `recall` gives it again from the arguments of the reverse step."""

    spec: Shaped
    recall: Callable[[Tensors], Tensor] | None = None
    price: float = 0  # the bytes for each step that recalling it costs further out
    twin: int | None = None  # an earlier input that is the same tensor


@dataclass
class Forward:
    """A forward pass that is being swept. The loops and branches in it can still be made to push."""

    tracer: Tracer
    residuals: Residuals | None = None  # None if the reverse pass follows in the same graph
    links: set[Value] = field(default_factory=set)
    nbytes: float = 0  # what one run pushes, with one step for each loop of unknown length

    def __post_init__(self) -> None:
        self.positions = {
            x: i for i, node in enumerate(self.tracer.nodes) if node.inner() for x in node.outputs
        }

    def price(self, x: Tensor) -> float:
        is_own = type(x._data) is Value and x._data.trace is self.tracer
        return self.residuals.price(x._data) if self.residuals and is_own else 0


FORWARD: ContextVar[Forward | None] = local("autotape_forward", None)


@contextmanager
def setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@dataclass
class Reversed:
    forward: Graph  # the body, which also pushes
    links: list[Value]  # its further results
    backward: Trace
    structure: Structure  # of the reverse step's results
    nbytes: float
    _taken: list[Value]  # what stands for the links in the reverse step

    def connect(self, links: Tensors) -> None:
        """Hands the reverse step the links that came out of the whole forward op."""
        for link, value in zip(links, self._taken, strict=True):
            self.backward.tracer.captures[link._id, id(link._data)] = link, value


def reversed_body(
    graph: Graph,
    sources: Sequence[Source],
    wanted: Marks,
    arguments: Sequence[Shaped],
    step: Callable[[Pullback, Tensors], Any],
) -> Reversed:
    """`step` is the reverse step. It gets tensors like `arguments`, and gives a tree of tensors."""
    tracer = Tracer("a loop or a branch")
    with tracer.running():
        inputs = [tracer.new_tensor(source.spec) for source in sources]
        watched = chosen(inputs, wanted)
        given = [
            x if source.twin is None else inputs[source.twin]
            for x, source in zip(inputs, sources, strict=True)
        ]
        # This pass may take the place of the original, so it keeps the checks that a backward pass drops.
        with setting(IN_BACKWARD, False), InnerTape(watch_accessed_variables=False) as tape:
            tape.watch(watched)
            outputs = replay(with_windows(graph_for_rerun(graph)), given)
        recalled = {
            x._data: source
            for x, source in zip(inputs, sources, strict=True)
            if source.recall and source.price < nbytes(x._data)
        }
        residuals = Residuals(tracer.nodes, {x: source.price for x, source in recalled.items()})
        forward, backward = Forward(tracer, residuals), _Backward(tracer)

        def pullback(upstreams: Upstreams, totals: Upstreams) -> list[Any]:
            with setting(FORWARD, forward):
                found = tape.pull_back([*outputs, *watched], watched, [*upstreams, *totals])
            return [
                no_gradient(x, upstreams) if g is None else g for x, g in zip(watched, found, strict=True)
            ]

        with backward.running():
            tensors = [backward.new_tensor(spec) for spec in arguments]
            tree = step(pullback, tensors)
            leaves, structure = flatten(tree)
            results = list(map(backward.value_of, leaves))
            residuals.provide(backward.usual_needs(_gradients_in(tree), forward.links))
            forward.nbytes += sum(nbytes(x) for x in residuals.kept if x not in recalled)
            residuals.provide([x for x in backward.needs() if x not in forward.links])
            pushed = [x for x in residuals.kept if x not in recalled]
            sites = {x: Site(frame, i) for frame in [Frame()] for i, x in enumerate(pushed)}
            inner = [x for x in backward.needs() if x in forward.links]
            taken = [Value(link_shape(x), LINK, backward) for x in (*pushed, *inner)]
            with backward.opening() as known:
                known |= {x: wrap(link) for x, link in zip(inner, taken[len(pushed) :], strict=True)}
                for (x, site), link in zip(sites.items(), taken, strict=False):
                    known[x] = pop(wrap(link), site, Spec(x.shape, x.dtype))
                for x in filter(recalled.__contains__, residuals.kept):
                    known[x] = recalled[x].recall(tensors)  # type: ignore[misc]
                for x in filter(residuals.recomputed.__contains__, residuals.recipes):
                    known[x] = _again(residuals.recipes[x], known)
        links = [*[push(wrap(x), site)._data for x, site in sites.items()], *inner]
        ends = list(map(tracer.value_of, outputs))
    return Reversed(
        Graph([x._data for x in inputs], tracer.nodes, ends, augments=graph.nodes),
        links,
        Trace(backward, [x._data for x in tensors], results),
        structure,
        forward.nbytes,
        taken,
    )


def link_shape(value: Shaped) -> Any:
    return placed_shape(placement_of(value.shape), ())


def _gradients_in(tree: Any) -> list[Tensor]:
    if type(tree) is DoubtedCotangent:
        return [tree.gradient]
    return [tree] if isinstance(tree, Tensor) else [x for part in tree for x in _gradients_in(part)]


def _again(node: Node, known: dict[Value, Tensor]) -> Tensor:
    inputs = [known[x] if x.constant is None else wrap(x.constant) for x in node.inputs]
    if not node.op.is_(CHECKED_INDEX):
        return run(node.op, tuple(inputs), node.attributes)
    index = cast(inputs[0], np.dtype(np.int64))  # the forward pass has checked it
    return cast(where(index < 0, index + node.attributes["size"], index), node.outputs[0].dtype)


class _Backward(Tracer):
    """Traces a reverse step. What it captures from the forward pass are the residuals that it needs."""

    def __init__(self, forward: Tracer) -> None:
        super().__init__("the gradient of a loop or a branch")
        self.first_id, self._forward = forward.first_id, forward
        self._computed = {
            (node.op.op, node.inputs[0]): node.outputs[0]
            for node in forward.nodes
            if node.op.formula and len(node.inputs) == 1 and not (node.attributes or is_cheap(node))
        }

    def apply(self, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
        """The slope of a sine is often a cosine that the forward pass has too."""
        data = inputs[0]._data if len(inputs) == 1 else None
        found = self._computed.get((op.op, data)) if type(data) is Value else None
        return super().apply(op, inputs, attributes) if found is None else wrap(found)

    def _residuals(self) -> dict[Any, tuple[Value, Value]]:
        """By the key of each such capture: the forward value, and the one that stands for it."""
        return {
            key: (x._data, own)
            for key, (x, own) in self.captures.items()
            if type(x._data) is Value and x._data.trace is self._forward
        }

    def needs(self) -> list[Value]:
        return list(dict.fromkeys(x for x, _ in self._residuals().values()))

    def usual_needs(self, gradients: Tensors, links: set[Value]) -> list[Value]:
        """Those of the program with guesses.

        They are chosen first, so that the exact one costs it nothing.
        """
        outputs, pairs = list(map(self.value_of, gradients)), self._residuals().values()
        used = used_inputs(with_guesses(Graph([own for _, own in pairs], self.nodes, outputs)))
        return [x for x, _ in chosen(list(pairs), used) if x not in links]

    @contextmanager
    def opening(self) -> Iterator[dict[Value, Tensor]]:
        """The block traces the start of the step, and fills the table with a tensor for each residual."""
        rest, self.nodes, known = self.nodes, [], dict[Value, Tensor]()
        yield known
        for key, (x, own) in self._residuals().items():
            del self.captures[key]
            self.nodes.append(Node(copy_op.op, (self.value_of(known[x]),), {}, (own,)))
        self.nodes += rest
        self._computed = {}
