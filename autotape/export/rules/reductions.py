"""Reductions, running totals, sorting and matrix products."""

from typing import Any

import numpy as np

from autotape.control.scan import scan_with
from autotape.core.tensor import Shape, Tensor
from autotape.export.builder import BOOL, FLOAT64, INT32, INT64, UINT64, Wire, working
from autotape.export.rules.elementwise import in_order
from autotape.export.scope import Scope, formula, is_empty, rule
from autotape.graph.ir import Node
from autotape.ops.nn.softmax import log_softmax_op, softmax_op
from autotape.ops.numpy import reductions as ops
from autotape.ops.numpy import sorting
from autotape.ops.numpy.creation import ones
from autotape.ops.numpy.cumulative import cumprod_op, cumsum_op
from autotape.ops.numpy.products import matmul_op
from autotape.ops.numpy.shapes import moveaxis


def _reduced(b: Scope, kind: str, x: Wire, axis: Shape, keepdims: bool) -> Wire:
    return b(kind, x, b.integers(axis), keepdims=int(keepdims)) if axis else x


@rule(ops.sum_op)
def _sum(b: Scope, node: Node, x: Wire, *, axis: Shape, keepdims: bool) -> Wire:
    result = node.outputs[0]
    if is_empty(x):
        return b.zeros(result.shape, result.dtype)
    wide = b.cast(x, working(result.dtype))
    if x.dtype.kind == "f" or x.dtype.itemsize < 4:
        return _reduced(b, "ReduceSum", wide, axis, keepdims)
    # ReduceSum may add integers as floats, and lose the low bits of large ones.
    for each in axis:
        totals = b("CumSum", wide, b.integers(each))
        wide = b("Gather", totals, b.integers([-1]), axis=each)
    return wide if keepdims else b.squeezed(wide, *axis)


@rule(ops.mean_op)
def _mean(b: Scope, node: Node, x: Wire, *, axis: Shape, keepdims: bool) -> Wire:
    result = node.outputs[0]
    if is_empty(x):
        return b.expanded(b.constant(np.array(np.nan)), result.shape)
    return _reduced(b, "ReduceMean", b.cast(x, working(result.dtype)), axis, keepdims)


@rule(ops.prod_op)
def _product(b: Scope, node: Node, x: Wire, *, axis: Shape, keepdims: bool) -> Wire | None:
    if is_empty(x):
        return b.expanded(b.integers(1), node.outputs[0].shape)
    return _reduced(b, "ReduceProd", b.widened(x), axis, keepdims) if x.dtype.kind == "f" else None


@formula(ops.prod_op)
def _integer_product(x: Tensor, *, axis: Shape, keepdims: bool) -> Tensor:
    for each in axis:
        x = cumprod_op(x, axis=each)[(slice(None),) * each + (slice(-1, None),)]
    return x if keepdims else x.reshape([n for i, n in enumerate(x.shape) if i not in axis])


def _any(b: Scope, marks: Wire, axis: Shape, keepdims: bool) -> Wire:
    return b("Greater", _reduced(b, "ReduceMax", b.cast(marks, INT32), axis, keepdims), 0)


@rule(ops.any_op, ops.all_op)
def _any_or_all(b: Scope, node: Node, x: Wire, *, axis: Shape, keepdims: bool) -> Wire:
    is_all, marks = node.op.is_(ops.all_op), b.cast(x, BOOL)
    if is_empty(x):
        return b.expanded(b.constant(np.array(is_all)), node.outputs[0].shape)
    return b("Not", _any(b, b("Not", marks), axis, keepdims)) if is_all else _any(b, marks, axis, keepdims)


@rule(ops.max_op, ops.min_op)
def _extreme(b: Scope, node: Node, x: Wire, *, axis: Shape, keepdims: bool) -> Wire:
    wide = in_order(b, x, x.dtype)
    is_max = node.op.is_(ops.max_op)
    if wide.dtype == INT64 and x.dtype.itemsize >= 4:
        # ReduceMax goes wrong beyond 32 bits in some releases of ONNX Runtime, and ArgMax does not.
        for each in axis:
            wide = b("GatherElements", wide, b("ArgMax" if is_max else "ArgMin", wide, axis=each), axis=each)
        wide = wide if keepdims else b.squeezed(wide, *axis)
        return b("BitwiseXor", wide, -(2**63)) if x.dtype == UINT64 else wide
    found = _reduced(b, "ReduceMax" if is_max else "ReduceMin", wide, axis, keepdims)
    if x.dtype.kind != "f":
        return found
    return b("Where", _any(b, b("IsNaN", wide), axis, keepdims), np.nan, found)


@rule(ops.argmax_op, ops.argmin_op)
def _position(b: Scope, node: Node, x: Wire, *, axis: Shape, keepdims: bool) -> Wire:
    wide, options = in_order(b, x, x.dtype), {"axis": axis[0], "keepdims": int(keepdims)}
    found = b("ArgMax" if node.op.is_(ops.argmax_op) else "ArgMin", wide, **options)
    if x.dtype.kind != "f":
        return found
    is_nan = b.cast(b("IsNaN", wide), INT32)
    return b("Where", _any(b, is_nan, axis, keepdims), b("ArgMax", is_nan, **options), found)


@rule(cumsum_op)
def _cumsum(b: Scope, node: Node, x: Wire, *, axis: int) -> Wire:
    return b("CumSum", b.cast(x, FLOAT64 if x.dtype.kind == "f" else INT64), b.integers(axis))


@formula(cumprod_op)
def _cumprod(x: Tensor, *, axis: int) -> Tensor:
    rows = moveaxis(x if x.dtype.kind == "f" else x.astype(INT64), axis, 0)
    start = ones(rows.shape[1:], rows.dtype)
    (products,) = scan_with(lambda total, row: [total * row] * 2, [start], [rows], rows.shape[0])[1]
    return moveaxis(products, 0, axis)


@rule(sorting.sort_op, sorting.argsort_op, sorting.partition_op, sorting.argpartition_op)
def _sorted(b: Scope, node: Node, x: Wire, *, axis: int, kth: Any = None) -> Wire:
    """What is sorted is also partitioned."""

    def order_of(keys: Wire) -> Wire:
        count = b.vector([x.shape[axis]])
        return b.several("TopK", [keys, count], [keys.dtype, INT64], axis=axis, largest=0)[1]

    keys = in_order(b, x, x.dtype)
    if x.dtype.kind == "f":  # TopK is stable, so a second pass puts NaN after infinity
        is_nan = b("IsNaN", keys)
        order = order_of(b("Where", is_nan, np.inf, keys))
        last = order_of(b("GatherElements", b.cast(is_nan, INT32), order, axis=axis))
        order = b("GatherElements", order, last, axis=axis)
    else:
        order = order_of(keys)
    gives_values = node.op.is_(sorting.sort_op, sorting.partition_op)
    return b("GatherElements", x, order, axis=axis) if gives_values else order


@rule(softmax_op, log_softmax_op)
def _softmax(b: Scope, node: Node, x: Wire, *, axis: int) -> Wire:
    return b("Softmax" if node.op.is_(softmax_op) else "LogSoftmax", x, axis=axis)


@rule(matmul_op)
def _matmul(b: Scope, node: Node, x: Wire, y: Wire) -> Wire:
    result = node.outputs[0]
    if is_empty(x):
        return b.zeros(result.shape, result.dtype)
    left, right = (b.cast(each, working(result.dtype)) for each in (x, y))
    # ONNX Runtime's fusion of a Transpose with a MatMul takes both operands for matrices.
    row, column = [-2] * (len(x.shape) == 1), [-1] * (len(y.shape) == 1)
    left, right = b.unsqueezed(left, *row), b.unsqueezed(right, *column)
    if left.dtype != FLOAT64:
        return b.squeezed(b("MatMul", left, right), *row, *column)
    # Its fusions also round a factor to float32, or lack a kernel for float64. They leave Einsum alone.
    extra = max(len(x.shape), 2) - max(len(y.shape), 2)
    left, right = b.unsqueezed(left, *range(-extra)), b.unsqueezed(right, *range(extra))
    leading = "..." * (max(len(x.shape), len(y.shape)) > 2)
    product = b("Einsum", left, right, equation=f"{leading}ij,{leading}jk->{leading}ik")
    return b.squeezed(product, *row, *column)
