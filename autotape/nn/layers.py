"""The basic layers."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from autotape.core.convert import cast, operand, owned
from autotape.core.options import flag, integer
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.nn.building import counts, filled, glorot, layer_input, settings, title
from autotape.nn.layer import Layer
from autotape.ops.numpy.accumulation import widened
from autotape.random import Seed


class Sequential(Layer):
    """Passes its input through modules or plain functions, one after another."""

    _attributes = ("layers",)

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

    def _can_attach(self, name: str, value: object) -> bool:
        return not callable(value) and super()._can_attach(name, value)  # PyTorch would run it as a layer

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Callable[..., Any]]:
        return iter(self.layers)

    def __getitem__(self, index: int | slice) -> Any:
        """A layer, or for a slice, a Sequential that shares those layers."""
        return Sequential(*self.layers[index]) if isinstance(index, slice) else self.layers[index]


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if x.dtype.char == "e":
        wide_bias = None if bias is None else widened(operand(bias))
        return cast(linear(widened(x), widened(operand(weight)), wide_bias), x.dtype)
    return x @ weight if bias is None else x @ weight + bias


class Linear(Layer):
    """`x @ weight + bias`, over the last axis of `x`.

    `weight`, of shape `(n_in, n_out)`, starts uniform within `sqrt(6 / (n_in + n_out))` of zero, which is
    Glorot's scale. `bias` starts at zero.
    """

    _attributes = ("weight", "bias")

    def __init__(
        self, n_in: int, n_out: int, rng: Seed = None, *, bias: bool = True, dtype: DTypeLike = np.float32
    ) -> None:
        (n_in, n_out), bias = counts(n_in=n_in, n_out=n_out), flag(bias, "bias")
        self.weight = glorot((n_in, n_out), rng, dtype)
        self.bias = filled(0, n_out, dtype, "bias") if bias else None

    def forward(self, x: TensorLike) -> Tensor:
        weight = operand(self.weight)
        return linear(layer_input(self, x, weight.shape[:1], weight.dtype), weight, self.bias)

    def _settings(self) -> str:
        return settings(*self.weight.shape, bias=(self.bias is not None, True), dtype=self.weight.dtype)


class Flatten(Layer):
    """Joins the axes from `start` to `end`, both included. By default that is all but the batch axis."""

    _attributes = ("start", "end")

    def __init__(self, start: int = 1, end: int = -1) -> None:
        self.start, self.end = integer(start, "start"), integer(end, "end")

    def forward(self, x: TensorLike) -> Tensor:
        x = owned(x)
        if all(-x.ndim <= axis < x.ndim for axis in (self.start, self.end)):
            start, stop = self.start % x.ndim, self.end % x.ndim + 1
            if start < stop:
                return x.reshape((*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:]))
        raise ArgumentError(
            f"{title(self)} joins axes {self.start} to {self.end}, which shape {x.shape} does not have in "
            "that order. For one example, pass x[None]."
        )

    def _settings(self) -> str:
        return settings(start=(self.start, 1), end=(self.end, -1))
