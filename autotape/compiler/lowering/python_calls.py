"""Warns of a loop whose time would go mostly to calls into Python."""

from collections import Counter
from collections.abc import Iterator

from autotape.compiler.lowering.cycles import CALL_CYCLES, item_cycles, steps_of
from autotape.compiler.lowering.steps import Callback, Control, Item, Nest, Plan, Segment
from autotape.errors import warn
from autotape.graph.ir import Node

FEWEST_CALLS = 100  # fewer take about a millisecond in all


def warn_of_python_calls(plan: Plan) -> None:
    calls = Counter[str]()
    for nest in [step.nest for step in plan.steps if isinstance(step, Control)]:
        found = list(_calls(nest, 1))
        count = sum(times for _, times in found)
        if count >= FEWEST_CALLS and 2 * count * CALL_CYCLES > item_cycles(nest):
            for node, times in found:
                calls[_title(node)] += times
    if calls:
        warn(
            f"a compiled loop calls Python in each step, for {calls.most_common(1)[0][0]}, and most of "
            "its time goes to such calls. Move the op out of the loop, or write it with other ops: "
            "the manual's coverage page lists those that compile, and define_op(elementwise=True) does too."
        )


def _calls(item: Item, times: int) -> Iterator[tuple[Node, int]]:
    if isinstance(item, Segment):
        yield from [(step.node, times) for step in item.plan.steps if isinstance(step, Callback)]
    elif isinstance(item, Nest):
        for block in item.blocks.values():
            for inner in block.items:
                yield from _calls(inner, times * steps_of(item))


def _title(node: Node) -> str:
    dtypes = " and ".join(dict.fromkeys(str(x.dtype) for x in node.inputs))
    return f"the op {node.op.name!r}" + f" on {dtypes}" * bool(dtypes) + f" at {node.op.line}"
