"""What a thread that reads ahead has assigned, such as the position of a generator that it draws from.

A checkpoint holds the values from before the items that the loop has yet to take, so that a resumed run
makes those items again, and alike.
"""

import threading
import weakref
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from autotape.core.dispatch import EAGER, active
from autotape.core.interpreter import VariableLink
from autotape.core.tensor import Array, Tensor

_RUNNING: dict[int, weakref.ref["Assignments"]] = {}


class _Change(NamedTuple):
    variable_id: int
    before: Array
    after: Array


class Assignments(VariableLink):
    """The link at the start of the thread's chain."""

    def __init__(self, source: Iterator[object]) -> None:
        super().__init__(EAGER)
        self.source = source
        self.lock = threading.RLock()  # a signal's handler may save while the loop takes an item
        self._items: deque[list[_Change]] = deque([[]])  # for each one that has not been taken
        _RUNNING[id(self)] = weakref.ref(self)

    def assign(self, variable: Tensor, value: Tensor) -> None:
        with self.lock:
            before = variable._data
            self.below.nearest(VariableLink).assign(variable, value)
            self._items[-1].append(_Change(variable._id, before, variable._data))

    def end_item(self) -> None:
        with self.lock:
            self._items.append([])

    def take_item(self) -> None:
        """A consumer that itself reads ahead takes the changes over."""
        outer = next((link for link in active().chain() if isinstance(link, Assignments)), None)
        if outer:
            with outer.lock:
                outer._items[-1] += self._items[0]
        with self.lock:
            self._items.popleft()

    def close(self) -> None:
        _RUNNING.pop(id(self), None)


def running() -> list[Assignments]:
    return [link for reference in list(_RUNNING.values()) if (link := reference())]


def before_reading_ahead(variable: Tensor) -> tuple[Array, bool]:
    """The value without what was assigned ahead of the loop, and whether all of that could be undone."""
    value: Array = variable._data  # first, since each change is listed by the time that its lock is free
    earlier: dict[int, _Change] = {}
    for link in running():
        with link.lock:
            changes = [change for item in link._items for change in item]
        earlier |= {
            id(change.after): change
            for change in changes
            if change.variable_id == variable._id and change.after is not change.before
        }
    later = {id(change.before): change for change in earlier.values()}
    while step := later.pop(id(value), None):  # those since the value was read
        value = step.after
    while step := earlier.pop(id(value), None):
        value = step.before
    return value, not earlier
