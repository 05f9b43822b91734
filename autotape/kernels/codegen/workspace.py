"""Memory for a kernel's packed operands, which would overflow the stack of a small thread.

Blocks wait between calls in slots that are chosen by the address of the stack, so that a thread usually gets
the block that is still in its core's cache.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from autotape.kernels.codegen.builder import ADDRESS, INT64, Cell, Code, Lanes, Pointer, llvm_type

_SLOT_BITS, _WORDS_APART, _ALIGNMENT = 8, 8, 64
_WORD = llvm_type(INT64)


def _slot(code: Code) -> Pointer:
    table = ir.GlobalVariable(code.module, ir.ArrayType(_WORD, _WORDS_APART << _SLOT_BITS), "workspaces")
    table.linkage, table.initializer = "internal", ir.Constant(table.type.pointee, None)
    stretch = code.scratch(INT64, 1).as_integer() >> 18
    return Pointer(code, table, INT64) + ((stretch * 0x9E3779B1 >> 24) & (2**_SLOT_BITS - 1)) * _WORDS_APART


def _swap(slot: Pointer, block: Lanes) -> Lanes:
    return block.like(slot.code.builder.atomic_rmw("xchg", slot.ir, block.ir, "acq_rel"))


@contextmanager
def workspace(model: Pointer, size: int) -> Iterator[Pointer]:
    """Space for `size` elements. A kernel has one."""
    code, slot = model.code, _slot(model.code)
    block = Cell(_swap(slot, code.integer(0)))
    with code.when(block.value == 0, likely=False):
        nbytes = code.integer(size * model.dtype.itemsize + _ALIGNMENT)
        block.value = nbytes.like(code.builder.ptrtoint(code.call("malloc", ADDRESS, nbytes.ir), _WORD))
    yield code.pointer((block.value + (_ALIGNMENT - 1)) & -_ALIGNMENT, model.dtype)
    displaced = _swap(slot, block.value)
    with code.when(displaced != 0, likely=False):
        code.call("free", ir.VoidType(), code.builder.inttoptr(displaced.ir, ADDRESS))
