"""The native function of a program while it is written: its table of addresses, its calls and its exits.

Its arguments are that table, the outputs, the inputs and the arena. It returns 0, or `FAILED` with the
details at the start of the arena, or -1 with a Python exception set.
"""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from llvmlite import ir

from autotape.compiler.cpu.clock import emit_lap
from autotape.compiler.cpu.kernel import emit_kernel, interface
from autotape.compiler.cpu.sized_code import SizedCode
from autotape.compiler.lowering.attribution import Group
from autotape.compiler.lowering.expressions import Buffer
from autotape.compiler.lowering.steps import Kernel
from autotape.kernels.codegen.builder import (
    BYTE,
    INT32,
    INT64,
    Cell,
    Lanes,
    Pointer,
    llvm_type,
    new_module,
)

FAILED = 1
TABLE_WORD = 3  # of the arena's header. It has the address of the table of stacks.
_WORD = llvm_type(INT64)
_CYCLES_BETWEEN_SIGNAL_CHECKS = 50_000_000


class Function:
    """`table` has the addresses that it needs, and `kept` what they point to."""

    def __init__(self, arena_position: int) -> None:
        self.module = new_module()
        self.table = [0]  # first the address of the clock's counters, if it is on
        self.groups: list[Group] = []  # in the order of those counters
        self.kept: list[Any] = []
        self._functions: dict[Any, Any] = {}
        self._constants: dict[Any, list[int]] = {}  # of the first kernel of each kind
        self._slots: dict[Any, int] = {}
        code, block, _ = SizedCode.entry(self.module, "entry")
        self.code, self._table = code, code.pointer(block[0], INT64)
        code.take_sizes_from(self._table, lambda size: self._slot(size.serial, size))
        self.arguments, self.arena = block, code.pointer(block[arena_position], BYTE)
        self.clock = self._table[0]
        self._words = code.scratch(INT64, 256)
        self._budget = Cell(code.integer(_CYCLES_BETWEEN_SIGNAL_CHECKS))
        self.arena.view(INT64)[0] = 0
        self.stack_table = code.pointer(self.arena.view(INT64)[TABLE_WORD], INT64)
        self._lap = emit_lap(self.module)
        self.lap(0)
        self._start, rest = code.builder.block, code.builder.append_basic_block()
        code.builder.branch(rest)
        code.builder.position_at_end(rest)

    def at_start(self) -> AbstractContextManager[None]:
        """What is emitted inside runs before all else."""
        return self.code.builder.goto_block(self._start)

    def row_for(self, group: Group) -> int:
        self.groups.append(group)
        return len(self.groups)

    def lap(self, row: Lanes | int) -> None:
        """Charges the time since the last lap to a group's row."""
        self.code.builder.call(self._lap, [self.clock.ir, self.code.integer(row).ir])

    def address(self, key: Any, address: int, owner: Any = None) -> Lanes:
        return self._table[self._slot(("address", key), address, owner)]

    def _slot(self, key: Any, address: Any, owner: Any = None) -> int:
        if key not in self._slots:
            self._slots[key] = len(self.table)
            self.table.append(address)
            self.kept.append(owner)
        return self._slots[key]

    def block(self, words: Sequence[Lanes | Pointer | int], private: bool = False) -> Pointer:
        """The arguments of a call. A private block does not escape, so it can live in registers."""
        block = self.code.scratch(INT64, len(words)) if private or len(words) > 256 else self._words
        for position, word in enumerate(words):
            block[position] = word.as_integer() if isinstance(word, Pointer) else word
        return block

    def kernel(self, kernel: Kernel, inline: bool) -> tuple[Any, dict[Buffer, int], list[Any]]:
        """Its function, which equal kernels share, and its arguments: buffers at offsets, and numbers.

        From the second kernel that differs from another in its constants alone, those are arguments.
        """
        key, bases, numbers = interface(kernel)
        bits = [int.from_bytes(x.detail, sys.byteorder, signed=True) for x in numbers]
        is_general = not inline and self._constants.setdefault(key, bits) != bits
        if (variant := (key, inline, None if is_general else tuple(bits))) not in self._functions:
            function, sizes = emit_kernel(
                self.module, f"kernel{len(self._functions)}", kernel, bases, numbers * is_general
            )
            function.attributes.add("alwaysinline" if inline else "noinline")
            self._functions[variant] = function, sizes
        function, sizes = self._functions[variant]
        return function, bases, bits * is_general + sizes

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
