"""Finds the functions that object code calls. LLVM would leave a missing one as a jump to address 0."""

import ctypes
import functools
import struct
import sys
from collections.abc import Iterator

from llvmlite import binding as llvm

from autotape.errors import AutotapeError

# Windows has these under other names.
_ALIASES = {"hypotf": "_hypotf"}
_MACH_O = b"\xcf\xfa\xed\xfe"


def resolve(code: bytes) -> None:
    """Tells LLVM where each is, or raises."""
    if missing := [name for name in undefined(code) if not _is_provided(name)]:
        raise AutotapeError(
            f"a kernel calls {', '.join(missing)}, which neither Python nor this system's C library has. "
            "Please report this, with the output of `python -m autotape`."
        )


def undefined(code: bytes) -> list[str]:
    """By their names in C. Code is in Mach-O format on macOS, and in ELF on all others, Windows too."""
    if code.startswith(_MACH_O):
        return [name.removeprefix("_") for name in _in_mach_o(code)]
    return [name for name in _in_elf(code) if name != "_GLOBAL_OFFSET_TABLE_"]  # the linker's own


def _in_elf(code: bytes) -> Iterator[str]:
    start, size, count = struct.unpack_from("<40xQ10xHH", code)
    sections = [struct.unpack_from("<4xI16xQQI", code, start + i * size) for i in range(count)]
    for kind, offset, length, names in sections:
        for name, section in struct.iter_unpack("<I2xH16x", code[offset:][:length] if kind == 2 else b""):
            if name and not section:
                yield _text_at(code, sections[names][1] + name)


def _in_mach_o(code: bytes) -> Iterator[str]:
    place = 32
    for _ in range(*struct.unpack_from("<16xI", code)):
        kind, size, offset, count, names = struct.unpack_from("<5I", code, place)
        for name, flags in struct.iter_unpack("<IB11x", code[offset:][: 16 * count] if kind == 2 else b""):
            if flags == 1:  # external, and in no section
                yield _text_at(code, names + name)
        place += size


def _text_at(code: bytes, start: int) -> str:
    return code[start : code.index(0, start)].decode()


def _is_provided(name: str) -> bool:
    return _is_in_a_library(name) or bool(llvm.address_of_symbol(name))


@functools.cache
def _is_in_a_library(name: str) -> bool:
    names = ("ucrtbase", "ntdll") if sys.platform == "win32" else (None,)  # ntdll has the stack probe
    for library in (ctypes.pythonapi, *map(ctypes.CDLL, names)):
        for own in (name, _ALIASES.get(name, name)):
            if hasattr(library, own):
                llvm.add_symbol(name, ctypes.cast(library[own], ctypes.c_void_p).value)
                return True
    return False
