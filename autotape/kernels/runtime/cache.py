"""The disk cache of object code. Whatever goes wrong here costs a recompile, and nothing else.

A file is the SHA-256 of its key and payload, followed by the payload.
"""

import contextlib
import hashlib
import os
import stat
import sys
import threading
from pathlib import Path

import platformdirs

from autotape.errors import ArgumentError

_SUFFIX = ".atcode"
_DEFAULT_LIMIT_MB = 512
_bytes_until_trim = 0


def directory() -> Path:
    """The chosen folder, or if others can write there, one of this user's own inside it."""
    chosen = os.environ.get("AUTOTAPE_CACHE_DIR") or platformdirs.user_cache_dir("autotape", appauthor=False)
    folder = Path(os.path.expanduser(chosen))
    with contextlib.suppress(OSError):
        if not _is_private(folder.stat()):
            return folder / f"user-{os.geteuid()}"
    return folder


def _is_private(status: os.stat_result) -> bool:
    """Whether only this user and the administrator can change it. Whoever can, chooses the code that runs."""
    if sys.platform == "win32":  # which has access lists, and no owner in `status`
        return True
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _make_folder(folder: Path) -> None:
    if not folder.exists():
        _make_folder(folder.parent)
        folder.mkdir(0o700, exist_ok=True)


def limit() -> int:
    """The size in bytes beyond which the files used longest ago are deleted."""
    setting = os.environ.get("AUTOTAPE_CACHE_LIMIT_MB") or _DEFAULT_LIMIT_MB
    try:
        return int(float(setting) * 2**20)
    except (ValueError, OverflowError):
        raise ArgumentError(f"AUTOTAPE_CACHE_LIMIT_MB must be a number, not {setting!r}") from None


def load(key: str) -> bytes | None:
    path = directory() / f"{key}{_SUFFIX}"
    try:
        if not _is_private(path.parent.stat()):
            return None
        with path.open("rb") as file:
            content = file.read() if _is_private(os.fstat(file.fileno())) else b""
    except OSError:
        return None
    if content[:32] != _checksum(key, content[32:]):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return content[32:]


def store(key: str, payload: bytes) -> None:
    global _bytes_until_trim
    folder = directory()
    draft = folder / f"draft-{os.getpid()}-{threading.get_ident()}-{os.urandom(4).hex()}{_SUFFIX}"
    try:
        _make_folder(folder)
        if not _is_private(folder.stat()):
            return
        draft.touch(0o600, exist_ok=False)
        draft.write_bytes(_checksum(key, payload) + payload)
        draft.replace(folder / f"{key}{_SUFFIX}")
    except OSError:
        with contextlib.suppress(OSError):
            draft.unlink()
    _bytes_until_trim -= len(payload)
    if _bytes_until_trim < 0:
        _bytes_until_trim = limit() // 16
        trim(limit() - _bytes_until_trim)


def files() -> list[tuple[float, int, Path]]:
    """(time of last use, size, path) of each of our files, oldest first."""
    found = []
    with contextlib.suppress(OSError):
        for path in directory().glob(f"*{_SUFFIX}"):
            with contextlib.suppress(OSError):
                status = path.stat()
                found.append((status.st_mtime, status.st_size, path))
    return sorted(found)


def trim(size: int) -> None:
    listed = files()
    total = sum(length for _, length, _ in listed)
    for _, length, path in listed:
        if total <= size and size:
            break
        with contextlib.suppress(OSError):
            path.unlink()
        total -= length


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()
