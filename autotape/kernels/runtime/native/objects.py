"""Python's objects in generated code, with their references counted for it. It needs the GIL."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from llvmlite import ir

from autotape.kernels.codegen.builder import ADDRESS, INT32, INT64, Cell, Code, Lanes, Pointer
from autotape.kernels.runtime.native import c_api as api
from autotape.kernels.runtime.native.c_api import call_python, fields


class Objects:
    """Writes one function. What it calls `own` is released when that returns, and a failure returns null.

    `known` names the words of the module's table, and `slots` the words of objects that hold attributes.
    """

    def __init__(self, module: Any, name: str, known: Sequence[str], slots: Mapping[str, int]) -> None:
        self.code = code = Code.define(module, name, api.WORD, api.WORD, ADDRESS, ADDRESS, internal=True)
        first, arguments, held = code.builder.function.args
        self.first, self.arguments = Lanes(code, first, INT64), Pointer(code, arguments, INT64)
        self._held, self._count, self._known, self._slots = Pointer(code, held, INT64), 0, known, slots
        if (table := module.globals.get("table")) is None:
            table = ir.GlobalVariable(module, ir.ArrayType(api.WORD, len(known)), "table")
            table.initializer = ir.Constant(table.value_type, None)
        self._table = Pointer(code, table, INT64)

    def __getitem__(self, name: str) -> Lanes:
        return self._table[self._known.index(name)]

    def caller(self, code: Code, first: Lanes, arguments: Pointer) -> Lanes:
        """Emits a call to the finished function into other code."""
        held = code.scratch(INT64, self._count)
        for i in range(self._count):
            held[i] = 0
        addresses = [code.builder.bitcast(x.ir, ADDRESS) for x in (arguments, held)]
        result = first.like(code.call(self.code.builder.function.name, None, first.ir, *addresses))
        with code.loop(0, self._count) as place, code.when(held[place] != 0):
            api.release(held[place])
        return result

    def leave_if(self, condition: Lanes, result: str) -> None:
        with self.code.when(condition, likely=False):
            self.code.finish(api.retained(self[result]))

    def own(self, made: Lanes) -> Lanes:
        """In a loop, each step lets go of the one before."""
        place, self._count = self._held + self._count, self._count + 1
        earlier = place[0]
        place[0] = made
        with self.code.when(earlier != 0, likely=False):
            api.release(earlier)
        return api.checked(made)

    def new(self, name: str, *arguments: Lanes | int) -> Lanes:
        return self.own(call_python(self.code, name, *arguments))

    def borrowed(self, name: str, *arguments: Lanes | int) -> Lanes:
        return call_python(self.code, name, *arguments)

    def test(self, name: str, *arguments: Lanes | int) -> Lanes:
        """Of a function that gives an int, which is negative if it has raised."""
        words = [self.code.integer(x).ir for x in arguments]
        status = Lanes(self.code, self.code.call(name, api.INT, *words), INT32)
        api.checked((status >= 0).astype(INT64))
        return status > 0

    def place(self, item: Lanes, slot: str) -> Pointer:
        return self.code.pointer(item, INT64) + self._slots[slot]

    def slot(self, item: Lanes, slot: str) -> Lanes:
        """Borrowed, until Python code runs."""
        return self.place(item, slot)[0]

    def is_a(self, item: Lanes, kind: str) -> Lanes:
        return fields(item)[api.TYPE] == self[kind]

    def item(self, items: Lanes, position: Lanes | int) -> Lanes:
        """Of a tuple."""
        return (self.code.pointer(items, INT64) + tuple.__basicsize__ // 8)[position]

    def size(self, items: Lanes) -> Lanes:
        """Of a tuple or a list."""
        return fields(items)[0]

    def number(self, integer: Lanes) -> Lanes:
        return self.borrowed("PyLong_AsLongLong", integer)

    def tuple(self, *items: Lanes) -> Lanes:
        made = self.new("PyTuple_New", len(items))
        for position, item in enumerate(items):
            api.set_item(made, self.code.integer(position), api.retained(item))
        return made

    def listed(self, items: Sequence[Lanes], room: int = 0) -> Pointer:
        words = self.code.scratch(INT64, len(items) + room)
        for position, item in enumerate(items):
            words[position] = item
        return words

    def call(self, function: Lanes, *arguments: Lanes) -> Lanes:
        return self.new(
            "PyObject_Vectorcall", function, self.listed(arguments).as_integer(), len(arguments), 0
        )

    def fits(self, array: Lanes, spec: Lanes) -> Lanes:
        """Whether the ndarray has this pair of a shape and a dtype."""
        code, own, shape = self.code, fields(array), self.item(spec, 0)
        is_same = Cell((own[api.DTYPE] == self.item(spec, 1)) & (api.rank(own) == self.size(shape)))
        with code.when(is_same.value), code.loop(0, api.rank(own)) as axis:
            is_same.value &= self.number(self.item(shape, axis)) == code.pointer(own[api.SHAPE], INT64)[axis]
        return is_same.value

    def new_array(self, dtype: Lanes, rank: Lanes, shape: Lanes) -> Lanes:
        return self.own(api.new_array(self["new_array"], self["ndarray"], dtype, rank, shape, rank.full(0)))
