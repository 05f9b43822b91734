"""Applies a linear map to many vectors: as one batch, or in chunks that fit in memory."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.control.vmap_axis import VmapAxis
from autotape.core.convert import cast
from autotape.core.dispatch import is_tracing
from autotape.core.tensor import Shape, Tensor, wrap
from autotape.errors import TraceError
from autotape.ops.numpy.shapes import broadcast_to, moveaxis, stack
from autotape.transforms.control_flow import scan

Linear = Callable[[Sequence[Any]], Sequence[Tensor]]
# A chunk makes no intermediate result of more elements than this, unless it is a single vector.
_CHUNK_ELEMENTS = 2**21


def on_positions(
    f: Callable[[Any], Sequence[Tensor]], total: int, widest: int, one_by_one: int | None = None
) -> list[Tensor]:
    """The results for 0 to `total - 1`, along a first axis. With `one_by_one`, that lies there in memory."""

    def on_chunk(positions: Tensor) -> list[Tensor]:
        batch = VmapAxis(len(positions), draws_differ=False)
        return list(map(batch.whole, batch.call(f, batch.example(positions))))

    def in_turn(axis: int) -> list[Tensor]:
        return [moveaxis(stack(part, axis), axis, 0) for part in zip(*map(f, range(total)), strict=True)]

    chunks = -(-total // max(_CHUNK_ELEMENTS // max(widest, 1), 1))
    try:
        if total == 1:
            return [result[None] for result in f(0)]
        if one_by_one is not None:
            return in_turn(one_by_one)
        if chunks <= 1:
            return on_chunk(wrap(np.arange(total)))
        size = -(-total // chunks)
        stacked = scan(
            lambda _, p: (None, on_chunk(p)), None, np.arange(chunks * size).reshape(chunks, size)
        )[1]
        return [result.reshape((chunks * size, *result.shape[2:]))[:total] for result in stacked]
    except TraceError:  # a user's rule needs the values of its upstream
        if is_tracing():
            raise
        return in_turn(0)


def on_basis(
    linear: Linear, space: Sequence[Tensor], widest: int, shared: int, one_by_one: bool = False
) -> list[list[Tensor]]:
    """For each tensor of `space`, the results of `linear` on its unit vectors, along a first axis."""
    shapes: list[Shape] = [x.shape[shared:] for x in space]
    edges = list(itertools.accumulate([int(np.prod(shape)) for shape in shapes], initial=0))

    def on_unit(position: Any) -> Sequence[Tensor]:
        units = [
            cast(position == wrap(np.arange(start, stop).reshape(shape)), x.dtype)
            for x, shape, (start, stop) in zip(space, shapes, itertools.pairwise(edges), strict=True)
        ]
        return linear(
            [broadcast_to(unit, x.shape) if shared else unit for unit, x in zip(units, space, strict=True)]
        )

    results = on_positions(on_unit, edges[-1], widest, -1 if one_by_one else None)
    return [[result[start:stop] for result in results] for start, stop in itertools.pairwise(edges)]
