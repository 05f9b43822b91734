"""The clock that every program carries, so that a profile times the very code that otherwise runs."""

from typing import Any

from llvmlite import ir

from autotape.kernels.codegen.builder import INT64, Code, Lanes, llvm_type


def emit_lap(module: Any) -> Any:
    """A function of the counters' address, which is zero while the clock is off, and of a row.

    Row 0 holds the time of the last lap. Each other row counts laps and their nanoseconds.
    """
    word = llvm_type(INT64)
    code = Code.define(module, "lap", ir.VoidType(), word, word, internal=True)
    code.builder.function.attributes.add("noinline")
    address, row = (Lanes(code, argument, INT64) for argument in code.builder.function.args)
    with code.when(address != 0, likely=False):
        counters, now = code.pointer(address, INT64), code.nanoseconds()
        counters[row * 2] += 1
        counters[row * 2 + 1] += now - counters[1]
        counters[1] = now
    code.builder.ret_void()
    return code.builder.function
