"""A backward pass: the sweep, with what this tape and the links of the chain add to it."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape.core.array_sweep import ArraySweep
from autotape.core.branches import guarded_rules
from autotape.core.collectives import replicated, summed
from autotape.core.convert import cast
from autotape.core.dispatch import (
    EAGER,
    IN_BACKWARD,
    Interpreter,
    active,
    inspected,
    interpreting,
    is_tracing,
)
from autotape.core.doubt import Cotangent, Doubts, everywhere, holds_ops
from autotape.core.graph import chosen
from autotape.core.guesses import may_not_be_finite, verified
from autotape.core.linearity import TRANSPOSING
from autotape.core.partials import with_partials
from autotape.core.poles import Singularity, may_be_singular
from autotape.core.record import Entries, Entry, Record, as_ids, has_unknown_poles
from autotape.core.replicas import Replicas
from autotape.core.rules import HALF, SHOWS_POLES, Rules, apply_rules, cotangent_dtype
from autotape.core.sizes import is_parallel, replicas_of
from autotape.core.squares import with_smooth_squares
from autotape.core.sweep import Sweep
from autotape.core.tensor import Tensor, wrap

Upstream = Tensor | Cotangent


class Pass(NamedTuple):
    """The arguments of a sweep, which a link of the chain may change before it runs."""

    record: Record
    entries: Entries
    seeds: list[tuple[int, Any]]
    sources: Collection[int]
    relevant: set[int] | None
    rules: Rules
    doubts: Doubts | None = None
    placed: Callable[[Rules], Rules] = lambda rules: rules

    def run(self) -> dict[int, Any]:
        if self.rules is apply_rules and active() is EAGER:
            return ArraySweep(self.sources, self.relevant).run(self.entries, self.seeds)
        sweep = Sweep(self.sources, self.relevant, self.rules)
        if self.doubts:
            return self.doubts.sweep(self.entries, self.seeds, sweep, self.placed)
        return sweep.run(self.entries, self.seeds)


@np.errstate(all="ignore")
def backward(
    record: Record,
    entries: Entries,
    seeds: Sequence[tuple[Tensor, Upstream]],
    sources: Collection[int],
    relevant: set[int] | None,
    is_inner: bool = False,
) -> dict[int, Any]:
    """`seeds` pairs targets with their upstreams.

    An inner pass is a step of another one. It gives `Cotangent`s if it gets them.
    """
    by_id: list[tuple[int, Any]] = [(y._id, _as_seed(g, y, record)) for y, g in seeds]
    suspects = list(entries.possibly_singular())
    if not (suspects or is_inner or record.has_branches or record.is_parallel) and active() is EAGER:
        return ArraySweep(sources, relevant).run(
            entries, by_id
        )  # as below, but sooner, which small steps notice
    plain, token = Pass(record, entries, by_id, sources, relevant, apply_rules), IN_BACKWARD.set(True)
    try:
        found = _with_care(plain, suspects, is_inner)
    finally:
        IN_BACKWARD.reset(token)
    return found if is_inner or not is_tracing() else {source: verified(g) for source, g in found.items()}


def _with_care(plain: Pass, suspects: list[Entry], is_inner: bool) -> dict[int, Any]:
    """Follows doubts only if the tape may have met a pole, or a kink whose second derivative may be taken."""
    may_go_on = is_tracing() or any(not record.muted for record in active().records)
    least = Singularity.KINK if may_go_on else Singularity.POLE
    singular = [entry for entry in suspects if may_be_singular(entry, least)]
    if plain.record.is_parallel and not is_tracing():
        singular = _on_any_rank(singular, suspects)
    gives_cotangents = any(type(g) is Cotangent for _, g in plain.seeds)
    if not singular and not gives_cotangents:
        return _run(plain)
    is_hidden = all(holds_ops(entry) or (entry.op and has_unknown_poles(entry.op)) for entry in singular)
    if is_hidden and not (
        may_go_on or is_inner or _spans_processes(singular) or TRANSPOSING.get() or inspected()
    ):
        # Whether compiled code or a user's op is at a pole shows only when its gradient gives a NaN.
        token = SHOWS_POLES.set(True)
        try:
            found = _run(plain._replace(entries=Entries(plain.entries)))
        finally:
            SHOWS_POLES.reset(token)
        if not any(map(may_not_be_finite, found.values())):
            return found
    results = {i for entry in singular for i in as_ids(entry.output_ids)}
    listed = with_smooth_squares(plain.entries, results, plain.sources, plain.relevant)
    plain.entries.replace(listed)
    doubts, seeds = Doubts(listed, results, gives_cotangents), plain.seeds
    if is_inner and not gives_cotangents:  # nothing is known of the zeros in these upstreams
        seeds = [(target, (g, everywhere(g, 1))) for target, g in seeds]
    return _run(plain._replace(seeds=seeds, rules=doubts.rules, doubts=doubts))


def _spans_processes(entries: list[Entry]) -> Replicas | None:
    """The replicas that these entries ran on, if some are in other processes."""
    spread = [replicas_of(*[shape for shape, _ in entry.specs]) for entry in entries]
    return next((each for each in spread if each and len(each.here) < each.count), None)


def _on_any_rank(singular: list[Entry], suspects: list[Entry]) -> list[Entry]:
    """Processes must agree on how to sweep, or their messages would not match."""
    if (replicas := _spans_processes(suspects)) is None:
        return singular
    found = {entry.output_ids for entry in singular}
    marks = np.array([entry.output_ids in found for entry in suspects], np.float32)
    with interpreting(EAGER):
        (counts,) = summed([wrap(marks)], replicas)
    return chosen(suspects, counts._data > 0)


def _run(backward: Pass) -> dict[int, Any]:
    record, rules = backward.record, backward.rules
    if record.has_branches:
        rules = guarded_rules(rules, backward.entries, dict(backward.seeds))
    if not record.is_parallel:
        return active().sweep(backward._replace(rules=rules))
    placed = with_partials(backward.entries, backward.relevant)
    with interpreting(Interpreter(active())):  # no kernel may stand in for ops
        return active().sweep(backward._replace(rules=placed(rules), placed=placed))


def _as_seed(upstream: Any, target: Tensor, record: Record) -> Upstream:
    """In the dtype of a cotangent, and parallel if the target is."""
    if type(upstream) is Cotangent:
        return Cotangent(*[_as_seed(part, target, record) for part in upstream])  # type: ignore[arg-type]
    if upstream._data.dtype == HALF:
        upstream = cast(upstream, cotangent_dtype(HALF))
    if type(upstream._data) is type(target._data) is np.ndarray or target._id not in record.tracked:
        return upstream
    if is_parallel(upstream) and not is_parallel(target):
        return summed([upstream], replicas_of(upstream.shape))[0]
    return replicated(upstream, replicas_of(target.shape))
