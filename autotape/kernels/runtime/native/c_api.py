"""What generated code needs to know of Python's objects, NumPy's arrays and the entries of kernels."""

import sys
from typing import Any

from llvmlite import ir

from autotape.kernels.codegen.builder import ADDRESS, FLOAT64, INT32, INT64, Code, Lanes, Pointer, llvm_type
from autotape.kernels.runtime.native.tables import PARALLEL

WORD, INT, VOID = llvm_type(INT64), llvm_type(INT32), ir.VoidType()
# The words of an ndarray that follow its object header, whose last word is the type.
TYPE, DATA, NDIM, SHAPE, STRIDES, BASE, DTYPE, FLAGS = range(-1, 7)
C_CONTIGUOUS, F_CONTIGUOUS, ALIGNED = 0x1, 0x2, 0x100
MOST_AXES = 64  # NumPy's limit
_ENTRY_TYPE = ir.FunctionType(WORD, [ADDRESS, WORD])
_NEW_ARRAY_TYPE = ir.FunctionType(WORD, [WORD, WORD, INT, WORD, WORD, WORD, INT, WORD])


def python_function(module: Any, name: str) -> tuple[Code, Lanes, Pointer, Lanes]:
    """Begins a function for `runtime.function`. Gives the object that it is bound to, and its arguments."""
    code = Code.define(module, name, WORD, WORD, ADDRESS, WORD)
    bound, objects, count = code.builder.function.args
    return code, Lanes(code, bound, INT64), Pointer(code, objects, INT64), Lanes(code, count, INT64)


def call_python(code: Code, name: str, *arguments: Lanes | int) -> Lanes:
    """A function of the C API that takes words and gives one."""
    return Lanes(code, code.call(name, WORD, *[code.integer(x).ir for x in arguments]), INT64)


def as_double(item: Lanes) -> Lanes:
    return Lanes(item.code, item.code.call("PyFloat_AsDouble", llvm_type(FLOAT64), item.ir), FLOAT64)


def release(item: Lanes) -> None:
    item.code.call("Py_DecRef", VOID, item.ir)


def retained(item: Lanes) -> Lanes:
    item.code.call("Py_IncRef", VOID, item.ir)
    return item


def checked(item: Lanes, *held: Lanes) -> Lanes:
    """If the call that gave `item` has raised, the function lets go of what it holds and raises too."""
    with item.code.when(item == 0, likely=False):
        for other in held:
            release(other)
        item.code.finish(0)
    return item


def dict_item(table: Lanes, key: Lanes) -> Lanes:
    """A reference of our own, or null."""
    code = table.code
    if sys.version_info < (3, 13):
        return retained(call_python(code, "PyDict_GetItem", table, key))
    found = code.scratch(INT64, 1)
    status = code.call("PyDict_GetItemRef", INT, table.ir, key.ir, found.as_integer().ir)
    with code.when(Lanes(code, status, INT32) < 0, likely=False):  # the key has no hash
        code.call("PyErr_Clear", VOID)
    return found[0]


def set_item(items: Lanes, position: Lanes, item: Lanes) -> None:
    """The tuple takes over the reference."""
    items.code.call("PyTuple_SetItem", INT, items.ir, position.ir, item.ir)


def fields(item: Lanes) -> Pointer:
    return item.code.pointer(item, INT64) + object.__basicsize__ // 8


def rank(array: Pointer) -> Lanes:
    return (array + NDIM).view(INT32).load().astype(INT64)


def has_flag(array: Pointer, flag: int) -> Lanes:
    return ((array + FLAGS).view(INT32).load() & flag) != 0


def dtype_code(array: Pointer) -> Lanes:
    """The dtype's kind, character, byte order and type number."""
    return fields(array[DTYPE])[1]


def new_array(maker: Lanes, kind: Lanes, dtype: Lanes, ndim: Lanes, shape: Lanes, strides: Lanes) -> Lanes:
    """`maker` is the address of PyArray_NewFromDescr. Null strides mean C order."""
    builder, null = maker.code.builder, WORD(0)
    arguments = [kind.ir, retained(dtype).ir, ndim.astype(INT32).ir, shape.ir, strides.ir, null, INT(0), null]
    return maker.like(builder.call(builder.inttoptr(maker.ir, _NEW_ARRAY_TYPE.as_pointer()), arguments))


def call_entry(entry: Lanes, block: Pointer, chunk: Lanes | int) -> Lanes:
    code = entry.code
    function = code.builder.inttoptr(entry.ir, _ENTRY_TYPE.as_pointer())
    address = code.builder.bitcast(block.ir, ADDRESS)
    return Lanes(code, code.builder.call(function, [address, code.integer(chunk).ir]), INT64)


def call_parallel(entry: Lanes, block: Pointer, chunks: Lanes | int) -> None:
    entry.code.call(PARALLEL, VOID, entry.ir, block.as_integer().ir, entry.code.integer(chunks).ir)
