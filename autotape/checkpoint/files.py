"""Reading and writing named arrays, on any file system that fsspec knows."""

import contextlib
import errno
import glob
import os
import shutil
import threading
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem
from zlib_ng.zlib_ng import crc32  # the standard library's is slower than reading the page cache

from autotape.checkpoint import header
from autotape.checkpoint.header import Entry
from autotape.core.registry import Shape
from autotape.core.tensor import Array, Tensor, wrap
from autotape.errors import AutotapeError

Path = str | os.PathLike[str]
DRAFT_SUFFIX = ".draft"
# Data moves in blocks, so that each is checksummed while it is still in the cache.
_BLOCK = 2**22
_READERS = 4
# A file in memory is one object, with one position, for all who open it.
_reading = threading.RLock()
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive, as torch.save and np.savez write",
    b"\x93NUMPY": "a .npy file",
    b"\x89HDF": "an HDF5 file",
    b"version https": "a Git LFS pointer",
}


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


def locate(path: Path) -> tuple[Any, str]:
    """A local path is taken as it is: fsspec would read `::` in it as a chain of file systems."""
    text = os.fspath(path)
    return (
        url_to_fs(text) if "://" in text else (LocalFileSystem(), os.path.abspath(os.path.expanduser(text)))
    )


def _blocks(array: Array) -> Iterator[Array]:
    data = array.reshape(-1).view(np.uint8)
    return (data[start : start + _BLOCK] for start in range(0, data.size, _BLOCK))


class _Checksum:
    """A CRC-32 that the pool's one thread keeps up to date."""

    def __init__(self, pool: ThreadPoolExecutor, start: int) -> None:
        self._pool, self._value = pool, start
        self._last: Future[None] | None = None

    def add(self, block: Any) -> None:
        if self._last is None and block.size < _BLOCK // 16:
            self._update(block)
        else:
            self._last = self._pool.submit(self._update, block)

    def _update(self, block: Any) -> None:
        self._value = crc32(block, self._value)

    def result(self) -> int:
        if self._last:
            self._last.result()
        return self._value


def write(path: Path, arrays: Mapping[str, Array]) -> None:
    """Replaces the file as a whole, or raises and leaves it as it was."""
    fs, target = locate(path)
    title, local = os.fspath(path), isinstance(fs, LocalFileSystem)
    target = os.path.realpath(target) if local else target
    if local and os.path.exists(target) and not os.path.isfile(target):
        raise SaveError(f"cannot save {title}: it is a directory or a special file. Give the path of a file.")
    changed_folders = [os.path.dirname(target)] if local else []
    while local and not os.path.exists(changed_folders[-1]):
        changed_folders.append(os.path.dirname(changed_folders[-1]))
    draft = f"{target}.{os.urandom(4).hex()}{DRAFT_SUFFIX}"
    try:
        if local:
            os.makedirs(changed_folders[0], exist_ok=True)
        with fs.open(draft, "wb") as file:
            if local:
                with contextlib.suppress(OSError):  # a new file, or a file system without modes
                    shutil.copymode(target, draft)
            _write(file, arrays, local)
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
    for folder in changed_folders if os.name == "posix" else ():
        try:
            _sync_folder(folder)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EACCES):  # not possible there
                what = f"{title} was written, but may not survive a power cut"
                raise _save_error(error, what, "Check the disk, and save again.") from error


def _save_error(cause: OSError, what: str, remedy: str) -> SaveError:
    error = SaveError(f"{what}: {cause}. {remedy}")
    error.errno = cause.errno
    return error


def _sync_folder(folder: str) -> None:
    """A new name is durable only once its directory is."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _write(file: Any, arrays: Mapping[str, Array], can_seek: bool) -> None:
    entries = header.lay_out(arrays)

    def pass_over(writing: bool, summing: bool) -> None:
        with ThreadPoolExecutor(1) as pool:
            for name, entry in entries.items():
                checksum = _Checksum(pool, entry.opening_checksum(name))
                for block in _blocks(np.ascontiguousarray(arrays[name])):
                    if summing:
                        checksum.add(block)
                    if writing:
                        file.write(block.data)
                entries[name] = entry._replace(checksum=checksum.result()) if summing else entry

    if not can_seek:
        pass_over(writing=False, summing=True)
    if file.write(header.encode(entries)) > header.LONGEST:
        raise CheckpointError(
            f"the names of {len(entries):,} tensors need a header of over {header.LONGEST:,} bytes, which "
            "safetensors forbids. Split the tree over several files."
        )
    pass_over(writing=True, summing=can_seek)
    if can_seek:
        file.seek(0)
        file.write(header.encode(entries))


class Reader:
    """A safetensors file, of which only the header is read until a tensor is asked for.

    `shapes` and `dtypes` are dicts by name. bfloat16 opens as float32. The file stays open until `close`,
    the end of a `with` block, or the Reader's own end, so a save over it does not disturb the Reader.
    """

    def __init__(self, path: Path) -> None:
        self._title = os.fspath(path)
        fs, place = locate(path)
        if not fs.isfile(place):
            remedy = "It is a directory: see at.checkpoint.Manager." if fs.isdir(place) else "Check the path."
            raise MissingFileError(f"there is no file {self._title}. {remedy}")
        self._file = fs.open(place, "rb")
        self._positional = isinstance(fs, LocalFileSystem) and hasattr(os, "preadv")
        try:
            with _reading:
                self._entries = self._read_header()
        except BaseException:
            self.close()
            raise
        self.shapes: dict[str, Shape] = {
            name: e.shape[: len(e.shape) - e.is_pairs] for name, e in self._entries.items()
        }
        self.dtypes: dict[str, Any] = {name: entry.dtype for name, entry in self._entries.items()}

    def _damaged(self, cause: object) -> DamagedError:
        return DamagedError(
            f"cannot open {self._title}: {cause}. Use an earlier checkpoint, or another copy."
        )

    def _read_header(self) -> dict[str, Entry]:
        size = self._file.seek(0, os.SEEK_END)
        self._file.seek(0)
        opening = self._file.read(16)
        length = int.from_bytes(opening[:8], "little")
        self._start = 8 + length
        if size < 10:
            raise self._damaged(f"it is truncated to {size} bytes" if size else "it is empty")
        if not opening[8:].lstrip().startswith(b"{") or length > header.LONGEST:
            kinds = [
                f"it is {kind}, and" for magic, kind in _OTHER_FORMATS.items() if opening.startswith(magic)
            ]
            fault = f"it gives its header {length:,} bytes, so it is damaged or"
            raise self._damaged(f"{kinds[0] if kinds else fault} not a safetensors file")
        if self._start > size:
            raise self._damaged(
                f"it is truncated or damaged: it has {size:,} bytes, and gives its header {length:,}"
            )
        self._file.seek(8)
        try:
            return header.decode(self._file.read(length), size - self._start)
        except ValueError as error:
            raise self._damaged(error) from None
        except header.NewerVersion as newer:
            raise CheckpointError(
                f"{self._title} is in format version {newer}, and this autotape reads up to version "
                f"{header.VERSION}. Upgrade autotape. If no later release wrote the file, it is damaged."
            ) from None

    def get(self, name: str) -> Tensor:
        """One tensor. Its checksum is verified, if the file has checksums."""
        return wrap(self._arrays([name])[name])

    def _arrays(self, names: Iterable[str]) -> dict[str, Array]:
        """Raises once, for all that are damaged."""
        entries = {name: self._entry(name) for name in names}
        arrays = {name: np.empty(entry.shape, entry.stored_dtype) for name, entry in entries.items()}
        parallel = (
            self._positional and len(arrays) > 1 and max(a.nbytes for a in arrays.values()) > _BLOCK // 16
        )
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _READERS)) as pool:
            whole = list((pool.map if parallel else map)(self._fill, arrays, arrays.values()))
        wrong = [name for name, is_whole in zip(arrays, whole, strict=True) if not is_whole]
        if wrong:
            raise self._damaged(
                f"it is damaged, since the checksum is wrong for {', '.join(map(repr, wrong))}"
            )
        return {name: _opened(array, self._entries[name]) for name, array in arrays.items()}

    def _fill(self, name: str, array: Array) -> bool:
        """Reads a tensor into the array, and tells whether its checksum holds."""
        entry = self._entries[name]
        position, checksum = self._start + entry.start, entry.opening_checksum(name)
        for block in _blocks(array):
            if self._positional:
                count = os.preadv(self._file.fileno(), [block.data], position)
            else:
                with _reading:
                    self._file.seek(position)
                    count = self._file.readinto(block.data)
            if count != block.size:
                raise self._damaged("it was truncated while it was being read")
            if entry.checksum is not None:
                checksum = crc32(block.data, checksum)
            position += count
        return entry.checksum in (None, checksum)

    def _entry(self, name: str) -> Entry:
        if name not in self._entries:
            raise MissingTensorError(f"{self._title} has no tensor {name!r}. Its names are in Reader.shapes.")
        entry = self._entries[name]
        if entry.stored_dtype is None:
            raise CheckpointError(
                f"{name!r} in {self._title} is {entry.code!r}, which NumPy lacks. Convert the file."
            )
        return entry

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> "Reader":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self.close()

    def __repr__(self) -> str:
        return f"<Reader of {self._title}: {len(self.shapes)} tensor(s)>"


def _opened(array: Array, entry: Entry) -> Array:
    if entry.code == "BF16":  # the upper half of a float32
        wide = array.astype(np.uint32)
        wide <<= 16
        return wide.view(np.float32)
    return array.view(entry.dtype)[..., 0] if entry.is_pairs else array
