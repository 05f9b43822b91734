"""Writes the native function that runs a whole plan: its kernels in order, its loops and its branches.

Its arguments are a table of addresses, the outputs, the inputs and the arena. It returns 0, or
`FAILED` with the details at the start of the arena, or -1 with a Python exception set.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from autotape.compiler.cpu.callbacks import python_function
from autotape.compiler.cpu.clock import emit_lap
from autotape.compiler.cpu.kernel import emit_kernel, interface
from autotape.compiler.lowering.attribution import Group, groups_of
from autotape.compiler.lowering.expressions import Buffer, Layout
from autotape.compiler.lowering.failures import CHECKING
from autotape.compiler.lowering.memory import ALIGNMENT, home
from autotape.compiler.lowering.steps import Callback, Control, Copy, Kernel, Native, Plan, Step
from autotape.core.op import ControlFlow
from autotape.kernels.codegen.builder import (
    ADDRESS,
    BOOL,
    BYTE,
    INT32,
    INT64,
    Cell,
    Code,
    Lanes,
    Pointer,
    llvm_type,
    new_module,
)
from autotape.kernels.runtime.native.c_api import call_entry, call_parallel

FAILED = 1
HEADER_BYTES = ALIGNMENT
_WORD = llvm_type(INT64)
_CYCLES_BETWEEN_SIGNAL_CHECKS = 50_000_000
_INLINED_NODES = 600  # a loop whose body is smaller than this becomes one piece of code
_CALLBACK_CYCLES = 30_000
_TIMED_CYCLES = 5_000  # a shorter body of a loop or branch is timed as a whole
Places = dict[Buffer, Pointer]


def plan_cycles(plan: Plan) -> float:
    """An estimate, in which a while_loop takes many steps."""

    def of(step: Step) -> float:
        if isinstance(step, Control):
            steps = step.node.attributes.get(
                "length", 1000 if step.node.op.control_flow is ControlFlow.WHILE else 1
            )
            return steps * sum(map(plan_cycles, step.plans))
        if isinstance(step, Copy):
            return step.writes[0].nbytes / 16
        return (
            step.loops.cycles
            if isinstance(step, Kernel)
            else step.cycles
            if isinstance(step, Native)
            else _CALLBACK_CYCLES
        )

    return 10 + sum(map(of, plan.steps))


class Driver:
    """`source` is the LLVM module. `table` has the addresses that it needs, and `kept` what they point to."""

    def __init__(self, plan: Plan) -> None:
        self.module = new_module()
        self.table = [0]  # first the address of the clock's counters, if it is on
        self.groups: list[Group] = []  # in the order of those counters
        self.kept: list[Any] = []
        self._functions: dict[Any, Any] = {}
        self._slots: dict[Any, int] = {}
        code, block, _ = Code.entry(self.module, "entry")
        self.code, self._table = code, code.pointer(block[0], INT64)
        self._arena = code.pointer(block[1 + len(plan.outputs) + len(plan.inputs)], BYTE)
        self._words = code.scratch(INT64, 256)
        self._budget = Cell(code.integer(_CYCLES_BETWEEN_SIGNAL_CHECKS))
        self._arena.view(INT64)[0] = 0
        given = {b: code.pointer(block[i], BYTE) for i, b in enumerate((*plan.outputs, *plan.inputs), 1)}
        self._lap = emit_lap(self.module)
        self.lap(None)
        _Scope(self, plan, self._arena + HEADER_BYTES, given, False, True).run()
        code.finish()
        self.source = str(self.module)

    def lap(self, group: Group | None) -> None:
        """Charges the time since the last lap to the group."""
        self.groups += [group] if group else []
        self.code.builder.call(
            self._lap, [self._table[0].ir, self.code.integer(len(self.groups) if group else 0).ir]
        )

    def address(self, key: Any, address: int, owner: Any = None) -> Lanes:
        if key not in self._slots:
            self._slots[key] = len(self.table)
            self.table.append(address)
            self.kept.append(owner)
        return self._table[self._slots[key]]

    def block(self, words: Sequence[Lanes | Pointer | int], private: bool = False) -> Pointer:
        """The arguments of a call. A private block does not escape, so it can live in registers."""
        block = self.code.scratch(INT64, len(words)) if private or len(words) > 256 else self._words
        for position, word in enumerate(words):
            block[position] = word.as_integer() if isinstance(word, Pointer) else word
        return block

    def launch(self, kernel: Kernel, place: Callable[[Buffer, int], Pointer], inline: bool) -> None:
        code, (key, bases) = self.code, interface(kernel)
        inline = inline and kernel.loops.chunks == 1 and kernel.loops.cycles < 1000
        if (key, inline) not in self._functions:
            function = emit_kernel(self.module, f"kernel{len(self._functions)}", kernel, bases)
            function.attributes.add("alwaysinline" if inline else "noinline")
            self._functions[key, inline] = function
        entry = self._functions[key, inline]
        block = self.block([self._arena, *[place(buffer, base) for buffer, base in bases.items()]], inline)
        if kernel.loops.chunks > 1:
            call_parallel(Lanes(code, code.builder.ptrtoint(entry, _WORD), INT64), block, kernel.loops.chunks)
        else:
            code.builder.call(entry, [code.builder.bitcast(block.ir, ADDRESS), code.integer(0).ir])
        if any(node.kind in CHECKING for node in kernel.nodes):
            self.leave_if(self._arena.view(INT64)[0] != 0, FAILED)

    def call(self, step: Native, arguments: Sequence[Pointer | int]) -> None:
        entry = self.address(step.address, step.address, step.owner)
        block = self.block([self._arena, *arguments] if step.may_fail else arguments)
        if step.chunks > 1:
            call_parallel(entry, block, step.chunks)
        else:
            call_entry(entry, block, 0)
        if step.may_fail:
            self.leave_if(self._arena.view(INT64)[0] != 0, FAILED)

    def leave_if(self, condition: Lanes, status: int) -> None:
        with self.code.when(condition, likely=False):
            self.code.finish(status)

    def in_python(self, failed: Callable[[], Lanes]) -> None:
        """Emit calls that need the GIL, and leave with their exception if they say that they failed."""
        state = self.code.call("PyGILState_Ensure", llvm_type(INT32))
        outcome = failed()
        self.code.call("PyGILState_Release", ir.VoidType(), state)
        self.leave_if(outcome, -1)

    def come_up_for_air(self, plans: Sequence[Plan]) -> None:
        """Lets Ctrl-C stop a long loop."""
        code, budget = self.code, self._budget
        budget.value -= int(min(sum(map(plan_cycles, plans)), _CYCLES_BETWEEN_SIGNAL_CHECKS))
        with code.when(budget.value < 0, likely=False):
            budget.value = _CYCLES_BETWEEN_SIGNAL_CHECKS
            self.in_python(lambda: Lanes(code, code.call("PyErr_CheckSignals", llvm_type(INT32)), INT32) != 0)

    def copy(self, target: Pointer, source: Pointer, nbytes: int) -> None:
        if nbytes:
            arguments = target.ir, source.ir, self.code.integer(nbytes).ir, self.code.constant(False, BOOL).ir
            self.code.call("llvm.memcpy.p0.p0.i64", ir.VoidType(), *arguments)


class _Scope:
    """One plan, with the places of its inputs and outputs. All pointers are to bytes."""

    def __init__(
        self, driver: Driver, plan: Plan, arena: Pointer, given: Places, in_loop: bool, is_timed: bool
    ) -> None:
        self.driver, self.code, self.plan, self.arena, self.given = driver, driver.code, plan, arena, given
        self.in_loop, self.is_timed = in_loop, is_timed
        self.inlines = (
            in_loop and sum(len(s.nodes) + 10 for s in plan.steps if isinstance(s, Kernel)) < _INLINED_NODES
        )

    def place(self, buffer: Buffer, start: int = 0) -> Pointer:
        start, buffer = start * buffer.dtype.itemsize, home(self.plan, buffer)
        if buffer.constant is not None:
            return (
                self.code.pointer(
                    self.driver.address(buffer, buffer.constant.ctypes.data, buffer.constant), BYTE
                )
                + start
            )
        return (
            self.given[buffer] + start
            if buffer in self.given
            else self.arena + (self.plan.offsets[buffer] + start)
        )

    def at(self, layout: Layout) -> Pointer:
        return self.place(layout.buffer, layout.start)

    def run(self) -> None:
        for group, steps in groups_of(self.plan):
            for step in steps:
                self.emit(step)
            if self.is_timed:
                self.driver.lap(group)

    def emit(self, step: Step) -> None:
        driver = self.driver
        if isinstance(step, Kernel):
            driver.launch(step, self.place, self.inlines)
        elif isinstance(step, Copy):
            (source,), (target,) = step.reads, step.writes
            if home(self.plan, source) is not home(self.plan, target):
                driver.copy(self.place(target), self.place(source, step.start), target.nbytes)
        elif isinstance(step, Native):
            driver.call(step, [x if isinstance(x, int) else self.at(x) for x in step.arguments])
        elif isinstance(step, Callback):
            self.call_back(step)
        elif isinstance(step, Control):
            *outputs, scratch = map(self.place, step.writes)
            kind = step.node.op.control_flow
            emit = (
                self.scan
                if kind is ControlFlow.SCAN
                else self.cond
                if kind is ControlFlow.COND
                else self.while_loop
            )
            emit(step, list(map(self.at, step.inputs)), outputs, scratch)

    def call_back(self, step: Callback) -> None:
        code, function = self.code, python_function(step)
        block = self.driver.block([*map(self.at, step.inputs), *map(self.place, step.writes)]).as_integer()

        def failed() -> Lanes:
            argument = code.call("PyLong_FromLongLong", _WORD, block.ir)
            result = code.call(
                "PyObject_CallOneArg", _WORD, self.driver.address(step, id(function), function).ir, argument
            )
            for reference in (argument, result):
                code.call("Py_DecRef", ir.VoidType(), reference)
            return Lanes(code, result, INT64) == 0

        self.driver.in_python(failed)

    def inner(
        self,
        plan: Plan,
        scratch: Pointer,
        inputs: list[Pointer],
        outputs: list[Pointer],
        in_loop: bool = True,
    ) -> "_Scope":
        """Runs a plan. `outputs` may leave out the first ones, which are carries."""
        given = dict(zip(plan.inputs, inputs, strict=True)) | dict(
            zip(plan.outputs[::-1], outputs[::-1], strict=False)
        )
        is_timed = self.is_timed and plan_cycles(plan) > _TIMED_CYCLES
        (scope := _Scope(self.driver, plan, scratch, given, in_loop, is_timed)).run()
        return scope

    def start_carries(self, step: Control, inputs: list[Pointer], carries: list[Pointer]) -> None:
        for source, carry, buffer in zip(inputs, carries, step.writes, strict=False):
            self.driver.copy(carry, source, buffer.nbytes)

    def hand_on(self, carries: list[Pointer]) -> None:
        for carry, buffer in zip(carries, self.plan.outputs, strict=False):
            if buffer not in self.plan.aliases:
                self.driver.copy(carry, self.place(buffer), buffer.nbytes)

    def scan(self, step: Control, inputs: list[Pointer], outputs: list[Pointer], scratch: Pointer) -> None:
        (body,), options = step.plans, step.node.attributes
        shared, count, length = options["shared"], options["carries"], options["length"]
        carries = outputs[:count]
        self.start_carries(step, inputs[shared:], carries)
        with self.code.loop(0, length) as position:
            row = length - 1 - position if options["reverse"] else position
            xs = [
                x + row * b.nbytes
                for x, b in zip(inputs[shared + count :], body.inputs[shared + count :], strict=True)
            ]
            ys = [y + row * b.nbytes for y, b in zip(outputs[count:], body.outputs[count:], strict=True)]
            self.inner(body, scratch, [*inputs[:shared], *carries, *xs], ys).hand_on(carries)
            self.driver.come_up_for_air(step.plans)

    def while_loop(
        self, step: Control, inputs: list[Pointer], outputs: list[Pointer], scratch: Pointer
    ) -> None:
        plans = dict(zip(step.node.attributes, step.plans, strict=True))
        *carries, steps = outputs
        shared, verdict = inputs[: len(inputs) - len(carries)], self.code.scratch(BYTE, 1)
        self.start_carries(step, inputs[len(shared) :], carries)
        count = Cell(self.code.integer(0))

        def keep_going() -> Lanes:
            self.inner(plans["test"], scratch, shared + carries, [verdict])
            return verdict[0] != 0

        with self.code.repeat(keep_going):
            self.inner(plans["body"], scratch, shared + carries, []).hand_on(carries)
            count.value += 1
            self.driver.come_up_for_air(step.plans)
        steps.view(np.dtype(np.int64))[0] = count.value

    def cond(self, step: Control, inputs: list[Pointer], outputs: list[Pointer], scratch: Pointer) -> None:
        plans = dict(zip(step.node.attributes, step.plans, strict=True))
        with self.code.either(inputs[0][0] != 0) as branches:
            for branch, name in zip(branches, ("if_true", "if_false"), strict=True):
                with branch:
                    self.inner(plans[name], scratch, inputs[1:], outputs, self.in_loop)
