"""Replicas on the ranks of an MPI job."""

import functools
import hashlib
import itertools
import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from mpi4py import MPI

from autotape.core.tensor import Array
from autotape.devices.replicas import Replicas, name_replica
from autotape.errors import ReplicaError

MOST_BYTES = 2**30  # in one collective: before MPI 4, counts and offsets are 32-bit integers
_SPIN_SECONDS = 1e-4  # even the shortest sleep takes longer than a small exchange


class Ranks(Replicas):
    def __init__(self, comm: Any) -> None:
        super().__init__(comm.size, [comm.rank])
        self.comm = comm
        self.meetings = self._sums = 0
        # Ranks that differ in these may come with equal shapes, but are at different batches.
        self._failures, self._sharded = 0, ""
        self.audit: Callable[[], None] = lambda: None

    def run(self, work: Callable[[int], Any], concurrently: bool) -> list[Any]:
        try:
            return [name_replica(work, self.here[0])]
        except Exception as error:
            self._failures += not isinstance(error, ReplicaError)  # which all ranks get
            raise

    def note_shards(self, rows: Sequence[int]) -> None:
        if threading.current_thread() is threading.main_thread():  # a loader may be further on one rank
            self._sharded = f", after sharding {' and '.join(map(str, rows))} rows"

    def _meet_in_step(self, purpose: str) -> None:
        failures = f", after {self._failures} failed op(s), which must end the job" if self._failures else ""
        self.meet(purpose + self._sharded + failures)

    def meet(self, purpose: str) -> None:
        """Raise unless all ranks come for this purpose. MPI itself would hang, or mix up their bytes."""
        self.meetings += 1
        digest = int.from_bytes(hashlib.blake2b(ascii(purpose).encode(), digest_size=7).digest())
        bounds = np.array([digest, -digest], np.int64)
        wait(self.comm.Iallreduce(MPI.IN_PLACE, bounds, MPI.MAX))
        if bounds[0] != -bounds[1]:
            ranks: dict[str, list[int]] = {}
            for rank, theirs in enumerate(self.comm.allgather(purpose)):
                ranks.setdefault(theirs, []).append(rank)
            listed = "".join(f"\n  rank {', '.join(map(str, some))}: {what}" for what, some in ranks.items())
            raise ReplicaError(
                "the ranks disagree. All must make the same Variables, and combine the same shapes and "
                f"dtypes, in the same order. They came to:{listed}"
            )

    def sum(self, arrays: Sequence[Array]) -> list[Array]:
        self._meet_in_step(f"sum {described(arrays)}")
        self._sums += 1
        if self._sums.bit_count() == 1:  # ever more rarely, so that it costs nothing in the long run
            self.audit()
        totals: list[Any] = [None] * len(arrays)
        for dtype in dict.fromkeys(array.dtype for array in arrays):
            places = [i for i, array in enumerate(arrays) if array.dtype == dtype]
            flat = self._sum_flat([arrays[i].ravel() for i in places], dtype)
            for i, part in zip(places, _cut(flat, [arrays[i].shape for i in places]), strict=True):
                totals[i] = part
        return totals

    def _sum_flat(self, pieces: list[Array], dtype: np.dtype[Any]) -> Array:
        """Each element is added up on one rank. Allreduce would not promise all ranks the same bits."""
        carrier = np.dtype(np.float32) if dtype == np.float16 else dtype
        size = sum(piece.size for piece in pieces)
        flat = np.concatenate([*pieces, np.zeros(-size % self.count, dtype)], dtype=carrier)
        for part in _parts(flat, self.count):
            share = np.empty(part.size // self.count, carrier)
            wait(self.comm.Ireduce_scatter_block(part, share, MPI.SUM))
            wait(self.comm.Iallgather(share, part))
        return flat.astype(dtype, copy=False)

    def gather(self, array: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
        self._meet_in_step(f"unpack {array.dtype} of shapes {shapes}")
        fits = array.shape == shapes[self.here[0]]
        self.meet("unpack those" if fits else f"unpack shape {array.shape}")
        edges = np.cumsum([0, *(math.prod(shape) * array.itemsize for shape in shapes)])
        flat, unsent = np.empty(edges[-1], np.uint8), array.ravel().view(np.uint8)
        for part in _parts(flat):
            counts = np.diff(edges.clip(0, part.size)).tolist()
            mine, unsent = np.split(unsent, [counts[self.here[0]]])
            wait(self.comm.Iallgatherv(mine, (part, counts)))
            edges -= part.size
        return _cut(flat.view(array.dtype), shapes)

    def copy_of_first(self, array: Array) -> Array:
        """Rank 0's `array`. The caller has checked with `meet` that all ranks ask for the same."""
        flat = array.flatten()
        for part in _parts(flat.view(np.uint8)):
            wait(self.comm.Ibcast(part))
        return flat.reshape(array.shape)


def _parts(flat: Array, multiple: int = 1) -> list[Array]:
    """Views of at most `MOST_BYTES`, cut at multiples of so many elements."""
    step = max(MOST_BYTES // (flat.itemsize * multiple), 1) * multiple
    return [flat[start : start + step] for start in range(0, flat.size, step)]


def wait(request: Any) -> None:
    """MPI's own wait spins, which starves ranks that share a core, and does not notice Ctrl-C."""
    deadline = time.perf_counter() + _SPIN_SECONDS
    while not request.Test():
        if time.perf_counter() > deadline:
            time.sleep(0)


def described(arrays: Sequence[Any]) -> str:
    return _described(*[(array.dtype, array.shape) for array in arrays])


@functools.lru_cache(64)
def _described(*specs: Any) -> str:
    return ", ".join(f"{dtype} of shape {shape}" for dtype, shape in specs)


def _cut(flat: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    edges = itertools.pairwise(itertools.accumulate(map(math.prod, shapes), initial=0))
    return [flat[start:stop].reshape(shape) for (start, stop), shape in zip(edges, shapes, strict=True)]
