"""The ops that move values between replicas. They are private, and so are not in the registry."""

from collections.abc import Sequence
from typing import Any

from autotape.core.dispatch import run
from autotape.core.registry import Family, Spec, internal_op
from autotape.core.sizes import is_parallel, joined, local, on, replicas_of, uneven_in
from autotape.core.tensor import Array, Tensor
from autotape.errors import ArgumentError


def replicated(x: Tensor, replicas: Any) -> Tensor:
    """`x` as a parallel tensor, unless it is one, or `replicas` is None."""
    if replicas is None or (is_parallel(x) and replicas_of(x.shape, replicas.numbers.shape)):
        return x
    return run(REPLICATE, (replicas.numbers, x), {})


def summed(tensors: Sequence[Tensor], replicas: Any) -> tuple[Tensor, ...]:
    """Each one's sum over the replicas. They travel together."""
    return run(SUM, tuple([replicated(x, replicas) for x in tensors]), {"replicas": replicas})


def packed(parts: Sequence[Tensor], replicas: Any) -> Tensor:
    return run(PACK, (replicas.numbers, *parts), {})


def unpacked(x: Tensor, replicas: Any) -> tuple[Tensor, ...]:
    shapes = tuple([local(x.shape, replica) for replica in range(replicas.count)])
    return run(UNPACK, (replicated(x, replicas),), {"replicas": replicas, "shapes": shapes})


def _sum_specs(*xs: Spec, replicas: Any) -> list[Spec]:
    for x in xs:
        if uneven_in(x.shape):
            raise ArgumentError(
                f"the replicas' shapes differ, as {x.shape}, so their components cannot be added. Reduce "
                "the sharded axis first, or take them apart with device.unpack."
            )
    return [Spec(on(None, x.shape), x.dtype) for x in xs]


def _pack_spec(numbers: Spec, *parts: Spec) -> Spec:
    replicas = replicas_of(numbers.shape)
    return Spec(on(replicas, joined([part.shape for part in parts], replicas), 0), parts[0].dtype)


def _unpack(x: Array, *, replicas: Any, shapes: Any) -> tuple[Array, ...]:
    return tuple(replicas.gather(x, shapes))


def _pack_gradient(g: Tensor) -> Any:
    return [None, *unpacked(g, replicas_of(g.shape))]


# Their gradients are short, since the sweep sums a parallel gradient of an ordinary input, and replicates
# an ordinary gradient of a parallel one.
REPLICATE = internal_op(
    "replicas.broadcast", lambda _, x: x, Family.OPAQUE, lambda g: (None, g), infer=lambda _, x: x
)
SUM = internal_op(
    "replicas.sum",
    lambda *xs, replicas: tuple(replicas.sum(xs)),
    Family.OPAQUE,
    lambda g: g,
    infer=_sum_specs,
    placement=lambda marks, **_: [False] * len(marks),
    meets=True,
)
PACK = internal_op(
    "replicas.pack",
    lambda number, *parts: parts[int(number)],
    Family.OPAQUE,
    _pack_gradient,
    infer=_pack_spec,
    placement=lambda marks: [True],
)
UNPACK = internal_op(
    "replicas.unpack",
    _unpack,
    Family.OPAQUE,
    lambda g, replicas: [packed(g, replicas)],
    ("replicas",),
    infer=lambda x, replicas, shapes: [Spec(shape, x.dtype) for shape in shapes],
    placement=lambda marks, replicas, shapes: [False] * len(shapes),
    meets=True,
)
ALL = (REPLICATE, SUM, PACK, UNPACK)
