"""`at.ParallelDevice`: data-parallel tensors, and the ways into and out of them."""

import itertools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from autotape.core.convert import cast, owned, values
from autotape.core.placement import PlacedSize, broadcast_over, is_placed
from autotape.core.tensor import Tensor, TensorLike
from autotape.core.tree import flatten, leaf_names
from autotape.devices.collectives import packed, unpacked
from autotape.devices.device import Device
from autotape.devices.replicas import Replicas
from autotape.devices.sizes import Uneven, joined
from autotape.devices.threads import Threads
from autotape.errors import ArgumentError, ArgumentTypeError, MissingExtraError
from autotape.ops.numpy.checks import checked
from autotape.ops.numpy.elementwise import where
from autotape.sizes.shapes import static_int
from autotape.transforms.boundary import is_numeric, tensors_of

_MOST_THREADS = 1024


class ParallelDevice(Device):
    """`n` replicas on threads. An op on a parallel tensor runs on each replica's component.

    Ordinary tensors and Variables are broadcast to the replicas, and their gradients are summed over them.
    A parallel tensor carries its device, so no `with` is needed.
    """

    def __init__(self, n: int) -> None:
        count = static_int(n, "the number of replicas")
        if not 1 <= count <= _MOST_THREADS:
            raise ArgumentError(f"the number of replicas must be from 1 to {_MOST_THREADS}, but is {count}")
        self._replicas: Replicas = Threads(count)

    @classmethod
    def from_mpi(cls) -> Self:
        """One replica on each rank of the MPI job. All ranks call this, and then run the same program."""
        try:
            from autotape.devices import mpi
        except (ImportError, RuntimeError) as error:  # the second if mpi4py finds no MPI library
            raise MissingExtraError(
                "from_mpi needs mpi4py and an MPI library. Install the extra `mpi`, as in pip install "
                "'autotape[mpi]', and if the machine has no MPI, pip install mpich."
            ) from error
        device = object.__new__(cls)
        device._replicas = mpi.join()
        return device

    @property
    def size(self) -> int:
        """The number of replicas."""
        return self._replicas.count

    @property
    def rank(self) -> int:
        """This process's MPI rank, or 0 on threads."""
        return self._replicas.here[0]

    def __enter__(self) -> Self:
        return super().__enter__() if self._executes() else self

    def __exit__(self, *exception: object) -> None:
        if self._executes():
            super().__exit__(*exception)

    def _executes(self) -> bool:
        return type(self).execute is not Device.execute

    def pack(self, tensors: Sequence[TensorLike]) -> Tensor:
        """A parallel tensor from one value for each replica.

        Under MPI, a list of one is this rank's own data, which the others need not have.
        """
        if not isinstance(tensors, Sequence | np.ndarray | Tensor):
            raise ArgumentTypeError(f"pack takes a list, with a value for each replica, not {type(tensors)}")
        parts = [_ordinary(owned(x), "pack", f"item {i}") for i, x in enumerate(tensors)]
        if len(parts) == len(self._replicas.here) < self.size:
            return self._own(parts[0])
        if len(parts) != self.size:
            raise ArgumentError(f"pack needs a value for each of {self.size} replicas, but got {len(parts)}")
        dtype = np.result_type(*{part.dtype for part in parts})
        return packed([cast(part, dtype) for part in parts], self._replicas)

    def _own(self, part: Tensor) -> Tensor:
        replicas, array = self._replicas, values(part, "Packing it as this rank's own data", False)
        replicas.meet(f"pack {array.dtype} with {array.ndim} axes")  # type: ignore[attr-defined]
        shapes = replicas.gather(np.array(array.shape, np.int64), [(array.ndim,)] * self.size)
        shape = joined([tuple(sizes.tolist()) for sizes in shapes], replicas)
        return replicas.tensor(lambda _: array, range(self.size), shape)

    def unpack(self, tensor: TensorLike) -> list[Tensor]:
        """The components of all replicas, as ordinary tensors. Under MPI, every rank gets them all."""
        return list(unpacked(owned(tensor), self._replicas))

    def shard(self, tree: Any, uneven: bool = False) -> Any:
        """`tree`, with each leaf cut along its first axis into consecutive parts, one for each replica.

        With `uneven`, rows that are left over go to the first replicas, one each.
        """
        tensors, structure = tensors_of(tree, "tree")
        for x, name in zip(tensors, leaf_names(structure, "tree"), strict=True):
            if not _ordinary(x, "shard", name).ndim:
                raise ArgumentError(
                    f"{name} is one number, with no rows to shard. Leave it out, and it is broadcast. A list "
                    "counts as part of the tree: pass np.array(list)."
                )
            if len(x) % self.size and not uneven:
                raise ArgumentError(
                    f"the {len(x)} rows of {name} do not divide among {self.size} replicas. Pass "
                    "uneven=True, and weights to device.mean, or drop the rows that are left over."
                )
        self._replicas.note_shards(sorted(set(map(len, tensors))))
        return structure.unflatten(map(self._sharded, tensors))

    def _sharded(self, x: Tensor) -> Tensor:
        rows, longer = divmod(len(x), self.size)
        edges = [i * rows + min(i, longer) for i in range(self.size + 1)]
        return packed([x[start:stop] for start, stop in itertools.pairwise(edges)], self._replicas)

    def sum(self, tensor: Any) -> Any:
        """The sum over the replicas, as an ordinary tensor. The leaves of a tree travel together."""
        tensors, structure = tensors_of(tensor, "the argument of sum")
        counted = [cast(x, np.result_type(x.dtype, 0)) if x.dtype.kind == "b" else x for x in tensors]
        return structure.unflatten(self._replicas.total(counted) if counted else ())

    def mean(self, tensor: Any, weights: Any = None) -> Any:
        """The mean over the replicas, as an ordinary tensor, or a tree of them.

        `weights` has one number for each replica: a list, a parallel tensor, or a size such as `x.shape[0]`.
        A replica of weight zero counts for nothing, even if its value is NaN.
        """
        tensors, structure = tensors_of(tensor, "the argument of mean")
        weight = self._weight(weights)
        terms, dtypes = [], [np.result_type(x.dtype, 0.0) for x in tensors]
        for x, dtype in zip(tensors, dtypes, strict=True):
            x = cast(x, np.promote_types(dtype, np.float32))  # the sum may overflow float16
            terms.append(x if weight is None else where(weight == 0, 0, x) * cast(weight, x.dtype))
        if weight is None:
            totals, divisor = self.sum(terms), owned(self.size)
        else:
            *totals, divisor = self.sum([*terms, weight])
            divisor = checked(divisor, divisor > 0, "the weights of mean must add up to more than zero")
        means = [cast(x / cast(divisor, x.dtype), dtype) for x, dtype in zip(totals, dtypes, strict=True)]
        return structure.unflatten(means)

    def _weight(self, weights: Any) -> Tensor | None:
        if weights is None:
            return None
        if type(weights) in (PlacedSize, Uneven) or (is_numeric(weights) and not np.ndim(weights)):
            weight = owned(weights)
        elif len(flatten(weights)[0]) and len(weights) == self.size and not np.ndim(weights[0]):
            weight = self.pack(list(weights))
        else:
            raise ArgumentError(f"weights needs one number for each of the {self.size} replicas")
        return broadcast_over(cast(weight, np.dtype(float)), self._replicas)

    def __repr__(self) -> str:
        where = "on threads" if isinstance(self._replicas, Threads) else f"on MPI, rank {self.rank}"
        return f"<{type(self).__name__}: {self._replicas} {where}>"


def _ordinary(x: Tensor, function: str, name: str) -> Tensor:
    if is_placed(x):
        raise ArgumentError(f"{function} takes ordinary tensors, but {name} is parallel already")
    return x
