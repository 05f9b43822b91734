"""Normalisation of each channel over a batch."""

import functools
import math
import operator
from typing import Any

import numpy as np

from autotape.control.composite import composite
from autotape.control.vmap_axis import Batched
from autotape.core.convert import cast, operand
from autotape.core.options import flag, refuse_boolean
from autotape.core.placement import Placement, placement_of
from autotape.core.tensor import Tensor, TensorLike
from autotape.core.variable import Variable
from autotape.errors import ArgumentError, ArgumentTypeError, ReplicaError
from autotape.nn.building import bounded
from autotape.ops.nn.normalisation import mean_and_spread, rescaling
from autotape.ops.numpy.elementwise import absolute, sqrt, square, stop_gradient_op, where
from autotape.ops.numpy.shapes import stack


def batch_norm(
    x: TensorLike,
    running_mean: TensorLike,
    running_var: TensorLike,
    scale: TensorLike = None,
    bias: TensorLike = None,
    training: bool = False,
    momentum: TensorLike = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Each channel, on the last axis, less its mean and over its deviation; times `scale`, plus `bias`.

    `training` takes the statistics from `x`, and moves the running ones, which are Variables or both None,
    the fraction `momentum` of the way to them. Otherwise the running ones are used. The statistics of a
    parallel tensor are those of all its replicas together.
    """
    x, training = operand(x), flag(training, "training")
    refuse_boolean(scale, "scale")
    refuse_boolean(bias, "bias")
    shapes = [operand(p).shape for p in (running_mean, running_var, scale, bias) if p is not None]
    if x.ndim < 2 or x.dtype.kind == "c" or any(shape != x.shape[-1:] for shape in shapes):
        raise ArgumentError(
            f"batch_norm got {x.dtype} of shape {x.shape}, and statistics and parameters of shape {shapes}. "
            "It takes real values (batch, ..., channels), and one of each for every channel."
        )
    running = [p for p in (running_mean, running_var) if p is not None]
    if training and running and [isinstance(p, Variable) for p in running] != [True, True]:
        raise ArgumentTypeError(
            "in training, running_mean and running_var must be two Variables, or both None"
        )
    if not training and len(running) != 2:
        raise ArgumentError("batch_norm needs running_mean and running_var. Pass them, or training=True.")
    dtype = np.result_type(x.dtype, 0.0)
    working = np.promote_types(dtype, np.float32)  # squares overflow in float16
    x, epsilon = cast(x, working), bounded(eps, "eps", working, math.inf)
    if training:
        _refuse_split_examples(x._data)
        placement, share = placement_of(x.shape), bounded(momentum, "momentum", working)
        count = math.prod(x.shape[:-1])
        count = placement.total_size(count) if placement else count
        if count < 2:
            raise ArgumentError(
                f"batch_norm needs two or more values per channel in training, but got shape {x.shape}. Drop "
                "a last batch of one with drop_last=True, or call .eval() to predict."
            )
        moments = _moments(x, epsilon) if placement is None else _shared_moments(x, epsilon, placement, count)
        mean, unit, variance = moments
        if running:
            moves = share * mean, share * (count / (count - 1)) * variance / unit / unit
            for variable, move in zip(running, moves, strict=True):
                variable.assign(stop_gradient_op((1 - share) * variable + move))
        epsilon, units = epsilon * unit * unit, [stop_gradient_op(unit)]
    else:
        (mean, variance), units = (cast(p, working) for p in running), []
        variance = where(variance == math.inf, math.nan, variance)  # it overflowed, and would give zeros
    factor = cast(1 if scale is None else scale, working) / sqrt(variance + epsilon)
    return cast(_standardised(x, mean, cast(0 if bias is None else bias, working), *units, factor), dtype)


def _refuse_split_examples(data: Any) -> None:
    while type(data) is Batched:
        if data.batch.may_split_examples:
            raise ReplicaError(
                "under a vmap over a later axis of a parallel tensor, batch_norm cannot join the statistics "
                "of the replicas. Reshape that axis into the channels, or loop over it."
            )
        data = data.whole._data


@composite()
def _moments(x: Tensor, eps: Tensor) -> Tensor:
    """The mean, a factor that keeps the squares in range, and the variance of `x` times that factor."""
    axes = tuple(range(x.ndim - 1))
    mean, spread = (part.reshape(x.shape[-1:]) for part in mean_and_spread(x, axes))
    unit = rescaling(spread, eps)
    return stack([mean, unit, square((x - mean) * unit).mean(axes)])


def _shared_moments(
    x: Tensor, eps: Tensor, placement: Placement, count: int
) -> tuple[Tensor, Tensor, Tensor]:
    axes = tuple(range(x.ndim - 1))
    # The spread is taken about zero, so that it travels with the mean and the replicas meet only twice.
    total, sizes = placement.total([x.sum(axes), absolute(stop_gradient_op(x)).sum(axes)])
    mean, unit = total / count, rescaling(stop_gradient_op(sizes) / count, eps)
    return mean, unit, placement.total([square((x - mean) * unit).sum(axes)])[0] / count


@composite()
def _standardised(x: Tensor, mean: Tensor, bias: Tensor, *factors: Tensor) -> Tensor:
    # One factor at a time: a derivative of their product could underflow.
    return functools.reduce(operator.mul, factors, x - mean) + bias
