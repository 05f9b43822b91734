"""The ops that move values between replicas. They are private, and so are not in the registry."""

from collections.abc import Callable, Sequence
from typing import Any

from autotape.core.dispatch import run
from autotape.core.op import Family, Op, Result, internal_op
from autotape.core.placement import broadcast_over, placed_shape, placement_of
from autotape.core.tensor import Spec, Tensor
from autotape.devices.sizes import joined, local
from autotape.errors import ArgumentError, ReplicaError, user_line
from autotape.ops.batching import Batch
from autotape.sizes.shapes import symbolic_in


def packed(parts: Sequence[Tensor], replicas: Any) -> Tensor:
    return run(PACK, (replicas.anchor, *parts), {})


def unpacked(x: Tensor, replicas: Any) -> tuple[Tensor, ...]:
    shapes = tuple([local(x.shape, replica) for replica in range(replicas.count)])
    return run(UNPACK, (broadcast_over(x, replicas),), {"replicas": replicas, "shapes": shapes})


def _sum_specs(*xs: Spec, replicas: Any) -> list[Spec]:
    for x in xs:
        if symbolic_in(x.shape):
            raise ArgumentError(
                f"the replicas' shapes differ, as {x.shape}, so their components cannot be added. Reduce "
                "the sharded axis first, or take them apart with device.unpack."
            )
    return [Spec(placed_shape(None, x.shape), x.dtype) for x in xs]


def _pack_spec(numbers: Spec, *parts: Spec) -> Spec:
    replicas = placement_of(numbers.shape)
    return Spec(placed_shape(replicas, joined([part.shape for part in parts], replicas), 0), parts[0].dtype)


def _batched(batch: Batch, op: Op, *inputs: Tensor, **attributes: Any) -> Result:
    if batch.placement:
        raise ReplicaError(
            f"under a vmap over a parallel tensor, each example lives on one replica, so the code at "
            f"{user_line()} cannot combine it across replicas, nor differentiate by a parallel tensor. "
            "Return the value from the vmap first."
        )
    if op.is_(UNPACK):
        return tuple(map(batch.example, unpacked(batch.whole(inputs[0]), attributes["replicas"])))
    first = int(not op.is_collective)  # after the replicas' numbers
    return batch.run(op, [*inputs[:first], *map(batch.whole, inputs[first:])], **attributes)


def _declare(name: str, compute: Callable[..., Any], rule: Callable[..., Any], **fields: Any) -> Op:
    return internal_op(f"replicas.{name}", compute, Family.OPAQUE, rule, batching_rule=_batched, **fields)


# Their gradients are short, since the sweep sums a parallel gradient of an ordinary input, and replicates
# an ordinary gradient of a parallel one.
REPLICATE = _declare("broadcast", lambda _, x: x, lambda g: (None, g), shape_rule=lambda _, x: x)
SUM = _declare(
    "sum",
    lambda *xs, replicas: tuple(replicas.sum(xs)),
    lambda g: g,
    shape_rule=_sum_specs,
    placement_rule=lambda marks, **_: [False] * len(marks),
    is_collective=True,
)
PACK = _declare(
    "pack",
    lambda number, *parts: parts[int(number)],
    lambda g: [None, *unpacked(g, placement_of(g.shape))],
    shape_rule=_pack_spec,
    placement_rule=lambda marks: [True],
)
UNPACK = _declare(
    "unpack",
    lambda x, replicas, shapes: tuple(replicas.gather(x, shapes)),
    lambda g, replicas: [packed(g, replicas)],
    needs=("replicas",),
    shape_rule=lambda x, replicas, shapes: [Spec(shape, x.dtype) for shape in shapes],
    placement_rule=lambda marks, replicas, shapes: [False] * len(shapes),
    is_collective=True,
)
