"""A backward pass: the sweep, with what this tape and the links of the chain add to it."""

from collections.abc import Collection, Sequence

import numpy as np

from autotape.core.branches import guarded_rules
from autotape.core.record import Entry
from autotape.core.rules import apply_rules
from autotape.core.sweep import sweep
from autotape.core.tensor import Tensor


@np.errstate(all="ignore")
def backward(
    entries: list[Entry],
    seeds: Sequence[tuple[int, Tensor]],
    sources: Collection[int],
    relevant: set[int] | None,
    has_branches: bool,
) -> dict[int, Tensor]:
    rules = guarded_rules(apply_rules, entries, dict(seeds)) if has_branches else apply_rules
    return sweep(entries, seeds, sources, relevant, rules)
