"""Writing named arrays, on any file system that fsspec knows."""

import contextlib
import errno
import glob
import os
import posixpath
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from fsspec.implementations.cached import CachingFileSystem
from fsspec.implementations.local import LocalFileSystem
from zlib_ng.zlib_ng import crc32  # the standard library's is slower than reading the page cache

from autotape.checkpoint import header, places, urls
from autotape.checkpoint.errors import CheckpointError, SaveError
from autotape.core import holds
from autotape.core.tensor import Array

DRAFT_SUFFIX = ".draft"
# Data moves in blocks, so that each is checksummed while it is still in the cache.
BLOCK = 2**22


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


class _Pipelined:
    """An SFTP file that does not wait for a reply to each 32 kB."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def write(self, data: bytes | memoryview) -> None:
        self._file.set_pipelined(True)
        self._file.write(data[:-1])
        self._file.set_pipelined(False)  # so that this write checks all replies, which closing would not
        self._file.write(data[-1:])


def write(
    path: str, arrays: Mapping[str, Array], notes: Mapping[str, header.Note], escaped: Sequence[str]
) -> None:
    """Replaces the file as a whole, or raises and leaves it as it was."""
    fs, target = places.locate(path)
    title, local = urls.shown(path), isinstance(fs, LocalFileSystem)
    target = os.path.realpath(target) if local else target
    is_no_file = (os.path.exists(target) and not os.path.isfile(target)) if local else fs.isdir(target)
    if is_no_file:  # a store would move the draft into the folder
        raise SaveError(f"cannot save {title}: it is a directory or a special file. Give the path of a file.")
    stem = target if local else re.sub(r"\?.*=.*", "", target)  # a query may be a signature
    draft = f"{stem}.{os.urandom(4).hex()}{DRAFT_SUFFIX}"
    try:
        if local:
            make_folder(os.path.dirname(target))
        elif places.is_sftp(fs):  # a store has no folders, and would make a bucket
            fs.makedirs(posixpath.dirname(target), exist_ok=True)
        with fs.open(draft, "wb") as file:
            if local and not holds.OPEN_FILES_ARE_HELD:  # on Windows, a read-only draft could not be deleted
                with contextlib.suppress(OSError):  # a new file, or a file system without modes
                    shutil.copymode(target, draft)
            sink = _Pipelined(file) if places.is_sftp(fs) else file
            _write(sink, arrays, header.lay_out(arrays, notes), escaped, local)
            if local:
                file.flush()
                os.fsync(file.fileno())
        if local:
            holds.patiently(lambda: os.replace(draft, target))
        elif glob.has_magic(draft + target) and not places.is_sftp(fs):  # which a store's `mv` would expand
            fs.cp_file(draft, target)
            fs.rm_file(draft)
        else:
            fs.mv(draft, target)
        if isinstance(fs, CachingFileSystem):
            fs.pop_from_cache(target)  # or a restore would find the old copy
            with contextlib.suppress(FileNotFoundError):  # `simplecache` has no record to pop
                os.remove(os.path.join(fs.storage[-1], fs.hash_name(target)))
    except BaseException as error:
        with contextlib.suppress(Exception):  # which would hide the first failure
            holds.patiently(lambda: fs.rm_file(draft))
        remedy = "An earlier file of that name is untouched. Check the space and permissions, and save again."
        if local and holds.OPEN_FILES_ARE_HELD and isinstance(error, PermissionError):
            remedy += " Windows also refuses while another program has the file open."
        if type(error) is OSError:
            cause = urls.scrubbed(str(error), path)
            raise _save_error(error, f"cannot save {title}: {cause}. {remedy}") from error
        if isinstance(error, OSError):  # keeps a class that callers catch, such as PermissionError
            error.add_note(f"This happened while saving {title}. {remedy}")
        raise
    try:
        if local:
            _sync_folder(os.path.dirname(target))
    except OSError as error:
        what = f"{title} was written, but may not survive a power cut"
        raise _save_error(error, f"{what}: {error}. Check the disk, and save again.") from error


def make_folder(folder: str) -> None:
    """With its parents, and durably."""
    if not os.path.exists(folder):
        if (parent := os.path.dirname(folder)) != folder:  # a missing drive is its own parent
            make_folder(parent)
        os.makedirs(folder, exist_ok=True)
        _sync_folder(parent)


def _save_error(cause: OSError, message: str) -> SaveError:
    error = SaveError(message)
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
    if len(opening := header.encode(entries, escaped)) > header.LONGEST:
        raise CheckpointError(
            f"the names of {len(entries):,} tensors need a header of over {header.LONGEST:,} bytes, which "
            "safetensors forbids. Split the tree over several files."
        )
    file.write(opening)
    pass_over(writing=True, summing=can_seek)
    if can_seek:
        file.seek(0)
        file.write(header.encode(entries, escaped))
