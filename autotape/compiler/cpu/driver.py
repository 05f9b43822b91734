"""Writes the native function that runs a whole program."""

from autotape.compiler.cpu.callbacks import emit_callback
from autotape.compiler.cpu.function import Function
from autotape.compiler.cpu.nests import NestWriter, Saved
from autotape.compiler.cpu.schedule import Schedule, Word
from autotape.compiler.cpu.stacks import Stacks
from autotape.compiler.lowering.attribution import groups_of
from autotape.compiler.lowering.expressions import Buffer, Layout
from autotape.compiler.lowering.memory import ALIGNMENT, home
from autotape.compiler.lowering.steps import Callback, Control, Copy, Kernel, Native, Plan, Step
from autotape.compiler.passes.checkpoints import Checkpoints
from autotape.kernels.codegen.builder import BYTE, Pointer
from autotape.sizes.symbolic import formula


class Driver:
    """`source` is the LLVM module.

    The arena needs `nbytes`: a header, the plan's buffers, and those of loops.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan, self._given = plan, {b: i for i, b in enumerate((*plan.outputs, *plan.inputs), 1)}
        self._arena = Word(0, 1 + len(self._given))
        self.function = function = Function(self._arena.base)
        self.stacks, self._saved = Stacks(function, plan.graph.nodes), dict[Checkpoints, Saved]()
        self.nbytes, self._schedule = ALIGNMENT + plan.nbytes, Schedule(function)
        for group, steps in groups_of(plan):
            for step in steps:
                self._emit(step)
            if not self._schedule.lap_after_last(row := function.row_for(group)):
                function.lap(row)
        self._schedule.emit()
        function.code.finish()
        self.source = str(function.module)

    def _word(self, buffer: Buffer, start: int = 0) -> Word:
        start, buffer = start * buffer.dtype.itemsize, home(self._plan, buffer)
        if buffer.constant is not None:
            self.function.kept.append(buffer.constant)
            return Word(buffer.address + start)
        if buffer in self._given:
            return Word(start, self._given[buffer])
        return Word(ALIGNMENT + self._plan.offsets[buffer] + start, self._arena.base)

    def _pointer(self, place: Layout | Buffer) -> Pointer:
        offset, base = (
            self._word(place.buffer, place.start) if isinstance(place, Layout) else self._word(place)
        )
        function = self.function
        address = function.address(offset, offset) if base < 0 else function.arguments[base] + offset
        return function.code.pointer(address, BYTE)

    def _emit(self, step: Step) -> None:
        function, schedule = self.function, self._schedule
        if isinstance(step, Kernel):
            entry, bases, constants = function.kernel(step, inline=False)
            words = [self._arena, *[self._word(*pair) for pair in bases.items()], *map(Word, constants)]
            schedule.add(entry, step.loops.chunks, words)
        elif isinstance(step, Copy):
            (source,), (target,) = step.reads, step.writes
            schedule.add_copy(self._word(target), self._word(source, step.start), target.nbytes)
        elif isinstance(step, Native):
            function.kept.append(step.owner)
            words = [
                self._word(x.buffer, x.start) if isinstance(x, Layout) else Word(x) for x in step.arguments
            ]
            schedule.add(step.address, step.chunks, [self._arena] * step.may_fail + words)
        elif isinstance(step, Callback):
            schedule.emit()
            emit_callback(
                function, step, [*map(self._pointer, step.inputs), *map(self._pointer, step.writes)]
            )
        elif isinstance(step, Control):
            schedule.emit()
            start = ALIGNMENT + self._plan.nbytes
            inputs, outputs = (
                [x and self._pointer(x) for x in step.inputs],
                list(map(self._pointer, step.writes)),
            )
            writer = NestWriter(function, self.stacks, self._saved, step.nest, function.arena + start)
            self.nbytes = formula(max, self.nbytes, start + writer.run(step.nest, inputs, outputs))
