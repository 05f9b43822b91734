"""`usual_steps(totals, own, held, sources, relevant, add, fields)`: the usual case of `Sweep.run`.

It takes entries from the end of their fields, until it meets one that needs more than a known kernel.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from autotape.kernels.codegen.builder import INT64, Cell, Lanes
from autotape.kernels.codegen.emitted import along
from autotape.kernels.runtime.native import c_api as api
from autotape.kernels.runtime.native.c_api import fields
from autotape.kernels.runtime.native.objects import Objects
from autotape.kernels.runtime.native.tables import MOST_STEPS, SMALL_SUM

_FIELDS = 9


def define(module: Any, known: Sequence[str], slots: Mapping[str, int]) -> None:
    _step(py := Objects(module, "step", known, slots))
    code, _, arguments, _ = api.python_function(module, "usual_steps")
    went_on = Cell(code.integer(0))
    with code.loop(0, MOST_STEPS):
        went_on.value = api.checked(py.caller(code, arguments[6], arguments))
        with code.when(went_on.value != 1):
            code.finish(went_on.value)
    code.finish(api.retained(api.call_python(code, "PyBool_FromLong", 0)))


def _step(py: Objects) -> None:
    """Gives 1, which is no object, if it has taken an entry."""
    code, listed = py.code, py.first
    totals, own, held, sources, relevant, add = (py.arguments[i] for i in range(6))
    py.leave_if((end := py.size(listed)) == 0, "None")
    entry = py.new("PyList_GetSlice", listed, end - _FIELDS, end)
    op, ids, made, plan, _, attributes, specs, saved, out = (
        code.pointer(fields(entry)[1], INT64)[i] for i in range(_FIELDS)
    )

    def take_entry() -> None:
        py.test("PyList_SetSlice", listed, end - _FIELDS, end, 0)

    def end_if(condition: Lanes) -> None:
        with code.when(condition):
            take_entry()
            code.finish(1)

    end_if(py.is_a(plan, "str"))
    py.leave_if(py.is_a(made, "tuple") | py.test("PyDict_Contains", held, made), "None")
    end_if((g := py.borrowed("PyDict_GetItem", totals, made)) == 0)
    py.own(api.retained(g))
    are_tuples = py.is_a(ids, "tuple") & py.is_a(specs, "tuple") & py.is_a(saved, "tuple")
    py.leave_if(~are_tuples | py.test("PySequence_Contains", sources, made), "None")
    positions = py.slot(plan, "RulePlan.positions")
    with code.when(relevant != py["None"]), code.loop(0, py.size(positions)) as i:
        py.leave_if(
            ~py.test("PySet_Contains", relevant, py.item(ids, py.number(py.item(positions, i)))), "None"
        )
    with code.when(op == py["matmul"]):  # whose gradients may be held back
        py.leave_if(py.test("PyDict_Contains", totals, py.item(ids, 1)), "None")

    kernel = _kernel(py, plan, specs, attributes)
    py.leave_if(py.size(saved) > 8, "None")
    arguments = py.listed([g], room=9)
    with code.loop(0, count := py.size(saved)) as i:
        arguments[1 + i] = py.item(saved, i)
    arguments[1 + count] = out
    parts = py.new(
        "PyObject_Vectorcall",
        kernel,
        arguments.as_integer(),
        count + 1 + (out != py["None"]).astype(INT64),
        0,
    )
    py.leave_if(parts == py["None"], "None")
    parts = py.new("PySequence_Tuple", parts)

    take_entry()
    py.test("PyDict_DelItem", totals, made)
    py.test("PySet_Discard", own, made)
    with code.loop(0, py.size(positions)) as i:
        position = py.number(py.item(positions, i))
        part, spec, source = Cell(py.item(parts, i)), py.item(specs, position), py.item(ids, position)
        fits = Cell(py.is_a(part.value, "ndarray") & (py.item(spec, 1) != py["float16"]))
        with code.when(fits.value):
            fits.value = py.fits(part.value, spec)
        with code.when(~fits.value):
            part.value = py.call(py["fitted"], part.value, py.item(spec, 0), py.item(spec, 1))
        with code.either((earlier := py.borrowed("PyDict_GetItem", totals, source)) == 0) as (
            if_first,
            if_more,
        ):
            with if_first:
                py.test("PyDict_SetItem", totals, source, part.value)
            with if_more, code.when(~_added(py, totals, own, source, earlier, part.value, spec)):
                py.call(add, source, part.value)
    code.finish(1)


def _kernel(py: Objects, plan: Lanes, specs: Lanes, attributes: Lanes) -> Lanes:
    code, kernel = py.code, Cell(py.slot(plan, "RulePlan.on_arrays"))
    with code.when(kernel.value == py["None"]):
        key = py.new("PyTuple_New", 2 + py.borrowed("PyDict_Size", attributes))
        for position, part in enumerate((plan, specs)):
            api.set_item(key, code.integer(position), api.retained(part))
        cursor = py.listed([code.integer(0)], room=2)  # a position, a name and a value
        with code.loop(2, py.size(key)) as i:
            py.test("PyDict_Next", attributes, *[(cursor + word).as_integer() for word in range(3)])
            api.set_item(key, i, api.retained(cursor[2]))
        kernel.value = api.call_python(
            code, "PyDict_GetItemWithError", py.slot(plan, "RulePlan.variants"), key
        )
        with code.when(kernel.value == 0):
            code.call("PyErr_Clear", api.VOID)  # an attribute may have no hash
    py.leave_if((kernel.value == 0) | (kernel.value == py["False"]), "None")
    return py.own(api.retained(kernel.value))


def _added(
    py: Objects, totals: Lanes, own: Lanes, source: Lanes, earlier: Lanes, part: Lanes, spec: Lanes
) -> Lanes:
    """Whether both are small, contiguous and of floats. They are then summed without NumPy."""
    code, size = py.code, Cell(py.code.integer(1))
    dtype = py.item(spec, 1)
    is_simple = Cell(
        ((dtype == py["float32"]) | (dtype == py["float64"]))
        & py.is_a(earlier, "ndarray")
        & py.is_a(part, "ndarray")
    )
    first, second = fields(earlier), fields(part)
    with code.when(is_simple.value):
        with code.loop(0, api.rank(second)) as axis:
            size.value *= code.pointer(second[api.SHAPE], INT64)[axis]
        are_contiguous = api.has_flag(first, api.C_CONTIGUOUS) & api.has_flag(second, api.C_CONTIGUOUS)
        is_simple.value = (
            are_contiguous & (size.value <= SMALL_SUM) & py.fits(earlier, spec) & (second[api.DTYPE] == dtype)
        )
    with code.when(is_simple.value):
        total = Cell(py.own(api.retained(earlier)))
        with code.when(~py.test("PySet_Contains", own, source)):
            total.value = py.new_array(dtype, api.rank(second), second[api.SHAPE])
            py.test("PyDict_SetItem", totals, source, total.value)
            py.test("PySet_Add", own, source)
        with code.either(dtype == py["float32"]) as ways:
            for way, element in zip(ways, map(np.dtype, "fd"), strict=True):
                with way:
                    to, a, b = (
                        code.pointer(x[api.DATA], element) for x in (fields(total.value), first, second)
                    )
                    with along(to, size.value) as stretch:
                        stretch.store(to, stretch.load(a) + stretch.load(b))
    return is_simple.value
