"""The shapes of parallel tensors, which say whose replicas they lie on, and may differ between them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from autotape.errors import ArgumentError, ReplicaError, user_line


class UnevenError(ReplicaError):
    """Code needs one number where the replicas have several."""


def _arithmetic(function: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    def method(self: Uneven, other: Any) -> Any:
        if not isinstance(other, int | float | Uneven):
            return NotImplemented
        return each(function, other, self) if reflected else each(function, self, other)

    return method


def _comparison(function: Callable[[Any, Any], bool]) -> Any:
    def method(self: Uneven, other: Any) -> Any:
        verdict = _arithmetic(function)(self, other)
        return self.refuse() if type(verdict) is Uneven else verdict

    return method


class Uneven:
    """A size that differs between replicas. It is no int, so that nothing can take one replica's for all."""

    __slots__ = ("replicas", "values")
    __array_priority__ = 500

    def __init__(self, values: Sequence[Any], replicas: Any) -> None:
        self.values, self.replicas = tuple(values), replicas

    def on_replica(self, replica: int) -> Any:
        return self.values[replica]

    def refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnevenError(
            f"the code at {user_line()} needs one size, but the replicas have {self}. Compute with "
            "x.shape[0] in place of len(x), apply the function to each part of device.unpack(x), or shard a "
            "batch that divides evenly."
        )

    __index__ = __float__ = __array__ = refuse
    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv), _arithmetic(operator.truediv, True)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv), _arithmetic(operator.floordiv, True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, True)
    __pow__ = _arithmetic(operator.pow)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __neg__(self) -> Any:
        return 0 - self

    def __bool__(self) -> bool:
        return True  # it is not zero everywhere, or it would be even

    def __eq__(self, other: object) -> bool:
        if type(other) is not Uneven:
            return NotImplemented
        return self.values == other.values and self.replicas is other.replicas

    def __hash__(self) -> int:
        return hash(self.values)

    def __repr__(self) -> str:
        return "|".join(map(str, self.values))


def _scaled_rows(function: Callable[[Any, Any], Any]) -> Any:
    def method(self: Rows, other: Any) -> Any:
        result = function(self, other)
        if type(other) is int:
            result = Rows(result)
            result.replicas, result.is_sharded = self.replicas, self.is_sharded
        return result

    return method


class Rows(int):
    """An even first or sharded size of a parallel tensor. A draw of this size differs per replica."""

    replicas: Any
    is_sharded: bool
    __add__ = __radd__ = _scaled_rows(int.__add__)
    __mul__ = __rmul__ = _scaled_rows(int.__mul__)
    __sub__, __floordiv__ = _scaled_rows(int.__sub__), _scaled_rows(int.__floordiv__)

    def on_replica(self, replica: int) -> int:
        return int(self)

    def __reduce__(self) -> Any:
        return int, (int(self),)


class ParallelShape(tuple[Any, ...]):
    """The shape of a parallel tensor. Tapes and traces keep shapes, and so know such tensors at no cost."""

    replicas: Any
    axis: int | None  # along which the components would be joined, if that is known

    def __reduce__(self) -> Any:
        return tuple, (tuple(self),)


def on(replicas: Any, sizes: Sequence[Any], axis: int | None = None) -> tuple[Any, ...]:
    """`sizes` as the shape of a tensor on these replicas, or of an ordinary one if they are None."""
    sizes = [int(size) if type(size) is Rows else size for size in sizes]
    if replicas is None:
        return tuple(sizes)
    for position in {0, axis or 0} if sizes else ():
        if type(sizes[position]) is int:
            sizes[position] = rows = Rows(sizes[position])
            rows.replicas, rows.is_sharded = replicas, position == axis
    shape = ParallelShape(sizes)
    shape.replicas, shape.axis = replicas, axis if sizes else None
    return shape


def like(model: tuple[Any, ...], sizes: tuple[Any, ...]) -> tuple[Any, ...]:
    """The last `sizes` of the shape `model`, on its replicas."""
    return on(model.replicas, sizes, axis_in(sizes)) if type(model) is ParallelShape else sizes


def axis_in(shape: Sequence[Any], rank: int | None = None) -> int | None:
    """The axis that has a sharded size, once the shape is broadcast to `rank` axes."""
    for axis, size in enumerate(shape, 0 if rank is None else max(rank - len(shape), 0)):
        if type(size) is Uneven or (type(size) is Rows and size.is_sharded):
            return axis
    return None


def is_parallel(item: Any) -> bool:
    """Of a tensor, or of anything else with a shape."""
    return type(item.shape) is ParallelShape


def replicas_of(*items: Any) -> Any:
    """The replicas that these shapes or sizes are on, or None."""
    found = None
    for item in items:
        if (replicas := getattr(item, "replicas", None)) is not None:
            if found is not None and found is not replicas:
                raise ArgumentError(
                    "these parallel tensors belong to different devices. Move one over, as in "
                    "second.pack(first.unpack(t))."
                )
            found = replicas
    return found


def replicas_in(shape: Any) -> Any:
    """The replicas of a shape as users give it, which may be put together from parallel tensors' sizes."""
    return replicas_of(shape, *shape) if isinstance(shape, tuple | list) else replicas_of(shape)


def local(item: Any, replica: int) -> Any:
    """A shape, an index or the attributes of an op, as one replica has them."""
    kind = type(item)
    if kind in (tuple, list, ParallelShape) or hasattr(kind, "_fields"):
        parts = [part if type(part) is int else local(part, replica) for part in item]
        return kind(*parts) if hasattr(kind, "_fields") else parts if kind is list else tuple(parts)
    if kind is dict:
        return {key: local(part, replica) for key, part in item.items()}
    if kind is slice:
        return slice(*local((item.start, item.stop, item.step), replica))
    return item.on_replica(replica) if hasattr(kind, "on_replica") else item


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


def uneven_in(item: Any) -> Uneven | None:
    if type(item) is slice:
        item = item.start, item.stop, item.step
    if isinstance(item, tuple | list):
        return next(filter(None, [uneven_in(part) for part in item if type(part) is not int]), None)
    return item if type(item) is Uneven else None


def each(function: Callable[..., Any], *arguments: Any) -> Any:
    """A function of sizes, for sizes that may be uneven."""
    if (uneven := uneven_in(arguments)) is None:
        return function(*arguments)
    count = len(uneven.values)
    return joined([function(*local(arguments, replica)) for replica in range(count)], uneven.replicas)


def largest(size: Any) -> int:
    return max(size.values) if type(size) is Uneven else size
