"""The backward pass over placed tensors.

An ordinary input of a placed op gets a partial gradient on each part. Partials add up under an ID of their
own, apart from the terms that all parts share, and are summed over the parts as late as possible.
"""

import functools
from collections.abc import Callable
from typing import Any

from autotape.core.op import ControlFlow, Family, Op
from autotape.core.placement import PlacedShape, broadcast_over, is_placed, placement_of
from autotape.core.tensor import next_id
from autotape.tape.record import Entries, Entry, RulePlan, as_ids, plan_for
from autotape.tape.rules import Parts, Piece, Rules

# Stands for the broadcast of ordinary tensors, which no op recorded.
_BROADCAST = Op(
    "replicas.broadcast", tuple, Family.OPAQUE, ("inputs",), variadic=True, control_flow=ControlFlow.CALL
)


def with_partials(entries: Entries, relevant: set[int] | None) -> Callable[[Rules], Rules]:
    """Rearranges `entries`, and gives a function that adapts rules to them.

    Ops that depend on nothing placed, such as a cast of the weights, move to the front. All that they and
    the sources lend to placed ops is then summed at one point, in one message.
    """
    early: list[Entry] = []
    late: list[Entry] = []
    late_ids: set[int] = set()
    partial_ids: dict[int, int] = {}
    lent: dict[Any, dict[int, Any]] = {}  # for each device, the specs by ID
    for entry in entries:
        if type(entry.plan) is str:
            continue
        placement = placement_of(*[shape for shape, _ in entry.specs])
        if placement is None and late_ids.isdisjoint(entry.input_ids):
            early.append(entry)
            continue
        if placement is not None:
            ids = list(entry.input_ids)
            for i, spec, wanted in zip(entry.input_ids, entry.specs, entry.plan.wanted, strict=True):
                key: Any = i, placement
                if wanted and type(spec[0]) is not PlacedShape and key not in partial_ids:
                    partial_ids[key] = next_id()
                    if relevant is not None and i in relevant:
                        relevant.add(partial_ids[key])
                    if i in late_ids:
                        late.append(_broadcast({i: spec}, [partial_ids[key]]))
                    else:
                        lent.setdefault(placement, {})[i] = spec
                ids.append(partial_ids.get(key, i))
            entry = entry._replace(input_ids=ids, specs=[*entry.specs, *entry.specs])
        late_ids.update(as_ids(entry.output_ids))
        late.append(entry)
    joins = [_broadcast(specs, [partial_ids[i, r] for i in specs]) for r, specs in lent.items()]  # type: ignore[index]
    entries.replace([*early, *joins, *late])
    return lambda rules: functools.partial(_with_sums, rules)


def _with_sums(rules: Rules, entry: Entry, plan: RulePlan, g: Any) -> Parts:
    if entry.op is _BROADCAST:
        present = [i for i, part in enumerate(g) if part is not None]
        totals = g[present[0]].shape.placement.total([g[i] for i in present])
        return list(zip(present, totals, strict=True))
    count = len(plan.wanted)
    if len(entry.input_ids) == count:
        return rules(entry, plan, g)
    return _placed(
        entry._replace(input_ids=entry.input_ids[:count], specs=entry.specs[:count]), plan, g, rules
    )


def _broadcast(specs: dict[int, Any], partial_ids: list[int]) -> Entry:
    plan = plan_for(_BROADCAST, _BROADCAST.gradient, (True,) * len(specs))
    return Entry(
        _BROADCAST, list(specs), tuple(partial_ids), plan, _BROADCAST.gradient, {}, [*specs.values()]
    )


def _placed(entry: Entry, plan: RulePlan, g: Any, rules: Rules) -> Parts:
    """The gradients of a placed op, with partials at the positions after those of its inputs."""
    assert entry.op is not None
    placement, found = placement_of(*[shape for shape, _ in entry.specs]), []
    for position, part in rules(entry, plan, g):
        is_shared = type(entry.specs[position][0]) is not PlacedShape
        values = part.values if type(part) is Piece else part
        # Only an op that places its own results can give a gradient that is already whole.
        if not (is_shared and entry.op.placement_rule):
            values = broadcast_over(values, placement)
        part = part._replace(values=values) if type(part) is Piece else values
        found.append((position + len(entry.specs) * (is_shared and is_placed(values)), part))
    return found
