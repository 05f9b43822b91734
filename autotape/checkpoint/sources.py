"""The bytes of a file that is open for reading, and whether it is still the file that was opened."""

import contextlib
import os
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.implementations.cached import CachingFileSystem
from fsspec.implementations.local import LocalFileSystem
from fsspec.spec import AbstractBufferedFile

from autotape.checkpoint import places
from autotape.checkpoint.errors import ChangedError
from autotape.core import holds

# A file in memory is one object, with one position, for all who open it.
_seeking = threading.RLock()
_channels: weakref.WeakKeyDictionary[object, Any] = weakref.WeakKeyDictionary()  # by SSH client
# What fsspec's stores call the facts that tell two versions apart. Others, such as a redirect, vary anyway.
_VERSION_FACTS = (
    "size", "ETag", "etag", "generation", "blob_id", "mtime", "modify", "LastModified", "Last-Modified",
    "last_modified",
)  # fmt: skip


class Source:
    """An open file, which keeps its bytes when another takes its name."""

    is_parallel = False  # threads can read at once
    is_remote = False  # each read is a request

    def __init__(self, file: Any, title: str) -> None:
        self._file, self._title = file, title
        self._version = self._first_version()
        self._last_read, self._checked = object(), object()  # marks, which are one if no read is unchecked

    def _first_version(self) -> object:
        return self._present_version()

    def _present_version(self) -> object:
        return None

    def size(self) -> int:
        with _seeking:
            self._file.seek(0, os.SEEK_END)
            return self._file.tell()

    def read(self, position: int, count: int) -> bytes:
        try:
            return self._read(position, count)
        finally:
            self._last_read = object()

    def _read(self, position: int, count: int) -> bytes:
        buffer = memoryview(bytearray(count))
        return bytes(buffer[: self._read_into(position, buffer)])

    def read_into(self, position: int, buffer: memoryview) -> int:
        try:
            return self._read_into(position, buffer)
        finally:
            self._last_read = object()

    def _read_into(self, position: int, buffer: memoryview) -> int:
        with _seeking:
            self._file.seek(position)
            return self._file.readinto(buffer)

    def require_unchanged(self) -> None:
        """Raises unless all that has been read is of the version that was opened."""
        if (mark := self._last_read) is self._checked:
            return
        with contextlib.suppress(FileNotFoundError):
            if self._present_version() == self._version:
                self._checked = mark
                return
        raise ChangedError(f"{self._title} was replaced or deleted after it was opened. Open it again.")

    @contextlib.contextmanager
    def blaming_changes(self) -> Iterator[None]:
        """A file that changes in mid-read would otherwise pass for damaged."""
        try:
            yield
        except Exception:
            self.require_unchanged()
            raise

    def close(self) -> None:
        self._file.close()


def _version_of(status: os.stat_result) -> object:
    return status.st_ino, status.st_size, status.st_mtime_ns


class _Local(Source):
    is_parallel = hasattr(os, "preadv")

    def _present_version(self) -> object:
        return _version_of(os.fstat(self._file.fileno()))

    def _read_into(self, position: int, buffer: memoryview) -> int:
        if not self.is_parallel:
            return super()._read_into(position, buffer)
        return os.preadv(self._file.fileno(), [buffer], position)


class _Reopened(Source):
    """A local file that is open only during each read, so that Windows lets a save replace it."""

    is_parallel = True

    def __init__(self, place: str, title: str) -> None:
        self._place, self._is_closed = place, False
        super().__init__(None, title)

    def _opened(self) -> Any:
        if self._is_closed:
            raise ValueError("I/O operation on closed file")
        return holds.patiently(lambda: open(self._place, "rb"))

    def _present_version(self) -> object:
        with self._opened() as file:
            return _version_of(os.fstat(file.fileno()))

    def size(self) -> int:
        return os.path.getsize(self._place)

    def _read_into(self, position: int, buffer: memoryview) -> int:
        with self._opened() as file:
            file.seek(position)
            return file.readinto(buffer)

    def close(self) -> None:
        self._is_closed = True


class _Sftp(Source):
    def _present_version(self) -> object:
        with _seeking:  # a connection serves one thread at a time
            status = self._file.stat()
        return status.st_size, status.st_mtime

    def close(self) -> None:
        with _seeking:
            super().close()


def _open_sftp(fs: AbstractFileSystem, place: str, title: str) -> Source:
    """On a channel for Readers. Any thread may use one, while the thread that owns `fs` saves."""
    with _seeking:
        if fs.client not in _channels:
            _channels[fs.client] = fs.client.open_sftp()
        return _Sftp(_channels[fs.client].open(place, "rb"), title)


class _Stored(Source):
    """An object in a store. Each request gets whatever has the name at that moment."""

    is_remote = True

    def __init__(self, file: AbstractBufferedFile, title: str) -> None:
        super().__init__(file, title)
        self._lock = threading.RLock()

    def _first_version(self) -> object:
        return self._facts(self._file.details)

    @staticmethod
    def _facts(details: dict[str, Any]) -> object:
        return [details.get(fact) for fact in _VERSION_FACTS]

    def _present_version(self) -> object:
        self._file.fs.invalidate_cache()
        return self._facts(self._file.fs.info(self._file.path))

    def _read(self, position: int, count: int) -> bytes:
        with self._lock:
            self._file.seek(position)
            return self._file.read(count)


def open_source(fs: AbstractFileSystem, place: str, title: str) -> Source:
    if isinstance(fs, LocalFileSystem):
        return _Reopened(place, title) if holds.OPEN_FILES_ARE_HELD else _Local(fs.open(place, "rb"), title)
    if places.is_sftp(fs) and not isinstance(fs, CachingFileSystem):
        return _open_sftp(fs, place, title)
    file = fs.open(place, "rb", cache_type="none")  # fsspec would read megabytes ahead at each seek
    if isinstance(file, AbstractBufferedFile):
        return _Stored(file, title)
    return Source(file, title)
