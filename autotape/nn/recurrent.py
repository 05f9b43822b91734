"""Recurrent layers, with PyTorch's equations and order of gates."""

import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from autotape.core.convert import cast, operand
from autotape.core.options import flag
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.nn.building import counts, layer_input, settings, title, uniform
from autotape.nn.layer import Layer
from autotape.ops.nn.activations import sigmoid
from autotape.ops.numpy.accumulation import widened
from autotape.ops.numpy.creation import zeros
from autotape.ops.numpy.elementwise import tanh
from autotape.ops.numpy.shapes import moveaxis
from autotape.random import Seed, as_generator
from autotape.transforms.control_flow import scan


class _Recurrent(Layer):
    _attributes = ("weight", "hidden_weight", "bias", "hidden_bias", "reverse")
    _gates: ClassVar[int]

    def __init__(
        self,
        n_in: int,
        n_hidden: int,
        *,
        rng: Seed = None,
        bias: bool = True,
        reverse: bool = False,
        dtype: DTypeLike = np.float32,
    ) -> None:
        n_in, n_hidden = counts(n_in=n_in, n_hidden=n_hidden)
        bias, self.reverse = flag(bias, "bias"), flag(reverse, "reverse")
        rng, limit, width = as_generator(rng), 1 / math.sqrt(n_hidden), self._gates * n_hidden
        self.weight = uniform(limit, (n_in, width), rng, dtype)
        self.hidden_weight = uniform(limit, (n_hidden, width), rng, dtype, "hidden_weight")
        self.bias = uniform(limit, (width,), rng, dtype, "bias") if bias else None
        self.hidden_bias = uniform(limit, (width,), rng, dtype, "hidden_bias") if bias else None

    def _projected(self, x: TensorLike, bias: Tensor | None) -> Tensor:
        """The input's share of the gates, in one product for all steps, which come first in the result."""
        x = layer_input(self, x, self.weight.shape[:1], self.weight.dtype)
        if x.ndim < 2 or x.dtype.kind == "c":
            raise ArgumentError(
                f"{title(self)} takes real values (batch, length, n_in), but got {x.dtype} of shape {x.shape}"
            )
        projected = moveaxis(widened(x), -2, 0) @ widened(operand(self.weight))
        return projected if bias is None else projected + widened(operand(bias))

    def _initial(self, given: TensorLike, projected: Tensor) -> Tensor:
        shape = (*projected.shape[1:-1], len(self.hidden_weight))
        state = zeros(shape, projected.dtype) if given is None else operand(given)
        if state.shape != shape or state.dtype.kind == "c":
            raise ArgumentError(
                f"{title(self)} needs a real state of shape {shape} for this input, but got {state.dtype} of "
                f"shape {state.shape}. Pass the state that it returned for a batch of the same size, or None."
            )
        return cast(state, projected.dtype)

    def _rounded(self, result: Tensor) -> Tensor:
        return cast(result, self.weight.dtype)

    def _split(self, gates: Tensor) -> list[Tensor]:
        size = len(self.hidden_weight)
        return [gates[..., start : start + size] for start in range(0, self._gates * size, size)]

    def _settings(self) -> str:
        options = {"bias": (self.bias is not None, True), "reverse": (self.reverse, False)}
        return settings(len(self.weight), len(self.hidden_weight), dtype=self.weight.dtype, **options)


class LSTM(_Recurrent):
    """Long short-term memory. The columns of the weights are the input, forget, cell and output gates."""

    _gates = 4

    def forward(self, x: TensorLike, state: Any = None) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """From `(batch, length, n_in)`, every step's `h`, and the last `(h, c)`, each `(batch, n_hidden)`."""
        if state is not None and (not isinstance(state, tuple | list) or len(state) != 2):
            raise ArgumentError(f"the state of {title(self)} is a pair (h, c), or None for zeros")
        bias = None if self.bias is None else widened(operand(self.bias)) + self.hidden_bias
        projected, weight = self._projected(x, bias), widened(operand(self.hidden_weight))

        def step(state: tuple[Tensor, Tensor], row: Tensor) -> tuple[tuple[Tensor, Tensor], Tensor]:
            h, c = state
            input_gate, forget_gate, cell, output_gate = self._split(row + h @ weight)
            c = sigmoid(forget_gate) * c + sigmoid(input_gate) * tanh(cell)
            h = sigmoid(output_gate) * tanh(c)
            return (h, c), h

        initial = tuple(self._initial(part, projected) for part in state or (None, None))
        (h, c), outputs = scan(step, initial, projected, reverse=flag(self.reverse, "reverse"))
        return self._rounded(moveaxis(outputs, 0, -2)), (self._rounded(h), self._rounded(c))


class GRU(_Recurrent):
    """A gated recurrent unit. The columns of the weights are the reset, update and candidate gates."""

    _gates = 3

    def forward(self, x: TensorLike, state: TensorLike = None) -> tuple[Tensor, Tensor]:
        """From `(batch, length, n_in)`, every step's state, and the last one, `(batch, n_hidden)`."""
        projected, weight = self._projected(x, self.bias), widened(operand(self.hidden_weight))
        bias = None if self.hidden_bias is None else widened(operand(self.hidden_bias))

        def step(h: Tensor, row: Tensor) -> tuple[Tensor, Tensor]:
            reset, update, new = self._split(row)
            hidden = self._split(h @ weight if bias is None else h @ weight + bias)
            candidate = tanh(new + sigmoid(reset + hidden[0]) * hidden[2])
            h = candidate + sigmoid(update + hidden[1]) * (h - candidate)
            return h, h

        initial = self._initial(state, projected)
        last, outputs = scan(step, initial, projected, reverse=flag(self.reverse, "reverse"))
        return self._rounded(moveaxis(outputs, 0, -2)), self._rounded(last)
