"""Chooses the values that go to memory. The others are computed where they are used, if need be repeatedly.

Storing too much costs little, since a value that never leaves its kernel loses its buffer again.
"""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from autotape.compiler.lowering.failures import CHECKING
from autotape.compiler.passes.complex_parts import AS_PAIRS, FROM_PAIRS, is_complex
from autotape.compiler.passes.merging import split_axes
from autotape.core.op import ControlFlow, Family
from autotape.core.primitives import COUNT
from autotape.graph.ir import Graph, Node, Value
from autotape.kernels.codegen.formulas import FORMULAS, has_formula, is_native
from autotape.kernels.runtime.pool import NativeCall
from autotape.ops.numpy.indexing import add_slices, gather, sliced_shape
from autotape.ops.numpy.products import matmul_op
from autotape.ops.numpy.shapes import broadcast_op, reshape_op
from autotape.ops.numpy.windows import ADD_WINDOW, WINDOW, WITH_WINDOW
from autotape.sizes.symbolic import estimate, estimating, is_within

# An axis this short is unrolled: reducing over it is an expression, and broadcasting along it is free.
SHORT = 4
_DEEPEST, _MOST_STREAMS = 24, 10


# The ops that the compiler has code of its own for. All others are lowered by what they declare.
_KINDS = {
    WITH_WINDOW: "update",
    ADD_WINDOW: "update",
    WINDOW: "window",
    COUNT: "count",
    gather.op: "gather",
    matmul_op.op: "matmul",
}


def kind_of(node: Node) -> str:
    """A map, view, gather, window, padding, fold, count or check is an expression. Other kinds make steps."""
    op = node.op
    if op.holds_graphs:  # which may be kept for a check alone, and have no outputs
        return "callback" if op.control_flow is ControlFlow.CALL else "control"
    output = node.outputs[0]
    if op.is_(AS_PAIRS, FROM_PAIRS) and output.size:
        return "bytes"
    if native_of(node):
        return "native"
    if not all(is_native(value.dtype) and value.size for value in (*node.inputs, *node.outputs)):
        return "callback"
    if not op.is_built_in:
        return "map" if user_formulas(node) else "callback"
    if op.is_(add_slices):
        return "padding" if _is_padding(node) else "pieces"
    if op.formula is None:
        return "view" if op.family is Family.VIEW else _KINDS.get(op.op, "callback")
    if op.family is Family.REDUCTION:
        return "fold" if is_within(node.inputs[0].size // output.size, SHORT) else "reduction"
    if op.formula in CHECKING:
        return "check"
    return "map" if has_formula(op.formula, [x.dtype for x in node.inputs], output.dtype) else "callback"


def native_of(node: Node) -> Callable[[], NativeCall] | None:
    values = (*node.inputs, *node.outputs)
    if node.op.native is None or not all(x.size and (is_native(x.dtype) or is_complex(x)) for x in values):
        return None
    return node.op.native(*node.inputs, **node.attributes)


def formula_of(node: Node) -> str:
    assert node.op.formula is not None
    return node.op.formula


def user_formulas(node: Node) -> Any:
    code, attributes = node.op.scalar_code, [node.attributes[name] for name in node.op.attributes]
    return code and code.formulas([value.dtype for value in node.inputs], attributes)


def _is_padding(node: Node) -> bool:
    """Whether each part covers most of the result, as in a stencil's gradient."""
    size, indices = node.outputs[0].size, node.attributes["indices"]
    return len(indices) <= 32 and all(
        estimate(2 * math.prod(sliced_shape(index)) - size) > 0
        and all(type(item) is not slice or abs(item.step) == 1 for item in index)
        for index in indices
    )


class _VectorCost(NamedTuple):
    """Of one vector of a value."""

    cycles: float
    reads: frozenset[Value]
    depth: int


@estimating()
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
        if kind in ("control", "callback", "matmul", "native", "bytes"):
            needed.update(node.inputs)
        elif kind in ("gather", "window") or (kind == "view" and (output in needed or _merges(node))):
            needed.add(node.inputs[0])
        for value in dict.fromkeys(node.inputs):
            times = output.size // value.size if kind == "map" or node.op.is_(broadcast_op) else 1
            times = 1 if times <= SHORT else times
            uses[value] += times * (
                uses[output] if kind == "view" else node.inputs.count(value) if kind == "padding" else 1
            )

    stored, outputs, costs = set(), set(graph.outputs), dict[Value, _VectorCost]()
    for node in graph.nodes:
        kind = kinds[node]
        if kind not in ("map", "view", "gather", "window", "padding", "fold", "count", "check"):
            continue
        parts = [
            costs.get(x) or _VectorCost(0, frozenset([x] if x.constant is None else []), 0)
            for x in dict.fromkeys(node.inputs)
        ]
        repeats = node.inputs[0].size // node.outputs[0].size if kind == "fold" else 1
        # Along a short axis, the unrolled copies share one evaluation of what is broadcast.
        shares = [
            max(node.outputs[0].size // x.size, 1) if kind == "map" else 1 for x in dict.fromkeys(node.inputs)
        ]
        inherited = sum(part.cycles / min(share, SHORT) for part, share in zip(parts, shares, strict=True))
        cost = _VectorCost(
            repeats * (inherited + _own_cycles(node, kind)),
            frozenset().union(*[part.reads for part in parts]),
            1 + max([part.depth for part in parts], default=0),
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
    return node.op.is_(reshape_op) and split_axes(node.inputs[0].shape, node.outputs[0].shape) is None


def _own_cycles(node: Node, kind: str) -> float:
    if kind == "map":
        return FORMULAS[formula_of(node)].cost / 2 if node.op.is_built_in else 100  # two ports or more
    if kind == "window":
        return 1 if node.attributes["shape"] or not node.inputs[1].shape else 16
    if kind == "gather":
        return 1 if node.inputs[0].ndim >= len(node.inputs) else 16
    return 3 * len(node.inputs) if kind == "padding" else 0 if kind in ("view", "count") else 1


def _is_worth_storing(value: Value, cost: _VectorCost, uses: int) -> bool:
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
