"""Where the values of one block are, in registers or in memory, and the code that moves them about."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from autotape.compiler.cpu.function import Function
from autotape.compiler.cpu.registers import FEWEST_PACKED, Elements, Packed
from autotape.compiler.cpu.slots import Place, Region, Slot, Slots
from autotape.compiler.lowering.blocks import TINY, is_tiny
from autotape.compiler.passes.rewrites import uniform
from autotape.core.tensor import Shape
from autotape.graph.ir import Node, Value
from autotape.graph.places import Places
from autotape.graph.residuals import nbytes
from autotape.kernels.codegen.builder import BYTE, INT64, Lanes
from autotape.kernels.codegen.formulas import apply_formula, is_native
from autotape.kernels.codegen.host import cpu
from autotape.ops.numpy.windows import ADD_WINDOW, flat_strides, places


@dataclass
class Held:
    """One value. It may be overwritten if it has a `slot`."""

    elements: Elements | None = None
    place: Place | None = None
    slot: Slot | None = None

    def lent(self) -> "Held":
        return Held(self.elements, self.place)


class Values:
    def __init__(self, function: Function, slots: Slots, outside: Region) -> None:
        self.function, self.code, self.slots, self._outside = function, function.code, slots, outside
        self.held: dict[Value, Held] = {}

    def __getitem__(self, value: Value) -> Held:
        return self.held[value] if value.constant is None else self.held.setdefault(value, Held())

    def drop(self, value: Value) -> None:
        if (held := self.held.pop(value, None)) and held.slot:
            self.slots.busy.discard(held.slot)

    def in_slot(self, value: Value, slot: Slot | None = None) -> Held:
        """Room for the value."""
        slot = slot or self.slots.take(nbytes(value))
        return Held(None, slot.place(value.dtype if is_native(value.dtype) else BYTE), slot)

    def elements(self, value: Value) -> Elements:
        held = self[value]
        if held.elements is None and value.constant is not None:
            held.elements = [self.code.constant(x, value.dtype) for x in value.constant.flat]
        elif held.elements is None:
            assert held.place
            if value.size >= FEWEST_PACKED:
                held.elements = Packed(self.slots.load(held.place, value.size))
            else:
                held.elements = [self.slots.load(held.place.moved(i)) for i in range(value.size)]
        return held.elements

    def place(self, value: Value) -> Place:
        held = self[value]
        if held.place is None and value.constant is not None:
            array = np.ascontiguousarray(value.constant)
            pointer = self.code.pointer(self.function.address(value, array.ctypes.data, array), BYTE)
            held.place = Place(pointer.view(value.dtype if is_native(value.dtype) else BYTE), self._outside)
        elif held.place is None:
            room = self.in_slot(value)
            self.write(value, room.place)
            held.place, held.slot = room.place, room.slot
        assert held.place
        return held.place

    def write(self, value: Value, target: Place | None) -> None:
        assert target
        if is_tiny(value) and isinstance(elements := self.elements(value), Packed):
            self.slots.store(target, elements.vector)
        elif is_tiny(value) or self[value].elements:
            for position, x in enumerate(self.elements(value)):
                self.slots.store(target.moved(position), x)
        elif is_native(value.dtype) and uniform(value.constant) is not None:
            self._each(
                value.size,
                target,
                lambda at, width, mask: self.slots.store(at, self._filler(value, width), mask),
            )
        elif self.place(value) is not target:
            self.code.copy(target.pointer, self.place(value).pointer, nbytes(value))

    def taken(self, value: Value, is_last: bool) -> Held:
        """The value in a slot that is the caller's: its own if nothing else needs it, or else a copy."""
        held = self[value]
        if is_last and held.slot:
            found, held.slot = Held(None, held.place, held.slot), None
            return found
        self.write(value, (found := self.in_slot(value)).place)
        return found

    def read_window(self, node: Node) -> Held:
        source, offset = node.inputs
        shape, strides = node.attributes["shape"], node.attributes["strides"]
        if is_tiny(source) and offset.constant is not None:
            return Held([self.elements(source)[i] for i in places(offset.constant, shape, strides).flat])
        if (
            not offset.shape
            and math.prod(shape) >= FEWEST_PACKED
            and Places((), 0, shape, strides).tidied().strides == flat_strides(shape)
        ):
            start = self.place(source).moved(self.elements(offset)[0].astype(INT64))
            return Held(Packed(self.slots.load(start, math.prod(shape))))
        return Held(list(map(self.slots.load, self._tiny_window(self.place(source), offset, shape, strides))))

    def update(self, node: Node, is_last: bool) -> Held:
        (target, values, offset), strides = node.inputs, node.attributes["strides"]
        shape = values.shape[offset.ndim :]

        def merged(old: Callable[[], Lanes], new: Lanes) -> Lanes:
            return apply_formula("add", (old(), new), new.dtype) if node.op.is_(ADD_WINDOW) else new

        def put(at: Place, new: Lanes, mask: Lanes | None = None) -> None:
            self.slots.store(at, merged(lambda: self.slots.load(at, new.width, mask), new), mask)

        if is_tiny(target) and is_tiny(values) and offset.constant is not None:
            elements = list(self.elements(target))
            for i, x in zip(places(offset.constant, shape, strides).flat, self.elements(values), strict=True):
                elements[i] = merged(lambda: elements[i], x)  # noqa: B023
            return Held(elements)
        if is_tiny(values):
            given, _ = self.elements(values), self.elements(offset)  # which may be what is overwritten
            result = self.taken(target, is_last)
            assert result.place
            for at, x in zip(self._tiny_window(result.place, offset, shape, strides), given, strict=True):
                put(at, x)
            return result
        result = self.taken(target, is_last and target not in (values, offset))
        source = None if uniform(values.constant) is not None else self.place(values)

        def rows(at: Place, start: Lanes | int, shape: Shape, strides: Shape) -> None:
            def step(position: Lanes, mask: Lanes | None, width: int) -> None:
                x = (
                    self.slots.load(source.moved(start + position), width, mask)
                    if source
                    else self._filler(values, width)
                )
                put(at.moved(position * strides[0]), x, mask)

            if len(shape) == 1 and strides[0] == 1:
                width = cpu().lanes(values.dtype.itemsize)
                return self.code.vector_loop(0, shape[0], width, lambda i, mask: step(i, mask, width))
            with self.code.loop(0, shape[0]) as i:
                if len(shape) == 1:
                    return step(i, None, 0)
                return rows(
                    at.moved(i * strides[0]), start + i * math.prod(shape[1:]), shape[1:], strides[1:]
                )

        assert result.place
        starts = self.place(offset) if offset.shape else None
        with self.code.loop(0, offset.size) as number:
            start = self.slots.load(starts.moved(number)) if starts else self.elements(offset)[0]
            rows(
                result.place.moved(start.astype(INT64)),
                number * math.prod(shape),
                shape or (1,),
                strides or (0,),
            )
        return result

    def _tiny_window(self, base: Place, offset: Value, shape: Shape, strides: Shape) -> Sequence[Place]:
        assert offset.size * math.prod(shape) <= TINY
        starts = [base.moved(x.astype(INT64)) for x in self.elements(offset)]
        return [start.moved(int(i)) for start in starts for i in places(np.array(0), shape, strides).flat]

    def _filler(self, value: Value, width: int) -> Lanes:
        return self.code.constant(uniform(value.constant), value.dtype, width)

    def _each(self, size: int, start: Place, action: Callable[[Place, int, Lanes | None], None]) -> None:
        width = cpu().lanes(start.pointer.dtype.itemsize)
        self.code.vector_loop(0, size, width, lambda i, mask: action(start.moved(i), width, mask))
