"""What layers share: checks on their settings, initial weights, and the text of their `repr`."""

import math
import numbers
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from autotape.core.convert import cast, operand
from autotape.core.options import integer, refuse_boolean
from autotape.core.tensor import Shape, Tensor, TensorLike
from autotape.core.variable import Variable
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.kernels import Dtype
from autotape.nn.module import Module
from autotape.ops.numpy.checks import checked
from autotape.random import Seed, as_generator


def counts(**given: int) -> list[int]:
    values = [integer(value, name) for name, value in given.items()]
    if min(values) < 1:
        raise ArgumentError(
            f"{' and '.join(given)} must be at least 1, but {'are' if len(values) > 1 else 'is'} "
            f"{' and '.join(map(str, values))}"
        )
    return values


def layer_dtype(dtype: DTypeLike | None) -> Dtype:
    dtype = np.dtype(np.float32 if dtype is None else dtype)  # NumPy would take None for float64
    if dtype.kind != "f":
        raise ArgumentTypeError(f"a layer needs a real floating-point dtype, not {dtype}")
    return dtype


def bounded(value: TensorLike, name: str, dtype: Dtype, most: float = 1) -> Tensor:
    """One number from 0 to `most`. A tensor is checked by an op, since it may be traced."""
    message = f"{name} must be one number from 0 to {most}"
    refuse_boolean(value, name)
    if value is None or isinstance(value, str):
        raise ArgumentTypeError(f"{message}, but is {value!r}")
    if isinstance(value, numbers.Real):
        if not 0 <= float(value) <= most:
            raise ArgumentError(f"{message}, but is {value}")
        return cast(float(value), dtype)
    tensor = operand(value)
    if tensor.ndim or tensor.dtype.kind == "c":
        raise ArgumentError(f"{message}, but is {tensor.dtype} of shape {tensor.shape}")
    return cast(checked(tensor, (tensor >= 0) & (tensor <= most), message), dtype)


def uniform(limit: float, shape: Shape, rng: Seed, dtype: DTypeLike, name: str = "weight") -> Variable:
    dtype = layer_dtype(dtype)
    return Variable(as_generator(rng).uniform(-limit, limit, shape), dtype, name=name)


def glorot(shape: Shape, rng: Seed, dtype: DTypeLike, groups: int = 1) -> Variable:
    """For weights `(..., in, out)`: the scale that keeps the variance, on average over both directions."""
    fans = math.prod(shape[:-2]) * (shape[-2] + shape[-1] // groups)
    return uniform(math.sqrt(6 / fans), shape, rng, dtype)


def filled(value: float, shape: int | Shape, dtype: DTypeLike, name: str, trainable: bool = True) -> Variable:
    return Variable(np.full(shape, value, layer_dtype(dtype)), trainable=trainable, name=name)


def layer_input(layer: Module, x: TensorLike, last: Shape, dtype: Dtype) -> Tensor:
    """`x` in the layer's dtype, if its shape ends in `last`. Casting a complex `x` would lose half of it."""
    x = operand(x)
    if x.shape[-len(last) :] != last:
        wanted = f"axis has size {last[0]}" if len(last) == 1 else f"axes have shape {last}"
        raise ArgumentError(
            f"{title(layer)} needs inputs whose last {wanted}, but got shape {x.shape}. "
            "Reshape the input, or change the layer's size."
        )
    return x if x.dtype.kind == "c" else cast(x, dtype)


def title(layer: Module) -> str:
    return f"{type(layer).__name__}({layer._settings()})"


def settings(*required: Any, dtype: Dtype | None = None, **optional: tuple[Any, Any]) -> str:
    """Each of `optional` is a value and its default, and is shown if they differ."""
    parts = [*map(repr, required), *[f"{k}={v!r}" for k, (v, default) in optional.items() if v != default]]
    return ", ".join(parts if dtype is None or dtype == np.float32 else [*parts, f"dtype={dtype}"])
