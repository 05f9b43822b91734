"""The native half of shortcut.py."""

from typing import Any

from llvmlite import ir

from autotape.kernels import shortcut as layout
from autotape.kernels.ir import ADDRESS, INT32, INT64, Cell, Code, Lanes, Pointer, llvm_type
from autotape.kernels.maps import LOOPS

_WORD, _INT = llvm_type(INT64), llvm_type(INT32)
_NEW_ARRAY_TYPE = ir.FunctionType(_WORD, [_WORD, _WORD, _INT, _WORD, _WORD, _WORD, _INT, _WORD])
# The words of an ndarray that follow its object header, whose last word is the type.
_TYPE, _DATA, _NDIM, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(-1, 7)
_C_CONTIGUOUS = 1


def _fields(item: Lanes) -> Pointer:
    return item.code.pointer(item, INT64) + object.__basicsize__ // 8


def _ndim(fields: Pointer) -> Lanes:
    return (fields + _NDIM).view(INT32).load().astype(INT64)


def define(module: Any, entry_type: Any) -> None:
    code = Code.define(module, "shortcut", _WORD, _WORD, ADDRESS, _WORD)
    bound, objects, given = code.builder.function.args
    table = code.pointer(_fields(Lanes(code, bound, INT64))[_DATA], INT64)
    arrays, count = Pointer(code, objects, INT64), Lanes(code, given, INT64)

    def fall_back() -> None:
        code.builder.ret(
            code.call("PyObject_Vectorcall", _WORD, table[layout.FALLBACK].ir, objects, given, _WORD(0))
        )

    with code.when(table[layout.RECORDS] == 0):
        fall_back()
    # The outputs take the shape that all inputs with any axes must have.
    model, uniform, size = Cell(arrays[0]), Cell(code.integer(0)), Cell(code.integer(1))
    with code.loop(0, count) as position:
        fields = _fields(arrays[position])
        with code.when(fields[_TYPE] != table[layout.ARRAY_TYPE]):
            fall_back()
        with code.when(_ndim(_fields(model.value)) == 0):
            model.value = arrays[position]
        shape, steps = code.pointer(fields[_SHAPE], INT64), Cell(code.integer(0))
        with code.when(_ndim(fields) > 0):
            with code.when(_ndim(fields) != _ndim(_fields(model.value))):
                fall_back()
            size.value = 1
            with code.loop(0, _ndim(fields)) as axis:
                with code.when(shape[axis] != code.pointer(_fields(model.value)[_SHAPE], INT64)[axis]):
                    fall_back()
                size.value *= shape[axis]
                steps.value |= (shape[axis] > 1).select(code.pointer(fields[_STRIDES], INT64)[axis], 0)
        with code.when((steps.value != 0) & (((fields + _FLAGS).view(INT32).load() & _C_CONTIGUOUS) == 0)):
            fall_back()
        uniform.value |= (steps.value == 0).astype(INT64) << position
    uniform.value = (size.value == 1).select(0, uniform.value)  # one element needs no kernel of its own

    with code.loop(0, table[layout.RECORDS]) as number:
        record = table + (layout.HEADER + number * layout.RECORD_SIZE)
        fits = Cell((record[layout.UNIFORM] == uniform.value) & (record[layout.INPUTS] == count))
        with code.when(fits.value & (size.value <= record[layout.MOST_ELEMENTS])):
            with code.loop(0, count) as position:
                fits.value &= _fields(arrays[position])[_DTYPE] == record[layout.DTYPES + position]
            with code.when(fits.value):
                _launch(code, table, record, arrays, _fields(model.value), size.value, entry_type)
    fall_back()


def _launch(
    code: Code, table: Pointer, record: Pointer, arrays: Pointer, model: Pointer, size: Lanes, entry_type: Any
) -> None:
    inputs, outputs, null = record[layout.INPUTS], record[layout.OUTPUTS], _WORD(0)
    plan, block = (
        code.scratch(INT64, 2 + LOOPS * (1 + layout.MOST_ARRAYS)),
        code.scratch(INT64, 1 + layout.MOST_ARRAYS),
    )
    # As Map.launcher would have it. The strides of the outer loops, of one step each, are multiplied by zero.
    for place, word in enumerate([LOOPS - 1, size, *[1] * (LOOPS - 1), size]):
        plan[place] = word
    block[0] = plan.as_integer()
    result = code.call("PyTuple_New", _WORD, outputs.ir)
    with code.when(Lanes(code, result, INT64) == 0):
        code.finish(0)
    new_array = code.builder.inttoptr(table[layout.NEW_ARRAY].ir, _NEW_ARRAY_TYPE.as_pointer())
    with code.loop(0, outputs) as position:
        dtype, kind = record[layout.DTYPES + inputs + position].ir, table[layout.ARRAY_TYPE].ir
        code.call("Py_IncRef", ir.VoidType(), dtype)  # the new array takes a reference
        shape = _ndim(model).astype(INT32).ir, model[_SHAPE].ir
        array = Lanes(
            code, code.builder.call(new_array, [kind, dtype, *shape, null, null, _INT(0), null]), INT64
        )
        with code.when(array == 0):
            code.call("Py_DecRef", ir.VoidType(), result)
            code.finish(0)
        code.call("PyTuple_SetItem", _INT, result, position.ir, array.ir)
        block[1 + position] = _fields(array)[_DATA]
    with code.loop(0, inputs) as position:
        block[1 + outputs + position] = _fields(arrays[position])[_DATA]
    entry = code.builder.inttoptr(record[layout.ENTRY].ir, entry_type.as_pointer())
    code.builder.call(entry, [code.builder.bitcast(block.ir, ADDRESS), null])
    code.builder.ret(result)
