"""How each family of ops runs on a batch. An op that no rule covers runs once for each example."""

from collections.abc import Callable
from typing import Any

from autotape.batching.batcher import RULES, Batch
from autotape.core import collectives
from autotape.core.dispatch import Inputs, is_tracing, run
from autotape.core.graph import chosen
from autotape.core.registry import Attributes, Family, Op
from autotape.core.replay import standing_for
from autotape.core.tensor import Tensor
from autotape.core.tree import tree_map
from autotape.errors import ReplicaError, user_line
from autotape.ops.control import scan_with
from autotape.ops.creation import arange
from autotape.ops.shapes import reshape_op, stack


def rule_for(*keys: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(rule: Callable[..., Any]) -> Callable[..., Any]:
        RULES.update(dict.fromkeys(keys, rule))
        return rule

    return register


def _run(batch: Batch, op: Op, inputs: Any, attributes: Attributes) -> Any:
    result = run(op, tuple(inputs), attributes)
    return tuple(map(batch.example, result)) if type(result) is tuple else batch.example(result)


def _aligned(batch: Batch, x: Tensor, rank: int) -> Tensor:
    """Ready to broadcast against a batch of examples of this rank."""
    if not batch.holds(x):
        return x
    whole = batch.whole(x)
    return (
        whole if x.ndim == rank else reshape_op(whole, shape=(batch.size, *[1] * (rank - x.ndim), *x.shape))
    )


@rule_for(Family.ELEMENTWISE)
def _elementwise(batch: Batch, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
    rank = max([len(x._data.shape) for x in inputs])
    return _run(batch, op, [_aligned(batch, x, rank) for x in inputs], attributes)


def _after_batch(batch: Batch, name: str, value: Any) -> Any:
    """An attribute that speaks of an example's axes, for the whole batch."""
    if name == "axis":
        return value + 1 if type(value) is int else tuple([axis + 1 for axis in value])
    if name == "axes":
        return (0, *[axis + 1 for axis in value])
    if name == "indices":
        return tuple([_after_batch(batch, "index", index) for index in value])
    return (
        (batch.size, *value)
        if name == "shape"
        else (slice(0, batch.size, 1), *value)
        if name == "index"
        else value
    )


@rule_for(Family.REDUCTION, Family.ALONG_AXIS, Family.VIEW, Family.GATHER)
def _leading_axis(batch: Batch, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
    shifted = {name: _after_batch(batch, name, value) for name, value in attributes.items()}
    if op.name == "broadcast_to":
        return _run(batch, op, [_aligned(batch, inputs[0], len(attributes["shape"]))], shifted)
    return _run(batch, op, map(batch.whole, inputs), shifted)


@rule_for(Family.STACKED)
def _stacked(batch: Batch, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
    return _run(batch, op, map(batch.whole, inputs), attributes)


@rule_for("gather", "scatter", "scatter_add")
def _indexed(batch: Batch, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
    first = len(op.inputs) - 1
    rank = max(index.ndim for index in inputs[first:])
    indices = [_aligned(batch, index, rank) for index in inputs[first:]]
    if op.name == "gather" and not batch.holds(inputs[0]):
        return _run(batch, op, [inputs[0], *indices], attributes)
    examples = arange(batch.size).reshape(batch.size, *[1] * rank)
    shifted = {name: _after_batch(batch, name, value) for name, value in attributes.items()}
    return _run(batch, op, [*map(batch.whole, inputs[:first]), examples, *indices], shifted)


@rule_for("matmul")
def _matmul(batch: Batch, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
    x, y = inputs
    assert op.infer
    shape = (batch.size, *op.infer(x, y).shape)
    # With a shared matrix, the examples are the rows of one product.
    if not batch.holds(y) and y.ndim <= 2:
        return _run(batch, op, (batch.whole(x), y), attributes)
    if not batch.holds(x) and x.ndim <= 2 and y.ndim == 1:
        return _run(batch, op, (batch.whole(y), x.T), attributes)

    def matrices(operand: Tensor, own: tuple[int, ...]) -> Tensor:
        if not batch.holds(operand):
            return reshape_op(operand, shape=own)
        return reshape_op(
            batch.whole(operand), shape=(batch.size, *[1] * (max(x.ndim, y.ndim, 2) - len(own)), *own)
        )

    left = matrices(x, x.shape if x.ndim > 1 else (1, *x.shape))
    right = matrices(y, y.shape if y.ndim > 1 else (*y.shape, 1))
    return batch.example(reshape_op(run(op, (left, right), attributes), shape=shape))


@rule_for("nn.conv", "nn.conv_transpose")
def _convolution(batch: Batch, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
    """With shared filters, the examples' images are one larger batch."""
    (images, filters), layer = inputs, attributes["layer"]
    if batch.holds(filters):
        return _one_by_one(batch, op, inputs, attributes)
    count = batch.size * images.shape[0]
    merged = reshape_op(batch.whole(images), shape=(count, *images.shape[1:]))
    result = run(op, (merged, filters), {"layer": layer._replace(images=(count, *layer.images[1:]))})
    return batch.example(reshape_op(result, shape=(batch.size, images.shape[0], *result.shape[1:])))


@rule_for("custom_gradient")
def _custom(batch: Batch, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
    count, of_example = attributes["count"], attributes["backward"]
    marks = [position < count or batch.holds(x) for position, x in enumerate(inputs)]

    def backward(upstreams: Any, wanted: Any) -> Any:
        parts = batch.call(of_example, tree_map(batch.example, tuple(upstreams)), wanted)
        return [
            tree_map(batch.whole if marked else lambda x: batch.whole(x).sum(0), part)
            for part, marked in zip(parts, marks, strict=True)
        ]

    batched = {"count": count, "backward": standing_for(of_example, backward)}
    return _run(batch, op, batch.wholes(inputs, marks), batched)


@rule_for(*[op.name for op in collectives.ALL])
def _collective(batch: Batch, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
    if batch.replicas:
        raise ReplicaError(
            f"under a vmap over a parallel tensor, each example lives on one replica, so the code at "
            f"{user_line()} cannot combine it across replicas, nor differentiate by a parallel tensor. "
            "Return the value from the vmap first."
        )
    if op.name == collectives.UNPACK.name:
        return tuple(map(batch.example, collectives.unpacked(batch.whole(inputs[0]), attributes["replicas"])))
    first = int(not op.meets)  # after the replicas' numbers
    return _run(batch, op, [*inputs[:first], *map(batch.whole, inputs[first:])], attributes)


@rule_for(None)
def _one_by_one(batch: Batch, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
    marks, several = list(map(batch.holds, inputs)), []
    wholes = chosen(batch.wholes(inputs, marks), marks)

    def step(*rows: Tensor) -> Any:
        given = iter(rows)
        result = run(
            op,
            tuple([next(given) if marked else x for x, marked in zip(inputs, marks, strict=True)]),
            attributes,
        )
        several.append(type(result) is tuple)
        return result if several[0] else (result,)

    if is_tracing() or batch.replicas or not batch.size:
        results = scan_with(step, (), wholes, batch.size)[1]
    else:
        results = list(map(stack, zip(*[step(*rows) for rows in zip(*wholes, strict=True)], strict=True)))
    return tuple(map(batch.example, results)) if several[0] else batch.example(results[0])
