"""A backward pass: the sweep, with what this tape and the links of the chain add to it."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from autotape.core.array_sweep import ArraySweep
from autotape.core.branches import guarded_rules
from autotape.core.collectives import replicated, summed
from autotape.core.dispatch import EAGER, Interpreter, active, interpreting
from autotape.core.partials import with_partials
from autotape.core.record import Entries, Record
from autotape.core.rules import Rules, apply_rules
from autotape.core.sizes import is_parallel, replicas_of
from autotape.core.sweep import Sweep
from autotape.core.tensor import Tensor


class Pass(NamedTuple):
    """The arguments of a sweep, which a link of the chain may change before it runs."""

    record: Record
    entries: Entries
    seeds: list[tuple[int, Tensor]]
    sources: Collection[int]
    relevant: set[int] | None
    rules: Rules

    def run(self) -> dict[int, Tensor]:
        if self.rules is apply_rules and active() is EAGER:
            return ArraySweep(self.sources, self.relevant).run(self.entries, self.seeds)
        return Sweep(self.sources, self.relevant, self.rules).run(self.entries, self.seeds)


@np.errstate(all="ignore")
def backward(
    record: Record,
    entries: Entries,
    seeds: Sequence[tuple[Tensor, Tensor]],
    sources: Collection[int],
    relevant: set[int] | None,
) -> dict[int, Tensor]:
    """`seeds` pairs targets with their upstreams."""
    by_id = [(y._id, _placed(g, y, record)) for y, g in seeds]
    rules = guarded_rules(apply_rules, entries, dict(by_id)) if record.has_branches else apply_rules
    if record.is_parallel:
        rules = with_partials(entries, rules, relevant)
        with interpreting(Interpreter(active())):  # no kernel may stand in for ops
            return active().sweep(Pass(record, entries, by_id, sources, relevant, rules))
    if rules is apply_rules and active() is EAGER:  # as below, but sooner, which small steps notice
        return ArraySweep(sources, relevant).run(entries, by_id)
    return active().sweep(Pass(record, entries, by_id, sources, relevant, rules))


def _placed(upstream: Tensor, target: Tensor, record: Record) -> Tensor:
    """The upstream is parallel if the target is."""
    if type(upstream._data) is type(target._data) is np.ndarray or target._id not in record.tracked:
        return upstream
    if is_parallel(upstream) and not is_parallel(target):
        return summed([upstream], replicas_of(upstream.shape))[0]
    return replicated(upstream, replicas_of(target.shape))
