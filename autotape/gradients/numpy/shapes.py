"""Gradients of the ops that rearrange and join."""

import itertools

from autotape.core.dispatch import run
from autotape.core.tensor import Shape, Tensor
from autotape.gradients.declare import gradient_of
from autotape.ops.numpy.indexing import getitem_op
from autotape.ops.numpy.shapes import reshape_op, transpose_op


@gradient_of("reshape")
def reshape_gradient(g: Tensor, shapes: list[Shape]) -> Tensor:
    return reshape_op(g, shape=shapes[0])


@gradient_of("transpose")
def transpose_gradient(g: Tensor, axes: tuple[int, ...]) -> Tensor:
    return transpose_op(g, axes=tuple(map(axes.index, range(len(axes)))))


@gradient_of("broadcast_to")
def broadcast_gradient(g: Tensor) -> Tensor:
    return g  # the sweep sums it back


@gradient_of("concatenate")
def concatenate_gradient(
    g: Tensor, axis: int, shapes: list[Shape], wanted: tuple[bool, ...]
) -> list[Tensor | None]:
    edges = itertools.pairwise(itertools.accumulate((shape[axis] for shape in shapes), initial=0))
    before = (slice(None),) * axis
    return [
        g[(*before, slice(*pair))] if needed else None for pair, needed in zip(edges, wanted, strict=True)
    ]


@gradient_of("stack")
def stack_gradient(g: Tensor, axis: int, wanted: tuple[bool, ...]) -> list[Tensor | None]:
    whole = [slice(0, size, 1) for size in g.shape]
    before, after, getitem = whole[:axis], whole[axis + 1 :], getitem_op.op
    return [
        run(getitem, (g,), {"index": (*before, i, *after)}) if needed else None
        for i, needed in enumerate(wanted)
    ]
