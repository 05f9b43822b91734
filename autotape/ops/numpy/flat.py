"""`tensor.flat`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from autotape.core.tensor import Tensor, TensorLike


class FlatView:
    """The elements of a tensor in C order, to read and to write."""

    def __init__(self, base: Tensor) -> None:
        self.base = base

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[Tensor]:
        return (self[position] for position in range(len(self)))

    def __getitem__(self, index: Any) -> Tensor:
        return self.base.flatten()[index].copy()

    def __setitem__(self, index: Any, value: TensorLike) -> None:
        elements, count = self.base.flatten(), np.size(value)
        if count > 1:  # too few values are repeated, and too many are cut off
            target = elements[index]
            value = np.ravel(value)[np.arange(target.size).reshape(target.shape) % count]
        elements[index] = value
        self.base[...] = elements.reshape(self.base.shape)
