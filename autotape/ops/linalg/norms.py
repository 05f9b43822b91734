"""The Euclidean norm, which neither overflows nor underflows on the way to its result."""

from typing import Any

import numpy as np

from autotape.core.op import Family
from autotape.core.tensor import Array, Tensor
from autotape.kernels.library.reductions import reduce
from autotape.ops.declare import primitive
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.accumulation import scale_for_squares, squares_fit
from autotape.ops.numpy.reductions import Axes, sum_op


def _expand_euclidean(x: Tensor, *, axis: Axes, keepdims: bool) -> Tensor:
    size, scale = abs(x), scale_for_squares(x, axis)
    root = ew.root_with_flat_zero(sum_op(ew.square(size / scale), axis=axis, keepdims=keepdims))
    return root * scale.reshape(root.shape)


@primitive(
    "linalg.euclidean",
    Family.REDUCTION,
    expand=_expand_euclidean,
    square=lambda x, **where: sum_op(ew.squared_size(x), **where),
    holomorphic=False,
)
def euclidean_op(x: Array, *, axis: Axes, keepdims: bool) -> Any:
    if x.dtype.char == "e":
        return _euclidean(x.astype(np.float32), axis, keepdims).astype(x.dtype)
    return _euclidean(abs(x) if x.dtype.kind == "c" else x, axis, keepdims)


def _euclidean(size: Array, axis: Axes, keepdims: bool) -> Array:
    with np.errstate(over="ignore", under="ignore"):
        total = reduce(np.add, np.asarray(size * size), axis, keepdims)
    if squares_fit(total):
        return np.sqrt(total)
    largest = abs(size).max(axis, keepdims=True, initial=0)
    scale = np.where((largest > 0) & (largest < np.inf), largest, 1)
    root = np.sqrt(reduce(np.add, np.asarray(np.square(size / scale)), axis, keepdims))
    return root * scale.reshape(root.shape)
