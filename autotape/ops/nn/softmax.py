"""Softmax and its relatives. Each has a kernel, and an expansion for the compiler and for rare dtypes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autotape.core.convert import operand
from autotape.core.dispatch import run_binary
from autotape.core.op import Case, Family
from autotape.core.options import refuse_boolean
from autotape.core.tensor import Array, Axis, Spec, Tensor, TensorLike
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.kernels.library import rows as kernels
from autotape.ops.declare import primitive, public
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.accumulation import inexact, narrowed, widened
from autotape.ops.numpy.creation import arange, full
from autotape.ops.numpy.logic import isfinite
from autotape.ops.numpy.reductions import Axes, axes_of, count_of
from autotape.ops.numpy.shapes import reshape
from autotape.sizes.shapes import reduced_shape

__all__ = ["logsumexp"]


def _shift(x: Tensor, axis: int | Axes) -> Tensor:
    """The maximum where it is finite. Subtracting it changes no result, and prevents overflow."""
    top = ew.stop_gradient_op(x.real).max(axis, keepdims=True)
    return ew.where(isfinite(top), top, 0)


def _expand_logsumexp(x: Tensor, *, axis: Axes, keepdims: bool) -> Tensor:
    shift = _shift(x, axis)
    result = ew.log(ew.exp(x - shift).sum(axis, keepdims=True)) + shift
    return reshape(result, reduced_shape(x.shape, axis, keepdims))


def _expand_softmax(x: Tensor, *, axis: int | Axes) -> Tensor:
    weights = ew.exp(x - _shift(x, axis))
    return weights * ew.reciprocal(weights.sum(axis, keepdims=True))


def _expand_log_softmax(x: Tensor, *, axis: int | Axes) -> Tensor:
    shifted = x - _shift(x, axis)
    return shifted - ew.log(ew.exp(shifted).sum(axis, keepdims=True))


def _expand_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    classes = logits.shape[-1]
    picked = check_labels(labels, classes=classes)[..., None] == arange(classes)
    return -ew.where(picked, _expand_log_softmax(logits, axis=-1), 0).sum(-1)


@primitive(
    "logsumexp",
    Family.REDUCTION,
    expand=_expand_logsumexp,
    shape_rule=lambda x, axis, keepdims: Spec(reduced_shape(x.shape, axis, keepdims), x.dtype),
)
def logsumexp_op(x: Array, *, axis: Axes, keepdims: bool) -> Array:
    return kernels.logsumexp(x, axis).reshape(reduced_shape(x.shape, axis, keepdims))


@primitive("softmax", Family.ALONG_AXIS, expand=_expand_softmax, shape_rule=lambda x, axis: x)
def softmax_op(x: Array, *, axis: int) -> Array:
    return kernels.along_axis("softmax.softmax", axis, x)


@primitive("log_softmax", Family.ALONG_AXIS, expand=_expand_log_softmax, shape_rule=lambda x, axis: x)
def log_softmax_op(x: Array, *, axis: int) -> Array:
    return kernels.along_axis("softmax.log_softmax", axis, x)


@primitive(
    "check_labels",
    Family.ELEMENTWISE,
    formula="label",
    selects=True,
    differentiable=False,
    may_raise=True,
    shape_rule=lambda labels, classes: labels,
    cases=[Case([0, 2], classes=3)],
)
def check_labels(labels: Array, *, classes: int) -> Array:
    kernels.check_labels(labels, classes)
    return labels


@primitive(
    "cross_entropy",
    Family.STACKED,
    expand=_expand_cross_entropy,
    may_raise=True,
    shape_rule=lambda logits, labels: Spec(labels.shape, logits.dtype),
    cases=[Case((3, 4), [0, 3, 3]), Case((2, 1, 3), [[1], [2]]), Case((5,), 4)],
)
def cross_entropy_op(logits: Array, labels: Array) -> Array:
    """The loss of each example, with the classes on the last axis."""
    return kernels.cross_entropy(logits, labels)


def _has_kernel(x: Tensor) -> bool:
    return x._data.dtype.char in "fd"


@public("logsumexp", "special.logsumexp")
def logsumexp(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """log(sum(exp(x))), without overflow. It is -inf over no elements, or over nothing but -inf."""
    refuse_boolean(axis, "axis")
    x = inexact(x)
    axes = axes_of(x, axis)
    if not count_of(x.shape, axes):
        return x.sum(axes, keepdims=keepdims) + full((), -np.inf, x.dtype)
    wide = widened(x)
    compute = logsumexp_op if _has_kernel(wide) else _expand_logsumexp
    return narrowed(compute(wide, axis=axes, keepdims=bool(keepdims)), x)


def _normalised(op: Callable[..., Any], expand: Callable[..., Tensor], x: TensorLike, axis: Axis) -> Tensor:
    refuse_boolean(axis, "axis")
    x = inexact(x)
    axes = (normalize_axis_index(axis, x.ndim),) if type(axis) is int and x.ndim else axes_of(x, axis)
    if not x.size:
        return x.copy()
    wide = widened(x)
    result = op(wide, axis=axes[0]) if len(axes) == 1 and _has_kernel(wide) else expand(wide, axis=axes)
    return narrowed(result, x)


@public()
def softmax(x: TensorLike, axis: Axis = -1) -> Tensor:
    """exp(x), scaled to sum to 1 along `axis`."""
    return _normalised(softmax_op, _expand_softmax, x, axis)


@public()
def log_softmax(x: TensorLike, axis: Axis = -1) -> Tensor:
    """The logarithm of `softmax`, without underflow."""
    return _normalised(log_softmax_op, _expand_log_softmax, x, axis)


def cross_entropies(logits: TensorLike, labels: TensorLike) -> Tensor:
    """`-log_softmax(logits)` at each example's label."""
    logits, labels = inexact(logits), operand(labels)
    shape = logits._data.shape
    if labels._data.dtype.kind not in "iub":
        raise ArgumentTypeError(
            f"labels must be integers that number the classes, but are {labels.dtype}. "
            f"Cast them with .astype(int), or pass real probabilities in the logits' shape, {logits.shape}."
        )
    if not shape or labels._data.shape != shape[:-1] or not shape[-1]:
        raise ArgumentError(
            f"logits of shape {logits.shape} need labels of shape {logits.shape[:-1]}, one for each row of "
            f"at least one class, but the labels have shape {labels.shape}"
        )
    if _has_kernel(logits):
        return run_binary(cross_entropy_op.op, logits, labels)
    wide = widened(logits)
    return narrowed((cross_entropy_op if _has_kernel(wide) else _expand_cross_entropy)(wide, labels), logits)
