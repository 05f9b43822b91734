"""Relatives of `relu` that let some of a negative input through."""

import numpy as np

from autotape.control.composite import composite
from autotape.core.convert import cast, operand, owned
from autotape.core.options import refuse_boolean
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.kernels import Dtype
from autotape.nn.building import settings
from autotape.nn.layer import Layer
from autotape.ops.numpy.accumulation import inexact, widened
from autotape.ops.numpy.elementwise import expm1, where


def leaky_relu(x: TensorLike, slope: TensorLike = 0.01) -> Tensor:
    """`x` where it is positive, and otherwise `slope * x`. At 0 the derivative is `slope`."""
    return _rectify("leaky_relu", x, slope, "slope")


def elu(x: TensorLike, alpha: TensorLike = 1.0) -> Tensor:
    """`x` where it is positive, and otherwise `alpha * (exp(x) - 1)`. At 0 the derivative is `alpha`."""
    return _rectify("elu", x, alpha, "alpha")


def _rectify(function: str, x: TensorLike, factor: TensorLike, name: str) -> Tensor:
    x = inexact(x)
    if x.dtype.kind == "c":
        raise ArgumentTypeError(
            f"{function} takes real values, not {x.dtype}. Pass the two parts separately."
        )
    wide = widened(owned(x))
    return cast(_rectified(wide, _one_number(factor, name, wide.dtype), saturates=function == "elu"), x.dtype)


def _one_number(value: TensorLike, name: str, dtype: Dtype) -> Tensor:
    refuse_boolean(value, name)
    if value is None or isinstance(value, str):
        raise ArgumentTypeError(f"{name} must be one real number, but is {value!r}")
    tensor = operand(value)
    if tensor.ndim or tensor.dtype.kind == "c":
        raise ArgumentError(f"{name} must be one real number, but is {tensor.dtype} of shape {tensor.shape}")
    return cast(tensor, dtype)


@composite()
def _rectified(x: Tensor, factor: Tensor, *, saturates: bool) -> Tensor:
    is_positive = x > 0
    negative = where(is_positive, 0, x)  # so that the side that is not chosen cannot overflow
    return where(is_positive, x, factor * (expm1(negative) if saturates else negative))


class LeakyReLU(Layer):
    """`leaky_relu` as a layer. A Variable as `slope` is learned."""

    _attributes = ("slope",)

    def __init__(self, slope: TensorLike = 0.01) -> None:
        _one_number(slope, "slope", np.dtype(float))
        self.slope = slope

    def forward(self, x: TensorLike) -> Tensor:
        return leaky_relu(x, self.slope)

    def _settings(self) -> str:
        return settings(slope=(self.slope, 0.01))


class ELU(Layer):
    """`elu` as a layer."""

    _attributes = ("alpha",)

    def __init__(self, alpha: TensorLike = 1.0) -> None:
        _one_number(alpha, "alpha", np.dtype(float))
        self.alpha = alpha

    def forward(self, x: TensorLike) -> Tensor:
        return elu(x, self.alpha)

    def _settings(self) -> str:
        return settings(alpha=(self.alpha, 1.0))
