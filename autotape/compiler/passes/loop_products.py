"""Takes a scan's small matrix products out of the loop, where all steps together make one large one.

That goes for a row of the input times a fixed matrix, before the loop, and for a sum of products, such as
a weight's gradient, after it.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from autotape.core.op import Attributes
from autotape.core.tensor import Tensor
from autotape.graph.ir import Graph, Node, Value
from autotape.ops.numpy.elementwise import add
from autotape.ops.numpy.products import matmul_op
from autotape.ops.numpy.shapes import transpose_op
from autotape.sizes.symbolic import estimate

Emit = Callable[[Sequence[Tensor], Attributes], Sequence[Tensor]]
# What is moved out may take this many times the memory of the rows that the scan has anyway.
_GROWTH = 6


def without_products(inputs: Sequence[Tensor], attributes: Attributes, emit: Emit) -> tuple[Tensor, ...]:
    """The results of a scan with a simplified body. `emit` makes the scan that is left."""
    body: Graph = attributes["body"]
    shared, carries = attributes["shared"], attributes["carries"]
    fixed = dict(zip(body.inputs[:shared], inputs, strict=False))
    stacks = dict(zip(body.inputs[shared + carries :], inputs[shared + carries :], strict=True))
    residuals = [x for node in body.nodes if node.op.uses_stack for x in (*node.inputs, *node.outputs)]
    room = _GROWTH * sum(estimate(value.size) for value in (*stacks, *body.outputs[carries:], *residuals))
    nodes, rows = [], []
    for node in body.nodes:
        if (
            node.op.is_(matmul_op)
            and node.inputs[0] in stacks
            and node.inputs[1].ndim == 2
            and estimate(node.outputs[0].size) <= room
        ):
            row, matrix = node.inputs
            if (factor := fixed.get(matrix, matrix.constant)) is not None:
                stacks[node.outputs[0]] = stacks[row] @ factor
                rows.append(node.outputs[0])
                continue
        nodes.append(node)

    sums, outputs = _sums_of_products(body, nodes, shared, carries, room), list(body.outputs)
    factors = list(dict.fromkeys(value for pair in sums.values() for value in pair if value not in stacks))
    for position in sums:
        outputs[position] = body.inputs[shared + position]
    left = Graph([*body.inputs, *rows], nodes, outputs + factors)
    results = list(emit([*inputs, *map(stacks.__getitem__, rows)], {**attributes, "body": left}))
    stacks.update(zip(factors, results[len(outputs) :], strict=True))
    for position, pair in sums.items():
        first, second = (stacks[value].reshape(-1, value.shape[1]) for value in pair)
        results[position] = inputs[shared + position] + first.T @ second
    return tuple(results[: len(outputs)])


def _sums_of_products(body: Graph, nodes: list[Node], shared: int, carries: int, room: int) -> dict[int, Any]:
    """For each carry that only ever has `a.T @ b` added to it, `(a, b)`."""
    producers = {value: node for node in nodes for value in node.outputs}
    uses = Counter([*body.outputs, *[value for node in nodes for value in node.inputs]])
    found: dict[int, tuple[Value, Value]] = {}
    for position, (old, new) in enumerate(zip(body.inputs[shared:], body.outputs[:carries], strict=False)):
        total = producers.get(new)
        if not (total and total.op.is_(add) and old in total.inputs and uses[old] == uses[new] == 1):
            continue
        product = producers.get(total.inputs[1 - total.inputs.index(old)])
        if not (
            product and product.op.is_(matmul_op) and old.ndim == 2 and _is_like(product.outputs[0], old)
        ):
            continue
        turned, second = producers.get(product.inputs[0]), product.inputs[1]
        if turned and turned.op.is_(transpose_op) and estimate(turned.inputs[0].size + second.size) <= room:
            found[position] = turned.inputs[0], second
    return found


def _is_like(a: Value, b: Value) -> bool:
    return a.shape == b.shape and a.dtype == b.dtype
