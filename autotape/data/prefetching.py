"""Reading ahead in a background thread."""

import queue
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from autotape.core.dispatch import push
from autotape.core.options import integer
from autotape.core.variable import Stateful, Variable
from autotape.data.assignments import Assignments
from autotape.data.batching import batches
from autotape.data.cursors import Moves, ReadAhead
from autotape.errors import ArgumentError

_ITEM, _END, _FAILURE = range(3)


class _Producer:
    """A thread that has at most `size` items made and not yet taken."""

    def __init__(self, source: Iterator[Any], size: int) -> None:
        self._messages: queue.SimpleQueue[tuple[int, Any, Moves]] = queue.SimpleQueue()
        self.ahead = ReadAhead()
        self.assignments = Assignments(source)
        self._room, self._stopping = threading.Semaphore(size), False
        self._thread = threading.Thread(
            target=self._run, args=(source,), name="autotape prefetch", daemon=True
        )
        self._thread.start()

    def _run(self, source: Iterator[Any]) -> None:
        self.ahead.enter()
        if type(source) is not batches:  # they assign nothing, and a link would slow their ops
            push(self.assignments)
        try:
            while self._room.acquire() and not self._stopping:
                item = next(source)
                self.assignments.end_item()
                self._messages.put((_ITEM, item, self.ahead.moves()))
        except StopIteration:
            pass
        except BaseException as error:
            self._messages.put((_FAILURE, error, {}))
        self._messages.put((_END, None, self.ahead.moves()))

    def take(self) -> tuple[int, Any, Moves]:
        message = self._messages.get()
        if message[0] == _ITEM:
            self.assignments.take_item()
        self._room.release()
        return message

    def stop(self) -> None:
        """A source that is slow to give its item is not waited for. The thread ends when it has."""
        self._stopping = True
        self.assignments.close()
        self._room.release()
        if self._thread is not threading.current_thread():
            self._thread.join(1.0)


class prefetch(Stateful):
    """The items of `iterable`, of which a background thread makes up to `size` ahead of time.

    An exception in the iterable is raised where its item would have come. Leaving the loop, `close()`, or
    dropping this object ends the thread. Over `batches` it can be part of a checkpoint, as they can.
    """

    def __init__(self, iterable: Iterable[Any], size: int = 2) -> None:
        self._size, self._source = integer(size, "size"), iter(iterable)
        if self._size < 1:
            raise ArgumentError(f"size must be at least 1, but is {size}")
        self._batches = self._source if type(self._source) is batches else None
        self._producer: _Producer | None = None
        self._closed = False

    def _named_variables(self) -> dict[str, Variable]:
        return {} if self._batches is None else self._batches._named_variables()

    def __iter__(self) -> Iterator[Any]:
        try:
            while (message := self._take())[0] == _ITEM:
                yield message[1]
        finally:
            self.close()

    def __next__(self) -> Any:
        kind, item = self._take()
        if kind != _ITEM:
            raise StopIteration
        return item

    def _take(self) -> tuple[int, Any]:
        if self._closed and self._batches is None:
            return _END, None
        while True:
            if self._producer is None or self._closed:
                self._producer, self._closed = _Producer(self._source, self._size), False
                weakref.finalize(self, self._producer.stop).atexit = False
            kind, item, moves = self._producer.take()
            if self._producer.ahead.catch_up(moves):
                break
            self.close()
            if self._batches is None:
                raise ArgumentError(
                    "the batches behind this prefetch were restored or read elsewhere, so the items made "
                    "ahead are out of date. Make the prefetch after restoring, and read only through it."
                )
        if kind != _ITEM:
            self.close()
        if kind == _FAILURE:
            raise item
        return kind, item

    def close(self) -> None:
        """End the thread. Items that it had made are dropped, but `batches` go on from the last one taken."""
        self._closed = True
        if self._producer:
            self._producer.stop()
