"""Puts off reshapes that merge axes. Their source would have to be stored, while splitting is free."""

import math
from typing import Any

from autotape.core.op import Attributes, Inputs, Op
from autotape.core.tensor import Shape, Tensor
from autotape.ops.numpy.shapes import reshape_op
from autotape.sizes.shapes import broadcast_shapes
from autotape.sizes.symbolic import estimate

_WORTHWHILE = 4096


def unmerged(simplifier: Any, x: Tensor) -> tuple[Tensor, list[list[int]]] | None:
    """If `x` is a computed value with axes merged: that value, and its axes for each axis of `x`."""
    reshaped = simplifier.made_by(x, reshape_op) if estimate(x.size) >= _WORTHWHILE else None
    if not reshaped or not simplifier.is_computed(source := reshaped[0][0]):
        return None
    groups = split_axes(x.shape, source.shape)
    return (source, groups) if groups and split_axes(source.shape, x.shape) is None else None


def before_merging(simplifier: Any, op: Op, inputs: Inputs, attributes: Attributes) -> Tensor | None:
    """An elementwise op, applied in the finer shape of such an input."""
    for tensor in inputs if op.is_built_in else ():
        merged = unmerged(simplifier, tensor)
        if merged and broadcast_shapes(*[x.shape for x in inputs]) == tensor.shape:
            source, groups = merged
            finer = []
            for x in inputs:
                sizes = (1,) * (tensor.ndim - x.ndim) + x.shape
                kept = {axis for size, group in zip(sizes, groups, strict=True) if size > 1 for axis in group}
                shape = [size if axis in kept else 1 for axis, size in enumerate(source.shape)]
                finer.append(x.reshape(shape) if x.ndim else x)
            return simplifier.apply(op, tuple(finer), attributes).reshape(tensor.shape)
    return None


def split_axes(source: Shape, result: Shape) -> list[list[int]] | None:
    """For each axis of a reshape's source, the axes that it is cut into. None if the reshape merges axes."""
    groups, axes = [], iter(range(len(result)))
    for size in source:
        group: list[int] = []
        while math.prod([result[axis] for axis in group]) != size:
            if (axis := next(axes, None)) is None:
                return None
            group.append(axis)
        groups.append(group)
    return groups
