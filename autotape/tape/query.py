"""What a tape is asked for, and how errors speak of it."""

from typing import Any, NamedTuple

import numpy as np

from autotape.core.convert import cast, owned
from autotape.core.tensor import Tensor, wrap
from autotape.core.tree import Structure, flatten, flatten_like, leaf_names
from autotape.core.variable import Stateful, Variable
from autotape.errors import ArgumentError, ArgumentTypeError, GradientError
from autotape.ops.numpy.creation import ones

_PLAIN = frozenset([Tensor, Variable])
_ONES = {np.dtype(kind): kind(1) for kind in (np.float32, np.float64)}


class Query(NamedTuple):
    target: object
    outputs: list[Tensor]  # the target's floating-point leaves
    sources: list[Tensor]
    structure: Structure  # of the sources
    watched: set[int]  # the IDs of those sources that the tape followed
    relevant: set[int] | None  # the IDs that depend on those, or None if all tracked ones do

    def is_usual(self, tracked: set[int]) -> bool:
        """Whether the sources are just what was watched, and the first output stems from them."""
        _, outputs, sources, _, watched, relevant = self
        return (
            relevant is None and len(watched) == len(sources) and bool(outputs) and outputs[0]._id in tracked
        )

    def failure(self, position: int, reason: str) -> GradientError:
        place = leaf_names(self.structure, "sources")[position]
        return GradientError(
            f"no gradient for {source_title(self.structure, place, self.sources[position])}: {reason}"
        )


def source_title(structure: Structure, place: str, source: Any) -> str:
    name = source.name if isinstance(source, Variable) else None
    return (place if structure.num_nodes > 1 else "the source") + ("" if name is None else f" ({name})")


def how_to_watch(item: Any) -> str:
    """The remedy for something that is no tensor."""
    if isinstance(item, Stateful):
        return "Pass its .trainable_variables."
    return "Make it one with at.tensor or at.Variable, watch it, and compute with that."


def require_tensors(leaves: list[Any], structure: Structure, method: str, what: str) -> None:
    for position, leaf in () if _PLAIN.issuperset(map(type, leaves)) else enumerate(leaves):
        if not isinstance(leaf, Tensor):
            name = leaf_names(structure, what)[position]
            remedy = how_to_watch(leaf)
            raise _NotATensor(f"tape.{method} takes tensors, but {name} is a {type(leaf).__name__}. {remedy}")


class _NotATensor(GradientError, ArgumentTypeError):
    pass


def target_leaves(target: Any) -> tuple[list[Tensor], Structure]:
    leaves, structure = flatten(target)
    require_tensors(leaves, structure, "gradient", "target")
    return leaves, structure


def targets_and_upstreams(target: Any, output_gradients: Any) -> tuple[list[Tensor], list[Tensor | None]]:
    """The target's floating-point leaves, and the upstream gradient of each."""
    if type(target) is Tensor and output_gradients is None and (one := _ONES.get(target._data.dtype)):
        shape = target._data.shape
        return [target], [ones(shape, target.dtype) if shape else wrap(np.array(one))]
    leaves, structure = target_leaves(target)
    weights: list[Any] = [None] * len(leaves)
    if output_gradients is not None:
        try:
            weights = flatten_like(structure, output_gradients, "output_gradients")
        except ArgumentError as error:
            raise GradientError(str(error)) from None
    targets, upstreams = [], list[Tensor | None]()
    for leaf, weight in zip(leaves, weights, strict=True):
        shape, dtype = leaf._data.shape, leaf._data.dtype
        if dtype.kind not in "fc":
            continue
        seed = ones(shape, dtype) if weight is None else owned(weight)
        if seed._data.shape != shape:
            raise GradientError(
                f"output_gradients has shape {seed.shape} where the target has shape {shape}. Match them."
            )
        targets.append(leaf)
        upstreams.append(cast(seed, dtype))
    return targets, upstreams
