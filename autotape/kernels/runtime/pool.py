"""Launching kernels, and the threads that they run on.

A kernel is a native function of a block of arguments and a chunk number. Its result must not depend
on which thread runs a chunk, nor on how many chunks there are unless the data's size fixes that.
"""

import _thread
import contextlib
import ctypes
import functools
import os
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape.errors import ArgumentError
from autotape.kernels.runtime.building import BUILDING
from autotape.kernels.runtime.cores import count_in, usable_cores
from autotape.kernels.runtime.forks import at_fork
from autotape.kernels.runtime.native import tables
from autotape.kernels.runtime.native.tables import MAX_THREADS

Launch = Callable[..., int]
_METH_FASTCALL = 0x80
new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
# The work, in rough cycles, that is worth a chunk, and below which releasing the GIL is not.
_GRAIN, BRIEF = 24_000, 4_000

_threads: int | None = None
_pool: "_Pool | None" = None


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def fast_call(address: int) -> ctypes.Structure:
    """What Python needs to call this code. It must outlive the function."""
    return _MethodDefinition(b"kernel", address, _METH_FASTCALL, None)


class _Pool:
    def __init__(self) -> None:
        from autotape.kernels.runtime import loader

        def source() -> list[str]:
            from autotape.kernels.runtime.native import workers

            return workers.source()

        self.library = loader.load("runtime", source, ())
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # workers are in this code until the process ends
        loader.export(tables.PARALLEL, self.library.address(tables.PARALLEL))
        self.state = (ctypes.c_int64 * tables.SIZE).from_address(self.library.address("state"))
        self.started = 0
        self.kernels: list[Loaded] = []
        self._definitions = {
            name: fast_call(self.library.address(name))
            for name in ("launch", "prepared", "by_layout", "probe", "shortcut", "summarise")
        }
        self.launch: Launch = self.function("launch", np.ndarray)
        at_fork(after_in_child=self.restart)
        self.restart()

    def function(self, name: str, bound: Any) -> Any:
        """One of the runtime's native functions as a Python function, whose first argument is `bound`."""
        return new_function(ctypes.addressof(self._definitions[name]), bound, None)

    def resize(self) -> None:
        wanted = get_num_threads() - 1
        # With more threads than cores, one that spins keeps another from its work.
        self.state[tables.PATIENCE] = 400_000 if wanted < usable_cores() else 2_000
        work = ctypes.CFUNCTYPE(None, ctypes.c_int64)(self.library.address("work"))
        with contextlib.suppress(RuntimeError):  # the system refuses more threads; the caller does the work
            while self.started < wanted:
                self.state[tables.SLOTS + tables.SLOT_SIZE * self.started + 1] = _held_lock()
                _thread.start_new_thread(work, (self.started,))
                self.started += 1
        self.state[tables.WORKERS] = min(wanted, self.started)

    def restart(self) -> None:
        """A forked child has the parent's state, but none of its workers."""
        ctypes.memset(self.state, 0, ctypes.sizeof(self.state))
        self.started = 0
        self.state[tables.CALLER_LOCK] = _held_lock()
        self.resize()


def _held_lock() -> int:
    """A lock to sleep on: taking it blocks until another thread releases it."""
    lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))()
    acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
    acquire(("PyThread_acquire_lock", ctypes.pythonapi))(lock, 1)
    return int(lock)


def get_num_threads() -> int:
    """How many threads the kernels use, the calling one included."""
    global _threads
    if _threads is None:
        setting = os.environ.get("AUTOTAPE_NUM_THREADS", "").strip()
        if setting:
            _threads = _checked(int(setting) if setting.isdecimal() else setting, "AUTOTAPE_NUM_THREADS")
        else:
            _threads = min(count_in("OMP_NUM_THREADS") or MAX_THREADS, usable_cores(), MAX_THREADS)
    return _threads


def set_num_threads(count: int) -> None:
    """Set how many threads the kernels use. Results are the same to the bit for any count."""
    global _threads
    with BUILDING:
        _threads = _checked(count, "the number of threads")
        if _pool:
            _pool.resize()


def _checked(count: Any, what: str) -> int:
    if not isinstance(count, int | np.integer) or not 1 <= count <= MAX_THREADS:
        raise ArgumentError(f"{what} must be an integer from 1 to {MAX_THREADS}, not {count!r}")
    return int(count)


class Loaded:
    """The function `entry` of some LLVM modules, which stays in memory for as long as this object does."""

    def __init__(self, description: str, sources: Callable[[], Sequence[str]]) -> None:
        start()
        from autotape.kernels.runtime import loader

        self._library = loader.load(description, sources, ["entry"])
        self.address = self._library.address("entry")


_loaded = weakref.WeakValueDictionary[str, Loaded]()


def load(description: str, sources: Callable[[], Sequence[str]]) -> Loaded:
    """Those who need the same code at one time share it."""
    return _loaded.get(description) or _loaded.setdefault(description, Loaded(description, sources))


def kernel(description: str, sources: Callable[[], Sequence[str]]) -> tuple[int, Launch]:
    """Load for good the function `entry` of some LLVM modules: its address, and a function that runs it.

    That function is `launch(chunks, *arguments)`. Zero chunks means one, without releasing the GIL.
    """
    pool = start()
    pool.kernels.append(loaded := load(description, sources))
    return loaded.address, functools.partial(pool.launch, loaded.address)


class NativeCall(NamedTuple):
    """A kernel with its first arguments. The results and the operands follow, all contiguous."""

    address: int
    chunks: int
    leading: tuple[Any, ...]  # integers and arrays
    cycles: float
    may_fail: bool = False  # it then takes a program's error record before all else
    owner: object = None  # of code that is freed with its last user

    def launch(self, *arrays: Any) -> None:
        start().launch(self.address, self.chunks, *self.leading, *arrays)


def start() -> _Pool:
    global _pool
    if _pool is None:
        with BUILDING:
            _pool = _pool or _Pool()
    return _pool


def chunks_for(cycles: float, most: int) -> int:
    """How many chunks to launch for this much work, if it can be cut into `most` parts."""
    if cycles < 2 * _GRAIN:
        return int(cycles > BRIEF)
    return min(int(cycles // _GRAIN), most, 8 * get_num_threads())
