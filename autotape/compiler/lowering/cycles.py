"""Estimates of how long steps take."""

from autotape.compiler.lowering.steps import (
    Block,
    Control,
    Copy,
    Item,
    Kernel,
    Native,
    Nest,
    Plan,
    Segment,
    Step,
)
from autotape.core.op import ControlFlow
from autotape.kernels.codegen.formulas import FORMULAS
from autotape.sizes.symbolic import estimate, estimating

CALL_CYCLES = 30_000  # into Python, apart from the work that is done there
_WHILE_STEPS = 1000


def plan_cycles(plan: Plan) -> float:
    return 10 + sum(map(_step_cycles, plan.steps))


def block_cycles(block: Block) -> float:
    return 2 + sum(map(item_cycles, block.items))


def steps_of(nest: Nest) -> int:
    """A while_loop is taken to have many."""
    unknown = _WHILE_STEPS if nest.node.op.control_flow is ControlFlow.WHILE else 1
    return estimate(nest.node.attributes.get("length", unknown))


@estimating()
def item_cycles(item: Item) -> float:
    if isinstance(item, Segment):
        return plan_cycles(item.plan)
    if isinstance(item, Nest):
        return steps_of(item) * sum(map(block_cycles, item.blocks.values()))
    formula = FORMULAS.get(item.op.formula or "")
    size = (
        item.inputs[1].size
        if len(item.inputs) == 3
        else max(x.size for x in (*item.outputs, *item.inputs[-1:]))
    )
    return estimate(size) * (formula.cost / 2 if formula else 1 if item.op.is_built_in else 100)


@estimating()
def _step_cycles(step: Step) -> float:
    if isinstance(step, Control):
        return item_cycles(step.nest)
    if isinstance(step, Copy):
        return step.writes[0].nbytes / 16
    if isinstance(step, Kernel):
        return step.loops.cycles
    return step.cycles if isinstance(step, Native) else CALL_CYCLES + sum(x.nbytes for x in step.reads)
