"""A backward pass: the sweep, with what poles, branches, placements and the links of the chain add to it."""

from collections.abc import Collection
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from autotape.context import local
from autotape.core.convert import cast, snapshot
from autotape.core.dispatch import EAGER, IN_BACKWARD, active, interpreting, is_inspected, is_tracing
from autotape.core.interpreter import Interpreter
from autotape.core.placement import Placement, broadcast_over, is_placed, placement_of
from autotape.core.sharing import SHARED
from autotape.core.tensor import Tensor, wrap
from autotape.graph.guesses import may_not_be_finite, verified
from autotape.graph.marks import chosen
from autotape.sizes.symbolic import in_general
from autotape.tape.branches import MAY_BE_UNUSED, guarded_rules
from autotape.tape.partials import with_partials
from autotape.tape.record import Entries, Entry, Record, as_ids, has_unknown_poles
from autotape.tape.rules import HALF, SHOWS_POLES, apply_rules, cotangent_dtype
from autotape.tape.sweep import Sweep
from autotape.tape.zeros.doubt import DoubtedCotangent, DoubtingSweep, everywhere, holds_ops
from autotape.tape.zeros.kinks import KINK, may_go_on
from autotape.tape.zeros.poles import Singularity, may_be_singular
from autotape.tape.zeros.squares import with_smooth_squares

Upstream = Tensor | DoubtedCotangent
SWEEP: ContextVar[Sweep] = local("autotape_sweep")  # the innermost that runs


class Pass(NamedTuple):
    """A sweep and its arguments, which a link of the chain may change before it runs."""

    record: Record
    entries: Entries
    seeds: list[tuple[int, Any]]
    sweep: Sweep

    def run_through(self, top: Interpreter) -> dict[int, Any]:
        if link := top.find(SweepLink):
            return link.sweep(self)
        sweep = self.sweep
        if sweep.rules is apply_rules and active() is EAGER:
            sweep = Sweep(sweep.sources, sweep.relevant, on_arrays=True)
        return sweep.run(self.entries, self.seeds)


class SweepLink(Interpreter):
    """Looks on while a tape is swept."""

    __slots__ = ()

    def sweep(self, backward: Pass) -> dict[int, Any]:
        return backward.run_through(self.below)


def is_plain(record: Record, entries: Entries) -> bool:
    """Whether a sweep on arrays is all that the backward pass needs."""
    if record.has_branches or record.is_placed or active() is not EAGER:
        return False
    for entry in entries.possibly_singular():
        if holds_ops(entry) or may_be_singular(entry, Singularity.POLE):
            return False
    return True


def backward(
    record: Record,
    entries: Entries,
    seeds: list[tuple[int, Any]],
    sources: Collection[int],
    relevant: set[int] | None,
    is_inner: bool,
) -> dict[int, Any]:
    """`seeds` pairs the IDs of targets with their upstreams.

    An inner pass is a step of another one. It gives `DoubtedCotangent`s if it gets them.
    """
    token = IN_BACKWARD.set(True)
    try:
        with in_general():
            found = _with_care(record, entries, seeds, Sweep(sources, relevant, on_arrays=False), is_inner)
    finally:
        IN_BACKWARD.reset(token)
    return found if is_inner or not is_tracing() else {source: verified(g) for source, g in found.items()}


def _with_care(
    record: Record, entries: Entries, seeds: list[tuple[int, Any]], plain: Sweep, is_inner: bool
) -> dict[int, Any]:
    """Follows doubts only if the tape may have met a pole, or a kink whose second derivative may be taken."""
    suspects = list(entries.possibly_singular())
    is_second_order = may_go_on() or any(entry.op is KINK for entry in suspects)
    least = Singularity.KINK if is_second_order else Singularity.POLE
    singular = [entry for entry in suspects if may_be_singular(entry, least)]
    if record.is_placed and not is_tracing():
        singular = _in_any_process(singular, suspects)
    gives_cotangents = any(type(g) is DoubtedCotangent for _, g in seeds)
    if not singular and not gives_cotangents:
        return _run(Pass(record, entries, seeds, plain))
    is_hidden = all(holds_ops(entry) or (entry.op and has_unknown_poles(entry.op)) for entry in singular)
    if is_hidden and not (is_second_order or is_inner or _across_processes(singular) or is_inspected()):
        # Whether compiled code or a user's op is at a pole shows only when its gradient gives a NaN.
        token = SHOWS_POLES.set(True)
        try:
            found = _run(Pass(record, Entries(entries), seeds, plain))
        finally:
            SHOWS_POLES.reset(token)
        if not any(map(may_not_be_finite, found.values())):
            return found
    results = {i for entry in singular for i in as_ids(entry.output_ids)}
    listed = with_smooth_squares(entries, results, plain.sources, plain.relevant)
    entries.replace(listed)
    if is_inner and not gives_cotangents:  # nothing is known of the zeros in these upstreams
        seeds = [(target, (g, everywhere(g, 1))) for target, g in seeds]
    doubting = DoubtingSweep(plain.sources, plain.relevant, listed, results, gives_cotangents)
    return _run(Pass(record, entries, seeds, doubting))


def _across_processes(entries: list[Entry]) -> Placement | None:
    """The placement of these entries, if some of its parts are in other processes."""
    found = [placement_of(*[shape for shape, _ in entry.specs]) for entry in entries]
    return next((placement for placement in found if placement and placement.spans_processes), None)


def _in_any_process(singular: list[Entry], suspects: list[Entry]) -> list[Entry]:
    """Processes must agree on how to sweep, or their messages would not match."""
    if (placement := _across_processes(suspects)) is None:
        return singular
    found = {entry.output_ids for entry in singular}
    marks = np.array([entry.output_ids in found for entry in suspects], np.float32)
    with interpreting(EAGER):
        (counts,) = placement.total([wrap(marks)])
    return chosen(suspects, counts._data > 0)


def _run(backward: Pass) -> dict[int, Any]:
    record, entries, seeds, sweep = backward
    if record.has_branches or MAY_BE_UNUSED.get():
        sweep.rules = guarded_rules(sweep.rules, entries, dict(seeds))
    token = SWEEP.set(sweep)
    try:
        return _with_placement(backward) if record.is_placed else backward.run_through(active())
    finally:
        SWEEP.reset(token)


def _with_placement(backward: Pass) -> dict[int, Any]:
    _, entries, _, sweep = backward
    sweep.placed = with_partials(entries, sweep.relevant)
    sweep.rules = sweep.placed(sweep.rules)
    with interpreting(Interpreter(active())):  # no kernel may stand in for ops
        return backward.run_through(active())


def as_seed(upstream: Any, target: Tensor, record: Record) -> Upstream:
    """In the dtype of a cotangent, and placed if the target is."""
    if type(upstream) is DoubtedCotangent:
        return DoubtedCotangent(*[as_seed(part, target, record) for part in upstream])  # type: ignore[arg-type]
    if SHARED:  # the sweep may give it back as a gradient
        upstream = snapshot(upstream)
    if upstream._data.dtype.char == "e":
        upstream = cast(upstream, cotangent_dtype(HALF))
    if type(upstream._data) is type(target._data) is np.ndarray or target._id not in record.tracked:
        return upstream
    if (placement := placement_of(upstream.shape)) and not is_placed(target):
        return placement.total([upstream])[0]
    return broadcast_over(upstream, placement_of(target.shape))
