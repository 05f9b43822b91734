"""Clipping of gradients."""

import functools
import math
from typing import Any

import numpy as np

from autotape.control.composite import composite
from autotape.core.convert import cast, owned
from autotape.core.tensor import Tensor, TensorLike
from autotape.core.tree import flatten
from autotape.kernels import Dtype
from autotape.nn.building import bounded
from autotape.ops.numpy.elementwise import maximum, sqrt, square, stop_gradient_op, where
from autotape.ops.rows import RowTensor
from autotape.optim.row_gradients import rows_of
from autotape.transforms.control_flow import cond

_FLOAT64 = np.dtype(np.float64)
# A sum of squares beyond this, or below its reciprocal, is taken again of the leaves times a power of two.
_LARGE_TOTAL, _RESCALING = 2.0**500, 2.0**600
# A smaller factor is applied in two steps, since it or its derivative could underflow.
_SMALL_FACTOR = 2.0**-40


def clip_by_global_norm(gradients: Any, max_norm: TensorLike) -> tuple[Any, Tensor]:
    """The tree, scaled down if the norm of all its leaves together exceeds `max_norm`, and that norm.

    If a leaf holds NaN or infinity, no factor is right, and every leaf becomes NaN.
    """
    limit = bounded(max_norm, "max_norm", _FLOAT64, math.inf)
    leaves, structure = flatten(gradients)
    tensors = [leaf if type(leaf) is RowTensor else owned(leaf) for leaf in leaves]
    with np.errstate(over="ignore"):
        root, unit = _rescaled_norm([part for x in tensors for part in _parts_of_norm(x)])
        norm = root / unit
    is_within = (norm <= limit) | (limit == math.inf)
    limit, unit = where(is_within, 1, limit), where(is_within, 1, unit)
    root = where(is_within, 1, where(root == math.inf, math.nan, root))
    factors = functools.cache(functools.partial(_factors, limit, root, unit))

    def scaled(x: Tensor) -> Tensor:
        dtype = np.result_type(x.dtype, 0.0)
        for factor in factors(np.promote_types(dtype, np.float32)):
            x = x * factor
        return x if x.dtype == dtype else cast(x, dtype)

    return structure.unflatten(list(map(scaled, tensors))), norm


def _parts_of_norm(x: Tensor) -> list[Tensor]:
    rows = rows_of(x)
    return [x] if rows is None else [rows.sums] if rows.rest is None else [rows.sums, rows.rest]


def _rescaled_norm(tensors: list[Tensor]) -> tuple[Tensor, Tensor]:
    """The norm times a power of two that keeps it in range, and that power."""

    def total_of(parts: list[Tensor]) -> Tensor:
        return sum(map(_sum_of_squares, parts), cast(0, _FLOAT64))

    def plain() -> tuple[Tensor, Tensor]:
        return sqrt(total), cast(1, _FLOAT64)

    def rescaled() -> tuple[Tensor, Tensor]:
        unit = where(total > 1, 1 / _RESCALING, _RESCALING)
        return sqrt(total_of([x * unit for x in tensors])), unit

    total = total_of(tensors)
    if all(x.dtype.char in "efF" for x in tensors):  # whose squares all fit in float64
        return plain()
    return cond((total > 1 / _LARGE_TOTAL) & (total < _LARGE_TOTAL), plain, rescaled)


@composite()
def _sum_of_squares(x: Tensor) -> Tensor:
    """In float64, since the gradients that most need clipping have squares that overflow float32."""
    if x.dtype.kind == "c":
        return _sum_of_squares(x.real) + _sum_of_squares(x.imag)
    return square(cast(x, _FLOAT64)).sum()


def _factors(limit: Tensor, root: Tensor, unit: Tensor, dtype: Dtype) -> list[Tensor]:
    """Numbers of `dtype` whose product is `limit / (root / unit)`."""
    factor = limit * unit / root
    is_small = where(unit == 1, factor < _SMALL_FACTOR, unit < 1)
    if type(is_small._data) is np.ndarray and not is_small:  # in compiled code, a second step costs no pass
        return [cast(factor, dtype)]
    least = np.finfo(np.float32 if dtype.char in "fF" else np.float64).tiny
    first = where(is_small, maximum(stop_gradient_op(factor), float(least)), 1)
    return [cast(first, dtype), cast(limit / (root * (first / unit)), dtype)]
