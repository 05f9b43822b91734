"""Questions about the paths through a tape's entries. They look at IDs alone."""

from collections.abc import Iterable, Reversible

from autotape.tape.record import CUT, FLAT, UNWATCHED, Entry, as_ids


def reached_from(
    entries: Iterable[Entry], sources: Iterable[int], through_flat_ops: bool = False
) -> set[int]:
    """The IDs to which recorded ops lead from the sources."""
    reached = set(sources)
    for entry in entries:
        passes = type(entry.plan) is not str or (through_flat_ops and entry.plan in (FLAT, UNWATCHED))
        if passes and not reached.isdisjoint(entry.input_ids):
            reached.update(as_ids(entry.output_ids))
    return reached


def leading_to(entries: Reversible[Entry], targets: Iterable[int]) -> set[int]:
    """The IDs on which the targets depend, unless the dependence was cut on purpose."""
    leading = set(targets)
    for entry in reversed(entries):
        if entry.plan is not CUT and not leading.isdisjoint(as_ids(entry.output_ids)):
            leading.update(entry.input_ids)
    return leading


def find_gap(
    entries: Iterable[Entry], sources: Iterable[int], targets: Iterable[int]
) -> tuple[int, str] | None:
    """A source that reaches a target through an op that the tape failed to record, and why it did."""
    origins = {source: source for source in sources}
    gaps: dict[int, tuple[int, str]] = {}
    for entry in entries:
        plan = entry.plan
        if plan is CUT or plan is FLAT:
            continue
        for position, input_id in enumerate(entry.input_ids):
            if input_id not in origins:
                continue
            reason = plan if type(plan) is str else None if plan.wanted[position] else UNWATCHED
            gap = gaps.get(input_id) or (reason and (origins[input_id], reason))
            for output_id in as_ids(entry.output_ids):
                origins.setdefault(output_id, origins[input_id])
                if gap:
                    gaps.setdefault(output_id, gap)
    return next((gaps[target] for target in targets if target in gaps), None)
