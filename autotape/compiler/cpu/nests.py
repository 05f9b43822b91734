"""Writes a loop or a branch, with all that is nested in it, as straight native code."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from autotape.compiler.cpu import registers
from autotape.compiler.cpu.function import Function
from autotape.compiler.cpu.held import Held, Values
from autotape.compiler.cpu.registers import FEWEST_PACKED, Elements, Packed, as_vector
from autotape.compiler.cpu.segments import emit_segment
from autotape.compiler.cpu.slots import Place, Region, Slot, Slots
from autotape.compiler.cpu.stacks import Stack, Stacks, packed
from autotape.compiler.lowering.blocks import is_tiny
from autotape.compiler.lowering.cycles import block_cycles, item_cycles
from autotape.compiler.lowering.memory import aligned, home
from autotape.compiler.lowering.steps import Block, Item, Nest, Segment, nested_items
from autotape.compiler.lowering.storing import kind_of
from autotape.compiler.passes.checkpoints import Checkpoints, LoopParts
from autotape.core.op import ControlFlow
from autotape.graph.ir import Node, Value
from autotape.graph.residuals import nbytes
from autotape.graph.stack import POP, PUSH, Frame
from autotape.kernels.codegen.builder import BYTE, INT64, Cell, Lanes, Pointer
from autotape.kernels.codegen.formulas import is_native
from autotape.sizes.symbolic import formula, has_sizes

_UNWATCHED_CYCLES = 5_000_000  # a loop that is sure to be shorter does not look for Ctrl-C itself
Variable = Slot | list[Cell]  # holds a value across the steps of a loop, or the ends of branches


@dataclass
class Saved:
    """What a loop with checkpoints leaves for its reverse loop."""

    nest: Nest
    stack: Stack  # of the checkpoints. Each has the number of its step, and the carries.
    offsets: list[int]
    first: Cell  # the first step whose residuals are on the stacks
    steps: Cell


class NestWriter:
    """`scratch` is free memory, of which `finish` says how much was used."""

    def __init__(
        self,
        function: Function,
        stacks: Stacks,
        saved: dict[Checkpoints, Saved],
        nest: Nest,
        scratch: Pointer,
    ) -> None:
        self.function, self.code, self.stacks, self.saved = function, function.code, stacks, saved
        replayed = saved.get(nest.node.attributes.get("checkpoints"))  # type: ignore[arg-type]
        items = [x for each in (nest, replayed and replayed.nest) if each for x in nested_items(each)]
        self._plan_bytes = aligned(
            formula(max, (0, *[x.plan.nbytes for x in items if isinstance(x, Segment)]))
        )
        self._scratch, self.slots = scratch, Slots(self.code, scratch + self._plan_bytes)
        self._outside, self._regions = Region(), dict[Frame, Region]()
        # Tiny arrays of these shapes stay in memory, since computed indices go into such.
        self._indexed = {
            x.inputs[0].shape
            for x in items
            if isinstance(x, Node) and kind_of(x) in ("window", "update") and x.inputs[-1].constant is None
        }

    def run(self, nest: Nest, inputs: Sequence[Pointer | None], outputs: Sequence[Pointer]) -> int:
        """An input that is None is a constant, or a carry that lies in its output's place already."""
        node, values, slots = nest.node, self.values(), self.slots
        homes = [slots.add(nbytes(x), pointer) for x, pointer in zip(node.outputs, outputs, strict=True)]
        shared, carries, _ = (0, 0, 0) if node.op.control_flow is ControlFlow.COND else LoopParts.of(node)
        given = [x if x.constant is not None else Value(x.shape, x.dtype) for x in node.inputs]
        for position, (value, pointer) in enumerate(zip(node.inputs, inputs, strict=True)):
            if shared <= position < shared + carries and not is_tiny(value):
                given[position] = value = Value(value.shape, value.dtype)
                slots.busy.add(homes[position - shared])
                values.held[value] = values.in_slot(value, homes[position - shared])
            elif pointer:
                values.held[given[position]] = Held(None, _typed(Place(pointer, self._outside), value))
        results = self.nest(nest, values, given, given)
        values.held = dict(zip(node.outputs, results, strict=True))
        slots.busy.update(homes)
        strays = []
        for value, slot in zip(node.outputs, homes, strict=True):
            if values[value].slot is not slot or slot.is_swapped:
                strays.append((value, slot))
                if is_tiny(value):
                    values.elements(value)
                elif (own := values[value].slot) and (own.home or own.is_swapped):  # in another's place
                    spare = slots.add(nbytes(value))
                    values.write(value, (held := values.in_slot(value, spare)).place)
                    values.held[value] = held
        for value, slot in strays:
            assert slot.home
            for other in homes:  # whose buffer this may have been
                other.root().parent = slot.root() if other.is_swapped and slot.is_swapped else other.root()
            values.write(value, _typed(Place(slot.home, slot), value))
        return self._plan_bytes + slots.finish(f"nest{len(self.code.builder.function.blocks)}")

    def values(self) -> Values:
        return Values(self.function, self.slots, self._outside)

    def nest(
        self, nest: Nest, values: Values, inputs: Sequence[Value], dying: Collection[Value]
    ) -> list[Held]:
        spare = {x for x in inputs if x in dying and inputs.count(x) == 1}
        if nest.node.op.control_flow is ControlFlow.COND:
            return self.cond(nest, values, inputs, spare)
        return self.loop(nest, values, inputs, spare)

    def block(
        self, block: Block, inputs: Sequence[Held], rows: Sequence[Place] = (), is_reserved: bool = False
    ) -> Values:
        """The last outputs go to `rows`."""
        graph, values = block.graph, self.values()
        values.held = dict(zip(graph.inputs, inputs, strict=True))
        results = list(zip(graph.outputs[len(graph.outputs) - len(rows) :], rows, strict=True))
        fields = self.fields(block, is_reserved)
        targets = dict(results) | {x.inputs[0]: place for x, place in fields.items() if x.op.is_(PUSH)}
        for item, dying in zip([None, *block.items], block.dying, strict=True):
            if isinstance(item, Nest):
                found = self.nest(item, values, item.node.inputs, dying)
                values.held.update(zip(item.node.outputs, found, strict=True))
            elif isinstance(item, Segment):
                self.segment(item, values, {x: targets[x] for x in block.placed})
            elif item and item.op.is_(PUSH):
                values.write(item.inputs[0], fields[item])
            elif item:
                values.held.update(zip(item.outputs, self.node(item, values, dying, fields), strict=True))
            for value in dying:
                values.drop(value)
        for value, row in results:
            values.write(value, row)
        return values

    def fields(self, block: Block, is_reserved: bool) -> dict[Node, Place]:
        """Pushes and pops the block's records, and gives the place of each residual."""
        records, found = dict[Frame, Place](), {}
        for node in _stack_nodes(block):
            site, pushes = node.attributes["site"], node.op.is_(PUSH)
            if site in self.stacks.offsets:
                if site.frame not in records:
                    stack = self.stacks.of[site.frame]
                    if pushes and not is_reserved:
                        stack.reserve()
                    region = self._regions.setdefault(site.frame, Region())
                    records[site.frame] = Place(stack.push() if pushes else stack.pop(), region)
                value = node.inputs[0] if pushes else node.outputs[0]
                found[node] = _typed(records[site.frame].moved(self.stacks.offsets[site]), value)
        return found

    def node(
        self, node: Node, values: Values, dying: Collection[Value], fields: dict[Node, Place]
    ) -> list[Held]:
        if node in fields:
            return [Held(None, fields[node])]
        if node.op.is_(POP):  # a cotangent that nothing pushed
            (x,) = node.outputs
            return [values.taken(Value(x.shape, x.dtype, None, np.zeros(x.shape, x.dtype)), False)]
        if kind_of(node) == "window":
            return [values.read_window(node)]
        if kind_of(node) == "update":
            return [values.update(node, node.inputs[0] in dying)]
        inputs = list(map(values.elements, node.inputs))
        return list(map(Held, registers.compute(self.code, node, inputs, self.function.fail_if)))

    def segment(self, segment: Segment, values: Values, targets: dict[Value, Place]) -> None:
        plan, graph = segment.plan, segment.plan.graph
        given = {
            b: values.place(x).pointer.view(BYTE) for b, x in zip(plan.inputs, graph.inputs, strict=True)
        }
        for buffer, value in zip(plan.outputs, graph.outputs, strict=True):
            if buffer in plan.aliases:
                held = values.taken(graph.inputs[plan.inputs.index(home(plan, buffer))], True)
            else:
                held = Held(None, targets[value]) if value in targets else values.in_slot(value)
                assert held.place
                given[buffer] = held.place.pointer.view(BYTE)
            values.held[value] = held
        emit_segment(self.function, plan, self._scratch, given)

    def is_in_memory(self, value: Value) -> bool:
        return not is_tiny(value) or (value.size > 1 and value.shape in self._indexed)

    def lent(self, values: Values, value: Value, model: Value) -> Held:
        """In the form in which an inner block wants it, so that no step has to convert it."""
        (values.place if self.is_in_memory(model) else values.elements)(value)
        return values[value].lent()

    def variables(self, values: Values, ends: Sequence[Value], spare: Collection[Value]) -> list[Variable]:
        """Each in a slot of its own, or in new cells."""
        found: list[Any] = [None if self.is_in_memory(x) else values.elements(x) for x in ends]
        for position, value in enumerate(ends):
            if found[position] is None:
                found[position] = values.taken(value, value in spare).slot
            else:
                is_packed = value.size >= FEWEST_PACKED
                found[position] = list(
                    map(Cell, [as_vector(found[position])] if is_packed else found[position])
                )
        return found

    def assign(self, variables: Sequence[Variable], values: Values, ends: Sequence[Value]) -> None:
        """At the end of a block, whose other values are no longer needed."""
        found = self.variables(values, ends, ends)
        pairs = list(zip(found, variables, strict=True))
        self.slots.move(*[[pair[i] for pair in pairs if isinstance(pair[0], Slot)] for i in range(2)])  # type: ignore[arg-type]
        for source, target in pairs:
            for new, old in zip(source, target, strict=True) if isinstance(source, list) else ():  # type: ignore[arg-type]
                old.value = new.value

    def read(self, variables: Sequence[Variable], models: Sequence[Value]) -> list[Held]:
        values = self.values()
        return [
            values.in_slot(model, x) if isinstance(x, Slot) else Held(_elements_in(x))
            for x, model in zip(variables, models, strict=False)
        ]

    def cond(
        self, nest: Nest, values: Values, inputs: Sequence[Value], spare: Collection[Value]
    ) -> list[Held]:
        (verdict,), operands, slots = values.elements(inputs[0]), inputs[1:], self.slots
        owned = {values[x].slot for x in operands if x in spare}
        before, results = slots.busy.copy(), None
        with self.code.either(verdict) as branches:
            for branch, block in zip(
                branches, (nest.blocks["if_true"], nest.blocks["if_false"]), strict=True
            ):
                with branch:
                    slots.busy, inner = before.copy(), self.values()
                    for x in operands:
                        held = values[x]
                        inner.held[x] = Held(held.elements, held.place, held.slot if x in spare else None)
                    given = [inner[x] if x.constant is None else self.lent(inner, x, x) for x in operands]
                    ends = block.graph.outputs
                    found = self.block(block, [Held(x.elements, x.place, x.slot) for x in given])
                    if results is None:
                        results = self.variables(found, ends, ends)
                    else:
                        self.assign(results, found, ends)
        assert results is not None
        for x in operands:
            values[x].slot = None if x in spare else values[x].slot
        slots.busy = before - owned | {x for x in results if isinstance(x, Slot)}
        return self.read(results, nest.node.outputs)

    def loop(
        self, nest: Nest, values: Values, inputs: Sequence[Value], spare: Collection[Value]
    ) -> list[Held]:
        node, (shared, count, rows) = nest.node, LoopParts.of(nest.node)
        own, further = inputs[: shared + count + rows], inputs[shared + count + rows :]
        fixed = self.fixed(nest, values, [*own[:shared], *own[shared + count :]])
        before_step = None
        checkpoints: Checkpoints | None = node.attributes.get("checkpoints")
        if checkpoints and checkpoints.forward.outputs != node.outputs:
            saved = self.saved[checkpoints]
            before_step = self.refilling(checkpoints, saved, self.fixed(saved.nest, values, further))
        carries = self.variables(values, own[shared : shared + count], spare)
        if checkpoints and not before_step:
            before_step = self.checkpointing(nest, checkpoints, carries)
        is_scan = node.op.control_flow is ControlFlow.SCAN
        results = [values.in_slot(x) for x in node.outputs[count:] if is_scan]
        steps = self.steps(nest, fixed, carries, [x.place for x in results if x.place], before_step)
        if checkpoints and checkpoints.forward.outputs == node.outputs:
            self.saved[checkpoints].steps.value = steps
        return self.read(carries, node.outputs) + (results if is_scan else [Held([steps])])

    def fixed(self, nest: Nest, values: Values, inputs: Sequence[Value]) -> list[Held]:
        """A loop's shared inputs, and then the arrays whose rows it takes."""
        shared = LoopParts.of(nest.node).shared
        return [
            *[self.lent(values, x, x) for x in inputs[:shared]],
            *[Held(None, values.place(x)) for x in inputs[shared:]],
        ]

    def steps(
        self,
        nest: Nest,
        fixed: Sequence[Held],
        carries: Sequence[Variable],
        results: Sequence[Place],
        before_step: Callable[[Lanes], None] | None = None,
        stretch: tuple[Lanes, Lanes] | None = None,
    ) -> Lanes:
        """Runs all steps of a loop, or a stretch of them without its `results`. Gives their number."""
        node, body, code = nest.node, nest.blocks["body"], self.code
        (shared, count, _), length = LoopParts.of(node), node.attributes.get("length")
        models, ends = body.graph.inputs[shared:], body.graph.outputs
        is_reserved = length is not None and not (before_step or stretch)
        pushed = [x.attributes["site"].frame for x in _stack_nodes(body) if x.op.is_(PUSH) and is_reserved]
        for frame in dict.fromkeys(pushed):
            self.stacks.of[frame].reserve(node.attributes["length"])
        busy = self.slots.busy.copy()

        def state() -> list[Held]:
            return [*[x.lent() for x in fixed[:shared]], *self.read(carries, models)]

        def keeps_going() -> Lanes:
            test = nest.blocks["test"]
            verdict = self.block(test, [x.lent() for x in state()]).elements(test.graph.outputs[0])[0]
            self.slots.busy = busy.copy()
            return verdict

        with self.counting(stretch or (length is not None and (0, length)), keeps_going) as (
            position,
            counter,
        ):
            if before_step:
                before_step(position)
            row = node.attributes["length"] - 1 - position if node.attributes.get("reverse") else position
            xs = [
                Held(None, _row(x.place, model, row))
                for x, model in zip(fixed[shared:], models[count:], strict=True)
            ]
            if stretch:
                ys = [self.values().in_slot(x).place for x in ends[count:]]
            else:
                ys = [_row(y, model, row) for y, model in zip(results, ends[count:], strict=True)]
            self.assign(carries, self.block(body, [*state(), *xs], ys, is_reserved), ends[:count])  # type: ignore[arg-type]
            self.slots.busy = busy.copy()
            if _watches_signals(nest):
                self.function.come_up_for_air(sum(map(_unwatched_cycles, nest.blocks.values())))
        return counter.value if length is None else code.integer(length)

    @contextmanager
    def counting(self, bounds: Any, keeps_going: Callable[[], Lanes]) -> Iterator[tuple[Lanes, Cell]]:
        counter = Cell(self.code.integer(bounds[0] if bounds else 0))
        with self.code.repeat((lambda: counter.value < bounds[1]) if bounds else keeps_going):
            yield counter.value, counter
            counter.value += 1

    def checkpointing(
        self, nest: Nest, checkpoints: Checkpoints, carries: Sequence[Variable]
    ) -> Callable[[Lanes], None]:
        """Before a step: if the stacks are full, empties them and keeps the carries."""
        code, models = self.code, nest.node.outputs[: len(carries)]
        offsets, size = packed([(8, 8), *[(x.dtype.itemsize, nbytes(x)) for x in models]])
        zeros = (Cell(code.integer(0)) for _ in range(2))
        self.saved[checkpoints] = saved = Saved(nest, self.stacks.new(size), offsets, *zeros)
        stacks = [self.stacks.of[frame] for frame in checkpoints.frames]
        saved.stack.empty()

        def before_step(position: Lanes) -> None:
            # As the checkpoints add up, they come further apart, so memory grows as the root of the steps.
            is_full = sum(stack.used() for stack in stacks) > saved.stack.used().at_least(checkpoints.budget)
            with code.when((position == 0) | is_full, likely=False):
                for stack in stacks:
                    stack.empty()
                saved.stack.reserve()
                record, values = saved.stack.push(), self.values()
                values.held = dict(zip(models, self.read(carries, models), strict=True))
                (record + offsets[0]).view(INT64)[0] = saved.first.value = position
                for value, offset in zip(models, offsets[1:], strict=True):
                    values.write(value, _typed(Place(record + offset, self._outside), value))

        return before_step

    def refilling(
        self, checkpoints: Checkpoints, saved: Saved, fixed: Sequence[Held]
    ) -> Callable[[Lanes], None]:
        """Before a reverse step: if the stacks are empty, fills them from the checkpoint before."""
        models = saved.nest.node.outputs[: len(saved.offsets) - 1]

        def before_step(position: Lanes) -> None:
            stop, busy = saved.steps.value - position, self.slots.busy.copy()
            with self.code.when(stop == saved.first.value, likely=False):
                record, values = saved.stack.pop() + -saved.stack.size, self.values()
                for value, offset in zip(models, saved.offsets[1:], strict=True):
                    values.held[value] = Held(None, _typed(Place(record + offset, self._outside), value))
                saved.first.value = start = (record + saved.offsets[0]).view(INT64)[0]
                self.steps(saved.nest, fixed, self.variables(values, models, ()), (), stretch=(start, stop))
            self.slots.busy = busy

        return before_step


def _elements_in(cells: list[Cell]) -> Elements:
    found = [cell.value for cell in cells]
    return Packed(found[0]) if found and found[0].width else found


def _typed(place: Place, value: Value) -> Place:
    return Place(place.pointer.view(value.dtype if is_native(value.dtype) else BYTE), place.region)


def _row(rows: Place | None, model: Value, position: Lanes) -> Place:
    assert rows
    return rows.moved(position * (model.size if is_native(model.dtype) else nbytes(model)))


def _stack_nodes(block: Block) -> list[Node]:
    return [item for item in block.items if isinstance(item, Node) and item.op.uses_stack]


def _watches_signals(item: Item) -> bool:
    if not isinstance(item, Nest) or item.node.op.control_flow is ControlFlow.COND:
        return False
    is_open_ended = item.node.op.control_flow is ControlFlow.WHILE or has_sizes(
        item.node.attributes["length"]
    )
    return is_open_ended or item_cycles(item) > _UNWATCHED_CYCLES


def _unwatched_cycles(block: Block) -> float:
    """Of one run, apart from the loops in it that keep their own count."""
    return block_cycles(block) - sum(map(item_cycles, filter(_watches_signals, block.items)))
