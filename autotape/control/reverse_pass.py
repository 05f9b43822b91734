"""The gradient of a loop or a branch: the op again, pushing residuals, and then one that runs backwards.

The two share stacks, so they are wrapped into one op, which is pure, and has a gradient and a batching rule
of its own. The compiler unwraps it, and lets the pushing op take the place of the original.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autotape.context import local
from autotape.control.batching import replay_batch, traced_batch
from autotape.control.bodies import FORWARD, Forward, Reversed, Source, link_shape, setting
from autotape.control.pullback import Upstreams, both, placed_apart, present, pull_back
from autotape.control.pushforward import Pushed, Slots, moving, push_through
from autotape.control.staging import Staged, Tensors, Trace, trace
from autotape.core.dispatch import run
from autotape.core.op import Attributes, ControlFlow, Family, Op, Result
from autotape.core.placement import is_placed
from autotape.core.registry import add_rule, parse_rule
from autotape.core.tensor import Array, Shape, Spec, Tensor, wrap
from autotape.core.tree import flatten
from autotape.forward.tangents import Carried, Tangent, reach_of
from autotape.gradients.declare import gradient_of
from autotape.graph.evaluate import evaluate
from autotape.graph.ir import Graph, Node, Value, specs_of
from autotape.graph.marks import Marks, placed_outputs, spread, varying
from autotape.graph.prune import prune, trimmed, used_inputs, with_inputs
from autotape.graph.stack import LINK, POP, PUSH, Frame, Site, empty_stacks, pop, push, uses_stack
from autotape.graph.tracer import Tracer
from autotape.ops.batching import Batch
from autotape.ops.declare import primitive
from autotape.tape.backward import SWEEP, Upstream
from autotape.tape.zeros.doubt import DoubtedCotangent, everywhere, resolved
from autotape.tape.zeros.poles import in_graph

# While a reverse pass is itself differentiated: the sites of the tangents or cotangents of its residuals.
_MIRRORS: ContextVar[dict[Any, Any]] = local("autotape_mirrors")


@dataclass
class Surroundings:
    """Where an op that is being differentiated stands: in the body of another one, or on its own."""

    forward: Forward | None = None
    position: int = 0  # among the nodes of that forward pass

    def sources(self, shared: Tensors, wanted: Marks, steps: int) -> tuple[list[Source], list[bool]]:
        """For the inputs that are the same in each of about so many steps. Of twins, the first is wanted."""
        firsts, sources, marks = dict[object, int](), [], list(wanted)
        for position, x in enumerate(shared):
            first = firsts.setdefault((x._id, id(x._data)), position)
            marks[position] = False
            marks[first] |= wanted[position]
            twin = first if first < position else None
            sources.append(Source(x, lambda _, x=x: x, self.price(x) / max(steps, 1), twin))  # type: ignore[misc]
        return sources, marks

    def price(self, x: Tensor) -> float:
        return self.forward.price(x) if self.forward else 0

    def totals(self, tensors: Tensors, context: Tensors) -> list[Upstream | None]:
        """Takes over their gradients so far. Adding to those in place spares a pass over each array."""
        if self.forward is None or any(map(is_placed, context)):
            return [None] * len(tensors)
        return [SWEEP.get().take(x._id) for x in tensors]

    def run_forward(
        self,
        op: Op,
        inputs: Tensors,
        attributes: Attributes,
        bodies: Sequence[Reversed],
        steps: int = 1,
        first_carry: int | None = None,
        is_vast: bool = False,
    ) -> Tensors:
        """Runs the op with bodies that push, and gives its usual results. Links come first among its own.

        One that `is_vast` is not run in the forward pass around it, but again just before its reverse pass.
        """
        links, forward = [link for body in bodies for link in body.links], self.forward
        starts = [] if first_carry is None else [no_link() for _ in links]
        at = first_carry or 0
        if forward is None or (is_vast and not uses_stack(forward.tracer.nodes[self.position])):
            given = (*inputs[:at], *[wrap(np.zeros((), LINK)) for _ in starts], *inputs[at:])
            results = list(run(op, given, attributes))
        else:
            node = forward.tracer.nodes[self.position]
            made = [Value(link_shape(link), LINK, forward.tracer) for link in links]
            forward.tracer.nodes[self.position] = replace(
                node,
                inputs=(*node.inputs[:at], *starts, *node.inputs[at:]),
                attributes=attributes,
                outputs=(*made, *node.outputs),
            )
            forward.links.update(made)
            forward.nbytes += steps * max(body.nbytes for body in bodies)
            results = list(map(wrap, (*made, *node.outputs)))
        for body in bodies:
            body.connect(results[: len(body.links)])
            results = results[len(body.links) :]
        return results


def no_link() -> Value:
    return Value((), LINK, None, np.zeros((), LINK))


def with_link_carries(graph: Graph, links: Sequence[Value], first_carry: int, gives: bool = True) -> Graph:
    unused = [Value(link.shape, LINK) for link in links]
    inputs = [*graph.inputs[:first_carry], *unused, *graph.inputs[first_carry:]]
    return replace(graph, inputs=inputs, outputs=[*links, *graph.outputs] if gives else graph.outputs)


def reversing(
    differentiate: Callable[[Upstreams, Surroundings], list[Any]],
    g: Upstreams,
    out: Tensors,
    *graphs: Graph,
) -> list[Any]:
    """The gradients of an op that runs these graphs."""
    forward, result = FORWARD.get(), out[0]._data
    if forward and type(result) is Value and result in forward.positions:
        return differentiate(g, Surroundings(forward, forward.positions[result]))
    return _as_one_op(lambda upstreams: differentiate(upstreams, Surroundings()), g, graphs)


def _as_one_op(differentiate: Callable[[Upstreams], list[Any]], g: Upstreams, graphs: Sequence[Graph]) -> Any:
    # All bodies in one pass must agree on whether they follow doubts.
    starts_doubting = DoubtedCotangent not in map(type, g) and any(map(in_graph, graphs))
    structures = []

    def both_passes() -> Tensors:
        if starts_doubting:
            found = differentiate([_doubted(x) for x in g])
            found = [None if x is None else resolved(x.gradient, x.doubt) for x in found]
        else:
            found = differentiate(g)
        leaves, structure = flatten(found)
        structures.append(structure)
        return leaves

    with setting(_MIRRORS, {}), setting(FORWARD, None):
        traced = trace(both_passes, (), Tracer("the gradient of a loop or a branch"))
    return structures[0].unflatten(_staged(traced))


def _doubted(g: Any) -> DoubtedCotangent | None:
    return None if g is None else DoubtedCotangent(g, everywhere(g, 1), everywhere(g, 0))


def _staged(traced: Trace) -> Tensors:
    staged = Staged(traced)
    (graph,), inputs = staged.graphs, [*staged.shared(), *staged.state()]
    return staged.finish(inputs, reverse_pass_op(*inputs, graph=graph), lambda marks: varying(graph, marks))


def _prune(node: Node, live: list[bool], checks: bool) -> Node:
    graph = prune(node.attributes["graph"], live, checks)
    used = used_inputs(graph)
    return trimmed(node, used, live, graph=with_inputs(graph, used))


def _batched(batch: Batch, op: Op, *inputs: Tensor, graph: Graph) -> Result:
    if graph.has_branches:  # examples that part ways cannot share a stack, so they take turns
        return None
    marks = [False] * len(graph.outputs)
    return tuple(
        batch.examples(_staged(traced_batch(lambda: replay_batch(batch, graph, inputs, marks))), marks)
    )


def _forward(inputs: Tensors, tangents: Sequence[Carried], is_rerun: bool, *, graph: Graph) -> Pushed:
    slots = Slots(varying(graph, moving(tangents)))

    def both() -> Tensors:
        ys, found = push_through(graph, inputs, tangents, is_rerun)
        return [*ys, *slots.pack(ys, found)]

    with setting(_MIRRORS, {}):
        results = _staged(trace(both, (), Tracer("the gradient of a loop or a branch")))
    return results[: len(graph.outputs)], slots.unpack(results[len(graph.outputs) :])


@primitive(
    "reverse_pass",
    Family.OPAQUE,
    control_flow=ControlFlow.REVERSE,
    prune_rule=_prune,
    batching_rule=_batched,
    forward_rule=_forward,
    shape_rule=lambda *_, graph: specs_of(graph.outputs),
    placement_rule=lambda marks, graph: placed_outputs(graph, marks),
)
def reverse_pass_op(*inputs: Array, graph: Graph) -> Any:
    """`graph` pops all that it pushes."""
    with empty_stacks():
        return tuple(evaluate(graph, inputs))


@gradient_of("reverse_pass")
def _gradient(g: Upstreams, inputs: Tensors, graph: Graph, wanted: Marks) -> Any:
    marks = both(wanted, used_inputs(prune(graph, present(g))))
    operands = placed_apart(inputs, marks, g)

    def differentiate(upstreams: Upstreams) -> list[Any]:
        found = pull_back(graph, operands, marks, upstreams, lambda t: setting(FORWARD, Forward(t)))
        return spread(found, marks)

    return _as_one_op(differentiate, g, [graph])


def _pop_gradient(g: Upstreams, link: Tensor, site: Site) -> list[Any]:
    """The cotangent of a residual goes the other way, on a stack of its own."""
    mirrors, (leaves, structure) = _MIRRORS.get(), flatten(g[0])
    frame = mirrors.setdefault(site.frame, Frame())
    mirrors[site] = [(Site(frame, 3 * site.field + i), x) for i, x in enumerate(specs_of(leaves))]
    pairs = zip(leaves, mirrors[site], strict=True)
    return [structure.unflatten([push(x, own, tuple(link.shape)) for x, (own, _) in pairs])]


def _push_gradient(g: Upstreams, site: Site) -> list[Any]:
    links, structure = flatten(g[0])
    sites: list[tuple[Site, Spec]] = _MIRRORS.get().get(site, [])
    popped = [pop(link, own, spec) for link, (own, spec) in zip(links, sites, strict=False)]
    return [structure.unflatten(popped) if popped else None]


def _push_forward(
    inputs: Tensors, tangents: Sequence[Carried], _: bool, *, site: Site, batch: Shape
) -> Pushed:
    """The tangent of a residual goes on a stack of its own, and the link's tangent is the link to it."""
    (tangent,), mirrors, link = tangents, _MIRRORS.get(), push(inputs[0], site, batch)
    if not isinstance(tangent, Tangent):
        return [link], [tangent]
    frame, parts = mirrors.setdefault(site.frame, Frame()), [tangent.value, reach_of(tangent)]
    mirrors[site] = [(Site(frame, 2 * site.field + i), x) for i, x in enumerate(specs_of(parts))]
    return [link], [Tangent(*[push(x, own, batch) for x, (own, _) in zip(parts, mirrors[site], strict=True)])]


def _pop_forward(
    inputs: Tensors, tangents: Sequence[Carried], _: bool, *, site: Site, shape: Shape, dtype: np.dtype[Any]
) -> Pushed:
    (links,), sites, value = tangents, _MIRRORS.get().get(site), pop(inputs[0], site, Spec(shape, dtype))
    if not isinstance(links, Tangent) or sites is None:
        return [value], [links if isinstance(links, Exception) else None]
    return [value], [Tangent(pop(links.value, *sites[0]), pop(reach_of(links), *sites[1]))]


PUSH.forward_rule, POP.forward_rule = _push_forward, _pop_forward
add_rule(POP, parse_rule(POP, _pop_gradient, None, built_in=True))
add_rule(PUSH, parse_rule(PUSH, _push_gradient, None, built_in=True))
