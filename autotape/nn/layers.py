"""Layers."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from autotape.core.convert import cast, operand, static_int
from autotape.core.tensor import Tensor, TensorLike
from autotape.core.variable import Variable
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.nn.module import Module
from autotape.random import Seed, as_generator


class Sequential(Module):
    """Passes its input through modules or plain functions, one after another."""

    def __init__(self, *layers: Callable[..., Any]) -> None:
        for position, layer in enumerate(layers):
            if isinstance(layer, type):
                raise ArgumentTypeError(
                    f"layer {position} is a class. Pass an instance: {layer.__name__}(...)."
                )
            if not callable(layer):
                raise ArgumentTypeError(
                    f"layer {position} is a {type(layer).__name__}, which cannot be called. "
                    "Pass each module or function as an argument of its own: Sequential(*layers)."
                )
        self.layers = list(layers)

    def forward(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Callable[..., Any]]:
        return iter(self.layers)

    def __getitem__(self, index: int | slice) -> Any:
        """A layer, or for a slice, a Sequential that shares those layers."""
        return Sequential(*self.layers[index]) if isinstance(index, slice) else self.layers[index]


class Linear(Module):
    """`x @ weight + bias`, over the last axis of `x`.

    `weight`, of shape `(n_in, n_out)`, starts uniform within `sqrt(6 / (n_in + n_out))` of zero, which is
    Glorot's scale. `bias` starts at zero.
    """

    def __init__(
        self, n_in: int, n_out: int, rng: Seed = None, *, bias: bool = True, dtype: DTypeLike = np.float32
    ) -> None:
        shape, dtype = (static_int(n_in, "n_in"), static_int(n_out, "n_out")), np.dtype(dtype)
        if min(shape) < 1:
            raise ArgumentError(f"n_in and n_out must be at least 1, but are {n_in} and {n_out}")
        if dtype.kind != "f":
            raise ArgumentTypeError(f"a layer needs a real floating-point dtype, not {dtype}")
        limit = math.sqrt(6 / sum(shape))
        self.weight = Variable(as_generator(rng).uniform(-limit, limit, shape), dtype, name="weight")
        self.bias = Variable(np.zeros(shape[1], dtype), name="bias") if bias else None

    def forward(self, x: TensorLike) -> Tensor:
        x, weight = operand(x), operand(self.weight)
        if x.shape[-1:] != weight.shape[:1]:
            raise ArgumentError(
                f"Linear({self._settings()}) needs inputs whose last axis has size {weight.shape[0]}, "
                f"but got shape {x.shape}. Reshape the input, or change n_in."
            )
        y = (x if x.dtype.kind == "c" else cast(x, weight.dtype)) @ weight
        return y if self.bias is None else y + self.bias

    def _settings(self) -> str:
        bias = ", bias=False" if self.bias is None else ""
        dtype = "" if self.weight.dtype == np.float32 else f", dtype={self.weight.dtype}"
        return f"{self.weight.shape[0]}, {self.weight.shape[1]}{bias}{dtype}"
