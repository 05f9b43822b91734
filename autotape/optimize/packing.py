"""Trees of parameters and of their bounds, as the flat vectors that SciPy takes."""

import itertools
import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np

from autotape.core.convert import cast, values
from autotape.core.tensor import Array, Tensor, wrap
from autotape.core.tree import flatten, flatten_like, leaf_names, tree_map
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.ops.numpy.shapes import concatenate
from autotape.transforms.boundary import tensors_of


def is_list_of_numbers(value: Any) -> bool:
    return type(value) in (list, tuple) and all(isinstance(item, numbers.Real) for item in value)


class Packing:
    """A tree of parameters as one vector of doubles. As for SciPy, a list of numbers is an array."""

    def __init__(self, tree: Any, name: str) -> None:
        if type(tree) is list and is_list_of_numbers(tree):
            tree = np.array(tree, float)
        tensors, self.structure = tensors_of(tree, name)
        if not sum(x.size for x in tensors):
            raise ArgumentError(f"{name} is empty. Give a starting value for each parameter.")
        if any(x.dtype.kind == "c" for x in tensors):
            raise ArgumentTypeError(
                f"{name} must hold real numbers. Split complex ones into their two parts."
            )
        self._given = tree
        self._models = list(zip(flatten(tree)[0], [x.dtype for x in tensors], strict=True))
        self._shapes = [x.shape for x in tensors]
        self._edges = list(itertools.pairwise(itertools.accumulate([x.size for x in tensors], initial=0)))
        self.start = concatenate([cast(x, np.dtype(float)).ravel() for x in tensors])

    def _parts(self, vector: Any) -> list[Any]:
        return [vector[a:b].reshape(shape) for (a, b), shape in zip(self._edges, self._shapes, strict=True)]

    def tree(self, vector: Tensor) -> Any:
        return self.structure.unflatten(self._parts(vector))

    def solution(self, vector: Array | Tensor) -> Any:
        """From an array, in the kinds of leaves that the caller gave."""

        def like(part: Any, leaf: Any, dtype: np.dtype[Any]) -> Any:
            part = part.astype(dtype if dtype.kind == "f" else float)
            if isinstance(part, Tensor):
                return part
            return wrap(part) if isinstance(leaf, Tensor) else part[()] if np.isscalar(leaf) else part

        return self.structure.unflatten(
            [like(p, *model) for p, model in zip(self._parts(vector), self._models, strict=True)]
        )

    def limits_from_pairs(self, bounds: Any) -> tuple[Array, Array]:
        """From `(low, high)` or None, for all elements, for each element as in SciPy, or for each leaf."""
        bounds = list(bounds) if isinstance(bounds, Iterator) else bounds
        bounds = [bounds] if _is_range(bounds) else bounds
        if _is_sequence(bounds) and len(bounds) in (1, self.start.size) and all(map(_is_range, bounds)):
            pairs = [(None, None) if pair is None else pair for pair in bounds]
            low = [-np.inf if pair[0] is None else pair[0] for pair in pairs]
            high = [np.inf if pair[1] is None else pair[1] for pair in pairs]
            return _spread(low, self.start.shape, "bounds"), _spread(high, self.start.shape, "bounds")
        # Arrays of lows and highs would be taken for two pairs whenever there are two parameters.
        if self.structure.is_leaf():
            raise ArgumentError(
                f"bounds must be one (low, high), or one for each of the {self.start.size} parameters. "
                "For arrays of lows and highs, pass scipy.optimize.Bounds(lows, highs)."
            )
        pairs = [(None, None) if pair is None else pair for pair in self._per_leaf(bounds, "bounds")]
        for pair, name in zip(pairs, leaf_names(self.structure, "bounds"), strict=True):
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise ArgumentError(f"{name} must be (low, high) or None, but is {pair!r}")
            if all(isinstance(side, tuple | list) and len(side) == 2 for side in pair):
                raise ArgumentError(
                    f"{name} is {pair!r}, which could be two ranges, or the lows and the highs. "
                    "Write (np.array(lows), np.array(highs))."
                )
        lows, highs = zip(*pairs, strict=True)
        return self._joined(lows, -np.inf), self._joined(highs, np.inf)

    def limits_from_side(self, side: Any, absent: float) -> Array:
        """From one limit for all, one for each element, or a tree with a limit or None for each leaf."""
        flat = is_list_of_numbers(side) and len(side) == self.start.size
        if flat or isinstance(side, numbers.Real) or hasattr(side, "__array__"):
            fits_leaf = self.structure.is_leaf() and np.ndim(side) > 1
            return _spread(side, self._shapes[0] if fits_leaf else self.start.shape, "bounds")
        return self._joined(self._per_leaf(side, "each side of bounds"), absent)

    def _per_leaf(self, tree: Any, name: str) -> list[Any]:
        return flatten_like(self.structure, _completed(tree, self._given), name)

    def _joined(self, parts: Any, absent: float) -> Array:
        each = zip(parts, self._shapes, leaf_names(self.structure, "bounds"), strict=True)
        return np.concatenate([_spread(absent if x is None else x, shape, name) for x, shape, name in each])


def _completed(tree: Any, model: Any) -> Any:
    """With None for each leaf of `model` that lies under a None, or under a key that is left out."""
    if tree is None:
        return tree_map(lambda _: None, model)
    if isinstance(tree, dict) and isinstance(model, dict):
        return {**tree, **{key: _completed(tree.get(key), part) for key, part in model.items()}}
    return tree


def _spread(limit: Any, shape: tuple[int, ...], name: str) -> Array:
    limit = tree_map(lambda x: values(x, "Using it as a bound", False) if isinstance(x, Tensor) else x, limit)
    try:
        spread = np.broadcast_to(np.asarray(limit, float), shape).flatten()
    except (TypeError, ValueError):
        raise ArgumentError(f"{name} has {limit!r}, which does not fit parameters of shape {shape}") from None
    if np.isnan(spread).any():
        raise ArgumentError(f"{name} has {limit!r}. Write -np.inf or np.inf for an element with no limit.")
    return spread


def _is_sequence(value: Any) -> bool:
    return isinstance(value, tuple | list) or getattr(value, "ndim", 0) > 0


def _is_limit(value: Any) -> bool:
    return value is None or isinstance(value, numbers.Real) or getattr(value, "ndim", None) == 0


def _is_range(value: Any) -> bool:
    """Whether it is None, or `(low, high)` for a single number."""
    return value is None or (_is_sequence(value) and len(value) == 2 and all(map(_is_limit, value)))
