"""An epoch of batches."""

from typing import Any, Self

import numpy as np

from autotape.core.convert import to_array
from autotape.core.options import flag, integer
from autotape.core.tensor import Array
from autotape.core.tree import flatten, leaf_names
from autotape.core.variable import Stateful, Variable
from autotape.data.cursors import Cursor, Position
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.random import Seed, as_generator


class batches(Stateful):
    """An iterator over one epoch. Each batch is `tree` with a copy of the same rows of every leaf.

    Tensors give tensors. Arrays give arrays, and so do pandas objects, whose rows are taken by position.
    Pass one Generator as `rng` for all epochs: a seed gives the same order each time.
    """

    def __init__(
        self, tree: Any, batch_size: int, shuffle: bool = True, drop_last: bool = False, rng: Seed = None
    ) -> None:
        self._batch_size = integer(batch_size, "batch_size")
        shuffle, drop_last = flag(shuffle, "shuffle"), flag(drop_last, "drop_last")
        if self._batch_size < 1:
            raise ArgumentError(f"batch_size must be at least 1, but is {batch_size}")
        leaves, self._structure = flatten(tree)
        rows = _count_rows(leaves, leaf_names(self._structure, "tree"))
        self._leaves = [_from_table(leaf) if hasattr(leaf, "to_numpy") else leaf for leaf in leaves]
        order = as_generator(rng).permutation(rows).numpy() if shuffle else np.arange(rows)
        self._cursor = Cursor(order[: rows - rows % self._batch_size] if drop_last else order)

    def _named_variables(self) -> dict[str, Variable]:
        """With these in a checkpoint, a run resumes in the middle of an epoch."""
        cursor = self._cursor
        return {} if cursor.is_early else {"order": cursor.order, "position": cursor.position}

    def __len__(self) -> int:
        """The number of batches in the whole epoch."""
        return -(-len(self._cursor.order) // self._batch_size)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        rows = self._cursor.position._lock.holding(self._take_rows)
        return self._structure.unflatten([leaf[rows] for leaf in self._leaves])

    def _take_rows(self) -> Array:
        order, position = self._cursor.place()
        start = int(position)
        rows = order[start : start + self._batch_size]
        if not len(rows):
            raise StopIteration
        self._cursor.move(Position(order, np.array(start + len(rows), np.int64)))
        return rows


def _count_rows(leaves: list[Any], names: list[str]) -> int:
    if not leaves:
        raise ArgumentError("there is nothing to batch. Pass an array, or a tree of arrays.")
    for leaf, name in zip(leaves, names, strict=True):
        if not getattr(leaf, "shape", None):
            raise ArgumentTypeError(
                f"{name}, of type {type(leaf).__name__}, has no rows. Each leaf must be an array, a tensor "
                "or a pandas object. A list counts as part of the tree: pass np.array(list)."
            )
    counts = [leaf.shape[0] for leaf in leaves]
    if len(set(counts)) > 1:
        listed = ", ".join(f"{name} has {count}" for name, count in zip(names, counts, strict=True))
        raise ArgumentError(f"all leaves must have the same number of rows, but {listed}")
    return counts[0]


def _from_table(table: Any) -> Any:
    try:
        return to_array(table)
    except ArgumentTypeError:  # text and dates cannot be tensors, but can be batched beside them
        return table.to_numpy()
