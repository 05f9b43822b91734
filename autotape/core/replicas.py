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

from autotape.core.inference import infer
from autotape.core.layout import is_in_c_order
from autotape.core.registry import Attributes, Op, Shape, Spec
from autotape.core.shard_axis import shard_axis
from autotape.core.sizes import axis_in, is_parallel, joined, local, on, replicas_of, uneven_in
from autotape.core.tensor import Array, Placeholder, Tensor, wrap
from autotape.errors import ArgumentError, ReplicaError, user_line

# On fewer elements, a built-in op is done before another thread could start on it.
_WORTH_A_THREAD = 2**15


class Replicas:
    """The replicas of one device, as this process sees them. Subclasses say how they run and meet."""

    def __init__(self, count: int, here: Sequence[int]) -> None:
        self.count, self.here = count, here
        self.numbers = self.tensor(np.array, range(count))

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
        return wrap(
            Parallel([make(arguments[replica]) for replica in self.here], on(self, shape, axis_in(shape)))
        )

    def __repr__(self) -> str:
        return f"{self.count} replicas"


class Parallel(Placeholder):
    """The components that this process holds."""

    __slots__ = ("dtype", "parts", "shape")
    shape: Any

    def __init__(self, parts: Sequence[Array], shape: Any) -> None:
        self.parts, self.shape, self.dtype = parts, shape, parts[0].dtype
        self.in_c_order = is_in_c_order(parts[0])

    def on_replica(self, replica: int) -> Array:
        return self.parts[replica - self.shape.replicas.here[0]]

    def compute(self, op: Op, inputs: Sequence[Tensor], attributes: Attributes) -> Any:
        result = compute(op, [tensor._data for tensor in inputs], attributes)
        return tuple(map(wrap, result)) if type(result) is tuple else wrap(result)

    def refusal(self, action: str) -> Exception:
        return parallel_refusal(action)

    def __repr__(self) -> str:
        pairs = zip(self.shape.replicas.here, self.parts, strict=True)
        shown = ", ".join(f"{replica}: {np.array2string(part, separator=', ')}" for replica, part in pairs)
        return f"parallel {self.dtype} of shape {self.shape} {{{shown}}}"


def constant(make: Callable[..., Array], *sizes: Any) -> Tensor:
    """`make(*sizes)` as a tensor, which is parallel if any of the sizes is uneven."""
    if (uneven := uneven_in(sizes)) is None:
        return wrap(make(*sizes))
    replicas, made = uneven.replicas, functools.cache(make)
    arrays = [made(*local(sizes, replica)) for replica in range(replicas.count)]
    return replicas.tensor(np.asarray, arrays, joined([array.shape for array in arrays], replicas))


def numbered(shape: Any, replicas: Replicas | None) -> tuple[Tensor, int]:
    """A number for each element, and their count. Replicas get those of their shards of the whole."""
    if replicas is None:
        return wrap(np.arange(math.prod(shape), dtype=np.uint64).reshape(shape)), math.prod(shape)
    shapes = [local(shape, replica) for replica in range(replicas.count)]
    axis = axis_in(shape) or 0  # the sizes before it are even
    outer, widths = math.prod(shapes[0][:axis]), [math.prod(own[axis:]) for own in shapes]
    starts = list(itertools.accumulate(widths, initial=0))

    def numbers(replica: int) -> Array:
        rows = np.arange(outer, dtype=np.uint64)[:, None] * np.uint64(starts[-1])
        return (rows + np.arange(*starts[replica : replica + 2], dtype=np.uint64)).reshape(shapes[replica])

    return replicas.tensor(numbers, range(replicas.count), shape), outer * starts[-1]


def parallel_refusal(action: str) -> ReplicaError:
    return ReplicaError(
        f"{action} at {user_line()} needs one value, but a parallel tensor has one for each replica. "
        "Combine them with device.sum or device.mean, or take them apart with device.unpack."
    )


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


def compute(op: Op, inputs: Sequence[Any], attributes: Attributes, specs: Any = None) -> Any:
    """`op.compute`, for arrays and `Parallel`s. A caller may know the results' `specs` already."""
    replicas: Replicas = replicas_of(*[x.shape for x in inputs])
    size = 0
    for x in inputs:
        if type(x) not in (np.ndarray, Parallel):
            raise x.refusal(f"Computing {op.name}")
        size += (x if type(x) is np.ndarray else x.parts[0]).size
    # Others' shapes must be inferred. So must those of results that are shared.
    is_remote = len(replicas.here) < replicas.count
    if not specs and (
        op.placement or (is_remote and uneven_in([*[x.shape for x in inputs], *attributes.values()]))
    ):
        specs = infer(op, inputs, attributes)

    def work(replica: int) -> Any:
        arrays = [x if type(x) is np.ndarray else x.on_replica(replica) for x in inputs]
        return op.compute(*arrays, **local(attributes, replica))

    results = replicas.run(work, bool(op.body or op.runs_graphs or op.meets) or size >= _WORTH_A_THREAD)

    def placed(shape: Shape) -> Shape:
        return on(replicas, shape, shard_axis(op, [x.shape for x in inputs], attributes, shape))

    if not isinstance(results[0], tuple):
        return _gathered(op, results, specs, replicas, placed)
    return tuple(
        _gathered(op, parts, specs and specs[i], replicas, placed)
        for i, parts in enumerate(zip(*results, strict=True))
    )


def _gathered(
    op: Op, results: Sequence[Any], spec: Spec | None, replicas: Replicas, placed: Callable[[Shape], Shape]
) -> Any:
    if spec is not None and not is_parallel(spec):
        return np.asarray(results[0])
    parts = list(map(np.asarray, results))
    if len(dtypes := {part.dtype for part in parts}) > 1:
        raise ArgumentError(f"the op {op.name!r} must give one dtype on all replicas, but gave {dtypes}")
    return Parallel(parts, spec.shape if spec else placed(joined([x.shape for x in parts], replicas)))
