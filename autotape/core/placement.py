"""Where a tensor lives, if it is spread over several parts. Its shape says so."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from autotape.core.op import Attributes, Op, Result
from autotape.core.tensor import Array, Placeholder, Shape, Shaped, Spec, Tensor, wrap
from autotape.errors import ArgumentError
from autotape.sizes.shapes import SIZE_TYPES, SymbolicSize, symbolic_in

T = TypeVar("T")


class Placement:
    """What ops, tapes and graphs need to know of the parts. A device supplies the rest."""

    anchor: Tensor  # a small placed tensor. An op reaches the parts through a placed input.
    spans_processes: bool

    def broadcast(self, x: Tensor) -> Tensor:
        """`x` on every part."""
        raise NotImplementedError

    def total(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Each one's sum over the parts, as an ordinary tensor."""
        raise NotImplementedError

    def total_size(self, size: int) -> int:
        raise NotImplementedError

    def constant(self, make: Callable[..., Array], sizes: Sequence[object]) -> Tensor:
        """`make(*sizes)` on each part, with that part's sizes."""
        raise NotImplementedError

    def element_numbers(self, shape: Shape) -> tuple[Tensor, int]:
        """Each element's position in the whole that the parts are cut from, and the size of that whole."""
        raise NotImplementedError

    def example(self, item: T) -> T:
        """A shape or an op's attributes, as one of the parts has them."""
        raise NotImplementedError

    def result_specs(self, op: Op, inputs: Sequence[Shaped], attributes: Attributes) -> Spec | list[Spec]:
        raise NotImplementedError

    def compute(
        self,
        op: Op,
        inputs: Sequence[Array | Placeholder],
        attributes: Attributes,
        specs: Spec | list[Spec] | None = None,
    ) -> Result:
        """`op.compute` on each part. A caller may know the results' `specs` already."""
        raise NotImplementedError

    def refusal(self, action: str) -> Exception:
        """The error for an action that needs one value."""
        raise NotImplementedError


class Placed:
    """A size or a shape that knows its placement."""

    placement: Placement


def _keeping_placement(function: Callable[[Any, Any], Any]) -> Any:
    def method(self: PlacedSize, other: Any) -> Any:
        result = function(self, other)
        if type(other) is int:
            result = PlacedSize(result)
            result.placement, result.is_sharded = self.placement, self.is_sharded
        return result

    return method


class PlacedSize(int, Placed):
    """An even first or sharded size of a placed tensor. A draw of this size differs between the parts."""

    is_sharded: bool
    __add__ = __radd__ = _keeping_placement(int.__add__)
    __mul__ = __rmul__ = _keeping_placement(int.__mul__)
    __sub__, __floordiv__ = _keeping_placement(int.__sub__), _keeping_placement(int.__floordiv__)

    def __reduce__(self) -> Any:
        return int, (int(self),)


class PlacedShape(tuple[Any, ...], Placed):
    """The shape of a placed tensor. Tapes and traces keep shapes, and so know such tensors at no cost."""

    axis: int | None  # along which the parts would be joined, if that is known

    def __reduce__(self) -> Any:
        return tuple, (tuple(self),)


def placed_shape(
    placement: Placement | None, sizes: Sequence[Any], axis: int | None = None
) -> tuple[Any, ...]:
    """`sizes` as the shape of a tensor with this placement, or of an ordinary one if that is None."""
    sizes = [int(size) if type(size) is PlacedSize else size for size in sizes]
    if placement is None:
        return tuple(sizes)
    for position in {0, axis or 0} if sizes else ():
        if type(sizes[position]) is int:
            sizes[position] = placed = PlacedSize(sizes[position])
            placed.placement, placed.is_sharded = placement, position == axis
    shape = PlacedShape(sizes)
    shape.placement, shape.axis = placement, axis if sizes else None
    return shape


def trailing_shape(model: tuple[Any, ...], sizes: tuple[Any, ...]) -> tuple[Any, ...]:
    """The last `sizes` of the shape `model`, with its placement."""
    return placed_shape(model.placement, sizes, axis_in(sizes)) if type(model) is PlacedShape else sizes


def axis_in(shape: Sequence[Any], rank: int | None = None) -> int | None:
    """The axis that has a sharded size, once the shape is broadcast to `rank` axes."""
    for axis, size in enumerate(shape, 0 if rank is None else max(rank - len(shape), 0)):
        if isinstance(size, SymbolicSize) or (type(size) is PlacedSize and size.is_sharded):
            return axis
    return None


SIZE_TYPES.add(PlacedSize)
# The placed tensors that users have called len() on, whose result has lost track of the placement.
MEASURED: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()


def is_placed(item: Shaped) -> bool:
    return type(item.shape) is PlacedShape


def placement_of(*items: object) -> Placement | None:
    """The one that these shapes or sizes have."""
    found = None
    for item in items:
        if isinstance(item, Placed):
            if found is not None and found is not item.placement:
                raise ArgumentError(
                    "these parallel tensors belong to different devices. Move one over, as in "
                    "second.pack(first.unpack(t))."
                )
            found = item.placement
    return found


def placement_in(shape: object) -> Placement | None:
    """That of a shape as users give it, which may be put together from placed tensors' sizes."""
    return placement_of(shape, *shape) if isinstance(shape, tuple | list) else placement_of(shape)


def broadcast_over(x: Tensor, placement: Placement | None) -> Tensor:
    """`x` as a placed tensor, unless it is one, or `placement` is None."""
    if placement is None or (is_placed(x) and placement_of(x.shape, placement.anchor.shape)):
        return x
    return placement.broadcast(x)


def sized_constant(make: Callable[..., Array], *sizes: object) -> Tensor:
    """`make(*sizes)` as a tensor, which is placed if the sizes differ between parts."""
    placement = placement_of(symbolic_in(sizes))
    return wrap(make(*sizes)) if placement is None else placement.constant(make, sizes)
