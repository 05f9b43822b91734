"""The header of a safetensors file, and what autotape adds. docs/checkpoints.md specifies the format."""

import json
import math
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape.core.tensor import Array, Shape

VERSION = 2
METADATA = "__metadata__"
LONGEST = 100_000_000  # the format's own limit
_FORMAT, _TENSORS, _CHECKSUM = "autotape.format", "autotape.tensors", "autotape.crc32"
_ESCAPED = "autotape.escaped"
_STORED = {
    "BOOL": "?", "U8": "u1", "I8": "i1", "U16": "<u2", "I16": "<i2", "U32": "<u4", "I32": "<i4", "U64": "<u8",
    "I64": "<i8", "F16": "<f2", "F32": "<f4", "F64": "<f8",
}  # fmt: skip
_CODES = {np.dtype(name): code for code, name in _STORED.items()}
# Those that we read but do not write
_STORED |= {"BF16": "<u2", "C64": "<c8"}


class NewerVersion(Exception):
    pass


class Note(NamedTuple):
    """What a restore needs to know of a tensor, beside its name."""

    attribute: str = ""  # "tensor", "array" or "number", for an attribute of a module
    alias: str = ""  # for an optimiser's state: its name in a tree without the Variable that it is for


class TensorEntry(NamedTuple):
    """One tensor as it lies in the file."""

    code: str
    shape: Shape
    start: int  # in bytes, from the end of the header
    stop: int
    is_pairs: bool = False  # complex, with the two parts along a last axis
    checksum: int | None = None
    note: Note = Note()

    @property
    def stored_dtype(self) -> np.dtype[Any] | None:
        return np.dtype(_STORED[self.code]) if self.code in _STORED else None

    @property
    def dtype(self) -> Any:
        """The dtype that it opens as, or its code if NumPy has none."""
        stored = np.dtype(np.float32) if self.code == "BF16" else self.stored_dtype
        return self.code if stored is None else np.result_type(stored, 1j if self.is_pairs else stored)

    def opening_checksum(self, name: str) -> int:
        """The checksum covers the name, dtype and shape too, so that it notices damage to the header."""
        text = f"{name}\n{self.code}\n{','.join(map(str, self.shape))}\n{int(self.is_pairs)}\n"
        return zlib.crc32(text.encode())


def can_store(dtype: np.dtype[Any]) -> bool:
    return dtype in _CODES or dtype in (np.complex64, np.complex128)


def lay_out(arrays: Mapping[str, Array], notes: Mapping[str, Note]) -> dict[str, TensorEntry]:
    """Wider elements go first, which keeps every tensor aligned."""
    entries, start = {}, 0
    for name, array in sorted(arrays.items(), key=lambda item: -item[1].real.itemsize):
        pairs = array.dtype.kind == "c"
        code, shape = _CODES[array.real.dtype], array.shape + (2,) * pairs
        entries[name] = TensorEntry(code, shape, start, start + array.nbytes, pairs, note=notes[name])
        start += array.nbytes
    return entries


def encode(entries: Mapping[str, TensorEntry], escaped: Sequence[str]) -> bytes:
    """With its length in front. That does not depend on the checksums, so it can be rewritten in place."""
    notes = {
        name: {"crc32": f"{entry.checksum or 0:08x}"}
        | {key: value for key, value in {"complex": entry.is_pairs, **entry.note._asdict()}.items() if value}
        for name, entry in entries.items()
    }
    metadata = {_FORMAT: str(VERSION), _TENSORS: json.dumps(notes, separators=(",", ":"), ensure_ascii=False)}
    if escaped:
        metadata[_ESCAPED] = json.dumps(escaped)
    header: dict[str, object] = {METADATA: metadata | {_CHECKSUM: _checksum_of(metadata)}}
    for name, entry in entries.items():
        header[name] = {"dtype": entry.code, "shape": entry.shape, "data_offsets": [entry.start, entry.stop]}
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def _checksum_of(metadata: Mapping[str, str]) -> str:
    text = f"{metadata[_FORMAT]}\n{metadata[_TENSORS]}"
    return f"{zlib.crc32(text.encode()):08x}"


def _version(metadata: Mapping[str, str]) -> int:
    # Damage to one of our keys must not make the file pass for one that has no checksums.
    if _FORMAT not in metadata and _TENSORS not in metadata:
        return 0
    text = metadata[_FORMAT]
    if not isinstance(text, str) or not re.fullmatch("[1-9][0-9]{0,8}", text):
        raise ValueError(f"its format version is {text!r:.40}")
    # Every version after the first has this checksum, which tells a newer file from a damaged digit.
    if (text != "1" or _CHECKSUM in metadata) and metadata.get(_CHECKSUM) != _checksum_of(metadata):
        raise ValueError(f"its metadata, which gives format version {text}, fails its checksum")
    if int(text) > VERSION:
        raise NewerVersion(int(text))
    return int(text)


def decode(text: bytes, data_size: int) -> tuple[int, dict[str, TensorEntry], set[str]]:
    """The format version, which is 0 for another library's file, the tensors, and the escaped attributes.

    Raises ValueError, with the cause, unless they exactly fill the next `data_size` bytes.
    """
    try:
        header = json.loads(text.decode())
        metadata = header.pop(METADATA, None) or {}
        version = _version(metadata)
        notes = json.loads(metadata[_TENSORS]) if version else dict.fromkeys(header)
        if version and None in notes.values():
            raise ValueError("a tensor has no checksum")
        entries = {name: _entry(name, fields, notes.pop(name)) for name, fields in header.items()}
        escaped = set(json.loads(metadata.get(_ESCAPED, "[]")))
        if notes:
            raise ValueError(f"it lacks the tensor {next(iter(notes))!r}")
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"its header is damaged ({cause})") from None
    end = 0
    for name, entry in sorted(entries.items(), key=lambda item: (item[1].start, item[1].stop)):
        if entry.start != end:
            raise ValueError(
                f"its header is damaged ({name!r} does not start where the tensor before it ends)"
            )
        end = entry.stop
    if end != data_size:
        fault = "it is truncated" if end > data_size else "it is longer than it should be"
        raise ValueError(f"{fault}: its tensors take {end:,} bytes, and {data_size:,} follow the header")
    return version, entries, escaped


def _entry(name: str, fields: Any, note: Any) -> TensorEntry:
    name.encode()  # JSON can spell half of a surrogate pair, which is not text
    (start, stop), shape = fields["data_offsets"], tuple(fields["shape"])
    entry = TensorEntry(str(fields["dtype"]), shape, start, stop)
    if note is not None:
        if not re.fullmatch("[0-9a-f]{8}", note["crc32"]):
            raise ValueError(f"the checksum of {name!r} is {note['crc32']!r}")
        entry = entry._replace(is_pairs=note.get("complex", False) is True, checksum=int(note["crc32"], 16))
        entry = entry._replace(note=Note(*[str(note.get(key, "")) for key in Note._fields]))
    if len(shape) > 64 + entry.is_pairs:  # first, since the product of many sizes takes minutes
        raise ValueError(f"{name!r} has {len(shape):,} axes, and NumPy allows 64")
    stored = entry.stored_dtype
    if (
        not all(type(number) is int and number >= 0 for number in (*shape, start, stop))
        or (
            stop < start or note is not None
            if stored is None
            else stop - start != math.prod(shape) * stored.itemsize
        )
        or math.prod(filter(None, shape)) >= 2**60  # NumPy's limit, which a size of 0 would hide
        or (entry.is_pairs and (shape[-1:] != (2,) or entry.code not in ("F32", "F64")))
    ):
        raise ValueError(f"the dtype, shape and size of {name!r} do not agree")
    return entry
