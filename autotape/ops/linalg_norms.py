"""The Euclidean norm, which neither overflows nor underflows on the way to its result."""

import math
from typing import Any

import numpy as np

from autotape.core.registry import Family
from autotape.core.tensor import Array, Tensor
from autotape.kernels.reductions import reduce
from autotape.ops import elementwise as ew
from autotape.ops.declare import primitive
from autotape.ops.reductions import Axes, sum_op


def _expand_euclidean(x: Tensor, *, axis: Axes, keepdims: bool) -> Tensor:
    size, info = abs(x), np.finfo(x.dtype)
    largest = ew.stop_gradient_op(size.max(axis, keepdims=True, initial=0))
    # Scaling rounds, so ordinary values are left alone.
    extreme = (largest > float(info.max) ** 0.25) | (largest < float(info.tiny) ** 0.25)
    scale = ew.where(extreme & (largest > 0) & (largest < math.inf), largest, 1)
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
    size, info = abs(x) if x.dtype.kind == "c" else x, np.finfo(x.dtype)
    with np.errstate(over="ignore", under="ignore"):
        total = reduce(np.add, np.asarray(size * size), axis, keepdims)
    if ((total > info.tiny / info.eps) & (total < np.inf)).all():
        return np.sqrt(total)
    largest = abs(size).max(axis, keepdims=True, initial=0)
    scale = np.where((largest > 0) & (largest < np.inf), largest, 1)
    root = np.sqrt(np.square(size / scale).sum(axis, keepdims=keepdims))
    return root * scale.reshape(root.shape)
