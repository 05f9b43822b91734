"""The stacks of residuals in native code: one for each frame, which grows by itself.

The arena's header has the address of a table, with the bytes of all stacks, and the base and the end of each.
"""

import ctypes
import weakref
from collections.abc import Sequence
from typing import Any

from autotape.compiler.cpu.function import Function
from autotape.compiler.lowering.failures import NO_MEMORY
from autotape.graph.ir import Node
from autotape.graph.residuals import nbytes
from autotape.graph.stack import PUSH, Frame, Site, stack_nodes
from autotape.kernels.codegen.builder import ADDRESS, BYTE, INT64, Code, Lanes, Pointer, llvm_type
from autotape.sizes.symbolic import formula

_LEAST_BYTES = 4096
_free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyMem_RawFree", ctypes.pythonapi))


class StackMemory:
    """The table, and the memory that it points to. Both are kept from call to call."""

    def __init__(self, count: int) -> None:
        self.table = (ctypes.c_int64 * (1 + 2 * count))()
        self.address = ctypes.addressof(self.table)
        weakref.finalize(self, _release, self.table).atexit = False

    def release(self) -> None:
        _release(self.table)


def _release(table: Any) -> None:
    bases, table[:] = table[1::2], [0] * len(table)
    for base in bases:
        _free(base)


class Stack:
    """Records of one size."""

    def __init__(self, function: Function, number: int, size: int) -> None:
        self._function, self.code, self._number, self.size = function, function.code, number, size
        self._top = self.code.reserve(ADDRESS)
        with function.at_start():
            self.empty()

    def _entry(self) -> Pointer:
        return self._function.stack_table + (1 + 2 * self._number)

    @property
    def top(self) -> Pointer:
        return Pointer(self.code, self.code.builder.load(self._top), BYTE)

    @top.setter
    def top(self, pointer: Pointer) -> None:
        self.code.builder.store(pointer.ir, self._top)

    def empty(self) -> None:
        self.top = self.code.pointer(self._entry()[0], BYTE)

    def used(self) -> Lanes:
        return self.top.as_integer() - self._entry()[0]

    def reserve(self, records: int = 1) -> None:
        code, entry, top = self.code, self._entry(), self.top.as_integer()
        needed = formula(min, records * self.size, 2**60)
        with code.when(top + needed > entry[1], likely=False):
            arguments = [x.ir for x in (entry.as_integer(), top, code.integer(needed))]
            before = entry[1] - entry[0]
            moved = top.like(code.builder.call(_grow(code.module), arguments))
            self._function.stack_table[0] += entry[1] - entry[0] - before
            self._function.fail_if(moved == 0, NO_MEMORY, self.used() + needed, 0)
            self.top = code.pointer(moved, BYTE)

    def push(self) -> Pointer:
        """A record, for which room has been reserved."""
        record = self.top
        self.top = record + self.size
        return record

    def pop(self) -> Pointer:
        self.top = self.top + -self.size
        return self.top


def _grow(module: Any) -> Any:
    """A function of a stack's entry in the table, its top and the bytes to add.

    It gives the new top, or 0.
    """
    if "grow_stack" not in module.globals:
        word = llvm_type(INT64)
        code = Code.define(module, "grow_stack", word, word, word, word, internal=True)
        code.builder.function.attributes.add("noinline")
        code.builder.function.attributes.add("cold")
        address, top, needed = (Lanes(code, x, INT64) for x in code.builder.function.args)
        entry = code.pointer(address, INT64)
        used = top - entry[0]
        size = used + needed.at_least(used >> 1).at_least(_LEAST_BYTES)
        base = top.like(code.call("PyMem_RawRealloc", word, entry[0].ir, size.ir))
        with code.when(base == 0):
            code.finish(0)
        entry[0], entry[1] = base, base + size
        code.finish(base + used)
    return module.globals["grow_stack"]


class Stacks:
    """Those of one program, with the place of each residual in its record."""

    def __init__(self, function: Function, nodes: Sequence[Node]) -> None:
        self._function, self.count = function, 0
        fields: dict[Frame, dict[Site, tuple[int, int]]] = {}
        for node in stack_nodes(nodes):
            if node.op.is_(PUSH):
                site, (x,) = node.attributes["site"], node.inputs
                own = fields.setdefault(site.frame, {})
                own[site] = max(own.get(site, (0, 0)), (x.dtype.itemsize, nbytes(x)))
        self.offsets: dict[Site, int] = {}
        self.of: dict[Frame, Stack] = {}
        for frame, own in fields.items():
            offsets, size = packed(list(own.values()))
            self.offsets.update(zip(own, offsets, strict=True))
            self.of[frame] = self.new(size)

    def new(self, size: int) -> Stack:
        self.count += 1
        return Stack(self._function, self.count - 1, size)


def packed(fields: Sequence[tuple[int, int]]) -> tuple[list[int], int]:
    """The offsets of fields with these alignments and sizes, and the size of their record."""
    offsets, size = [0] * len(fields), 0
    for position in sorted(range(len(fields)), key=lambda i: -fields[i][0]):
        offsets[position], size = size, size + fields[position][1]
    return offsets, size + -size % max(alignment for alignment, _ in fields)
