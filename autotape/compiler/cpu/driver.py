"""Writes the native function that runs a whole program."""

from autotape.compiler.cpu.function import Function
from autotape.compiler.cpu.nests import NestWriter, Saved
from autotape.compiler.cpu.plans import run_plan
from autotape.compiler.cpu.stacks import Stacks
from autotape.compiler.lowering.memory import ALIGNMENT
from autotape.compiler.lowering.steps import Control, Plan
from autotape.compiler.passes.checkpoints import Checkpoints
from autotape.kernels.codegen.builder import Pointer


class Driver:
    """`source` is the LLVM module. The arena needs `nbytes`: a header, the plan's buffers, and those of loops."""

    def __init__(self, plan: Plan) -> None:
        self.function = function = Function(len(plan.outputs) + len(plan.inputs))
        self.stacks, self._saved = Stacks(function, plan.graph.nodes), dict[Checkpoints, Saved]()
        self.nbytes = self._scratch = ALIGNMENT + plan.nbytes
        given = dict(zip((*plan.outputs, *plan.inputs), function.arrays, strict=True))
        run_plan(function, plan, function.arena + ALIGNMENT, given, True, self._control)
        function.code.finish()
        self.source = str(function.module)

    def _control(self, step: Control, inputs: list[Pointer | None], outputs: list[Pointer]) -> None:
        writer = NestWriter(
            self.function, self.stacks, self._saved, step.nest, self.function.arena + self._scratch
        )
        self.nbytes = max(self.nbytes, self._scratch + writer.run(step.nest, inputs, outputs))
