"""`Recorder.shortcut(op, attributes, *operands)`: the usual case of `operand`, `run` and `Record.note`.

For any other it gives None, before it has computed or recorded anything.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from autotape.kernels.codegen.builder import INT64, Cell, Lanes
from autotape.kernels.runtime.native import c_api as api
from autotape.kernels.runtime.native.c_api import fields
from autotape.kernels.runtime.native.objects import Objects

# Python's numbers beyond these take NumPy's conversion, which rounds once and warns of overflow.
_LARGEST_INTEGER, _LARGEST_FLOAT = 2**53, 3e38


def define(module: Any, known: Sequence[str], slots: Mapping[str, int]) -> None:
    forms = {count: Objects(module, f"record_{count}", known, slots) for count in (1, 2)}
    code, recorder, arguments, given = api.python_function(module, "shortcut")
    for count, py in forms.items():
        _record(py, count)
        with code.when(given == 2 + count):
            code.finish(py.caller(code, recorder, arguments))
    code.builder.unreachable()


def _record(py: Objects, count: int) -> None:
    code, op, attributes = py.code, py.arguments[0], py.arguments[1]
    keys, records = (py.slot(py.first, f"Recorder.{slot}") for slot in ("plain_keys", "records"))
    py.leave_if(py.size(keys) == 0, "None")
    has_others = py.borrowed("PyDict_Size", py["LISTENERS"]) != py.size(keys)
    py.leave_if(has_others | py.test("PyObject_IsTrue", py.slot(op, "Op.overridden")), "None")
    with code.loop(0, py.size(keys)) as i:
        is_idle = py.slot(record := py.item(records, i), "Record.is_open") != py["True"]
        for slot in ("Record.muted", "Record.pauses"):
            is_idle |= py.slot(record, slot) != py["0"]
        py.leave_if(is_idle | ~py.test("PyDict_Contains", py["LISTENERS"], py.item(keys, i)), "None")

    arrays, ids = _operands(py, count)
    options = (py.borrowed("PyDict_Size", attributes) > 0).select(attributes, 0)
    listed = py.listed(arrays).as_integer()
    out = Cell(py.new("PyObject_VectorcallDict", py.slot(op, "Op.compute"), listed, count, options))
    with code.when(~py.is_a(out.value, "ndarray")):
        out.value = py.call(py["asarray"], out.value)
    made, result = py.call(py["next_id"]), py.new("PyType_GenericAlloc", py["Tensor"], 0)
    for slot, value in (("Tensor._data", out.value), ("Tensor._id", made), ("Tensor._view", py["None"])):
        py.place(result, slot)[0] = api.retained(value)
    with code.loop(0, py.size(keys)) as i:
        _note(py, py.item(records, i), arrays, ids, result)
    code.finish(api.retained(result))


def _note(py: Objects, record: Lanes, arrays: Sequence[Lanes], ids: Sequence[Lanes], result: Lanes) -> None:
    code, op, attributes = py.code, py.arguments[0], py.arguments[1]
    out, made = py.slot(result, "Tensor._data"), py.slot(result, "Tensor._id")
    tracked = py.own(api.retained(py.slot(record, "Record.tracked")))
    gradient = py.own(api.retained(py.slot(op, "Op.gradient")))
    choice = sum(py.test("PySet_Contains", tracked, x).astype(INT64) << i for i, x in enumerate(ids))
    plans = py.new("PyObject_GetAttr", gradient, py["'plans'"])
    plan = py.borrowed("PyDict_GetItem", plans, py.item(py[f"choices of {len(ids)}"], choice))
    is_float = (fields(out)[api.DTYPE] == py["float32"]) | (fields(out)[api.DTYPE] == py["float64"])
    is_usual = is_float & (gradient != py["ZERO_SLOPE"])
    inputs = _acyclic(py, py.tuple(*ids))

    def append(*entry: Lanes) -> None:
        added = py.tuple(op, inputs, made, *entry)
        listed = py.slot(py.slot(record, "Record.entries"), "Entries._fields")
        py.test("PyList_SetSlice", listed, py.size(listed), py.size(listed), added)

    with code.when(is_usual & (plan != 0)):
        py.own(api.retained(plan))
        saved_out = (py.slot(plan, "RulePlan.saves_out") == py["True"]).select(out, py["None"])
        specs, saved = _shared_specs(py, plan, arrays), _acyclic(py, _saved(py, plan, arrays, ids))
        append(plan, gradient, attributes, specs, saved, saved_out)
        py.test("PySet_Add", tracked, made)
    with code.when(is_usual & (choice == 0)):
        append(
            py["UNWATCHED"], py["ZERO_SLOPE"], py["NO_ATTRIBUTES"], _specs(py, arrays), py["()"], py["None"]
        )
    with code.when(~is_usual | ((plan == 0) & (choice != 0))):
        py.call(py["note"], record, op, py.tuple(*arrays), inputs, attributes, result)


def _acyclic(py: Objects, items: Lanes) -> Lanes:
    """A tuple that the garbage collector need not look into."""
    with py.code.when(py.test("PyObject_GC_IsTracked", items)):
        py.code.call("PyObject_GC_UnTrack", api.VOID, items.ir)
    return items


def _operands(py: Objects, count: int) -> tuple[list[Lanes], list[Lanes]]:
    """Their arrays and IDs."""
    code, given = py.code, [py.arguments[2 + i] for i in range(count)]
    are_numbers = [py.is_a(x, "float") | py.is_a(x, "int") for x in given]
    py.leave_if(are_numbers[0] & are_numbers[-1], "None")
    arrays, ids = [Cell(code.integer(0)) for _ in given], [Cell(py["BORROWED"]) for _ in given]
    for x, is_number, array, identity in zip(given, are_numbers, arrays, ids, strict=True):
        with code.when(~is_number):
            _require_current(py, x)
            array.value = py.own(api.retained(py.slot(x, "Tensor._data")))
            identity.value = py.own(api.retained(py.slot(x, "Tensor._id")))
            py.leave_if(~py.is_a(array.value, "ndarray") | ~py.is_a(identity.value, "int"), "None")
    for i in range(count) if count > 1 else ():
        with code.when(are_numbers[i]):
            arrays[i].value = _as_array(py, given[i], fields(arrays[1 - i].value)[api.DTYPE])
    return [x.value for x in arrays], [x.value for x in ids]


def _require_current(py: Objects, x: Lanes) -> None:
    """That it is a Variable, which the tape has then seen, or a tensor and no stale view."""
    with py.code.either(py.is_a(x, "Variable")) as (if_variable, if_other):
        with if_variable, py.code.loop(0, py.size(records := py.slot(py.first, "Recorder.records"))) as i:
            py.call(py["notice"], py.item(records, i), x)
        with if_other:
            py.leave_if(~py.is_a(x, "Tensor"), "None")
            with py.code.when((view := py.slot(x, "Tensor._view")) != py["None"]):
                py.own(api.retained(view))
                root_data = py.call(py.item(view, 1))
                py.leave_if(root_data != py.slot(py.item(view, 0), "Tensor._data"), "None")


def _as_array(py: Objects, number: Lanes, dtype: Lanes) -> Lanes:
    code, is_single = py.code, dtype == py["float32"]
    py.leave_if(~is_single & (dtype != py["float64"]), "None")
    with code.when(py.is_a(number, "int")):
        overflow = py.listed([code.integer(0)])
        whole = py.borrowed("PyLong_AsLongLongAndOverflow", number, overflow.as_integer())
        py.leave_if((overflow[0] != 0) | (whole > _LARGEST_INTEGER) | (whole < -_LARGEST_INTEGER), "None")
    value = api.as_double(number)
    py.leave_if(is_single & (abs(value) > _LARGEST_FLOAT), "None")
    array = py.new_array(dtype, code.integer(0), code.integer(0))
    with code.either(is_single) as ways:
        for way, element in zip(ways, map(np.dtype, "fd"), strict=True):
            with way:
                code.pointer(fields(array)[api.DATA], element)[0] = value
    return array


def _specs(py: Objects, arrays: Sequence[Lanes]) -> Lanes:
    shapes = [py.new("PyObject_GetAttr", x, py["'shape'"]) for x in arrays]
    pairs = [py.tuple(shape, fields(x)[api.DTYPE]) for shape, x in zip(shapes, arrays, strict=True)]
    return _acyclic(py, py.tuple(*[_acyclic(py, pair) for pair in pairs]))


def _shared_specs(py: Objects, plan: Lanes, arrays: Sequence[Lanes]) -> Lanes:
    """Entries share them where they can, which spares memory and the garbage collector."""
    code, specs = py.code, Cell(py.own(api.retained(py.slot(plan, "RulePlan.specs"))))
    are_same = Cell(specs.value != py["None"])
    for i, array in enumerate(arrays):
        with code.when(are_same.value):
            are_same.value = py.fits(array, py.item(specs.value, i))
    with code.when(~are_same.value):
        specs.value, place = _specs(py, arrays), py.place(plan, "RulePlan.specs")
        py.own(place[0])
        place[0] = api.retained(specs.value)
    return specs.value


def _saved(py: Objects, plan: Lanes, arrays: Sequence[Lanes], ids: Sequence[Lanes]) -> Lanes:
    code, positions = py.code, py.slot(plan, "RulePlan.saved")
    saved = py.new("PyTuple_New", py.size(positions))
    with code.loop(0, py.size(positions)) as i:
        is_first = py.item(positions, i) == py["0"]
        array, identity = Cell(is_first.select(arrays[0], arrays[-1])), is_first.select(ids[0], ids[-1])
        own = fields(array.value)
        may_be_shared = (own[api.BASE] != 0) & (py.borrowed("PyDict_Size", py["SHARED"]) > 0)
        with code.when(may_be_shared | ((identity == py["BORROWED"]) & (api.rank(own) > 0))):
            array.value = py.call(py["kept"], array.value, identity)
        api.set_item(saved, i, api.retained(array.value))
    return saved
