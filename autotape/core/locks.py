"""Keeps updates of Variables whole, against other threads and against Ctrl-C."""

import functools
import threading
from collections.abc import Callable, Iterable
from typing import ParamSpec, TypeVar

from autotape.kernels.runtime.forks import at_fork

P = ParamSpec("P")
T = TypeVar("T")
_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


at_fork(after_in_child=_count_fork)


class Lock:
    """A reentrant lock that is free in a forked child. Merged locks are one, so a step takes just one."""

    __slots__ = ("_by_fork", "_parent")

    def __init__(self) -> None:
        self._by_fork: dict[int, threading.RLock] = {}
        self._parent: Lock | None = None

    def holding(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Not a context manager, whose Python code Ctrl-C could stop with the lock held."""
        lock = self
        while True:
            if lock._parent is None:
                with lock._by_fork.get(_forks) or lock._by_fork.setdefault(_forks, threading.RLock()):
                    if lock._parent is None:
                        return work(*args, **kwargs)
            lock = lock._root()

    def __reduce__(self) -> "tuple[type[Lock], tuple[()]]":
        return Lock, ()

    def _root(self) -> "Lock":
        lock = self
        while lock._parent is not None:
            lock = lock._parent
        return lock

    def _join(self, parent: "Lock") -> None:
        if self._parent is None:
            self._parent = parent


def merged(locks: Iterable[Lock]) -> Lock:
    """One lock that from now on stands for all of these."""
    locks = list(locks)
    while (
        len(roots := sorted({lock._root() for lock in locks}, key=id)) > 1
    ):  # in one order, so no circle forms
        for root in roots[1:]:
            root.holding(root._join, roots[0])
    return roots[0]


def between_steps(locks: Iterable[Lock], work: Callable[[], T]) -> T:
    """Runs `work` while nothing updates several of these locks' Variables together. It merges none."""
    for root in sorted({lock._root() for lock in locks if lock._parent is not None}, key=id):
        work = functools.partial(root.holding, work)
    return work()


def to_completion(work: Callable[[], None]) -> None:
    """Runs `work`, which can be repeated or resumed, to its end. Only then does an interrupt go on."""
    try:
        work()
    except BaseException:  # a signal's handler may raise anything
        while True:
            try:
                work()
                break
            except KeyboardInterrupt:
                pass
        raise
