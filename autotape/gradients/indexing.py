"""Gradients of indexing and item assignment."""

import math

from autotape.core.convert import broadcast_shapes
from autotape.core.registry import Shape, register_gradient
from autotape.core.rules import Piece
from autotape.core.tensor import Tensor
from autotape.ops import elementwise as ew
from autotape.ops.creation import arange, zeros
from autotape.ops.indexing import Slices, gather, getitem_op, scatter, setitem_op, sliced_shape
from autotape.ops.shapes import broadcast_to


def _zeros(shape: Shape, like: Tensor) -> Tensor:
    return broadcast_to(zeros((), like.dtype), shape)


@register_gradient("getitem")
def getitem_gradient(g: Tensor, index: Slices) -> Piece:
    return Piece(g, slices=index)


@register_gradient("setitem", wrt="x")
def setitem_gradient_x(g: Tensor, index: Slices) -> Tensor:
    return setitem_op(g, _zeros(sliced_shape(index), g), index=index)


@register_gradient("setitem", wrt="values")
def setitem_gradient_values(g: Tensor, index: Slices) -> Tensor:
    return getitem_op(g, index=index).copy()


@register_gradient("add_slices")
def add_slices_gradient(g: Tensor, indices: tuple[Slices, ...]) -> list[Tensor]:
    return [getitem_op(g, index=index) for index in indices]


@register_gradient("gather", wrt="x")
def gather_gradient(g: Tensor, indices: tuple[Tensor, ...]) -> Piece:
    return Piece(g, indices=indices)


@register_gradient("scatter_add", wrt="values")
def scatter_add_gradient(g: Tensor, indices: tuple[Tensor, ...]) -> Tensor:
    return gather(g, *indices)


@register_gradient("scatter", wrt="x")
def scatter_gradient_x(g: Tensor, indices: tuple[Tensor, ...], shapes: list[Shape]) -> Tensor:
    return scatter(g, _zeros(shapes[1], g), *indices)


@register_gradient("scatter", wrt="values")
def scatter_gradient_values(g: Tensor, indices: tuple[Tensor, ...]) -> Tensor:
    picked = broadcast_shapes(*[index.shape for index in indices])
    if math.prod(picked) == 1:
        return gather(g, *indices)
    # Of several writes to one place, only the last reaches the output.
    writes = arange(math.prod(picked)).reshape(picked)
    survivors = gather(scatter(_zeros(g.shape[: len(indices)], writes), writes, *indices), *indices)
    survives = (survivors == writes).reshape(picked + (1,) * (g.ndim - len(indices)))
    return ew.where(survives, gather(g, *indices), 0)
