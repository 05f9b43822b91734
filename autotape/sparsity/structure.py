"""What each element of an op's result may depend on. Where nothing is known, that is all of the inputs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.core.op import Family, Op
from autotape.core.tensor import Array, Shape
from autotape.graph.ir import Node
from autotape.kernels.library.convolution import Geometry
from autotape.ops.nn.convolution import conv, conv_transpose
from autotape.ops.numpy.indexing import add_slices, gather, scatter, scatter_add, setitem_op
from autotape.ops.numpy.products import matmul_op
from autotape.ops.numpy.sparse.products import product_op, sampled_op
from autotape.ops.numpy.ufuncs import where_op
from autotape.ops.numpy.windows import ADD_WINDOW, WITH_WINDOW, places
from autotape.sparsity.unions import Unions

Optional = Sequence[Array | None]
WRITES = setitem_op, scatter, WITH_WINDOW, ADD_WINDOW
_NOTHING = np.zeros((), np.int64)


def depends(unions: Unions, node: Node, sets: Optional, known: Optional) -> Array:
    """For an op with one result. An input has `sets` if it varies, and `known` values if it is a constant."""
    op, shape = node.op, node.outputs[0].shape
    present = [x for x in sets if x is not None]
    if (rule := _RULES.get(op.op)) is not None and (found := rule(unions, node, sets, known)) is not None:
        return found
    if op.family is Family.ELEMENTWISE or op.is_guess or op.resolves_doubt:
        return unions.of(shape, present)
    if op.family in (Family.VIEW, Family.GATHER) and op.linear_in:
        if (given := operands(node, sets, known)) is not None:
            return np.array(op.compute(*given, **node.attributes))
        if op.is_(*WRITES):
            return unions.of(
                shape, [x if i == 0 else unions.over(x) for i, x in enumerate(sets) if x is not None]
            )
    if op.family is Family.REDUCTION:
        return unions.over(present[0], node.attributes["axis"]).reshape(shape)
    if op.family is Family.ALONG_AXIS:
        return np.broadcast_to(unions.over(present[0], (node.attributes["axis"],)), shape)
    return on_everything(unions, node, present, shape)


def on_everything(unions: Unions, node: Node, present: list[Array], shape: Shape) -> Array:
    """But for the matrices of a stack, which stay apart."""
    stack = node.inputs[0].shape[:-2] if node.op.family is Family.STACKED and not node.op.linear_in else ()
    stack = stack if all(x[: len(stack)] == stack for x in (shape, *[x.shape for x in present])) else ()
    wholes = unions.new(stack)
    for part in present:
        unions.add(wholes.reshape(stack + (1,) * (part.ndim - len(stack))), part)
    return np.broadcast_to(wholes.reshape(stack + (1,) * (len(shape) - len(stack))), shape)


def operands(node: Node, sets: Optional, known: Optional) -> list[Any] | None:
    """For an op that moves elements: the sets in place of the values, if the indices are known."""
    moved = range(len(sets))[node.op.linear_in or slice(0)]
    found = [
        known[i] if i not in moved else np.broadcast_to(_NOTHING, x.shape) if sets[i] is None else sets[i]
        for i, x in enumerate(node.inputs)
    ]
    return None if any(x is None for x in found) else found


def write(unions: Unions, node: Node, target: Array, values: Array, *indices: Array) -> None:
    """One of `WRITES`, in place."""
    if node.op.is_(setitem_op, scatter):
        target[node.attributes.get("index", indices)] = values
        return
    flat = target.reshape(-1)
    where = places(indices[0], values.shape[indices[0].ndim :], node.attributes["strides"])
    if node.op.is_(WITH_WINDOW):
        flat[where] = values
        return
    before, flat[where] = np.array(flat[where]), unions.new(where.shape)
    for parts in (before, values):
        unions.add(np.asarray(flat[where]), parts)


def _chosen(unions: Unions, node: Node, sets: Optional, known: Optional) -> Array | None:
    if known[0] is None:
        return None
    either = np.where(known[0], *[_NOTHING if x is None else x for x in sets[1:]])
    return np.broadcast_to(either, node.outputs[0].shape)


def _added_slices(unions: Unions, node: Node, sets: Optional, known: Optional) -> Array:
    wholes = unions.new(node.outputs[0].shape)
    for part, index in zip(sets, node.attributes["indices"], strict=True):
        if part is not None:
            unions.add(np.asarray(wholes[index]), part)
    return wholes


def _unknown_axes(known: Optional) -> tuple[Shape, tuple[Array | int, ...]]:
    """Of the indices that follow an op's first input, and those indices with 0 for the unknown ones."""
    axes = tuple([axis for axis, index in enumerate(known[1:]) if index is None])
    return axes, tuple([0 if index is None else index for index in known[1:]])


def _gathered(unions: Unions, node: Node, sets: Optional, known: Optional) -> Array | None:
    axes, indices = _unknown_axes(known)
    if not axes or sets[0] is None:
        return None
    return np.broadcast_to(unions.over(sets[0], axes)[indices], node.outputs[0].shape)


def _scattered(unions: Unions, node: Node, sets: Optional, known: Optional) -> Array:
    (axes, indices), shape = _unknown_axes(known), node.outputs[0].shape
    wholes = unions.new(tuple([1 if axis in axes else size for axis, size in enumerate(shape)]))
    unions.add(np.asarray(wholes[indices]), _NOTHING if sets[0] is None else sets[0])
    return np.broadcast_to(wholes, shape)


def _matrix_product(unions: Unions, node: Node, sets: Optional, known: Optional) -> Array:
    """The zeros of a constant factor count."""
    x, y = (value.shape for value in node.inputs)
    shapes = x if len(x) > 1 else (1, *x), y if len(y) > 1 else (*y, 1)
    wholes = unions.new((*np.broadcast_shapes(shapes[0][:-2], shapes[1][:-2]), shapes[0][-2], shapes[1][-1]))
    for side, part in enumerate(sets):
        if part is None:
            continue
        rows, targets = (part.reshape(shapes[1]).mT, wholes.mT) if side else (part.reshape(shapes[0]), wholes)
        factor = known[1 - side]
        if factor is not None and factor.ndim == 2 and 2 * np.count_nonzero(factor) < factor.size:
            inner, outer = np.nonzero(factor.T if side else factor)
            unions.add(targets[..., outer], rows[..., inner])
        else:
            unions.add(targets, unions.over(rows, (rows.ndim - 1,)))
    return wholes.reshape(node.outputs[0].shape)


def _sparse_product(unions: Unions, node: Node, sets: Optional, known: Optional) -> Array:
    (data, x), pattern, wholes = sets, node.attributes["pattern"], unions.new(node.outputs[0].shape)
    if data is not None:
        unions.add(wholes[pattern.rows], data[:, None])
    if x is not None:
        unions.add(wholes[pattern.rows], x[pattern.columns])
    return wholes


def _sampled_product(unions: Unions, node: Node, sets: Optional, known: Optional) -> Array:
    pattern = node.attributes["pattern"]
    pairs = zip(sets, (pattern.rows, pattern.columns), strict=True)
    return unions.of((pattern.size,), [unions.over(x, (1,))[at, 0] for x, at in pairs if x is not None])


def _taps(layer: Geometry) -> list[tuple[Array, ...]]:
    """For each tap of the filter, the pixels of the result, and those of the image that they read."""
    found = []
    for tap in np.ndindex(*layer.filters[:2]):
        ends = []
        for i in range(2):
            read = np.arange(layer.result[1 + i]) * layer.stride[i] + tap[i] * layer.dilation[i]
            read -= layer.padding[i][0]
            (inside,) = np.nonzero((read >= 0) & (read < layer.images[1 + i]))
            ends.append((inside, read[inside]))
        found.append((*np.ix_(ends[0][0], ends[1][0]), *np.ix_(ends[0][1], ends[1][1])))
    return found


def _convolution(unions: Unions, node: Node, sets: Optional, known: Optional) -> Array:
    (images, filters), shape = sets, node.outputs[0].shape
    pixels = unions.new((*shape[:-1], 1))
    if filters is not None:
        unions.add(pixels, unions.over(filters))
    if images is not None:
        sources = unions.over(images, (3,))
        for tap in _taps(node.attributes["layer"]):
            i, j, k, m = tap if node.op.is_(conv) else (*tap[2:], *tap[:2])
            unions.add(pixels[:, i, j], sources[:, k, m])
    return np.broadcast_to(pixels, shape)


_RULES: dict[Op, Callable[[Unions, Node, Optional, Optional], Array | None]] = {
    where_op.op: _chosen,
    add_slices.op: _added_slices,
    gather.op: _gathered,
    scatter_add.op: _scattered,
    matmul_op.op: _matrix_product,
    product_op.op: _sparse_product,
    sampled_op.op: _sampled_product,
    conv.op: _convolution,
    conv_transpose.op: _convolution,
}


def has_rule(op: Op) -> bool:
    return op.op in _RULES
