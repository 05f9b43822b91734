"""Attention as a layer."""

import numpy as np
from numpy.typing import DTypeLike

from autotape.core.convert import operand
from autotape.core.options import flag
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.nn.attention import Causal, attention
from autotape.nn.building import counts, layer_input, settings, title
from autotape.nn.layer import Layer
from autotape.nn.layers import Linear, linear
from autotape.random import Seed, as_generator


class MultiHeadAttention(Layer):
    """Attention over `(..., length, width)`, in `heads` heads of depth `width // heads`.

    The Linear layer `projection` gives queries, keys and values side by side, and `output` mixes the heads.
    """

    _attributes = ("heads", "projection", "output")

    def __init__(
        self, width: int, heads: int, rng: Seed = None, *, bias: bool = True, dtype: DTypeLike = np.float32
    ) -> None:
        width, self.heads = counts(width=width, heads=heads)
        if width % self.heads:
            raise ArgumentError(f"heads must divide width, but they are {heads} and {width}")
        rng, bias = as_generator(rng), flag(bias, "bias")
        self.projection = Linear(width, 3 * width, rng, bias=bias, dtype=dtype)
        self.output = Linear(width, width, rng, bias=bias, dtype=dtype)

    def forward(
        self,
        query: TensorLike,
        key: TensorLike = None,
        value: TensorLike = None,
        mask: TensorLike = None,
        causal: Causal = False,
    ) -> Tensor:
        """`key` defaults to `query`, and `value` to `key`. `mask` and `causal` are those of `attention`."""
        key = query if key is None else key
        value = key if value is None else value
        width = len(self.output.weight)
        if query is key is value:
            joined = self.projection(self._input(query))
            parts = [joined[..., start : start + width] for start in range(0, 3 * width, width)]
        else:
            parts = [
                self._part(x, slice(i * width, (i + 1) * width)) for i, x in enumerate((query, key, value))
            ]
        q, k, v = (
            x.reshape((*x.shape[:-1], self.heads, width // self.heads)).swapaxes(-2, -3) for x in parts
        )
        if mask is not None and not isinstance(mask, bool):  # which attention refuses
            mask = operand(mask)
            if 2 < mask.ndim < q.ndim and any(size != 1 for size in mask.shape[:-2]):
                raise ArgumentError(
                    f"a mask of shape {mask.shape} could be per example or per head. Give it all "
                    f"the axes of {(*q.shape[:-1], k.shape[-2])}: mask[:, None] is the same for all heads."
                )
        mixed = attention(q, k, v, mask, causal).swapaxes(-2, -3)
        return self.output(mixed.reshape((*mixed.shape[:-2], width)))

    def _input(self, x: TensorLike) -> Tensor:
        x = layer_input(self, x, self.output.weight.shape[:1], self.output.weight.dtype)
        if x.ndim < 2:
            raise ArgumentError(f"{title(self)} takes (..., length, width), but got shape {x.shape}")
        return x

    def _part(self, x: TensorLike, columns: slice) -> Tensor:
        weight, bias = self.projection.weight, self.projection.bias
        return linear(self._input(x), weight[:, columns], None if bias is None else bias[columns])

    def _settings(self) -> str:
        weight = self.output.weight
        return settings(
            len(weight), self.heads, bias=(self.output.bias is not None, True), dtype=weight.dtype
        )
