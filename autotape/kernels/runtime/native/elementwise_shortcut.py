"""The native half of shortcut.py."""

from typing import Any

from autotape.kernels.codegen.builder import INT64, Cell, Code, Lanes, Pointer
from autotape.kernels.runtime.native import c_api as api
from autotape.kernels.runtime.native.c_api import call_python, checked, fields, rank
from autotape.kernels.runtime.native.tables import LOOPS, ShortcutTable


def define(module: Any) -> None:
    code, bound, arrays, count = api.python_function(module, "shortcut")
    table = code.pointer(fields(bound)[api.DATA], INT64)

    def fall_back() -> None:
        fallback = table[ShortcutTable.FALLBACK]
        code.finish(call_python(code, "PyObject_Vectorcall", fallback, arrays.as_integer(), count, 0))

    with code.when(table[ShortcutTable.RECORDS] == 0):
        fall_back()
    # The outputs take the shape that all inputs with any axes must have.
    model, uniform, size = Cell(arrays[0]), Cell(code.integer(0)), Cell(code.integer(1))
    with code.loop(0, count) as position:
        array = fields(arrays[position])
        with code.when(array[api.TYPE] != table[ShortcutTable.ARRAY_TYPE]):
            fall_back()
        with code.when(rank(fields(model.value)) == 0):
            model.value = arrays[position]
        shape, steps = code.pointer(array[api.SHAPE], INT64), Cell(code.integer(0))
        with code.when(rank(array) > 0):
            with code.when(rank(array) != rank(fields(model.value))):
                fall_back()
            size.value = 1
            with code.loop(0, rank(array)) as axis:
                with code.when(shape[axis] != code.pointer(fields(model.value)[api.SHAPE], INT64)[axis]):
                    fall_back()
                size.value *= shape[axis]
                steps.value |= (shape[axis] > 1).select(code.pointer(array[api.STRIDES], INT64)[axis], 0)
        with code.when((steps.value != 0) & ~api.has_flag(array, api.C_CONTIGUOUS)):
            fall_back()
        uniform.value |= (steps.value == 0).astype(INT64) << position
    uniform.value = (size.value == 1).select(0, uniform.value)  # one element needs no kernel of its own

    with code.loop(0, table[ShortcutTable.RECORDS]) as number:
        record = table + (ShortcutTable.HEADER + number * ShortcutTable.RECORD_SIZE)
        fits = Cell(
            (record[ShortcutTable.UNIFORM] == uniform.value) & (record[ShortcutTable.INPUTS] == count)
        )
        with code.when(fits.value & (size.value <= record[ShortcutTable.MOST_ELEMENTS])):
            with code.loop(0, count) as position:
                fits.value &= fields(arrays[position])[api.DTYPE] == record[ShortcutTable.DTYPES + position]
            with code.when(fits.value):
                _launch(code, table, record, arrays, fields(model.value), size.value)
    fall_back()


def _launch(
    code: Code, table: Pointer, record: Pointer, arrays: Pointer, model: Pointer, size: Lanes
) -> None:
    inputs, outputs = record[ShortcutTable.INPUTS], record[ShortcutTable.OUTPUTS]
    plan = code.scratch(INT64, 2 + LOOPS * (1 + ShortcutTable.MOST_ARRAYS))
    block = code.scratch(INT64, 1 + ShortcutTable.MOST_ARRAYS)
    # As Map.launcher would have it. The strides of the outer loops, of one step each, are multiplied by zero.
    for place, word in enumerate([LOOPS - 1, size, *[1] * (LOOPS - 1), size]):
        plan[place] = word
    block[0] = plan.as_integer()
    result = checked(call_python(code, "PyTuple_New", outputs))
    maker, kind = table[ShortcutTable.NEW_ARRAY], table[ShortcutTable.ARRAY_TYPE]
    with code.loop(0, outputs) as position:
        dtype = record[ShortcutTable.DTYPES + inputs + position]
        array = api.new_array(maker, kind, dtype, rank(model), model[api.SHAPE], code.integer(0))
        api.set_item(result, position, checked(array, result))
        block[1 + position] = fields(array)[api.DATA]
    with code.loop(0, inputs) as position:
        block[1 + outputs + position] = fields(arrays[position])[api.DATA]
    api.call_entry(record[ShortcutTable.ENTRY], block, 0)
    code.finish(result)
