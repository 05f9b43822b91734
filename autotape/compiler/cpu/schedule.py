"""Runs consecutive kernels of a program from a table, in one small loop.

With code for each call, LLVM's time would grow with the square of their number.
"""

from typing import Any, NamedTuple

import numpy as np

from autotape.compiler.cpu.function import FAILED, Function
from autotape.compiler.lowering.expressions import address_of
from autotape.core.tensor import Array
from autotape.kernels.codegen.builder import BYTE, INT64, Cell, Code, Lanes, llvm_type
from autotape.kernels.runtime.native.c_api import call_entry, call_parallel
from autotape.sizes.symbolic import Size, formula

_HEADER = 5  # words of a call: the kernel's number, its address, its chunks, its lap and its arguments' count


class Word(NamedTuple):
    """An argument of a kernel: `offset`, plus the program's own argument at `base`, if there is one."""

    offset: int
    base: int = -1


def _as_table(words: tuple[int, ...]) -> Array:
    return np.array(words, np.int64)


class Schedule:
    def __init__(self, function: Function) -> None:
        self._function, self._words, self._last = function, list[int](), 0
        self._kernels: dict[Any, int] = {}
        self._most_arguments = 0

    def add(self, kernel: Any, chunks: int, arguments: list[Word]) -> None:
        """`kernel` is a function of this module, or the address of another."""
        number = (
            -1 if isinstance(kernel, int | Size) else self._kernels.setdefault(kernel, len(self._kernels))
        )
        self._last = len(self._words)
        self._words += [number, kernel if number < 0 else 0, chunks, 0, len(arguments)]
        self._words += [part for word in arguments for part in word]
        self._most_arguments = max(self._most_arguments, len(arguments))

    def add_copy(self, target: Word, source: Word, nbytes: int) -> None:
        module = self._function.module
        if "copy" not in module.globals:
            code, block, _ = Code.entry(module, "copy", internal=True)
            code.copy(code.pointer(block[0], BYTE), code.pointer(block[1], BYTE), block[2])
            code.finish()
        self.add(module.globals["copy"], 1, [target, source, Word(nbytes)])

    def lap_after_last(self, row: int) -> bool:
        """False if there is no call to hang the lap on."""
        if not self._words or self._words[self._last + 3]:
            return False
        self._words[self._last + 3] = row
        return True

    def emit(self) -> None:
        """The calls so far."""
        if not self._words:
            return
        function, code, table = self._function, self._function.code, formula(_as_table, tuple(self._words))
        kernels, block = (
            code.scratch(INT64, len(self._kernels) + 1),
            code.scratch(INT64, self._most_arguments),
        )
        kernels[0] = 0
        for kernel, number in self._kernels.items():
            kernels[1 + number] = Lanes(code, code.builder.ptrtoint(kernel, llvm_type(INT64)), INT64)
        start = code.pointer(function.address(object(), formula(address_of, table), table), INT64)
        position = Cell(code.integer(0))
        with code.repeat(lambda: position.value < len(self._words)):
            call = start + position.value
            with code.loop(0, call[4]) as i:
                offset, base = call[_HEADER + 2 * i], call[_HEADER + 2 * i + 1]
                block[i] = offset + (base < 0).select(0, function.arguments[base.at_least(0)])
            entry = kernels[call[0] + 1] + call[1]
            with code.either(call[2] > 1) as (in_parallel, alone):
                with in_parallel:
                    call_parallel(entry, block, call[2])
                with alone:
                    call_entry(entry, block, 0)
            function.leave_if(function.arena.view(INT64)[0] != 0, FAILED)
            with code.when((function.clock != 0) & (call[3] != 0), likely=False):
                function.lap(call[3])
            position.value += _HEADER + 2 * call[4]
        self._words, self._kernels = [], {}
