"""LSTM and GRU. In a trace they are scans, and are known by having the very body that the layer gives."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape.control.scan import scan_op
from autotape.core.tensor import Spec
from autotape.core.tree import flatten
from autotape.export.builder import FLOAT32, Wire
from autotape.export.scope import Scope, is_empty
from autotape.graph.ir import Graph, Node, Value
from autotape.graph.tracer import Outside, trace_closed
from autotape.nn.recurrent import GRU, LSTM
from autotape.ops.numpy.elementwise import add
from autotape.ops.numpy.products import matmul_op
from autotape.sizes.symbolic import has_sizes, replaced

# By the number of carries: the layer, its operator, and where each of the operator's gates lies in the layer.
_LAYERS: dict[int, tuple[type[LSTM | GRU], str, list[int]]] = {
    1: (GRU, "GRU", [1, 0, 2]),
    2: (LSTM, "LSTM", [0, 3, 1, 2]),
}


def as_recurrent_layer(b: Scope, node: Node, inputs: Sequence[Wire]) -> list[Wire] | None:
    shared, carries = node.attributes["shared"], node.attributes["carries"]
    if carries not in _LAYERS or not shared or len(inputs) != shared + carries + 1:
        return None
    (hidden_weight, *hidden_bias), state, projected = inputs[:shared], inputs[shared:-1], inputs[-1]
    layer, kind, gates = _LAYERS[carries]
    if any(x.dtype != FLOAT32 for x in inputs) or len(state[0].shape) != 2:
        return None
    batch, size = state[0].shape
    found = _projection(b, projected)
    if not found or type(size) is not int or repr(hidden_weight.shape) != repr((size, len(gates) * size)):
        return None
    if _outline(node.attributes["body"]) != _outline(_body(layer(1, size, rng=0, bias=shared > 1), batch)):
        return None
    x, weight, bias = found
    if is_empty(x):
        return None
    if has_sizes(x.shape):  # ONNX Runtime may abort on an empty input, so the check must come first
        b.require(b("Greater", b.sizes(math.prod(x.shape)), 0), f"the input of {kind} must not be empty")
        (x,) = b.tied([x])
    order = b.integers((np.array(gates)[:, None] * size + np.arange(size)).ravel())
    matrices = [b.unsqueezed(b("Gather", b.transposed(w, (1, 0)), order), 0) for w in (weight, hidden_weight)]
    zeros = b.zeros((len(gates) * size,), FLOAT32)
    biases = [b("Gather", each or zeros, order) for each in (bias, hidden_bias[0] if hidden_bias else None)]
    rows, *ends = b.several(
        kind,
        [
            x,
            *matrices,
            b.unsqueezed(b("Concat", *biases, axis=0), 0),
            None,
            *[b.unsqueezed(s, 0) for s in state],
        ],
        [FLOAT32] * (1 + carries),
        hidden_size=size,
        direction="reverse" if node.attributes["reverse"] else "forward",
        **({"linear_before_reset": 1} if layer is GRU else {}),
    )
    return [*[b.squeezed(end, 0) for end in ends], b.squeezed(rows, 1)]


def _projection(b: Scope, projected: Wire) -> tuple[Wire, Wire, Wire | None] | None:
    """The parts of `x @ weight + bias`."""
    op, parts = b.origins.get(projected, (None, []))
    bias = None
    if op is add.op and repr(parts[1].shape) == repr(projected.shape[-1:]):
        bias, (op, parts) = parts[1], b.origins.get(parts[0], (None, []))
    if op is not matmul_op.op or any(x.dtype != FLOAT32 for x in (*parts, bias or projected)):
        return None
    x, weight = parts
    fits = len(weight.shape) == 2 and repr((*x.shape[:-1], weight.shape[1])) == repr(projected.shape)
    return (x, weight, bias) if fits and len(x.shape) == 3 else None


def _body(layer: LSTM | GRU, batch: int) -> Graph:
    graph = trace_closed(lambda x: flatten(layer(x))[0], [Spec((batch, 2, 1), FLOAT32)], "a layer", Outside())
    return next(node.attributes["body"] for node in graph.nodes if node.op.is_(scan_op))


def _outline(graph: Graph) -> list[Any]:
    """Equal for graphs that compute the same in the same way."""
    values = [*graph.inputs, *[x for node in graph.nodes for x in node.outputs]]
    numbers: dict[Value, object] = {x: i for i, x in enumerate(values)}

    def spelt(item: Any) -> str:
        return repr(replaced(item, lambda size: f"size {size.serial}"))

    def numbered(some: Sequence[Value]) -> list[object]:
        return [numbers.get(x, x) for x in some]

    nodes = [(node.op.op, numbered(node.inputs), spelt(node.attributes)) for node in graph.nodes]
    return [spelt([x.shape for x in graph.inputs]), nodes, numbered(graph.outputs)]
