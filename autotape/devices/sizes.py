"""Sizes that differ between replicas, and the way between the whole and one replica's share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from autotape.core.placement import Placed, PlacedShape, PlacedSize, Placement
from autotape.errors import ArgumentError, user_line
from autotape.sizes.shapes import NotOneSizeError, SymbolicSize


class PerReplica:
    def on_replica(self, replica: int) -> object:
        raise NotImplementedError


class Uneven(SymbolicSize, Placed, PerReplica):
    def __init__(self, values: Sequence[int], placement: Placement) -> None:
        self.values, self.placement = tuple(values), placement
        self.upper_bound, self.example = max(values), values[0]

    def on_replica(self, replica: int) -> int:
        return self.values[replica]

    def apply(self, function: Callable[..., object], arguments: tuple[object, ...]) -> Any:
        return joined([function(*local(arguments, r)) for r in range(len(self.values))], self.placement)

    def refusal(self) -> NotOneSizeError:
        return NotOneSizeError(
            f"the code at {user_line()} needs one size, but the replicas have {self}. Compute with "
            "x.shape[0] in place of len(x), apply the function to each part of device.unpack(x), or shard a "
            "batch that divides evenly."
        )

    def __bool__(self) -> bool:
        return True  # it is not zero everywhere, or it would be even

    def __eq__(self, other: object) -> bool:
        if type(other) is not Uneven:
            return NotImplemented
        return self.values == other.values and self.placement is other.placement

    def __hash__(self) -> int:
        return hash(self.values)

    def __repr__(self) -> str:
        return "|".join(map(str, self.values))


def local(item: Any, replica: int) -> Any:
    """A shape, an index or the attributes of an op, as one replica has them."""
    kind = type(item)
    if kind in (tuple, list, PlacedShape) or hasattr(kind, "_fields"):
        parts = [part if type(part) is int else local(part, replica) for part in item]
        return kind(*parts) if hasattr(kind, "_fields") else parts if kind is list else tuple(parts)
    if kind is dict:
        return {key: local(part, replica) for key, part in item.items()}
    if kind is slice:
        return slice(*local((item.start, item.stop, item.step), replica))
    if isinstance(item, PerReplica):
        return item.on_replica(replica)
    return int(item) if kind is PlacedSize else item


def joined(items: Sequence[Any], replicas: Any) -> Any:
    """The inverse of `local`, from each replica's item."""
    first = items[0]
    if all(item == first for item in items):
        return first
    if type(first) is slice:
        return slice(*joined([(item.start, item.stop, item.step) for item in items], replicas))
    if not isinstance(first, tuple):
        return Uneven(items, replicas)
    if len(set(map(len, items))) > 1:
        raise ArgumentError(f"the components of a parallel tensor need one number of axes, but have {items}")
    return tuple([joined(parts, replicas) for parts in zip(*items, strict=True)])
