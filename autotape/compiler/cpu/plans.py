"""Writes the code that runs the steps of a plan."""

from collections.abc import Callable

from llvmlite import ir

from autotape.compiler.cpu.callbacks import python_function
from autotape.compiler.cpu.function import Function
from autotape.compiler.lowering.attribution import groups_of
from autotape.compiler.lowering.expressions import Buffer, Layout
from autotape.compiler.lowering.memory import home
from autotape.compiler.lowering.steps import Callback, Control, Copy, Kernel, Native, Plan, Step
from autotape.kernels.codegen.builder import BYTE, INT64, Lanes, Pointer, llvm_type

_WORD = llvm_type(INT64)
_INLINED_NODES = 600  # a plan in a loop that is smaller than this becomes a part of the loop's code
Places = dict[Buffer, Pointer]
# Writes a loop or a branch, given the places of its inputs and its outputs.
RunControl = Callable[[Control, list[Pointer | None], list[Pointer]], None]


def run_plan(
    function: Function,
    plan: Plan,
    arena: Pointer,
    given: Places,
    is_timed: bool,
    control: RunControl | None = None,
) -> None:
    """`given` has the places of its inputs and outputs. A plan inside a loop needs no `control`."""
    scope = _Scope(function, plan, arena, given, control)
    for group, steps in groups_of(plan):
        for step in steps:
            scope.emit(step)
        if is_timed:
            function.lap(group)


class _Scope:
    """All pointers are to bytes."""

    def __init__(
        self, function: Function, plan: Plan, arena: Pointer, given: Places, control: RunControl | None
    ) -> None:
        self.function, self.code, self.plan, self.arena, self.given = (
            function,
            function.code,
            plan,
            arena,
            given,
        )
        self.control = control
        size = sum(len(s.nodes) + 10 for s in plan.steps if isinstance(s, Kernel))
        self.inlines = control is None and size < _INLINED_NODES

    def place(self, buffer: Buffer, start: int = 0) -> Pointer:
        start, buffer = start * buffer.dtype.itemsize, home(self.plan, buffer)
        if buffer.constant is not None:
            return (
                self.code.pointer(
                    self.function.address(buffer, buffer.constant.ctypes.data, buffer.constant), BYTE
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

    def emit(self, step: Step) -> None:
        function = self.function
        if isinstance(step, Kernel):
            function.launch(step, self.place, self.inlines)
        elif isinstance(step, Copy):
            (source,), (target,) = step.reads, step.writes
            if home(self.plan, source) is not home(self.plan, target):
                function.copy(self.place(target), self.place(source, step.start), target.nbytes)
        elif isinstance(step, Native):
            function.call(step, [x if isinstance(x, int) else self.at(x) for x in step.arguments])
        elif isinstance(step, Callback):
            self.call_back(step)
        elif isinstance(step, Control):
            assert self.control
            self.control(step, [x and self.at(x) for x in step.inputs], list(map(self.place, step.writes)))

    def call_back(self, step: Callback) -> None:
        code, callback = self.code, python_function(step)
        block = self.function.block([*map(self.at, step.inputs), *map(self.place, step.writes)]).as_integer()

        def failed() -> Lanes:
            argument = code.call("PyLong_FromLongLong", _WORD, block.ir)
            result = code.call(
                "PyObject_CallOneArg", _WORD, self.function.address(step, id(callback), callback).ir, argument
            )
            for reference in (argument, result):
                code.call("Py_DecRef", ir.VoidType(), reference)
            return Lanes(code, result, INT64) == 0

        self.function.in_python(failed)
