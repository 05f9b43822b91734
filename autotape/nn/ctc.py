"""The loss of connectionist temporal classification (CTC), for labels that are not aligned with frames."""

import functools
import math
import operator

import numpy as np

from autotape.control.composite import composite
from autotape.core.convert import cast, operand, owned
from autotape.core.options import flag, integer
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError, ArgumentTypeError, LabelError
from autotape.nn.losses import real_input, reduced
from autotape.ops.nn.softmax import log_softmax
from autotape.ops.numpy.checks import checked
from autotape.ops.numpy.creation import arange, full
from autotape.ops.numpy.elementwise import exp, log, maximum, stop_gradient_op, where
from autotape.ops.numpy.indexing import take_along_axis
from autotape.ops.numpy.shapes import concatenate, stack
from autotape.transforms.control_flow import scan

_INDEX = np.dtype(np.int64)


def ctc_loss(
    logits: TensorLike,
    targets: TensorLike,
    input_lengths: TensorLike = None,
    target_lengths: TensorLike = None,
    *,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Minus the log of the probability that the frames spell the target, once repeats and blanks are removed.

    `logits` is `(batch, frames, classes)`, and may be log-probabilities. `targets` is `(batch, labels)`. What
    lies beyond an example's lengths may hold anything. "mean" first divides each loss by its target's length.
    A target that cannot be spelled has an infinite loss, or 0 with `zero_infinity`, and a gradient of zero.
    """
    (logits, dtype), targets = real_input(owned(logits), "ctc_loss"), _indices(targets, "targets")
    blank, zero_infinity = integer(blank, "blank"), flag(zero_infinity, "zero_infinity")
    if logits.ndim != 3 or targets.ndim != 2 or logits.shape[0] != targets.shape[0]:
        raise ArgumentError(
            f"ctc_loss takes logits (batch, frames, classes) and targets (batch, labels), but got shapes "
            f"{logits.shape} and {targets.shape}. Put the batch first, and pad the targets to one length."
        )
    (batch, frames, classes), width = logits.shape, targets.shape[1]
    if not 0 <= blank < classes:
        raise ArgumentError(f"blank must be one of the classes, from 0 to {classes - 1}, but is {blank}")
    input_lengths = _lengths(input_lengths, "input_lengths", batch, frames)
    target_lengths = _lengths(target_lengths, "target_lengths", batch, width)
    is_padding = target_lengths[:, None] <= arange(width)
    message = (
        f"the targets of ctc_loss must lie from 0 to {classes - 1}, and differ from the blank, {blank}. "
        "If they are padded, pass target_lengths."
    )
    is_valid = is_padding | ((targets >= 0) & (targets < classes) & (targets != blank))
    targets = where(is_padding, blank, checked(targets, is_valid, message, LabelError))
    work = batch * frames * (2 * width + 1 + classes)
    losses = _ctc(logits, targets, input_lengths, target_lengths, size=work, blank=blank)
    if zero_infinity:
        losses = where(losses == math.inf, 0, losses)
    if reduction == "mean":
        losses = losses / cast(maximum(target_lengths, 1), losses.dtype)
    return reduced(losses, reduction, dtype)


def _indices(values: TensorLike, name: str) -> Tensor:
    values = operand(values)
    if values.dtype.kind not in "iu" and values.size:  # an empty list is float64
        raise ArgumentTypeError(f"{name} must be integers, but are {values.dtype}. Use .astype(int).")
    return cast(values, _INDEX)


def _lengths(lengths: TensorLike, name: str, batch: int, most: int) -> Tensor:
    if lengths is None:
        return full((batch,), most, _INDEX)
    lengths = _indices(lengths, name)
    if lengths.shape != (batch,):
        raise ArgumentError(f"{name} needs shape {(batch,)}, one for each example, but has {lengths.shape}")
    message = f"{name} must lie from 0 to {most}, the size of the padded axis"
    return checked(lengths, (lengths >= 0) & (lengths <= most), message)


@composite()
def _ctc(logits: Tensor, targets: Tensor, frames: Tensor, labels: Tensor, *, blank: int) -> Tensor:
    """The forward recursion. Its states are the labels, with a blank before, between and after them."""
    batch, width = targets.shape
    blanks = full((batch, width + 1), blank, _INDEX)
    pairs = stack([blanks[:, 1:], targets], -1).reshape(batch, 2 * width)
    states = concatenate([pairs, blanks[:, :1]], 1)
    # The blank between two labels may be left out only if they differ.
    may_skip = states != _shifted(states, 2, blank)
    is_frame = (frames[:, None] > arange(logits.shape[1]))[..., None]
    emissions = take_along_axis(log_softmax(where(is_frame, logits, 0)), states[:, None], -1)

    def step(paths: Tensor, frame: tuple[Tensor, Tensor]) -> tuple[Tensor, None]:
        emission, counts = frame
        skipped = where(may_skip, _shifted(paths, 2, -math.inf), -math.inf)
        return where(counts, _log_sum(paths, _shifted(paths, 1, -math.inf), skipped) + emission, paths), None

    start = _shifted(full(states.shape, -math.inf, logits.dtype), 1, 0)
    paths = scan(step, start, (emissions.swapaxes(0, 1), is_frame.swapaxes(0, 1)))[0]
    ends = [take_along_axis(x, 2 * labels[:, None], 1)[:, 0] for x in (paths, _shifted(paths, 1, -math.inf))]
    return -_log_sum(*ends)


def _shifted(x: Tensor, by: int, fill: float) -> Tensor:
    return concatenate([full((x.shape[0], by), fill, x.dtype), x], 1)[:, :-by]


def _log_sum(*terms: Tensor) -> Tensor:
    """`logaddexp`, but with slopes of 0 and not NaN where all terms are -inf, as for states out of reach."""
    top = functools.reduce(maximum, map(stop_gradient_op, terms))
    is_empty = top == -math.inf
    shift = where(is_empty, 0, top)
    total = functools.reduce(operator.add, [exp(term - shift) for term in terms])
    return log(where(is_empty, 1, total)) + top
