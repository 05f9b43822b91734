"""Lets compiled code leave out the work that only a rare value needs, such as a NaN in masked data.

`guess(usual, exact)` is `exact`. A function is first compiled with `usual` in its place, which must give the
same gradients or else a NaN. `verified` watches for that NaN, and the call is then repeated with a second
program, which has no guesses.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from autotape.core.convert import operand
from autotape.core.dispatch import is_tracing, run
from autotape.core.graph import Graph, Node, Value
from autotape.core.history import arrays_in
from autotape.core.prune import prune
from autotape.core.registry import FUNCTIONS, Family, Op, Spec, internal_op
from autotape.core.tensor import Array, Tensor, TensorLike
from autotape.errors import AutotapeError
from autotape.kernels.probes import is_finite


class WrongGuess(AutotapeError):
    """The program with guesses met a NaN. It never reaches a user."""


def guess(usual: TensorLike, exact: Tensor) -> Tensor:
    """`usual` has the dtype of `exact`, and is broadcast to its shape."""
    if not is_tracing() or type(exact._data) is np.ndarray:
        return exact
    given = usual if isinstance(usual, Tensor) else operand(np.array(usual, exact.dtype))
    return run(_GUESS, (FUNCTIONS["broadcast_to"](given, exact.shape), exact), {})


def if_guessing(condition: Tensor) -> Tensor:
    """`condition` in the program with guesses, and false in the other."""
    return run(_GUESS, (condition, FUNCTIONS["broadcast_to"](False, condition.shape)), {})


def verified(x: Tensor) -> Tensor:
    """`x`, which is about to go where a NaN that stems from a guess would be harmful, or would get lost."""
    return run(_VERIFIED, (x,), {}) if is_tracing() and type(x._data) is not np.ndarray else x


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
    return guess_kept(factor, is_used() | FUNCTIONS["isfinite"](factor))


def guess_kept(x: Tensor, is_kept: Tensor) -> Tensor:
    """`x` where it is kept, as it usually is, and else zero. Only what is not finite may be dropped."""
    return run(_KEPT, (x, FUNCTIONS["broadcast_to"](is_kept, x.shape)), {})


def _refuse_nan(x: Array) -> Array:
    if not is_finite(x) and np.isnan(x).any():
        raise WrongGuess
    return np.array(True)


def _guess_gradient(g: Tensor, wanted: tuple[bool, ...]) -> tuple[Tensor | None, Tensor]:
    """Each program differentiates the input that it uses."""
    if not (wanted[0] and is_tracing()):
        return None, g
    zeros = FUNCTIONS["broadcast_to"](np.zeros((), g.dtype), g.shape)
    return run(_GUESS, (g, zeros), {}), run(_GUESS, (zeros, g), {})


_GUESS = internal_op(
    "guess",
    lambda _, exact: exact,
    Family.STACKED,
    _guess_gradient,
    ("wanted",),
    infer=lambda _, x: x,
    is_guess=True,
)
_KEPT = internal_op(
    "guess_kept",
    lambda x, is_kept: np.where(is_kept, x, x.dtype.type(0)),
    Family.STACKED,
    lambda g, inputs: (guess_kept(g, inputs[1]), None),
    ("inputs",),
    infer=lambda x, _: x,
    expand=lambda x, is_kept: FUNCTIONS["where"](is_kept, x, 0),
    is_guess=True,
)
_VERIFIED = internal_op("verified", lambda x: x, Family.ELEMENTWISE, lambda g: (verified(g),))
_VERIFIES_GRADIENT = replace(_VERIFIED, compute=lambda x: x)
# What is left of `verified` in a program with guesses.
REFUSE_NAN = Op(
    "refuse_nan", _refuse_nan, Family.OPAQUE, ("x",), infer=lambda x: Spec((), np.dtype(bool)), may_raise=True
)


def has_guesses(graph: Graph) -> bool:
    return any(map(_holds_guess, graph.nodes))


def _holds_guess(node: Node) -> bool:
    inner = [item for item in node.inner() if isinstance(item, Graph)]
    return node.op.is_guess or any(map(has_guesses, inner))


def without_guesses(graph: Graph) -> Graph:
    positions = {_GUESS.compute: 1, _VERIFIED.compute: 0, _VERIFIES_GRADIENT.compute: 0}
    return _spliced(graph, lambda node: positions.get(node.op.compute))


def with_guesses(graph: Graph) -> Graph:
    """The graph that takes every guess, and raises `WrongGuess` where that shows."""
    watchers = set(_watchers(graph, False))

    def usual(node: Node) -> int | None:
        is_idle = node.op.gradient is _VERIFIED.gradient and node not in watchers
        return 0 if is_idle or node.op.is_guess or node.op.resolves_doubt else None

    live = prune(_spliced(graph, usual), checks=True)
    return _spliced(live, lambda node: 0 if node.op.compute is _VERIFIED.compute else None, REFUSE_NAN)


def _watchers(graph: Graph, inputs_may_be_wrong: bool) -> Iterator[Node]:
    """The `verified` nodes that a guess can reach."""
    doubtful = set(graph.inputs if inputs_may_be_wrong else ())
    for node in graph.nodes:
        if _holds_guess(node) or not doubtful.isdisjoint(node.inputs):
            doubtful.update(node.outputs)
            if node.op.compute is _VERIFIED.compute:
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
        if node.op.runs_graphs:
            attributes = {
                key: _spliced(item, position_of, check) if isinstance(item, Graph) else item
                for key, item in attributes.items()
            }
        nodes.append(Node(node.op, inputs, attributes, node.outputs, node.returns_tuple))
    return Graph(graph.inputs, nodes, [stands_for.get(value, value) for value in graph.outputs])
