"""The native function of a program while it is written: its table of addresses, its calls and its exits.

Its arguments are that table, the outputs, the inputs and the arena. It returns 0, or `FAILED` with the
details at the start of the arena, or -1 with a Python exception set.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from llvmlite import ir

from autotape.compiler.cpu.clock import emit_lap
from autotape.compiler.cpu.kernel import emit_kernel, interface
from autotape.compiler.lowering.attribution import Group
from autotape.compiler.lowering.expressions import Buffer
from autotape.compiler.lowering.failures import CHECKING
from autotape.compiler.lowering.steps import Kernel, Native
from autotape.kernels.codegen.builder import (
    ADDRESS,
    BOOL,
    BYTE,
    INT32,
    INT64,
    Cell,
    Code,
    Lanes,
    Pointer,
    llvm_type,
    new_module,
)
from autotape.kernels.runtime.native.c_api import call_entry, call_parallel

FAILED = 1
TABLE_WORD = 3  # of the arena's header. It has the address of the table of stacks.
_WORD = llvm_type(INT64)
_CYCLES_BETWEEN_SIGNAL_CHECKS = 50_000_000


class Function:
    """`table` has the addresses that it needs, and `kept` what they point to."""

    def __init__(self, arrays: int) -> None:
        self.module = new_module()
        self.table = [0]  # first the address of the clock's counters, if it is on
        self.groups: list[Group] = []  # in the order of those counters
        self.kept: list[Any] = []
        self._functions: dict[Any, Any] = {}
        self._slots: dict[Any, int] = {}
        code, block, _ = Code.entry(self.module, "entry")
        self.code, self._table = code, code.pointer(block[0], INT64)
        self.arrays = [code.pointer(block[1 + i], BYTE) for i in range(arrays)]
        self.arena = code.pointer(block[1 + arrays], BYTE)
        self._words = code.scratch(INT64, 256)
        self._budget = Cell(code.integer(_CYCLES_BETWEEN_SIGNAL_CHECKS))
        self.arena.view(INT64)[0] = 0
        self.stack_table = code.pointer(self.arena.view(INT64)[TABLE_WORD], INT64)
        self._lap = emit_lap(self.module)
        self.lap(None)
        self._start, rest = code.builder.block, code.builder.append_basic_block()
        code.builder.branch(rest)
        code.builder.position_at_end(rest)

    def at_start(self) -> AbstractContextManager[None]:
        """What is emitted inside runs before all else."""
        return self.code.builder.goto_block(self._start)

    def lap(self, group: Group | None) -> None:
        """Charges the time since the last lap to the group."""
        self.groups += [group] if group else []
        self.code.builder.call(
            self._lap, [self._table[0].ir, self.code.integer(len(self.groups) if group else 0).ir]
        )

    def address(self, key: Any, address: int, owner: Any = None) -> Lanes:
        if key not in self._slots:
            self._slots[key] = len(self.table)
            self.table.append(address)
            self.kept.append(owner)
        return self._table[self._slots[key]]

    def block(self, words: Sequence[Lanes | Pointer | int], private: bool = False) -> Pointer:
        """The arguments of a call. A private block does not escape, so it can live in registers."""
        block = self.code.scratch(INT64, len(words)) if private or len(words) > 256 else self._words
        for position, word in enumerate(words):
            block[position] = word.as_integer() if isinstance(word, Pointer) else word
        return block

    def launch(self, kernel: Kernel, place: Callable[[Buffer, int], Pointer], inline: bool) -> None:
        code, (key, bases) = self.code, interface(kernel)
        inline = inline and kernel.loops.chunks == 1 and kernel.loops.cycles < 1000
        if (key, inline) not in self._functions:
            function = emit_kernel(self.module, f"kernel{len(self._functions)}", kernel, bases)
            function.attributes.add("alwaysinline" if inline else "noinline")
            self._functions[key, inline] = function
        entry = self._functions[key, inline]
        block = self.block([self.arena, *[place(buffer, base) for buffer, base in bases.items()]], inline)
        if kernel.loops.chunks > 1:
            call_parallel(Lanes(code, code.builder.ptrtoint(entry, _WORD), INT64), block, kernel.loops.chunks)
        else:
            code.builder.call(entry, [code.builder.bitcast(block.ir, ADDRESS), code.integer(0).ir])
        if any(node.kind in CHECKING for node in kernel.nodes):
            self.leave_if(self.arena.view(INT64)[0] != 0, FAILED)

    def call(self, step: Native, arguments: Sequence[Pointer | int]) -> None:
        entry = self.address(step.address, step.address, step.owner)
        block = self.block([self.arena, *arguments] if step.may_fail else arguments)
        if step.chunks > 1:
            call_parallel(entry, block, step.chunks)
        else:
            call_entry(entry, block, 0)
        if step.may_fail:
            self.leave_if(self.arena.view(INT64)[0] != 0, FAILED)

    def leave_if(self, condition: Lanes, status: int) -> None:
        with self.code.when(condition, likely=False):
            self.code.finish(status)

    def fail_if(self, condition: Lanes, kind: int, value: Lanes | int, limit: int) -> None:
        """With an error record: see failures.py."""
        with self.code.when(condition, likely=False):
            record = self.arena.view(INT64)
            record[0], record[1], record[2] = kind, value, limit
            self.code.finish(FAILED)

    def in_python(self, failed: Callable[[], Lanes]) -> None:
        """Emit calls that need the GIL, and leave with their exception if they say that they failed."""
        state = self.code.call("PyGILState_Ensure", llvm_type(INT32))
        outcome = failed()
        self.code.call("PyGILState_Release", ir.VoidType(), state)
        self.leave_if(outcome, -1)

    def come_up_for_air(self, cycles: float) -> None:
        """Lets Ctrl-C stop a long loop."""
        code, budget = self.code, self._budget
        budget.value -= int(min(cycles, _CYCLES_BETWEEN_SIGNAL_CHECKS))
        with code.when(budget.value < 0, likely=False):
            budget.value = _CYCLES_BETWEEN_SIGNAL_CHECKS
            self.in_python(lambda: Lanes(code, code.call("PyErr_CheckSignals", llvm_type(INT32)), INT32) != 0)

    def copy(self, target: Pointer, source: Pointer, nbytes: int) -> None:
        if nbytes:
            arguments = target.ir, source.ir, self.code.integer(nbytes).ir, self.code.constant(False, BOOL).ir
            self.code.call("llvm.memcpy.p0.p0.i64", ir.VoidType(), *arguments)
