"""A function at a point, with the trees of its arguments and results flattened away."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from autotape.api.gradient_tape import GradientTape
from autotape.core.convert import is_array_like, operand, owned, snapshot
from autotape.core.tensor import Array, Tensor, wrap
from autotape.core.tree import flatten, leaf_names, tree_map
from autotape.core.variable import Variable
from autotape.testing.captured import NO_VARIABLES, Captured
from autotape.transforms.boundary import is_differentiable, is_numeric


@dataclass(frozen=True)
class Point:
    function: Callable[[Sequence[Any]], Any]  # from stand-ins for `arrays` to a tree
    arrays: Sequence[Array]  # the floating-point leaves of the arguments
    names: Sequence[str]
    captured: Captured = NO_VARIABLES  # the first arrays are the values of its trained Variables

    @classmethod
    def of(cls, f: Callable[..., Any], args: Sequence[Any], names: Sequence[str]) -> Self:
        """`f` at `args`. Leaves that are not floating point reach `f` as they are."""
        leaves, structure = flatten(tuple(args))
        labels = [n for arg, name in zip(args, names, strict=True) for n in leaf_names(flatten(arg)[1], name)]
        moving = [i for i, leaf in enumerate(leaves) if is_floating(leaf)]

        def function(values: Sequence[Any]) -> Any:
            given = dict(zip(moving, values, strict=True))
            return f(*structure.unflatten([given.get(i, leaf) for i, leaf in enumerate(leaves)]))

        return cls(function, [operand(leaves[i]).numpy() for i in moving], [labels[i] for i in moving])

    def with_variables(self) -> "Point":
        """In double precision, and also as a function of the Variables that it uses."""
        captured = Captured.by(self.results)
        count, variables = len(captured.trained), captured.trained

        def function(tensors: Sequence[Tensor]) -> Any:
            with captured.holding([x._data for x in tensors[:count]]):
                # A result may be one of the Variables.
                return tree_map(
                    lambda y: snapshot(y) if isinstance(y, Variable) else y, self.function(tensors[count:])
                )

        arrays, names = (
            [*[v._data for v in variables], *self.arrays],
            [*captured.names(variables), *self.names],
        )
        return Point(function, arrays, names, captured).in_precision(np.float64)

    def moved_to(self, arrays: Sequence[Array]) -> Self:
        return replace(self, arrays=[np.asarray(array) for array in arrays])

    def in_precision(self, real: type[np.floating[Any]]) -> Self:
        dtypes = {"f": np.dtype(real), "c": np.result_type(real, 1j)}
        if all(array.dtype == dtypes[array.dtype.kind] for array in self.arrays):
            return self
        return self.moved_to([array.astype(dtypes[array.dtype.kind]) for array in self.arrays])

    def random(self) -> np.random.Generator:
        """Seeded by the point itself, so that a pasted case fails as the original did."""
        return np.random.default_rng([zlib.crc32(array.tobytes()) for array in self.arrays])

    def results(self) -> Any:
        return self.function([wrap(array) for array in self.arrays])

    def values(self) -> list[Array]:
        """The numeric leaves of the result."""
        return arrays_of(self.results())

    def floating_values(self) -> list[Array]:
        return [value for value in self.values() if is_differentiable(value.dtype)]

    def gradients(self, upstreams: Sequence[Array]) -> list[Array]:
        """The gradient of each array, given one upstream for each floating-point result."""
        return arrays_of(self.pull([wrap(array) for array in self.arrays], upstreams))

    def backward(self, upstreams: Sequence[Array], masks: Sequence[Array]) -> "Point":
        """The backward pass, as a function of the inputs and of those upstreams that `masks` keep."""
        count = len(self.arrays)

        def function(tensors: Sequence[Tensor]) -> list[Tensor]:
            kept = [g if m.all() else g * m for g, m in zip(tensors[count:], masks, strict=True)]
            return self.pull(tensors[:count], kept)

        names = [*self.names, *["upstream"] * len(upstreams)]
        return Point(function, [*self.arrays, *upstreams], names, self.captured)

    def pull(self, tensors: Sequence[Tensor], upstreams: Sequence[Any]) -> list[Tensor]:
        if not (variables := self.captured.trained):
            return self._pull(tensors, upstreams)
        # A tape knows each value of a Variable by the Variable's ID.
        sources = [wrap(x._data, v._id) for v, x in zip(variables, tensors, strict=False)]
        with self.captured.holding([x._data for x in sources]):
            return self._pull([*sources, *tensors[len(sources) :]], upstreams)

    def _pull(self, tensors: Sequence[Tensor], upstreams: Sequence[Any]) -> list[Tensor]:
        with GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(list(tensors))
            results = [owned(leaf) for leaf in flatten(self.function(tensors))[0] if is_floating(leaf)]
        return tape.gradient(results, list(tensors), list(upstreams), "zero")


def is_floating(leaf: Any) -> bool:
    if type(leaf) in (float, complex):
        return True
    return is_array_like(leaf) and is_differentiable(
        leaf.dtype if isinstance(leaf, Tensor) else np.asarray(leaf).dtype
    )


def arrays_of(tree: Any) -> list[Array]:
    return [operand(leaf)._data for leaf in flatten(tree)[0] if is_numeric(leaf)]


def random_like(rng: np.random.Generator, arrays: Sequence[Array]) -> list[Array]:
    """Values of either sign that are never near zero, where they would hide an element."""

    def draw(shape: tuple[int, ...]) -> Any:
        values = rng.uniform(-1, 1, shape)
        return values + np.copysign(0.5, values)

    return [
        np.asarray(draw(a.shape) + 1j * draw(a.shape) if a.dtype.kind == "c" else draw(a.shape), a.dtype)
        for a in arrays
    ]
