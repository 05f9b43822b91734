"""Clipping of gradients."""

import math
from typing import Any

import numpy as np

from autotape.core.convert import cast, owned
from autotape.core.tensor import Tensor, TensorLike
from autotape.core.tree import flatten
from autotape.nn.building import bounded
from autotape.nn.fusion import compiled_when_large
from autotape.ops.elementwise import sqrt, square, where

_FLOAT64 = np.dtype(np.float64)


def clip_by_global_norm(gradients: Any, max_norm: TensorLike) -> tuple[Any, Tensor]:
    """The tree, scaled down if the norm of all its leaves together exceeds `max_norm`, and that norm."""
    limit = bounded(max_norm, "max_norm", _FLOAT64, math.inf)
    leaves, structure = flatten(gradients)
    tensors = [owned(leaf) for leaf in leaves]
    norm = sqrt(sum(map(_sum_of_squares, tensors), cast(0, _FLOAT64)))
    exceeds = norm > limit
    factor = where(exceeds, limit, 1) / where(exceeds, norm, 1)
    return structure.unflatten([_scaled(x, factor) for x in tensors]), norm


@compiled_when_large
def _sum_of_squares(x: Tensor) -> Tensor:
    """In float64, since the gradients that most need clipping have squares that overflow float32."""
    if x.dtype.kind == "c":
        return _sum_of_squares(x.real) + _sum_of_squares(x.imag)
    return square(cast(x, _FLOAT64)).sum()


def _scaled(x: Tensor, factor: Tensor) -> Tensor:
    dtype = np.result_type(x.dtype, 0.0)
    return cast(x * cast(factor, np.promote_types(dtype, np.float32)), dtype)
