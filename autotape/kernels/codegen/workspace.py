"""Memory for a kernel's packed operands, which would overflow the stack of a small thread.

Blocks wait between calls in slots that are chosen by the address of the stack, so that a thread usually gets
the block that is still in its core's cache.
"""

from llvmlite import ir

from autotape.kernels.codegen.builder import ADDRESS, INT64, Cell, Code, Lanes, Pointer, llvm_type
from autotape.kernels.codegen.numba_vectors import lifted

_SLOT_BITS, _WORDS_APART, _ALIGNMENT = 8, 8, 64
_WORD = llvm_type(INT64)


def _slot(code: Code) -> Pointer:
    name = "autotape_workspaces"
    if (table := code.module.globals.get(name)) is None:
        table = ir.GlobalVariable(code.module, ir.ArrayType(_WORD, _WORDS_APART << _SLOT_BITS), name)
        table.linkage, table.initializer = "linkonce_odr", ir.Constant(table.type.pointee, None)
    stretch = code.scratch(INT64, 1).as_integer() >> 18
    return Pointer(code, table, INT64) + ((stretch * 0x9E3779B1 >> 24) & (2**_SLOT_BITS - 1)) * _WORDS_APART


def _swap(slot: Pointer, block: Lanes) -> Lanes:
    return block.like(slot.code.builder.atomic_rmw("xchg", slot.ir, block.ir, "acq_rel"))


@lifted
def take(model: Pointer, size: Lanes) -> Pointer:
    """Space for `size` elements, the same number at every call in one kernel. Two words lie before it."""
    code, slot = model.code, _slot(model.code)
    block = Cell(_swap(slot, code.integer(0)))
    with code.when(block.value == 0, likely=False):
        nbytes = size * model.dtype.itemsize + 2 * _ALIGNMENT
        block.value = size.like(code.builder.ptrtoint(code.call("malloc", ADDRESS, nbytes.ir), _WORD))
    words = code.pointer((block.value + (2 * _ALIGNMENT - 1)) & -_ALIGNMENT, INT64)
    words[-1], words[-2] = block.value, slot.as_integer()
    return words.view(model.dtype)


@lifted
def give_back(space: Pointer) -> None:
    code, words = space.code, space.view(INT64)
    displaced = _swap(code.pointer(words[-2], INT64), words[-1])
    with code.when(displaced != 0, likely=False):
        code.call("free", ir.VoidType(), code.builder.inttoptr(displaced.ir, ADDRESS))
