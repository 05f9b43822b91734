"""Writes the calls of a plan inside a loop or a branch. Small kernels become a part of the loop's code."""

from collections.abc import Mapping, Sequence

from autotape.compiler.cpu.callbacks import emit_callback
from autotape.compiler.cpu.function import FAILED, Function
from autotape.compiler.lowering.attribution import groups_of
from autotape.compiler.lowering.cycles import plan_cycles
from autotape.compiler.lowering.expressions import Buffer, Layout
from autotape.compiler.lowering.failures import CHECKING
from autotape.compiler.lowering.memory import home
from autotape.compiler.lowering.steps import Callback, Copy, Kernel, Native, Plan, Step
from autotape.kernels.codegen.builder import ADDRESS, BYTE, INT64, Lanes, Pointer, llvm_type
from autotape.kernels.runtime.native.c_api import call_entry, call_parallel
from autotape.sizes.symbolic import is_size, is_within

_INLINED_NODES, _INLINED_CYCLES = 600, 1000  # of the plan, and of each kernel
_TIMED_CYCLES = 5_000  # a shorter plan is timed as a part of its loop


def emit_segment(function: Function, plan: Plan, scratch: Pointer, given: Mapping[Buffer, Pointer]) -> None:
    """`given` has the places of its inputs and outputs. All pointers are to bytes."""
    code, is_timed = function.code, plan_cycles(plan) > _TIMED_CYCLES
    is_small = sum(len(x.nodes) + 10 for x in plan.steps if isinstance(x, Kernel)) < _INLINED_NODES

    def place(buffer: Buffer, start: int = 0) -> Pointer:
        start, buffer = start * buffer.dtype.itemsize, home(plan, buffer)
        if buffer.constant is not None:
            return code.pointer(function.address(buffer, buffer.address, buffer.constant), BYTE) + start
        return given[buffer] + start if buffer in given else scratch + (plan.offsets[buffer] + start)

    def launch(step: Kernel) -> None:
        inline = is_small and is_within(step.loops.chunks, 1) and step.loops.cycles < _INLINED_CYCLES
        entry, bases, constants = function.kernel(step, inline)
        block = function.block(
            [function.arena, *[place(*pair) for pair in bases.items()], *constants], inline
        )
        if is_within(step.loops.chunks, 1):
            code.builder.call(entry, [code.builder.bitcast(block.ir, ADDRESS), code.integer(0).ir])
        else:
            run(Lanes(code, code.builder.ptrtoint(entry, llvm_type(INT64)), INT64), block, step.loops.chunks)

    def call(step: Native, arguments: Sequence[Pointer | int]) -> None:
        run(function.address(step.address, step.address, step.owner), function.block(arguments), step.chunks)

    def run(entry: Lanes, block: Pointer, chunks: int) -> None:
        if not is_size(chunks):
            call_parallel(entry, block, chunks) if chunks > 1 else call_entry(entry, block, 0)
            return
        with code.either(code.integer(chunks) > 1) as (in_parallel, alone):
            with in_parallel:
                call_parallel(entry, block, code.integer(chunks))
            with alone:
                call_entry(entry, block, 0)

    for group, steps in groups_of(plan):
        for step in steps:
            if isinstance(step, Kernel):
                launch(step)
            elif isinstance(step, Copy) and home(plan, step.reads[0]) is not home(plan, step.writes[0]):
                code.copy(place(step.writes[0]), place(step.reads[0], step.start), step.writes[0].nbytes)
            elif isinstance(step, Native):
                arguments = [place(x.buffer, x.start) if isinstance(x, Layout) else x for x in step.arguments]
                call(step, [*[function.arena] * step.may_fail, *arguments])
            elif isinstance(step, Callback):
                emit_callback(
                    function,
                    step,
                    [*[place(x.buffer, x.start) for x in step.inputs], *map(place, step.writes)],
                )
            if _may_fail(step):
                function.leave_if(function.arena.view(INT64)[0] != 0, FAILED)
        if is_timed:
            function.lap(function.row_for(group))


def _may_fail(step: Step) -> bool:
    if isinstance(step, Kernel):
        return any(node.kind in CHECKING for node in step.nodes)
    return isinstance(step, Native) and step.may_fail
