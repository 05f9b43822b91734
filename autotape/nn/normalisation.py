"""Normalisation of each example: over its last axes, or over groups of its channels."""

import math

import numpy as np

from autotape.control.composite import LARGE, composite
from autotape.core.convert import cast, owned
from autotape.core.dispatch import is_tracing, may_fuse
from autotape.core.options import refuse_boolean
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.nn.building import bounded, counts
from autotape.ops.nn.normalisation import expand_normalise, normalise_op
from autotape.ops.numpy.accumulation import inexact, widened


def layer_norm(x: TensorLike, scale: TensorLike = None, bias: TensorLike = None, eps: float = 1e-5) -> Tensor:
    """`x` with mean 0 and variance 1 over the axes of `scale`, or the last; times `scale`, plus `bias`."""
    return _normalised("layer_norm", x, scale, bias, eps)


def rms_norm(x: TensorLike, scale: TensorLike = None, eps: float = 1e-5) -> Tensor:
    """`x` with a root mean square of 1 over the axes that `scale` has, or the last; times `scale`."""
    return _normalised("rms_norm", x, scale, None, eps)


def group_norm(
    x: TensorLike, groups: int, scale: TensorLike = None, bias: TensorLike = None, eps: float = 1e-5
) -> Tensor:
    """`(batch, ..., channels)` with mean 0 and variance 1 in each example's groups of adjacent channels.

    `scale` and `bias` have one number for each channel.
    """
    x, (groups,) = inexact(x), counts(groups=groups)
    refuse_boolean(scale, "scale")
    refuse_boolean(bias, "bias")
    given = _parameters(x, scale, bias)
    if any(each.dtype.kind == "c" for each in (x, *given)):
        raise ArgumentTypeError(
            "group_norm takes real values. Pass the real and imaginary parts as channels."
        )
    if x.ndim < 2 or x.shape[-1] % groups or any(p.shape not in ((), x.shape[-1:]) for p in given):
        raise ArgumentError(
            f"group_norm got shape {x.shape}, {groups} groups, and parameters of shape "
            f"{', '.join(str(p.shape) for p in given)}. It takes (batch, ..., channels), groups that divide "
            "the channels, and parameters with one number for each channel."
        )
    wide, split = widened(owned(x)), (groups, x.shape[-1] // groups)
    result = _normalise(
        wide.reshape(x.shape[0], math.prod(x.shape[1:-1]), *split),
        bounded(eps, "eps", wide.dtype, math.inf),
        *[widened(p.reshape(split) if p.ndim else p) for p in given],
        axes=(-3, -1),
        centred=True,
    )
    return cast(result.reshape(x.shape), np.result_type(x.dtype, *[p.dtype for p in given]))


def _parameters(x: Tensor, scale: TensorLike, bias: TensorLike) -> list[Tensor]:
    return [
        cast(p, x.dtype) if type(p) in (int, float) else owned(p)
        for p in (1 if scale is None else scale, bias)
        if p is not None
    ]


def _normalised(name: str, x: TensorLike, scale: TensorLike, bias: TensorLike, eps: float) -> Tensor:
    x = inexact(x)
    _check_parameters(name, x, scale, bias)
    given = _parameters(x, scale, bias)
    rank = max(1, *[p.ndim for p in given])
    fits = x.ndim >= rank and all(not p.ndim or p.shape == x.shape[x.ndim - rank :] for p in given)
    if not fits or x.dtype.kind == "c":
        raise ArgumentError(
            f"{name} got {x.dtype} of shape {x.shape}, and parameters of shape "
            f"{', '.join(str(p.shape) for p in given)}. It takes real values, whose last axes have the "
            "parameters' shape."
        )
    wide, parameters = widened(x), list(map(widened, given))
    centred = name == "layer_norm"
    has_kernel = rank == 1 and type(eps) is float and eps >= 0 and wide.dtype.char in "fd"
    is_small = type(x.size) is int and 0 < x.size < LARGE
    if has_kernel and is_small and not is_tracing() and may_fuse(has_own_rule=True):
        result = _affine(normalise_op(wide, axis=x.ndim - 1, eps=eps, centred=centred), *parameters)
    else:
        epsilon = bounded(eps, "eps", wide.dtype, math.inf)
        result = _normalise(wide, epsilon, *parameters, axes=tuple(range(-rank, 0)), centred=centred)
    return result if wide is x else cast(result, np.result_type(x.dtype, *[p.dtype for p in given]))


def _check_parameters(name: str, x: Tensor, scale: TensorLike, bias: TensorLike) -> None:
    refuse_boolean(scale, "scale")
    refuse_boolean(bias, "bias")
    sizes = tuple(scale) if isinstance(scale, tuple | list) else (scale,)
    if all(type(size) is int for size in sizes) and sizes == x.shape[-len(sizes) :]:
        raise ArgumentError(
            f"{name} takes a scale after x, but {scale!r} is the shape of its last axes. The axes follow "
            f"from the scale's shape: pass an array of shape {sizes}, or floats if these are the scale."
        )


@composite()
def _normalise(x: Tensor, eps: Tensor, *parameters: Tensor, axes: tuple[int, ...], centred: bool) -> Tensor:
    return _affine(expand_normalise(x, axis=axes, eps=eps, centred=centred), *parameters)


def _affine(x: Tensor, scale: Tensor, bias: Tensor | None = None) -> Tensor:
    return x * scale if bias is None else x * scale + bias
