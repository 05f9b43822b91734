"""Runs work that may never end: an iteration to a fixed tolerance does not, at a large enough input."""

import ctypes
import functools
import threading
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from autotape.context import carried

P = ParamSpec("P")
T = TypeVar("T")


class Watchdog:
    """The work runs in a thread of its own, and must keep calling what the watchdog is `fed_by`."""

    def __init__(self, patience: float) -> None:
        self._patience, self._fed_at = patience, time.monotonic()

    def fed_by(self, function: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(function, updated=())
        def feeding(*args: P.args, **kwargs: P.kwargs) -> T:
            self._fed_at = time.monotonic()
            return function(*args, **kwargs)

        return feeding

    def finishes(self, work: Callable[[], None]) -> bool:
        errors: list[BaseException] = []

        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                errors.append(error)

        thread = threading.Thread(target=carried(guarded), daemon=True)
        thread.start()
        try:
            while thread.is_alive() and (left := self._fed_at + self._patience - time.monotonic()) > 0:
                thread.join(left)
        finally:
            if is_stuck := thread.is_alive():  # native code cannot be stopped, and is left to run
                ident, stop = ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, stop)
                thread.join(1)
        if errors and not is_stuck:
            raise errors[0]
        return not is_stuck
