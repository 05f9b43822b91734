"""Norms of vectors and matrices. At zero, their kink, the gradient is zero."""

import math
from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

from autotape.core.convert import cast
from autotape.core.tensor import Axis, Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.linalg.spectra import svdvals
from autotape.ops.linalg.norms import euclidean_op
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.accumulation import inexact, narrowed, widened
from autotape.ops.numpy.reductions import Axes
from autotape.ops.numpy.shapes import moveaxis
from autotape.sizes.shapes import reduced_shape, static_shape

Order = float | str | None


def _of_vectors(x: Tensor, order: Order, axes: Axes, keepdims: bool) -> Tensor:
    if isinstance(order, str):
        raise ArgumentError(f"the order of a vector norm is a number, but this is {order!r}")
    if order is None or order == 2:
        return euclidean_op(x, axis=tuple(sorted(axes)), keepdims=bool(keepdims))
    return narrowed(_of_magnitudes(widened(abs(x)), float(order), axes, keepdims), x)


def _of_magnitudes(size: Tensor, order: float, axes: Axes, keepdims: bool) -> Tensor:
    if order in (0, 1):
        return (size if order else cast(size != 0, size.dtype)).sum(axes, keepdims=keepdims)
    if order == math.inf:
        return size.max(axes, keepdims=keepdims, initial=0)
    if order == -math.inf:
        return size.min(axes, keepdims=keepdims)
    # Dividing by the element that dominates keeps the powers in range.
    reduce, initial = (size.max, 0.0) if order > 0 else (size.min, math.inf)
    extreme = reduce(axes, keepdims=True, initial=initial)
    scale = ew.stop_gradient_op(ew.where((extreme > 0) & (extreme < math.inf), extreme, 1))
    powers = ew.where(size == 0, 0, (ew.where(size == 0, scale, size) / scale) ** order)
    total = ew.where(extreme == 0, 1, powers.sum(axes, keepdims=True))
    result = ew.where(extreme == 0, 0, scale * total ** (1 / order))
    return result.reshape(reduced_shape(size.shape, axes, keepdims)).copy()


def _of_matrices(x: Tensor, order: Order, axes: Axes, keepdims: bool) -> Tensor:
    if order in (None, "fro", "f"):
        return _of_vectors(x, 2, axes, keepdims)
    x_last = moveaxis(x, axes, (-2, -1))
    if order in (2, -2, "nuc"):
        sizes = svdvals(x_last)
    elif order in (1, -1, math.inf, -math.inf):
        sizes = abs(x_last).sum(-2 if order in (1, -1) else -1)
    else:
        raise ArgumentError(
            f"the order of a matrix norm is 'fro', 'nuc', or plus or minus 1, 2 or inf, not {order!r}"
        )
    if isinstance(order, str):
        result = sizes.sum(-1)
    else:
        result = sizes.max(-1, initial=0) if order in (1, 2, math.inf) else sizes.min(-1)
    return result.reshape(reduced_shape(x.shape, axes, True)).copy() if keepdims else result


def _axes(x: Tensor, axis: Any) -> Axes:
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(static_shape(axis), x.ndim)


def norm(x: TensorLike, ord: Order = None, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """The norm of vectors along one axis, or of matrices along two; by default, that of all the elements."""
    x = inexact(x)
    axes = _axes(x, axis)
    if len(axes) == 1 or (axis is None and ord is None):
        return _of_vectors(x, ord, axes, keepdims)
    if len(axes) != 2:
        raise ArgumentError(f"norm acts on one axis or two, but got {len(axes)}. Use vector_norm for more.")
    return _of_matrices(x, ord, axes, keepdims)


def vector_norm(x: TensorLike, /, *, axis: Axis = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """The norm of the elements along some axes, by default all."""
    x = inexact(x)
    return _of_vectors(x, ord, _axes(x, axis), keepdims)


def matrix_norm(x: TensorLike, /, *, keepdims: bool = False, ord: Order = "fro") -> Tensor:
    """The norm of the matrices in the last two axes."""
    return norm(x, ord, (-2, -1), keepdims)
