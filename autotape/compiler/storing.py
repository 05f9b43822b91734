"""Chooses the values that go to memory. The others are computed where they are used, if need be repeatedly.

Storing too much costs little, since a value that never leaves its kernel loses its buffer again.
"""

import math
from collections import Counter
from typing import Any, NamedTuple

from autotape.core.graph import Graph, Node, Value
from autotape.core.registry import Family, Shape
from autotape.kernels import small_linalg
from autotape.kernels.formulas import FORMULAS, has_formula, is_native
from autotape.ops.indexing import sliced_shape

# An axis this short is unrolled: reducing over it is an expression, and broadcasting along it is free.
SHORT = 4
COMBINERS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}
CHECKS = {"checked_index": "index", "check_labels": "label", "checks.require": "require"}
VIEWS = ("reshape", "transpose", "broadcast_to", "getitem")
UPDATES = ("setitem", "scatter", "accumulate_at")
_DEEPEST, _MOST_STREAMS = 24, 10


def kind_of(node: Node) -> str:
    """ "map", "view", "gather", "padding", "fold" and "check" are expressions; the others make steps."""
    name = node.op.name
    if node.op.runs_graphs:  # which may be kept for a check alone, and have no outputs
        return "callback" if name == "call" else "control"
    output = node.outputs[0]
    if not all(is_native(value.dtype) and value.size for value in (*node.inputs, *node.outputs)):
        return "callback"
    if node.op.body:
        return "map" if user_formulas(node) else "callback"
    if (
        name in small_linalg.NAMES
        and output.dtype.kind == "f"
        and max(output.shape[-2:]) <= small_linalg.LARGEST
    ):
        return "linalg"
    if node.op.native:
        return "native"
    if name in CHECKS:
        return "check"
    if node.op.family is Family.ELEMENTWISE:
        return "map" if has_formula(name, [x.dtype for x in node.inputs], output.dtype) else "callback"
    if name in COMBINERS:
        return "fold" if node.inputs[0].size <= SHORT * output.size else "reduction"
    if name == "add_slices":
        return "padding" if _is_padding(node) else "pieces"
    return (
        "view"
        if name in VIEWS
        else "update"
        if name in UPDATES
        else name
        if name in ("gather", "matmul")
        else "callback"
    )


def user_formulas(node: Node) -> Any:
    code, attributes = node.op.scalar_code, [node.attributes[name] for name in node.op.attributes]
    return code and code.formulas([value.dtype for value in node.inputs], attributes)


def _is_padding(node: Node) -> bool:
    """Whether each part covers most of the result, as in a stencil's gradient."""
    size, indices = node.outputs[0].size, node.attributes["indices"]
    return len(indices) <= 32 and all(
        2 * math.prod(sliced_shape(index)) > size
        and all(type(item) is not slice or abs(item.step) == 1 for item in index)
        for index in indices
    )


def split_axes(source: Shape, result: Shape) -> list[list[int]] | None:
    """For each axis of a reshape's source, the axes that it is cut into. None if the reshape merges axes."""
    groups, axes = [], iter(range(len(result)))
    for size in source:
        group: list[int] = []
        while (have := math.prod([result[axis] for axis in group])) < size:
            group.append(next(axes))
        if have != size:
            return None
        groups.append(group)
    return groups


class _Cost(NamedTuple):
    """Of one vector of a value."""

    cycles: float
    reads: frozenset[Value]
    depth: int


def stored_values(graph: Graph, kinds: dict[Node, str]) -> set[Value]:
    """The results of expressions that get a buffer. No view is among them."""
    needed, uses = set[Value](), Counter(graph.outputs)
    views_after: dict[Value, int] = {}
    for node in reversed(graph.nodes):
        if not node.outputs:
            needed.update(node.inputs)
            continue
        kind, output = kinds[node], node.outputs[0]
        if kind == "view":
            views_after[node.inputs[0]] = max(
                views_after.get(node.inputs[0], 0), views_after.get(output, 0) + 1
            )
            if views_after[node.inputs[0]] > _DEEPEST:
                needed.add(output)
        if kind in ("control", "callback", "matmul", "linalg", "native"):
            needed.update(node.inputs)
        elif kind == "gather" or (kind == "view" and (output in needed or _merges(node))):
            needed.add(node.inputs[0])
        for value in dict.fromkeys(node.inputs):
            times = output.size // value.size if kind == "map" or node.op.name == "broadcast_to" else 1
            times = 1 if times <= SHORT else times
            uses[value] += times * (
                uses[output] if kind == "view" else node.inputs.count(value) if kind == "padding" else 1
            )

    stored, outputs, costs = set(), set(graph.outputs), dict[Value, _Cost]()
    for node in graph.nodes:
        kind = kinds[node]
        if kind not in ("map", "view", "gather", "padding", "fold", "check"):
            continue
        parts = [
            costs.get(x) or _Cost(0, frozenset([x] if x.constant is None else []), 0)
            for x in dict.fromkeys(node.inputs)
        ]
        repeats = node.inputs[0].size // node.outputs[0].size if kind == "fold" else 1
        # Along a short axis, the unrolled copies share one evaluation of what is broadcast.
        shares = [
            max(node.outputs[0].size // x.size, 1) if kind == "map" else 1 for x in dict.fromkeys(node.inputs)
        ]
        inherited = sum(part.cycles / min(share, SHORT) for part, share in zip(parts, shares, strict=True))
        cost = _Cost(
            repeats * (inherited + _own_cycles(node, kind)),
            frozenset().union(*[part.reads for part in parts]),
            1 + max(part.depth for part in parts),
        )
        for value in node.outputs:
            if kind != "view" and (
                kind == "check"
                or value in needed
                or value in outputs
                or _is_worth_storing(value, cost, uses[value])
            ):
                stored.add(value)
            else:
                costs[value] = cost
    return stored


def _merges(node: Node) -> bool:
    return node.op.name == "reshape" and split_axes(node.inputs[0].shape, node.outputs[0].shape) is None


def _own_cycles(node: Node, kind: str) -> float:
    if kind == "map":
        return 100 if node.op.body else FORMULAS[node.op.name].cost / 2  # two ports or more
    if kind == "gather":
        return 1 if node.inputs[0].ndim >= len(node.inputs) else 16
    return 3 * len(node.inputs) if kind == "padding" else 0 if kind == "view" else 1


def _is_worth_storing(value: Value, cost: _Cost, uses: int) -> bool:
    if cost.depth > _DEEPEST or len(cost.reads) > _MOST_STREAMS or cost.cycles > 200:
        return True
    # Storing even a boolean may cost a pass of its own over what it is made of.
    nbytes = value.size * max(
        x.dtype.itemsize for x in (value, *cost.reads) if x is value or 2 * x.size > value.size
    )
    traffic = (
        1 if nbytes <= 2**14 else 3 if nbytes <= 2**22 else 16
    )  # cycles for a vector from L1, a larger cache or memory
    again = cost.cycles + sum(traffic if 2 * read.size > value.size else 0.5 for read in cost.reads)
    return (uses - 1) * again > (2 + uses) * traffic or (uses > 16 and cost.cycles > 1)
