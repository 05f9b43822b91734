"""Keeps a branch that was not taken from spoiling a gradient.

Run eagerly, it gives its inputs no gradient. Traced, it must give zeros, and these would make a NaN where
they meet an infinity in an op that the zero rule does not cover, such as a matrix product.
"""

import functools
import operator
from collections.abc import Iterable
from typing import Any

from autotape.core.dispatch import run
from autotape.core.op import Family
from autotape.core.placement import is_placed
from autotape.core.tensor import Tensor
from autotape.graph.ir import has_branches
from autotape.ops.numpy.elementwise import zero_rule
from autotape.tape.record import Entries, Entry, RulePlan, as_ids
from autotape.tape.rules import Parts, Rules

_COVERED = (Family.ELEMENTWISE, Family.REDUCTION, Family.VIEW, Family.GATHER)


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
    needed = needed_anyway(entries, targets)

    def guarded(entry: Entry, plan: RulePlan, g: Any) -> Parts:
        parts = rules(entry, plan, g)
        if entry.op is None or entry.op.family in _COVERED or not needed.isdisjoint(as_ids(entry.output_ids)):
            return parts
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
