"""Losses. `reduction` is "mean", "sum", or "none" for the loss of each example."""

import math
import numbers

import numpy as np

from autotape.control.composite import composite
from autotape.core.convert import cast, operand
from autotape.core.options import integer, refuse_boolean
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.kernels import Dtype
from autotape.nn.building import bounded
from autotape.ops.nn.activations import softplus
from autotape.ops.nn.softmax import check_labels, cross_entropies, log_softmax
from autotape.ops.numpy.accumulation import widened
from autotape.ops.numpy.elementwise import absolute, square, where
from autotape.ops.numpy.indexing import gather


def cross_entropy(
    logits: TensorLike,
    labels: TensorLike,
    *,
    weights: TensorLike = None,
    ignore_index: int | None = None,
    label_smoothing: TensorLike = 0.0,
    reduction: str = "mean",
) -> Tensor:
    """The mean of `-log_softmax(logits)` at each example's integer label. The classes are the last axis.

    `weights` has one number for each class, and the mean divides by the total weight of the labels. Examples
    labelled `ignore_index` count for nothing; if all are, the loss is 0. `label_smoothing` spreads that
    fraction of each label evenly over the classes.

    Floating-point labels in the shape of `logits` are the probabilities of the classes. Their mean divides by
    the number of examples, whatever the `weights`.
    """
    refuse_boolean(label_smoothing, "label_smoothing")
    logits, dtype = real_input(logits, "cross_entropy")
    smooths = not (isinstance(label_smoothing, (float, numbers.Real)) and label_smoothing == 0)
    labels, counted = operand(labels), None
    if labels._data.dtype.kind == "f" and labels.shape == logits.shape and logits.ndim and logits.shape[-1]:
        if ignore_index is not None:
            raise ArgumentError(
                "ignore_index needs integer labels, but these are probabilities. To leave examples out, pass "
                "reduction='none' and mask the losses."
            )
        return reduced(_soft(logits, labels, weights, label_smoothing if smooths else None), reduction, dtype)
    if weights is None and ignore_index is None and not smooths:
        return reduced(cross_entropies(logits, labels), reduction, dtype)
    # Labels of the wrong shape or dtype go unchanged to cross_entropies, which names the fault.
    are_valid = logits.ndim and labels.shape == logits.shape[:-1] and labels.dtype.kind in "iub"
    if ignore_index is not None and are_valid:
        labels = cast(labels, np.dtype(np.int64))
        counted = labels != integer(ignore_index, "ignore_index")
        logits, labels = where(counted[..., None], logits, 0), where(counted, labels, 0)
    losses, classes = cross_entropies(logits, labels), logits.shape[-1]
    shares = None  # of each example in the mean
    if weights is not None:
        weights = _class_weights(weights, logits)
        shares = gather(weights, check_labels(cast(labels, np.dtype(np.int64)), classes=classes))
        losses = _weighted(shares, losses)
    if smooths:
        spread, log_losses = bounded(label_smoothing, "label_smoothing", logits.dtype), -log_softmax(logits)
        uniform = (log_losses if weights is None else _weighted(weights, log_losses)).mean(-1)
        losses = _weighted(1 - spread, losses) + _weighted(spread, uniform)
    if counted is not None:
        losses, shares = where(counted, losses, 0), counted if shares is None else where(counted, shares, 0)
    if shares is None or reduction != "mean":
        return reduced(losses, reduction, dtype)
    total = cast(shares, losses.dtype).sum()
    return cast(losses.sum() / where(total == 0, 1, total), dtype)


def _soft(logits: Tensor, labels: Tensor, weights: TensorLike, smoothing: TensorLike) -> Tensor:
    """The loss of each example, for labels that are probabilities."""
    shares = cast(labels, logits.dtype)
    if smoothing is not None:
        spread = bounded(smoothing, "label_smoothing", logits.dtype)
        shares = (1 - spread) * shares + spread / logits.shape[-1]
    if weights is not None:
        shares = shares * _class_weights(weights, logits)
    return _weighted(shares, -log_softmax(logits)).sum(-1)


def _class_weights(weights: TensorLike, logits: Tensor) -> Tensor:
    weights = cast(real_input(weights, "cross_entropy")[0], logits.dtype)
    if weights.shape != logits.shape[-1:]:
        raise ArgumentError(
            f"logits of shape {logits.shape} need weights of shape {logits.shape[-1:]}, one for each class, "
            f"but got shape {weights.shape}. To weight examples, pass reduction='none' and multiply."
        )
    return weights


def binary_cross_entropy_with_logits(
    logits: TensorLike, targets: TensorLike, *, pos_weight: TensorLike = None, reduction: str = "mean"
) -> Tensor:
    """The cross-entropy of `sigmoid(logits)` against targets from 0 to 1, without overflow.

    `pos_weight`, one number or one for each place on the last axis, scales the loss of positive targets.
    """
    refuse_boolean(pos_weight, "pos_weight")
    logits, targets, dtype = _pair(logits, targets, "binary_cross_entropy_with_logits")
    weight = cast(1 if pos_weight is None else pos_weight, logits.dtype)
    if weight.shape not in ((), logits.shape[-1:]):
        raise ArgumentError(
            f"for logits of shape {logits.shape}, pos_weight is one number or has shape {logits.shape[-1:]}, "
            f"but got shape {weight.shape}"
        )
    return reduced(_binary(logits, targets, weight), reduction, dtype)


@composite()
def _binary(logits: Tensor, targets: Tensor, weight: Tensor) -> Tensor:
    return _weighted(weight * targets, softplus(-logits)) + _weighted(1 - targets, softplus(logits))


def mse_loss(predictions: TensorLike, targets: TensorLike, *, reduction: str = "mean") -> Tensor:
    """The squared error."""
    predictions, targets, dtype = _pair(predictions, targets, "mse_loss")
    return reduced(square(predictions - targets), reduction, dtype)


def huber_loss(
    predictions: TensorLike, targets: TensorLike, *, delta: TensorLike = 1.0, reduction: str = "mean"
) -> Tensor:
    """Half the squared error up to an error of `delta`, and from there a line of the same slope."""
    predictions, targets, dtype = _pair(predictions, targets, "huber_loss")
    limit = bounded(delta, "delta", predictions.dtype, math.inf)
    return reduced(_huber(predictions, targets, limit), reduction, dtype)


@composite()
def _huber(predictions: Tensor, targets: Tensor, delta: Tensor) -> Tensor:
    error = predictions - targets
    # Clipping the error itself, not its size, keeps the curvature at zero.
    slope = where(absolute(error) <= delta, error, where(error < 0, -delta, delta))
    return slope * (error - slope / 2)


def _weighted(weight: Tensor, loss: Tensor) -> Tensor:
    """The product, in which an infinite loss of weight zero counts for nothing."""
    return weight * where((weight == 0) & (loss == math.inf), 0, loss)


def real_input(x: TensorLike, function: str) -> tuple[Tensor, Dtype]:
    """`x` in the dtype to compute in, and the dtype of its loss."""
    x = operand(x)
    if (dtype := x._data.dtype).char in "fd":
        return x, dtype
    if dtype.kind == "c":
        raise ArgumentTypeError(
            f"{function} takes real values, not {x.dtype}. Pass the two parts separately."
        )
    x = x if x.dtype.kind == "f" else x.astype(float)
    return widened(x), x.dtype


def _pair(predictions: TensorLike, targets: TensorLike, function: str) -> tuple[Tensor, Tensor, Dtype]:
    (predictions, dtype), (targets, _) = real_input(predictions, function), real_input(targets, function)
    if predictions.shape != targets.shape:
        raise ArgumentError(
            f"{function} got predictions of shape {predictions.shape} and targets of shape {targets.shape}. "
            "They are not broadcast, which could pair each prediction with every target. Reshape one of them."
        )
    return predictions, cast(targets, predictions.dtype), dtype


def reduced(losses: Tensor, reduction: str, dtype: Dtype) -> Tensor:
    if reduction == "mean":
        return cast(losses.mean(), dtype)
    if reduction not in ("sum", "none"):
        raise ArgumentError(f"reduction must be 'mean', 'sum' or 'none', but is {reduction!r}")
    return cast(losses.sum() if reduction == "sum" else losses, dtype)
