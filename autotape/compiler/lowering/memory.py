"""Plans memory: drops the copies whose source is no longer needed, and lays the buffers out in one arena."""

import bisect
import operator
from collections.abc import Sequence

from autotape.compiler.lowering.expressions import Buffer
from autotape.compiler.lowering.steps import Copy, Kernel, Plan, Step
from autotape.sizes.symbolic import formula

ALIGNMENT = 64


def aligned(nbytes: int) -> int:
    return nbytes + -nbytes % ALIGNMENT


def plan_memory(plan: Plan, overwrites: Sequence[tuple[Buffer, Buffer]] = ()) -> None:
    """Each of `overwrites` is an output, and an input whose memory it may take.

    The first that work are used.
    """
    _elide_copies(plan)
    spans, taken = _spans(plan), set[Buffer]()
    for new, old in overwrites:
        if new not in taken and old not in taken and _can_overwrite(plan, old, new, spans):
            plan.aliases[new] = old
            taken |= {new, old}
    outside = {*plan.inputs, *plan.outputs}
    _lay_out(plan, {b: span for b, span in spans.items() if b not in outside and b.constant is None})


def home(plan: Plan, buffer: Buffer) -> Buffer:
    """The buffer whose memory this one uses."""
    while buffer in plan.aliases:
        buffer = plan.aliases[buffer]
    return buffer


def _elide_copies(plan: Plan) -> None:
    last = {buffer: step for step in plan.steps for buffer in step.reads}
    inputs, kept = set(plan.inputs), []
    for step in reversed(plan.steps):
        if isinstance(step, Copy):
            (source,), (target,) = step.reads, step.writes
            if (
                last[source] is step
                and source.nbytes == target.nbytes
                and source.constant is None
                and source not in inputs
            ):
                plan.aliases[source] = home(plan, target)
                continue
        kept.append(step)
    plan.steps = kept[::-1]


def _spans(plan: Plan) -> dict[Buffer, tuple[int, int]]:
    """The first and last step that touches each buffer."""
    spans: dict[Buffer, tuple[int, int]] = {}
    for position, step in enumerate(plan.steps):
        for buffer in (*step.reads, *step.writes):
            buffer = home(plan, buffer)
            spans[buffer] = spans.get(buffer, (position,))[0], position
    return spans


def _can_overwrite(plan: Plan, old: Buffer, new: Buffer, spans: dict[Buffer, tuple[int, int]]) -> bool:
    if old not in spans or new not in spans or spans[old][1] < spans[new][0]:
        return True
    step: Step = plan.steps[spans[old][1]]
    if spans[old][1] > spans[new][0] or not isinstance(step, Copy | Kernel):
        return False
    if isinstance(step, Copy):
        return True
    # A kernel loads all that it needs of a position before it stores anything there.
    stages = [stage for stage in step.stages if home(plan, stage.target) is new]
    if any(stage.target.dtype != old.dtype for stage in stages):
        return False
    loads = [node for node in step.nodes if node.kind == "load" and node.detail is old]
    return len(stages) == 1 and stages[0].is_store and all(load.offset == stages[0].offset for load in loads)


def _lay_out(plan: Plan, spans: dict[Buffer, tuple[int, int]]) -> None:
    found = formula(_offsets, tuple([(aligned(b.nbytes), *span) for b, span in spans.items()]))
    *offsets, plan.nbytes = (formula(operator.getitem, found, i) for i in range(len(spans) + 1))
    plan.offsets = dict(zip(spans, offsets, strict=True))


def _offsets(buffers: Sequence[tuple[int, int, int]]) -> list[int]:
    """For buffers of these bytes, first steps and last steps. The arena's size comes last."""
    events = sorted([(span[ends], ends, i) for i, (_, *span) in enumerate(buffers) for ends in range(2)])
    offsets, nbytes = [0] * len(buffers), 0
    gaps: list[tuple[int, int]] = []  # (start, stop), in order
    for _, ends, number in events:
        size = buffers[number][0]
        if ends:
            _release(gaps, offsets[number], offsets[number] + size)
            continue
        found = next(
            (i for i, (start, stop) in enumerate(gaps) if stop - start >= size or stop == nbytes), None
        )
        start, stop = (nbytes, nbytes) if found is None else gaps.pop(found)
        offsets[number], nbytes = start, max(nbytes, start + size)
        _release(gaps, start + size, stop)
    return [*offsets, nbytes]


def _release(gaps: list[tuple[int, int]], start: int, stop: int) -> None:
    if start >= stop:
        return
    position = bisect.bisect(gaps, (start, stop))
    if position < len(gaps) and gaps[position][0] == stop:
        stop = gaps.pop(position)[1]
    if position and gaps[position - 1][1] == start:
        position -= 1
        start = gaps.pop(position)[0]
    gaps.insert(position, (start, stop))
