"""Gradients of indexing and item assignment."""

import math

from autotape.core.tensor import Shape, Tensor
from autotape.gradients.declare import gradient_of
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.creation import arange, zeros
from autotape.ops.numpy.indexing import Slices, gather, getitem_op, scatter, setitem_op, sliced_shape
from autotape.ops.numpy.shapes import broadcast_to
from autotape.sizes.shapes import broadcast_shapes
from autotape.tape.rules import Piece


def _zeros(shape: Shape, model: Tensor) -> Tensor:
    return broadcast_to(zeros((), model.dtype), shape)


@gradient_of("getitem")
def getitem_gradient(g: Tensor, index: Slices) -> Piece:
    return Piece(g, slices=index)


@gradient_of("setitem", wrt="x")
def setitem_gradient_x(g: Tensor, index: Slices) -> Tensor:
    return setitem_op(g, _zeros(sliced_shape(index), g), index=index)


@gradient_of("setitem", wrt="values")
def setitem_gradient_values(g: Tensor, index: Slices) -> Tensor:
    return getitem_op(g, index=index).copy()


@gradient_of("add_slices")
def add_slices_gradient(g: Tensor, indices: tuple[Slices, ...]) -> list[Tensor]:
    return [getitem_op(g, index=index) for index in indices]


@gradient_of("gather", wrt="x")
def gather_gradient(g: Tensor, indices: tuple[Tensor, ...]) -> Piece:
    return Piece(g, indices=indices)


@gradient_of("scatter_add", wrt="values")
def scatter_add_gradient(g: Tensor, indices: tuple[Tensor, ...]) -> Tensor:
    return gather(g, *indices)


@gradient_of("scatter", wrt="x")
def scatter_gradient_x(g: Tensor, indices: tuple[Tensor, ...], shapes: list[Shape]) -> Tensor:
    return scatter(g, _zeros(shapes[1], g), *indices)


@gradient_of("scatter", wrt="values")
def scatter_gradient_values(g: Tensor, indices: tuple[Tensor, ...]) -> Tensor:
    picked = broadcast_shapes(*[index.shape for index in indices])
    if math.prod(picked) == 1:
        return gather(g, *indices)
    # Of several writes to one place, only the last reaches the output.
    writes = arange(math.prod(picked)).reshape(picked)
    survivors = gather(scatter(_zeros(g.shape[: len(indices)], writes), writes, *indices), *indices)
    survives = (survivors == writes).reshape(picked + (1,) * (g.ndim - len(indices)))
    return ew.where(survives, gather(g, *indices), 0)
