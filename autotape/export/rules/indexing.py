"""Shapes, slices, gathers and writes."""

import math
from collections.abc import Sequence
from typing import Any

from autotape.core.convert import counted
from autotape.core.primitives import COUNT
from autotape.core.tensor import Shape, Tensor
from autotape.export.builder import FLOAT64, INT64, Wire, working
from autotape.export.scope import Scope, formula, rule
from autotape.graph.ir import Node
from autotape.kernels import Dtype
from autotape.ops.numpy import indexing, shapes, windows
from autotape.ops.numpy.indexing import Slices, sliced_shape
from autotape.ops.numpy.matrices import diagonal_op
from autotape.ops.numpy.windows import is_position, sliced_window
from autotape.sizes import symbolic
from autotape.sizes.symbolic import Size

_END = 2**63 - 1


def is_same(a: Any, b: Any) -> bool:
    """For all sizes. Unlike `==`, it asks nothing of a Size."""
    return a is b or (Size not in (type(a), type(b)) and a == b)


@rule(COUNT)
def _count(b: Scope, node: Node, *, start: Any, shape: Shape, dtype: Dtype) -> Wire:
    first = b.cast(b.sizes(start), FLOAT64 if dtype.kind == "f" else INT64)
    if not shape:
        return first
    steps = b.cast(b.counting(math.prod(shape)), first.dtype)
    steps = steps if is_same(start, 0) else b("Add", first, steps)
    return steps if len(shape) == 1 else b.reshaped(steps, shape)


@formula(diagonal_op)
def _diagonal(x: Tensor, *, offset: int) -> Tensor:
    above, below = max(offset, 0), max(-offset, 0)
    count = symbolic.formula(min, x.shape[-2] - below, x.shape[-1] - above)
    steps = counted(0, (count,), INT64)
    return x[..., steps + below, steps + above]


@rule(shapes.reshape_op)
def _reshape(b: Scope, node: Node, x: Wire, *, shape: Shape) -> Wire:
    return x if len(shape) == len(x.shape) and all(map(is_same, shape, x.shape)) else b.reshaped(x, shape)


@rule(shapes.transpose_op)
def _transpose(b: Scope, node: Node, x: Wire, *, axes: Shape) -> Wire:
    return b.transposed(x, axes)


@rule(shapes.broadcast_op)
def _broadcast(b: Scope, node: Node, x: Wire, *, shape: Shape) -> Wire:
    return b.expanded(x, shape)


@rule(shapes.concatenate_op, shapes.stack_op)
def _joined(b: Scope, node: Node, *parts: Wire, axis: int) -> Wire:
    new = [axis] * node.op.is_(shapes.stack_op)
    return b("Concat", *[b.unsqueezed(b.cast(x, node.outputs[0].dtype), *new) for x in parts], axis=axis)


@rule(indexing.getitem_op)
def _getitem(b: Scope, node: Node, x: Wire, *, index: Slices) -> Wire:
    items: list[Any] = [item for item in index if item is not None]
    cuts = [
        (item.start, -_END if item.stop is None else item.stop, axis, item.step)
        for axis, (item, size) in enumerate(zip(items, x.shape, strict=True))
        if type(item) is slice and not all(map(is_same, (item.start, item.stop, item.step), (0, size, 1)))
    ]
    if cuts:
        x = b("Slice", x, *map(b.vector, zip(*cuts, strict=True)))
    for axis, item in reversed(list(enumerate(items))):
        if is_position(item):
            x = b("Gather", x, b.sizes(item), axis=axis)
    kept = [item for item in index if not is_position(item)]
    return b.unsqueezed(x, *[axis for axis, item in enumerate(kept) if item is None])


def _strides(shape: Shape) -> Shape:
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def _places(b: Scope, offset: Wire, shape: Shape, strides: Shape) -> Wire:
    """The flat position of each element of a window."""
    for size, step in zip(shape, strides, strict=True):
        offset = b("Add", b.unsqueezed(offset, -1), b("Mul", b.counting(size), b.sizes(step)))
    return offset


def _sliced_places(b: Scope, shape: Shape, index: Slices) -> Wire:
    offset, strides = sliced_window(index, _strides(shape))
    return _places(b, b.sizes(offset), sliced_shape(index), strides)


def _flat(b: Scope, x: Wire) -> Wire:
    return b("Reshape", x, b.integers([-1]))


def _written(b: Scope, x: Wire, shape: Shape, places: Wire, values: Wire, adds: bool) -> Wire:
    """ScatterElements goes in order, so the last of repeated places stays. ScatterND uses threads."""
    dtype = working(x.dtype) if adds else x.dtype
    values = b("Expand", b.cast(b.cast(values, x.dtype), dtype), b("Shape", places))
    flat = [_flat(b, each) for each in (b.cast(x, dtype), places, values)]
    return b.reshaped(b("ScatterElements", *flat, reduction="add" if adds else "none"), shape)


@rule(indexing.setitem_op)
def _setitem(b: Scope, node: Node, x: Wire, values: Wire, *, index: Slices) -> Wire:
    return _written(b, x, x.shape, _sliced_places(b, x.shape, index), values, adds=False)


@rule(indexing.add_slices)
def _add_slices(b: Scope, node: Node, *parts: Wire, shape: Shape, indices: tuple[Slices, ...]) -> Wire:
    first: Any = indices[0]
    if len(parts) == 1 and shape and all(type(item) is slice and is_same(item.step, 1) for item in first):
        ends = [size - item.stop for size, item in zip(shape, first, strict=True)]
        return b("Pad", b.widened(parts[0]), b.vector([*[item.start for item in first], *ends]))
    total = b.zeros(shape, working(parts[0].dtype))
    for part, index in zip(parts, indices, strict=True):
        total = _written(b, total, shape, _sliced_places(b, shape, index), part, adds=True)
    return total


def _from_start(b: Scope, index: Wire, size: int) -> Wire:
    is_signed, index, count = index.dtype.kind == "i", b.cast(index, INT64), b.sizes(size)
    if is_signed:
        index = b("Where", b("Less", index, 0), b("Add", index, count), index)
    b.require(b("And", b("GreaterOrEqual", index, 0), b("Less", index, count)), "an index is out of bounds")
    return index


def _row_numbers(b: Scope, shape: Shape, indices: Sequence[Wire]) -> Wire:
    """In the leading axes, taken as one."""
    first, *others = (_from_start(b, index, size) for index, size in zip(indices, shape, strict=False))
    for index, size in zip(others, shape[1:], strict=False):
        first = b("Add", b("Mul", first, b.sizes(size)), index)
    return first


def _indexed_places(b: Scope, shape: Shape, indices: Sequence[Wire]) -> Wire:
    rest = shape[len(indices) :]
    starts = b("Mul", _row_numbers(b, shape, indices), b.sizes(math.prod(rest)))
    return _places(b, starts, rest, _strides(rest))


@rule(indexing.gather)
def _gather(b: Scope, node: Node, x: Wire, *indices: Wire) -> Wire:
    if len(indices) == 1:
        return b("Gather", x, b.cast(indices[0], INT64))
    rows = b.reshaped(x, (math.prod(x.shape[: len(indices)]), *x.shape[len(indices) :]))
    return b("Gather", rows, _row_numbers(b, x.shape, indices))


@rule(indexing.scatter)
def _scatter(b: Scope, node: Node, x: Wire, values: Wire, *indices: Wire) -> Wire:
    return _written(b, x, x.shape, _indexed_places(b, x.shape, indices), values, adds=False)


@rule(indexing.scatter_add)
def _scatter_add(b: Scope, node: Node, values: Wire, *indices: Wire, shape: Shape) -> Wire:
    return _written(b, b.zeros(shape, values.dtype), shape, _indexed_places(b, shape, indices), values, True)


@rule(windows.CHECKED_INDEX)
def _checked_index(b: Scope, node: Node, index: Wire, *, size: int, dtype: Dtype) -> Wire:
    return _from_start(b, index, size)


@rule(windows.WINDOW)
def _window(b: Scope, node: Node, x: Wire, offset: Wire, *, shape: Shape, strides: Shape) -> Wire:
    return b("Gather", _flat(b, x), _places(b, b.cast(offset, INT64), shape, strides))


@rule(windows.WITH_WINDOW, windows.ADD_WINDOW)
def _with_window(
    b: Scope, node: Node, x: Wire, values: Wire, offset: Wire, *, strides: Shape, may_repeat: bool = True
) -> Wire:
    places = _places(b, b.cast(offset, INT64), values.shape[len(offset.shape) :], strides)
    return _written(b, x, x.shape, places, values, adds=node.op.is_(windows.ADD_WINDOW))
