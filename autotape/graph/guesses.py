"""Lets compiled code leave out the work that only a rare value needs, such as a NaN in masked data.

`guess(usual, exact)` is `exact`. A function is first compiled with `usual` in its place, which must give the
same gradients or else a NaN. `verified` watches for that NaN, and the call is then repeated with a second
program, which has no guesses.
"""

from collections.abc import Callable, Iterator

import numpy as np

from autotape.core.convert import operand
from autotape.core.dispatch import is_tracing, run
from autotape.core.op import ALL_INPUTS, Family, Op, internal_op
from autotape.core.tensor import Array, Spec, Tensor, TensorLike, arrays_in
from autotape.errors import AutotapeError
from autotape.graph.ir import Graph, Node, Value, with_graphs
from autotape.graph.prune import prune
from autotape.kernels.runtime.probes import is_finite
from autotape.ops.numpy.elementwise import where
from autotape.ops.numpy.logic import isfinite
from autotape.ops.numpy.shapes import broadcast_to


class WrongGuess(AutotapeError):
    """The program with guesses met a NaN. It never reaches a user."""


def guess(usual: TensorLike, exact: Tensor) -> Tensor:
    """`usual` has the dtype of `exact`, and is broadcast to its shape."""
    if not is_tracing() or type(exact._data) is np.ndarray:
        return exact
    given = usual if isinstance(usual, Tensor) else operand(np.array(usual, exact.dtype))
    return run(_GUESS, (broadcast_to(given, exact.shape), exact), {})


def if_guessing(condition: Tensor) -> Tensor:
    """`condition` in the program with guesses, and false in the other."""
    return run(_GUESS, (condition, broadcast_to(False, condition.shape)), {})


def verified(x: Tensor) -> Tensor:
    """`x`, which is about to go where a NaN that stems from a guess would be harmful, or would get lost."""
    return run(_VERIFIED, (x,), {}) if is_tracing() and type(x._data) is not np.ndarray else x


def passes_on(op: Op) -> bool:
    """Whether it is the op of `verified`, which gives its input."""
    return op.is_(_VERIFIED)


def with_verified_gradient(x: Tensor) -> Tensor:
    """`x`, in whose gradient the zero rule could otherwise swallow the NaN of a wrong guess."""
    return run(_VERIFIES_GRADIENT, (x,), {})


def may_not_be_finite(x: Tensor) -> bool:
    arrays = arrays_in(x._data)
    return not arrays or not all(map(is_finite, arrays))


def without_unused(factor: Tensor, is_used: Callable[[], Tensor]) -> Tensor:
    """One factor of a sum of products, with zero for what is not finite and meets only zeros in the other."""
    if factor.dtype.kind not in "fc" or not may_not_be_finite(factor):
        return factor
    return guess_kept(factor, is_used() | isfinite(factor))


def guess_kept(x: Tensor, is_kept: Tensor) -> Tensor:
    """`x` where it is kept, as it usually is, and else zero. Only what is not finite may be dropped."""
    return run(_KEPT, (x, broadcast_to(is_kept, x.shape)), {})


def _refuse_nan(x: Array) -> Array:
    if not is_finite(x) and np.isnan(x).any():
        raise WrongGuess
    return np.array(True)


def _guess_gradient(g: Tensor, wanted: tuple[bool, ...]) -> tuple[Tensor | None, Tensor]:
    """Each program differentiates the input that it uses."""
    if not (wanted[0] and is_tracing()):
        return None, g
    zeros = broadcast_to(np.zeros((), g.dtype), g.shape)
    return run(_GUESS, (g, zeros), {}), run(_GUESS, (zeros, g), {})


_GUESS = internal_op(
    "guess",
    lambda _, exact: exact,
    Family.STACKED,
    _guess_gradient,
    ("wanted",),
    shape_rule=lambda _, x: x,
    expand=lambda _, exact: exact,
    is_guess=True,
    linear_in=ALL_INPUTS,
)
_KEPT = internal_op(
    "guess_kept",
    lambda x, is_kept: np.where(is_kept, x, x.dtype.type(0)),
    Family.STACKED,
    lambda g, inputs: (guess_kept(g, inputs[1]), None),
    ("inputs",),
    shape_rule=lambda x, _: x,
    expand=lambda x, is_kept: where(is_kept, x, 0),
    is_guess=True,
)
_VERIFIED, _VERIFIES_GRADIENT = (
    internal_op("verified", lambda x: x, Family.ELEMENTWISE, lambda g: (verified(g),), expand=lambda x: x)
    for _ in range(2)
)
# What is left of `verified` in a program with guesses.
REFUSE_NAN = Op(
    "refuse_nan",
    _refuse_nan,
    Family.OPAQUE,
    ("x",),
    shape_rule=lambda x: Spec((), np.dtype(bool)),
    may_raise=True,
)


def has_guesses(graph: Graph) -> bool:
    return any(map(_holds_guess, graph.nodes))


def _holds_guess(node: Node) -> bool:
    inner = [item for item in node.inner() if isinstance(item, Graph)]
    return node.op.is_guess or node.op.resolves_doubt or any(map(has_guesses, inner))


def without_guesses(graph: Graph) -> Graph:
    positions = {_GUESS: 1, _VERIFIED: 0, _VERIFIES_GRADIENT: 0}
    return _spliced(graph, lambda node: positions.get(node.op.op))


def with_guesses(graph: Graph) -> Graph:
    """The graph that takes every guess, and raises `WrongGuess` where that shows."""
    watchers = set(_watchers(graph, False))

    def usual(node: Node) -> int | None:
        is_idle = node.op.is_(_VERIFIED, _VERIFIES_GRADIENT) and node not in watchers
        return 0 if is_idle or node.op.is_guess or node.op.resolves_doubt else None

    live = prune(_spliced(graph, usual), checks=True)
    return _spliced(live, lambda node: 0 if node.op.original is _VERIFIED else None, REFUSE_NAN)


def _watchers(graph: Graph, inputs_may_be_wrong: bool) -> Iterator[Node]:
    """The `verified` nodes that a guess can reach."""
    doubtful = set(graph.inputs if inputs_may_be_wrong else ())
    for node in graph.nodes:
        if _holds_guess(node) or not doubtful.isdisjoint(node.inputs):
            doubtful.update(node.outputs)
            if node.op.original is _VERIFIED:
                yield node
            for inner in node.inner():
                yield from _watchers(inner, True) if isinstance(inner, Graph) else ()


def _spliced(graph: Graph, position_of: Callable[[Node], int | None], check: Op | None = None) -> Graph:
    """A node that has a position gives way to that input of its, and to any `check` of it."""
    stands_for: dict[Value, Value] = {}
    nodes = []
    for node in graph.nodes:
        inputs, attributes = tuple([stands_for.get(x, x) for x in node.inputs]), node.attributes
        if (position := position_of(node)) is not None:
            stands_for[node.outputs[0]] = inputs[position]
            nodes += [Node(check, inputs, {}, (Value((), np.dtype(bool)),))] if check else []
            continue
        attributes = with_graphs(lambda inner: _spliced(inner, position_of, check), node.op, attributes)
        nodes.append(Node(node.op, inputs, attributes, node.outputs, node.returns_tuple))
    return Graph(graph.inputs, nodes, [stands_for.get(value, value) for value in graph.outputs])
