"""Embeddings: rows of a table, looked up by number."""

import numbers

import numpy as np
from numpy.typing import DTypeLike

from autotape.core.convert import cast, operand
from autotape.core.tensor import Tensor, TensorLike
from autotape.core.variable import Variable
from autotape.errors import ArgumentError, ArgumentTypeError, LabelError
from autotape.nn.building import counts, layer_dtype, settings
from autotape.nn.layer import Layer, refuses_positional_seed
from autotape.ops.numpy.checks import checked
from autotape.ops.numpy.indexing import gather
from autotape.random import Seed, as_generator


def embedding(ids: TensorLike, table: TensorLike) -> Tensor:
    """`table[ids]`, except that a negative id raises, as one that is too large does."""
    ids, table = operand(ids), operand(table)
    if ids.dtype.kind not in "iu":
        raise ArgumentTypeError(
            f"embedding takes integer ids and then the table, but the ids are {ids.dtype}"
        )
    if table.ndim != 2:
        raise ArgumentError(f"embedding takes a table of shape (ids, width), but got shape {table.shape}")
    ids = cast(ids, np.dtype(np.int64))
    message = (
        f"ids must lie from 0 to {len(table) - 1}, for an embedding table of shape "
        f"{table.shape}. Enlarge the table, or give padding an id of its own."
    )
    return gather(table, checked(ids, (ids >= 0) & (ids < len(table)), message, LabelError))


class Embedding(Layer):
    """A vector for each id below `n_ids`. `weight` is `(n_ids, width)`, and starts standard normal."""

    _attributes = ("weight",)

    @refuses_positional_seed(
        3, numbers.Integral, "There is no padding_idx: multiply by (ids != 0)[..., None]."
    )
    def __init__(self, n_ids: int, width: int, rng: Seed = None, *, dtype: DTypeLike = np.float32) -> None:
        shape, dtype = counts(n_ids=n_ids, width=width), layer_dtype(dtype)
        self.weight = Variable(as_generator(rng)._normal_table(tuple(shape), dtype), name="weight")

    def forward(self, ids: TensorLike) -> Tensor:
        return embedding(ids, self.weight)

    def _settings(self) -> str:
        return settings(*self.weight.shape, dtype=self.weight.dtype)
