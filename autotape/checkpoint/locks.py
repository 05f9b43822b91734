"""Keeps a second writer out of a folder while a save is under way."""

import contextlib
import os
import sys
from collections.abc import Iterator

from fsspec.implementations.local import LocalFileSystem

from autotape.checkpoint import urls
from autotape.checkpoint.errors import CheckpointError
from autotape.checkpoint.files import make_folder
from autotape.checkpoint.places import locate

if sys.platform != "win32":
    import fcntl

_writers: dict[tuple[int, type, str], object] = {}


@contextlib.contextmanager
def sole_writer(directory: str) -> Iterator[bool]:
    """Raises if another writer is at work. Tells whether that holds for other processes too."""
    fs, folder = locate(directory)
    is_local = isinstance(fs, LocalFileSystem)
    name = os.path.normcase(os.path.realpath(folder)) if is_local else folder
    key, token = (os.getpid(), type(fs), name), object()
    try:
        if _writers.setdefault(key, token) is not token:
            raise _busy(directory)
        with contextlib.ExitStack() as stack:
            yield is_local and _lock(folder, stack)
    finally:
        if _writers.get(key) is token:
            del _writers[key]


def _lock(folder: str, stack: contextlib.ExitStack) -> bool:
    """The system releases the lock of a process that is killed, so none goes stale."""
    if sys.platform == "win32":
        return False
    make_folder(folder)
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise _busy(folder) from None
    except OSError:  # a file system without locks
        return False
    stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # closing would leave it with a forked child
    return True


def _busy(directory: str) -> CheckpointError:
    return CheckpointError(
        f"another Manager is saving in {urls.shown(directory)}, so nothing was saved. Give each run a folder "
        "of its own."
    )
