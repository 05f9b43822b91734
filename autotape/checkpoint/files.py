"""Writing named arrays, on any file system that fsspec knows."""

import contextlib
import errno
import glob
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem
from zlib_ng.zlib_ng import crc32  # the standard library's is slower than reading the page cache

from autotape.checkpoint import header
from autotape.core.tensor import Array
from autotape.errors import AutotapeError

Path = str | os.PathLike[str]
DRAFT_SUFFIX = ".draft"
# Data moves in blocks, so that each is checksummed while it is still in the cache.
BLOCK = 2**22


class CheckpointError(AutotapeError, ValueError):
    """A checkpoint cannot be opened, or does not fit what it is restored into."""


class DamagedError(CheckpointError, OSError):
    """The file is not whole, or is no checkpoint."""


class SaveError(AutotapeError, OSError):
    """The file system failed during a save. `errno` is that of the failure."""


class MissingFileError(AutotapeError, FileNotFoundError):
    pass


class MissingTensorError(CheckpointError, KeyError):
    __str__ = Exception.__str__  # KeyError would print the message's repr


def locate(path: Path) -> tuple[AbstractFileSystem, str]:
    """A local path is taken as it is: fsspec would read `::` in it as a chain of file systems."""
    text = os.fspath(path)
    if "://" not in text:
        return LocalFileSystem(), os.path.abspath(os.path.expanduser(text))
    try:
        return url_to_fs(text)
    except (ValueError, ImportError) as error:
        raise CheckpointError(
            f"cannot reach {text}: {error}. Check the URL's scheme, and that fsspec's package for it is "
            "installed."
        ) from error


def blocks(array: Array) -> Iterator[Array]:
    data = array.reshape(-1).view(np.uint8)
    return (data[start : start + BLOCK] for start in range(0, data.size, BLOCK))


class _Checksum:
    """A CRC-32 that the pool's one thread keeps up to date."""

    def __init__(self, pool: ThreadPoolExecutor, start: int) -> None:
        self._pool: ThreadPoolExecutor | None = pool
        self._value = start
        self._last: Future[None] | None = None

    def add(self, block: Any) -> None:
        if self._pool and (self._last or block.size >= BLOCK // 16):
            try:
                self._last = self._pool.submit(self._update, block)
                return
            except RuntimeError:  # pools take no work once the interpreter is exiting
                self._pool = None
                self.result()
        self._update(block)

    def _update(self, block: Any) -> None:
        self._value = crc32(block, self._value)

    def result(self) -> int:
        if self._last:
            self._last.result()
        return self._value


def write(
    path: Path, arrays: Mapping[str, Array], notes: Mapping[str, header.Note], escaped: Sequence[str]
) -> None:
    """Replaces the file as a whole, or raises and leaves it as it was."""
    fs, target = locate(path)
    title, local = os.fspath(path), isinstance(fs, LocalFileSystem)
    target = os.path.realpath(target) if local else target
    if local and os.path.exists(target) and not os.path.isfile(target):
        raise SaveError(f"cannot save {title}: it is a directory or a special file. Give the path of a file.")
    draft = f"{target}.{os.urandom(4).hex()}{DRAFT_SUFFIX}"
    try:
        if local:
            make_folder(os.path.dirname(target))
        with fs.open(draft, "wb") as file:
            if local:
                with contextlib.suppress(OSError):  # a new file, or a file system without modes
                    shutil.copymode(target, draft)
            _write(file, arrays, header.lay_out(arrays, notes), escaped, local)
            if local:
                file.flush()
                os.fsync(file.fileno())
        if local:
            os.replace(draft, target)
        elif glob.has_magic(draft):  # which `mv` would expand
            fs.cp_file(draft, target)
            fs.rm_file(draft)
        else:
            fs.mv(draft, target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            fs.rm_file(draft)
        remedy = "An earlier file of that name is untouched. Check the space and permissions, and save again."
        if type(error) is OSError:
            raise _save_error(error, f"cannot save {title}", remedy) from error
        if isinstance(error, OSError):  # keeps a class that callers catch, such as PermissionError
            error.add_note(f"This happened while saving {title}. {remedy}")
        raise
    try:
        if local:
            _sync_folder(os.path.dirname(target))
    except OSError as error:
        what = f"{title} was written, but may not survive a power cut"
        raise _save_error(error, what, "Check the disk, and save again.") from error


def make_folder(folder: str) -> None:
    """With its parents, and durably."""
    if not os.path.exists(folder):
        make_folder(parent := os.path.dirname(folder))
        os.makedirs(folder, exist_ok=True)
        _sync_folder(parent)


def _save_error(cause: OSError, what: str, remedy: str) -> SaveError:
    error = SaveError(f"{what}: {cause}. {remedy}")
    error.errno = cause.errno
    return error


def _sync_folder(folder: str) -> None:
    """A new name is durable only once its directory is."""
    if os.name != "posix":
        return
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EACCES):  # not possible there
            raise


def _write(
    file: Any,
    arrays: Mapping[str, Array],
    entries: dict[str, header.TensorEntry],
    escaped: Sequence[str],
    can_seek: bool,
) -> None:
    def pass_over(writing: bool, summing: bool) -> None:
        with ThreadPoolExecutor(1) as pool:
            for name, entry in entries.items():
                checksum = _Checksum(pool, entry.opening_checksum(name))
                for block in blocks(np.ascontiguousarray(arrays[name])):
                    if summing:
                        checksum.add(block)
                    if writing:
                        file.write(block.data)
                entries[name] = entry._replace(checksum=checksum.result()) if summing else entry

    if not can_seek:
        pass_over(writing=False, summing=True)
    if file.write(header.encode(entries, escaped)) > header.LONGEST:
        raise CheckpointError(
            f"the names of {len(entries):,} tensors need a header of over {header.LONGEST:,} bytes, which "
            "safetensors forbids. Split the tree over several files."
        )
    pass_over(writing=True, summing=can_seek)
    if can_seek:
        file.seek(0)
        file.write(header.encode(entries, escaped))
