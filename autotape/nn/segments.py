"""Reductions over the rows that share an id, as for the edges that meet at a node of a graph."""

import math

import numpy as np

from autotape.core.convert import cast, operand
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError, ArgumentTypeError, LabelError
from autotape.nn.building import counts
from autotape.ops.numpy.accumulation import widened
from autotape.ops.numpy.checks import checked
from autotape.ops.numpy.creation import arange, full
from autotape.ops.numpy.elementwise import maximum, stop_gradient_op, where
from autotape.ops.numpy.indexing import gather, scatter, scatter_add
from autotape.ops.numpy.logic import isfinite, isnan
from autotape.ops.numpy.sorting import argsort


def segment_sum(x: TensorLike, ids: TensorLike, n_segments: int) -> Tensor:
    """Row `i` of the result is `x[ids == i].sum(0)`. The ids may come in any order."""
    x, ids, count = _operands("segment_sum", x, ids, n_segments)
    dtype = np.zeros(0, x.dtype).sum().dtype  # which widens booleans and small integers
    return cast(scatter_add(widened(cast(x, dtype)), ids, shape=(count, *x.shape[1:])), dtype)


def segment_max(x: TensorLike, ids: TensorLike, n_segments: int) -> Tensor:
    """Row `i` of the result is `x[ids == i].max(0)`, and ties share the gradient.

    An empty segment gives -inf, or for integers the lowest of their dtype.
    """
    x, ids, count = _operands("segment_max", x, ids, n_segments)
    if x.dtype.kind == "c":
        raise ArgumentTypeError(f"segment_max takes real values, not {x.dtype}. Pass abs(x) or x.real.")
    if x.dtype.kind != "f":
        return _largest(x, ids, count, x.dtype.kind != "b" and np.iinfo(x.dtype).min)
    wide = widened(x)
    top = _largest(stop_gradient_op(wide), ids, count, -math.inf)
    is_top = (wide == gather(top, ids)) | isnan(wide)
    ties = scatter_add(cast(is_top, np.dtype(np.int64)), ids, shape=top.shape)
    # The mean of the tied values, as a constant plus gaps of zero, since their sum could round or overflow.
    base = where(isfinite(top) | (ties == 0), top, 0)
    gaps = scatter_add(where(is_top, wide, 0) - where(is_top, gather(base, ids), 0), ids, shape=top.shape)
    return cast(base + gaps / cast(maximum(ties, 1), wide.dtype), x.dtype)


def _largest(x: Tensor, ids: Tensor, count: int, lowest: float) -> Tensor:
    """The last write to a place stays, so each column is written in rising order, in which NaN is last."""
    width = math.prod(x.shape[1:])
    rows, columns = x.reshape(x.shape[0], width), arange(width)
    order = argsort(rows, 0)
    top = scatter(
        full((count, width), lowest, x.dtype), gather(rows, order, columns), gather(ids, order), columns
    )
    return top.reshape(count, *x.shape[1:])


def _operands(function: str, x: TensorLike, ids: TensorLike, n_segments: int) -> tuple[Tensor, Tensor, int]:
    x, ids, (count,) = operand(x), operand(ids), counts(n_segments=n_segments)
    if ids.dtype.kind not in "iu":
        raise ArgumentTypeError(f"{function} takes values and then integer ids, but the ids are {ids.dtype}")
    if not x.ndim or ids.shape != x.shape[:1]:
        raise ArgumentError(
            f"{function} needs one id for each row, but got values of shape {x.shape} and ids of shape "
            f"{ids.shape}. Reshape the values so that the ids run along their first axis."
        )
    ids = cast(ids, np.dtype(np.int64))
    message = (
        f"the ids of {function} must lie from 0 to {count - 1}. Raise n_segments, or give padding a segment "
        "of its own."
    )
    return x, checked(ids, (ids >= 0) & (ids < count), message, LabelError), count
