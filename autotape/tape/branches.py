"""Keeps a branch that was not taken from spoiling a gradient.

Run eagerly, it gives its inputs no gradient. Traced, it must give zeros, and these would make a NaN where
they meet an infinity in an op that the zero rule does not cover, such as a matrix product.
"""

import functools
import operator
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

from autotape.context import local
from autotape.core.dispatch import run
from autotape.core.op import ControlFlow, Family
from autotape.core.placement import is_placed
from autotape.core.tensor import Tensor
from autotape.graph.ir import has_branches
from autotape.ops.numpy.elementwise import zero_rule
from autotape.tape.record import Entries, Entry, RulePlan, as_ids
from autotape.tape.rules import Parts, Rules

_COVERED = (Family.ELEMENTWISE, Family.REDUCTION, Family.VIEW, Family.GATHER)
# Whether the sweep runs inside an op whose results only a branch uses.
MAY_BE_UNUSED: ContextVar[bool] = local("autotape_may_be_unused", False)


def needed_anyway(entries: Entries, targets: Iterable[int]) -> set[int]:
    """The IDs that the targets depend on whichever branches are taken."""
    needed = set(targets)
    for entry in reversed(entries):
        passes = entry.op and type(entry.plan) is not str and not has_branches(entry.op, entry.attributes)
        if passes and not needed.isdisjoint(as_ids(entry.output_ids)):
            needed.update(entry.input_ids)
    return needed


def guarded_rules(rules: Rules, entries: Entries, targets: Iterable[int]) -> Rules:
    """`rules`, with the zero rule for whole upstreams at the ops that the targets need only in a branch."""
    needed = set() if MAY_BE_UNUSED.get() else needed_anyway(entries, targets)

    def guarded(entry: Entry, plan: RulePlan, g: Any) -> Parts:
        op = entry.op
        if (
            op is None
            or op.family in _COVERED
            or op.uses_stack
            or not needed.isdisjoint(as_ids(entry.output_ids))
        ):
            return rules(entry, plan, g)
        if op.control_flow not in (None, ControlFlow.CALL):
            # The ops inside are guarded, which spares a nested loop a pass over each of its arrays.
            token = MAY_BE_UNUSED.set(True)
            try:
                return rules(entry, plan, g)
            finally:
                MAY_BE_UNUSED.reset(token)
        parts = rules(entry, plan, g)
        upstreams = [x for x in (g if type(g) is tuple else (g,)) if x is not None]
        is_used = functools.reduce(operator.or_, [(x != 0).any() for x in upstreams])
        return [
            (
                i,
                run(zero_rule.op, (part, is_used.astype(part.dtype)), {})
                if type(part) is Tensor and is_placed(part) >= is_placed(is_used)
                else part,
            )
            for i, part in parts
        ]

    return guarded
