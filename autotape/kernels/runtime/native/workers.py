"""The native half of the runtime: the workers that share a kernel's chunks.

One job runs at a time. Its chunks are claimed from one word that holds the range still to do: the
caller takes them from the front and workers from the back, so each tends to see the same memory
again, and the caller never waits for a worker that has not woken. A caller that finds the pool busy
runs all its chunks alone. Whoever waits, for a job or for its last chunk, spins briefly and then sleeps.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir

from autotape.kernels.codegen.builder import BOOL, INT32, INT64, Code, Lanes, Pointer, llvm_type, new_module
from autotape.kernels.runtime.native import elementwise_shortcut, launch, probe, summarise, tables
from autotape.kernels.runtime.native.c_api import VOID, WORD, call_entry


def source() -> list[str]:
    module = new_module()
    state = ir.GlobalVariable(module, ir.ArrayType(WORD, tables.SIZE), "state")
    state.initializer, state.align = ir.Constant(state.value_type, None), 128
    _define_drain(module, state)
    _define_parallel(module, state)
    _define_work(module, state)
    summarise.define(module)
    launch.define(module)
    probe.define(module)
    elementwise_shortcut.define(module)
    return [str(module)]


def _load(place: Pointer) -> Lanes:
    return Lanes(place.code, place.code.builder.load_atomic(place.ir, "seq_cst", 8), INT64)


def _atomic(place: Pointer, how: str, value: Lanes | int) -> Lanes:
    """A read-modify-write, which gives the old value."""
    code = place.code
    return Lanes(code, code.builder.atomic_rmw(how, place.ir, code.integer(value).ir, "seq_cst"), INT64)


def _compare_and_swap(place: Pointer, expected: Lanes | int, new: Lanes | int) -> Lanes:
    code = place.code
    outcome = code.builder.cmpxchg(place.ir, code.integer(expected).ir, code.integer(new).ir, "seq_cst")
    return Lanes(code, code.builder.extract_value(outcome, 1), BOOL)


def _spin(state: Pointer, waiting: Callable[[], Lanes]) -> None:
    """Wait until `waiting()` fails, or patience ends.

    It never yields: Linux makes that cost the rest of the time slice, which halves our share of a busy core.
    """
    code = state.code
    deadline = code.nanoseconds() + _load(state + tables.PATIENCE)
    with code.repeat(lambda: waiting() & (code.nanoseconds() < deadline)):
        if llvm.get_process_triple().startswith("x86"):
            code.call("llvm.x86.sse2.pause", VOID)


def _sleep_on(lock: Lanes) -> None:
    lock.code.call("PyThread_acquire_lock", llvm_type(INT32), lock.ir, lock.code.constant(1, INT32).ir)


def _wake(lock: Lanes) -> None:
    lock.code.call("PyThread_release_lock", VOID, lock.ir)


def _nothing_left(state: Pointer) -> Lanes:
    pending = _load(state + tables.RANGE)
    return (pending >> 32) >= (pending & 0xFFFFFFFF)


def _define_drain(module: Any, shared: Any) -> None:
    code = Code.define(module, "drain", VOID, llvm_type(BOOL), internal=True)
    state, from_front = Pointer(code, shared, INT64), Lanes(code, code.builder.function.args[0], BOOL)
    with code.repeat(lambda: ~_nothing_left(state)):
        pending = _load(state + tables.RANGE)
        front, back = pending >> 32, pending & 0xFFFFFFFF
        rest = from_front.select(pending + (1 << 32), pending - 1)
        with code.when(front < back), code.when(_compare_and_swap(state + tables.RANGE, pending, rest)):
            # The job is read only now: it cannot be replaced while one of its chunks is unfinished.
            entry, block = state[tables.ENTRY], code.pointer(state[tables.BLOCK], INT64)
            call_entry(entry, block, from_front.select(front, back - 1))
            with code.when(_atomic(state + tables.UNFINISHED, "sub", 2) == 3):
                _wake(state[tables.CALLER_LOCK])
    code.builder.ret_void()


def _define_parallel(module: Any, shared: Any) -> None:
    code = Code.define(module, tables.PARALLEL, VOID, WORD, WORD, WORD)
    state = Pointer(code, shared, INT64)
    entry, block, chunks = (Lanes(code, argument, INT64) for argument in code.builder.function.args)
    workers = _load(state + tables.WORKERS).at_most(chunks - 1)
    with code.when(workers > 0), code.when(_compare_and_swap(state + tables.BUSY, 0, 1)):
        state[tables.ENTRY], state[tables.BLOCK], state[tables.UNFINISHED] = entry, block, chunks * 2
        _atomic(state + tables.RANGE, "xchg", chunks)
        with code.loop(0, workers) as worker:
            slot = state + tables.SLOTS + worker * tables.SLOT_SIZE
            with code.when(_load(slot) == 1), code.when(_compare_and_swap(slot, 1, 0)):
                _wake(slot[1])
        code.call("drain", None, code.constant(True, BOOL).ir)
        with code.when(_load(state + tables.UNFINISHED) != 0):
            _spin(state, lambda: _load(state + tables.UNFINISHED) != 0)
            with code.when(_atomic(state + tables.UNFINISHED, "or", 1) != 0):
                _sleep_on(state[tables.CALLER_LOCK])
        _atomic(state + tables.BUSY, "xchg", 0)
        code.builder.ret_void()
    with code.loop(0, chunks) as chunk:
        call_entry(entry, code.pointer(block, INT64), chunk)
    code.builder.ret_void()


def _define_work(module: Any, shared: Any) -> None:
    """A worker's whole life. Its slot holds a flag that says it is asleep, and the lock that it sleeps on."""
    code = Code.define(module, "work", VOID, WORD)
    state, number = Pointer(code, shared, INT64), Lanes(code, code.builder.function.args[0], INT64)
    slot = state + tables.SLOTS + number * tables.SLOT_SIZE
    with code.repeat(lambda: code.constant(True, BOOL)):
        # A job that arrives just as the worker falls asleep is done without it.
        _atomic(slot, "xchg", 1)
        _sleep_on(slot[1])
        _spin(state, lambda: _nothing_left(state))
        with code.repeat(lambda: ~_nothing_left(state) & (number < _load(state + tables.WORKERS))):
            code.call("drain", None, code.constant(False, BOOL).ir)
            _spin(state, lambda: _nothing_left(state))
    code.builder.ret_void()
