"""The entry points from Python into kernels: `launch`, and the native halves of launchers.py."""

from typing import Any

from llvmlite import ir

from autotape.kernels.codegen.builder import INT64, Cell, Lanes, Pointer
from autotape.kernels.runtime.native import c_api as api
from autotape.kernels.runtime.native.c_api import call_python, checked, fields, python_function
from autotape.kernels.runtime.native.tables import WORKERS, LaunchTable


def define(module: Any) -> None:
    _define_launch(module)
    _define_prepared(module)
    _define_by_layout(module)


def _run(entry: Lanes, chunks: Lanes, block: Pointer) -> Lanes:
    code = entry.code
    status = Cell(code.integer(0))
    with code.either(chunks == 0) as (if_brief, if_long):
        with if_brief:
            status.value = api.call_entry(entry, block, 0)
        with if_long:
            thread = call_python(code, "PyEval_SaveThread")
            with code.either(chunks == 1) as (if_alone, if_shared):
                with if_alone:
                    status.value = api.call_entry(entry, block, 0)
                with if_shared:
                    api.call_parallel(entry, block, chunks)
            code.call("PyEval_RestoreThread", api.VOID, thread.ir)
    return status.value


def _finish_with(status: Lanes) -> None:
    with status.code.when(status < 0):  # the kernel called Python, which raised
        status.code.finish(0)
    status.code.finish(call_python(status.code, "PyLong_FromLongLong", status))


def _define_launch(module: Any) -> None:
    """`launch(entry, chunks, *arguments)`. It is bound to the ndarray type."""
    code, array_type, objects, count = python_function(module, "launch")
    float_type = Pointer(code, ir.GlobalVariable(module, api.WORD, "PyFloat_Type"), INT64).as_integer()
    words = Pointer(code, code.builder.alloca(api.WORD, count.ir), INT64)
    with code.loop(0, count) as position:
        item = objects[position]
        kind = fields(item)[api.TYPE]
        with code.either(kind == array_type) as (if_array, if_number):
            with if_array:
                words[position] = fields(item)[api.DATA]
            with if_number, code.either(kind == float_type) as (if_float, if_integer):
                with if_float:
                    words[position] = api.as_double(item).view(INT64)
                with if_integer:
                    words[position] = call_python(code, "PyLong_AsLongLong", item)
    _finish_with(_run(words[0], words[1], words + 2))


def _define_prepared(module: Any) -> None:
    code, bound, objects, _ = python_function(module, "prepared")
    table = code.pointer(fields(bound)[api.DATA], INT64)
    leading, outputs, inputs = (
        table[i] for i in (LaunchTable.LEADING, LaunchTable.OUTPUTS, LaunchTable.INPUTS)
    )
    block = Pointer(code, code.builder.alloca(api.WORD, (leading + outputs + inputs).ir), INT64)
    given = table + LaunchTable.HEADER
    with code.loop(0, table[LaunchTable.CHECKED]) as i:
        array = fields(objects[given[leading + inputs + 4 * outputs + i]])
        with code.when(array[api.TYPE] != table[LaunchTable.ARRAY_TYPE], likely=False):
            code.finish(api.retained(table[LaunchTable.NONE]))
        with code.when(~api.has_flag(array, api.C_CONTIGUOUS), likely=False):
            code.finish(api.retained(table[LaunchTable.NONE]))
    with code.loop(0, leading) as i:
        block[i] = given[i]
    with code.loop(0, inputs) as i:
        block[leading + outputs + i] = fields(objects[given[leading + i]])[api.DATA]
    results, last = checked(call_python(code, "PyTuple_New", outputs)), Cell(code.integer(0))
    with code.loop(0, outputs) as i:
        layout = given + (leading + inputs + 4 * i)
        maker, kind = table[LaunchTable.NEW_ARRAY], table[LaunchTable.ARRAY_TYPE]
        made = api.new_array(maker, kind, layout[0], layout[1], layout[2], layout[3])
        last.value = checked(made, results)
        api.set_item(results, i, made)
        block[leading + i] = fields(made)[api.DATA]
    status = _run(table[LaunchTable.ENTRY], table[LaunchTable.CHUNKS], block)
    with code.when(status != 0, likely=False):
        api.release(results)
        _finish_with(status)
    with code.when(table[LaunchTable.GIVES_TUPLE] == 0):
        api.retained(last.value)
        api.release(results)
        code.finish(last.value)
    code.finish(results)


def _define_by_layout(module: Any) -> None:
    """An array stands in the key as bytes: the workers' count, its dtype's code, its shape and strides."""
    code, bound, objects, count = python_function(module, "by_layout")
    array_type, known, learn, state = (code.pointer(fields(bound)[api.DATA], INT64)[i] for i in range(4))
    key, words = checked(call_python(code, "PyTuple_New", count)), code.scratch(INT64, 2 + 2 * api.MOST_AXES)
    words[0] = code.pointer(state, INT64)[WORKERS]
    with code.loop(0, count) as position:
        array = fields(objects[position])
        with code.either(array[api.TYPE] == array_type) as (if_array, if_other):
            with if_array:
                words[1] = api.dtype_code(array)
                with code.loop(0, api.rank(array)) as axis:
                    words[2 + 2 * axis] = code.pointer(array[api.SHAPE], INT64)[axis]
                    words[3 + 2 * axis] = code.pointer(array[api.STRIDES], INT64)[axis]
                size = 16 + 16 * api.rank(array)
                layout = call_python(code, "PyBytes_FromStringAndSize", words.as_integer(), size)
                api.set_item(key, position, checked(layout, key))
            with if_other:
                api.set_item(key, position, api.retained(objects[position]))
    # A reference of our own, since another thread may empty the table while the kernel runs.
    function = Cell(api.dict_item(known, key))
    with code.when(function.value == 0, likely=False):
        arguments = Pointer(code, code.builder.alloca(api.WORD, (count + 1).ir), INT64)
        arguments[0] = key
        with code.loop(0, count) as position:
            arguments[1 + position] = objects[position]
        found = call_python(code, "PyObject_Vectorcall", learn, arguments.as_integer(), count + 1, 0)
        function.value = checked(found, key)
    api.release(key)
    result = call_python(code, "PyObject_Vectorcall", function.value, objects.as_integer(), count, 0)
    api.release(function.value)
    code.finish(result)
