"""The native half of arguments.py.

No Python code runs during a walk, so under the GIL borrowed references are safe. Without it, the walk goes
over copies of dicts and lists, and the summary holds all that it has read.
"""

import sys
from typing import Any

from autotape.kernels.codegen.builder import ADDRESS, BOOL, FLOAT64, INT32, INT64, Code, Lanes, Pointer
from autotape.kernels.runtime.cores import FREE_THREADED
from autotape.kernels.runtime.native import c_api as api
from autotape.kernels.runtime.native.c_api import call_python, checked, fields
from autotape.kernels.runtime.native.tables import SummaryTable

# A walk's state: its table, the lists that it fills, and the key's words after their count.
_TABLE, _VALUES, _ARRAYS, _OTHERS, _HELD, _USED, _WORDS = range(7)
_DONE, _TOO_LONG, _RAISED = range(3)


def define(module: Any) -> None:
    _define_walk(module)
    code, bound, objects, count = api.python_function(module, "summarise")
    state = code.scratch(INT64, _WORDS + SummaryTable.MOST_WORDS + 3 + api.MOST_AXES)
    state[_TABLE], state[_USED] = fields(bound)[api.DATA], 0
    parts = [_VALUES, _ARRAYS, _OTHERS, *[_HELD] * FREE_THREADED]
    summary = checked(call_python(code, "PyTuple_New", len(parts)))
    for place, part in enumerate(parts):
        state[part] = checked(call_python(code, "PyList_New", 0), summary)
        api.set_item(summary, code.integer(place), state[part])
    with code.loop(0, count) as position:
        outcome = _walk(state, objects[position])
        with code.when(outcome != _DONE):
            api.release(summary)
            code.finish(api.retained((outcome == _RAISED).select(0, _table(state)[SummaryTable.NONE])))
    size = 8 * state[_USED]
    words = checked(
        call_python(code, "PyBytes_FromStringAndSize", (state + _WORDS).as_integer(), size), summary
    )
    is_appended = _append(state[_VALUES], words)
    api.release(words)
    checked(is_appended.astype(INT64), summary)
    api.set_item(
        summary, code.integer(0), checked(call_python(code, "PyList_AsTuple", state[_VALUES]), summary)
    )
    code.finish(summary)


def _table(state: Pointer) -> Pointer:
    return state.code.pointer(state[_TABLE], INT64)


def _walk(state: Pointer, item: Lanes) -> Lanes:
    address = state.code.builder.bitcast(state.ir, ADDRESS)
    return item.like(state.code.call("walk", None, address, item.ir))


def _call_int(name: str, *arguments: Lanes) -> Lanes:
    """A function of the C API that gives an int."""
    code = arguments[0].code
    return Lanes(code, code.call(name, api.INT, *[x.ir for x in arguments]), INT32)


def _append(items: Lanes, item: Lanes) -> Lanes:
    return _call_int("PyList_Append", items, item) == 0


def _define_walk(module: Any) -> None:
    code = Code.define(module, "walk", api.WORD, ADDRESS, api.WORD, internal=True)
    block, given = code.builder.function.args
    state, item = Pointer(code, block, INT64), Lanes(code, given, INT64)
    table, kind = _table(state), fields(item)[api.TYPE]

    def is_a(name: int) -> Lanes:
        return kind == table[name]

    def note(word: Lanes) -> None:
        state[_WORDS + state[_USED]] = word
        state[_USED] += 1

    def descend(child: Lanes) -> None:
        outcome = _walk(state, child)
        with code.when(outcome != _DONE):
            code.finish(outcome)

    def end_in(part: int, kept: Lanes) -> None:
        code.finish(_append(state[part], kept).select(code.integer(_DONE), _RAISED))

    def end_if_array(candidate: Lanes) -> None:
        array = fields(candidate)
        with (
            code.when(array[api.TYPE] == table[SummaryTable.ARRAY]),
            code.when(api.has_flag(array, api.ALIGNED)),
        ):
            note(api.rank(array))
            note(api.dtype_code(array))
            with code.loop(0, api.rank(array)) as axis:
                note(code.pointer(array[api.SHAPE], INT64)[axis])
            end_in(_ARRAYS, candidate)

    def held(made: Lanes) -> Lanes:
        """Takes over a new reference."""
        with code.when(made == 0, likely=False):
            code.finish(_RAISED)
        is_held = _append(state[_HELD], made) if FREE_THREADED else code.constant(True, BOOL)
        api.release(made)
        with code.when(~is_held, likely=False):
            code.finish(_RAISED)
        return made

    def slot(name: int) -> Lanes:
        return held(call_python(code, "PyObject_GetAttr", item, table[name]))

    def steady(copier: str, *arguments: int) -> Lanes:
        return held(call_python(code, copier, item, *arguments)) if FREE_THREADED else item

    # This also ends the walk of a list that holds itself.
    with code.when(state[_USED] >= SummaryTable.MOST_WORDS):
        code.finish(_TOO_LONG)
    note(kind)
    end_if_array(item)
    with (
        code.when(is_a(SummaryTable.HOLDER)),
        code.when(slot(SummaryTable.VIEW_NAME) == table[SummaryTable.NONE]),
    ):
        is_plain = fields(slot(SummaryTable.ID_NAME))[api.TYPE] == table[SummaryTable.INT]
        with code.when(is_plain):
            end_if_array(slot(SummaryTable.DATA_NAME))
    with code.when(is_a(SummaryTable.INT) | is_a(SummaryTable.BOOL) | is_a(SummaryTable.STR)):
        end_in(_VALUES, item)
    with code.when(is_a(SummaryTable.FLOAT)):
        null = code.integer(0)
        maker, array_type = table[SummaryTable.NEW_ARRAY], table[SummaryTable.ARRAY]
        made = api.new_array(maker, array_type, table[SummaryTable.FLOAT64], null, null, null)
        with code.when(made == 0, likely=False):
            code.finish(_RAISED)
        number = api.as_double(item)
        code.pointer(fields(made)[api.DATA], FLOAT64)[0] = number
        is_appended = _append(state[_ARRAYS], made)
        api.release(made)
        code.finish(is_appended.select(code.integer(_DONE), _RAISED))
    with code.when(is_a(SummaryTable.DICT)):
        entries = steady("PyDict_Copy")
        note(call_python(code, "PyDict_Size", entries))
        cursor = code.scratch(INT64, 3)  # a position, a key and a value
        cursor[0] = 0
        with code.repeat(
            lambda: _call_int("PyDict_Next", entries, *[(cursor + i).as_integer() for i in range(3)]) != 0
        ):
            descend(cursor[1])
            descend(cursor[2])
        code.finish(_DONE)
    for name, is_one in [
        ("PyList", is_a(SummaryTable.LIST)),
        ("PyTuple", _call_int("PyType_IsSubtype", kind, table[SummaryTable.TUPLE]) != 0),
    ]:
        with code.when(is_one):
            items = steady("PyList_GetSlice", 0, sys.maxsize) if name == "PyList" else item
            note(size := call_python(code, f"{name}_Size", items))
            with code.loop(0, size) as position:
                descend(call_python(code, f"{name}_GetItem", items, position))
            code.finish(_DONE)
    note(item)  # no rank is as large as an address, so keys cannot be mistaken for each other
    end_in(_OTHERS, item)
