"""Reading ahead in a background thread."""

import queue
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from autotape.core.convert import static_int
from autotape.core.dispatch import EAGER
from autotape.core.variable import Variable
from autotape.data.batching import batches
from autotape.errors import ArgumentError, ArgumentTypeError

_ITEM, _END, _FAILURE = range(3)


class _Producer:
    """A thread that has at most `size` items made and not yet taken."""

    def __init__(self, source: Iterator[Any], size: int) -> None:
        self._messages: queue.SimpleQueue[tuple[int, Any, Any]] = queue.SimpleQueue()
        self._room, self._stopping = threading.Semaphore(size), False
        self._thread = threading.Thread(
            target=self._run, args=(source,), name="autotape prefetch", daemon=True
        )
        self._thread.start()

    def _run(self, source: Iterator[Any]) -> None:
        try:
            while self._room.acquire() and not self._stopping:
                item = next(source)
                self._messages.put((_ITEM, item, source._position._data if type(source) is batches else None))
        except StopIteration:
            pass
        except BaseException as error:
            self._messages.put((_FAILURE, error, None))
        self._messages.put((_END, None, None))

    def take(self) -> tuple[int, Any, Any]:
        message = self._messages.get()
        self._room.release()
        return message

    def stop(self) -> None:
        """A source that is slow to give its item is not waited for. The thread ends when it has."""
        self._stopping = True
        self._room.release()
        if self._thread is not threading.current_thread():
            self._thread.join(1.0)


class prefetch:
    """The items of `iterable`, of which a background thread makes up to `size` ahead of time.

    An exception in the iterable is raised where its item would have come. Leaving the loop, `close()`, or
    dropping this object ends the thread. Over `batches` it can be part of a checkpoint, as they can.
    """

    def __init__(self, iterable: Iterable[Any], size: int = 2) -> None:
        self._size, self._source = static_int(size, "size"), iter(iterable)
        if self._size < 1:
            raise ArgumentError(f"size must be at least 1, but is {size}")
        # The thread reads a fork of `batches`. They move on only as items are taken, so that a checkpoint
        # holds the loop's place, whether it is given them or this object.
        self._batches = self._source if type(self._source) is batches else None
        self._expected: list[Any] = []
        self._producer: _Producer | None = None
        self._closed = False

    def _named_variables(self) -> dict[str, Variable]:
        if self._batches is None:
            raise ArgumentTypeError(
                "only a prefetch directly over at.data.batches can be part of a checkpoint. "
                "Leave it out, and save your own count of the items taken."
            )
        return self._batches._named_variables()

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
        source = self._batches
        if self._closed and source is None:
            return _END, None
        state = [] if source is None else list(source._named_variables().values())
        moved = any(now._data is not then for now, then in zip(state, self._expected, strict=False))
        if self._producer is None or self._closed or moved:
            self.close()
            self._producer = _Producer(self._source if source is None else source._fork(), self._size)
            self._closed = False
            weakref.finalize(self, self._producer.stop).atexit = False
        kind, item, position = self._producer.take()
        if kind != _ITEM:
            self.close()
        elif source is not None:
            EAGER.store(source._position, position)
        if kind == _FAILURE:
            raise item
        self._expected = [variable._data for variable in state]
        return kind, item

    def close(self) -> None:
        """End the thread. Items that it had made are dropped, but `batches` go on from the last one taken."""
        self._closed = True
        if self._producer:
            self._producer.stop()
