"""Parallel tensors: what they hold, and how an op runs on them.

Tapes and traces see one op. At the end of the chain every replica computes its own version of it.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.core.dispatch import run
from autotape.core.layout import is_in_c_order
from autotape.core.op import Attributes, Op, Result
from autotape.core.placement import Placement, axis_in, broadcast_over, is_placed, placed_shape
from autotape.core.tensor import Array, Placeholder, Shape, Shaped, Spec, Tensor, wrap
from autotape.devices.collectives import REPLICATE, SUM
from autotape.devices.graphs import local_attributes
from autotape.devices.shard_axis import shard_axis
from autotape.devices.sizes import PerReplica, joined, local
from autotape.errors import ArgumentError, ReplicaError, user_line
from autotape.graph.shape_rules import plain_specs
from autotape.sizes.shapes import symbolic_in

# On fewer elements, a built-in op is done before another thread could start on it.
_WORTH_A_THREAD = 2**15


class Replicas(Placement):
    """The replicas of one device, as this process sees them. Subclasses say how they run and meet."""

    def __init__(self, count: int, here: Sequence[int]) -> None:
        self.count, self.here = count, here
        self.spans_processes = len(here) < count
        self.anchor = self.tensor(np.array, range(count))  # each one's number

    def run(self, work: Callable[[int], Any], concurrently: bool) -> list[Any]:
        """`work(replica)` for the replicas that are here. Only concurrent work may call the two below."""
        raise NotImplementedError

    def sum(self, arrays: Sequence[Array]) -> list[Array]:
        """Each array, summed over the replicas, with the same bits on all."""
        raise NotImplementedError

    def gather(self, array: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
        """The array of every replica."""
        raise NotImplementedError

    def note_shards(self, rows: Sequence[int]) -> None:
        """The lengths of what was sharded, on which all replicas must agree."""

    def tensor(self, make: Callable[[Any], Array], arguments: Sequence[Any], shape: Any = ()) -> Tensor:
        """A constant of which replica `r` has `make(arguments[r])`."""
        parts = [make(arguments[replica]) for replica in self.here]
        return wrap(Parallel(parts, placed_shape(self, shape, axis_in(shape))))

    def broadcast(self, x: Tensor) -> Tensor:
        return run(REPLICATE, (self.anchor, x), {})

    def total(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return run(SUM, tuple([broadcast_over(x, self) for x in tensors]), {"replicas": self})

    def total_size(self, size: int) -> int:
        return sum(local(size, replica) for replica in range(self.count))

    def example(self, item: Any) -> Any:
        return local(item, 0)

    def constant(self, make: Callable[..., Array], sizes: Sequence[object]) -> Tensor:
        made = functools.cache(make)
        arrays = [made(*local(sizes, replica)) for replica in range(self.count)]
        return self.tensor(np.asarray, arrays, joined([array.shape for array in arrays], self))

    def element_numbers(self, shape: Shape) -> tuple[Tensor, int]:
        shapes = [local(shape, replica) for replica in range(self.count)]
        axis = axis_in(shape) or 0  # the sizes before it are even
        outer, widths = math.prod(shapes[0][:axis]), [math.prod(own[axis:]) for own in shapes]
        starts = list(itertools.accumulate(widths, initial=0))

        def numbers(replica: int) -> Array:
            rows = np.arange(outer, dtype=np.uint64)[:, None] * np.uint64(starts[-1])
            columns = np.arange(*starts[replica : replica + 2], dtype=np.uint64)
            return (rows + columns).reshape(shapes[replica])

        return self.tensor(numbers, range(self.count), shape), outer * starts[-1]

    def result_specs(self, op: Op, inputs: Sequence[Shaped], attributes: Attributes) -> Spec | list[Spec]:
        shapes = [x.shape for x in inputs]
        if op.placement_rule:
            found = plain_specs(op, inputs, attributes)
            marks = op.placement_rule(list(map(is_placed, inputs)), **attributes)
        else:
            found = self._joined_specs(op, inputs, attributes)
            marks = [True] * len(found)
        specs = []
        for x, mark in zip([found] if isinstance(found, Spec) else found, marks, strict=False):
            axis = shard_axis(op, shapes, attributes, x.shape)
            specs.append(Spec(placed_shape(self if mark else None, x.shape, axis), x.dtype))
        return specs[0] if isinstance(found, Spec) else specs

    def _joined_specs(self, op: Op, inputs: Sequence[Shaped], attributes: Attributes) -> Spec | list[Spec]:
        versions: dict[str, Any] = {}
        found = []
        is_even = not symbolic_in([*[x.shape for x in inputs], *attributes.values()])
        for replica in range(1 if is_even else self.count):
            specs = [Spec(local(x.shape, replica), x.dtype) for x in inputs]
            options = local(attributes, replica)
            if (key := repr((specs, options))) not in versions:
                versions[key] = plain_specs(op, specs, options)
            found.append(versions[key])

        def one(specs: Sequence[Spec]) -> Spec:
            return Spec(joined([spec.shape for spec in specs], self), specs[0].dtype)

        return one(found) if type(found[0]) is Spec else list(map(one, zip(*found, strict=True)))

    def compute(self, op: Op, inputs: Sequence[Any], attributes: Attributes, specs: Any = None) -> Result:
        size = 0
        for x in inputs:
            if type(x) not in (np.ndarray, Parallel):
                raise x.refusal(f"Computing {op.name}")
            size += (x if type(x) is np.ndarray else x.parts[0]).size
        # The shapes on other ranks must be inferred, and so must those of results that replicas share.
        if not specs and (
            op.placement_rule
            or (self.spans_processes and symbolic_in([*[x.shape for x in inputs], *attributes.values()]))
        ):
            specs = self.result_specs(op, inputs, attributes)

        def work(replica: int) -> Any:
            arrays = [x if type(x) is np.ndarray else x.on_replica(replica) for x in inputs]
            return op.compute(*arrays, **local_attributes(op, attributes, replica))

        concurrently = not op.is_built_in or op.holds_graphs or op.is_collective or size >= _WORTH_A_THREAD
        results = self.run(work, concurrently)

        def placed(shape: Shape) -> Shape:
            return placed_shape(self, shape, shard_axis(op, [x.shape for x in inputs], attributes, shape))

        if not isinstance(results[0], tuple):
            return _gathered(op, results, specs, self, placed)
        return tuple(
            _gathered(op, parts, specs and specs[i], self, placed)
            for i, parts in enumerate(zip(*results, strict=True))
        )

    def refusal(self, action: str) -> Exception:
        return ReplicaError(
            f"{action} at {user_line()} needs one value, but a parallel tensor has one for each replica. "
            "Combine them with device.sum or device.mean, or take them apart with device.unpack."
        )

    def __repr__(self) -> str:
        return f"{self.count} replicas"


class Parallel(Placeholder, PerReplica):
    """The components that this process holds."""

    __slots__ = ("dtype", "parts", "shape")
    shape: Any
    is_concrete = True

    def __init__(self, parts: Sequence[Array], shape: Any) -> None:
        self.parts, self.shape, self.dtype = parts, shape, parts[0].dtype
        self.in_c_order = is_in_c_order(parts[0])

    def on_replica(self, replica: int) -> Array:
        return self.parts[replica - self.shape.placement.here[0]]

    def refusal(self, action: str) -> Exception:
        return self.shape.placement.refusal(action)

    def arrays(self) -> list[Array]:
        return list(self.parts)

    def __repr__(self) -> str:
        pairs = zip(self.shape.placement.here, self.parts, strict=True)
        shown = ", ".join(f"{replica}: {np.array2string(part, separator=', ')}" for replica, part in pairs)
        return f"parallel {self.dtype} of shape {self.shape} {{{shown}}}"


def name_replica(work: Callable[[int], Any], replica: int) -> Any:
    """`work(replica)`. An error keeps its class, and says where it arose."""
    try:
        return work(replica)
    except Exception as error:
        if len(error.args) == 1 and str(error) == error.args[0]:
            error.args = (f"on replica {replica}: {error}",)
        if f"on replica {replica}" not in str(error):
            error.add_note(f"This happened on replica {replica}.")
        raise


def _gathered(
    op: Op, results: Sequence[Any], spec: Spec | None, replicas: Replicas, placed: Callable[[Shape], Shape]
) -> Any:
    if spec is not None and not is_placed(spec):
        return np.asarray(results[0])
    parts = list(map(np.asarray, results))
    if len(dtypes := {part.dtype for part in parts}) > 1:
        raise ArgumentError(f"the op {op.name!r} must give one dtype on all replicas, but gave {dtypes}")
    return Parallel(parts, spec.shape if spec else placed(joined([x.shape for x in parts], replicas)))
