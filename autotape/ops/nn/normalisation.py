"""The normalisation inside layer norm and RMS norm: one op in eager code, and its expansion when compiled."""

import numpy as np

from autotape.core.convert import cast
from autotape.core.op import Case, Family
from autotape.core.tensor import Array, Tensor, TensorLike
from autotape.kernels.library import rows
from autotape.ops.declare import primitive
from autotape.ops.numpy.elementwise import absolute, reciprocal, sqrt, square, stop_gradient_op, where
from autotape.ops.numpy.reductions import Axes, axes_of


def mean_and_spread(x: Tensor, axis: int | Axes) -> tuple[Tensor, Tensor]:
    """The mean, and roughly how far the elements lie from it. Both come from one pass, with no squares."""
    fixed, axes = stop_gradient_op(x), axes_of(x, axis)
    first = fixed[tuple([slice(1 if i in axes else None) for i in range(x.ndim)])]
    mean, spread = x.mean(axis, keepdims=True), absolute(fixed - first).mean(axis, keepdims=True)
    # Where all are equal, the mean's rounding error would be taken for their deviation.
    return mean + where(spread == 0, first - stop_gradient_op(mean), 0), spread


def rescaling(spread: Tensor, eps: TensorLike) -> Tensor:
    """The factor that brings offsets of this size near 1, where no square or derivative leaves the range.

    It cancels in the result, and so needs no gradient.
    """
    floor = sqrt(stop_gradient_op(cast(eps, spread.dtype))) + np.finfo(spread.dtype).tiny
    return reciprocal(spread + floor)


def normalised_and_slope(
    x: Tensor, axis: int | Axes, eps: TensorLike, centred: bool
) -> tuple[Tensor, Tensor]:
    """The result, and the reciprocal of what `x` was divided by."""
    if centred:
        mean, spread = mean_and_spread(x, axis)
        x = x - mean
    else:
        spread = absolute(stop_gradient_op(x)).mean(axis, keepdims=True)
    unit = rescaling(spread, eps)
    x = x * unit
    factor = reciprocal(sqrt(square(x).mean(axis, keepdims=True) + eps * unit * unit))
    return x * factor, factor * unit


def expand_normalise(x: Tensor, *, axis: int | Axes, eps: TensorLike, centred: bool) -> Tensor:
    return normalised_and_slope(x, axis, eps, centred)[0]


@primitive(
    "nn.normalise",
    Family.ALONG_AXIS,
    expand=expand_normalise,
    shape_rule=lambda x, **_: x,
    cases=[
        Case((2, 5), axis=1, eps=0.1, centred=True),
        Case((3, 2), axis=0, eps=0.5, centred=True),
        Case((19,), axis=0, eps=0.1, centred=False),
    ],
)
def normalise_op(x: Array, *, axis: int, eps: float, centred: bool) -> Array:
    """`x` is float32 or float64, and not empty."""
    return rows.normalise(x, axis, eps, centred)
