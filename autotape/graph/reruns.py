"""A gradient may run forward ops a second time. That is right only if users' ops give the same again."""

import functools
import itertools
import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from autotape.core.op import Op
from autotape.core.tensor import Array
from autotape.errors import GradientError
from autotape.graph.ir import Graph, with_graphs

# An op runs twice at its first rerun and at every so many; more often if chance could repeat its result.
_INTERVAL, _FEW_ELEMENTS, _TRIES_FOR_FEW = 64, 64, 24
Arrays = Array | tuple[Array, ...]
_counters = weakref.WeakKeyDictionary[Callable[..., Arrays], Iterator[int]]()


def results_agree(a: Array, b: Array) -> bool:
    """To rounding, which may differ with threads, or where a fused kernel stood in for ops."""
    if a.shape != b.shape or a.dtype.kind not in "fc":
        return np.array_equal(a, b)
    slack = np.finfo(a.dtype).eps ** 0.5
    return np.array_equal(a, b) or np.allclose(
        a, b, slack, slack * abs(a[np.isfinite(a)]).max(initial=0), True
    )


def for_rerun(op: Op) -> Op:
    """The op, which raises if it turns out to be random or to keep state."""
    if not op.has_effects or isinstance(op.compute, functools.partial):
        return op
    return replace(op, compute=functools.partial(_repeatable, op.name, op.compute))


def graph_for_rerun(graph: Graph) -> Graph:
    nodes = [
        replace(
            node,
            op=for_rerun(node.op),
            attributes=with_graphs(graph_for_rerun, node.op, node.attributes),
        )
        if node.op.has_effects or node.op.holds_graphs
        else node
        for node in graph.nodes
    ]
    return replace(graph, nodes=nodes)


def _repeatable(name: str, compute: Callable[..., Arrays], /, *arrays: Array, **attributes: object) -> Arrays:
    def parts(result: Arrays) -> tuple[Array, ...]:
        return result if isinstance(result, tuple) else (result,)

    result, count = compute(*arrays, **attributes), next(_counters.setdefault(compute, itertools.count()))
    is_small = sum(part.size for part in parts(result)) < _FEW_ELEMENTS
    for _ in range(0 if count % _INTERVAL else _TRIES_FOR_FEW if is_small and not count else 1):
        if not all(map(results_agree, parts(result), parts(compute(*arrays, **attributes)))):
            _counters[compute] = itertools.repeat(0)
            raise GradientError(
                f"the op {name!r} gives different results for the same inputs, and the gradient of a loop, a "
                "branch, a compiled call or recompute_grad runs it again. Draw random numbers from an "
                "at.random.Generator, keep other state in Variables, and pass both as inputs."
            )
    return result
