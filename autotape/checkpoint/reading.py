"""Reading named arrays from a safetensors file, or from the shards that an index lists."""

import contextlib
import json
import os
import re
from collections.abc import Container, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from fsspec import AbstractFileSystem
from zlib_ng.zlib_ng import crc32

from autotape.checkpoint import files, header, places, urls
from autotape.checkpoint.errors import CheckpointError, DamagedError, MissingFileError, MissingTensorError
from autotape.checkpoint.fetching import Fetcher
from autotape.checkpoint.header import TensorEntry
from autotape.checkpoint.places import Path
from autotape.checkpoint.sources import open_source
from autotape.core.tensor import Array, Shape, Tensor, wrap

_READERS = 4
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive, as torch.save and np.savez write",
    b"\x93NUMPY": "a .npy file",
    b"\x89HDF": "an HDF5 file",
    b"version https": "a Git LFS pointer",
}


def _damaged(title: str, cause: object) -> DamagedError:
    return DamagedError(f"cannot open {title}: {cause}. Use an earlier checkpoint, or another copy.")


class _File:
    """One open safetensors file."""

    def __init__(self, fs: AbstractFileSystem, place: str, title: str) -> None:
        self._title, self.source = title, open_source(fs, place, title)
        try:
            with self.source.blaming_changes():
                self.version, self.entries, self.escaped = self._read_header()
        except BaseException:
            self.source.close()
            raise
        spans = {name: (self._start + e.start, self._start + e.stop) for name, e in self.entries.items()}
        self._fetcher = Fetcher(self.source.read, spans) if self.source.is_remote else None

    def _read_header(self) -> tuple[int, dict[str, TensorEntry], set[str]]:
        size = self.source.size()
        opening = self.source.read(0, 16)
        length = int.from_bytes(opening[:8], "little")
        self._start = 8 + length
        if size < 10:
            raise _damaged(self._title, f"it is truncated to {size} bytes" if size else "it is empty")
        if opening[8:].lstrip()[:1] not in (b"{", b"") or length > header.LONGEST:
            kinds = [
                f"it is {kind}, and" for magic, kind in _OTHER_FORMATS.items() if opening.startswith(magic)
            ]
            fault = f"it gives its header {length:,} bytes, so it is damaged or"
            raise _damaged(self._title, f"{kinds[0] if kinds else fault} not a safetensors file")
        if self._start > size:
            cause = f"it is truncated or damaged: it has {size:,} bytes, and gives its header {length:,}"
            raise _damaged(self._title, cause)
        text = self.source.read(8, length)
        try:
            return header.decode(text, size - self._start)
        except ValueError as error:
            raise _damaged(self._title, error) from None
        except header.NewerVersion as newer:
            raise CheckpointError(
                f"{self._title} is in format version {newer}, and this autotape reads up to version "
                f"{header.VERSION}. Upgrade autotape."
            ) from None

    def fill(self, name: str, array: Array, wanted: Container[str] | None) -> bool:
        """Reads a tensor into the array, and tells whether its checksum holds."""
        entry = self.entries[name]
        count, checksum = 0, entry.opening_checksum(name)
        for block in self._filled_blocks(name, array, wanted):
            count += block.size
            if entry.checksum is not None:
                checksum = crc32(block.data, checksum)
        if count != array.nbytes:
            raise _damaged(self._title, "it was truncated while it was being read")
        return entry.checksum in (None, checksum)

    def _filled_blocks(self, name: str, array: Array, wanted: Container[str] | None) -> Iterator[Array]:
        if self._fetcher:
            rest = array.reshape(-1).view(np.uint8)
            for piece in self._fetcher.pieces(name, wanted):
                block, rest = rest[: len(piece)], rest[len(piece) :]
                block[:] = np.frombuffer(piece, np.uint8)
                yield block
        else:
            for number, block in enumerate(files.blocks(array)):
                position = self._start + self.entries[name].start + number * files.BLOCK
                yield block[: self.source.read_into(position, block.data)]

    def close(self) -> None:
        self.source.close()
        if self._fetcher:
            self._fetcher.clear()


def _weight_map(fs: AbstractFileSystem, place: str, title: str) -> dict[str, str] | None:
    """The shard of each tensor, or None if the file is not an index."""
    # The length that starts a safetensors file has zero bytes, and JSON has none.
    if not places.split_query(place)[0].endswith(".json") or b"\0" in fs.cat_file(place, start=0, end=8):
        return None
    try:
        shards = dict(json.loads(fs.cat_file(place))["weight_map"].items())
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise _damaged(title, "it is not an index of shards, which is JSON with a 'weight_map'") from None
    for shard in shards.values():
        if not isinstance(shard, str) or re.search(r"^/|[:\\\0\ud800-\udfff]|(^|/)\.\.(/|$)", shard):
            raise _damaged(title, f"the shard {shard!r} is not a file within the index's folder")
    return shards


class Reader:
    """A safetensors file, or an index of shards. Only headers are read until a tensor is asked for.

    `shapes` and `dtypes` are dicts by name. bfloat16 opens as float32. The file stays open until `close`,
    the end of a `with` block, or the Reader's own end. If it is replaced meanwhile, `get` gives the old
    tensor or raises, and never gives the new one.
    """

    def __init__(self, path: Path) -> None:
        self._files: dict[str, _File] = {}
        self._path = os.fspath(path)
        self._title = urls.shown(self._path)
        fs, place = places.locate(path)
        with urls.discreet(self._path):
            try:
                self._file_of = self._open(fs, place)
            except BaseException:
                self.close()
                raise
        self._version = min((file.version for file in self._files.values()), default=0)
        self._entries = {name: file.entries[name] for name, file in self._file_of.items()}
        self._escaped = {name for file in self._files.values() for name in file.escaped}
        self.shapes: dict[str, Shape] = {
            name: e.shape[: len(e.shape) - e.is_pairs] for name, e in self._entries.items()
        }
        self.dtypes: dict[str, Any] = {name: entry.dtype for name, entry in self._entries.items()}

    def _open(self, fs: AbstractFileSystem, place: str) -> dict[str, _File]:
        """The file that holds each tensor."""
        if not fs.isfile(place):
            remedy = "It is a directory: see at.checkpoint.Manager." if fs.isdir(place) else "Check the path."
            raise MissingFileError(f"there is no file {self._title}. {remedy}")
        shards = _weight_map(fs, place, self._title)
        if shards is None:
            self._files[place] = _File(fs, place, self._title)
        for name, shard in (shards or {}).items():
            if shard not in self._files:
                title = f"the shard {shard!r} of {self._title}"
                if not fs.isfile(beside := places.beside(fs, place, shard)):
                    raise MissingFileError(f"{title} is missing. Put all shards beside the index.")
                self._files[shard] = _File(fs, beside, title)
            if name not in self._files[shard].entries:
                raise _damaged(self._title, f"its shard {shard!r} lacks {name!r}")
        homes = {name: file for file in self._files.values() for name in file.entries}
        return homes | {name: self._files[shard] for name, shard in (shards or {}).items()}

    def get(self, name: str) -> Tensor:
        """One tensor. Its checksum is verified, if the file has checksums."""
        return wrap(self._array(name))

    def _array(self, name: str) -> Array:
        return self._arrays([name], more_may_follow=True)[name]

    def _arrays(self, names: Iterable[str], more_may_follow: bool = False) -> dict[str, Array]:
        """Raises once, for all that are damaged."""
        entries = {name: self._entry(name) for name in names}
        arrays = {name: np.empty(entry.shape, entry.stored_dtype) for name, entry in entries.items()}
        homes = dict.fromkeys(self._file_of[name] for name in arrays)
        with urls.discreet(self._path), contextlib.ExitStack() as stack:
            for file in homes:
                stack.enter_context(file.source.blaming_changes())
            if wrong := self._fill(arrays, None if more_may_follow else arrays):
                listed = ", ".join(map(repr, wrong))
                raise _damaged(self._title, f"it is damaged, since the checksum is wrong for {listed}")
            for file in homes:
                if not file.version:  # otherwise the checksums have tied the tensors to the header
                    file.source.require_unchanged()
        return {name: _opened(array, self._entries[name]) for name, array in arrays.items()}

    def _fill(self, arrays: dict[str, Array], wanted: Container[str] | None) -> list[str]:
        """The names whose checksums are wrong."""

        def fill(name: str) -> bool:
            return self._file_of[name].fill(name, arrays[name], wanted)

        order = sorted(arrays, key=lambda name: (id(self._file_of[name]), self._entries[name].start))
        whole: Iterable[bool] = map(fill, order)
        if len(arrays) > 1 and any(
            a.nbytes > files.BLOCK // 16 and self._file_of[n].source.is_parallel for n, a in arrays.items()
        ):
            # Pools take no work once the interpreter is exiting.
            with (
                ThreadPoolExecutor(min(os.cpu_count() or 1, _READERS)) as pool,
                contextlib.suppress(RuntimeError),
            ):
                whole = pool.map(fill, order)
        is_whole = dict(zip(order, whole, strict=True))
        return [name for name in arrays if not is_whole[name]]

    def _entry(self, name: str) -> TensorEntry:
        if name not in self._entries:
            raise MissingTensorError(f"{self._title} has no tensor {name!r}. Its names are in Reader.shapes.")
        entry = self._entries[name]
        if entry.stored_dtype is None:
            raise CheckpointError(
                f"{name!r} in {self._title} is {entry.code!r}, which NumPy lacks. Convert the file."
            )
        return entry

    def close(self) -> None:
        for file in self._files.values():
            file.close()

    def __enter__(self) -> "Reader":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        if hasattr(self, "_files"):
            self.close()

    def __repr__(self) -> str:
        return f"<Reader of {self._title}: {len(self.shapes)} tensor(s)>"


def _opened(array: Array, entry: TensorEntry) -> Array:
    if entry.code == "BF16":  # the upper half of a float32
        wide = array.astype(np.uint32)
        wide <<= 16
        return wide.view(np.float32)
    return array.view(entry.dtype)[..., 0] if entry.is_pairs else array
