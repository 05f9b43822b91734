"""Traces the remaining steps of a loop as one op."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from autotape.control.independent import run_steps
from autotape.control.staging import Trace, trace
from autotape.control.while_loop import staged_while_loop
from autotape.core.tensor import Tensor
from autotape.errors import NotCompilableError
from autotape.frontend.effects.deferred import repeated
from autotape.frontend.effects.draws import finish_draws
from autotape.frontend.flow.branches import finished, want
from autotape.frontend.flow.carries import Carries, Round
from autotape.frontend.flow.lookahead import known_length, known_rows
from autotape.frontend.flow.steps import Loop, size_of
from autotape.frontend.state.forms import Form, Rows, specs_in, tensors_for
from autotape.frontend.state.kinds import Unknown, load, refuse
from autotape.frontend.state.session import Region
from autotape.graph.tracer import Tracer
from autotape.sizes.symbolic import as_numbers, is_size

UNROLLED_NODES = 600  # a loop that would come to no more nodes than this is better unrolled
_MOST_INNER_STEPS = 24  # inside another loop, unrolling more gains no speed
_CONSTANT_STEPS = 10_000  # a loop on constants alone runs in Python, up to this many steps
_MOST_ROUNDS = 8
_MOST_SPARE_BYTES = 2**29  # for what a loop computes in every step, and appends in only some


class Unroll(NotCompilableError):
    """The loop is short."""


def roll(loop: Loop, count: int | None, is_exact: bool = False) -> None:
    """`count` is the most steps that are left, or if it `is_exact`, their number.

    If this raises, nothing has changed.
    """
    frozen = dict(loop.session.frozen)
    try:
        _roll(loop, count, is_exact)
    except Exception:
        loop.session.frozen = frozen
        raise


def _roll(loop: Loop, count: int | None, is_exact: bool) -> None:
    session, carries = loop.session, Carries(loop)
    session.has_rolled = True
    found, is_scan, is_guarded = _settled(loop, carries, count, is_exact)
    region, rows = found.region, {key: list(map(_loosened_row, forms)) for key, forms in found.rows.items()}
    logged = [x for effect in region.effects for x in effect.tensors]

    def outputs() -> list[Tensor]:
        carried = [x for key, form in carries.forms.items() for x in tensors_for(form, found.ends[key][1])]
        pairs = [pair for key in rows for pair in zip(rows[key], found.rows[key], strict=True)]
        return [*carried, *[x for form, own in pairs for x in tensors_for(form, own)], *logged]

    inputs = [value for values in found.inputs.values() for value in values]
    body = finished(region, inputs, outputs)
    start = [x for key, form in carries.forms.items() for x in tensors_for(form, carries.first[key])]
    if is_scan:
        assert count is not None
        count = as_numbers(count) if region.draws or region.effects else count
        if region.draws and is_guarded:
            refuse("draws from NumPy's generators in a loop that it may leave early")
        for form in itertools.chain(*found.rows.values()):
            _require_known(form)
        picks = _picks(body, start, rows, carries, count)
        ends, stacked = run_steps(body, start, count)
        finish_draws(session, region)
    else:
        if not found.inputs.get(loop.going.key):
            refuse("has a loop that never ends")
        going = inputs.index(found.inputs[loop.going.key][0])
        is_first = session.reads and not is_exact and loop.going.get() is True
        if is_first and (steps := known_length(body, start, going)):
            return _roll(loop, steps, is_exact=True)
        if rows:
            want(loop.going.get())
        if region.effects or region.draws:
            refuse(
                "prints, appends or draws from NumPy's generators in a loop whose length depends on traced "
                "values"
            )
        test = trace(lambda *values: [values[going]], inputs, Tracer(region.title))
        ends, stacked = staged_while_loop(test, body._replace(outputs=body.outputs[: len(start)]), start), ()
        picks = dict.fromkeys(
            rows, Unknown("a list that a loop appends to, whose length depends on traced values")
        )
    has_run = not is_guarded if is_scan else loop.going.get() is True
    carries.set_all(iter(ends), is_entry=False, has_run=has_run)
    stacks = iter(stacked)
    for key, forms in rows.items():
        if forms:
            own = [next(stacks) for form in forms for _ in specs_in(form)] if is_scan else []
            session.assign(carries.tails[key], _appended(forms, own, count or 0, picks.get(key)))
    if region.effects:
        session.log.append(repeated(count or 0, region.effects, list(stacks)))
    return None


def _settled(loop: Loop, carries: Carries, count: int | None, is_exact: bool) -> tuple[Round, bool, bool]:
    """The last trace of the body, whether its steps are counted, and whether each must ask if the loop was
    left.
    """
    is_scan, is_guarded, aliases = count is not None and (is_exact or not loop.may_break), False, None
    for _ in range(_MOST_ROUNDS):
        found = carries.trace(loop.guarded_step if is_guarded else loop.step, count if is_scan else None)
        if (
            count is not None
            and aliases is None
            and not is_exact
            and not is_size(count)
            and _is_better_unrolled(found.region, count)
        ):
            loop.may_break = isinstance(loop.jump.get(), Tensor)
            raise Unroll
        is_settled = carries.settle(found.ends)
        if is_scan and loop.may_break and not (is_guarded or is_exact):
            is_scan = is_settled = False
        if count is not None and not is_scan and found.region.effects:  # they need a row for each step
            is_scan, is_guarded, is_settled = True, True, False
        if is_settled and (aliases == found.aliases or not any(pairs for pairs, _ in found.aliases)):
            return found, is_scan, is_guarded
        aliases = found.aliases
    refuse("changes objects in a loop that it makes anew in each step")


def _picks(
    body: Trace, start: Sequence[Tensor], rows: Mapping[Hashable, list[Form]], carries: Carries, count: int
) -> dict[Hashable, Any]:
    """For each list that only some steps append to, the numbers of those steps, if they can be known."""
    picks, end = dict[Hashable, Any](), len(start)
    for key, forms in rows.items():
        specs = [spec for form in forms for spec in specs_in(form)]
        end += len(specs)
        if any(form.kind == "maybe" for form in forms):
            nbytes = count * sum(math.prod(spec.shape) * spec.dtype.itemsize for spec in specs)
            if carries.depths[key] or nbytes > _MOST_SPARE_BYTES:
                refuse("appends to a list in only some steps of a loop")
            flags = known_rows(body, start, end - 1, count) if len(forms) == 1 else None
            picks[key] = (
                Unknown("a list whose length depends on traced values")
                if flags is None
                else flags.nonzero()[0]
            )
    return picks


def _appended(forms: list[Form], stacks: list[Tensor], count: int, picks: Any) -> tuple[Any, ...]:
    if picks is None:
        return (Rows(forms, stacks, count),)
    if type(picks) is Unknown:
        return (picks,)
    return (Rows(forms[0].children[:1], [x[picks] for x in stacks[:-1]], len(picks)),) * bool(len(picks))


def _loosened_row(form: Form) -> Form:
    """Python's numbers are stacked too, so that a list of numbers is one array."""
    if form.kind not in ("array", "node", "maybe") or not (form.kind == "array" or form.children):
        return form
    return replace(form, is_fixed=False, children=list(map(_loosened_row, form.children)))


def _require_known(form: Form) -> None:
    if form.kind == "unknown":
        load(form.value)
    for child in form.children:
        _require_known(child)


def _is_better_unrolled(region: Region, count: int) -> bool:
    if not (region.captures or region.reads or region.effects or region.draws) and count <= _CONSTANT_STEPS:
        return True
    if count > _MOST_INNER_STEPS and any(outer.is_loop for outer in region.session.regions):
        return False
    return size_of(region.nodes, 4) * count <= UNROLLED_NODES  # a loop or a branch cannot fuse with others
