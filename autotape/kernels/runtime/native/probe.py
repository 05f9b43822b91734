"""The native half of probes.py."""

import math

from llvmlite import ir

from autotape.kernels import Dtype
from autotape.kernels.codegen.builder import BOOL, BYTE, FLOAT32, FLOAT64, INT64, Cell, Lanes, Pointer
from autotape.kernels.codegen.host import cpu
from autotape.kernels.runtime.native import c_api as api
from autotape.kernels.runtime.native.tables import ProbeTable


def define(module: ir.Module) -> None:
    code, bound, arguments, _ = api.python_function(module, "probe")
    table, array = code.pointer(api.fields(bound)[api.DATA], INT64), api.fields(arguments[0])
    number = api.as_double(arguments[1])
    for place, dtype in ((ProbeTable.FLOAT32, FLOAT32), (ProbeTable.FLOAT64, FLOAT64)):
        with code.when((array[api.DTYPE] == table[place]) & api.has_flag(array, api.ALIGNED)):
            _search(table, array, number.astype(dtype), dtype)
    code.finish(api.retained(table[ProbeTable.UNKNOWN]))


def _search(table: Pointer, array: Pointer, number: Lanes, dtype: Dtype) -> None:
    code, width = array.code, cpu().lanes(dtype.itemsize)
    data, size = code.pointer(array[api.DATA], dtype), Cell(code.integer(1))
    with code.loop(0, api.rank(array)) as axis:
        size.value *= code.pointer(array[api.SHAPE], INT64)[axis]
    found = Cell(code.constant(False, BOOL, width))

    def look(x: Lanes) -> None:
        found.value |= (x == number) | ((number != number) & ~(abs(x) < math.inf))

    def look_at_vector(position: Lanes, mask: Lanes | None) -> None:
        x = (data + position).load(width, mask)
        look(x if mask is None else mask.select(x, data[0]))

    def finish() -> None:
        code.finish(api.retained(found.value.any().select(table[ProbeTable.YES], table[ProbeTable.NO])))

    with code.when(api.has_flag(array, api.C_CONTIGUOUS | api.F_CONTIGUOUS)):
        code.vector_loop(0, size.value, width, look_at_vector)
        finish()
    with code.when(api.rank(array) == 1):
        with code.loop(0, size.value) as position:
            offset = position * code.pointer(array[api.STRIDES], INT64)[0]
            look((data.view(BYTE) + offset).view(dtype).load())
        finish()
