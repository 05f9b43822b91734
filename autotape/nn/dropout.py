"""Dropout."""

import numbers

import numpy as np

from autotape.control.composite import composite
from autotape.core.convert import cast, owned
from autotape.core.options import flag
from autotape.core.tensor import Tensor, TensorLike
from autotape.nn.building import bounded
from autotape.nn.layer import Layer, refuses_positional_seed
from autotape.ops.numpy.accumulation import inexact, widened
from autotape.ops.numpy.elementwise import where
from autotape.random import Generator, Seed, as_generator

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def dropout(x: TensorLike, rate: TensorLike = 0.5, training: bool = True, rng: Seed = None) -> Tensor:
    """Zeroes each element with probability `rate`, and scales the others so that the mean stays the same."""
    x, share = owned(x), bounded(rate, "the rate of dropout", _FLOAT64)
    x = inexact(x)
    if not flag(training, "training") or (isinstance(rate, numbers.Real) and not rate):
        return x.copy()
    kept = as_generator(rng).random(x.shape, _FLOAT32) >= cast(share, _FLOAT32)
    wide = widened(x)
    return cast(_scaled(wide, kept, cast(1 / where(share < 1, 1 - share, 1), wide.dtype)), x.dtype)


@composite()
def _scaled(x: Tensor, kept: Tensor, scale: Tensor) -> Tensor:
    return where(kept, x * scale, 0)


class Dropout(Layer):
    """`dropout` in training mode, and nothing in evaluation mode. `rate` may be a Variable.

    The layer seeds a generator of its own from `rng`, whose state is among its `variables`.
    """

    _attributes = ("rate", "rng")

    @refuses_positional_seed(2, tuple | list, "There is no noise_shape: multiply by dropout(ones(shape)).")
    def __init__(self, rate: TensorLike = 0.5, rng: Seed = None) -> None:
        bounded(rate, "the rate of dropout", _FLOAT64)
        self.rate, self.rng = rate, Generator(rng)

    def forward(self, x: TensorLike) -> Tensor:
        return dropout(x, self.rate, self.training, self.rng)

    def _settings(self) -> str:
        return f"{self.rate}"
