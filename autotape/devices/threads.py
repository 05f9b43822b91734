"""Replicas on the threads of this process."""

import contextvars
import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from autotape.context import carried, local
from autotape.core.tensor import Array
from autotape.devices.replicas import Replicas, name_replica
from autotape.kernels.runtime.forks import at_fork

# The threads that no op is using. Each op needs all of its own at once, since they may wait for each other.
_idle: list[ThreadPoolExecutor] = []
at_fork(after_in_child=_idle.clear)


class _Rendezvous:
    """Where the replicas of one run exchange their values."""

    def __init__(self, count: int) -> None:
        self.barrier = threading.Barrier(count)
        self.values: list[Any] = [None] * count

    def exchange(self, replica: int, value: Any, use: Callable[[list[Any]], Any]) -> Any:
        self.values[replica] = value
        self.barrier.wait()
        result = use(self.values)
        self.barrier.wait()  # a compiled program reuses the memory of the value that it gave
        return result


_CURRENT: contextvars.ContextVar[tuple[_Rendezvous, int]] = local("autotape_replica")


class Threads(Replicas):
    def __init__(self, count: int) -> None:
        super().__init__(count, range(count))

    def run(self, work: Callable[[int], Any], concurrently: bool) -> list[Any]:
        if not concurrently:
            return [name_replica(work, replica) for replica in self.here]
        rendezvous = _Rendezvous(self.count)

        def run_replica(replica: int) -> Any:
            _CURRENT.set((rendezvous, replica))
            try:
                return name_replica(work, replica), None
            except BaseException as error:
                rendezvous.barrier.abort()
                return None, error

        threads = [_take_thread() for _ in self.here[1:]]
        try:
            futures = [t.submit(carried(run_replica), r) for r, t in enumerate(threads, 1)]
            outcomes = [carried(run_replica)(0), *[future.result() for future in futures]]
        except BaseException:  # Ctrl-C. The threads may still be at work, and so are not reused.
            rendezvous.barrier.abort()
            raise
        _idle.extend(threads)
        if errors := [error for _, error in outcomes if error is not None]:
            raise min(errors, key=lambda error: isinstance(error, threading.BrokenBarrierError))
        return [result for result, _ in outcomes]

    def sum(self, arrays: Sequence[Array]) -> list[Array]:
        rendezvous, replica = _CURRENT.get()

        def add(values: list[Any]) -> list[Array]:
            return [functools.reduce(np.add, parts) for parts in zip(*values, strict=True)]

        return rendezvous.exchange(replica, arrays, add)

    def gather(self, array: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
        rendezvous, replica = _CURRENT.get()
        return rendezvous.exchange(replica, array, lambda values: [part.copy() for part in values])


def _take_thread() -> ThreadPoolExecutor:
    try:
        return _idle.pop()
    except IndexError:
        return ThreadPoolExecutor(1, "autotape-replica")
