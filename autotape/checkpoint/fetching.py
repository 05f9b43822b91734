"""Gets tensors from a store in few requests, and none of them twice unless it is asked for twice."""

import threading
from collections.abc import Callable, Container, Iterator, Mapping

LARGEST_REQUEST = 2**25
MOST_AHEAD = 2**26  # bytes that are kept for tensors that nobody has asked for yet


class Fetcher:
    """`spans` has the start and end of each tensor, without gaps. `read` takes a start and a count."""

    def __init__(self, read: Callable[[int, int], bytes], spans: Mapping[str, tuple[int, int]]) -> None:
        self._read, self._spans = read, spans
        self._order = sorted((name for name in spans if self._size(name)), key=spans.__getitem__)
        self._index = {name: index for index, name in enumerate(self._order)}
        self._fetched: set[str] = set()
        self._waiting: dict[str, bytes] = {}
        self._fetched_bytes, self._lock = 0, threading.RLock()

    def _size(self, name: str) -> int:
        return self._spans[name][1] - self._spans[name][0]

    def pieces(self, name: str, wanted: Container[str] | None) -> Iterator[bytes]:
        """The bytes of a tensor. `wanted` has those that will follow, or is None if they are not known."""
        start, stop = self._spans[name]
        if 0 < stop - start <= LARGEST_REQUEST:
            with self._lock:
                if name not in self._waiting:
                    self._fetch(self._run_around(name, wanted))
                content = self._waiting.pop(name)
            yield content
        else:
            for position in range(start, stop, LARGEST_REQUEST):
                yield self._read(position, min(LARGEST_REQUEST, stop - position))

    def _run_around(self, name: str, wanted: Container[str] | None) -> list[str]:
        """A guess is as large as all that came before, so the first is empty and requests soon grow."""
        room = LARGEST_REQUEST - self._size(name)
        if wanted is None:
            spare = MOST_AHEAD - sum(map(len, self._waiting.values()))
            room = 0 if name in self._fetched else min(room, self._fetched_bytes, spare)
        run = [name]
        for step in (1, -1):
            index = self._index[name] + step
            while 0 <= index < len(self._order):
                other = self._order[index]
                is_useful = wanted is None or other in wanted
                if not is_useful or other in self._fetched or self._size(other) > room:
                    break
                run.append(other)
                room, index = room - self._size(other), index + step
        return sorted(run, key=self._index.__getitem__)

    def _fetch(self, run: list[str]) -> None:
        start, stop = self._spans[run[0]][0], self._spans[run[-1]][1]
        content = self._read(start, stop - start)
        for name in run:
            self._waiting[name] = content[self._spans[name][0] - start : self._spans[name][1] - start]
        self._fetched.update(run)
        self._fetched_bytes += stop - start

    def clear(self) -> None:
        self._waiting.clear()
